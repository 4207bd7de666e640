//! `message.order=normal`: while a partition has no leader, a sibling takes its writes.
//!
//! Nothing of this is stored. Each node derives the stand-ins from its image, so the node that
//! Metadata names is the one that accepts the batches once their images agree.

use millrace_metadata::{Partition, Topic};
use millrace_wire::{Batch, NodeId, PartitionIndex, ProducerId, ProducerStamp};

/// The controller gives out producer ids from zero upwards, and never gets this far.
const ALIAS_SHIFT: u32 = 40;

#[derive(Clone, Copy)]
pub(crate) struct StandIn {
    pub sibling: PartitionIndex,
    pub leader: NodeId,
}

/// The partitions of one topic that can stand in for the others.
#[derive(Default)]
pub(crate) struct StandIns(Vec<StandIn>);

impl StandIns {
    /// Those that can serve `acks=all`, or else all that have a leader.
    pub fn of(topic: &Topic) -> Self {
        let any_has_minimum = topic.partitions.iter().any(Partition::has_minimum);
        let fit = topic.partitions_with_ids().filter_map(|(id, partition)| {
            let leader =
                partition.leader.filter(|_| partition.has_minimum() || !any_has_minimum)?;
            Some(StandIn { sibling: id.index, leader })
        });
        Self(fit.collect())
    }

    /// The one for partition `index` of `topic`, if that has no leader.
    pub fn get(&self, topic: &Topic, index: PartitionIndex) -> Option<StandIn> {
        let place = (index.0 as usize).checked_rem(self.0.len())?;
        topic.partition(index)?.leader.is_none().then(|| self.0[place])
    }
}

/// What a sibling stores of an idempotent producer's batch for partition `index`.
///
/// The producer counts its sequences for each partition apart, so under its own id this batch could
/// pass for a retry of one that it sent to the sibling, and be lost.
pub(crate) fn under_alias(batch: &Batch, index: PartitionIndex) -> Option<Batch> {
    let stamp = batch.header().producer?;
    let id = ProducerId(stamp.id.0 ^ ((i64::from(index.0) + 1) << ALIAS_SHIFT));
    Some(batch.sent_by(ProducerStamp { id, ..stamp }))
}
