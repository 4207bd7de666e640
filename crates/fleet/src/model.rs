//! The JSON of instances, which the API and the command line share.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Network {
    /// A private endpoint, in plain text.
    #[default]
    Vpc,
    /// Also a public one, with SASL over TLS.
    Internet,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum DiskFullPolicy {
    #[default]
    Reject,
    #[serde(alias = "delete_oldest")]
    DeleteOldest,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum InstanceState {
    #[default]
    Creating,
    /// It matches its specification, and every broker serves.
    Running,
    Changing,
    /// It had matched its specification, and a broker does not serve.
    Degraded,
    Deleting,
}

impl Network {
    pub fn name(self) -> &'static str {
        match self {
            Self::Vpc => "vpc",
            Self::Internet => "internet",
        }
    }
}

impl DiskFullPolicy {
    pub fn name(self) -> &'static str {
        match self {
            Self::Reject => "reject",
            Self::DeleteOldest => "delete-oldest",
        }
    }
}

impl InstanceState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Creating => "creating",
            Self::Running => "running",
            Self::Changing => "changing",
            Self::Degraded => "degraded",
            Self::Deleting => "deleting",
        }
    }
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewInstance {
    /// Up to 32 lower-case letters, digits and hyphens, from a letter to a letter or digit.
    pub name: String,
    /// The most that producers write, and the most that consumers read.
    pub traffic_mb_per_second: u32,
    /// Of all brokers together. By default enough for the retention at full traffic.
    pub disk_gb: Option<u32>,
    pub network: Option<Network>,
    /// Who may connect to the `vpc` endpoint. Without it, that endpoint is on loopback.
    pub vpc_cidr: Option<String>,
    /// The name that clients of the `internet` endpoint use.
    pub domain: Option<String>,
    /// 24 to 480; by default 72.
    pub retention_hours: Option<u32>,
    /// 1 to 10; by default 1.
    pub max_message_mb: Option<u32>,
    pub disk_full_policy: Option<DiskFullPolicy>,
    /// By default the fleet's own.
    pub version: Option<String>,
    pub tags: Option<BTreeMap<String, String>>,
}

/// What is left out stays as it is.
#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct InstanceChange {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub traffic_mb_per_second: Option<u32>,
    /// Null lets it follow the traffic again.
    #[serde(default, deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<u32>)]
    pub disk_gb: Option<Option<u32>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network: Option<Network>,
    /// Null removes it.
    #[serde(default, deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub vpc_cidr: Option<Option<String>>,
    /// Null removes it.
    #[serde(default, deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub domain: Option<Option<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retention_hours: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_message_mb: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disk_full_policy: Option<DiskFullPolicy>,
    /// Starts an update.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// Null removes a tag.
    #[schema(value_type = Option<Object>)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tags: Option<BTreeMap<String, Option<String>>>,
}

impl InstanceChange {
    /// For the audit log.
    pub(crate) fn summary(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }
}

/// Tells null from a field that is left out.
fn given<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<Option<T>, D::Error> {
    T::deserialize(from).map(Some)
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct InstanceUpgrade {
    /// It must be true, since the instance can then never go back to an older version.
    pub confirm: Option<bool>,
}

/// Each is a client's `bootstrap.servers`, and null until the instance has first served.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Endpoints {
    pub vpc: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub internet: Option<String>,
}

/// An update that was rolled back.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct FailedUpdate {
    pub version: String,
    pub reason: String,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Instance {
    pub name: String,
    pub traffic_mb_per_second: u32,
    pub disk_gb: u32,
    /// False while `disk_gb` follows the traffic.
    pub disk_is_fixed: bool,
    pub network: Network,
    pub vpc_cidr: Option<String>,
    pub domain: Option<String>,
    pub retention_hours: u32,
    pub max_message_mb: u32,
    pub disk_full_policy: DiskFullPolicy,
    pub version: String,
    pub tags: BTreeMap<String, String>,
    pub state: InstanceState,
    /// What the fleet is doing or waiting for.
    pub activity: Option<String>,
    /// What keeps going wrong. The fleet tries again by itself.
    pub error: Option<String>,
    /// It stays until the next update.
    pub failed_update: Option<FailedUpdate>,
    pub brokers: u16,
    pub broker_memory_bytes: u64,
    pub broker_disk_bytes: u64,
    pub endpoints: Endpoints,
    /// What clients of the `internet` endpoint trust, as PEM.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca_certificate: Option<String>,
    pub feature_level: Option<u16>,
    /// Whether its version supports a higher feature level, which a major upgrade would raise it to.
    pub major_upgrade_available: bool,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct InstancePage {
    pub instances: Vec<Instance>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next_page_token: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Versions {
    /// The first is the fleet's own, and the default. A node without `--fleet` has none.
    pub versions: Vec<String>,
}
