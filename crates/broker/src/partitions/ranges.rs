//! The table as range topics see it: lanes that are read, and partitions that take routed batches.
//!
//! A partition's state in its lineage is looked at under the table's lock. So once a leader has seen
//! that it is sealing, its end stays where it is, and every later leader has seen so from the start.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use millrace_log::{Append, Log, Read};
use millrace_metadata::Topic;
use millrace_replica::Acks;
use millrace_wire::{Batch, LeaderEpoch, Mark, Offset, PartitionId, PartitionIndex, Timestamp};

use super::hosted::Goal;
use super::{Partitions, Table, TopicKey, Watch};
use crate::Error;

/// A partition's mark for a lane, which nobody may be told before [`Partitions::commit_mark`].
pub(crate) struct PendingMark {
    partition: PartitionId,
    mark: Mark,
    goal: Goal,
}

/// A led partition that takes no more records, at one moment.
pub(crate) struct Ending {
    pub log: Arc<Log>,
    pub epoch: LeaderEpoch,
    pub offsets: std::ops::Range<Offset>,
    /// Whether every future leader will have the same end.
    pub is_final: bool,
}

/// What the table has in place of the partition, if that is released.
#[cold]
pub(super) fn released(topic: &Topic, index: PartitionIndex) -> Option<Error> {
    let epoch = topic.partition(index).filter(|it| it.is_released())?.leader_epoch;
    Some(Error::Released { end: topic.lineage()?.end(index)?, epoch })
}

impl Partitions {
    /// Whether a consumer whose next message was deleted is given the first that is left.
    ///
    /// Told that it is out of range, one with `auto.offset.reset=latest` would skip the rest of the
    /// partition. It would never commit the end, and so keep its group from the children.
    pub fn leads_past_deleted(&self, key: TopicKey<'_>, index: PartitionIndex) -> bool {
        let topic = self.topic(key);
        topic.is_ok_and(|it| it.metadata.lineage().is_some_and(|it| !it.is_expired(index)))
    }

    /// Adds a lane's committed batches from memory to `batches`, or else gives the read to make. If it
    /// has none, `watch` is told when that may have changed.
    pub fn read_lane(
        &self,
        (id, epoch): (PartitionId, LeaderEpoch),
        (from, max_bytes): (Offset, usize),
        watch: &Arc<Watch>,
        batches: &mut Vec<Batch>,
    ) -> Result<Option<(Arc<Log>, Read)>, Error> {
        let mut table = self.table.lock();
        let hosted = table.topics.hosted(id)?;
        hosted.replica.leads(Some(epoch))?;
        let up_to = hosted.replica.high_watermark();
        let read = Read { from, up_to, max_bytes, at_least_one: true };
        let (_, is_cached) = hosted.log.read_cached(id, read, batches)?;
        if is_cached && batches.is_empty() {
            hosted.watchers.add(watch, 0);
        }
        Ok((!is_cached).then(|| (Arc::clone(&hosted.log), read)))
    }

    /// Appends a router's batch if `previous` is the partition's mark for its lane, and is committed.
    pub fn append_routed(
        &self,
        partition: PartitionId,
        previous: Mark,
        batch: Batch,
        now: Timestamp,
    ) -> Result<PendingMark, Error> {
        let routed =
            batch.header().routed.ok_or_else(|| Error::invalid("the batch has no mark"))?;
        let Table { topics, agenda } = &mut *self.table.lock();
        let entry = topics.entry(TopicKey::Id(partition.topic))?;
        if !entry.topic.metadata.lineage().is_some_and(|it| it.is_open(partition.index)) {
            return Err(Error::Sealed);
        }
        let hosted = entry.hosted(partition.index)?;
        let epoch = hosted.replica.admit(Acks::All)?;
        let (mut mark, mut end) =
            hosted.log.lane_mark(partition, routed.lane).ok_or(Error::UnknownPartition)?;
        if mark == previous && end <= hosted.replica.high_watermark() {
            let append = Append { epoch, now, notice_when_written: false };
            let moved = [batch.size() as u64, 0, batch.header().record_count as u64];
            (mark, end) = (routed.mark, hosted.log.append(partition, batch, append)?.end);
            hosted.traffic.add(now, moved);
            hosted.replica.appended(end);
            hosted.settle(agenda);
        }
        Ok(PendingMark { partition, mark, goal: Goal::Write { epoch, end, acks: Acks::All } })
    }

    pub async fn commit_mark(&self, pending: PendingMark) -> Result<Mark, Error> {
        poll_fn(|context| {
            let mut table = self.table.lock();
            let hosted = table.topics.hosted(pending.partition)?;
            let is_reached = hosted.poll(pending.goal, context.waker())?;
            if is_reached { Poll::Ready(Ok(pending.mark)) } else { Poll::Pending }
        })
        .await
    }

    /// For a partition that is not open in the published image. `watch` is told of its next change.
    pub fn ending(&self, id: PartitionId, watch: &Arc<Watch>, token: usize) -> Option<Ending> {
        let Table { topics, agenda } = &mut *self.table.lock();
        let hosted = topics.hosted(id).ok()?;
        let (epoch, extent) = (hosted.replica.leads(None).ok()?, hosted.log.extent(id)?);
        hosted.watchers.add(watch, token);
        let start = agenda.start(id, extent.start);
        Some(Ending {
            log: Arc::clone(&hosted.log),
            epoch,
            offsets: start..extent.end,
            // What lies behind damage may yet come back from a backup.
            is_final: hosted.replica.final_end().is_some() && extent.damage.is_none(),
        })
    }
}
