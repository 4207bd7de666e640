//! The JSON that the API takes and gives. Requests refuse fields that they do not know.

mod access;
mod backup;
mod cluster;
mod connectors;
mod diagnosis;
mod groups;
mod identities;
mod messages;
mod observe;
mod payload;
mod quotas;
mod ranges;
mod tasks;
mod topics;

pub use access::{
    Access, AccessQuery, Acl, AclPage, AclQuery, AuditEntry, AuditKind, AuditPage, AuditQuery,
    NewAcls,
};
pub use backup::{
    BACKUP_FORMAT, Backup, BackupEntry, BackupOutcomes, BackupRestoration, EntryOutcome, Restored,
    SavedCursor, SavedToken, SavedVerifier,
};
pub use cluster::{Cluster, Disk, Endpoint, Node, Setting, Settings, SettingsChange};
pub use connectors::{
    Connector, ConnectorChange, ConnectorPage, ConnectorState, ExpiredOffsets, NewConnector,
    Promotion,
};
pub use diagnosis::{Cause, Diagnosis, Rebalance};
pub use groups::{
    ConsumerSession, Cursor, CursorUpdate, Cursors, End, Group, GroupConsumer, GroupOrder,
    GroupPage, GroupPartition, GroupQuery, GroupSettings, GroupSummary, Heartbeat, LeaveQuery,
    Move, Moves, NewConsumer, Reset, ResetTarget, Skip, Skipped, TopicPartition,
};
pub use identities::{
    IssuedToken, NewToken, NewUser, Policy, PolicyPage, PolicyText, Role, Token, User, UserChange,
    UserPage,
};
pub use messages::{
    Acks, Decoding, Header, MAX_MESSAGES_PER_REQUEST, Message, MessagePage, MessageQuery,
    NewMessage, NewMessages, Position, Positions, Stored,
};
pub use millrace_fleet::model::{
    DiskFullPolicy, Instance, InstanceChange, InstancePage, InstanceState, InstanceUpgrade,
    Network, NewInstance, Versions,
};
pub use observe::{
    BusyClient, BusyKey, ClusterTraffic, History, HistoryPoint, HistoryQuery, NodeRates,
    PartitionRates, Risk, Risks, TopicRates, TopicTraffic, TrafficQuery,
};
pub use payload::Payload;
pub use quotas::{Quota, QuotaOwner, QuotaPage, QuotaQuery};
pub use ranges::{
    Children, Conversion, Converted, HotKey, KeyRange, Merge, Overload, Producer, Routing, Split,
};
use serde::{Deserialize, Deserializer, Serialize};
pub use tasks::{
    Burden, Pace, Plan, PlannedMove, PlannedNode, ReplicaChange, Started, Task, TaskChange,
    TaskKind, TaskPage, TaskState,
};
pub use topics::{
    ClientSetting, ConfigValue, NewTopic, PageQuery, Partition, PartitionState, TagPage, TagTotal,
    Topic, TopicChange, TopicPage, TopicRestore, TopicSummary, Traffic, Usage,
};
use utoipa::ToSchema;

/// The largest request body. A message of 10 MiB fits, in base64 too.
pub const MAX_BODY_BYTES: usize = 16 << 20;

/// Reads null as empty, which is how Go's encoder writes a list or a map that was never filled.
fn or_empty<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

/// An error, as RFC 9457 shapes it.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Problem {
    /// Always `about:blank`: the status says what kind of problem it is.
    pub r#type: String,
    pub title: String,
    pub status: u16,
    /// What went wrong, and what to do about it.
    pub detail: String,
    /// When a write failed part of the way: where each message is, or null where it was not acknowledged.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub messages: Vec<Option<Position>>,
}
