//! Sending a client to another node: to a partition's new leader, or to a replica in its rack.

use std::sync::Arc;

use millrace_metadata::Node;
use millrace_replica::Refusal;
use millrace_wire::{LeaderEpoch, NodeId, Offset, PartitionIndex};

use crate::{Broker, Caller, Error, TopicKey};

/// A partition's leader, as an error names it (KIP-951).
pub(crate) struct CurrentLeader {
    /// It has an address on the caller's listener.
    pub node: Arc<Node>,
    pub epoch: LeaderEpoch,
}

impl Broker {
    /// The leader that a caller should try after `error`, if it failed for want of knowing that.
    pub(crate) fn current_leader(
        &self,
        caller: &Caller,
        topic: TopicKey<'_>,
        index: PartitionIndex,
        error: &Error,
    ) -> Option<CurrentLeader> {
        let may_be_this_node = match error {
            Error::Replica(Refusal::NotLeader) => false,
            Error::Replica(Refusal::FencedEpoch | Refusal::Deposed) => true,
            _ => return None,
        };
        // The image that clients see is older than the one that caused the error.
        let topic = self.partitions.topic(topic).ok()?;
        let partition = topic.metadata.partition(index)?;
        let leader = partition.leader.filter(|leader| may_be_this_node || *leader != self.id())?;
        let node = Arc::clone(self.image().node(leader)?);
        node.endpoint(&caller.listener)?;
        Some(CurrentLeader { node, epoch: partition.leader_epoch })
    }

    /// An in-sync follower in `rack` that can serve the offset `from` (KIP-392).
    pub(crate) fn follower_in_rack(
        &self,
        caller: &Caller,
        topic: TopicKey<'_>,
        index: PartitionIndex,
        from: Offset,
        rack: &str,
    ) -> Option<NodeId> {
        let (mut followers, image) =
            (self.partitions.in_sync_followers(topic, index, from), self.image());
        followers.retain(|follower| {
            image.node(*follower).is_some_and(|node| {
                node.is_active()
                    && node.rack.as_deref() == Some(rack)
                    && node.endpoint(&caller.listener).is_some()
            })
        });
        followers.get((index.0 as usize).checked_rem(followers.len())?).copied()
    }
}
