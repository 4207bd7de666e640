//! The join phase of a rebalance: when it starts, and when it is over.

use std::sync::Arc;

use bytes::Bytes;
use millrace_wire::Timestamp;

use super::{Classic, Phase};
use crate::turn::Turn;
use crate::{GroupError, Reply, Trigger};

/// The least time between two looks at a group in which nobody has joined.
const MIN_EXTENSION_MS: i64 = 1000;
/// The time that a leader gets to learn its topics, when its first plan shows that it has not.
const METADATA_PAUSE_MS: i64 = 300;

impl Classic {
    /// Starts a rebalance unless one is under way, and ends its join phase if nobody is missing.
    pub(super) fn rebalance(&mut self, turn: &mut Turn) {
        match self.phase {
            Phase::Empty => return self.gather(turn),
            Phase::Gathering { .. } | Phase::Joining => {}
            Phase::Syncing | Phase::Stable => {
                if self.phase == Phase::Syncing {
                    self.abandon_sync(turn, GroupError::Rebalancing);
                }
                self.phase = Phase::Joining;
                self.deadline = Some(self.rebalance_deadline(turn.now));
            }
        }
        self.try_complete_join(turn);
    }

    fn gather(&mut self, turn: &mut Turn) {
        self.is_new = true;
        match turn.config.initial_rebalance_delay_ms {
            ..=0 => self.complete_join(turn),
            delay_ms => {
                self.phase =
                    Phase::Gathering { limit: self.rebalance_deadline(turn.now), grew: false };
                self.deadline = Some(turn.now.plus_ms(delay_ms));
            }
        }
    }

    /// Refuses a plan, and holds up the next join. A new group starts at once, so its leader may plan
    /// before it has metadata. It would join again by itself, but some clients (kafka-python 3.0) lose
    /// that second assignment if a poll times out meanwhile. A refused one they never lose.
    pub(super) fn plan_again_later(&mut self, turn: &mut Turn) {
        self.paused_until = Some(turn.now.plus_ms(METADATA_PAUSE_MS));
        self.rebalance(turn);
    }

    pub(super) fn abandon_sync(&mut self, turn: &mut Turn, error: GroupError) {
        for id in self.roster.members().ids_where(|_| true) {
            self.roster.assign(&id, Bytes::new());
            self.answer_sync(turn, &id, Err(error));
        }
    }

    pub(super) fn try_complete_join(&mut self, turn: &mut Turn) {
        if self.phase == Phase::Joining && self.paused_until.is_none() && self.roster.all_joined() {
            self.complete_join(turn);
        }
    }

    pub(super) fn deadline_passed(&mut self, turn: &mut Turn) {
        match self.phase {
            Phase::Gathering { limit, grew: true } if turn.now < limit => {
                self.phase = Phase::Gathering { limit, grew: false };
                self.deadline =
                    Some(turn.now.plus_ms(turn.config.initial_rebalance_delay_ms).min(limit));
            }
            Phase::Gathering { .. } | Phase::Joining => self.complete_join(turn),
            Phase::Syncing | Phase::Stable => {
                let late = self.roster.members().ids_where(|member| member.state.owes_sync);
                late.iter().for_each(|id| self.dismiss(turn, id, Trigger::RebalanceTimeout));
                if !late.is_empty() {
                    self.rebalance(turn);
                }
            }
            Phase::Empty => {}
        }
    }

    /// Starts the next generation with those who have joined. Static members keep their place even
    /// if they have not: only a timeout or a LeaveGroup removes them.
    fn complete_join(&mut self, turn: &mut Turn) {
        let members = self.roster.members();
        for id in members.ids_where(|member| {
            member.state.joining.is_none() && member.profile.instance_id.is_none()
        }) {
            self.dismiss(turn, &id, Trigger::RebalanceTimeout);
        }
        let joined = self.roster.members().ids_where(|member| member.state.joining.is_some());
        if joined.is_empty() && !self.roster.members().is_empty() {
            let extended =
                self.rebalance_deadline(turn.now).max(turn.now.plus_ms(MIN_EXTENSION_MS));
            self.deadline = Some(extended);
            return;
        }
        if !self.leader.as_ref().is_some_and(|leader| joined.contains(leader)) {
            self.leader = joined.first().cloned();
        }
        self.generation = self.generation.checked_add(1).unwrap_or(1);
        self.protocol = self.elect_protocol();
        if joined.is_empty() {
            self.deadline = None;
            return self.store(turn, Vec::new());
        }
        self.phase = Phase::Syncing;
        self.deadline = Some(self.rebalance_deadline(turn.now));
        for id in self.roster.members().ids_where(|_| true) {
            self.roster.renew(&id, turn.now);
            if let Some(ticket) = self.roster.end_join(&id, true) {
                turn.reply(ticket, Reply::Join(self.welcome(turn.image, &id)));
            }
        }
    }

    pub(super) fn elect_protocol(&self) -> Option<Arc<str>> {
        let members = self.roster.members();
        let leader = members.get(self.leader.as_deref()?)?;
        self.roster
            .tally()
            .elect(members.iter().map(|member| &member.state.protocols), &leader.state.protocols)
    }

    /// The group waits as long as its most patient member asked for.
    pub(super) fn rebalance_deadline(&self, now: Timestamp) -> Timestamp {
        let timeouts =
            self.roster.members().iter().map(|member| member.profile.rebalance_timeout_ms);
        now.plus_ms(timeouts.fold(0, i32::max).into())
    }
}
