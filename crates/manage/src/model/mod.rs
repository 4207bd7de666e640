//! The JSON that the API takes and gives. Requests refuse fields that they do not know.

mod groups;
mod messages;
mod payload;
mod quotas;
mod ranges;
mod topics;

pub use groups::{
    ConsumerSession, Cursor, CursorUpdate, Cursors, End, Group, GroupConsumer, GroupPage,
    GroupPartition, GroupSettings, GroupSummary, Heartbeat, LeaveQuery, NewConsumer, Reset,
    ResetTarget, TopicPartition,
};
pub use messages::{
    Acks, Header, MAX_MESSAGES_PER_REQUEST, Message, MessagePage, MessageQuery, NewMessage,
    NewMessages, Position, Positions, Stored,
};
pub use payload::Payload;
pub use quotas::{Quota, QuotaOwner, QuotaPage, QuotaQuery};
pub use ranges::{
    Children, Conversion, Converted, HotKey, KeyRange, Merge, Overload, Producer, Routing, Split,
};
use serde::{Deserialize, Deserializer, Serialize};
pub use topics::{
    ConfigValue, NewTopic, PageQuery, Partition, PartitionState, Topic, TopicChange, TopicPage,
    TopicSummary,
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

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Cluster {
    pub id: String,
    pub nodes: Vec<Node>,
    /// The id of the node that leads the metadata quorum. Null while none is known.
    pub controller: Option<i32>,
    /// The nodes that vote in the quorum.
    pub voters: Vec<i32>,
    /// Says which formats the cluster uses. Releases that support it can be mixed.
    pub feature_level: u16,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Node {
    pub id: i32,
    pub alive: bool,
    /// How many partitions it leads.
    pub leaders: usize,
    /// How many partitions it stores.
    pub replicas: usize,
    /// The size of its messages and journals, or 0 if it does not answer.
    pub disk_bytes: u64,
    /// Where it tells Kafka clients to connect.
    #[serde(default)]
    pub endpoints: Vec<Endpoint>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Endpoint {
    pub listener: String,
    pub host: String,
    pub port: u16,
    /// `PLAINTEXT`, `SSL`, `SASL_PLAINTEXT` or `SASL_SSL`. Null if the listener is not in the
    /// `listener.security.protocol.map` of the node that answers.
    pub protocol: Option<String>,
}
