//! The cluster, its nodes and their settings.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{ClientSetting, ConfigValue};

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
    /// The highest that every node supports, which an upgrade would raise it to.
    pub supported_feature_level: Option<u16>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Node {
    pub id: i32,
    /// Whether the quorum takes it for alive, and it answered just now.
    pub alive: bool,
    /// Whether it is being drained, or has been, and so gets no new replicas.
    #[serde(default)]
    pub draining: bool,
    pub rack: Option<String>,
    /// Where Kafka clients reach it.
    #[serde(default)]
    pub endpoints: Vec<Endpoint>,
    /// How many partitions it leads.
    pub leaders: usize,
    /// How many partitions it stores.
    pub replicas: usize,
    /// The size of its messages and journals, or 0 if it does not answer.
    pub disk_bytes: u64,
    /// Empty if it does not answer.
    #[serde(default)]
    pub disks: Vec<Disk>,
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

/// One of a node's `log.dirs`.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Disk {
    pub path: String,
    /// False while it is out of service. Its used and free bytes are then 0.
    pub online: bool,
    /// The size of its file system, or its share of `disk.capacity.bytes`.
    pub total_bytes: u64,
    pub used_bytes: u64,
    pub free_bytes: u64,
}

/// Settings in order of key.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Settings {
    pub settings: Vec<Setting>,
    /// While `message.max.bytes` is above Kafka's default: what must be raised with it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub client_settings: Vec<ClientSetting>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Setting {
    pub key: String,
    /// Null if it is unset, or a secret.
    pub value: Option<String>,
    /// `default`, `startup`, or `cluster` or `node` if it was set for that at run time.
    pub source: String,
    /// Whether it can be changed at run time.
    pub changeable: bool,
    pub description: String,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SettingsChange {
    /// Null undoes an earlier change. What is left out stays as it is.
    #[serde(default, deserialize_with = "super::or_empty")]
    #[schema(value_type = Object)]
    pub config: BTreeMap<String, Option<ConfigValue>>,
}
