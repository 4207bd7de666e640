//! Topics, and requests to create and change them.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroUsize;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{KeyRange, Routing};

/// A setting's value. Numbers and booleans mean the same as their text.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(untagged, expecting = "a setting's value is a string, a number or a boolean")]
pub enum ConfigValue {
    Text(String),
    Whole(i64),
    Fraction(f64),
    Flag(bool),
}

impl fmt::Display for ConfigValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(value) => value.fmt(f),
            Self::Whole(value) => value.fmt(f),
            Self::Fraction(value) => value.fmt(f),
            Self::Flag(value) => value.fmt(f),
        }
    }
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewTopic {
    pub name: String,
    /// By default the node's `num.partitions`.
    #[schema(minimum = 1)]
    pub partition_count: Option<i32>,
    /// By default the node's `default.replication.factor`.
    #[schema(minimum = 1)]
    pub replication_factor: Option<i16>,
    #[serde(default, deserialize_with = "super::or_empty")]
    pub config: BTreeMap<String, ConfigValue>,
    #[serde(default, deserialize_with = "super::or_empty")]
    pub tags: BTreeMap<String, String>,
}

/// What is left out stays as it is.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TopicChange {
    /// Can only grow. Keys then map to other partitions than before.
    #[schema(minimum = 1)]
    pub partition_count: Option<i32>,
    /// Another number starts a task, whose id is in the answer.
    #[schema(minimum = 1)]
    pub replication_factor: Option<i16>,
    /// Null returns a setting to its default.
    #[serde(default, deserialize_with = "super::or_empty")]
    #[schema(value_type = Object)]
    pub config: BTreeMap<String, Option<ConfigValue>>,
    /// Null removes a tag.
    #[serde(default, deserialize_with = "super::or_empty")]
    pub tags: BTreeMap<String, Option<String>>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Topic {
    pub name: String,
    /// Every setting, with its effective value.
    pub config: BTreeMap<String, String>,
    /// The settings that were set on this topic.
    pub overrides: Vec<String>,
    pub tags: BTreeMap<String, String>,
    /// Whether `deletion.protection` is set.
    pub protected: bool,
    /// The replicas of all partitions together.
    pub partition_replicas: usize,
    /// A range topic's sealed ones are among them.
    pub partitions: Vec<Partition>,
    /// The task that is changing its replication factor, if one is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task_id: Option<String>,
    /// Only a range topic has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub routing: Option<Routing>,
    /// While `max.message.bytes` is above Kafka's default: what must be raised with it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub client_settings: Vec<ClientSetting>,
}

/// A setting whose default would refuse the largest messages that a topic takes.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ClientSetting {
    /// Whose setting it is, such as `Java producer`.
    pub client: String,
    pub key: String,
    /// The least that will do.
    pub value: u64,
}

/// Recent rates, of Kafka and HTTP clients together.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Traffic {
    pub messages_in_per_second: f64,
    pub bytes_in_per_second: f64,
    pub bytes_out_per_second: f64,
}

/// What some partitions hold and carry together. Those whose leader does not answer are left out.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Usage {
    /// The offsets in use. Compaction and transactions leave fewer messages than that.
    pub messages: i64,
    /// Of one replica.
    pub bytes: u64,
    /// Of all replicas.
    pub replicated_bytes: u64,
    #[serde(flatten)]
    pub traffic: Traffic,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Partition {
    pub id: i32,
    pub leader: Option<i32>,
    pub replicas: Vec<i32>,
    pub isr: Vec<i32>,
    /// Null, like the next two fields, while the partition cannot be read.
    pub earliest_offset: Option<i64>,
    /// The next offset to be given: one above the newest message's.
    pub latest_offset: Option<i64>,
    pub bytes: Option<u64>,
    #[serde(flatten)]
    pub traffic: Traffic,
    /// What is wrong with the partition, if it is damaged or cannot be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    pub state: PartitionState,
    /// Empty under fixed partitioning.
    pub parents: Vec<i32>,
    /// Null under fixed partitioning.
    pub range: Option<KeyRange>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum PartitionState {
    Open,
    /// It was split, merged or converted, and takes no more messages.
    Sealed,
}

#[derive(Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct PageQuery {
    /// The most entries to return. By default 1,000.
    #[param(value_type = Option<u32>, minimum = 1)]
    pub limit: Option<NonZeroUsize>,
    /// The `next_page_token` of the page before.
    pub page_token: Option<String>,
    /// Only what has this tag: `KEY:VALUE`, or `KEY` with any value.
    pub tag: Option<String>,
    /// Only what has this text in its name, in any case.
    pub search: Option<String>,
}

/// Topics in order of name.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct TopicPage {
    pub topics: Vec<TopicSummary>,
    /// The nodes that did not answer, and whose part is missing from the figures.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub silent_nodes: Vec<i32>,
    /// Absent on the last page.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_page_token: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct TopicSummary {
    pub name: String,
    pub partition_count: usize,
    pub replication_factor: usize,
    /// Whether the cluster keeps its own state in it.
    pub internal: bool,
    pub protected: bool,
    pub tags: BTreeMap<String, String>,
    #[serde(flatten)]
    pub usage: Usage,
    /// The partitions with a replica that is out of sync.
    pub under_replicated_partitions: usize,
    /// The partitions without a leader.
    pub offline_partitions: usize,
}

/// Tags in order of key and value.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct TagPage {
    pub tags: Vec<TagTotal>,
    /// The nodes that did not answer, and whose part is missing from the figures.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub silent_nodes: Vec<i32>,
    /// Absent on the last page.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_page_token: Option<String>,
}

/// All that has one tag, as far as the caller may see it.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct TagTotal {
    pub key: String,
    pub value: String,
    pub topics: usize,
    pub groups: usize,
    #[serde(default)]
    pub subjects: usize,
    #[serde(default)]
    pub connectors: usize,
    #[serde(default)]
    pub instances: usize,
    /// Of the topics.
    #[serde(flatten)]
    pub usage: Usage,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TopicRestore {
    /// The `cloud.url` of the cluster that had the topic, or the folder `NAME/ID` of one topic below that.
    pub url: String,
}
