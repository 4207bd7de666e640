//! The cluster and its nodes. These types are stored: see `record.rs` before changing one.

use std::fmt;
use std::sync::Arc;

use base64::display::Base64Display;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use millrace_settings::{Address, Roles};
use millrace_wire::NodeId;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::Request;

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
    pub const SUPPORTED: Self = Self(3);
}

/// What has settings that change at run time, beside a topic.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Scope {
    /// Every node, where its own scope does not say otherwise.
    Cluster,
    Node(NodeId),
    Group(Arc<str>),
}

/// Counts the starts of one node, from above those of every node that was removed.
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
    /// Where other nodes reach it.
    pub address: Address,
    pub roles: Roles,
    pub state: NodeState,
    pub policy: Policy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NodeState {
    /// It is starting, has stopped, or does not answer. It leads nothing and is in no ISR.
    Fenced,
    Active,
    /// It still answers, but keeps only the partitions that no other node can take.
    Stopping,
}

/// The node settings that the controller's decisions depend on.
///
/// Nodes may disagree, as they do during a rolling change. The cluster then takes the safest value
/// of each: see [`Image::policy`](crate::Image::policy).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Policy {
    /// The default of `min.insync.replicas`. `None` means 2, and 1 below three replicas.
    pub min_in_sync: Option<u16>,
    /// The default of `unclean.leader.election.enable`.
    pub unclean_election: bool,
    /// Internal topics gain replicas up to this number, as nodes join.
    pub internal_replicas: u16,
}

impl Policy {
    pub(crate) const MIN_IN_SYNC_KEY: &str = "min.insync.replicas";
    pub(crate) const UNCLEAN_KEY: &str = "unclean.leader.election.enable";

    /// With the values that `changed` has for these keys.
    pub(crate) fn under<'a>(self, changed: impl Fn(&str) -> Option<&'a str>) -> Self {
        let minimum = changed(Self::MIN_IN_SYNC_KEY).map(|it| it.parse().unwrap_or(u16::MAX));
        let unclean = changed(Self::UNCLEAN_KEY).map(|it| it.eq_ignore_ascii_case("true"));
        Self {
            min_in_sync: minimum.or(self.min_in_sync),
            unclean_election: unclean.unwrap_or(self.unclean_election),
            ..self
        }
    }

    pub(crate) fn safest(self, other: Self) -> Self {
        Self {
            min_in_sync: self.min_in_sync.max(other.min_in_sync),
            unclean_election: self.unclean_election && other.unclean_election,
            internal_replicas: self.internal_replicas.max(other.internal_replicas),
        }
    }
}

impl Node {
    /// What it sends once it can serve.
    pub fn activation(&self, policy: Policy) -> Request {
        Request::Activate { node: self.id, incarnation: self.incarnation, policy }
    }

    pub fn is_active(&self) -> bool {
        self.state == NodeState::Active
    }

    pub fn is_alive(&self) -> bool {
        self.state != NodeState::Fenced
    }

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
