//! Listing, describing and deleting groups.

use millrace_coordinator::{GroupError, GroupFilter, GroupSummary, GroupView};
use millrace_metadata::OFFSETS_TOPIC;
use tokio::time::Instant;

use super::{AnswerRoom, LOAD_PATIENCE};
use crate::{Broker, Caller};

impl Broker {
    /// The groups that this node coordinates.
    pub async fn list_groups(
        &self,
        _caller: &Caller,
        filter: &GroupFilter,
    ) -> Result<Vec<GroupSummary>, GroupError> {
        let Some(topic) = self.image().topic(OFFSETS_TOPIC).cloned() else { return Ok(Vec::new()) };
        let partitions: Vec<_> = topic.partitions_with_ids().map(|(id, _)| id).collect();
        let (deadline, mut groups) = (Instant::now() + LOAD_PATIENCE, Vec::new());
        for partition in partitions {
            let shard = match self.loaded_shard(partition, deadline).await {
                Err(GroupError::NotCoordinator) => continue,
                shard => shard?,
            };
            let listed = shard.ask(self, |coordinator, _| coordinator.list(filter))?;
            groups.extend(listed.release(self, self.commit_deadline()).await?);
        }
        Ok(groups)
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
