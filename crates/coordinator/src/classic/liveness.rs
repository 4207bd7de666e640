//! How members stay in a group and how they go: heartbeats, LeaveGroup and timeouts.

use std::sync::Arc;

use millrace_wire::{PartitionId, Timestamp};

use super::roster::Seat;
use super::{Classic, Phase, join, sync};
use crate::consumer_protocol::Grant;
use crate::coordinator::check_group_id;
use crate::members::Member;
use crate::progress::Progress;
use crate::turn::Turn;
use crate::{Claim, Coordinator, GroupError, Reply, Trigger};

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
        reason: Option<&str>,
    ) -> Result<Vec<Result<(), GroupError>>, GroupError> {
        check_group_id(group)?;
        let outcomes = self.with_group(now, group, |group, turn| {
            let outcomes = group.front.leave(turn, leavers);
            turn.explain(reason);
            outcomes
        });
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
            turn.note(Trigger::PartitionsChanged);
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

    /// Removes the member that was assigned `partition`. If that is not clear, as in a rebalance, any
    /// may still be reading it, and all go. Returns whether any did.
    pub fn evict(&mut self, turn: &mut Turn, partition: Option<PartitionId>) -> bool {
        let partition = partition.filter(|_| self.phase == Phase::Stable);
        let mut ids = self.roster.members().ids_where(|member| {
            let grant = Grant::read(&member.state.assignment).unwrap_or_default();
            partition.is_some_and(|it| grant.partitions.ids(turn.image).contains(&it))
        });
        if ids.is_empty() {
            ids = self.roster.members().ids_where(|_| true);
        }
        ids.iter().for_each(|id| self.expel(turn, id));
        if !ids.is_empty() {
            self.rebalance(turn);
        }
        !ids.is_empty()
    }

    fn let_go(&mut self, turn: &mut Turn, leaver: Claim) -> Result<(), GroupError> {
        if self.roster.remove_pending(leaver.member_id) {
            return Ok(());
        }
        let id = Arc::clone(&self.roster.members().leaver(leaver)?.id);
        self.dismiss(turn, &id, Trigger::Left);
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
            turn.note(Trigger::Oversize);
            self.rebalance(turn);
        }
    }

    pub fn tick(&mut self, turn: &mut Turn) {
        while self.roster.expire_pending(turn.now) {
            self.try_complete_join(turn);
        }
        while let Some(id) = self.roster.pop_silent(turn.now) {
            self.dismiss(turn, &id, Trigger::SessionTimeout);
            self.rebalance(turn);
        }
        if self.paused_until.take_if(|at| *at <= turn.now).is_some() {
            self.try_complete_join(turn);
        }
        if self.deadline.take_if(|at| *at <= turn.now).is_some() {
            self.deadline_passed(turn);
        }
    }

    /// [`Self::expel`], with an entry in the group's history.
    pub(super) fn dismiss(&mut self, turn: &mut Turn, id: &str, trigger: Trigger) {
        turn.blame(trigger, self.roster.members().get(id));
        self.expel(turn, id);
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
