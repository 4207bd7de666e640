//! One data directory's partitions on disk.
//!
//! A partition is a stream of bytes, cut into segment files. Appended batches wait in memory, in the
//! partition's *tail*, and pass three stages:
//!
//! 1. A commit round puts the pending bytes of all partitions into the **journal**, with one write
//!    and one sync (`commit`). A large run goes straight to its segment instead.
//! 2. A **sweep** writes journalled bytes to their segments, in large writes (`sweep`).
//! 3. A **checkpoint** syncs the segments and records the partitions' state in the catalog. Only then
//!    is the journal recycled (`checkpoint`).
//!
//! Invariants:
//!
//! - The catalog, the segments that it names and the journal rounds after it hold every synced byte.
//! - A segment block that holds acknowledged bytes is written again only while all of those bytes
//!   are also in synced journal rounds that recovery would replay.
//! - After a failed or stalled write nothing more is written. The owner opens the log anew.
//!
//! The log owns no thread. Its owner polls [`Log::run_commits`] and [`Log::run_upkeep`].
//! Start reading at `append`, then `commit`. What only a follower does is in `follow` and `cut`,
//! and the repair of damage in `mend`.

mod admission;
mod append;
mod catalog;
mod checkpoint;
mod commit;
mod compaction;
mod config;
mod cut;
mod epochs;
mod error;
mod extension;
mod follow;
mod index;
mod journal;
mod lifecycle;
mod loan;
mod log;
mod marks;
mod mend;
mod overlay;
mod partition;
mod producers;
mod read;
mod recovery;
mod replay;
mod retention;
mod round_plan;
mod salvage;
mod segment;
mod segment_reader;
mod space;
mod standing;
mod sweep;
mod table;
mod tail;
mod tiered;
mod time_lookup;
mod timeline;
mod transactions;
mod transfer;

pub use admission::{Guard, ProducerState};
pub use append::{Append, Appended};
pub use config::{Clock, Compaction, FullPolicy, Limits, LogConfig, Options};
pub use error::{AppendError, Damage, LogError, ReadError};
pub use follow::{Age, Snapshot};
pub use loan::{Loan, Want};
pub use log::{Extent, Log, Progress, Replicas};
pub use mend::Mended;
pub use read::{FileRange, Read, Stored};
pub use recovery::Recovered;
pub use tiered::Portion;
pub use time_lookup::Found;
pub use transactions::{Aborted, Aborts, Isolation, OpenTransaction, Visible};
pub use transfer::{Transfer, TransferError, Transit};
