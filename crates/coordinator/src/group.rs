//! One group: its cursors, the front end that its members speak, and when both expire.

use std::sync::Arc;

use millrace_wire::Timestamp;

use crate::cursors::Cursors;
use crate::deadlines::earliest;
use crate::front::Front;
use crate::history::History;
use crate::pending::Pending;
use crate::share::Ledger;
use crate::turn::Turn;
use crate::{Cursor, GroupPolicy, Record, TopicPartition};

/// What a group costs with the first node of each of its maps.
pub(crate) const GROUP_BYTES: usize = 3 << 10;

#[derive(Debug)]
pub(crate) struct Group {
    pub id: Arc<str>,
    pub cursors: Cursors,
    pub pending: Pending,
    pub front: Front,
    pub own_policy: Option<GroupPolicy>,
    /// Counts the changes of cursors and policy that may have moved a gate.
    pub gate_moves: u64,
    /// When an ephemeral group ends.
    pub vanish_at: Option<Timestamp>,
    pub ledger: Ledger,
    pub history: History,
    /// When to look for expired cursors. `None` while nothing can expire without a new record.
    sweep_at: Option<Timestamp>,
    /// Set by the group's tombstone. The coordinator then lets go of it.
    pub deleted: bool,
}

impl Group {
    pub fn new(id: Arc<str>) -> Self {
        Self {
            id,
            cursors: Cursors::default(),
            pending: Pending::default(),
            front: Front::default(),
            own_policy: None,
            gate_moves: 0,
            vanish_at: None,
            ledger: Ledger::default(),
            history: History::default(),
            sweep_at: None,
            deleted: false,
        }
    }

    pub fn weight(&self) -> usize {
        GROUP_BYTES
            + self.id.len()
            + self.cursors.weight()
            + self.pending.weight()
            + self.front.weight()
            + self.ledger.weight()
            + self.history.weight()
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        earliest([self.front.next_deadline(), self.sweep_at, self.vanish_at])
    }

    pub fn replay(&mut self, record: &Record) {
        match record {
            Record::Cursor { partition, cursor, .. } => {
                self.cursors.replay(&self.id, partition, cursor.as_ref())
            }
            Record::Membership { membership: Some(membership), .. } => {
                self.front.classic.replay(membership)
            }
            Record::Membership { membership: None, .. } => self.deleted = true,
            Record::Policy { policy, .. } => self.own_policy = *policy,
            Record::Account { partition, account, .. } => {
                self.ledger.replay(&self.id, *partition, account.as_ref())
            }
            Record::Assigned { entry, .. } => self.front.assigned.replay(entry),
            Record::Pending { partition, producer, pending, .. } => {
                self.pending.replay(&self.id, (partition, *producer), pending.as_ref())
            }
        }
    }

    pub fn write(&mut self, turn: &mut Turn, record: Record) {
        self.replay(&record);
        turn.output.records.push(record);
    }

    pub fn write_cursor(
        &mut self,
        turn: &mut Turn,
        partition: TopicPartition,
        cursor: Option<Cursor>,
    ) {
        self.gate_moves += u64::from(self.moves_a_gate(turn.image, &partition, cursor.as_ref()));
        self.write(turn, Record::Cursor { group: Arc::clone(&self.id), partition, cursor });
    }

    pub fn cursors_where(
        &self,
        wanted: impl Fn(&TopicPartition, &Cursor) -> bool,
    ) -> Vec<TopicPartition> {
        let found = self.cursors.iter().filter(|(partition, cursor)| wanted(partition, cursor));
        found.map(|(partition, _)| partition.clone()).collect()
    }

    pub fn delete_cursors(&mut self, turn: &mut Turn, partitions: Vec<TopicPartition>) {
        for partition in partitions {
            self.write_cursor(turn, partition, None);
        }
    }

    pub fn delete(&mut self, turn: &mut Turn) {
        self.drop_all_pending(turn);
        self.delete_cursors(turn, self.cursors_where(|_, _| true));
        self.delete_accounts(turn, self.ledger.partitions_where(|_| true));
        self.front.assigned.dissolve(turn);
        if self.own_policy.is_some() {
            self.write_policy(turn, None);
        }
        self.write(turn, Record::Membership { group: Arc::clone(&self.id), membership: None });
    }

    /// Has the group swept one check interval from now, unless that will happen sooner.
    pub fn sweep_soon(&mut self, turn: &Turn) {
        self.sweep_at = earliest([self.sweep_at, Some(next_check(turn))]);
    }

    pub fn tick(&mut self, turn: &mut Turn) {
        self.front.tick(turn);
        if self.vanish_at.is_some_and(|at| at <= turn.now) {
            if self.front.is_empty() {
                return self.delete(turn);
            }
            self.note_life(turn);
        }
        if self.sweep_at.is_some_and(|at| at <= turn.now) {
            self.sweep(turn);
        }
    }

    /// Deletes the cursors that have expired, and the group if nothing is left of it.
    fn sweep(&mut self, turn: &mut Turn) {
        let (expired, next) = self.expired_cursors(turn);
        self.delete_cursors(turn, expired);
        self.sweep_at = next.map(|at| at.max(next_check(turn)));
        let is_bare =
            self.cursors.is_empty() && self.pending.is_empty() && self.own_policy.is_none();
        if is_bare && self.front.is_empty() {
            if self.front.expects_members() { self.sweep_soon(turn) } else { self.delete(turn) }
        }
    }

    /// The cursors that have expired, and when the next one will.
    ///
    /// Retention counts from a cursor's commit, and not before its group became empty. While the
    /// group has members, only cursors on topics that none of them subscribes to can expire.
    fn expired_cursors(&self, turn: &Turn) -> (Vec<TopicPartition>, Option<Timestamp>) {
        let (mut expired, mut next) = (Vec::new(), None);
        let Some(idle_since) = self.front.retention_starts() else { return (expired, next) };
        let subscribed = self.front.subscribed();
        for (partition, cursor) in self.cursors.iter() {
            if subscribed.contains(&partition.topic) {
                continue;
            }
            let by_retention =
                cursor.committed_at.max(idle_since).plus_ms(turn.config.retention_ms);
            match cursor.expires_at.unwrap_or(by_retention) {
                at if at <= turn.now => expired.push(partition.clone()),
                at => next = earliest([next, Some(at)]),
            }
        }
        (expired, next)
    }
}

fn next_check(turn: &Turn) -> Timestamp {
    turn.now.plus_ms(turn.config.retention_check_ms.max(1))
}
