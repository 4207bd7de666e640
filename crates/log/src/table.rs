//! A log's partitions, by id and by topic.

use std::collections::{BTreeSet, HashMap, hash_map};
use std::ops::Deref;

use foldhash::fast::FixedState;
use millrace_wire::{PartitionId, TopicId};

use crate::partition::Partition;

/// The hash has a fixed seed, so that one simulation seed gives one order. Clients do not choose the keys.
type ById = HashMap<PartitionId, Box<Partition>, FixedState>;

#[derive(Default)]
pub(crate) struct Partitions {
    by_id: ById,
    /// The same ids, so that work on one topic does not visit the others.
    in_order: BTreeSet<PartitionId>,
}

impl Partitions {
    pub fn insert(&mut self, partition: Box<Partition>) {
        self.in_order.insert(partition.id);
        self.by_id.insert(partition.id, partition);
    }

    pub fn remove(&mut self, id: &PartitionId) -> Option<Box<Partition>> {
        self.in_order.remove(id);
        self.by_id.remove(id)
    }

    #[inline]
    pub fn get_mut(&mut self, id: &PartitionId) -> Option<&mut Box<Partition>> {
        self.by_id.get_mut(id)
    }

    pub fn values_mut(&mut self) -> hash_map::ValuesMut<'_, PartitionId, Box<Partition>> {
        self.by_id.values_mut()
    }

    pub fn into_values(self) -> impl Iterator<Item = Box<Partition>> {
        self.by_id.into_values()
    }

    pub fn of_topic(&self, topic: TopicId) -> impl Iterator<Item = PartitionId> {
        self.in_order.range(PartitionId::all_of(topic)).copied()
    }

    pub fn has_topic(&self, topic: TopicId) -> bool {
        self.of_topic(topic).next().is_some()
    }
}

impl Deref for Partitions {
    type Target = ById;

    fn deref(&self) -> &ById {
        &self.by_id
    }
}
