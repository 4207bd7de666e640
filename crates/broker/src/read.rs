//! Reading a partition, finding offsets in it, and deleting its oldest records.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_util::future::join_all;
use millrace_access::{Operation, Principal};
use millrace_log::{Aborted, Aborts, Damage, Found, Isolation, Log, Read, ReadError, Stored};
use millrace_replica::Refusal;
use millrace_wire::{Batch, LeaderEpoch, Offset, PartitionId, PartitionIndex, Timestamp};
use tokio::time::{Instant, timeout_at};

use crate::audit::Change;
use crate::partitions::{Led, Wanted, Watch};
use crate::{Broker, Caller, Error, TopicKey};

#[derive(Debug)]
pub struct Records {
    /// The first may start below the offset that was asked for. Empty only at the reader's end.
    pub batches: Vec<Batch>,
    /// With batches from a new leader, it may be lower than what the last leader said.
    pub high_watermark: Offset,
    /// Every transaction below this is decided.
    pub stable: Offset,
    pub(crate) start: Offset,
    /// There are batches, but only the object store has them yet.
    pub(crate) is_downloading: bool,
    is_settled: bool,
    aborts: Aborts,
}

impl Records {
    /// Whether one of its batches is a marker or, for a reader of what is committed, was aborted.
    pub fn hides(&self, batch: &Batch) -> bool {
        let header = batch.header();
        header.control || self.aborts.cover(&header)
    }
}

#[derive(Clone, Debug)]
pub struct Offsets {
    pub earliest: Offset,
    /// One above the newest record that consumers can see.
    pub latest: Offset,
    /// The same for consumers that wait for transactions to be decided.
    pub stable: Offset,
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
    /// The first record that the leader has on its disk.
    EarliestLocal,
    /// The last record in the object store.
    LastUploaded,
    /// The one after that.
    NextToUpload,
}

impl Led {
    /// The end offset that clients may be told.
    fn end(&self) -> Result<Offset, Refusal> {
        if self.is_settled { Ok(self.high_watermark) } else { Err(Refusal::OffsetNotAvailable) }
    }

    /// Where its log starts. A cloud partition may start earlier.
    pub fn local_start(&self) -> Result<Offset, Error> {
        Ok(self.log.extent(self.id).ok_or(Error::UnknownPartition)?.start)
    }

    pub fn stable(&self) -> Result<Offset, Error> {
        self.log.stable(self.id, self.high_watermark).ok_or(Error::UnknownPartition)
    }
}

impl Broker {
    /// Committed batches from `from` on: at least one if there is any, and then up to `max_bytes`.
    /// Markers are among them, and the batches of every transaction.
    pub async fn read(
        &self,
        caller: &Caller,
        topic: TopicKey<'_>,
        index: PartitionIndex,
        from: Offset,
        max_bytes: usize,
    ) -> Result<Records, Error> {
        self.read_isolated(caller, topic, index, from, max_bytes, Isolation::Uncommitted).await
    }

    /// [`Self::read`] for a consumer, which passes over what [`Records::hides`].
    pub async fn read_isolated(
        &self,
        caller: &Caller,
        topic: TopicKey<'_>,
        index: PartitionIndex,
        from: Offset,
        max_bytes: usize,
        isolation: Isolation,
    ) -> Result<Records, Error> {
        self.authorize_topic(caller, Operation::Read, topic)?;
        let wanted = Wanted {
            index,
            epoch: None,
            from,
            max_bytes,
            at_least_one: true,
            from_follower: false,
            isolation,
        };
        let records = self.read_watching(topic, wanted, None).await?;
        if records.batches.is_empty() && !records.is_settled {
            return Err(Refusal::OffsetNotAvailable.into());
        }
        Ok(records)
    }

