//! Traffic, history and risks.

use std::num::NonZeroUsize;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{Payload, Traffic};

impl From<millrace_broker::Rates> for Traffic {
    fn from(rates: millrace_broker::Rates) -> Self {
        Self {
            bytes_in_per_second: rates.bytes_in,
            bytes_out_per_second: rates.bytes_out,
            messages_in_per_second: rates.messages_in,
        }
    }
}

#[derive(Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct TrafficQuery {
    /// The most topics to name. By default 20.
    #[param(value_type = Option<u32>, minimum = 1)]
    pub limit: Option<NonZeroUsize>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ClusterTraffic {
    pub rates: Traffic,
    /// Those that answered.
    pub nodes: Vec<NodeRates>,
    /// Those that have traffic, the busiest first.
    pub topics: Vec<TopicRates>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct NodeRates {
    pub id: i32,
    pub rates: Traffic,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct TopicRates {
    pub name: String,
    pub rates: Traffic,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct PartitionRates {
    pub id: i32,
    pub rates: Traffic,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct TopicTraffic {
    pub rates: Traffic,
    pub partitions: Vec<PartitionRates>,
    /// The busiest first. Null for a caller that may not read the topic.
    pub keys: Option<Vec<BusyKey>>,
    /// The busiest first.
    pub clients: Vec<BusyClient>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct BusyKey {
    /// Its first 96 bytes. Null stands for the messages without a key.
    pub key: Option<Payload>,
    /// Of the bytes written in the last few minutes, estimated from a sample.
    pub percent: f64,
}

/// Its rates are over the last one or two minutes.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct BusyClient {
    pub host: String,
    /// Null for the administrator.
    pub user: Option<String>,
    /// Null over HTTP.
    pub client_id: Option<String>,
    pub bytes_in_per_second: f64,
    pub bytes_out_per_second: f64,
}

/// Names a node, a topic or a group, or else asks about the cluster.
#[derive(Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct HistoryQuery {
    pub node: Option<i32>,
    pub topic: Option<String>,
    pub group: Option<String>,
    /// How far back to go. By default all that is kept.
    #[param(minimum = 1, maximum = 360)]
    pub minutes: Option<u32>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct History {
    /// At most 120, evenly spaced, the oldest first. Each has the means since the one before.
    pub points: Vec<HistoryPoint>,
    /// Since when a group has had a message waiting for longer than one sample, without a break.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub behind_since: Option<jiff::Timestamp>,
}

/// A group has only lag, and a node has none.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct HistoryPoint {
    #[schema(value_type = String, format = DateTime)]
    pub time: jiff::Timestamp,
    pub bytes_in_per_second: f64,
    pub bytes_out_per_second: f64,
    pub messages_in_per_second: f64,
    /// Of all replicas. A node's and the cluster's include the journals.
    pub stored_bytes: u64,
    /// Accumulated messages. A topic's and the cluster's are sums over groups.
    pub lag: i64,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Risks {
    /// The gravest first.
    pub risks: Vec<Risk>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Risk {
    /// `no-quorum`, `fragile-quorum`, `node-down`, `offline`, `below-min-isr`, `at-min-isr`,
    /// `under-replicated`, `damaged`, `disk`, `lag-outruns-retention`, `certificate` or `connector`.
    pub kind: String,
    /// `critical` or `warning`.
    pub severity: String,
    pub summary: String,
    /// What to do.
    pub advice: String,
    pub nodes: Vec<i32>,
    /// The first ten.
    pub topics: Vec<String>,
    pub groups: Vec<String>,
    #[serde(default)]
    pub connectors: Vec<String>,
}
