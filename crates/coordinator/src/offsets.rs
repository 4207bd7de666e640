//! Committing, reading and deleting cursors.

use millrace_wire::{LeaderEpoch, Offset, PartitionId, Timestamp, TopicId};

use crate::coordinator::check_group_id;
use crate::format::MAX_STRING_BYTES;
use crate::group::Group;
use crate::turn::Turn;
use crate::{Claim, Config, Coordinator, Cursor, GroupError, GroupKind, TopicPartition, cursors};

/// Who commits, and to which group.
#[derive(Clone, Copy, Debug)]
pub struct Commit<'a> {
    pub group: &'a str,
    pub claim: Claim<'a>,
    /// An old client's own choice of how long its cursors live.
    pub retention_ms: Option<i64>,
}

/// A cursor to commit, on a partition that exists.
#[derive(Clone, Debug)]
pub struct NewCursor<'a> {
    pub partition: TopicPartition,
    pub topic_id: TopicId,
    pub offset: Offset,
    pub leader_epoch: LeaderEpoch,
    pub metadata: &'a str,
}

impl NewCursor<'_> {
    pub(crate) fn id(&self) -> PartitionId {
        PartitionId { topic: self.topic_id, index: self.partition.index }
    }

    pub(crate) fn check(&self, config: &Config) -> Result<(), GroupError> {
        let fits = self.metadata.len() <= MAX_STRING_BYTES
            && self.metadata.encode_utf16().count() <= config.max_metadata_len;
        if fits { Ok(()) } else { Err(GroupError::MetadataTooLarge) }
    }

    pub(crate) fn cursor(&self, now: Timestamp, retention_ms: Option<i64>) -> Cursor {
        Cursor {
            topic_id: self.topic_id,
            offset: self.offset,
            leader_epoch: self.leader_epoch,
            metadata: self.metadata.into(),
            committed_at: now,
            expires_at: retention_ms.map(|ms| now.plus_ms(ms)),
        }
    }
}

impl Coordinator {
    /// Commits cursors, and gives an outcome for each.
    pub fn commit(
        &mut self,
        now: Timestamp,
        commit: Commit,
        cursors: &[NewCursor],
    ) -> Result<Vec<Result<(), GroupError>>, GroupError> {
        self.prepare_commit(now, commit)?;
        self.with_group(now, commit.group, |group, turn| group.commit(turn, commit, cursors))
            .ok_or(GroupError::GroupNotFound)?
    }

    /// Checks the group's id. An outsider's commit creates the group.
    pub(crate) fn prepare_commit(
        &mut self,
        now: Timestamp,
        commit: Commit,
    ) -> Result<(), GroupError> {
        if commit.group.len() > MAX_STRING_BYTES {
            return Err(GroupError::InvalidGroupId);
        }
        if commit.claim.generation < 0 && !self.ensure_group(now, commit.group) {
            return Err(GroupError::CommitTooLarge);
        }
        Ok(())
    }

    /// Refuses to show cursors to a member that is out of date.
    pub fn admit_fetch(&self, group: &str, claim: Claim) -> Result<(), GroupError> {
        self.groups.get(group).map_or(Ok(()), |group| group.front.admit_fetch(claim))
    }

    /// A group's cursor on a partition of the topic that has this id.
    pub fn cursor(
        &self,
        group: &str,
        partition: &TopicPartition,
        topic_id: TopicId,
    ) -> Option<&Cursor> {
        self.groups.get(group)?.cursors.get(partition).filter(|cursor| cursor.topic_id == topic_id)
    }

    /// A group's cursors on the topics that exist, by topic and then partition.
    pub fn cursors(
        &self,
        group: &str,
        exists: impl Fn(TopicId) -> bool,
    ) -> impl Iterator<Item = (&TopicPartition, &Cursor)> {
        let all = self.groups.get(group).into_iter().flat_map(|group| group.cursors.iter());
        all.filter(move |(_, cursor)| exists(cursor.topic_id))
    }

