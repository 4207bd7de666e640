//! The partitions that have work for each of replication's tasks. An idle one is on no list.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use foldhash::HashMap;
use millrace_metadata::{Image, Incarnation, Tiers};
use millrace_replica::{Replica, Stream};
use millrace_wire::{LeaderEpoch, NodeId, PartitionId, TopicId};
use tokio::sync::Notify;

use super::turned_away::TurnedAway;
use super::{Chore, Inbound};

#[derive(Default)]
pub(super) struct Agenda {
    peers: BTreeMap<NodeId, Peer>,
    pub isr_changes: Queue<PartitionId>,
    pub chores: Queue<Chore>,
    /// Replicas with damaged segments.
    pub mends: Queue<PartitionId>,
    pub turned_away: TurnedAway,
    /// Replicas that may be damaged, offline or without a leader, which the controller must hear of.
    pub unsound: BTreeSet<PartitionId>,
    pub has_reports: Arc<Notify>,
    pub is_quorum_silent: bool,
    /// Those of the image that is being acted on.
    pub tiers: Tiers,
}

/// Another node.
#[derive(Default)]
pub(super) struct Peer {
    // As our follower.
    /// Wakes the link to it, while there is one.
    pub outbound: Option<Arc<Notify>>,
    pub pushes: VecDeque<PartitionId>,
    pub reminders: Vec<PartitionId>,
    pub watched: Vec<PartitionId>,
    /// The incarnation at the other end of the link, and the one that the controller has active.
    pub linked: Option<Incarnation>,
    active: Option<Incarnation>,
    pub is_silent: bool,

    // As our leader.
    pub inbound: Option<Arc<Inbound>>,
    pub replies: VecDeque<PartitionId>,
    /// Streams that it opened before this node heard of their epoch.
    pub early: HashMap<PartitionId, Stream>,
    /// Whether its link is up and heard from.
    pub is_leading: bool,
}

/// Its one taker takes all that is there.
pub(super) struct Queue<T> {
    pub items: Vec<T>,
    pub filled: Arc<Notify>,
}

impl Agenda {
    pub fn peer(&mut self, node: NodeId) -> &mut Peer {
        self.peers.entry(node).or_default()
    }

    /// The incarnation as which the controller would let `node` into an ISR, if it would.
    pub fn welcome(&self, node: NodeId) -> Option<Incarnation> {
        let peer = self.peers.get(&node)?;
        peer.linked.filter(|_| peer.linked == peer.active)
    }

    pub fn note_nodes(&mut self, image: &Image) {
        for node in image.nodes() {
            self.peer(node.id).active = node.is_active().then_some(node.incarnation);
        }
    }

    pub fn tell_of_contact(&self, replica: &mut Replica) {
        let is_heard = |node| self.peers.get(&node).is_none_or(|peer| !peer.is_silent);
        replica.hears(!self.is_quorum_silent, is_heard);
    }

    pub fn note_unsound(&mut self, id: PartitionId) {
        self.unsound.insert(id);
        self.has_reports.notify_one();
    }

    pub fn forget_topic(&mut self, topic: TopicId) {
        self.peers.values_mut().for_each(|peer| peer.early.retain(|id, _| id.topic != topic));
    }

    /// Ends the links from all leaders.
    pub fn hang_up(&mut self) {
        self.peers.values_mut().for_each(Peer::hang_up);
    }
}

/// Without a link nothing is queued: the next one starts every stream anew.
impl Peer {
    pub fn push(&mut self, id: PartitionId) {
        if let Some(link) = &self.outbound {
            if self.pushes.is_empty() {
                link.notify_one();
            }
            self.pushes.push_back(id);
        }
    }

    pub fn remind(&mut self, id: PartitionId) {
        if let Some(link) = &self.outbound {
            if self.reminders.is_empty() {
                link.notify_one();
            }
            self.reminders.push(id);
        }
    }

    pub fn reply(&mut self, id: PartitionId) {
        if let Some(link) = &self.inbound {
            if self.replies.is_empty() {
                link.has_replies.notify_one();
            }
            self.replies.push_back(id);
        }
    }

    pub fn take_early(&mut self, id: PartitionId, epoch: LeaderEpoch) -> Option<Stream> {
        self.early.get(&id).filter(|stream| stream.epoch <= epoch)?;
        self.early.remove(&id)
    }

    pub fn hang_up(&mut self) {
        self.inbound.take().inspect(|link| link.ended.cancel());
        (self.replies, self.early, self.is_leading) = Default::default();
    }
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self { items: Vec::new(), filled: Arc::default() }
    }
}

impl<T> Queue<T> {
    pub fn push(&mut self, item: T) {
        if self.items.is_empty() {
            self.filled.notify_one();
        }
        self.items.push(item);
    }
}
