//! Ending transactions in the partitions that this node leads, and showing which are open there.

use futures_util::future::join_all;
use millrace_access::Operation;
use millrace_log::ProducerState;
use millrace_metadata::OFFSETS_TOPIC;
use millrace_wire::{LeaderEpoch, Marker, PartitionId, PartitionIndex};

use crate::audit::Change;
use crate::{Broker, Caller, Error, TopicKey};

impl Broker {
    /// Appends the marker to each partition, and returns when each is committed or has failed.
    /// `bumped` says that its epoch is above its transaction's. It may be cancelled, and repeated.
    pub async fn write_markers(
        &self,
        caller: &Caller,
        marker: Marker,
        bumped: bool,
        partitions: &[PartitionId],
    ) -> Vec<Result<(), Error>> {
        if let Err(denial) = self.authorize_markers(caller) {
            return vec![Err(denial); partitions.len()];
        }
        self.record_change(caller, |_| {
            let detail = format!("{:?} in {} partitions", marker.outcome, partitions.len());
            Change::new("WriteMarkers", format!("Producer:{}", marker.producer), detail)
        });
        join_all(partitions.iter().map(|&id| self.write_marker(id, None, marker, bumped))).await
    }

    /// With `leader_epoch`, only in that epoch. If it writes at all, it does so before it first waits.
    pub(crate) async fn write_marker(
        &self,
        partition: PartitionId,
        leader_epoch: Option<LeaderEpoch>,
        marker: Marker,
        bumped: bool,
    ) -> Result<(), Error> {
        if marker.producer.0 < 0 || marker.epoch < 0 {
            return Err(Error::invalid("a marker needs a producer id and an epoch"));
        }
        let topic = self.partitions.topic(TopicKey::Id(partition.topic))?;
        if &*topic.metadata.name == OFFSETS_TOPIC {
            return self.end_pending_offsets(partition, leader_epoch, marker, bumped).await;
        }
        if topic.log_config.internal {
            return Err(Error::InternalTopic);
        }
        // A producer may add these to a transaction, but they take none of its writes. A marker would
        // be routed as a message, hold a gate shut, or take an offset of the mirrored cluster's.
        if topic.metadata.is_routed(partition.index) || topic.config.mirrored {
            return Ok(());
        }
        let now = self.now();
        let receipt =
            self.partitions.append_marker(partition, leader_epoch, marker, bumped, now)?;
        self.committed(&receipt).await
    }

    /// The idempotent and transactional producers that the partition remembers.
    pub fn producers(
        &self,
        caller: &Caller,
        topic: TopicKey<'_>,
        index: PartitionIndex,
    ) -> Result<Vec<ProducerState>, Error> {
        self.authorize_topic(caller, Operation::Read, topic)?;
        let led = match self.partitions.led(topic, index, None) {
            Err(Error::Released { .. }) => return Ok(Vec::new()),
            led => led?,
        };
        led.log.producers(led.id).ok_or(Error::UnknownPartition)
    }
}
