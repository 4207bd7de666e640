//! What is stored of a share-partition, and what its leader sends to have it stored.

use millrace_wire::{LeaderEpoch, Offset, PartitionId};
use serde::{Deserialize, Serialize};

/// How far a group has got in a partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    /// The group is done with every record below this.
    pub start: Offset,
    /// The offsets that follow. Those after the last span have never been delivered.
    pub spans: Vec<Span>,
}

/// Consecutive offsets that are alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub count: i64,
    /// How often each was delivered. `None` if the group is done with them.
    pub deliveries: Option<i16>,
}

impl Progress {
    pub fn at(start: Offset) -> Self {
        Self { start, spans: Vec::new() }
    }

    /// How many offsets above its start the group is done with.
    pub fn done_ahead(&self) -> i64 {
        self.spans.iter().filter(|span| span.deliveries.is_none()).map(|span| span.count).sum()
    }
}

/// Orders all postings on a partition. A leader epoch has one leader, which never restarts within it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stamp {
    pub epoch: LeaderEpoch,
    pub sequence: u64,
}

/// Drawn at random whenever progress begins or is altered, which voids the copies that leaders hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lineage(pub u64);

/// A group's stored progress in one partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Account {
    pub lineage: Lineage,
    /// That of the latest posting. Earlier ones are declined.
    pub stamp: Stamp,
    pub progress: Progress,
}

/// A leader's request on an [`Account`]. It may be repeated.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Posting {
    pub partition: PartitionId,
    pub stamp: Stamp,
    pub update: Update,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Update {
    /// Takes the account over and returns it. If there is none, one begins at `start`.
    Open {
        start: Offset,
    },
    Save {
        lineage: Lineage,
        progress: Progress,
    },
}
