//! The partitions that this node hosts: each one's replica, its log, and who waits on it.
//!
//! One lock covers the table. Nothing slow happens under it, and the log's lock is taken inside it,
//! never the other way round.

mod topic;
mod watch;

use std::sync::Arc;
use std::task::{Poll, Waker};

use foldhash::HashMap;
use millrace_log::{Append, Appended, Log, Progress, Read, Replicas};
use millrace_metadata::Topic;
use millrace_replica::{Acks, Replica};
use millrace_wire::{
    Batch, LeaderEpoch, NodeId, Offset, PartitionId, PartitionIndex, Timestamp, TopicId,
};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

pub(crate) use topic::HostedTopic;
pub use topic::TopicKey;
pub(crate) use watch::Watch;
use watch::Watchers;

use crate::Error;

/// Reads from segments that may be under way at once. It bounds their threads and their buffers.
const STORED_READS: usize = 8;

pub(crate) struct Partitions {
    node: NodeId,
    table: Mutex<Table>,
    pub stored_reads: Semaphore,
}

#[derive(Default)]
struct Table {
    ids: HashMap<Arc<str>, TopicId>,
    topics: HashMap<TopicId, TopicEntry>,
}

struct TopicEntry {
    topic: Arc<HostedTopic>,
    /// By index. `None` while no data directory in service has it.
    partitions: Vec<Option<Hosted>>,
}

struct Hosted {
    log: Arc<Log>,
    replica: Replica,
    writers: Vec<Writer>,
    watchers: Watchers,
}

/// A request that waits for its batch to be acknowledged.
struct Writer {
    epoch: LeaderEpoch,
    end: Offset,
    acks: Acks,
    waker: Waker,
}

/// A batch that has its offsets, and may not be acknowledged yet.
#[derive(Clone, Debug)]
pub struct Receipt {
    pub appended: Appended,
    partition: PartitionId,
    epoch: LeaderEpoch,
    acks: Acks,
}

/// A partition that this node leads, at one moment.
pub(crate) struct Led {
    pub id: PartitionId,
    pub log: Arc<Log>,
    pub epoch: LeaderEpoch,
    pub high_watermark: Offset,
}

/// What a reader asks of one partition.
#[derive(Clone, Copy)]
pub(crate) struct Wanted {
    pub index: PartitionIndex,
    pub epoch: Option<LeaderEpoch>,
    pub from: Offset,
    pub max_bytes: usize,
    pub at_least_one: bool,
}

pub(crate) struct Seen {
    pub start: Offset,
    pub high_watermark: Offset,
    /// The read to make, when the batches are not in memory.
    pub stored: Option<(Arc<Log>, PartitionId, Read)>,
}

impl Partitions {
    pub fn new(node: NodeId) -> Self {
        Self { node, table: Mutex::default(), stored_reads: Semaphore::new(STORED_READS) }
    }

    pub fn topic(&self, key: TopicKey<'_>) -> Result<Arc<HostedTopic>, Error> {
        Ok(Arc::clone(&self.table.lock().entry(key)?.topic))
    }

    pub fn led(
        &self,
        key: TopicKey<'_>,
        index: PartitionIndex,
        expected: Option<LeaderEpoch>,
    ) -> Result<Led, Error> {
        let mut table = self.table.lock();
        let (id, hosted) = table.entry(key)?.hosted(index)?;
        let (epoch, high_watermark) =
            (hosted.replica.leads(expected)?, hosted.replica.high_watermark());
        Ok(Led { id, log: Arc::clone(&hosted.log), epoch, high_watermark })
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
        let mut table = self.table.lock();
        let hosted = table.hosted(id)?;
        hosted.replica.leads(expected)?;
        let epoch =
            hosted.replica.admit(acks).inspect_err(|_| _ = hosted.log.refused(id, &batch, now))?;
        let appended = hosted.log.append(
            id,
            batch,
            Append { epoch, now, notice_when_written: acks == Acks::Leader },
        )?;
        Ok(Receipt { appended, partition: id, epoch, acks })
    }

