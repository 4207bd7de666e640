//! The partitions that this node hosts: each one's replica, its log, and who waits on it.
//!
//! One lock covers the table. Nothing slow happens under it, and the log's lock is taken inside it,
//! never the other way round. Whoever gives a replica an input then calls `Hosted::settle`, which
//! wakes its readers and puts the rest of its effects on the `agenda`.
//!
//! `serving` and `transacting` are for clients; `leading`, `following` and `chores` are for `replication`.

mod agenda;
mod chores;
mod following;
mod hosted;
mod leading;
mod mirroring;
mod ranges;
mod serving;
mod throttle;
mod tiers;
mod topic;
mod traffic;
mod transacting;
mod turned_away;
mod watch;

use std::sync::Arc;

use foldhash::HashMap;
use millrace_log::{Log, Progress, Replicas};
use millrace_metadata::{Image, Topic};
use millrace_replica::{Refusal, Replica};
use millrace_wire::{NodeId, Offset, PartitionId, PartitionIndex, TopicId};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use agenda::Agenda;
pub(crate) use chores::{Chore, ChoreKind};
pub(crate) use following::{Absorbing, Inbound, Replied};
use hosted::Hosted;
pub(crate) use leading::{Behind, Cargo, Pushed};
pub(crate) use ranges::Ending;
pub use serving::Receipt;
pub(crate) use serving::{Led, Wanted};
pub(crate) use throttle::Throttle;
pub(crate) use topic::HostedTopic;
pub use topic::TopicKey;
pub(crate) use traffic::Glance;
pub(crate) use transacting::Ticket;
pub(crate) use watch::{Watch, Watchers};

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
    topics: Topics,
    agenda: Agenda,
}

#[derive(Default)]
struct Topics {
    ids: HashMap<Arc<str>, TopicId>,
    entries: HashMap<TopicId, TopicEntry>,
}

struct TopicEntry {
    topic: Arc<HostedTopic>,
    /// By index.
    partitions: Vec<Slot>,
}

enum Slot {
    /// This node has no replica of it.
    Elsewhere,
    /// No data directory in service has it.
    Offline,
    Hosted(Box<Hosted>),
}

impl Partitions {
    pub fn new(node: NodeId) -> Self {
        Self { node, table: Mutex::default(), stored_reads: Semaphore::new(STORED_READS) }
    }

    pub fn topic(&self, key: TopicKey<'_>) -> Result<Arc<HostedTopic>, Error> {
        Ok(Arc::clone(&self.table.lock().topics.entry(key)?.topic))
    }

    /// What the table has of the topic `id`.
    pub fn metadata(&self, id: TopicId) -> Option<Arc<Topic>> {
        self.topic(TopicKey::Id(id)).ok().map(|topic| Arc::clone(&topic.metadata))
    }

    /// Call it before `host`, or a node that left an ISR by being fenced would be asked back in.
    pub fn note_nodes(&self, image: &Image) {
        self.table.lock().agenda.note_nodes(image);
    }

    /// Adds or updates a topic. `logs` has, by index, the log of each partition that is new here.
    pub fn host(&self, topic: Arc<HostedTopic>, logs: Vec<Option<Arc<Log>>>) {
        let Table { topics, agenda } = &mut *self.table.lock();
        let metadata = &topic.metadata;
        topics.ids.insert(Arc::clone(&metadata.name), metadata.id);
        let new = || TopicEntry { topic: Arc::clone(&topic), partitions: Vec::new() };
        let entry = topics.entries.entry(metadata.id).or_insert_with(new);
        let before = std::mem::replace(&mut entry.topic, Arc::clone(&topic));
        entry.partitions.resize_with(metadata.partitions.len(), || Slot::Elsewhere);
        for ((slot, log), (id, placement)) in
            entry.partitions.iter_mut().zip(logs).zip(metadata.partitions_with_ids())
        {
            if !placement.replicas.contains(&self.node) {
                *slot = Slot::Elsewhere;
                continue;
            }
            if !matches!(slot, Slot::Hosted(_)) {
                // A log that failed since it was chosen may have been dropped already. It would
                // stay here for good, and pass off what it never stored as committed.
                let log = log.filter(|log| !log.has_ended());
                let hosted = log.and_then(|log| Hosted::new(self.node, id, log, agenda));
                *slot = hosted.map_or(Slot::Offline, Slot::Hosted);
            } else if before.config == topic.config
                && before.metadata.partition(id.index) == Some(placement)
            {
                continue;
            }
            if let Slot::Hosted(hosted) = slot {
                hosted.range_topic = metadata.lineage().map(|_| Arc::clone(&metadata.name));
                hosted.assign(topic.assignment(placement), agenda);
            }
            let is_sound = placement.leader.is_some() && matches!(slot, Slot::Hosted(_));
            if !is_sound && placement.replicas.len() > 1 {
                agenda.note_unsound(id);
            }
        }
    }

    pub fn remove(&self, id: TopicId) {
        let Table { topics, agenda } = &mut *self.table.lock();
        if let Some(entry) = topics.entries.remove(&id) {
            topics.ids.remove(&entry.topic.metadata.name);
            agenda.forget_topic(id);
        }
    }

    /// Takes the partitions of a failed or closed log out of service.
    pub fn drop_log(&self, log: &Arc<Log>) {
        let Table { topics, agenda } = &mut *self.table.lock();
        for slot in topics.all_slots() {
            if let Slot::Hosted(hosted) = slot
                && Arc::ptr_eq(&hosted.log, log)
            {
                agenda.note_unsound(hosted.id);
                *slot = Slot::Offline;
            }
        }
        // Their streams are gone with them, and leaders open streams anew only on a new link.
        agenda.hang_up();
    }

