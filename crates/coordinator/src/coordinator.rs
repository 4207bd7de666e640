//! The groups of one partition of `__consumer_offsets`: loading them, and giving each its turn.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;

use millrace_metadata::Image;
use millrace_wire::Timestamp;
use rand::rngs::StdRng;

use crate::allowance::Share;
use crate::deadlines::Deadlines;
use crate::format::MAX_STRING_BYTES;
use crate::group::{GROUP_BYTES, Group};
use crate::pending::Transactions;
use crate::turn::Turn;
use crate::{Allowance, Config, GroupError, Output, Record};

/// Folds a log, compacted or not, into a [`Coordinator`]. It holds only what is still live.
#[derive(Debug, Default)]
pub struct Loader {
    groups: BTreeMap<Arc<str>, Box<Group>>,
}

impl Loader {
    pub fn replay(&mut self, record: &Record) {
        let (id, creates) = match record {
            Record::Cursor { group, cursor, .. } => (group, cursor.is_some()),
            Record::Membership { group, membership } => (group, membership.is_some()),
            Record::Policy { group, policy } => (group, policy.is_some()),
            Record::Account { group, account, .. } => (group, account.is_some()),
            Record::Assigned { group, entry } => (group, !entry.is_tombstone()),
            Record::Pending { group, pending, .. } => (group, pending.is_some()),
        };
        if creates && !self.groups.contains_key(id) {
            self.groups.insert(Arc::clone(id), Box::new(Group::new(Arc::clone(id))));
        }
        if let Some(group) = self.groups.get_mut(id) {
            group.replay(record);
            if group.deleted {
                self.groups.remove(id);
            }
        }
    }

    /// Puts the groups to work. Every member gets a whole session from `now` to be heard from.
    pub fn finish(
        self,
        now: Timestamp,
        config: Config,
        allowance: Allowance,
        rng: StdRng,
    ) -> Coordinator {
        let mut share = Share::new(allowance);
        share.change(0, self.groups.values().map(|group| group.weight()).sum());
        let mut coordinator = Coordinator {
            transactions: Transactions::of(self.groups.values().map(|group| &**group)),
            groups: self.groups,
            deadlines: Deadlines::default(),
            config,
            image: Arc::default(),
            loaded_at: now,
            share,
            rng,
            output: Output::default(),
        };
        coordinator.restart_timeouts(now);
        coordinator
    }
}

/// The groups of one partition of `__consumer_offsets`.
#[derive(Debug)]
pub struct Coordinator {
    pub(crate) groups: BTreeMap<Arc<str>, Box<Group>>,
    pub(crate) transactions: Transactions,
    /// Each group's earliest deadline.
    deadlines: Deadlines,
    pub(crate) config: Config,
    pub(crate) image: Arc<Image>,
    /// What is kept in memory only begins here.
    pub(crate) loaded_at: Timestamp,
    share: Share,
    rng: StdRng,
    pub(crate) output: Output,
}

impl Coordinator {
    /// Takes the latest metadata. Each group catches up with it when a member is next heard from.
    pub fn observe(&mut self, image: Arc<Image>) {
        self.image = image;
    }

    /// What the inputs since the last call have left for the driver to do.
    pub fn take_output(&mut self) -> Output {
        mem::take(&mut self.output)
    }

    /// When [`Self::tick`] next has something to do.
    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.deadlines.next()
    }

    /// Acts on every deadline that is not after `now`.
    pub fn tick(&mut self, now: Timestamp) {
        while let Some(id) = self.deadlines.pop_due(now) {
            self.with_group(now, &id, Group::tick);
        }
    }

    /// Gives every member a whole session from `now`. The driver calls this when the clock has been
    /// set, so that the jump neither evicts the living nor shelters the dead.
    pub fn restart_timeouts(&mut self, now: Timestamp) {
        for id in self.groups.keys().cloned().collect::<Vec<_>>() {
            self.with_group(now, &id, |group, turn| {
                group.front.resume(turn);
                group.note_life(turn);
                group.sweep_soon(turn);
            });
        }
    }

    /// An estimate of the memory that the groups hold.
    pub fn held_bytes(&self) -> usize {
        self.share.bytes()
    }

    /// Makes an empty group unless there is one. Returns false if there is no room for it.
    ///
    /// It reaches the log with its first cursor or assignment, and is swept away if it gets none.
    pub(crate) fn ensure_group(&mut self, now: Timestamp, id: &str) -> bool {
        if self.groups.contains_key(id) {
            return true;
        }
        if !self.share.allowance.admits_newcomer(GROUP_BYTES + id.len()) {
            return false;
        }
        let group = Box::new(Group::new(id.into()));
        self.share.change(0, group.weight());
        self.groups.insert(Arc::clone(&group.id), group);
        self.with_group(now, id, |group, turn| group.sweep_soon(turn));
        true
    }

    /// Gives a group a turn, if it exists. Every change to a group goes through here, which keeps
    /// its place in the deadline queue and its share of the allowance true.
    pub(crate) fn with_group<T>(
        &mut self,
        now: Timestamp,
        id: &str,
        act: impl FnOnce(&mut Group, &mut Turn) -> T,
    ) -> Option<T> {
        let group = self.groups.get_mut(id)?;
        let (id, weight, written) =
            (Arc::clone(&group.id), group.weight(), self.output.records.len());
        let mut turn = Turn {
            group: &id,
            now,
            config: &self.config,
            image: &self.image,
            allowance: &self.share.allowance,
            rng: &mut self.rng,
            output: &mut self.output,
            rebalances: Vec::new(),
        };
        let answer = act(group, &mut turn);
        if turn.output.records.len() > written {
            group.sweep_soon(&turn);
        }
        let rebalances = turn.rebalances;
        match group.next_deadline() {
            Some(at) if !group.deleted => self.deadlines.set(&id, at),
            _ => drop(self.deadlines.cancel(&id)),
        }
        if group.deleted {
            self.share.change(weight, 0);
            self.groups.remove(&id);
        } else {
            self.share.change(weight, group.weight());
            if !rebalances.is_empty() {
                let before = group.history.weight();
                group.history.record(rebalances, &self.share.allowance);
                self.share.change(before, group.history.weight());
            }
        }
        Some(answer)
    }
}

/// Checks the id of a group that is to have members. Cursors alone may also have the empty id.
pub(crate) fn check_group_id(id: &str) -> Result<(), GroupError> {
    if (1..=MAX_STRING_BYTES).contains(&id.len()) {
        Ok(())
    } else {
        Err(GroupError::InvalidGroupId)
    }
}
