//! The members of a classic group, with the counts that spare a rebalance from scanning them.

use std::sync::Arc;

use bytes::Bytes;
use millrace_wire::Timestamp;

use crate::Ticket;
use crate::deadlines::{Deadlines, earliest};
use crate::members::{Member, Members};
use crate::protocols::{Protocols, Tally};

/// What a pending member id costs, apart from its text.
const PENDING_BYTES: usize = 192;
/// A client that asks for ids and never uses them pushes older ones out beyond this many. The owner
/// of one that was pushed out is told that it is unknown, and asks for another.
const MAX_PENDING: usize = 4096;

/// What the classic protocol keeps for a member.
#[derive(Debug, Default)]
pub(super) struct Seat {
    pub protocols: Protocols,
    pub assignment: Bytes,
    /// Its JoinGroup, while that waits for the others.
    pub joining: Option<Ticket>,
    /// Its SyncGroup, while that waits for the leader's.
    pub syncing: Option<Ticket>,
    /// It has not yet asked for its assignment in this generation.
    pub owes_sync: bool,
}

impl Seat {
    pub fn joining(protocols: Protocols, ticket: Ticket, assignment: Bytes) -> Self {
        Self { protocols, assignment, joining: Some(ticket), ..Self::default() }
    }
}

#[derive(Debug, Default)]
pub(super) struct Roster {
    members: Members<Seat>,
    tally: Tally,
    /// The members whose JoinGroup waits.
    joined: usize,
    /// Ids that were given out with MEMBER_ID_REQUIRED and not yet used.
    pending: Deadlines,
    pending_weight: usize,
    assignments_weight: usize,
}

impl Roster {
    pub fn members(&self) -> &Members<Seat> {
        &self.members
    }

    pub fn tally(&self) -> &Tally {
        &self.tally
    }

    pub fn joined(&self) -> usize {
        self.joined
    }

    pub fn all_joined(&self) -> bool {
        self.joined == self.members.len() && !self.has_pending()
    }

    pub fn weight(&self) -> usize {
        self.members.weight() + self.tally.weight() + self.pending_weight + self.assignments_weight
    }

    pub fn next_timeout(&self) -> Option<Timestamp> {
        earliest([self.members.next_timeout(), self.pending.next()])
    }

    pub fn insert(&mut self, member: Member<Seat>) {
        self.remove_pending(&member.id);
        self.tally.add(&member.state.protocols);
        self.joined += usize::from(member.state.joining.is_some());
        self.assignments_weight += member.state.assignment.len();
        self.members.insert(member);
    }

    pub fn remove(&mut self, id: &str) -> Option<Member<Seat>> {
        let member = self.members.remove(id)?;
        self.tally.remove(&member.state.protocols);
        self.joined -= usize::from(member.state.joining.is_some());
        self.assignments_weight -= member.state.assignment.len();
        Some(member)
    }

    pub fn assign(&mut self, id: &str, assignment: Bytes) {
        if let Some(seat) = self.members.state_mut(id) {
            self.assignments_weight += assignment.len();
            self.assignments_weight -= std::mem::replace(&mut seat.assignment, assignment).len();
        }
    }

    pub fn renew(&mut self, id: &str, now: Timestamp) {
        self.members.renew(id, now);
    }

    /// Gives a member's JoinGroup, if one waits, to be answered.
    pub fn end_join(&mut self, id: &str, owes_sync: bool) -> Option<Ticket> {
        let seat = self.members.state_mut(id)?;
        seat.owes_sync = owes_sync;
        seat.joining.take().inspect(|_| self.joined -= 1)
    }

    /// Notes a member's SyncGroup, and gives the earlier one that it replaces.
    pub fn begin_sync(&mut self, id: &str, ticket: Ticket) -> Option<Ticket> {
        let seat = self.members.state_mut(id)?;
        seat.owes_sync = false;
        seat.syncing.replace(ticket)
    }

    pub fn end_sync(&mut self, id: &str) -> Option<Ticket> {
        self.members.state_mut(id)?.syncing.take()
    }

    /// A member that has been silent for a whole session. One whose request waits here cannot
    /// send another, so it is passed over; its session starts again with the answer.
    pub fn pop_silent(&mut self, now: Timestamp) -> Option<Arc<str>> {
        loop {
            let member = self.members.pop_timed_out(now)?;
            if member.state.joining.is_none() && member.state.syncing.is_none() {
                return Some(Arc::clone(&member.id));
            }
        }
    }

    pub fn has_pending(&self) -> bool {
        self.pending.len() > 0
    }

    pub fn is_pending(&self, id: &str) -> bool {
        self.pending.contains(id)
    }

    pub fn add_pending(&mut self, id: &Arc<str>, until: Timestamp) {
        if self.pending.len() >= MAX_PENDING {
            self.expire_pending(Timestamp(i64::MAX));
        }
        self.pending.set(id, until);
        self.pending_weight += PENDING_BYTES + id.len();
    }

    /// Returns whether the id was pending.
    pub fn remove_pending(&mut self, id: &str) -> bool {
        let removed = self.pending.cancel(id);
        if removed {
            self.pending_weight -= PENDING_BYTES + id.len();
        }
        removed
    }

    /// Forgets the first pending id that is due. Returns whether there was one.
    pub fn expire_pending(&mut self, now: Timestamp) -> bool {
        self.pending
            .pop_due(now)
            .inspect(|id| self.pending_weight -= PENDING_BYTES + id.len())
            .is_some()
    }
}
