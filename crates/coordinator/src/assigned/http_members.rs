//! Consumers that speak HTTP. Such a member's id is its session, and its instance id is its name.
//!
//! It has no epoch to show, so its session alone fences it, and it may commit only on what it holds.

use std::sync::Arc;

use millrace_wire::{Offset, PartitionId, Timestamp};
use serde::{Deserialize, Serialize};

use super::subscription::Subscription;
use super::{Assigned, Dialect, Seat, Terms};
use crate::coordinator::check_group_id;
use crate::format::MAX_STRING_BYTES;
use crate::members::Member;
use crate::{Coordinator, GroupError, GroupKind, GroupPolicy, NewCursor, Profile, TopicPartition};

/// Who an HTTP request comes from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Consumer {
    pub name: Arc<str>,
    pub session: Arc<str>,
}

impl Coordinator {
    /// Lets a consumer in, unless a live one has its name. Its partitions come with its heartbeats.
    pub fn join_http(
        &mut self,
        now: Timestamp,
        group: &str,
        (consumer, host): (&Consumer, &str),
        topics: &[&str],
    ) -> Result<GroupPolicy, GroupError> {
        check_group_id(group)?;
        if !(1..=MAX_STRING_BYTES).contains(&consumer.name.len()) {
            return Err(GroupError::Invalid("a consumer's name has 1 to 32,767 bytes"));
        }
        self.ensure_group(now, group);
        self.with_group(now, group, |group, turn| {
            let profile = Profile {
                instance_id: Some(Arc::clone(&consumer.name)),
                client_id: Arc::clone(&consumer.name),
                client_host: host.into(),
                session_timeout_ms: group.policy().timeout_ms,
                rebalance_timeout_ms: i32::MAX,
            };
            let subscription = Arc::new(Subscription::named(topics));
            let terms = Terms { dialect: Dialect::Http, subscription, ..Terms::default() };
            let (front, _) = group.hear(turn);
            front.convert(turn, GroupKind::Consumer, true)?;
            match front.assigned.members.by_instance(&consumer.name) {
                Some(live) if live.id != consumer.session => Err(GroupError::UnreleasedInstance),
                _ => front.assigned.enrol(turn, &consumer.session, profile, terms),
            }?;
            Ok(group.policy())
        })
        .ok_or(GroupError::GroupFull)?
    }

    /// Keeps a consumer alive, and gives what it may read, with the cursors that there are.
    pub fn heartbeat_http(
        &mut self,
        now: Timestamp,
        group: &str,
        consumer: &Consumer,
        holding: &[TopicPartition],
    ) -> Result<Vec<(TopicPartition, Option<Offset>)>, GroupError> {
        self.with_group(now, group, |group, turn| {
            let (image, session_timeout_ms) = (turn.image, group.policy().timeout_ms);
            let member = group.front.assigned.http_member(consumer)?;
            let profile = Profile { session_timeout_ms, ..member.profile.clone() };
            let terms = member.state.terms.clone();
            let holding = holding.iter().filter_map(|TopicPartition { topic, index }| {
                Some(PartitionId { topic: image.topic(topic)?.id, index: *index })
            });
            let (front, progress) = group.hear(turn);
            front.assigned.enrol(turn, &consumer.session, profile, terms)?;
            front.assigned.review(turn, progress);
            front.assigned.reconcile(turn, &consumer.session, 0, Some(&holding.collect()));

            let assigned = group.front.assigned.http_member(consumer)?.state.holding.assigned();
            let with_cursors = assigned.filter_map(|PartitionId { topic, index }| {
                let topic = image.topic_by_id(topic)?;
                let partition = TopicPartition { topic: Arc::clone(&topic.name), index };
                Some((partition, group.cursors.offset(topic, index)))
            });
            Ok(with_cursors.collect())
        })
        .ok_or(GroupError::UnknownMember)?
    }

    /// Commits all of the cursors or, unless the consumer holds each partition, none.
    pub fn commit_http(
        &mut self,
        now: Timestamp,
        group: &str,
        consumer: &Consumer,
        cursors: &[NewCursor],
    ) -> Result<(), GroupError> {
        self.with_group(now, group, |group, turn| {
            let member = group.front.assigned.http_member(consumer).ok()?;
            let holds = |new: &NewCursor| member.state.holding.granted_at(&new.id()).is_some();
            cursors.iter().all(holds).then(|| group.accept(turn, None, cursors).map(drop))
        })
        .flatten()
        .ok_or(GroupError::StaleEpoch)?
    }
}

impl Assigned {
    fn http_member(&self, consumer: &Consumer) -> Result<&Member<Seat>, GroupError> {
        let member = self.members.identify(&consumer.session, Some(&consumer.name)).ok();
        member.filter(|it| it.state.terms.dialect == Dialect::Http).ok_or(GroupError::UnknownMember)
    }
}
