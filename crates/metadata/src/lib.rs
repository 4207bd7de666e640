//! The cluster's metadata: [`Record`]s, the immutable [`Image`] that they fold into, and the controller
//! that decides which records a [`Request`] yields.
//!
//! Nothing here does I/O, reads a clock or draws a random number. An image changes only by
//! [`Image::apply`], so a restart and a running node reach the same state by the same code.
//!
//! Start reading at `record.rs`, then `partition.rs`, `image/replay.rs` and `controller/mod.rs`.

mod acls;
mod cluster;
mod controller;
mod image;
mod moves;
mod partition;
mod quotas;
mod ranges;
mod record;
mod recovery;
mod refusal;
mod request;
mod tags;
mod tasks;
mod tiers;
mod topic;
mod users;

pub use acls::{
    Acl, AclOperation, AclPattern, AclPermission, AclResource, Acls, MAX_ACL_CHANGES, MAX_ACLS,
};
pub use cluster::{
    ClusterId, DirectoryId, Endpoint, FeatureLevel, Incarnation, Node, NodeState, Policy, Scope,
};
pub use controller::{Decision, decide};
pub use image::{AccessPolicies, Image};
pub use moves::{Moves, Reassignment};
pub use partition::{LogEnd, Partition, PartitionEpoch, Replicas};
pub use quotas::{
    MAX_QUOTAS, QuotaChange, QuotaEntity, QuotaKey, QuotaLimits, QuotaName, QuotaValue, Quotas,
};
pub use ranges::{Conversion, Partitioning, RangeFault, SealReport};
pub use record::{FormatError, Record, decode, encode};
pub use recovery::{recover_from, spans_recovery};
pub use refusal::{AssignmentFault, Refusal};
pub use request::{
    ConfigChange, ConfigEdit, Election, Growth, IsrChange, LogEndReport, NewTopic, Registration,
    Request, Response, TopicDefaults, TopicOutcome, TopicRef,
};
pub use tags::{TagChange, TagFilter, TagRevision, Tagged, Tags};
pub use tasks::{
    Departure, Goal, MAX_RUNNING_TASKS, MAX_TASKS, Step, Task, TaskEvent, TaskId, TaskRecord,
    TaskRequest, TaskState, Tasks, Work,
};
pub use tiers::{ObjectName, StoreSite, Tier, TierRecord, TierRequest, Tiers};
pub use topic::{
    AUDIT_TOPIC, OFFSETS_TOPIC, Overrides, RemovedTopic, TABLE_TOPICS, TRANSACTIONS_TOPIC, Topic,
    check_topic_name, is_internal_topic,
};
pub use users::{Role, Scram, Session, Token, User, UserChange, UserFault, Users, Verifier};

/// The most partitions that one request may add, over all of its topics.
pub const MAX_NEW_PARTITIONS: usize = 100_000;

/// The most partitions that a cluster holds.
pub const MAX_PARTITIONS: usize = 500_000;

/// The most groups that have settings of their own.
pub const MAX_CONFIGURED_GROUPS: usize = 10_000;

/// The longest name of such a group.
pub const MAX_CONFIGURED_NAME_BYTES: usize = 1024;

/// The longest value of a setting, which is what Kafka's older requests can carry.
pub const MAX_CONFIG_VALUE_BYTES: usize = i16::MAX as usize;

/// The most resources that have tags.
pub const MAX_TAGGED: usize = 50_000;

/// The most named Cedar policies.
pub const MAX_POLICIES: usize = 500;
