//! What clients do to hosted partitions: append, wait for acknowledgement, and read.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use millrace_log::{Aborted, Append, Appended, Guard, Isolation, Log, Read, Visible};
use millrace_replica::{Acks, Refusal};
use millrace_wire::{
    Batch, LeaderEpoch, NodeId, Offset, PartitionId, PartitionIndex, ProducerStamp, Timestamp,
};
use smallvec::SmallVec;

use super::agenda::Agenda;
use super::hosted::{Goal, Hosted};
use super::{Partitions, Table, TopicKey, Watch};
use crate::Error;

/// A batch that has its offsets, and may not be acknowledged yet.
#[derive(Clone, Debug)]
pub struct Receipt {
    pub appended: Appended,
    partition: PartitionId,
    epoch: LeaderEpoch,
    acks: Acks,
    /// Whether it waits for the syncs of a buffered topic too.
    pub(super) needs_sync: bool,
}

/// A partition that this node leads, at one moment.
pub(crate) struct Led {
    pub id: PartitionId,
    pub log: Arc<Log>,
    pub epoch: LeaderEpoch,
    pub high_watermark: Offset,
    /// Whether the watermark may be given as the partition's end.
    pub is_settled: bool,
}

/// What a reader asks of one partition.
#[derive(Clone, Copy)]
pub(crate) struct Wanted {
    pub index: PartitionIndex,
    pub epoch: Option<LeaderEpoch>,
    pub from: Offset,
    pub max_bytes: usize,
    pub at_least_one: bool,
    /// Whether a follower may answer.
    pub from_follower: bool,
    pub isolation: Isolation,
}

pub(crate) struct Seen {
    pub start: Offset,
    pub high_watermark: Offset,
    /// The last stable offset.
    pub stable: Offset,
    /// With [`Isolation::Committed`], the aborted transactions that concern the batches.
    pub aborted: Vec<Aborted>,
    /// As in [`Led`].
    pub is_settled: bool,
    /// The read to make, when the batches are not in memory.
    pub stored: Option<(Arc<Log>, PartitionId, Read)>,
    /// Whether only the object store has them.
    pub is_cold: bool,
}

impl Seen {
    /// A reader may be beyond `end`, which leaves out the markers that a converted partition ended in.
    fn of_empty(end: Offset, from: Offset) -> Result<Self, Error> {
        if from < end {
            return Err(Error::OutOfRange { start: end, end });
        }
        let (aborted, stored, is_cold) = Default::default();
        Ok(Self {
            start: end,
            high_watermark: end,
            stable: end,
            aborted,
            is_settled: true,
            stored,
            is_cold,
        })
    }
}

impl Receipt {
    /// The partition that has the batch.
    pub fn index(&self) -> PartitionIndex {
        self.partition.index
    }

    fn goal(&self) -> Goal {
        let Self { epoch, appended: Appended { end, .. }, acks, .. } = *self;
        if self.needs_sync { Goal::Sync { epoch, end } } else { Goal::Write { epoch, end, acks } }
    }
}

impl Hosted {
    #[inline]
    pub(super) fn append(
        &mut self,
        expected: Option<LeaderEpoch>,
        guard: Option<Guard>,
        batch: Batch,
        acks: Acks,
        now: Timestamp,
    ) -> Result<Appended, Error> {
        match self.replica.leads(expected).and_then(|_| self.replica.admit(acks)) {
            // A retry of what was written before a conversion must not be sent to the inlet too.
            Ok(_) if let Some(name) = &self.range_topic => self
                .log
                .refused(self.id, batch.header().producer, now)
                .ok_or_else(|| Error::PastInlet(Arc::clone(name))),
            Ok(epoch) => {
                let append = Append { epoch, now, notice_when_written: acks == Acks::Leader };
                let bytes = batch.size() as u64;
                let appended = self.log.append_guarded(self.id, batch, append, guard)?;
                self.traffic.add(now, [bytes, 0, (appended.end - appended.base) as u64]);
                Ok(appended)
            }
            Err(refusal) => {
                // This refusal says that nothing was written, which is not true of a retry.
                let original = self.log.refused(self.id, batch.header().producer, now);
                Ok(original.filter(|_| refusal == Refusal::NotEnoughReplicas).ok_or(refusal)?)
            }
        }
    }

