//! Listing, describing and deleting groups.

use std::collections::BTreeSet;

use millrace_access::{Operation, Resource};
use millrace_coordinator::{
    AssignedView, Coordinator, GroupError, GroupFilter, GroupKind, GroupSummary, GroupView,
};
use millrace_metadata::Tagged;

use super::AnswerRoom;
use crate::audit::Change;
use crate::{Broker, Caller, TopicKey};

impl Broker {
    /// The groups that this node coordinates.
    pub async fn list_groups(
        &self,
        caller: &Caller,
        filter: &GroupFilter,
    ) -> Result<Vec<GroupSummary>, GroupError> {
        let list = |coordinator: &mut Coordinator| coordinator.list(filter);
        let listed = self.ask_all(self.settings().offsets_commit_timeout, list).await?;
        let shows_all = self.holds_cluster_acl(caller, Operation::Describe);
        let is_shown = |group: &GroupSummary| {
            shows_all || self.may(caller, Operation::Describe, Resource::Group(&group.id))
        };
        Ok(listed.into_iter().flatten().filter(is_shown).collect())
    }

    pub async fn describe_groups(
        &self,
        caller: &Caller,
        groups: &[&str],
    ) -> Vec<Result<GroupView, GroupError>> {
        let mut room = AnswerRoom::new(self);
        self.ask_groups(
            caller,
            Operation::Describe,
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
        caller: &Caller,
        kind: GroupKind,
        groups: &[&str],
    ) -> Vec<Result<AssignedView, GroupError>> {
        let mut room = AnswerRoom::new(self);
        self.ask_groups(
            caller,
            Operation::Describe,
            groups,
            |group| group,
            |coordinator, _, group| {
                room.take(0)?;
                let view = coordinator.describe_assigned(group, kind, |bytes| room.take(bytes))?;
                self.screen_view(caller, view)
            },
        )
        .await
    }

    /// A group that has been given a topic which `caller` may not know of is not described at all.
    fn screen_view(
        &self,
        caller: &Caller,
        mut view: AssignedView,
    ) -> Result<AssignedView, GroupError> {
        if !self.restricts(caller) {
            return Ok(view);
        }
        let image = self.image();
        for member in &mut view.members {
            let held = [&member.assignment, &member.target];
            for run in held.into_iter().flat_map(|it| it.chunk_by(|a, b| a.topic == b.topic)) {
                if let Some(topic) = image.topic_by_id(run[0].topic) {
                    self.authorize_in_group(caller, Operation::Describe, &topic.name)?;
                }
            }
            member.topics.retain(|topic| self.shows_topic(caller, TopicKey::Name(topic)));
        }
        Ok(view)
    }

    /// Deletes groups that have no members, with their offsets.
    pub async fn delete_groups(
        &self,
        caller: &Caller,
        groups: &[&str],
    ) -> Vec<Result<(), GroupError>> {
        let mut tags = Vec::new();
        let deleted = self
            .ask_groups(
                caller,
                Operation::Delete,
                groups,
                |group| group,
                |coordinator, now, group| {
                    coordinator.delete(now, group)?;
                    self.record_change(caller, |_| Change::of_group("DeleteGroup", group, ""));
                    tags.extend(self.tags_to_forget(group));
                    Ok(())
                },
            )
            .await;
        // A deletion that was not committed may leave its group, which must then have its tags.
        let gone = groups.iter().zip(&deleted).filter(|(_, outcome)| outcome.is_ok());
        let gone = BTreeSet::from_iter(gone.map(|(group, _)| Tagged::Group((*group).into())));
        tags.retain(|(group, _)| gone.contains(group));
        self.forget_tags(tags).await;
        deleted
    }
}
