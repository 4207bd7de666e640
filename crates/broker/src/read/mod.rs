//! Reading a partition.

mod deleting;
mod offsets;

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use millrace_access::Operation;
use millrace_log::{Aborted, Aborts, Damage, Isolation, Log, Read, ReadError, Stored};
use millrace_replica::Refusal;
use millrace_wire::{Batch, Offset, PartitionId, PartitionIndex, Timestamp};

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
