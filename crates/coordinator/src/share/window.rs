//! The state of every offset of a share-partition, as runs of offsets that are alike.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::ops::Range;

use millrace_wire::{Offset, Timestamp};

use super::Holder;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Open {
        deliveries: i16,
    },
    /// Acquired for an answer that is still being put together. Its lock has not begun.
    Reserved {
        deliveries: i16,
        by: Holder,
    },
    Held {
        deliveries: i16,
        by: Holder,
        until: Timestamp,
    },
    /// Accepted, rejected, out of deliveries, or without a record.
    Done,
}

const UNTOUCHED: State = State::Open { deliveries: 0 };

/// All is done below its start, and untouched from its end on. Between them neighbouring runs
/// differ, the first is not done, and the last is not untouched.
#[derive(Debug)]
pub(super) struct Window {
    start: Offset,
    /// Each run by the offset after it.
    runs: BTreeMap<Offset, State>,
}

impl Window {
    pub fn new(start: Offset) -> Self {
        Self { start, runs: BTreeMap::new() }
    }

    pub fn start(&self) -> Offset {
        self.start
    }

    pub fn end(&self) -> Offset {
        self.runs.last_key_value().map_or(self.start, |(end, _)| *end)
    }

    pub fn runs(&self) -> impl Iterator<Item = (Range<Offset>, State)> {
        self.within(self.start..self.end())
    }

    /// The runs that make up `offsets`, from the start on.
    pub fn within(&self, offsets: Range<Offset>) -> impl Iterator<Item = (Range<Offset>, State)> {
        let mut at = offsets.start.max(self.start);
        let runs = self.runs.range((Excluded(at), Unbounded)).map(|(end, state)| (*end, *state));
        runs.chain([(offsets.end, UNTOUCHED)]).map_while(move |(end, state)| {
            let run = at..end.min(offsets.end);
            at = run.end;
            (!run.is_empty()).then_some((run, state))
        })
    }

    /// Changes the state of `offsets`, in time that grows with the runs among them alone.
    pub fn change(&mut self, offsets: Range<Offset>, change: impl Fn(State) -> State) {
        let (from, to) = (offsets.start.max(self.start), offsets.end);
        if from >= to {
            return;
        }
        self.split(from);
        self.split(to);
        for (_, state) in self.runs.range_mut((Excluded(from), Included(to))) {
            *state = change(*state);
        }
        self.join(from, to);
    }

    pub fn change_all(&mut self, change: impl Fn(State) -> State) {
        self.change(self.start..self.end(), change);
    }

    /// Makes a run end at `at`.
    fn split(&mut self, at: Offset) {
        if at > self.start {
            let state = self.runs.range(at..).next().map_or(UNTOUCHED, |(_, state)| *state);
            self.runs.insert(at, state);
        }
    }

    /// Restores the invariant after a change to the runs from `from` to `to`.
    fn join(&mut self, from: Offset, to: Offset) {
        let pairs = self.runs.range(from..=to).zip(self.runs.range(from..).skip(1));
        let alike = pairs.filter(|((_, state), (_, next))| state == next);
        for end in alike.map(|((end, _), _)| *end).collect::<Vec<_>>() {
            self.runs.remove(&end);
        }
        if let Some(first) = self.runs.first_entry().filter(|run| *run.get() == State::Done) {
            self.start = first.remove_entry().0;
        }
        if let Some(last) = self.runs.last_entry().filter(|run| *run.get() == UNTOUCHED) {
            last.remove();
        }
    }
}
