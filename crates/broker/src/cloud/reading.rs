//! What clients ask of the part of a partition that its log has dropped.

use std::future::poll_fn;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::task::{Poll, Waker, ready};
use std::time::Duration;

use millrace_cloud::{Archive, CloudError, Shelf};
use millrace_log::{Aborted, Found, Isolation, Read, Stored};
use millrace_wire::{LeaderEpoch, Offset, PartitionId, PartitionIndex, Timestamp};
use tokio::time::timeout;

use crate::partitions::Led;
use crate::{Broker, Caller, Error, TopicKey};

/// How long an answer waits for the store when that would only make it more exact.
pub(crate) const PATIENCE: Duration = Duration::from_secs(1);

impl Broker {
    /// `waker` hears when a read that is pending may go further. Its download goes on without it.
    pub(crate) fn poll_cold(
        &self,
        id: PartitionId,
        read: Read,
        isolation: Isolation,
        waker: &Waker,
    ) -> Poll<Result<(Stored, Vec<Aborted>), Error>> {
        let start = self.partitions.tier(id).start;
        if read.from < start {
            return Poll::Ready(Err(Error::OutOfRange { start, end: read.up_to.max(start) }));
        }
        let (batches, mut aborted) = ready!(self.poll_archive(id, waker, |it| it.read(read)))?;
        aborted.retain(|_| isolation == Isolation::Committed);
        Poll::Ready(Ok((Stored { batches, range: None }, aborted)))
    }

    /// The match for `time`, or for the greatest timestamp, if it lies below the log's start `local`.
    /// `found` is the log's own.
    pub(crate) async fn find_uploaded(
        &self,
        id: PartitionId,
        local: Offset,
        time: Option<Timestamp>,
        found: Option<Found>,
    ) -> Result<Option<Found>, Error> {
        let tier = self.partitions.tier(id);
        let time = time.unwrap_or_else(|| {
            found.map_or(tier.max_timestamp, |it| it.timestamp.max(tier.max_timestamp))
        });
        if tier.is_empty() || tier.start >= local || tier.max_timestamp < time {
            return Ok(None);
        }
        poll_fn(|context| {
            let offsets = self.partitions.tier(id).start..local;
            self.poll_archive(id, context.waker(), |it| it.find_time(time, offsets))
        })
        .await
    }

    /// [`Self::end_of_epoch`], for an epoch that the log has forgotten too. Without the store that ends
    /// at the log's start, which is too late but has nobody cut anything.
    pub(crate) async fn end_of_any_epoch(
        &self,
        caller: &Caller,
        topic: TopicKey<'_>,
        index: PartitionIndex,
        expected: Option<LeaderEpoch>,
        epoch: LeaderEpoch,
    ) -> Result<Option<(LeaderEpoch, Offset)>, Error> {
        let Some((found, end)) = self.end_of_epoch(caller, topic, index, expected, epoch)? else {
            return Ok(None);
        };
        if let Ok(led) = self.partitions.led(topic, index, expected)
            && end <= led.local_start()?
            && self.partitions.start(led.id, end) < end
        {
            let manifest = poll_fn(|it| self.poll_archive(led.id, it.waker(), |it| it.manifest()));
            if let Ok(Ok(manifest)) = timeout(PATIENCE, manifest).await {
                return Ok(manifest.end_of_epoch(epoch).or(Some((found, end))));
            }
        }
        Ok(Some((found, end)))
    }

    /// The times between which an uploaded record was stored.
    pub(crate) async fn uploaded_between(
        &self,
        id: PartitionId,
        offset: Offset,
    ) -> Option<RangeInclusive<Timestamp>> {
        let tier = self.partitions.tier(id);
        (tier.start..tier.end).contains(&offset).then_some(())?;
        let segment = poll_fn(|it| self.poll_archive(id, it.waker(), |it| it.segment_at(offset)));
        let segment = timeout(PATIENCE, segment).await.ok()?.ok()?;
        Some(segment.first_stored..=segment.last_stored.max(segment.first_stored))
    }

    /// `None` for a partition that has nothing in the store.
    pub(crate) fn bytes_in_both_tiers(&self, led: &Led) -> Option<u64> {
        let tier = Some(self.partitions.tier(led.id)).filter(|tier| !tier.is_empty())?;
        Some(tier.bytes + led.log.portions(led.id, tier.end).iter().map(|it| it.bytes).sum::<u64>())
    }

    /// Each call takes the newest manifest, since the leader deletes the one before.
    fn poll_archive<T>(
        &self,
        id: PartitionId,
        waker: &Waker,
        ask: impl FnOnce(&Archive<'_>) -> Poll<Result<T, CloudError>>,
    ) -> Poll<Result<T, Error>> {
        let topic = self.partitions.metadata(id.topic).ok_or(Error::UnknownPartition)?;
        let tier = self.partitions.tier(id);
        let polled = || -> Poll<Result<T, CloudError>> {
            let manifest = tier.manifest.ok_or(CloudError::Gap(tier.end))?;
            let store = self.cloud.open_once(&self.cloud.download_store)?;
            let (cache, shelf) =
                (&self.cloud.cache, Shelf::new(store, Arc::clone(&topic.name), id));
            ask(&Archive { cache, shelf, manifest, waker: Some(waker) })
        };
        polled().map_err(|error| {
            self.log_read_fault(id, error.to_string());
            Error::StoreFailed
        })
    }
}
