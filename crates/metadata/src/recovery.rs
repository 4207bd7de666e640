//! The metadata that a cluster goes on from, when its quorum is lost for good.

use std::sync::Arc;

use millrace_wire::{LeaderEpoch, ProducerId};

use crate::{Image, NodeState, Partition, Record, Replicas};

/// The lost quorum may have decided more than any survivor knows. Counters leap further than it can
/// have taken them, so that no epoch or producer id is given twice.
const EPOCH_LEAP: i32 = 1_000_000;
const PRODUCER_ID_LEAP: i64 = 1 << 32;

/// `image` with every node fenced. Each partition goes to the first of its electable replicas to return.
pub fn recover_from(image: &Image) -> Image {
    let mut records = image.to_records();
    for record in &mut records {
        match record {
            Record::ProducerIdsAllocated { next } => *next = ProducerId(next.0 + PRODUCER_ID_LEAP),
            Record::NodeRegistered(node) => {
                node.state = NodeState::Fenced;
                node.incarnation.0 += EPOCH_LEAP as u64;
            }
            Record::TopicCreated(topic) => {
                Arc::make_mut(topic).partitions.iter_mut().for_each(leap)
            }
            _ => {}
        }
    }
    records.iter().collect()
}

/// Whether a recovery may lie between two epochs of a partition.
pub fn spans_recovery(earlier: LeaderEpoch, later: LeaderEpoch) -> bool {
    earlier.0 / EPOCH_LEAP != later.0 / EPOCH_LEAP
}

fn leap(partition: &mut Partition) {
    partition.set_isr(Replicas::new());
    (partition.leader, partition.log_ends) = (None, Vec::new());
    partition.leader_epoch.0 = partition.leader_epoch.0.saturating_add(EPOCH_LEAP);
    partition.partition_epoch.0 = partition.partition_epoch.0.saturating_add(EPOCH_LEAP);
}
