//! Why a connection or a call failed, in words for an operator.

use std::io;

use millrace_metadata::ClusterId;
use millrace_wire::NodeId;

#[derive(Debug, thiserror::Error)]
pub enum PeerError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it did not answer in time")]
    TimedOut,
    #[error("it does not speak Millrace's node-to-node protocol, or only over TLS")]
    Foreign,
    #[error(
        "it speaks versions {oldest} to {newest} of the node-to-node protocol, and this node none of them"
    )]
    Version { oldest: u16, newest: u16 },
    #[error("it shares no cluster.secret with this node")]
    Secret,
    #[error("TLS failed: {0}")]
    Tls(io::Error),
    #[error("its certificate's subject {0:?} is neither this node's nor in cluster.ssl.subjects")]
    NotANode(String),
    #[error("its address is not in the allow list of this port")]
    NotAllowed,
    #[error("it belongs to another cluster, {0}")]
    OtherCluster(ClusterId),
    #[error("one of the two was left out when the cluster's quorum was recovered")]
    OtherLineage,
    #[error("one of the two has not joined a cluster yet")]
    NoCluster,
    #[error("another node, or node {0} with another directory, listens there now")]
    OtherNode(NodeId),
    #[error("a message of {bytes} bytes is over the limit of {limit}")]
    TooLarge { bytes: usize, limit: usize },
    #[error("a message is malformed")]
    Malformed,
}
