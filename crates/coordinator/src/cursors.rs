//! Where a group has got to in each partition.

use std::collections::BTreeMap;
use std::sync::Arc;

use millrace_metadata::Topic;
use millrace_wire::{LeaderEpoch, Offset, PartitionIndex, Timestamp, TopicId};
use serde::{Deserialize, Serialize};

use crate::pace::Pace;

/// What a cursor costs in its map, apart from its strings.
const CURSOR_BYTES: usize = 208;

/// A partition by its topic's name, as the log's keys have it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TopicPartition {
    pub topic: Arc<str>,
    pub index: PartitionIndex,
}

/// A committed offset: the next that the group will read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cursor {
    /// The topic that the offset counts in. A later topic of the same name does not inherit it.
    pub topic_id: TopicId,
    pub offset: Offset,
    /// The epoch of the last record read, or -1.
    pub leader_epoch: LeaderEpoch,
    pub metadata: Box<str>,
    pub committed_at: Timestamp,
    /// Set when an old client chose its own retention.
    pub expires_at: Option<Timestamp>,
}

/// The memory that a cursor stands for. That includes its group's id, which is in the key of each
/// record that writes or deletes it.
pub(crate) fn weight(group: &str, partition: &TopicPartition, metadata: &str) -> usize {
    CURSOR_BYTES + group.len() + partition.topic.len() + metadata.len()
}

/// The cursors of one group.
#[derive(Debug, Default)]
pub(crate) struct Cursors {
    by_partition: BTreeMap<TopicPartition, (Cursor, Pace)>,
    weight: usize,
}

impl Cursors {
    pub fn is_empty(&self) -> bool {
        self.by_partition.is_empty()
    }

    pub fn weight(&self) -> usize {
        self.weight
    }

    pub fn get(&self, partition: &TopicPartition) -> Option<&Cursor> {
        self.by_partition.get(partition).map(|(cursor, _)| cursor)
    }

    pub fn offset(&self, topic: &Topic, index: PartitionIndex) -> Option<Offset> {
        let cursor = self.get(&TopicPartition { topic: Arc::clone(&topic.name), index })?;
        (cursor.topic_id == topic.id).then_some(cursor.offset)
    }

    /// Those on one topic, in ascending order.
    pub fn of(&self, topic: &Topic) -> impl Iterator<Item = (PartitionIndex, Offset)> {
        let at =
            |index| TopicPartition { topic: Arc::clone(&topic.name), index: PartitionIndex(index) };
        let named = self.by_partition.range(at(0)..=at(i32::MAX)).map(|(at, (it, _))| (at, it));
        named.filter(|(_, it)| it.topic_id == topic.id).map(|(at, it)| (at.index, it.offset))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&TopicPartition, &Cursor)> {
        self.paced().map(|(partition, cursor, _)| (partition, cursor))
    }

    pub fn paced(&self) -> impl Iterator<Item = (&TopicPartition, &Cursor, &Pace)> {
        self.by_partition.iter().map(|(partition, (cursor, pace))| (partition, cursor, pace))
    }

    pub fn replay(&mut self, group: &str, partition: &TopicPartition, cursor: Option<&Cursor>) {
        let weigh = |cursor: &Cursor| weight(group, partition, &cursor.metadata);
        let replaced = match (cursor, self.by_partition.get_mut(partition)) {
            (Some(new), Some((old, pace))) if old.topic_id == new.topic_id => {
                *pace = pace.after(old.offset, new.offset, new.committed_at);
                Some(std::mem::replace(old, new.clone()))
            }
            (Some(new), _) => {
                let entry = (new.clone(), Pace::starting(new.offset, new.committed_at));
                self.by_partition.insert(partition.clone(), entry).map(|(old, _)| old)
            }
            (None, _) => self.by_partition.remove(partition).map(|(old, _)| old),
        };
        self.weight = self.weight + cursor.map_or(0, weigh) - replaced.as_ref().map_or(0, weigh);
    }
}
