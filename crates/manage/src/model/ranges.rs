//! Range topics, and requests to reshape them.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Payload;

/// The keys whose MD5 is `from` or more, and less than `to`. Both are 32 hexadecimal digits.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct KeyRange {
    pub from: String,
    pub to: String,
}

/// How messages get from a range topic's inlet into its partitions.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Routing {
    /// The topic that producers write to.
    pub inlet: String,
    /// The messages that are acknowledged and not yet readable. Null if a lane cannot tell.
    pub lag: Option<u64>,
    /// Why a lane is held up, if one is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The partitions that stay over `range.split.bytes.per.second`, and are not split.
    pub overloads: Vec<Overload>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Overload {
    pub partition: i32,
    pub bytes_per_second: u64,
    /// Null if the reason is `range.max.partitions`.
    pub hot_key: Option<HotKey>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct HotKey {
    /// Its first 64 bytes.
    pub key: Option<Payload>,
    pub hash: String,
    /// Its share of the partition's traffic.
    pub percent: u8,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Split {
    /// The first hash of the upper child, or its first digits. By default the middle of the range.
    pub at: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Merge {
    /// An open partition whose range adjoins this one's.
    pub with: i32,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Children {
    /// Lower range first.
    pub partition_ids: Vec<i32>,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Conversion {
    /// Unless it is true, nothing changes, and the answer is a preview.
    pub confirm: Option<bool>,
    /// Of the ranges. By default as many as the topic has partitions.
    #[schema(minimum = 1)]
    pub partition_count: Option<i32>,
    /// `range.lanes`.
    #[schema(minimum = 1)]
    pub lanes: Option<i32>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Converted {
    /// False in a preview.
    pub converted: bool,
    /// The topic that producers must write to instead.
    pub inlet: String,
    /// The new partitions, lowest range first.
    pub partition_ids: Vec<i32>,
    /// The Kafka clients that have written to the topic since each node started. They must move.
    pub producers: Vec<Producer>,
    /// The nodes that did not answer, and whose producers are missing.
    pub silent_nodes: Vec<i32>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Producer {
    pub client_id: String,
    pub host: String,
    /// Up to 8 s early.
    #[schema(value_type = String, format = DateTime)]
    pub last_write: Timestamp,
}
