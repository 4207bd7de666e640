//! The cluster and its nodes. These types are stored: see `record.rs` before changing one.

use std::fmt;

use base64::display::Base64Display;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use millrace_wire::NodeId;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// Given once, when a cluster is founded. It is shown in Kafka's notation, 22 characters of base64.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClusterId(pub Uuid);

impl fmt::Display for ClusterId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Base64Display::new(self.0.as_bytes(), &URL_SAFE_NO_PAD).fmt(f)
    }
}

/// Given to a data directory when it is first used, so a wiped one never passes for its former self.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct DirectoryId(pub Uuid);

impl fmt::Display for DirectoryId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Says which record, peer and disk formats the cluster may use. It is 0 until the cluster is founded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FeatureLevel(pub u16);

impl FeatureLevel {
    /// The highest level that this release understands.
    pub const SUPPORTED: Self = Self(1);
}

/// Counts the starts of one node, from 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Incarnation(pub u64);

/// A node as it registered at its latest start.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    pub id: NodeId,
    /// The directory that holds the node's share of the quorum.
    pub directory: DirectoryId,
    pub incarnation: Incarnation,
    /// The highest level that the node's release understands.
    pub supports: FeatureLevel,
    pub rack: Option<String>,
    pub endpoints: Vec<Endpoint>,
}

impl Node {
    /// Where clients of `listener` reach this node.
    pub fn endpoint(&self, listener: &str) -> Option<&Endpoint> {
        self.endpoints.iter().find(|endpoint| endpoint.listener == listener)
    }
}

/// The address that a node advertises for one of its listeners.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    pub listener: String,
    pub host: String,
    pub port: u16,
}
