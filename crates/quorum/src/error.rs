//! What can go wrong, in words for an operator.

use std::io;
use std::path::PathBuf;

use kafka_protocol::ResponseError;
use millrace_disk::DiskError;
use millrace_metadata::{ClusterId, DirectoryId, FormatError, Refusal};
use millrace_peer::Contact;
use millrace_settings::Address;
use millrace_wire::NodeId;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Identity(#[from] IdentityError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("the metadata quorum did not start: {0}")]
    Raft(String),
    #[error("the node could not register: {0}")]
    Registration(ProposeError),
    #[error(transparent)]
    Expelled(#[from] Expulsion),
    #[error("cannot --join {0}")]
    Unwelcome(String),
    #[error("the nodes that the settings name belong to two clusters, {0} and {1}")]
    TwoClusters(ClusterId, ClusterId),
    #[error("--recover-quorum is refused: {0}")]
    Recovery(String),
}

/// Why a node has no place in the cluster.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Expulsion {
    #[error("node.id {} is in use by the node at {}; give this node another", .0.node, .0.address)]
    IdInUse(Contact),
    #[error(
        "log.dirs belongs to cluster {ours}, but {at} to another cluster, {theirs}; \
         to join that one, start with empty directories"
    )]
    OtherCluster { ours: ClusterId, theirs: ClusterId, at: Address },
    #[error(
        "the cluster's quorum was recovered without this node. To replace this node's metadata \
         with the recovered one, start it with --join {}",
        .0.address
    )]
    LeftBehind(Contact),
    #[error("an administrator has removed this node from the cluster")]
    Removed,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum ProposeError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("the disk that holds the metadata is full; free some space or delete a topic")]
    DiskFull,
    /// The change may still take effect. The next proposal reopens the log, and settles that.
    #[error("the change could not be stored: {0}")]
    Storage(String),
    /// The change may still take effect.
    #[error("the metadata quorum did not answer in time; a majority of its voters must be up")]
    TimedOut,
    /// The change may still take effect.
    #[error("this node no longer leads the metadata quorum")]
    NotLeader,
    #[error("the node is stopping")]
    Stopped,
}

impl ProposeError {
    pub fn code(&self) -> ResponseError {
        match self {
            Self::Refused(refusal) => refusal.code(),
            Self::DiskFull | Self::Storage(_) => ResponseError::KafkaStorageError,
            Self::TimedOut => ResponseError::RequestTimedOut,
            Self::NotLeader | Self::Stopped => ResponseError::NotController,
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error(transparent)]
    Disk(#[from] DiskError),
    #[error("the disk has no room for more metadata")]
    Full,
    #[error("the metadata log is closed")]
    Closed,
    #[error("the metadata log cannot be read: {0}")]
    Format(#[from] FormatError),
    #[error(
        "the metadata in {} is damaged at byte {position}: {fault}; \
         empty the directory if other nodes have its data, or else restore it from a backup",
        file.display()
    )]
    Damaged { file: PathBuf, position: usize, fault: String },
}

impl From<StoreError> for io::Error {
    fn from(error: StoreError) -> Self {
        Self::other(error)
    }
}

/// Why a node refuses its `log.dirs`.
#[derive(Debug, thiserror::Error)]
pub enum IdentityError {
    #[error(transparent)]
    Disk(#[from] DiskError),
    #[error("log.dirs names no directory")]
    NoDirectory,
    #[error(
        "{} holds Apache Kafka's data (meta.properties). Millrace does not import those topics and \
         leaves them untouched: set log.dirs to another directory",
        .0.display()
    )]
    KafkaData(PathBuf),
    #[error("{} has format {format}, which needs a newer release of Millrace", root.display())]
    NewerFormat { root: PathBuf, format: u32 },
    #[error("{} is damaged: its line '{key}' is missing or malformed", file.display())]
    Malformed { file: PathBuf, key: &'static str },
    #[error("{} holds data but no identity file; restore that file, or empty the directory", .0.display())]
    Unidentified(PathBuf),
    #[error("{} belongs to node {found}, but node.id is {expected}", root.display())]
    OtherNode { root: PathBuf, found: NodeId, expected: NodeId },
    #[error(
        "{} belongs to cluster {found}, but the rest of log.dirs to cluster {expected}",
        root.display()
    )]
    OtherCluster { root: PathBuf, found: ClusterId, expected: ClusterId },
    #[error("{} is a copy of another directory in log.dirs", .0.display())]
    Duplicate(PathBuf),
    #[error(
        "a data directory of this node is missing from log.dirs, or is not mounted: \
         the one whose identity file says directory={0}"
    )]
    Missing(DirectoryId),
}
