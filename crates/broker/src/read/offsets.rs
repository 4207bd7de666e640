//! Finding offsets in a partition.

use millrace_access::Operation;
use millrace_log::{Found, Isolation};
use millrace_wire::{LeaderEpoch, Offset, PartitionIndex, Timestamp};

use super::{Offsets, Position};
use crate::{Broker, Caller, Error, TopicKey};

impl Broker {
    pub fn offsets(
        &self,
        caller: &Caller,
        topic: TopicKey<'_>,
        index: PartitionIndex,
    ) -> Result<Offsets, Error> {
        self.authorize_topic(caller, Operation::Describe, topic)?;
        let led = match self.partitions.led(topic, index, None) {
            Err(Error::Released { end, .. }) => {
                return Ok(Offsets {
                    earliest: end,
                    latest: end,
                    stable: end,
                    bytes: 0,
                    damage: None,
                });
            }
            led => led?,
        };
        let extent = led.log.extent(led.id).ok_or(Error::UnknownPartition)?;
        Ok(Offsets {
            earliest: self.partitions.start(led.id, extent.start),
            latest: led.end()?,
            stable: led.stable()?,
            bytes: self.bytes_in_both_tiers(&led).unwrap_or(extent.bytes),
            damage: extent.damage,
        })
    }

    /// `None` when no record matches a time.
    pub async fn find_offset(
        &self,
        caller: &Caller,
        topic: TopicKey<'_>,
        index: PartitionIndex,
        expected: Option<LeaderEpoch>,
        position: Position,
        isolation: Isolation,
    ) -> Result<Option<Found>, Error> {
        self.authorize_topic(caller, Operation::Describe, topic)?;
        let led = match self.partitions.led(topic, index, expected) {
            Err(Error::Released { end: offset, epoch }) => {
                let found = Found { offset, timestamp: Timestamp::NONE, epoch };
                return Ok(matches!(
                    position,
                    Position::Earliest | Position::EarliestLocal | Position::Latest
                )
                .then_some(found));
            }
            led => led?,
        };
        let at = |offset, epoch: Option<_>| Found {
            offset,
            timestamp: Timestamp::NONE,
            epoch: epoch.unwrap_or(led.epoch),
        };
        let visible = isolation.end(led.high_watermark, led.stable()?);
        let end = led.end().map(|_| visible);
        let time = match position {
            Position::Latest => return Ok(Some(at(end?, None))),
            Position::Earliest | Position::EarliestLocal => {
                let local = led.local_start()?;
                let start = self.partitions.start(led.id, local);
                if position == Position::Earliest && start < local {
                    // Only the store knows its epoch, and this answer does not wait for the store.
                    return Ok(Some(at(start, Some(LeaderEpoch(-1)))));
                }
                let start = start.max(local);
                return Ok(Some(at(start, led.log.epoch_at(led.id, start))));
            }
            Position::LastUploaded => {
                let tier = self.partitions.tier(led.id);
                return Ok((!tier.is_empty()).then(|| at(tier.end + -1, tier.last_epoch)));
            }
            Position::NextToUpload => {
                let tier = self.partitions.tier(led.id);
                return Ok(tier.manifest.map(|_| at(tier.end, led.log.epoch_at(led.id, tier.end))));
            }
            Position::Time(time) => Some(time),
            Position::MaxTime => None,
        };
        let (local, found) = loop {
            let (local, _turn) = (led.local_start()?, self.partitions.stored_reads.acquire().await);
            let found = match time {
                Some(time) => led.log.find_time(led.id, time, visible).await,
                None => led.log.find_max_time(led.id, end?).await,
            };
            // What the log dropped meanwhile may be uploaded, and have an earlier match.
            if led.local_start()? == local || self.partitions.tier(led.id).is_empty() {
                break (local, found.map_err(|error| self.report(led.id, error))?);
            }
        };
        match self.find_uploaded(led.id, local, time, found).await?.or(found) {
            // A match may lie in what the last leader had committed.
            None => Ok(end.map(|_| None)?),
            found => Ok(found),
        }
    }

    /// The newest leader epoch up to `epoch`, and where it ends. `None` for an epoch that is yet to come.
    pub(crate) fn end_of_epoch(
        &self,
        caller: &Caller,
        topic: TopicKey<'_>,
        index: PartitionIndex,
        expected: Option<LeaderEpoch>,
        epoch: LeaderEpoch,
    ) -> Result<Option<(LeaderEpoch, Offset)>, Error> {
        if !self.holds_cluster_acl(caller, Operation::ClusterAction) {
            self.authorize_topic(caller, Operation::Describe, topic)?;
        }
        let led = match self.partitions.led(topic, index, expected) {
            Err(Error::Released { end, .. }) => return Ok(Some((epoch, end))),
            led => led?,
        };
        let (found, end) = led.log.end_of_epoch(led.id, epoch).ok_or(Error::UnknownPartition)?;
        let found = if epoch == led.epoch { epoch } else { found };
        Ok((LeaderEpoch(0)..=led.epoch).contains(&epoch).then_some((found, end)))
    }
}