    /// Waits until each of `writes` is acknowledged or has turned into an error.
    ///
    /// It waits on one partition at a time, the last first: a commit round usually covers them all.
    pub async fn acknowledge(&self, writes: &mut [Result<Receipt, Error>]) {
        let mut undecided = writes.len();
        std::future::poll_fn(|context| {
            let mut table = self.table.lock();
            while let Some(write) = writes[..undecided].last_mut() {
                if let Ok(receipt) = write {
                    match table
                        .hosted(receipt.partition)
                        .and_then(|hosted| hosted.poll_ack(receipt, context.waker()))
                    {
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

    /// Adds committed batches from memory to `batches`. `watch` is told of the next change.
    pub fn read(
        &self,
        key: TopicKey<'_>,
        wanted: Wanted,
        watch: Option<(&Arc<Watch>, usize)>,
        batches: &mut Vec<Batch>,
    ) -> Result<Seen, Error> {
        let mut table = self.table.lock();
        let (id, hosted) = table.entry(key)?.hosted(wanted.index)?;
        hosted.replica.leads(wanted.epoch)?;
        let high_watermark = hosted.replica.high_watermark();
        let Wanted { from, max_bytes, at_least_one, .. } = wanted;
        let read = Read { from, up_to: high_watermark, max_bytes, at_least_one };
        let (start, is_cached) = hosted.log.read_cached(id, read, batches)?;
        if let Some((watch, token)) = watch {
            hosted.watchers.add(watch, token);
        }
        Ok(Seen {
            start,
            high_watermark,
            stored: (!is_cached).then(|| (Arc::clone(&hosted.log), id, read)),
        })
    }

    /// Tells the partition's readers that its start offset has moved.
    pub fn start_moved(&self, id: PartitionId) {
        if let Ok(hosted) = self.table.lock().hosted(id) {
            hosted.watchers.notify();
        }
    }

    /// What the table has of the topic `id`.
    pub fn metadata(&self, id: TopicId) -> Option<Arc<Topic>> {
        self.table.lock().topics.get(&id).map(|entry| Arc::clone(&entry.topic.metadata))
    }

    /// Adds or updates a topic. `logs` has, by index, the log that stores each partition.
    pub fn host(&self, topic: Arc<HostedTopic>, logs: Vec<Option<Arc<Log>>>) {
        let mut table = self.table.lock();
        let metadata = Arc::clone(&topic.metadata);
        table.ids.insert(Arc::clone(&metadata.name), metadata.id);
        let new = || TopicEntry { topic: Arc::clone(&topic), partitions: Vec::new() };
        let entry = table.topics.entry(metadata.id).or_insert_with(new);
        entry.partitions.resize_with(metadata.partitions.len(), || None);
        for ((slot, log), (id, placement)) in
            entry.partitions.iter_mut().zip(logs).zip(metadata.partitions_with_ids())
        {
            if slot.is_none() {
                // A log that failed since it was chosen may have been dropped already. It would
                // stay here for good, and pass off what it never stored as committed.
                let log = log.filter(|log| !log.has_ended());
                *slot = log.and_then(|log| Hosted::new(self.node, id, log));
            }
            if let Some(hosted) = slot {
                hosted.replica.assign(topic.assignment(placement));
                hosted.wake_writers();
                hosted.watchers.notify();
            }
        }
        entry.topic = topic;
    }

    pub fn remove(&self, id: TopicId) {
        let mut table = self.table.lock();
        if let Some(entry) = table.topics.remove(&id) {
            table.ids.remove(&entry.topic.metadata.name);
        }
    }

    /// Takes the partitions of a failed or closed log out of service.
    pub fn drop_log(&self, log: &Arc<Log>) {
        for slot in self.table.lock().topics.values_mut().flat_map(|entry| &mut entry.partitions) {
            slot.take_if(|hosted| Arc::ptr_eq(&hosted.log, log));
        }
    }
}

impl Replicas for Partitions {
    fn advanced(&self, progress: &[Progress]) {
        let mut table = self.table.lock();
        for &Progress { partition, end, synced } in progress {
            let Ok(hosted) = table.hosted(partition) else { continue };
            let committed = hosted.replica.stored(end, synced);
            hosted.wake_writers();
            if committed.is_some() {
                hosted.watchers.notify();
            }
        }
    }

    fn committed(&self, partition: PartitionId) -> Offset {
        self.table
            .lock()
            .hosted(partition)
            .map_or(Offset(0), |hosted| hosted.replica.high_watermark())
    }
}

impl Table {
    fn entry(&mut self, key: TopicKey<'_>) -> Result<&mut TopicEntry, Error> {
        match key {
            TopicKey::Id(id) => self.topics.get_mut(&id).ok_or(Error::UnknownTopicId),
            TopicKey::Name(name) => self
                .ids
                .get(name)
                .and_then(|id| self.topics.get_mut(id))
                .ok_or(Error::UnknownPartition),
        }
    }

    fn hosted(&mut self, id: PartitionId) -> Result<&mut Hosted, Error> {
        Ok(self.topics.get_mut(&id.topic).ok_or(Error::UnknownPartition)?.hosted(id.index)?.1)
    }
}

impl TopicEntry {
    fn hosted(&mut self, index: PartitionIndex) -> Result<(PartitionId, &mut Hosted), Error> {
        match usize::try_from(index.0).ok().and_then(|index| self.partitions.get_mut(index)) {
            Some(Some(hosted)) => Ok((PartitionId { topic: self.topic.id, index }, hosted)),
            Some(None) => Err(Error::Offline),
            None => Err(Error::UnknownPartition),
        }
    }
}

impl Hosted {
    fn new(node: NodeId, id: PartitionId, log: Arc<Log>) -> Option<Self> {
        let extent = log.extent(id)?;
        let replica = Replica::recovered(node, extent.start, extent.end);
        Some(Self { log, replica, writers: Vec::new(), watchers: Watchers::default() })
    }

    fn poll_ack(&mut self, receipt: &Receipt, waker: &Waker) -> Result<bool, Error> {
        let (epoch, end, acks) = (receipt.epoch, receipt.appended.end, receipt.acks);
        let acknowledged = self.replica.acknowledges(epoch, end, acks)?;
        let is_repeat =
            |last: &Writer| last.end == end && last.acks == acks && last.waker.will_wake(waker);
        if !acknowledged && !self.writers.last().is_some_and(is_repeat) {
            self.writers.push(Writer { epoch, end, acks, waker: waker.clone() });
        }
        Ok(acknowledged)
    }

    fn wake_writers(&mut self) {
        let is_decided = |writer: &mut Writer| {
            self.replica.acknowledges(writer.epoch, writer.end, writer.acks) != Ok(false)
        };
        self.writers.extract_if(.., is_decided).for_each(|writer| writer.waker.wake());
    }
}

impl Drop for Hosted {
    /// Whoever waits finds out that the partition is gone.
    fn drop(&mut self) {
        self.writers.drain(..).for_each(|writer| writer.waker.wake());
        self.watchers.notify();
    }
}