    /// Deletes the cursors that no member is subscribed to, and gives an outcome for each.
    pub fn delete_cursors(
        &mut self,
        now: Timestamp,
        group: &str,
        partitions: &[TopicPartition],
    ) -> Result<Vec<Result<(), GroupError>>, GroupError> {
        check_group_id(group)?;
        self.with_group(now, group, |group, turn| group.delete_unsubscribed(turn, partitions))
            .ok_or(GroupError::GroupNotFound)?
    }

    /// Deletes the cursors on topics that are gone. This only frees their space: reads go by topic
    /// id, and have not seen them since the topic went.
    pub fn forget_deleted_topics(&mut self, now: Timestamp, exists: impl Fn(TopicId) -> bool) {
        self.forget_accounts(now, &exists);
        let stale: Vec<_> = (self.groups.values())
            .map(|group| (group, group.cursors_where(|_, cursor| !exists(cursor.topic_id))))
            .filter(|(_, partitions)| !partitions.is_empty())
            .map(|(group, partitions)| (group.id.clone(), partitions))
            .collect();
        for (id, partitions) in stale {
            self.with_group(now, &id, |group, turn| group.delete_cursors(turn, partitions));
        }
    }
}

impl Group {
    fn commit(
        &mut self,
        turn: &mut Turn,
        commit: Commit,
        cursors: &[NewCursor],
    ) -> Result<Vec<Result<(), GroupError>>, GroupError> {
        self.front.admit_commit(turn.now, commit.claim, cursors.iter().map(NewCursor::id))?;
        self.accept(turn, commit.retention_ms, cursors)
    }

    /// Stores cursors that whoever sent them may move, and gives an outcome for each.
    pub fn accept(
        &mut self,
        turn: &mut Turn,
        retention_ms: Option<i64>,
        cursors: &[NewCursor],
    ) -> Result<Vec<Result<(), GroupError>>, GroupError> {
        let outcomes: Vec<_> = cursors.iter().map(|new| new.check(turn.config)).collect();
        let accepted = cursors
            .iter()
            .zip(&outcomes)
            .filter(|(_, outcome)| outcome.is_ok())
            .map(|(new, _)| new);
        self.check_room(turn, accepted.clone())?;
        for new in accepted {
            self.drop_pending(turn, &new.partition, |_| true);
            let cursor = new.cursor(turn.now, retention_ms);
            self.write_cursor(turn, new.partition.clone(), Some(cursor));
        }
        Ok(outcomes)
    }

    pub fn check_room<'a>(
        &self,
        turn: &Turn,
        cursors: impl Iterator<Item = &'a NewCursor<'a>>,
    ) -> Result<(), GroupError> {
        let (mut written, mut growth) = (0, 0);
        for new in cursors {
            let weigh = |metadata: &str| cursors::weight(&self.id, &new.partition, metadata);
            let before = self.cursors.get(&new.partition).map_or(0, |old| weigh(&old.metadata));
            written += weigh(new.metadata);
            growth += weigh(new.metadata).saturating_sub(before);
        }
        let fits =
            written <= turn.config.max_write_bytes && turn.allowance.admits_change(0, growth);
        if fits { Ok(()) } else { Err(GroupError::CommitTooLarge) }
    }

    fn delete_unsubscribed(
        &mut self,
        turn: &mut Turn,
        partitions: &[TopicPartition],
    ) -> Result<Vec<Result<(), GroupError>>, GroupError> {
        if self.front.kind() == GroupKind::Share {
            return Err(GroupError::OtherKind);
        }
        if !self.front.is_empty() && !self.front.is_of_consumers() {
            return Err(GroupError::NotEmpty);
        }
        let subscribed = self.front.subscribed();
        let check = |partition: &TopicPartition| {
            if subscribed.contains(&partition.topic) { Err(GroupError::Subscribed) } else { Ok(()) }
        };
        let outcomes: Vec<_> = partitions.iter().map(check).collect();
        for (partition, outcome) in partitions.iter().zip(&outcomes) {
            if outcome.is_ok() {
                self.drop_pending(turn, partition, |_| true);
                if self.cursors.get(partition).is_some() {
                    self.write_cursor(turn, partition.clone(), None);
                }
            }
        }
        Ok(outcomes)
    }
}
