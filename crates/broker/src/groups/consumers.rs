//! What a group's coordinator does for the HTTP API. `forward/groups.rs` brings the requests here.

use std::collections::BTreeMap;
use std::sync::Arc;

use millrace_coordinator::{
    Activity, Claim, Consumer, Coordinator, GroupError, GroupListing, GroupPolicy, GroupReport,
    NewCursor, Start, TopicPartition,
};
use millrace_metadata::{Image, Topic};
use millrace_wire::{LeaderEpoch, Offset, PartitionId, PartitionIndex, Timestamp, TopicId};
use tokio::time::Instant;

use crate::{Broker, Caller, Fault, FaultKind};

impl Broker {
    pub(crate) async fn set_policy_here(
        &self,
        _caller: &Caller,
        group: &str,
        policy: GroupPolicy,
    ) -> Result<(), GroupError> {
        self.require_own_records()?;
        self.ask_group(group, |coordinator, now| coordinator.set_policy(now, group, policy)).await
    }

    pub(crate) async fn report_here(
        &self,
        _caller: &Caller,
        group: &str,
    ) -> Result<GroupReport, GroupError> {
        self.ask_group(group, |coordinator, _| coordinator.report(group)).await
    }

    pub(crate) async fn delete_here(&self, caller: &Caller, group: &str) -> Result<(), GroupError> {
        self.delete_groups(caller, &[group]).await.remove(0)
    }

    pub(crate) async fn reset_here(
        &self,
        _caller: &Caller,
        group: &str,
        cursors: Vec<(PartitionId, Offset)>,
        force: bool,
    ) -> Result<(), GroupError> {
        self.ask_group(group, |coordinator, now| {
            coordinator.reset(now, group, &bare_cursors(&self.image(), cursors)?, force)
        })
        .await
    }

    pub(crate) async fn activity_here(
        &self,
        _caller: &Caller,
        group: &str,
    ) -> Result<Activity, GroupError> {
        self.ask_group(group, |coordinator, _| coordinator.activity(group)).await
    }

    pub(crate) async fn skip_here(
        &self,
        _caller: &Caller,
        group: &str,
        partition: PartitionId,
        from: Option<Offset>,
        to: Offset,
    ) -> Result<bool, GroupError> {
        self.ask_group(group, |coordinator, now| {
            let to = bare_cursors(&self.image(), vec![(partition, to)])?.remove(0);
            coordinator.skip(now, group, from, &to)
        })
        .await
    }

    /// A group that starts at the latest offsets takes them now, and so misses nothing after its join.
    pub(crate) async fn join_here(
        &self,
        caller: &Caller,
        group: &str,
        consumer: Consumer,
        topics: Vec<String>,
    ) -> Result<GroupPolicy, GroupError> {
        self.require_own_records()?;
        let (host, topics) =
            (format!("/{}", caller.host), Vec::from_iter(topics.iter().map(String::as_str)));
        let join =
            |it: &mut Coordinator, now| it.join_http(now, group, (&consumer, &host), &topics);
        let policy = self.ask_group(group, join).await?;
        for topic in topics {
            // If this fails, a heartbeat tries again.
            let _ = self.start_cursors(caller, group, topic, Vec::new()).await;
        }
        Ok(policy)
    }

    /// A partition is left out for as long as its starting cursor cannot be found.
    pub(crate) async fn heartbeat_here(
        &self,
        caller: &Caller,
        group: &str,
        consumer: Consumer,
        holding: Vec<TopicPartition>,
    ) -> Result<Vec<(TopicPartition, Offset)>, GroupError> {
        let beat = |it: &mut Coordinator, now| it.heartbeat_http(now, group, &consumer, &holding);
        let mut assigned = self.ask_group(group, beat).await?;
        let mut unstarted = BTreeMap::<_, Vec<_>>::new();
        for (partition, _) in assigned.iter().filter(|(_, cursor)| cursor.is_none()) {
            unstarted.entry(Arc::clone(&partition.topic)).or_default().push(partition.index);
        }
        if !unstarted.is_empty() {
            for (topic, indexes) in unstarted {
                let _ = self.start_cursors(caller, group, &topic, indexes).await;
            }
            assigned = self.ask_group(group, beat).await?;
        }
        Ok(assigned.into_iter().filter_map(|(partition, at)| Some((partition, at?))).collect())
    }

    pub(crate) async fn move_cursors_here(
        &self,
        _caller: &Caller,
        group: &str,
        consumer: Consumer,
        cursors: Vec<(PartitionId, Offset)>,
    ) -> Result<(), GroupError> {
        self.ask_group(group, |coordinator, now| {
            coordinator.commit_http(now, group, &consumer, &bare_cursors(&self.image(), cursors)?)
        })
        .await
    }

