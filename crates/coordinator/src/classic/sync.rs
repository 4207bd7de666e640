//! SyncGroup: storing the leader's assignment and handing it out.

use std::collections::BTreeMap;

use bytes::Bytes;
use kafka_protocol::messages::{SyncGroupRequest, SyncGroupResponse};
use millrace_wire::Timestamp;

use super::{Classic, Phase, text};
use crate::consumer_protocol::Grant;
use crate::coordinator::check_group_id;
use crate::front::Subscribed;
use crate::progress::Progress;
use crate::turn::Turn;
use crate::{Claim, Coordinator, GroupError, Reply, Ticket, Trigger};

pub(super) fn refusal(error: GroupError) -> Reply {
    Reply::Sync(SyncGroupResponse::default().with_error_code(error.code().code()))
}

impl Coordinator {
    /// Takes a SyncGroup. Its reply comes under `ticket`, now or when the leader has sent its own.
    pub fn sync(&mut self, now: Timestamp, ticket: Ticket, request: &SyncGroupRequest) {
        let taken = check_group_id(&request.group_id).and_then(|()| {
            let claim = Claim {
                member_id: &request.member_id,
                instance_id: request.group_instance_id.as_deref(),
                generation: request.generation_id,
            };
            self.with_group(now, &request.group_id, |group, turn| {
                let (front, progress) = group.hear(turn);
                front.sync(turn, progress, ticket, claim, request)
            })
            .ok_or(GroupError::UnknownMember)?
        });
        if let Err(error) = taken {
            self.output.replies.push((ticket, refusal(error)));
        }
    }
}

impl Classic {
    pub fn sync(
        &mut self,
        turn: &mut Turn,
        progress: Progress,
        ticket: Ticket,
        claim: Claim,
        request: &SyncGroupRequest,
    ) -> Result<(), GroupError> {
        let id = claim.member_id;
        self.current_member(claim)?;
        let differs = |theirs: Option<&str>, ours: Option<&str>| {
            theirs.zip(ours).is_some_and(|(a, b)| a != b)
        };
        if differs(request.protocol_type.as_deref(), Some(&self.protocol_type))
            || differs(request.protocol_name.as_deref(), self.protocol.as_deref())
        {
            return Err(GroupError::InconsistentProtocol);
        }
        if self.is_joining() {
            return Err(GroupError::Rebalancing);
        }
        if let Some(earlier) = self.roster.begin_sync(id, ticket) {
            turn.reply(earlier, refusal(GroupError::Rebalancing));
        }
        if self.phase == Phase::Stable {
            self.answer_sync(turn, id, Ok(()));
        } else if self.is_leader(id) {
            self.adopt_plan(turn, progress, request);
        }
        Ok(())
    }

    /// Stores the leader's plan and answers everyone who waits. A member left out gets nothing.
    fn adopt_plan(&mut self, turn: &mut Turn, progress: Progress, request: &SyncGroupRequest) {
        let plan: BTreeMap<&str, &[u8]> = request
            .assignments
            .iter()
            .map(|entry| (entry.member_id.as_str(), &*entry.assignment))
            .collect();
        let planned = |id: &str| plan.get(id).copied().unwrap_or_default();
        if std::mem::take(&mut self.is_new) && self.is_blind(turn, &plan) {
            self.blame_leader(turn);
            return self.plan_again_later(turn);
        }
        let mut members = self.member_records(self.protocol.as_deref());
        let before: usize = members.iter().map(|member| member.assignment.len()).sum();
        for member in &mut members {
            member.assignment = Bytes::copy_from_slice(planned(&member.id));
        }
        self.gate_plan(turn.image, progress, &mut members);
        let after: usize = members.iter().map(|member| member.assignment.len()).sum();
        if self.weight() - before + after > turn.config.max_write_bytes
            || !turn.allowance.admits_change(before, after)
        {
            self.abandon_sync(turn, GroupError::AssignmentTooLarge);
            self.blame_leader(turn);
            return self.rebalance(turn);
        }
        self.store(turn, members);
        for id in self.roster.members().ids_where(|member| member.state.syncing.is_some()) {
            self.answer_sync(turn, &id, Ok(()));
        }
    }

    fn blame_leader(&self, turn: &mut Turn) {
        let leader = self.leader.as_deref().and_then(|id| self.roster.members().get(id));
        turn.blame(Trigger::PlanRefused, leader);
    }

    /// Whether consumers are given no partition at all, though a topic that they want exists.
    fn is_blind(&self, turn: &Turn, plan: &BTreeMap<&str, &[u8]>) -> bool {
        let grants_nothing = |bytes: &&[u8]| {
            let is_bare = |grant: Grant| grant.partitions.0.iter().all(|it| it.1.is_empty());
            !bytes.is_empty() && Grant::read(bytes).is_ok_and(is_bare)
        };
        let Subscribed::Topics(topics) = self.subscribed() else { return false };
        !plan.is_empty()
            && plan.values().all(grants_nothing)
            && topics.iter().any(|name| turn.image.topic(name).is_some())
    }

    /// Answers a member's SyncGroup, if one waits, and starts its session again.
    pub(super) fn answer_sync(
        &mut self,
        turn: &mut Turn,
        id: &str,
        outcome: Result<(), GroupError>,
    ) {
        let Some(ticket) = self.roster.end_sync(id) else { return };
        self.roster.renew(id, turn.now);
        let member = outcome.and_then(|()| self.roster.members().identify(id, None));
        let reply = member.map_or_else(refusal, |member| {
            let response = SyncGroupResponse::default()
                .with_protocol_type(Some(text(&self.protocol_type)))
                .with_protocol_name(self.protocol.as_deref().map(text))
                .with_assignment(member.state.assignment.clone());
            Reply::Sync(response)
        });
        turn.reply(ticket, reply);
    }
}