    /// Reads from memory or from the disk. `watch` is told of the partition's next change.
    /// With one, this does not wait for the object store, and the end of the download is such a change.
    pub(crate) async fn read_watching(
        &self,
        topic: TopicKey<'_>,
        wanted: Wanted,
        watch: Option<(&Arc<Watch>, usize)>,
    ) -> Result<Records, Error> {
        let mut batches = Vec::new();
        let seen = self.partitions.read(topic, wanted, watch, &mut batches)?;
        let (mut aborted, mut is_downloading) = (seen.aborted, false);
        if let Some((log, id, read)) = seen.stored {
            let stored = match watch.filter(|_| seen.is_cold) {
                Some((watch, token)) => {
                    self.poll_cold(id, read, wanted.isolation, &watch.waker(token))?
                }
                None => {
                    Poll::Ready(self.read_stored_isolated(&log, id, read, wanted.isolation).await?)
                }
            };
            match stored {
                Poll::Ready(stored) => (Stored { batches, .. }, aborted) = stored,
                Poll::Pending => is_downloading = true,
            }
        }
        Ok(Records {
            batches,
            start: seen.start,
            is_downloading,
            is_settled: seen.is_settled,
            high_watermark: seen.high_watermark,
            stable: seen.stable,
            aborts: aborted.into(),
        })
    }