    pub(crate) async fn leave_here(
        &self,
        caller: &Caller,
        group: &str,
        name: String,
        session: Option<String>,
    ) -> Result<(), GroupError> {
        let member_id = session.as_deref().unwrap_or_default();
        let leaver = Claim { member_id, instance_id: Some(&name), ..Claim::OUTSIDER };
        self.leave_group(caller, group, &[leaver], None).await?.remove(0)
    }

    /// Up to `limit` groups of one partition of the offsets topic.
    pub(crate) async fn list_here(
        &self,
        home: PartitionId,
        (first, limit): (&str, usize),
        topic: Option<TopicId>,
    ) -> Result<Vec<GroupListing>, GroupError> {
        let deadline = Instant::now() + self.settings().offsets_commit_timeout;
        let (shard, image) =
            (self.loaded_shard::<Coordinator>(home, deadline).await?, self.image());
        let topic = topic.map(|id| image.topic_by_id(id).ok_or(GroupError::UnknownTopicId));
        let topic = topic.transpose()?.map(Arc::as_ref);
        let list =
            |it: &mut Coordinator, _: Timestamp| it.listings(first, topic).take(limit).collect();
        shard.ask(self, list)?.release(self, self.commit_deadline()).await
    }

    /// Gives starting cursors to those of `wanted` that have none, if the group's consumers read the
    /// topic. Returns whether they do.
    pub(super) async fn start_cursors(
        &self,
        caller: &Caller,
        group: &str,
        topic: &str,
        wanted: Vec<PartitionIndex>,
    ) -> Result<bool, GroupError> {
        let Some(topic) = self.image().topic(topic).cloned() else { return Ok(false) };
        let start = self.ask_group(group, |it, _| Ok(it.start_in(group, &topic))).await?;
        let (start, indexes) = match start {
            None => return Ok(false),
            Some(Start::Earliest) => (Start::Earliest, wanted),
            Some(Start::Latest) => {
                (Start::Latest, topic.placed().map(|(id, _)| id.index).collect())
            }
        };
        let extents = self.extents(caller, topic.id, indexes.clone()).await;
        let found = indexes.iter().zip(extents).filter_map(|(&index, extent)| {
            let extent = extent.ok()?;
            let offset = if start == Start::Latest { extent.latest } else { extent.earliest };
            Some(bare_cursor(&topic, index, offset))
        });
        let cursors: Vec<_> = found.collect();
        let is_whole = cursors.len() == indexes.len();
        // After the first cursor, partitions without one start at their earliest offset.
        if is_whole || start == Start::Earliest {
            let store =
                |it: &mut Coordinator, now| it.start_cursors(now, group, (&topic, start), cursors);
            self.ask_group(group, store).await?;
        }
        if is_whole { Ok(true) } else { Err(GroupError::Unavailable) }
    }
}

fn bare_cursor(topic: &Topic, index: PartitionIndex, offset: Offset) -> NewCursor<'static> {
    let partition = TopicPartition { topic: Arc::clone(&topic.name), index };
    NewCursor { partition, topic_id: topic.id, offset, leader_epoch: LeaderEpoch(-1), metadata: "" }
}

fn bare_cursors(
    image: &Image,
    cursors: Vec<(PartitionId, Offset)>,
) -> Result<Vec<NewCursor<'static>>, GroupError> {
    let located = cursors.into_iter().map(|(id, offset)| {
        let topic = image.topic_by_id(id.topic).filter(|topic| topic.partition(id.index).is_some());
        Ok(bare_cursor(topic.ok_or(GroupError::UnknownPartition)?, id.index, offset))
    });
    located.collect()
}

impl From<GroupError> for Fault {
    fn from(error: GroupError) -> Self {
        use GroupError::*;
        let (kind, advice) = match error {
            GroupNotFound => (FaultKind::NotFound, "There is no such group."),
            UnknownMember | FencedInstance => (
                FaultKind::NotFound,
                "The group has no such consumer, or its session has ended. Join again.",
            ),
            UnreleasedInstance => (
                FaultKind::Conflict,
                "A live consumer has that name. Choose another, or wait for its timeout.",
            ),
            StaleEpoch => (
                FaultKind::Conflict,
                "The consumer does not own all of these partitions. A heartbeat says which it does.",
            ),
            NotEmpty => (
                FaultKind::Conflict,
                "The group has consumers. Stop them first; a reset with force evicts them.",
            ),
            OtherKind | CannotUpgrade(_) | NeedsUpgrade | GroupFull => {
                return Self::new(FaultKind::Conflict, error);
            }
            // A node that has yet to hear of a topic soon will.
            NotCoordinator | Loading | UnknownPartition | UnknownTopicId => {
                return Self::new(FaultKind::Moving, error);
            }
            Unavailable => return Self::new(FaultKind::Unavailable, error),
            Denied | TopicDenied => return Self::new(FaultKind::Forbidden, error),
            CommitTooLarge => return Self::new(FaultKind::TooLarge, error),
            _ => return Self::new(FaultKind::Invalid, error),
        };
        Self::new(kind, advice)
    }
}
