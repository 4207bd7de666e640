//! Connectors.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use super::or_empty;

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewConnector {
    pub name: String,
    /// Such as `http-sink`.
    pub r#type: String,
    /// Its keys depend on the type. Secrets go under `credentials`.
    #[schema(value_type = Object)]
    pub config: Map<String, Value>,
    #[serde(default, deserialize_with = "or_empty")]
    #[schema(nullable)]
    pub tags: BTreeMap<String, String>,
}

/// Each sets the keys that it has, removes those that are null, and leaves the others.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ConnectorChange {
    #[serde(default, deserialize_with = "or_empty")]
    #[schema(value_type = Option<Object>)]
    pub config: Map<String, Value>,
    #[serde(default, deserialize_with = "or_empty")]
    #[schema(nullable)]
    pub tags: BTreeMap<String, Option<String>>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Promotion {
    /// Go ahead although something is left behind, or the source does not answer.
    #[serde(default)]
    pub force: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum ConnectorState {
    Running,
    Paused,
    Failed,
}

impl ConnectorState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Paused => "paused",
            Self::Failed => "failed",
        }
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Connector {
    pub name: String,
    pub r#type: String,
    /// With asterisks in place of each secret.
    #[schema(value_type = Object)]
    pub config: Map<String, Value>,
    pub tags: BTreeMap<String, String>,
    pub state: ConnectorState,
    /// What is still to be passed on. Null while that cannot be found out.
    pub lag: Option<i64>,
    /// Why it has failed or, while it runs, why it is retrying.
    pub error: Option<String>,
    /// The group in which a sink keeps its positions.
    pub group: Option<String>,
    /// The nodes that have some of its work.
    pub nodes: Vec<i32>,
    /// What was deleted from its topics before it had been delivered.
    pub expired: Vec<ExpiredOffsets>,
    /// A source's own account of its work.
    #[schema(value_type = Option<Object>)]
    pub progress: Value,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ExpiredOffsets {
    pub topic: String,
    pub partition: i32,
    pub count: i64,
    /// One above the last of them.
    pub end_offset: i64,
}

/// Connectors in order of name.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ConnectorPage {
    pub connectors: Vec<Connector>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next_page_token: Option<String>,
}
