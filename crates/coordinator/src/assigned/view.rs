//! Describing a server-assigned group.

use std::sync::Arc;

use millrace_wire::PartitionId;

use super::{Assigned, Dialect, Seat};
use crate::members::Member;
use crate::{Assignor, ConsumerReport, Coordinator, GroupError, GroupKind, GroupSummary, Profile};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AssignedView {
    pub summary: GroupSummary,
    pub epoch: i32,
    /// The epoch for which the targets were planned.
    pub assignment_epoch: i32,
    pub assignor: Assignor,
    pub members: Vec<AssignedMember>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AssignedMember {
    pub id: Arc<str>,
    pub profile: Profile,
    pub dialect: Dialect,
    pub rack_id: Option<Arc<str>>,
    pub epoch: i32,
    pub topics: Vec<Arc<str>>,
    pub pattern: Option<Arc<str>>,
    /// In ascending order, as is the target.
    pub assignment: Vec<PartitionId>,
    pub target: Vec<PartitionId>,
}

impl Coordinator {
    /// `afford` is first asked for about the memory that the view takes.
    pub fn describe_assigned(
        &self,
        id: &str,
        kind: GroupKind,
        afford: impl FnOnce(usize) -> Result<(), GroupError>,
    ) -> Result<AssignedView, GroupError> {
        let group = self.groups.get(id).ok_or(GroupError::GroupNotFound)?;
        let assigned = &group.front.assigned;
        if assigned.kind() != kind {
            return Err(GroupError::OtherKind);
        }
        // Members share a subscription here, but each gets a copy in the answer.
        let copies = assigned.members.iter().map(|member| member.state.terms.subscription.weight());
        afford(assigned.weight() + copies.sum::<usize>())?;
        Ok(AssignedView {
            summary: group.summary(),
            epoch: assigned.epoch(),
            assignment_epoch: assigned.plan_epoch,
            assignor: assigned.assignor(&self.config),
            members: assigned.members.iter().map(described).collect(),
        })
    }
}

impl Assigned {
    pub fn consumers(&self) -> Vec<ConsumerReport> {
        let report = |member: &Member<Seat>| {
            ConsumerReport::new(
                &member.id,
                &member.profile,
                member.state.holding.assigned().collect(),
            )
        };
        self.members.iter().map(report).collect()
    }
}

fn described(member: &Member<Seat>) -> AssignedMember {
    let Seat { terms, holding, target, .. } = &member.state;
    AssignedMember {
        id: Arc::clone(&member.id),
        profile: member.profile.clone(),
        dialect: terms.dialect,
        rack_id: terms.rack_id.clone(),
        epoch: holding.epoch,
        topics: terms.subscription.names.iter().cloned().collect(),
        pattern: terms.subscription.pattern.clone(),
        assignment: holding.assigned().collect(),
        target: target.clone(),
    }
}
