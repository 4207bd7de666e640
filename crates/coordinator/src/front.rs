//! A group's members, under whichever protocol the group runs, and the change from one to the other.
//!
//! The header of the server-assigned half says which half is in force. A conversion writes the new
//! half, then sets or deletes that header, and then clears the old half. So a log that ends anywhere
//! in between loads as one whole group, and [`Front::resume`] clears what is left of the other.

use std::collections::BTreeSet;
use std::sync::Arc;

use kafka_protocol::messages::SyncGroupRequest;
use millrace_metadata::Image;
use millrace_wire::{PartitionId, Timestamp};

use crate::assigned::Assigned;
use crate::classic::Classic;
use crate::consumer_protocol::PROTOCOL_TYPE;
use crate::deadlines::earliest;
use crate::progress::Progress;
use crate::turn::Turn;
use crate::{
    Claim, ConsumerReport, GroupError, GroupKind, GroupState, Joiner, Reply, Ticket, Trigger,
};

#[derive(Debug, Default)]
pub(crate) struct Front {
    pub classic: Classic,
    pub assigned: Assigned,
}

/// The topics that a group's members read.
pub(crate) enum Subscribed<'a> {
    Topics(BTreeSet<&'a str>),
    /// The subscriptions cannot be read, so any topic may be among them.
    Unknown,
}

impl Subscribed<'_> {
    pub fn contains(&self, topic: &str) -> bool {
        match self {
            Self::Topics(topics) => topics.contains(topic),
            Self::Unknown => true,
        }
    }
}

impl Front {
    pub fn kind(&self) -> GroupKind {
        self.assigned.kind()
    }

    fn is_classic(&self) -> bool {
        self.kind() == GroupKind::Classic
    }

    pub fn state(&self) -> GroupState {
        if self.is_classic() { self.classic.state() } else { self.assigned.state() }
    }

    pub fn is_empty(&self) -> bool {
        self.classic.is_empty() && self.assigned.is_empty()
    }

    pub fn len(&self) -> usize {
        self.classic.len() + self.assigned.len()
    }

    pub fn consumers(&self, image: &Image) -> Vec<ConsumerReport> {
        if self.is_classic() { self.classic.consumers(image) } else { self.assigned.consumers() }
    }

    /// Whether its members get range topics' partitions by their gates, with starting cursors.
    pub fn has_gates(&self) -> bool {
        if self.is_classic() {
            self.classic.has_gates()
        } else {
            self.kind() == GroupKind::Consumer
        }
    }

    /// Whether the group stays though it has neither members nor cursors. A share group's progress is
    /// not in cursors.
    pub fn expects_members(&self) -> bool {
        self.classic.expects_members() || self.kind() == GroupKind::Share
    }

    pub fn is_of_consumers(&self) -> bool {
        &*self.protocol_type() == PROTOCOL_TYPE
    }

    pub fn protocol_type(&self) -> Arc<str> {
        if self.is_classic() { self.classic.protocol_type() } else { self.kind().name().into() }
    }

    pub fn weight(&self) -> usize {
        self.classic.weight() + self.assigned.weight()
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        earliest([self.classic.next_deadline(), self.assigned.next_deadline()])
    }

    /// The earliest time from which a cursor's retention counts; `None` while none may expire.
    pub fn retention_starts(&self) -> Option<Timestamp> {
        match self.kind() {
            GroupKind::Classic => self.classic.retention_starts(),
            _ => Some(self.assigned.retention_starts()),
        }
    }

