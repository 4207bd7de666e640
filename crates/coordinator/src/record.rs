//! What a coordinator keeps in its log.

use std::sync::Arc;

use bytes::Bytes;
use millrace_wire::{PartitionId, PartitionIndex, ProducerId, Timestamp};

use crate::share::Account;
use crate::{Cursor, Entry, GroupPolicy, PendingCursor, Profile, TopicPartition};

/// One entry of `__consumer_offsets`.
///
/// Each holds the whole value of its key, and `None` deletes it. So the log replays to the same
/// state however much of it has been compacted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Record {
    Cursor {
        group: Arc<str>,
        partition: TopicPartition,
        cursor: Option<Cursor>,
    },
    /// `None` deletes the group, and follows the deletion of each of its cursors.
    Membership {
        group: Arc<str>,
        membership: Option<Membership>,
    },
    Assigned {
        group: Arc<str>,
        entry: Entry,
    },
    /// A cursor that waits for the end of its producer's transaction.
    Pending {
        group: Arc<str>,
        partition: TopicPartition,
        producer: ProducerId,
        pending: Option<PendingCursor>,
    },
    Policy {
        group: Arc<str>,
        policy: Option<GroupPolicy>,
    },
    /// A share group's progress in one partition.
    Account {
        group: Arc<str>,
        partition: PartitionId,
        account: Option<Account>,
    },
}

/// A classic group at rest: stable, or empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Membership {
    pub protocol_type: Arc<str>,
    pub generation: i32,
    pub protocol: Option<Arc<str>>,
    pub leader: Option<Arc<str>>,
    pub since: Timestamp,
    pub members: Vec<MemberRecord>,
}

/// A member of a classic group, with what it asked for and what it was given.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberRecord {
    pub id: Arc<str>,
    pub profile: Profile,
    pub subscription: Bytes,
    pub assignment: Bytes,
}

/// The partition of `__consumer_offsets` that holds a group, by Kafka's rule: the magnitude of
/// Java's string hash, modulo the count.
pub fn partition_for(group: &str, partitions: usize) -> PartitionIndex {
    let hash = group
        .encode_utf16()
        .fold(0i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    let count = i32::try_from(partitions).unwrap_or(i32::MAX).max(1);
    PartitionIndex(hash.checked_abs().unwrap_or(0) % count)
}
