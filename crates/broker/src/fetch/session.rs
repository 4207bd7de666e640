//! The partitions that one consumer reads. A fetch without a session has one of its own, for once.
//!
//! Each partition is either queued to be looked at or watched until it changes, so a fetch costs
//! nothing for those that are quiet.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use foldhash::HashMap;
use millrace_wire::{LeaderEpoch, Offset, PartitionIndex, TopicId};
use slab::Slab;

use crate::TopicKey;
use crate::partitions::Watch;

#[derive(Default)]
pub(crate) struct Session {
    pub(super) slots: Slab<Slot>,
    pub(super) queue: VecDeque<usize>,
    pub(super) watch: Arc<Watch>,
    topics: HashMap<Naming, TopicSlots>,
    topics_added: u64,
    /// The version of the ACLs at its last fetch.
    acls: u64,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Naming {
    Name(Arc<str>),
    Id(TopicId),
}

/// A topic as the consumer named it.
pub(crate) struct SessionTopic {
    naming: Naming,
    /// Topics are answered in the order in which they were first asked for.
    pub(super) rank: u64,
    /// The version of the ACLs under which the session's owner was last found to be allowed to read it.
    /// At first it is none that can occur: even without ACLs, tables are refused.
    pub(super) granted_under: AtomicU64,
}

struct TopicSlots {
    topic: Arc<SessionTopic>,
    tokens: HashMap<PartitionIndex, usize>,
}

/// Where a consumer is in a partition.
#[derive(Clone, Copy)]
pub(crate) struct Cursor {
    pub offset: Offset,
    pub max_bytes: usize,
    /// The leader epoch that it takes to be the present one.
    pub epoch: Option<LeaderEpoch>,
    /// The epoch of the last batch that it has.
    pub last_fetched_epoch: Option<LeaderEpoch>,
}

/// Where a partition begins and ends.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Bounds {
    pub start: Offset,
    pub stable: Offset,
    pub high_watermark: Offset,
}

pub(super) struct Slot {
    pub topic: Arc<SessionTopic>,
    pub index: PartitionIndex,
    pub cursor: Cursor,
    /// What the consumer was last told.
    pub told: Option<Bounds>,
    pub queued: bool,
    pub watched: bool,
    /// Its place among the answers of the fetch under way.
    pub answer: Option<usize>,
    /// Counts the end of a download as a change of the partition.
    pub waker: Option<std::task::Waker>,
}

impl SessionTopic {
    pub fn key(&self) -> TopicKey<'_> {
        match &self.naming {
            Naming::Name(name) => TopicKey::Name(name),
            Naming::Id(id) => TopicKey::Id(*id),
        }
    }
}

impl From<TopicKey<'_>> for Naming {
    fn from(key: TopicKey<'_>) -> Self {
        match key {
            TopicKey::Name(name) => Self::Name(name.into()),
            TopicKey::Id(id) => Self::Id(id),
        }
    }
}

impl Session {
    pub fn len(&self) -> usize {
        self.slots.len()
    }

    /// Adds partitions of a topic, or moves their cursors.
    pub fn set(
        &mut self,
        topic: TopicKey<'_>,
        cursors: impl ExactSizeIterator<Item = (PartitionIndex, Cursor)>,
    ) {
        if cursors.len() == 0 {
            return;
        }
        let TopicSlots { topic, tokens } =
            self.topics.entry(topic.into()).or_insert_with_key(|naming| {
                self.topics_added += 1;
                let topic = Arc::new(SessionTopic {
                    naming: naming.clone(),
                    rank: self.topics_added,
                    granted_under: AtomicU64::new(u64::MAX),
                });
                TopicSlots { topic, tokens: HashMap::default() }
            });
        for (index, cursor) in cursors {
            let token = *tokens.entry(index).or_insert_with(|| {
                let topic = Arc::clone(topic);
                self.slots.insert(Slot {
                    topic,
                    index,
                    cursor,
                    told: None,
                    queued: false,
                    watched: false,
                    answer: None,
                    waker: None,
                })
            });
            let slot = &mut self.slots[token];
            let before = std::mem::replace(&mut slot.cursor, cursor);
            if before.epoch != cursor.epoch {
                slot.watched = false;
            }
            slot.enqueue(token, &mut self.queue);
        }
    }

    pub fn forget(&mut self, topic: TopicKey<'_>, indexes: impl Iterator<Item = PartitionIndex>) {
        let naming = Naming::from(topic);
        let Some(TopicSlots { tokens, .. }) = self.topics.get_mut(&naming) else { return };
        for token in indexes.filter_map(|index| tokens.remove(&index)) {
            self.slots.remove(token);
        }
        if tokens.is_empty() {
            self.topics.remove(&naming);
        }
    }

    /// Queues every partition when the ACLs have changed, so that a quiet one is refused too.
    pub(super) fn note_acls(&mut self, version: u64) {
        if std::mem::replace(&mut self.acls, version) != version {
            for (token, slot) in &mut self.slots {
                slot.watched = false;
                slot.enqueue(token, &mut self.queue);
            }
        }
    }

    /// Queues the partitions that changed. A token may be stale, which costs one needless look.
    pub(super) fn take_changes(&mut self) {
        self.watch.drain(|token| {
            if let Some(slot) = self.slots.get_mut(token) {
                slot.watched = false;
                slot.enqueue(token, &mut self.queue);
            }
        });
    }
}

impl Slot {
    pub fn enqueue(&mut self, token: usize, queue: &mut VecDeque<usize>) {
        if !std::mem::replace(&mut self.queued, true) {
            queue.push_back(token);
        }
    }
}