    pub fn subscribed(&self) -> Subscribed<'_> {
        if self.is_classic() { self.classic.subscribed() } else { self.assigned.subscribed() }
    }

    pub fn admit_commit(
        &mut self,
        now: Timestamp,
        claim: Claim,
        partitions: impl Iterator<Item = PartitionId>,
    ) -> Result<(), GroupError> {
        match self.kind() {
            GroupKind::Classic => self.classic.admit_commit(now, claim),
            _ => self.assigned.admit_commit(claim, partitions),
        }
    }

    pub fn admit_fetch(&self, claim: Claim) -> Result<(), GroupError> {
        if self.kind() == GroupKind::Consumer { self.assigned.admit_fetch(claim) } else { Ok(()) }
    }

    pub fn resume(&mut self, turn: &mut Turn) {
        if self.is_classic() {
            self.assigned.dissolve(turn);
            self.classic.resume(turn);
        } else {
            self.classic.dissolve(turn);
            self.assigned.resume(turn);
        }
    }

    pub fn tick(&mut self, turn: &mut Turn) {
        self.classic.tick(turn);
        self.assigned.tick(turn);
        self.try_downgrade(turn);
    }

    pub fn join(
        &mut self,
        turn: &mut Turn,
        progress: Progress,
        ticket: Ticket,
        joiner: Joiner,
    ) -> Result<(), GroupError> {
        match self.kind() {
            GroupKind::Classic => {}
            GroupKind::Consumer if self.is_empty() => {
                self.classic.start_afresh(turn);
                self.assigned.dissolve(turn);
            }
            GroupKind::Consumer if turn.config.may_upgrade || turn.config.may_downgrade => {
                let response = self.assigned.join_classic(turn, progress, joiner)?;
                turn.reply(ticket, Reply::Join(response));
                return Ok(());
            }
            _ => return Err(GroupError::InconsistentProtocol),
        }
        self.classic.join(turn, ticket, joiner)
    }

    pub fn sync(
        &mut self,
        turn: &mut Turn,
        progress: Progress,
        ticket: Ticket,
        claim: Claim,
        request: &SyncGroupRequest,
    ) -> Result<(), GroupError> {
        if self.is_classic() {
            return self.classic.sync(turn, progress, ticket, claim, request);
        }
        let response = self.assigned.sync_classic(turn, claim, request)?;
        turn.reply(ticket, Reply::Sync(response));
        self.try_downgrade(turn);
        Ok(())
    }

    pub fn heartbeat(
        &mut self,
        turn: &mut Turn,
        progress: Progress,
        claim: Claim,
    ) -> Result<(), GroupError> {
        match self.kind() {
            GroupKind::Classic => self.classic.heartbeat(turn, progress, claim),
            _ => self.assigned.heartbeat_classic(turn, progress, claim),
        }
    }

    pub fn leave(&mut self, turn: &mut Turn, leavers: &[Claim]) -> Vec<Result<(), GroupError>> {
        if self.kind() != GroupKind::Consumer {
            return self.classic.leave(turn, leavers);
        }
        let outcomes = leavers.iter().map(|leaver| self.assigned.let_go(turn, *leaver)).collect();
        self.try_downgrade(turn);
        outcomes
    }

    /// Removes the members that may be reading `partition`, or without one all of them.
    pub fn evict(&mut self, turn: &mut Turn, trigger: Trigger, partition: Option<PartitionId>) {
        if self.classic.evict(turn, partition) | self.assigned.evict(turn, partition) {
            turn.note(trigger);
        }
    }

    /// Makes the group one of a server-assigned kind, unless it is. One that `is_used` for cursors
    /// cannot become a share group.
    pub fn convert(
        &mut self,
        turn: &mut Turn,
        kind: GroupKind,
        is_used: bool,
    ) -> Result<(), GroupError> {
        let is_used = is_used || !self.classic.protocol_type().is_empty();
        if self.kind() == kind {
            return Ok(());
        } else if !self.is_classic() || kind == GroupKind::Share && is_used {
            return Err(GroupError::OtherKind);
        } else if self.is_empty() {
            self.assigned.found(turn, kind);
        } else {
            self.upgrade(turn)?;
            turn.note(Trigger::ProtocolChanged);
        }
        self.classic.dissolve(turn);
        Ok(())
    }

    fn upgrade(&mut self, turn: &mut Turn) -> Result<(), GroupError> {
        let group = self.classic.handover();
        let obstacle = if !turn.config.may_upgrade {
            "group.consumer.migration.policy forbids it"
        } else if !self.is_of_consumers() {
            "its members are not consumers"
        } else if group.members.len() > turn.config.max_consumer_group_size {
            "it has more members than group.consumer.max.size"
        } else {
            return self.assigned.take_over(turn, &group);
        };
        Err(GroupError::CannotUpgrade(obstacle))
    }

    /// Gives the planning back to the members once all of them are classic ones.
    pub fn try_downgrade(&mut self, turn: &mut Turn) {
        if turn.config.may_downgrade
            && self.assigned.has_only_classic_members()
            && let Some(membership) = self.assigned.as_classic(turn)
            && membership.members.len() <= turn.config.max_group_size
        {
            turn.note(Trigger::ProtocolChanged);
            self.classic.take_over(turn, membership);
            self.assigned.dissolve(turn);
        }
    }
}
