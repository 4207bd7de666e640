//! What the two ends of a connection tell each other. See `handshake.rs` before changing a type.

use std::fmt;

use millrace_metadata::{ClusterId, DirectoryId, Node};
use millrace_settings::Address;
use millrace_wire::NodeId;
use serde::{Deserialize, Serialize};

/// What a connection is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Service {
    /// Finding and entering a cluster. The only service for a node that has none yet, or another.
    Admission,
    /// Raft's votes, entries and snapshots.
    Quorum,
    /// Requests for the controller, on their way to the quorum's leader.
    Proposals,
    Heartbeats,
    Replication,
    /// Operations that one node does for another.
    Operations,
    /// Batches that one replica lends another, in place of damaged ones.
    Mending,
    /// Asking the quorum's leader how far each member has come.
    Census,
}

impl Service {
    pub(crate) const ALL: [Self; 8] = [
        Self::Admission,
        Self::Quorum,
        Self::Proposals,
        Self::Heartbeats,
        Self::Replication,
        Self::Operations,
        Self::Mending,
        Self::Census,
    ];
}

/// A node, and where it listens.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Contact {
    pub node: NodeId,
    /// The node's home directory, which tells a wiped node from its former self.
    pub directory: DirectoryId,
    pub address: Address,
}

impl From<&Node> for Contact {
    fn from(node: &Node) -> Self {
        Self { node: node.id, directory: node.directory, address: node.address.clone() }
    }
}

impl fmt::Display for Contact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "node {} at {}", self.node, self.address)
    }
}

/// Tells apart the quorums that a cluster has had. Each recovery of a lost quorum begins a later one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Lineage {
    pub recoveries: u32,
    /// The directory that it was recovered from, so that two recoveries at once differ too.
    pub survivor: DirectoryId,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cluster {
    pub id: ClusterId,
    pub lineage: Lineage,
}

/// Who a node is, once its directories belong to a cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub cluster: Cluster,
    pub contact: Contact,
}
