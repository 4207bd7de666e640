use std::path::PathBuf;
use std::time::Duration;

use millrace_disk::DiskError;
use millrace_wire::Offset;
use serde::{Deserialize, Serialize};

/// Why a whole data directory is out of service.
#[derive(Clone, Debug, thiserror::Error)]
pub enum LogError {
    #[error(transparent)]
    Disk(#[from] DiskError),
    #[error("the disk under {} has not answered for {waited:?}", root.display())]
    Stalled { root: PathBuf, waited: Duration },
    #[error("both copies of the catalog in {} are damaged or missing; restore the directory from a backup", .0.display())]
    CatalogLost(PathBuf),
    #[error("the log is closed")]
    Closed,
}

/// Stored bytes that are not what was written.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{file} is damaged at byte {position}, where offset {offset} should be")]
pub struct Damage {
    pub file: String,
    pub position: u64,
    pub offset: Offset,
}

/// Why a batch was not appended. It never will be.
#[derive(Clone, Debug, thiserror::Error)]
pub enum AppendError {
    #[error("the partition is not stored here")]
    UnknownPartition,
    #[error("the disk is full")]
    Full,
    #[error("expected sequence {expected}, but got {got}")]
    OutOfOrder { expected: i32, got: i32 },
    #[error("producer epoch {got} is older than {current}")]
    Fenced { current: i16, got: i16 },
    #[error("coordinator epoch {got} is older than {current}")]
    FencedCoordinator { current: i32, got: i32 },
    #[error("the partition is not part of an open transaction of this producer")]
    NotInTransaction,
    #[error("the producer has a transaction open, and this batch is not transactional")]
    TransactionOpen,
    #[error("too many transactions are open")]
    TooManyTransactions,
    #[error("the leader's batch does not continue this replica, which ends at {end}")]
    Misplaced { end: Offset },
    #[error(transparent)]
    Damaged(Damage),
    #[error(transparent)]
    Log(#[from] LogError),
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum ReadError {
    #[error("the partition is not stored here")]
    UnknownPartition,
    #[error("the offset is outside {start} to {end}")]
    OutOfRange { start: Offset, end: Offset },
    #[error(transparent)]
    Damaged(#[from] Damage),
    #[error(transparent)]
    Log(#[from] LogError),
}

impl From<DiskError> for ReadError {
    fn from(error: DiskError) -> Self {
        Self::Log(error.into())
    }
}