    /// Takes one replica out of service, and says whether `log` had it. It loses nothing, so the
    /// controller is not told.
    pub fn withdraw(&self, id: PartitionId, log: &Arc<Log>) -> bool {
        let Table { topics, agenda } = &mut *self.table.lock();
        let is_there = topics.hosted(id).is_ok_and(|hosted| Arc::ptr_eq(&hosted.log, log));
        if let Some(entry) = topics.entries.get_mut(&id.topic).filter(|_| is_there) {
            entry.partitions[id.index.0 as usize] = Slot::Offline;
            agenda.hang_up();
        }
        is_there
    }

    /// Gives the replica of `id`, if there is one, an input, and acts on its effects.
    fn change<T>(&self, id: PartitionId, input: impl FnOnce(&mut Replica) -> T) -> Option<T> {
        self.table.lock().change(id, |hosted| input(&mut hosted.replica))
    }

    fn inspect<T>(&self, id: PartitionId, look: impl FnOnce(&Replica) -> T) -> Option<T> {
        self.table.lock().topics.hosted(id).ok().map(|hosted| look(&hosted.replica))
    }
}

impl Replicas for Partitions {
    fn advanced(&self, progress: &[Progress]) {
        let mut table = self.table.lock();
        for &Progress { partition, end, synced } in progress {
            table.change(partition, |hosted| hosted.replica.stored(end, synced));
        }
    }

    fn committed(&self, partition: PartitionId) -> Offset {
        self.inspect(partition, Replica::high_watermark).unwrap_or_default()
    }

    fn uploaded(&self, partition: PartitionId) -> Offset {
        self.tier(partition).end
    }

    fn expired(&self, partition: PartitionId) {
        self.start_moved(partition);
    }

    fn damaged(&self, partition: PartitionId, _: Offset) {
        self.table.lock().agenda.mends.push(partition);
    }

    fn compacted(&self, partition: PartitionId, up_to: Offset) {
        self.change(partition, |replica| replica.compacted(up_to));
    }

    fn compacted_everywhere(&self, partition: PartitionId) -> Offset {
        self.inspect(partition, Replica::compacted_everywhere).unwrap_or_default()
    }
}

impl Table {
    fn change<T>(&mut self, id: PartitionId, input: impl FnOnce(&mut Hosted) -> T) -> Option<T> {
        let hosted = self.topics.hosted(id).ok()?;
        let outcome = input(hosted);
        hosted.wake_waiters();
        hosted.settle(&mut self.agenda);
        Some(outcome)
    }

    fn change_all(&mut self, mut input: impl FnMut(&mut Replica, &Agenda)) {
        for hosted in self.topics.all_hosted() {
            input(&mut hosted.replica, &self.agenda);
            // A fetch session looks again only when told, and the replica may have stopped serving.
            hosted.watchers.notify();
            hosted.wake_waiters();
            hosted.settle(&mut self.agenda);
        }
    }
}

impl Topics {
    /// For rare events only. In order of id, so that a simulation repeats.
    fn all_hosted(&mut self) -> impl Iterator<Item = &mut Hosted> {
        self.all_slots().filter_map(|slot| match slot {
            Slot::Hosted(hosted) => Some(&mut **hosted),
            _ => None,
        })
    }

    fn all_slots(&mut self) -> impl Iterator<Item = &mut Slot> {
        let mut entries: Vec<_> = self.entries.values_mut().collect();
        entries.sort_unstable_by_key(|entry| entry.topic.id);
        entries.into_iter().flat_map(|entry| &mut entry.partitions)
    }

    fn entry(&mut self, key: TopicKey<'_>) -> Result<&mut TopicEntry, Error> {
        match key {
            TopicKey::Id(id) => self.entries.get_mut(&id).ok_or(Error::UnknownTopicId),
            TopicKey::Name(name) => self
                .ids
                .get(name)
                .and_then(|id| self.entries.get_mut(id))
                .ok_or(Error::UnknownPartition),
        }
    }

    fn hosted(&mut self, id: PartitionId) -> Result<&mut Hosted, Error> {
        self.entries.get_mut(&id.topic).ok_or(Error::UnknownPartition)?.hosted(id.index)
    }

    /// For one who waits on what it has already done there. If the replica has moved away, that may
    /// have gone with it, so the error must not say that nothing was done.
    fn still_hosted(&mut self, id: PartitionId) -> Result<&mut Hosted, Error> {
        self.hosted(id).map_err(|error| match error {
            Error::Replica(Refusal::NotLeader) | Error::Released { .. } => Refusal::Deposed.into(),
            other => other,
        })
    }
}

impl TopicEntry {
    fn hosted(&mut self, index: PartitionIndex) -> Result<&mut Hosted, Error> {
        match usize::try_from(index.0).ok().and_then(|index| self.partitions.get_mut(index)) {
            Some(Slot::Hosted(hosted)) => Ok(hosted),
            Some(Slot::Offline) => Err(Error::Offline),
            Some(Slot::Elsewhere) => {
                Err(ranges::released(&self.topic.metadata, index)
                    .unwrap_or(Refusal::NotLeader.into()))
            }
            None => Err(Error::UnknownPartition),
        }
    }
}
