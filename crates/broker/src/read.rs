//! Reading a partition, finding offsets in it, and deleting its oldest records.

use std::sync::Arc;
use std::time::Duration;

use millrace_log::{Damage, Found, Log, Read, ReadError, Stored};
use millrace_replica::Refusal;
use millrace_wire::{Batch, LeaderEpoch, Offset, PartitionId, PartitionIndex, Timestamp};
use tokio::time::{Instant, timeout_at};

use crate::partitions::{Led, Wanted, Watch};
use crate::{Broker, Caller, Error, TopicKey};

#[derive(Debug)]
pub struct Records {
    /// The first may start below the offset that was asked for. Empty only at the high watermark.
    pub batches: Vec<Batch>,
    /// With batches from a new leader, it may be lower than what the last leader said.
    pub high_watermark: Offset,
}

#[derive(Clone, Debug)]
pub struct Offsets {
    pub earliest: Offset,
    /// One above the newest record that consumers can see.
    pub latest: Offset,
    pub bytes: u64,
    /// Why the partition takes no writes, if its files are damaged.
    pub damage: Option<Damage>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    Earliest,
    Latest,
    /// The first record at or after this time.
    Time(Timestamp),
    /// The record with the greatest timestamp.
    MaxTime,
}

impl Led {
    /// The end offset that clients may be told.
    fn end(&self) -> Result<Offset, Refusal> {
        if self.is_settled { Ok(self.high_watermark) } else { Err(Refusal::OffsetNotAvailable) }
    }
}

impl Broker {
    /// Committed batches from `from` on: at least one if there is any, and then up to `max_bytes`.
    pub async fn read(
        &self,
        _caller: &Caller,
        topic: TopicKey<'_>,
        index: PartitionIndex,
        from: Offset,
        max_bytes: usize,
    ) -> Result<Records, Error> {
        let wanted = Wanted {
            index,
            epoch: None,
            from,
            max_bytes,
            at_least_one: true,
            from_follower: false,
        };
        let mut batches = Vec::new();
        let seen = self.partitions.read(topic, wanted, None, &mut batches)?;
        if let Some((log, id, read)) = seen.stored {
            batches = self.read_stored(&log, id, read).await?.batches;
        }
        if batches.is_empty() && !seen.is_settled {
            return Err(Refusal::OffsetNotAvailable.into());
        }
        Ok(Records { batches, high_watermark: seen.high_watermark })
    }

    /// Returns when one of the partitions has a record at or above its offset, or cannot be read.
    pub async fn wait_for_records(
        &self,
        _caller: &Caller,
        topic: TopicKey<'_>,
        cursors: &[(PartitionIndex, Offset)],
    ) {
        let watch = Arc::new(Watch::default());
        let mut to_check: Vec<usize> = (0..cursors.len()).collect();
        loop {
            for token in to_check.drain(..) {
                let (index, from) = cursors[token];
                let wanted = Wanted {
                    index,
                    epoch: None,
                    from,
                    max_bytes: 0,
                    at_least_one: false,
                    from_follower: false,
                };
                let seen =
                    self.partitions.read(topic, wanted, Some((&watch, token)), &mut Vec::new());
                if !seen.is_ok_and(|seen| seen.high_watermark <= from) {
                    return;
                }
            }
            watch.changed().await;
            watch.drain(|token| to_check.push(token));
        }
    }

    pub fn offsets(
        &self,
        _caller: &Caller,
        topic: TopicKey<'_>,
        index: PartitionIndex,
    ) -> Result<Offsets, Error> {
        let led = self.partitions.led(topic, index, None)?;
        let extent = led.log.extent(led.id).ok_or(Error::UnknownPartition)?;
        Ok(Offsets {
            earliest: extent.start,
            latest: led.end()?,
            bytes: extent.bytes,
            damage: extent.damage,
        })
    }

    /// `None` when no record matches a time.
    pub async fn find_offset(
        &self,
        _caller: &Caller,
        topic: TopicKey<'_>,
        index: PartitionIndex,
        expected: Option<LeaderEpoch>,
        position: Position,
    ) -> Result<Option<Found>, Error> {
        let led = self.partitions.led(topic, index, expected)?;
        let at = |offset, epoch: Option<_>| Found {
            offset,
            timestamp: Timestamp::NONE,
            epoch: epoch.unwrap_or(led.epoch),
        };
        let time = match position {
            Position::Latest => return Ok(Some(at(led.end()?, None))),
            Position::Earliest => {
                let start = led.log.extent(led.id).ok_or(Error::UnknownPartition)?.start;
                return Ok(Some(at(start, led.log.epoch_at(led.id, start))));
            }
            Position::Time(time) => Some(time),
            Position::MaxTime => None,
        };
        let _turn = self.partitions.stored_reads.acquire().await;
        let found = match time {
            Some(time) => led.log.find_time(led.id, time, led.high_watermark).await,
            None => led.log.find_max_time(led.id, led.end()?).await,
        };
        match found.map_err(|error| self.report(led.id, error))? {
            // A match may lie in what the last leader had committed.
            None => Ok(led.end().map(|_| None)?),
            found => Ok(found),
        }
    }

