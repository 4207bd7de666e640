//! Plans where replicas and leaders go. A [`Layout`] and an [`Aim`] go in, and steps come out.
//!
//! Whatever the aim:
//!
//! - A partition has at most one step, and only an open host with room is given a replica.
//! - A move that is not forced leaves its partition on at least as many racks.
//! - The same input gives the same plan, and a layout that a rebalance made needs no other.
//!
//! `forced.rs` makes the moves that the aim demands, and `search.rs` those that even out what
//! `load.rs` measures. Both play on the `board.rs`.

mod board;
mod forced;
mod load;
mod search;

use std::sync::Arc;

use millrace_metadata::{Replicas, Step};
use millrace_wire::{NodeId, PartitionId, TopicId};

use crate::board::Board;

/// The cluster as it was measured.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    /// In order of id.
    pub hosts: Vec<Host>,
    pub partitions: Vec<Placed>,
}

#[derive(Clone, Debug)]
pub struct Host {
    pub id: NodeId,
    pub rack: Option<String>,
    pub state: HostState,
    /// How much it may be given.
    pub room_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostState {
    Open,
    /// It keeps what it has, and is given nothing.
    Down,
    /// It is being drained, dead or alive.
    Leaving,
}

#[derive(Clone, Debug)]
pub struct Placed {
    pub id: PartitionId,
    /// The topic whose replication factor it follows.
    pub topic_name: Arc<str>,
    /// The preferred leader comes first.
    pub replicas: Replicas,
    pub leader: Option<NodeId>,
    pub isr: Replicas,
    /// It counts where it is, and cannot be moved now.
    pub is_pinned: bool,
    /// It has as many replicas as there are nodes for, and so loses one when they become too few.
    pub is_elastic: bool,
    /// Of one replica, on its local disk.
    pub bytes: u64,
    pub bytes_in_per_second: f64,
    pub bytes_out_per_second: f64,
}

#[derive(Clone, Debug)]
pub enum Aim {
    /// Empties the leaving hosts, spreads each partition over the racks, and evens out the load.
    Rebalance,
    /// Copies only what this leaving host has. Leaders are evened out too, which copies nothing.
    Drain(NodeId),
    Resize {
        topics: Vec<TopicId>,
        replicas: usize,
    },
}

#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// The heaviest partition first.
    pub steps: Vec<Step>,
    /// For each host: what it carries now, and afterwards.
    pub hosts: Vec<(NodeId, Burden, Burden)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Burden {
    pub leaders: usize,
    pub replicas: usize,
    pub bytes: u64,
    /// This and the next are of the partitions that it leads.
    pub bytes_in_per_second: f64,
    pub bytes_out_per_second: f64,
}

/// Why there is no plan.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Obstacle {
    #[error(
        "topic '{topic}' would have {replicas} replica(s) on {hosts} node(s): add a node, or lower its replication factor"
    )]
    TooFewHosts { topic: Arc<str>, replicas: usize, hosts: usize },
    #[error("node {0} is down or does not answer: start it, or remove it")]
    Down(NodeId),
    #[error("no node has room for a replica of {0} bytes: add a node, or free some space")]
    NoRoom(u64),
}

pub fn plan(layout: &Layout, aim: &Aim) -> Result<Plan, Obstacle> {
    let mut board = Board::new(layout);
    let before = board.burdens();
    match aim {
        Aim::Rebalance => {
            // Its traffic is not known, and it would be back to an uneven cluster.
            if let Some(host) = layout.hosts.iter().find(|host| host.state == HostState::Down) {
                return Err(Obstacle::Down(host.id));
            }
            board.evacuate(|host| host.state == HostState::Leaving)?;
            board.spread_over_racks();
            board.even_out(true);
        }
        Aim::Drain(node) => {
            board.evacuate(|host| host.id == *node)?;
            if board.has_changed() {
                board.even_out(false);
            }
        }
        Aim::Resize { topics, replicas } => board.resize(topics, *replicas)?,
    }
    let hosts = layout.hosts.iter().zip(before).zip(board.burdens());
    Ok(Plan {
        steps: board.steps(matches!(aim, Aim::Rebalance)),
        hosts: hosts.map(|((host, before), after)| (host.id, before, after)).collect(),
    })
}
