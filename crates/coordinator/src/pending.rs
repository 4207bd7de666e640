//! Cursors that were committed in a transaction, and wait for its end.
//!
//! Each is a record of its own, so the log needs no transactions and loads from any compacted form.
//! A commit marker writes the cursor and then deletes that record. A crash in between is made good
//! when the marker is sent again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};

use millrace_wire::{Marker, Outcome, ProducerId, Timestamp, TopicId};

use crate::group::Group;
use crate::transactions::Producer;
use crate::turn::Turn;
use crate::{
    Claim, Commit, Coordinator, Cursor, GroupError, NewCursor, Record, TopicPartition, cursors,
};

/// A cursor that counts only if its transaction commits.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PendingCursor {
    pub cursor: Cursor,
    /// Of its producer.
    pub epoch: i16,
    /// Of two on one partition, the one that was written later has the greater.
    pub rank: i64,
}

/// The pending cursors of one group.
#[derive(Debug, Default)]
pub(crate) struct Pending {
    all: BTreeMap<(TopicPartition, ProducerId), PendingCursor>,
    weight: usize,
}

impl Pending {
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn weight(&self) -> usize {
        self.weight
    }

    pub fn replay(
        &mut self,
        group: &str,
        (partition, producer): (&TopicPartition, ProducerId),
        pending: Option<&PendingCursor>,
    ) {
        let weigh = |it: &PendingCursor| cursors::weight(group, partition, &it.cursor.metadata);
        let key = (partition.clone(), producer);
        let replaced = match pending {
            Some(pending) => self.all.insert(key, pending.clone()),
            None => self.all.remove(&key),
        };
        self.weight = self.weight + pending.map_or(0, weigh) - replaced.as_ref().map_or(0, weigh);
    }

    fn on(&self, partition: &TopicPartition) -> impl Iterator<Item = (ProducerId, &PendingCursor)> {
        let (first, last) = (ProducerId(i64::MIN), ProducerId(i64::MAX));
        let range = self.all.range((partition.clone(), first)..=(partition.clone(), last));
        range.map(|((_, producer), pending)| (*producer, pending))
    }
}

/// Shows that no marker of a producer has come since it was taken, and that the coordinator lives.
#[derive(Clone, Debug)]
pub struct Guard(Weak<()>);

impl Guard {
    pub fn holds(&self) -> bool {
        self.0.strong_count() > 0
    }
}

/// The producers that a coordinator expects markers of.
#[derive(Debug, Default)]
pub(crate) struct Transactions {
    awaited: BTreeMap<ProducerId, Awaited>,
    guards: BTreeMap<ProducerId, Arc<()>>,
}

#[derive(Debug, Default)]
struct Awaited {
    /// Those in which the producer may have pending cursors.
    groups: BTreeSet<Arc<str>>,
    /// No pending cursor of the producer has a higher one.
    epoch: i16,
    /// Replaced at each of its commits.
    latest: Arc<()>,
}

impl Transactions {
    pub fn of<'a>(groups: impl Iterator<Item = &'a Group>) -> Self {
        let mut transactions = Self::default();
        for group in groups {
            for (&(_, id), pending) in &group.pending.all {
                transactions.note(Producer { id, epoch: pending.epoch }, &group.id);
            }
        }
        transactions
    }

    fn note(&mut self, producer: Producer, group: &Arc<str>) {
        let awaited = self.awaited.entry(producer.id).or_default();
        awaited.groups.insert(Arc::clone(group));
        (awaited.epoch, awaited.latest) = (awaited.epoch.max(producer.epoch), Arc::default());
    }
}

impl Coordinator {
    /// The driver takes this before it asks whether the producer's transaction has this partition,
    /// and commits only if it holds still. Cursors that came after their marker would wait for ever.
    pub fn guard(&mut self, producer: ProducerId) -> Guard {
        let guards = &mut self.transactions.guards;
        guards.retain(|_, guarded| Arc::weak_count(guarded) > 0);
        Guard(Arc::downgrade(guards.entry(producer).or_default()))
    }

    /// Like [`Self::commit`], but the cursors wait for the end of the producer's transaction.
    pub fn commit_pending(
        &mut self,
        now: Timestamp,
        commit: Commit,
        producer: Producer,
        cursors: &[NewCursor],
    ) -> Result<Vec<Result<(), GroupError>>, GroupError> {
        self.prepare_commit(now, commit)?;
        let committed = self.with_group(now, commit.group, |group, turn| {
            let outcomes = group.commit_pending(turn, commit.claim, producer, cursors);
            outcomes.map(|outcomes| (Arc::clone(&group.id), outcomes))
        });
        let (group, outcomes) = committed.ok_or(GroupError::GroupNotFound)??;
        self.transactions.note(producer, &group);
        Ok(outcomes)
    }

