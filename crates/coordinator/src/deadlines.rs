//! A queue of named deadlines.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use millrace_wire::Timestamp;

/// At most one deadline for each name. Every operation takes logarithmic time.
#[derive(Debug, Default)]
pub(crate) struct Deadlines {
    by_name: BTreeMap<Arc<str>, Timestamp>,
    by_time: BTreeSet<(Timestamp, Arc<str>)>,
}

impl Deadlines {
    pub fn len(&self) -> usize {
        self.by_name.len()
    }

    pub fn contains(&self, name: &str) -> bool {
        self.by_name.contains_key(name)
    }

    pub fn set(&mut self, name: &Arc<str>, at: Timestamp) {
        match self.by_name.insert(Arc::clone(name), at) {
            Some(before) if before == at => return,
            Some(before) => drop(self.by_time.remove(&(before, Arc::clone(name)))),
            None => {}
        }
        self.by_time.insert((at, Arc::clone(name)));
    }

    /// Returns whether `name` had a deadline.
    pub fn cancel(&mut self, name: &str) -> bool {
        self.by_name.remove_entry(name).is_some_and(|(name, at)| self.by_time.remove(&(at, name)))
    }

    pub fn next(&self) -> Option<Timestamp> {
        self.by_time.first().map(|(at, _)| *at)
    }

    /// Removes the earliest deadline, if it is not after `now`.
    pub fn pop_due(&mut self, now: Timestamp) -> Option<Arc<str>> {
        self.next().filter(|at| *at <= now)?;
        let (_, name) = self.by_time.pop_first()?;
        self.by_name.remove(&name);
        Some(name)
    }
}

pub(crate) fn earliest<const N: usize>(times: [Option<Timestamp>; N]) -> Option<Timestamp> {
    times.into_iter().flatten().min()
}