    /// Tells the replica of what its log has taken.
    #[inline]
    pub(super) fn receipt(
        &mut self,
        mut appended: Appended,
        acks: Acks,
        agenda: &mut Agenda,
    ) -> Receipt {
        appended.log_start = agenda.start(self.id, appended.log_start);
        self.replica.appended(appended.end);
        self.settle(agenda);
        Receipt {
            appended,
            partition: self.id,
            epoch: self.replica.epoch(),
            acks,
            needs_sync: false,
        }
    }
}

impl Table {
    /// Has `append` give a producer's batch to its partition, behind any that was turned away.
    #[inline]
    pub(super) fn offer(
        &mut self,
        id: PartitionId,
        stamp: Option<ProducerStamp>,
        acks: Acks,
        now: Timestamp,
        append: impl FnOnce(&mut Hosted) -> Result<Appended, Error>,
    ) -> Result<Receipt, Error> {
        let turned_away = &mut self.agenda.turned_away;
        let hosted = match self.topics.hosted(id) {
            Err(Error::Released { .. }) => {
                let topic = &self.topics.entry(TopicKey::Id(id.topic))?.topic;
                return Err(Error::PastInlet(Arc::clone(&topic.metadata.name)));
            }
            hosted => hosted.inspect_err(|_| turned_away.note(id, stamp, now))?,
        };
        if let Some(first) = turned_away.ahead_of(id, stamp, now) {
            hosted.log.refused(id, Some(first), now);
        }
        let appended = append(hosted).inspect_err(|error| {
            use Error::{Damaged, DiskFull, Offline, UnknownPartition};
            if matches!(error, Damaged(_) | DiskFull | Offline | UnknownPartition) {
                turned_away.note(id, stamp, now);
            }
        })?;
        Ok(hosted.receipt(appended, acks, &mut self.agenda))
    }
}

impl Partitions {
    pub fn led(
        &self,
        key: TopicKey<'_>,
        index: PartitionIndex,
        expected: Option<LeaderEpoch>,
    ) -> Result<Led, Error> {
        let mut table = self.table.lock();
        let hosted = table.topics.entry(key)?.hosted(index)?;
        Ok(Led {
            id: hosted.id,
            epoch: hosted.replica.leads(expected)?,
            log: Arc::clone(&hosted.log),
            high_watermark: hosted.replica.high_watermark(),
            is_settled: hosted.replica.is_settled(),
        })
    }

    /// The followers to which a reader at `from` may be sent. None unless this node leads.
    pub fn in_sync_followers(
        &self,
        key: TopicKey<'_>,
        index: PartitionIndex,
        from: Offset,
    ) -> SmallVec<[NodeId; 4]> {
        let mut table = self.table.lock();
        let hosted = table.topics.entry(key).and_then(|entry| entry.hosted(index));
        hosted.map(|hosted| hosted.replica.in_sync_followers(from).collect()).unwrap_or_default()
    }

    /// Gives `batch` its offsets. With `expected`, only in that leader epoch.
    pub fn append(
        &self,
        id: PartitionId,
        expected: Option<LeaderEpoch>,
        batch: Batch,
        acks: Acks,
        now: Timestamp,
    ) -> Result<Receipt, Error> {
        self.table.lock().offer(id, batch.header().producer, acks, now, |hosted| {
            hosted.append(expected, None, batch, acks, now)
        })
    }

    /// Waits until each of `writes` is acknowledged or has turned into an error. It may be cancelled.
    ///
    /// It waits on one partition at a time, the last first: a commit round usually covers them all.
    pub async fn acknowledge(&self, writes: &mut [Result<Receipt, Error>]) {
        let mut undecided = writes.len();
        poll_fn(|context| {
            let mut table = self.table.lock();
            while let Some(write) = writes[..undecided].last_mut() {
                if let Ok(receipt) = write {
                    let hosted = table.topics.still_hosted(receipt.partition);
                    match hosted.and_then(|it| Ok(it.poll(receipt.goal(), context.waker())?)) {
                        Ok(false) => return Poll::Pending,
                        Ok(true) => {}
                        Err(error) => *write = Err(error),
                    }
                }
                undecided -= 1;
            }
            Poll::Ready(())
        })
        .await;
    }

