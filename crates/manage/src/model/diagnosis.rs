//! Why a group is behind, and why it rebalanced.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Message;

/// Why a group is behind in one partition.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Diagnosis {
    pub cause: Cause,
    /// The cause in a sentence or two.
    pub explanation: String,
    /// What to do about it.
    pub advice: String,
    pub topic: String,
    pub partition: i32,
    /// Of the message that the group is at.
    pub offset: i64,
    /// When that message was stored.
    #[schema(value_type = String, format = DateTime)]
    pub since: Timestamp,
    /// The consumer that has the partition, if one has.
    pub consumer: Option<String>,
    /// Null if the caller may not read the topic, the message is not committed, or it is over 64 KiB.
    pub message: Option<Message>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// The group has no consumers, or none has this partition.
    NoConsumers,
    /// A consumer is alive and has the partition, but its cursor stands still.
    Stuck,
    /// The group rebalances again and again, or its rebalance does not end.
    Rebalancing,
    /// The partition waits for its ancestors.
    Gate,
    /// The next message is in or behind a transaction that has not ended.
    OpenTransaction,
    /// The consumer reads more slowly than the producers write.
    Slow,
    /// The consumer is working off a backlog.
    CatchingUp,
}

/// An event that started a rebalance, or changed the one under way.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Rebalance {
    #[schema(value_type = String, format = DateTime)]
    pub time: Timestamp,
    /// `joined`, `asked`, `left`, `session_timeout`, `rebalance_timeout`, `partitions_changed`,
    /// `plan_refused`, `protocol_changed`, `oversize`, `reset` or `skip`.
    pub cause: String,
    /// The cause in words.
    pub explanation: String,
    /// The consumer that caused it. Null, like the next two fields, if none did.
    pub consumer: Option<String>,
    pub client_id: Option<String>,
    pub host: Option<String>,
    /// What the client itself gave as its reason.
    pub reason: Option<String>,
}
