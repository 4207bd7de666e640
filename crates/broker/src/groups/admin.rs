//! Listing, describing and deleting groups.

use millrace_coordinator::{
    AssignedView, Coordinator, GroupError, GroupFilter, GroupKind, GroupSummary, GroupView,
};

use super::AnswerRoom;
use crate::{Broker, Caller};

impl Broker {
    /// The groups that this node coordinates.
    pub async fn list_groups(
        &self,
        _caller: &Caller,
        filter: &GroupFilter,
    ) -> Result<Vec<GroupSummary>, GroupError> {
        let list = |coordinator: &mut Coordinator| coordinator.list(filter);
        let listed = self.ask_all(self.settings().offsets_commit_timeout, list).await?;
        Ok(listed.into_iter().flatten().collect())
    }

    pub async fn describe_groups(
        &self,
        _caller: &Caller,
        groups: &[&str],
    ) -> Vec<Result<GroupView, GroupError>> {
        let mut room = AnswerRoom::new(self);
        self.ask_groups(
            groups,
            |group| group,
            |coordinator, _, group| {
                room.take(0)?;
                let view = coordinator.describe(group)?;
                room.take(view.weight).map(|()| view)
            },
        )
        .await
    }

    /// Describes groups that are of a server-assigned kind.
    pub async fn describe_assigned(
        &self,
        _caller: &Caller,
        kind: GroupKind,
        groups: &[&str],
    ) -> Vec<Result<AssignedView, GroupError>> {
        let mut room = AnswerRoom::new(self);
        self.ask_groups(
            groups,
            |group| group,
            |coordinator, _, group| {
                room.take(0)?;
                coordinator.describe_assigned(group, kind, |bytes| room.take(bytes))
            },
        )
        .await
    }

    /// Deletes groups that have no members, with their offsets.
    pub async fn delete_groups(
        &self,
        _caller: &Caller,
        groups: &[&str],
    ) -> Vec<Result<(), GroupError>> {
        self.ask_groups(
            groups,
            |group| group,
            |coordinator, now, group| coordinator.delete(now, group),
        )
        .await
    }
}
