//! The ids of one partition of `__transaction_state`: loading them, storing them, and their deadlines.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;

use millrace_wire::{LeaderEpoch, Marker, Outcome, PartitionId, Timestamp};

use super::{Entry, Record, State};
use crate::Allowance;
use crate::allowance::Share;
use crate::deadlines::Deadlines;

/// How long the record of a completion waits for the next transaction's record to make it needless.
/// Until one of them is stored, a new coordinator would only write the markers again.
const COMPLETION_DELAY_MS: i64 = 100;

/// The settings of a node that concern transactions.
#[derive(Clone, Debug)]
pub struct Config {
    /// The longest timeout that a producer may ask for.
    pub max_timeout_ms: i32,
    /// How long an id is kept without a transaction.
    pub expiration_ms: i64,
    /// The most partitions in one transaction.
    pub max_partitions: usize,
}

/// The markers that a decided transaction needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ending {
    pub id: Arc<str>,
    pub marker: Marker,
    /// Whether the marker's epoch is above the transaction's.
    pub bumped: bool,
    pub partitions: Vec<PartitionId>,
}

/// What the driver must do: append the records, and once they are committed, carry out each ending
/// and report it to [`Coordinator::ended`].
#[derive(Debug, Default)]
pub struct Output {
    pub records: Vec<Record>,
    pub endings: Vec<Ending>,
}

/// Folds a log, compacted or not, into a [`Coordinator`].
#[derive(Debug, Default)]
pub struct Loader {
    entries: BTreeMap<Arc<str>, Entry>,
}

impl Loader {
    pub fn replay(&mut self, record: Record) {
        match record.entry {
            Some(entry) => self.entries.insert(record.id, entry),
            None => self.entries.remove(&record.id),
        };
    }

    /// Puts the ids to work. Its first output ends the transactions that were left prepared.
    pub fn finish(
        self,
        now: Timestamp,
        epoch: LeaderEpoch,
        config: Config,
        allowance: Allowance,
    ) -> Coordinator {
        let mut coordinator = Coordinator {
            slots: BTreeMap::new(),
            deadlines: Deadlines::default(),
            epoch,
            config,
            share: Share::new(allowance),
            output: Output::default(),
        };
        for (id, entry) in self.entries {
            let since =
                if entry.state == State::Ongoing { entry.started_at } else { entry.updated_at };
            coordinator.put(id, Slot { entry, since: since.min(now), is_stored: true });
        }
        coordinator
    }
}

#[derive(Debug)]
pub(super) struct Slot {
    pub entry: Entry,
    /// From when its deadline counts.
    since: Timestamp,
    /// False while the log still has the transaction as prepared.
    is_stored: bool,
}

impl Slot {
    fn deadline(&self, config: &Config) -> Option<Timestamp> {
        let ms = match self.entry.state {
            State::Prepared(_) => return None,
            State::Ongoing => self.entry.timeout_ms.into(),
            _ if !self.is_stored => COMPLETION_DELAY_MS,
            _ => config.expiration_ms,
        };
        Some(self.since.plus_ms(ms))
    }
}

/// The transactional ids of one partition of `__transaction_state`.
#[derive(Debug)]
pub struct Coordinator {
    pub(super) slots: BTreeMap<Arc<str>, Slot>,
    deadlines: Deadlines,
    /// Goes into markers, so that partitions can refuse those of a former coordinator.
    epoch: LeaderEpoch,
    pub(super) config: Config,
    pub(super) share: Share,
    output: Output,
}

impl Coordinator {
    /// What the inputs since the last call have left for the driver to do.
    pub fn take_output(&mut self) -> Output {
        mem::take(&mut self.output)
    }

    /// When [`Self::tick`] next has something to do.
    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.deadlines.next()
    }

    /// Aborts the transactions that have timed out, and forgets the ids that have expired.
    pub fn tick(&mut self, now: Timestamp) {
        while let Some(id) = self.deadlines.pop_due(now) {
            let Some(Slot { entry, is_stored, .. }) = self.slots.get(&id) else { continue };
            if entry.state == State::Ongoing {
                self.write(now, &id, entry.ended(now, Outcome::Abort, true));
            } else if !is_stored {
                self.write(now, &id, entry.clone());
            } else {
                self.share.change(entry.weight(&id), 0);
                self.slots.remove(&id);
                self.output.records.push(Record { id, entry: None });
            }
        }
    }

    /// Counts every deadline from `now`. The driver calls this when the clock has been set.
    pub fn restart_timeouts(&mut self, now: Timestamp) {
        for (id, slot) in &mut self.slots {
            slot.since = now;
            slot.deadline(&self.config).into_iter().for_each(|at| self.deadlines.set(id, at));
        }
    }

    /// Every marker of an ending is committed.
    pub fn ended(&mut self, now: Timestamp, ending: Ending) {
        let Some(entry) = self.entry(&ending.id) else { return };
        let State::Prepared(outcome) = entry.state else { return };
        let state = State::Complete(outcome);
        let entry = Entry { state, partitions: Vec::new(), updated_at: now, ..*entry };
        self.put(ending.id, Slot { entry, since: now, is_stored: false });
    }

    /// An estimate of the memory that the ids hold.
    pub fn held_bytes(&self) -> usize {
        self.share.bytes()
    }

    pub(super) fn entry(&self, id: &str) -> Option<&Entry> {
        self.slots.get(id).map(|slot| &slot.entry)
    }

    pub(super) fn write(&mut self, now: Timestamp, id: &str, mut entry: Entry) {
        entry.updated_at = now;
        let (id, since) = match self.slots.get_key_value(id) {
            Some((id, slot))
                if slot.entry.state == State::Ongoing && entry.state == State::Ongoing =>
            {
                (Arc::clone(id), slot.since)
            }
            Some((id, _)) => (Arc::clone(id), now),
            None => (id.into(), now),
        };
        self.output.records.push(Record { id: Arc::clone(&id), entry: Some(entry.clone()) });
        self.put(id, Slot { entry, since, is_stored: true });
    }

    /// Stores an entry again as it is, so that the answer waits for a write. No new ending follows.
    pub(super) fn restate(&mut self, id: &str) {
        let entry = self.entry(id).cloned();
        self.output.records.push(Record { id: id.into(), entry });
    }

    /// Every entry arrives through here, live or loaded. That keeps its deadline and its share of the
    /// allowance true, and leaves no prepared transaction without its ending.
    fn put(&mut self, id: Arc<str>, slot: Slot) {
        let entry = &slot.entry;
        if let State::Prepared(outcome) = entry.state {
            let marker = Marker {
                producer: entry.producer.id,
                epoch: entry.producer.epoch,
                coordinator_epoch: self.epoch.0,
                outcome,
            };
            let partitions = entry.partitions.iter().map(|partition| partition.id).collect();
            let id = Arc::clone(&id);
            self.output.endings.push(Ending { id, marker, bumped: entry.bumped, partitions });
        }
        match slot.deadline(&self.config) {
            Some(at) => self.deadlines.set(&id, at),
            None => drop(self.deadlines.cancel(&id)),
        }
        let weight = entry.weight(&id);
        let before = self.slots.insert(Arc::clone(&id), slot);
        self.share.change(before.map_or(0, |slot| slot.entry.weight(&id)), weight);
    }
}
