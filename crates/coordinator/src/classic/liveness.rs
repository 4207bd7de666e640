//! How members stay in a group and how they go: heartbeats, LeaveGroup and timeouts.

use std::sync::Arc;

use millrace_wire::Timestamp;

use super::roster::Seat;
use super::{Classic, Phase, join, sync};
use crate::coordinator::check_group_id;
use crate::members::Member;
use crate::progress::Progress;
use crate::turn::Turn;
use crate::{Claim, Coordinator, GroupError, Reply};

impl Coordinator {
    /// Keeps a member alive. [`GroupError::Rebalancing`] tells it to join again.
    pub fn heartbeat(
        &mut self,
        now: Timestamp,
        group: &str,
        claim: Claim,
    ) -> Result<(), GroupError> {
        check_group_id(group)?;
        self.with_group(now, group, |group, turn| {
            let (front, progress) = group.hear(turn);
            front.heartbeat(turn, progress, claim)
        })
        .ok_or(GroupError::UnknownMember)?
    }

    /// Removes members, whatever their generation, and gives an outcome for each. A static member
    /// may be named by its instance id alone.
    pub fn leave(
        &mut self,
        now: Timestamp,
        group: &str,
        leavers: &[Claim],
    ) -> Result<Vec<Result<(), GroupError>>, GroupError> {
        check_group_id(group)?;
        let outcomes = self.with_group(now, group, |group, turn| group.front.leave(turn, leavers));
        Ok(outcomes.unwrap_or_else(|| vec![Err(GroupError::UnknownMember); leavers.len()]))
    }
}

impl Classic {
    pub fn heartbeat(
        &mut self,
        turn: &mut Turn,
        progress: Progress,
        claim: Claim,
    ) -> Result<(), GroupError> {
        self.current_member(claim)?;
        self.roster.renew(claim.member_id, turn.now);
        if self.phase == Phase::Stable && self.has_outdated_plan(turn, progress) {
            self.rebalance(turn);
        }
        if self.is_joining() { Err(GroupError::Rebalancing) } else { Ok(()) }
    }

    pub fn leave(&mut self, turn: &mut Turn, leavers: &[Claim]) -> Vec<Result<(), GroupError>> {
        let outcomes: Vec<_> = leavers.iter().map(|leaver| self.let_go(turn, *leaver)).collect();
        if !self.is_empty() && outcomes.iter().any(Result::is_ok) {
            self.rebalance(turn);
        }
        outcomes
    }

    pub fn evict_all(&mut self, turn: &mut Turn) {
        let ids = self.roster.members().ids_where(|_| true);
        let leavers = ids.iter().map(|id| Claim { member_id: id, ..Claim::OUTSIDER });
        self.leave(turn, &leavers.collect::<Vec<_>>());
    }

    fn let_go(&mut self, turn: &mut Turn, leaver: Claim) -> Result<(), GroupError> {
        if self.roster.remove_pending(leaver.member_id) {
            return Ok(());
        }
        let id = Arc::clone(&self.roster.members().leaver(leaver)?.id);
        self.expel(turn, &id);
        Ok(())
    }

    /// Starts every timeout again. The group rebalances only if it is over its size limit.
    pub fn resume(&mut self, turn: &mut Turn) {
        for id in self.roster.members().ids_where(|_| true) {
            self.roster.renew(&id, turn.now);
        }
        self.paused_until = self.paused_until.map(|_| turn.now);
        self.deadline = self.deadline.map(|_| match self.phase {
            Phase::Gathering { .. } => turn.now.plus_ms(turn.config.initial_rebalance_delay_ms),
            _ => self.rebalance_deadline(turn.now),
        });
        if self.roster.members().len() > turn.config.max_group_size {
            self.rebalance(turn);
        }
    }

    pub fn tick(&mut self, turn: &mut Turn) {
        while self.roster.expire_pending(turn.now) {
            self.try_complete_join(turn);
        }
        while let Some(id) = self.roster.pop_silent(turn.now) {
            self.expel(turn, &id);
            self.rebalance(turn);
        }
        if self.paused_until.take_if(|at| *at <= turn.now).is_some() {
            self.try_complete_join(turn);
        }
        if self.deadline.take_if(|at| *at <= turn.now).is_some() {
            self.deadline_passed(turn);
        }
    }

    /// Removes a member for good. The caller sees to the rebalance.
    pub(super) fn expel(&mut self, turn: &mut Turn, id: &str) {
        self.unseat(turn, id, GroupError::UnknownMember);
        if self.is_leader(id) {
            self.leader = self.roster.members().iter().next().map(|member| Arc::clone(&member.id));
        }
    }

    /// Takes a member off the roster, and answers its waiting requests with `error`.
    pub(super) fn unseat(
        &mut self,
        turn: &mut Turn,
        id: &str,
        error: GroupError,
    ) -> Option<Member<Seat>> {
        let member = self.roster.remove(id)?;
        if let Some(ticket) = member.state.joining {
            let id = if error == GroupError::UnknownMember { "" } else { id };
            turn.reply(ticket, Reply::Join(join::refusal(id, error)));
        }
        if let Some(ticket) = member.state.syncing {
            turn.reply(ticket, sync::refusal(error));
        }
        Some(member)
    }
}