    /// Returns when one of the partitions has a record at or above its offset, or cannot be read.
    pub async fn wait_for_records(
        &self,
        caller: &Caller,
        topic: TopicKey<'_>,
        cursors: &[(PartitionIndex, Offset)],
        isolation: Isolation,
    ) {
        if self.authorize_topic(caller, Operation::Read, topic).is_err() {
            return;
        }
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
                    isolation,
                };
                let seen =
                    self.partitions.read(topic, wanted, Some((&watch, token)), &mut Vec::new());
                if !seen.is_ok_and(|seen| isolation.end(seen.high_watermark, seen.stable) <= from) {
                    return;
                }
            }
            watch.changed().await;
            watch.drain(|token| to_check.push(token));
        }
    }

    /// When the record at `offset` was stored, if the partition has it. Where the log knows that to
    /// no better than a second, the record's own timestamp counts, within what the log knows.
    pub async fn stored_at(
        &self,
        caller: &Caller,
        topic: TopicKey<'_>,
        index: PartitionIndex,
        offset: Offset,
    ) -> Result<Option<Timestamp>, Error> {
        self.authorize_topic(caller, Operation::Describe, topic)?;
        let led = self.partitions.led(topic, index, None)?;
        let local = led.log.stored_between(led.id, offset);
        let is_cold = local.is_none();
        let window = if is_cold { self.uploaded_between(led.id, offset).await } else { local };
        let Some(window) = window else { return Ok(None) };
        let (first, last) = window.into_inner();
        if last.ms_since(first) < 1000 {
            return Ok(Some(first));
        }
        let caller = caller.cleared();
        let read = self.read(&caller, topic, index, offset, 1);
        let batches = if is_cold {
            // An outage of the store must not hold up a group's description.
            let Ok(Ok(records)) = tokio::time::timeout(crate::cloud::PATIENCE, read).await else {
                return Ok(Some(last));
            };
            records.batches
        } else {
            read.await?.batches
        };
        Ok(batches.first().map(|batch| batch.header().max_timestamp.clamp(first, last)))
    }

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

    /// Deletes each partition's records below an offset, or all of them, and gives its new start.
    /// It waits up to `timeout` for the in-sync replicas to do the same.
    pub async fn delete_records(
        &self,
        caller: &Caller,
        requests: &[(TopicKey<'_>, PartitionIndex, Option<Offset>)],
        timeout: Duration,
    ) -> Vec<Result<Offset, Error>> {
        let mut by_log: Vec<(Arc<Log>, Vec<_>)> = Vec::new();
        let mut admit =
            |&(topic, index, before): &(TopicKey<'_>, PartitionIndex, Option<Offset>)| {
                self.authorize_topic(caller, Operation::Delete, topic)?;
                let (led, topic) =
                    (self.partitions.led(topic, index, None)?, self.partitions.topic(topic)?);
                let before = match before {
                    Some(before) if before <= led.high_watermark => before,
                    _ => led.end().map(|end| before.unwrap_or(end))?,
                };
                Error::refuse_inlet(&topic.metadata)?;
                if topic.log_config.internal {
                    return Err(Error::InternalTopic);
                } else if topic.config.mirrored && caller.principal != Principal::Node {
                    return Err(Error::Mirrored);
                } else if topic.config.compact && !topic.config.delete && !topic.config.mirrored {
                    return Err(Error::CompactedOnly);
                } else if !(Offset(0)..=led.high_watermark).contains(&before) {
                    return Err(Error::OutOfRange { start: Offset(0), end: led.high_watermark });
                }
                match by_log.iter_mut().find(|(log, _)| Arc::ptr_eq(log, &led.log)) {
                    _ if topic.config.cloud.is_some() => {}
                    Some((_, starts)) => starts.push((led.id, before)),
                    None => by_log.push((Arc::clone(&led.log), vec![(led.id, before)])),
                }
                self.record_change(caller, |image| {
                    Change::of_partition("DeleteRecords", image, led.id, format!("before {before}"))
                });
                Ok((led, before))
            };
        let admitted: Vec<_> = requests.iter().map(&mut admit).collect();
        for (log, starts) in by_log {
            // A log that failed leaves its starts where they were, which shows below.
            let _ = log.delete_before(starts).await;
        }
        let admitted = join_all(admitted.into_iter().map(|it| self.delete_uploaded(it))).await;
        let outcome = |(led, before): (Led, Offset)| {
            let Some(extent) = led.log.extent(led.id) else {
                let now = self.partitions.led(TopicKey::Id(led.id.topic), led.id.index, None);
                let released = now.err().filter(|error| matches!(error, Error::Released { .. }));
                return Err(released.unwrap_or(Error::UnknownPartition));
            };
            let start = extent.start;
            self.partitions.start_moved(led.id);
            if start >= before { Ok((led, start)) } else { Err(Error::Offline) }
        };
        let deleted: Vec<_> = admitted.into_iter().map(|it| it.and_then(outcome)).collect();
        let (deadline, mut starts) = (Instant::now() + timeout, Vec::new());
        for deleted in deleted {
            let everywhere = async {
                let (led, start) = match deleted {
                    Err(Error::Released { end, .. }) => return Ok(end),
                    deleted => deleted?,
                };
                let replicated = self.partitions.start_replicated(led.id, led.epoch, start).await;
                replicated.map(|()| self.partitions.start(led.id, start))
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

    /// For a consumer: from the log or, below its start, from the object store.
    pub(crate) async fn read_stored_isolated(
        &self,
        log: &Log,
        id: PartitionId,
        read: Read,
        isolation: Isolation,
    ) -> Result<(Stored, Vec<Aborted>), Error> {
        let turn = self.partitions.stored_reads.acquire().await;
        let (local, end) = match log.read_isolated(id, read, isolation).await {
            Err(ReadError::OutOfRange { start, end }) => (start, end),
            outcome => return outcome.map_err(|error| self.report(id, error)),
        };
        drop(turn);
        let start = self.partitions.start(id, local);
        if !(start..local).contains(&read.from) {
            return Err(Error::OutOfRange { start, end });
        }
        poll_fn(|context| self.poll_cold(id, read, isolation, context.waker())).await
    }

    fn report(&self, id: PartitionId, error: ReadError) -> Error {
        if matches!(error, ReadError::Damaged(_) | ReadError::Log(_)) {
            self.log_read_fault(id, error.to_string());
        }
        error.into()
    }

    /// Logs a fault, but not again for each of the retries that follow.
    pub(crate) fn log_read_fault(&self, id: PartitionId, message: String) {
        if self.read_faults.lock().insert(id, message.clone()).as_ref() != Some(&message) {
            let name = self
                .partitions
                .metadata(id.topic)
                .map(|topic| Arc::clone(&topic.name))
                .unwrap_or_default();
            tracing::error!("cannot read partition {} of topic {name}: {message}", id.index);
        }
    }
}
