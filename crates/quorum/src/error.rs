//! What can go wrong, in words for an operator.

use std::io;
use std::path::PathBuf;

use kafka_protocol::ResponseError;
use millrace_disk::DiskError;
use millrace_metadata::{ClusterId, DirectoryId, Refusal};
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
    #[error("the node is stopping")]
    Stopped,
}

impl ProposeError {
    pub fn code(&self) -> ResponseError {
        match self {
            Self::Refused(refusal) => refusal.code(),
            Self::DiskFull | Self::Storage(_) => ResponseError::KafkaStorageError,
            Self::Stopped => ResponseError::NotController,
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error(transparent)]
    Disk(#[from] DiskError),
    #[error("the disk has no room for more metadata")]
    Full,
    #[error(
        "the metadata in {} is damaged at byte {position}: {fault}; restore the directory from a backup",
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