    /// Commits or drops a transaction's cursors. With `bumped`, the marker's epoch is the next
    /// transaction's, whose cursors it leaves alone.
    pub fn end_transaction(&mut self, now: Timestamp, marker: Marker, bumped: bool) {
        self.transactions.guards.remove(&marker.producer);
        let Awaited { groups, epoch, .. } =
            self.transactions.awaited.remove(&marker.producer).unwrap_or_default();
        for id in groups {
            if self.with_group(now, &id, |group, turn| group.end(turn, marker, bumped))
                == Some(true)
            {
                self.transactions.note(Producer { id: marker.producer, epoch }, &id);
            }
        }
    }

    /// The producers whose markers it waits for. Their next commit voids these guards too.
    pub fn awaited(&self) -> Vec<(Producer, Guard)> {
        let awaited = self.transactions.awaited.iter();
        awaited
            .map(|(&id, it)| (Producer { id, epoch: it.epoch }, Guard(Arc::downgrade(&it.latest))))
            .collect()
    }

    /// Whether a transaction may yet move a group's cursor on a partition of the topic with this id.
    pub fn is_pending(&self, group: &str, partition: &TopicPartition, topic_id: TopicId) -> bool {
        self.groups.get(group).is_some_and(|group| {
            group.pending.on(partition).any(|(_, pending)| pending.cursor.topic_id == topic_id)
        })
    }
}

impl Group {
    fn commit_pending(
        &mut self,
        turn: &mut Turn,
        claim: Claim,
        producer: Producer,
        cursors: &[NewCursor],
    ) -> Result<Vec<Result<(), GroupError>>, GroupError> {
        // A producer that names no member is fenced by its transactional id alone.
        if claim.generation >= 0 || !claim.member_id.is_empty() || claim.instance_id.is_some() {
            match self.front.admit_commit(turn.now, claim, cursors.iter().map(NewCursor::id)) {
                // Whoever gets the partitions next waits for these cursors.
                Ok(()) | Err(GroupError::Rebalancing) => {}
                Err(error) => return Err(error),
            }
        }
        let outcomes: Vec<_> = cursors.iter().map(|new| new.check(turn.config)).collect();
        let accepted = cursors.iter().zip(&outcomes).filter(|(_, it)| it.is_ok()).map(|it| it.0);
        let weigh = |new: &NewCursor| cursors::weight(&self.id, &new.partition, new.metadata);
        let weight = accepted.clone().map(weigh).sum();
        if weight > turn.config.max_write_bytes || !turn.allowance.admits_change(0, weight) {
            return Err(GroupError::CommitTooLarge);
        }
        for new in accepted {
            let rank = self.pending.on(&new.partition).map(|(_, it)| it.rank + 1).max();
            let pending = PendingCursor {
                cursor: new.cursor(turn.now, None),
                epoch: producer.epoch,
                rank: rank.unwrap_or(0),
            };
            self.write_pending(turn, new.partition.clone(), producer.id, Some(pending));
        }
        Ok(outcomes)
    }

    /// Returns whether the producer has cursors left, of a later transaction.
    fn end(&mut self, turn: &mut Turn, marker: Marker, bumped: bool) -> bool {
        let own = self.pending.all.iter().filter(|((_, producer), _)| *producer == marker.producer);
        let (ended, later): (Vec<_>, Vec<_>) = own
            .map(|((partition, _), pending)| (partition.clone(), pending.clone()))
            .partition(|(_, it)| it.epoch < marker.epoch || it.epoch == marker.epoch && !bumped);
        for (partition, PendingCursor { cursor, rank, .. }) in ended {
            if marker.outcome == Outcome::Commit {
                self.drop_pending(turn, &partition, |earlier| earlier.rank < rank);
                self.write_cursor(turn, partition.clone(), Some(cursor));
            }
            self.write_pending(turn, partition, marker.producer, None);
        }
        !later.is_empty()
    }

    /// Drops pending cursors that a later commit or deletion has overruled.
    pub fn drop_pending(
        &mut self,
        turn: &mut Turn,
        partition: &TopicPartition,
        is_overruled: impl Fn(&PendingCursor) -> bool,
    ) {
        if self.pending.is_empty() {
            return;
        }
        let overruled = self.pending.on(partition).filter(|(_, pending)| is_overruled(pending));
        for producer in overruled.map(|(producer, _)| producer).collect::<Vec<_>>() {
            self.write_pending(turn, partition.clone(), producer, None);
        }
    }

    pub fn drop_all_pending(&mut self, turn: &mut Turn) {
        for (partition, producer) in self.pending.all.keys().cloned().collect::<Vec<_>>() {
            self.write_pending(turn, partition, producer, None);
        }
    }

    fn write_pending(
        &mut self,
        turn: &mut Turn,
        partition: TopicPartition,
        producer: ProducerId,
        pending: Option<PendingCursor>,
    ) {
        let group = Arc::clone(&self.id);
        self.write(turn, Record::Pending { group, partition, producer, pending });
    }
}
