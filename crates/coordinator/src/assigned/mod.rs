//! Groups whose assignment the coordinator plans: consumer groups, whose members speak KIP-848 or
//! HTTP, and share groups.
//!
//! A change of members or subscriptions raises the group's epoch. The next heartbeat makes a plan
//! for that epoch, which gives each member a target. Members then move towards their targets one by
//! one, each in its own heartbeats, while the others go on reading: see `holding`.
//!
//! Who the members are and what they hold is stored. Targets are not: a new coordinator plans from
//! what is held, and so leaves a settled group as it is.

mod beat;
mod classic_members;
mod hearsay;
mod holding;
mod http_members;
mod interests;
mod seats;
mod sight;
mod stored;
mod subscription;
mod view;

use std::collections::BTreeMap;
use std::sync::Arc;

use millrace_wire::{PartitionId, Timestamp};

pub use self::beat::{Beat, Pulse, Timing};
use self::hearsay::Hearsay;
use self::holding::Holding;
pub use self::http_members::Consumer;
use self::interests::Interests;
pub use self::sight::Sight;
pub use self::stored::{Dialect, Entry};
use self::stored::{Header, Terms};
pub use self::subscription::compile_pattern;
pub use self::view::{AssignedMember, AssignedView};
use crate::assignor::Candidate;
use crate::deadlines::{Deadlines, earliest};
use crate::front::Subscribed;
use crate::members::Members;
use crate::progress::Progress;
use crate::protocols::Tally;
use crate::turn::Turn;
use crate::{Assignor, Config, GroupKind, GroupState, Trigger};

/// What a partition costs in a target, a holding and the index of owners.
const PARTITION_BYTES: usize = 160;
/// A plan for fewer partitions than this is so cheap that it is never put off.
const LARGE_PLAN: usize = 5000;

/// What a server-assigned group keeps for a member.
#[derive(Debug, Default)]
struct Seat {
    terms: Terms,
    holding: Holding,
    hearsay: Hearsay,
    /// What the latest plan gives it, in ascending order.
    target: Vec<PartitionId>,
}

#[derive(Debug, Default)]
pub(crate) struct Assigned {
    /// `None` while the group is a classic one.
    header: Option<Header>,
    members: Members<Seat>,
    /// Who holds each partition. It means nothing in a share group.
    owners: BTreeMap<PartitionId, Arc<str>>,
    interests: Interests,
    /// The protocols of the classic members.
    tally: Tally,
    racks_weight: usize,
    /// When a member must have given up partitions or, if it is a classic one, joined or synced.
    dues: Deadlines,
    /// The group's epoch when the targets were planned.
    plan_epoch: i32,
    needs_plan: bool,
    planned_at: Option<Timestamp>,
    /// The least time between two large plans, as the latest heartbeat had it.
    plan_pause_ms: i32,
}

impl Assigned {
    pub fn kind(&self) -> GroupKind {
        match self.header {
            None => GroupKind::Classic,
            Some(Header { is_shared: false, .. }) => GroupKind::Consumer,
            Some(Header { is_shared: true, .. }) => GroupKind::Share,
        }
    }

    pub fn state(&self) -> GroupState {
        let is_settled = |seat: &Seat| seat.holding.has_reached(self.plan_epoch, &seat.target);
        if self.is_empty() {
            GroupState::Empty
        } else if self.kind() == GroupKind::Share {
            GroupState::Stable
        } else if self.plan_epoch != self.epoch() {
            GroupState::Assigning
        } else if self.members.iter().all(|member| is_settled(&member.state)) {
            GroupState::Stable
        } else {
            GroupState::Reconciling
        }
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn len(&self) -> usize {
        self.members.len()
    }

    pub fn weight(&self) -> usize {
        let partitions = self.interests.partition_count().max(self.owners.len());
        self.members.weight()
            + self.tally.weight()
            + self.racks_weight
            + self.interests.weight()
            + partitions * PARTITION_BYTES
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        earliest([self.members.next_timeout(), self.dues.next()])
    }

    /// The earliest time from which a cursor's retention counts.
    pub fn retention_starts(&self) -> Timestamp {
        self.header.filter(|_| self.is_empty()).map_or(Timestamp::NONE, |header| header.since)
    }

    pub fn subscribed(&self) -> Subscribed<'_> {
        self.interests.subscribed()
    }

