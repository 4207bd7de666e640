//! Groups, their consumers and their cursors.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{Diagnosis, Message, Rebalance};

/// Replaces all of a group's settings: what is left out returns to its default.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct GroupSettings {
    /// Whether a range topic's partition is read only after its ancestors. By default true.
    pub order: Option<bool>,
    /// How long an HTTP consumer may send no heartbeat. By default 30.
    #[schema(minimum = 1, maximum = 3600)]
    pub timeout_seconds: Option<u32>,
    /// Where the group begins in a topic that is new to it. By default earliest.
    pub start: Option<End>,
    /// Whether the group is deleted, cursors too, once a timeout passes with no heartbeat from anyone.
    pub ephemeral: Option<bool>,
    /// Replaces the group's tags. Unlike the settings, they stay if this is left out.
    pub tags: Option<BTreeMap<String, String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum End {
    Earliest,
    Latest,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Group {
    pub name: String,
    /// `classic`, `consumer` or `share`. A group with HTTP consumers is a `consumer` group.
    pub r#type: String,
    /// As Kafka's tools show it, such as `Empty`, `Reconciling` or `Stable`.
    pub state: String,
    pub order: bool,
    pub timeout_seconds: u32,
    pub start: End,
    pub ephemeral: bool,
    pub tags: BTreeMap<String, String>,
    /// The accumulated messages, over all partitions whose leader answers.
    pub lag: i64,
    /// The greatest of the partitions'.
    pub lag_seconds: i64,
    /// Why it is behind, in up to five partitions, the worst first. Empty if it keeps up.
    pub diagnoses: Vec<Diagnosis>,
    /// The latest 50, newest first, since the group came to its present coordinator.
    pub rebalances: Vec<Rebalance>,
    /// Rebalances before this time are not known. Null during an upgrade, when none are.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub rebalances_since: Option<Timestamp>,
    pub consumers: Vec<GroupConsumer>,
    pub partitions: Vec<GroupPartition>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct GroupConsumer {
    /// A Kafka consumer's is its instance id, or else its member id.
    pub name: String,
    pub host: String,
    pub partitions: Vec<TopicPartition>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TopicPartition {
    pub topic: String,
    pub partition: i32,
}

/// What depends on a partition's leader is null while that does not answer.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct GroupPartition {
    pub topic: String,
    pub partition: i32,
    /// The next offset that the group reads, one above the last consumed message's. Without a cursor,
    /// where the group's `start` would put it.
    pub consumer_offset: Option<i64>,
    pub has_cursor: bool,
    /// The next offset to be given: one above the newest message's.
    pub latest_offset: Option<i64>,
    /// `latest_offset` minus `consumer_offset`, and never negative.
    pub lag: Option<i64>,
    /// How long ago the next message was stored; 0 if there is none.
    pub lag_seconds: Option<i64>,
    /// When the next message was stored, for a diagnosis to show.
    #[serde(skip)]
    pub waiting_since: Option<Timestamp>,
    /// When the last consumed message was stored, if it still is.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub latest_consumption_time: Option<Timestamp>,
    /// The nearest ancestors that the group must finish before it may read this partition.
    pub blocked_by: Vec<i32>,
}

#[derive(Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct GroupQuery {
    /// The most groups to return. By default 1,000.
    #[param(value_type = Option<u32>, minimum = 1)]
    pub limit: Option<NonZeroUsize>,
    /// The `next_page_token` of the page before.
    pub page_token: Option<String>,
    /// Only groups with this tag: `KEY:VALUE`, or `KEY` with any value.
    pub tag: Option<String>,
    /// Only groups with this text in their name, in any case.
    pub search: Option<String>,
    /// By default `name`.
    #[param(inline)]
    pub sort: Option<GroupOrder>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum GroupOrder {
    Name,
    /// The greatest first. A group whose lag changes between two pages may be on both, or neither.
    Lag,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct GroupPage {
    pub groups: Vec<GroupSummary>,
    /// The nodes that did not answer, and whose part is missing from the figures.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub silent_nodes: Vec<i32>,
    /// Absent on the last page.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_page_token: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct GroupSummary {
    pub name: String,
    pub r#type: String,
    pub state: String,
    pub consumers: usize,
    /// In a topic's list: whether a consumer subscribes to the topic now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connected: Option<bool>,
    /// The accumulated messages. In a topic's list, those in that topic.
    pub lag: i64,
    pub tags: BTreeMap<String, String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Reset {
    pub topic: String,
    pub to: ResetTarget,
    /// By default all.
    pub partition: Option<i32>,
    /// Only say where the cursors would go.
    pub dry_run: Option<bool>,
    /// Evict the group's consumers, where otherwise there must be none.
    pub force: Option<bool>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum ResetTarget {
    Earliest,
    Latest,
    /// The first message whose timestamp is at or after this, or else the end.
    #[schema(value_type = String)]
    Time(Timestamp),
    /// Or the nearest offset that the partition has.
    Offset(i64),
}

/// Where a reset has put the cursors, or would.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Moves {
    pub partitions: Vec<Move>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Move {
    pub topic: String,
    pub partition: i32,
    /// The cursor before, or null if there was none.
    pub previous: Option<i64>,
    /// The next offset that the group reads.
    pub cursor: i64,
    /// The accumulated messages from there.
    pub lag: i64,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Skip {
    pub topic: String,
    pub partition: i32,
    /// Skip only if the group's next message has this offset, so that a repeated request skips no second one.
    pub offset: Option<i64>,
    /// Only say which message would be skipped.
    pub dry_run: Option<bool>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Skipped {
    /// It stays in the topic.
    pub message: Message,
    /// The next offset that the group reads.
    pub cursor: i64,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewConsumer {
    /// No other live consumer of the group may have it.
    pub name: String,
    pub topics: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ConsumerSession {
    /// Goes with each heartbeat and each change of cursors.
    pub session: String,
    pub timeout_seconds: u32,
}

#[derive(Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct LeaveQuery {
    /// Remove the consumer only if this is still its session.
    pub session: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Heartbeat {
    pub session: String,
    /// What the consumer still reads, or has yet to commit on.
    #[serde(default, deserialize_with = "super::or_empty")]
    pub holding: Vec<TopicPartition>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Cursors {
    pub partitions: Vec<Cursor>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Cursor {
    pub topic: String,
    pub partition: i32,
    /// The next offset to read. It is the group's Kafka offset.
    #[schema(minimum = 0)]
    pub cursor: i64,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CursorUpdate {
    pub consumer: String,
    pub session: String,
    #[serde(default, deserialize_with = "super::or_empty")]
    pub cursors: Vec<Cursor>,
}
