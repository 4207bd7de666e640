//! What was written to the range topic and what was found in it, and the verdict on the two.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Result, ensure};
use millrace_history::Message;
use millrace_metadata::Topic;
use millrace_range::KeyHash;
use millrace_wire::{Batch, Offset, PartitionId, PartitionIndex, TopicId};
use parking_lot::Mutex;

use crate::clients::caller;
use crate::clients::subject::{Kind, Subject};
use crate::cluster::Cluster;

pub struct Ledger {
    pub topic: TopicId,
    /// What producers write to: the lanes, and the partitions from before a conversion.
    entrances: Mutex<Vec<Arc<Subject>>>,
    /// Each partition's records, by offset.
    found: Mutex<BTreeMap<PartitionIndex, Vec<Found>>>,
    is_closing: AtomicBool,
    is_written: AtomicBool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Found {
    entrance: PartitionId,
    key: Vec<u8>,
    pub message: Message,
}

impl Found {
    /// The messages that have this in common must keep their order.
    pub fn stream(&self) -> (PartitionId, &[u8], u32) {
        (self.entrance, &self.key, self.message.producer)
    }
}

impl Ledger {
    pub fn new(topic: TopicId) -> Self {
        let (entrances, found, is_closing, is_written) = Default::default();
        Self { topic, entrances, found, is_closing, is_written }
    }

    pub fn open_entrances(&self, topic: &Topic) -> Vec<Arc<Subject>> {
        let subjects = topic.partitions_with_ids().map(|(id, _)| Subject::new(id, Kind::Plain));
        let subjects: Vec<_> = subjects.collect();
        self.entrances.lock().extend(subjects.iter().cloned());
        subjects.iter().filter(|_| self.is_closing()).for_each(|subject| subject.close());
        subjects
    }

    /// Has the clients finish what they began.
    pub fn close(&self) {
        self.is_closing.store(true, Relaxed);
        self.entrances.lock().iter().for_each(|subject| subject.close());
    }

    pub fn is_closing(&self) -> bool {
        self.is_closing.load(Relaxed)
    }

    pub fn end_writing(&self) {
        self.is_written.store(true, Relaxed);
    }

    pub fn is_written(&self) -> bool {
        self.is_written.load(Relaxed)
    }

    /// The next offset to read.
    pub fn end(&self, index: PartitionIndex) -> Offset {
        Offset(self.found.lock().get(&index).map_or(0, Vec::len) as i64)
    }

    pub fn add(&self, index: PartitionIndex, records: Vec<Found>) {
        self.found.lock().entry(index).or_default().extend(records);
    }

    pub fn count(&self) -> usize {
        self.found.lock().values().map(Vec::len).sum()
    }

    pub fn records(batches: &[Batch], from: Offset) -> Vec<Found> {
        let mut records = Vec::new();
        for batch in batches {
            let read = batch.for_each_record(|record| {
                if record.offset >= from {
                    let (entrance, message) = Subject::origin(&record);
                    records.push(Found { entrance, key: record.key.unwrap().to_vec(), message });
                }
                ControlFlow::Continue(())
            });
            read.unwrap();
        }
        records
    }

    pub fn lanes_are_empty(&self, cluster: &Cluster) -> bool {
        self.entrances.lock().iter().filter(|it| it.id.topic != self.topic).all(|lane| {
            let mut brokers = cluster.machines.values().filter_map(|machine| machine.broker());
            brokers.any(|broker| {
                let offsets = broker.offsets(&caller(), lane.topic(), lane.id.index);
                offsets.is_ok_and(|offsets| offsets.bytes == 0)
            })
        })
    }

    /// Parents have lower ids than their children, so this goes through each key's records in order.
    pub fn check(&self, topic: &Topic) -> Result<()> {
        let (lineage, found) = (topic.lineage().unwrap(), self.found.lock());
        let (mut seen, mut last) = (BTreeSet::new(), BTreeMap::new());
        for (&index, records) in found.iter() {
            let (range, held) = (lineage.range(index).unwrap(), Offset(records.len() as i64));
            let end = lineage.end(index).unwrap_or(held);
            ensure!(end == held, "partition {index} was sealed at {end}, and holds {held}");
            for record @ Found { entrance, key, message } in records {
                ensure!(range.holds(KeyHash::of(key)), "{record:?} is not of partition {index}");
                ensure!(seen.insert((*entrance, *message)), "{record:?} is repeated in {index}");
                let before = last.insert(record.stream(), message.number);
                ensure!(before < Some(message.number), "{record:?} comes after {before:?}");
            }
        }
        for entrance in self.entrances.lock().iter() {
            for message in entrance.history.lock().acknowledged_messages() {
                ensure!(
                    seen.contains(&(entrance.id, message)),
                    "{message} to {} is lost",
                    entrance.id
                );
            }
        }
        tracing::info!("{} messages in {} partitions", seen.len(), lineage.count());
        Ok(())
    }
}