    /// Turns those of `writes` that cannot be acknowledged now into errors.
    pub fn give_up(&self, writes: &mut [Result<Receipt, Error>]) {
        let mut table = self.table.lock();
        for write in writes {
            let Ok(receipt) = write else { continue };
            let hosted = table.topics.still_hosted(receipt.partition);
            match hosted.and_then(|hosted| Ok(receipt.goal().is_reached(&hosted.replica)?)) {
                Ok(true) => {}
                Ok(false) => *write = Err(Refusal::TimedOut.into()),
                Err(error) => *write = Err(error),
            }
        }
    }

    /// Adds committed batches from memory to `batches`. `watch` is told of the next change.
    pub fn read(
        &self,
        key: TopicKey<'_>,
        wanted: Wanted,
        watch: Option<(&Arc<Watch>, usize)>,
        batches: &mut Vec<Batch>,
    ) -> Result<Seen, Error> {
        let Table { topics, agenda } = &mut *self.table.lock();
        let entry = topics.entry(key)?;
        Error::refuse_inlet(&entry.topic.metadata)?;
        let hosted = match entry.hosted(wanted.index) {
            Err(Error::Released { end, .. }) => return Seen::of_empty(end, wanted.from),
            hosted => hosted?,
        };
        let Wanted { epoch, from, max_bytes, at_least_one, .. } = wanted;
        // A follower that has lost its leader would keep its readers waiting for ever.
        let leader = hosted.replica.leader();
        if wanted.from_follower && leader.is_some_and(|leader| agenda.peer(leader).is_leading) {
            hosted.replica.serves(epoch, from)?;
        } else {
            hosted.replica.leads(epoch)?;
        }
        let high_watermark = hosted.replica.high_watermark();
        let read = Read { from, up_to: high_watermark, max_bytes, at_least_one };
        let (Visible { start, stable, aborted, stored }, is_cold) = match agenda.tiers.of(hosted.id)
        {
            None => (hosted.log.read_visible(hosted.id, read, wanted.isolation, batches)?, false),
            Some(tier) => hosted.read_tiered(tier, read, wanted.isolation, batches)?,
        };
        if let Some((watch, token)) = watch {
            hosted.watchers.add(watch, token);
        }
        Ok(Seen {
            start,
            high_watermark,
            stable,
            aborted,
            is_settled: hosted.replica.is_settled(),
            is_cold,
            stored: stored.map(|read| (Arc::clone(&hosted.log), hosted.id, read)),
        })
    }

    /// Tells the partition's readers and followers that its start offset has moved.
    pub fn start_moved(&self, id: PartitionId) {
        self.table.lock().change(id, |hosted| {
            let extent = hosted.log.extent(id);
            extent.inspect(|extent| hosted.replica.start_moved(extent.start));
            hosted.watchers.notify();
        });
    }

    /// Waits until every in-sync replica has deleted the records below `start`.
    pub async fn start_replicated(
        &self,
        id: PartitionId,
        epoch: LeaderEpoch,
        start: Offset,
    ) -> Result<(), Error> {
        self.change(id, |replica| replica.await_deletion(start));
        poll_fn(|context| {
            let mut table = self.table.lock();
            // Deleting all that a sealed partition has releases it, perhaps before its followers answer.
            if let Err(Error::Released { .. }) = table.topics.hosted(id) {
                return Poll::Ready(Ok(()));
            }
            let goal = Goal::Deletion { epoch, start };
            let is_reached = table.topics.still_hosted(id)?.poll(goal, context.waker())?;
            if is_reached { Poll::Ready(Ok(())) } else { Poll::Pending }
        })
        .await
    }
}