    /// Makes this an empty group of a server-assigned kind.
    pub fn found(&mut self, turn: &mut Turn, kind: GroupKind) {
        self.found_at(turn, kind, 1);
        self.plan_epoch = 1;
    }

    fn found_at(&mut self, turn: &mut Turn, kind: GroupKind, epoch: i32) {
        let header = Header { is_shared: kind == GroupKind::Share, epoch, since: turn.now };
        self.write(turn, Entry::Header(Some(header)));
    }

    /// Deletes all that is stored, the header first, so that the group is at once a classic one.
    pub fn dissolve(&mut self, turn: &mut Turn) {
        if self.header.is_some() {
            self.write(turn, Entry::Header(None));
        }
        for id in self.members.ids_where(|_| true) {
            self.erase(turn, &id);
        }
        *self = Self::default();
    }

    /// Starts every timeout again, and takes what members hold as the plan until there is another.
    pub fn resume(&mut self, turn: &mut Turn) {
        for id in self.members.ids_where(|_| true) {
            self.members.renew(&id, turn.now);
            self.dues.cancel(&id);
            let Some(seat) = self.members.state_mut(&id) else { continue };
            seat.target = seat.holding.assigned().collect();
            if seat.holding.is_revoking() {
                self.set_due(turn, &id);
            }
        }
        (self.plan_epoch, self.needs_plan, self.planned_at) = (self.epoch(), true, None);
    }

    pub fn tick(&mut self, turn: &mut Turn) {
        while let Some(id) = self.members.pop_timed_out(turn.now).map(|it| Arc::clone(&it.id)) {
            self.dismiss(turn, &id, Trigger::SessionTimeout);
        }
        while let Some(id) = self.dues.pop_due(turn.now) {
            self.dismiss(turn, &id, Trigger::RebalanceTimeout);
        }
    }

    fn epoch(&self) -> i32 {
        self.header.map_or(0, |header| header.epoch)
    }

    fn raise_epoch(&mut self, turn: &mut Turn) {
        self.found_at(turn, self.kind(), self.epoch().saturating_add(1));
        self.needs_plan = true;
    }

    /// Gives a member its rebalance timeout from now, unless that is already running.
    fn set_due(&mut self, turn: &Turn, id: &str) {
        if let Some(member) = self.members.get(id).filter(|_| !self.dues.contains(id)) {
            self.dues.set(&member.id, turn.now.plus_ms(member.profile.rebalance_timeout_ms.into()));
        }
    }

    /// Plans anew if members, subscriptions, topics or gates have changed.
    fn review(&mut self, turn: &mut Turn, progress: Progress) {
        self.needs_plan |= self.interests.refresh(turn, progress, self.owners.len());
        let is_too_soon = self.interests.partition_count() >= LARGE_PLAN
            && self.planned_at.is_some_and(|at| turn.now.ms_since(at) < self.plan_pause_ms.into());
        if !self.needs_plan || is_too_soon {
            return;
        }
        // Targets never change within an epoch, so a member that has reached one need not look again.
        if self.plan(turn.config) && self.plan_epoch == self.epoch() {
            turn.note(Trigger::PartitionsChanged);
            self.raise_epoch(turn);
        }
        (self.plan_epoch, self.needs_plan, self.planned_at) = (self.epoch(), false, Some(turn.now));
    }

    /// Returns whether any target changed.
    fn plan(&mut self, config: &Config) -> bool {
        let (places, topics) = self.interests.numbered();
        let candidates: Vec<_> = (self.members.iter().map(|member| &member.state))
            .map(|seat| Candidate { interest: places[&seat.terms.subscription], has: &seat.target })
            .collect();
        let plan = self.assignor(config).assign(self.interests.offered(), &topics, &candidates);
        let mut has_changed = false;
        for (seat, target) in self.members.states_mut().zip(plan) {
            has_changed |= seat.target != target;
            seat.target = target;
        }
        has_changed
    }

    /// The one that most members ask for. The order of the setting breaks a tie.
    fn assignor(&self, config: &Config) -> Assignor {
        if self.kind() == GroupKind::Share {
            return Assignor::Simple;
        }
        let votes = |assignor: &Assignor| {
            self.members.iter().filter(|it| it.state.terms.assignor == Some(*assignor)).count()
        };
        config.assignors.iter().copied().rev().max_by_key(votes).unwrap_or(Assignor::Uniform)
    }
}
