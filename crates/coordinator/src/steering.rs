//! What is decided for a group from outside it: its policy, where it starts, resets and skips.

use std::sync::Arc;

use millrace_metadata::Topic;
use millrace_wire::{Offset, Timestamp};
use serde::{Deserialize, Serialize};

use crate::coordinator::check_group_id;
use crate::group::Group;
use crate::turn::Turn;
use crate::{Coordinator, GroupError, GroupKind, NewCursor, Record, Trigger};

/// A group that has one of its own stays when it has neither members nor cursors. It is stored with
/// postcard: change no field.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupPolicy {
    /// Whether a range topic's partition waits for its ancestors.
    pub order: bool,
    /// How long an HTTP consumer may be silent.
    pub timeout_ms: i32,
    pub start: Start,
    /// Whether the group is deleted once nobody has been heard from for a timeout.
    pub ephemeral: bool,
}

impl Default for GroupPolicy {
    fn default() -> Self {
        Self { order: true, timeout_ms: 30_000, start: Start::Earliest, ephemeral: false }
    }
}

/// Where a group begins in a topic that is new to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Start {
    Earliest,
    Latest,
}

impl Coordinator {
    /// Replaces a group's policy, and creates the group if need be.
    pub fn set_policy(
        &mut self,
        now: Timestamp,
        group: &str,
        policy: GroupPolicy,
    ) -> Result<(), GroupError> {
        check_group_id(group)?;
        self.ensure_group(now, group);
        self.with_group(now, group, |group, turn| {
            group.refuse_if_shared()?;
            group.write_policy(turn, Some(policy));
            group.note_life(turn);
            Ok(())
        })
        .ok_or(GroupError::GroupFull)?
    }

    /// Where a partition without a cursor starts, if the group's consumers read the topic.
    pub fn start_in(&self, group: &str, topic: &Topic) -> Option<Start> {
        let group = self.groups.get(group)?;
        let is_read = group.front.has_gates() && group.front.subscribed().contains(&topic.name);
        is_read.then(|| group.start_in(topic))
    }

    /// Gives these cursors to the partitions that have none, if they are still where the group starts.
    pub fn start_cursors(
        &mut self,
        now: Timestamp,
        group: &str,
        (topic, start): (&Topic, Start),
        mut cursors: Vec<NewCursor>,
    ) -> Result<(), GroupError> {
        self.with_group(now, group, |group, turn| {
            if group.start_in(topic) != start {
                return Ok(());
            }
            cursors.retain(|new| group.cursors.offset(topic, new.partition.index).is_none());
            group.check_room(turn, cursors.iter())?;
            // This is no commit, and must not overrule one that waits for its transaction.
            for new in &cursors {
                group.write_cursor(turn, new.partition.clone(), Some(new.cursor(turn.now, None)));
            }
            Ok(())
        })
        .ok_or(GroupError::GroupNotFound)?
    }

    /// Moves cursors. With `force` it first removes the members, whose commits are then refused.
    pub fn reset(
        &mut self,
        now: Timestamp,
        group: &str,
        cursors: &[NewCursor],
        force: bool,
    ) -> Result<(), GroupError> {
        self.with_group(now, group, |group, turn| {
            group.refuse_if_shared()?;
            if !force && !group.front.is_empty() {
                return Err(GroupError::NotEmpty);
            }
            group.accept(turn, None, cursors)?;
            group.front.evict(turn, Trigger::Reset, None);
            Ok(())
        })
        .ok_or(GroupError::GroupNotFound)?
    }

    /// Moves one cursor if it is still at `from`, and says whether it is at `to` now.
    ///
    /// Whoever reads the partition is removed: it has a position of its own, and would commit that.
    pub fn skip(
        &mut self,
        now: Timestamp,
        group: &str,
        from: Option<Offset>,
        to: &NewCursor,
    ) -> Result<bool, GroupError> {
        self.with_group(now, group, |group, turn| {
            group.refuse_if_shared()?;
            let cursor = group.cursors.get(&to.partition).filter(|it| it.topic_id == to.topic_id);
            let present = cursor.map(|cursor| cursor.offset);
            if present != from {
                return Ok(present == Some(to.offset));
            }
            group.accept(turn, None, std::slice::from_ref(to))?;
            group.front.evict(turn, Trigger::Skip, Some(to.id()));
            Ok(true)
        })
        .ok_or(GroupError::GroupNotFound)?
    }
}

impl Group {
    pub fn policy(&self) -> GroupPolicy {
        self.own_policy.unwrap_or_default()
    }

    pub fn write_policy(&mut self, turn: &mut Turn, policy: Option<GroupPolicy>) {
        self.gate_moves += 1;
        self.write(turn, Record::Policy { group: Arc::clone(&self.id), policy });
    }

    /// Puts off an ephemeral group's end.
    pub fn note_life(&mut self, turn: &Turn) {
        let ephemeral = self.own_policy.filter(|policy| policy.ephemeral);
        self.vanish_at = ephemeral.map(|policy| turn.now.plus_ms(policy.timeout_ms.into()));
    }

    /// `latest` holds only for the first meeting with a topic. A partition that appears after it has
    /// nothing but messages that are newer, so it is read whole.
    pub fn start_in(&self, topic: &Topic) -> Start {
        match self.cursors.of(topic).next() {
            Some(_) => Start::Earliest,
            None => self.policy().start,
        }
    }

    fn refuse_if_shared(&self) -> Result<(), GroupError> {
        if self.front.kind() == GroupKind::Share { Err(GroupError::OtherKind) } else { Ok(()) }
    }
}