    /// The newest leader epoch up to `epoch`, and where it ends. `None` for an epoch that is yet to come.
    pub(crate) fn end_of_epoch(
        &self,
        _caller: &Caller,
        topic: TopicKey<'_>,
        index: PartitionIndex,
        expected: Option<LeaderEpoch>,
        epoch: LeaderEpoch,
    ) -> Result<Option<(LeaderEpoch, Offset)>, Error> {
        let led = self.partitions.led(topic, index, expected)?;
        let (found, end) = led.log.end_of_epoch(led.id, epoch).ok_or(Error::UnknownPartition)?;
        let found = if epoch == led.epoch { epoch } else { found };
        Ok((LeaderEpoch(0)..=led.epoch).contains(&epoch).then_some((found, end)))
    }

    /// Deletes each partition's records below an offset, or all of them, and gives its new start.
    /// It waits up to `timeout` for the in-sync replicas to do the same.
    pub async fn delete_records(
        &self,
        _caller: &Caller,
        requests: &[(TopicKey<'_>, PartitionIndex, Option<Offset>)],
        timeout: Duration,
    ) -> Vec<Result<Offset, Error>> {
        let mut by_log: Vec<(Arc<Log>, Vec<_>)> = Vec::new();
        let mut admit =
            |&(topic, index, before): &(TopicKey<'_>, PartitionIndex, Option<Offset>)| {
                let (led, topic) =
                    (self.partitions.led(topic, index, None)?, self.partitions.topic(topic)?);
                let before = match before {
                    Some(before) if before <= led.high_watermark => before,
                    _ => led.end().map(|end| before.unwrap_or(end))?,
                };
                if topic.log_config.internal {
                    return Err(Error::InternalTopic);
                } else if topic.config.compact && !topic.config.delete {
                    return Err(Error::CompactedOnly);
                } else if !(Offset(0)..=led.high_watermark).contains(&before) {
                    return Err(Error::OutOfRange { start: Offset(0), end: led.high_watermark });
                }
                match by_log.iter_mut().find(|(log, _)| Arc::ptr_eq(log, &led.log)) {
                    Some((_, starts)) => starts.push((led.id, before)),
                    None => by_log.push((Arc::clone(&led.log), vec![(led.id, before)])),
                }
                Ok((led, before))
            };
        let admitted: Vec<_> = requests.iter().map(&mut admit).collect();
        for (log, starts) in by_log {
            // A log that failed leaves its starts where they were, which shows below.
            let _ = log.delete_before(starts).await;
        }
        let outcome = |(led, before): (Led, Offset)| {
            let start = led.log.extent(led.id).ok_or(Error::UnknownPartition)?.start;
            self.partitions.start_moved(led.id);
            if start >= before { Ok((led, start)) } else { Err(Error::Offline) }
        };
        let deleted: Vec<_> = admitted.into_iter().map(|it| it.and_then(outcome)).collect();
        let (deadline, mut starts) = (Instant::now() + timeout, Vec::new());
        for deleted in deleted {
            let everywhere = async {
                let (led, start) = deleted?;
                self.partitions.start_replicated(led.id, led.epoch, start).await.map(|()| start)
            };
            let timed_out = Err(Refusal::TimedOut.into());
            starts.push(timeout_at(deadline, everywhere).await.unwrap_or(timed_out));
        }
        starts
    }

    pub(crate) async fn read_stored(
        &self,
        log: &Log,
        id: PartitionId,
        read: Read,
    ) -> Result<Stored, Error> {
        let _turn = self.partitions.stored_reads.acquire().await;
        log.read(id, read).await.map_err(|error| self.report(id, error))
    }

    /// Logs a fault of the disk, but not again for each of the retries that follow.
    fn report(&self, id: PartitionId, error: ReadError) -> Error {
        if matches!(error, ReadError::Damaged(_) | ReadError::Log(_)) {
            let message = error.to_string();
            if self.read_faults.lock().insert(id, message.clone()).as_ref() != Some(&message) {
                let name = self
                    .partitions
                    .metadata(id.topic)
                    .map(|topic| Arc::clone(&topic.name))
                    .unwrap_or_default();
                tracing::error!("cannot read partition {} of topic {name}: {message}", id.index);
            }
        }
        error.into()
    }
}
