//! Ending transactions in the partitions that this node leads, and showing which are open there.

use millrace_log::ProducerState;
use millrace_wire::{LeaderEpoch, Marker, PartitionId, PartitionIndex};

use crate::{Broker, Caller, Error, Receipt, TopicKey};

impl Broker {
    /// Appends the marker to each partition, and returns when each is committed or has failed.
    /// `bumped` says that its epoch is above its transaction's. It may be cancelled, and repeated.
    pub async fn write_markers(
        &self,
        _caller: &Caller,
        marker: Marker,
        bumped: bool,
        partitions: &[PartitionId],
    ) -> Vec<Result<(), Error>> {
        let appends = partitions.iter().map(|&id| self.append_marker(id, None, marker, bumped));
        let mut writes = Vec::from_iter(appends);
        self.acknowledge(&mut writes).await;
        writes.into_iter().map(|write| write.map(drop)).collect()
    }

    /// With `leader_epoch`, only in that epoch.
    pub(crate) fn append_marker(
        &self,
        partition: PartitionId,
        leader_epoch: Option<LeaderEpoch>,
        marker: Marker,
        bumped: bool,
    ) -> Result<Receipt, Error> {
        if marker.producer.0 < 0 || marker.epoch < 0 {
            return Err(Error::invalid("a marker needs a producer id and an epoch"));
        }
        if self.partitions.topic(TopicKey::Id(partition.topic))?.log_config.internal {
            return Err(Error::InternalTopic);
        }
        self.partitions.append_marker(partition, leader_epoch, marker, bumped, self.now())
    }

    /// The idempotent and transactional producers that the partition remembers.
    pub fn producers(
        &self,
        _caller: &Caller,
        topic: TopicKey<'_>,
        index: PartitionIndex,
    ) -> Result<Vec<ProducerState>, Error> {
        let led = self.partitions.led(topic, index, None)?;
        led.log.producers(led.id).ok_or(Error::UnknownPartition)
    }
}
