//! What a partition knows of transactions: which are open, how far it is stable, which were aborted.
//!
//! All of it follows from the batches, taken in order, so every replica comes to the same state and
//! whatever is lost can be found again (`survey`).
//!
//! Invariants:
//!
//! - A transaction holds the stable offset from its first batch until its marker is committed. A
//!   marker that is not may still be cut, and another may take its place.
//! - A batch without records opens no transaction. Compaction may keep it longer than its marker.
//! - Compaction empties or drops a marker only once no replica has an aborted record below it. So
//!   whatever is left in its place commits: a bare header its producer's records, a filler everyone's.
//! - An aborted transaction is listed for as long as any of its records can be read (`aborted`).

mod aborted;
mod orphans;
mod reading;
mod survey;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use millrace_wire::{BatchHeader, Marker, Offset, Outcome, ProducerId};
use serde::{Deserialize, Serialize};

use self::aborted::AbortedIndex;
pub use self::aborted::{Aborted, Aborts};
pub use self::orphans::OpenTransaction;
pub use self::reading::{Isolation, Visible};

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Transactions {
    open: OpenSet,
    /// Those whose markers are not known to be committed, in the order of these.
    ending: VecDeque<Ended>,
    /// Where each of `open` and `ending` begins.
    unstable: BTreeSet<Offset>,
    /// The last marker that has left `ending`.
    settled: Option<Offset>,
    /// No transaction that has ended began more offsets than this before its marker.
    longest: i64,
    pub aborted: AbortedIndex,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct OpenSet(BTreeMap<ProducerId, Open>);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Open {
    pub first: Offset,
    /// The producer epoch of its last batch.
    pub epoch: i16,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Ended {
    producer: ProducerId,
    was: Open,
    marker: Offset,
}

/// What a batch does to its producer's transaction.
enum Step {
    Begins,
    Ends(Ended, Option<Aborted>),
    CommitsAll(OpenSet),
}

impl OpenSet {
    fn note(&mut self, header: &BatchHeader, marker: Option<Marker>) -> Option<Step> {
        if header.stands_for_markers() {
            return Some(Step::CommitsAll(std::mem::take(self)));
        }
        let stamp = header.producer.filter(|_| header.transactional)?;
        let (producer, offset) = (stamp.id, header.base_offset);
        if header.control {
            let was = self.0.remove(&producer)?;
            let is_commit = marker.is_none_or(|marker| marker.outcome == Outcome::Commit);
            let aborted = Aborted { producer, first: was.first, marker: offset };
            let ended = Ended { producer, was, marker: offset };
            return Some(Step::Ends(ended, (!is_commit).then_some(aborted)));
        }
        if header.record_count == 0 {
            return None;
        }
        let open = self.0.entry(producer).or_insert(Open { first: offset, epoch: stamp.epoch });
        open.epoch = stamp.epoch;
        (open.first == offset).then_some(Step::Begins)
    }

    /// Takes `open` for the producer's transaction, unless it knows of an earlier beginning.
    fn reopen(&mut self, producer: ProducerId, open: Open) {
        let known = self.0.entry(producer).or_insert(open);
        known.first = known.first.min(open.first);
    }
}

impl Transactions {
    pub fn note(&mut self, header: &BatchHeader, marker: Option<Marker>) {
        match self.open.note(header, marker) {
            Some(Step::Begins) => _ = self.unstable.insert(header.base_offset),
            Some(Step::Ends(ended, aborted)) => {
                self.end(ended);
                aborted.into_iter().for_each(|aborted| self.aborted.push(aborted));
            }
            Some(Step::CommitsAll(open)) => {
                for (producer, was) in open.0 {
                    self.end(Ended { producer, was, marker: header.base_offset });
                }
            }
            None => {}
        }
    }

    fn end(&mut self, ended: Ended) {
        self.longest = self.longest.max(ended.marker - ended.was.first);
        self.ending.push_back(ended);
    }

    pub fn open_of(&self, producer: ProducerId) -> Option<Open> {
        self.open.0.get(&producer).copied()
    }

    pub fn open(&self) -> impl ExactSizeIterator<Item = (ProducerId, Open)> {
        self.open.0.iter().map(|(&producer, &open)| (producer, open))
    }

    /// Lets go of the transactions whose markers lie below `committed`, and returns the offset
    /// below which all is committed and decided.
    pub fn settle(&mut self, committed: Offset) -> Offset {
        while let Some(ended) = self.ending.pop_front_if(|ended| ended.marker < committed) {
            self.unstable.remove(&ended.was.first);
            self.settled = Some(ended.marker);
        }
        if self.ending.len() <= self.ending.capacity() / 8 {
            self.ending.shrink_to(self.ending.len() * 4 + 4);
        }
        self.unstable.first().map_or(committed, |&first| first.min(committed))
    }

    /// If a cut at `end` may take markers that it no longer knows: the offset from which the
    /// batches show the transactions that such a cut reopens.
    fn survey_from(&self, end: Offset) -> Option<Offset> {
        (self.settled >= Some(end)).then(|| end + -self.longest)
    }

    /// Forgets the batches from `end` on. `surveyed` is what [`Self::survey_from`] asked for.
    pub fn truncate(&mut self, end: Offset, surveyed: OpenSet) {
        self.open = self.open_at(end, surveyed);
        self.ending.retain(|ended| ended.marker < end);
        self.settled = self.settled.min(Some(end + -1));
        self.aborted.truncate(end);
        self.index_unstable();
    }

    /// What a replica that begins at `start` must know. It meets the rest in the batches.
    pub fn below(&self, start: Offset) -> Self {
        let mut below = Self { open: self.open_at(start, OpenSet::default()), ..Self::default() };
        below.index_unstable();
        below
    }

    /// Makes `snapshot` all that it knows. Its files are given up, and their names are not used again.
    pub fn restart(&mut self, snapshot: Self) {
        let mut aborted = std::mem::take(&mut self.aborted);
        aborted.truncate(Offset(0));
        *self = Self { aborted, ..snapshot };
    }

    /// Adds to `found` the known transactions that begin below `offset` and do not end below it.
    fn open_at(&self, offset: Offset, mut found: OpenSet) -> OpenSet {
        let ending = self.ending.iter().filter(|ended| ended.marker >= offset);
        let known = ending.map(|ended| (ended.producer, ended.was)).chain(self.open());
        for (producer, open) in known.filter(|(_, open)| open.first < offset) {
            found.reopen(producer, open);
        }
        found
    }

    fn index_unstable(&mut self) {
        let ending = self.ending.iter().map(|ended| ended.was.first);
        self.unstable = ending.chain(self.open().map(|(_, open)| open.first)).collect();
    }
}
