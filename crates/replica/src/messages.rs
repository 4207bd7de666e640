//! What a leader and a follower say about one partition.
//!
//! ```text
//! leader                      follower
//!   Open              ──▶
//!                     ◀──     Position
//!   Cut or Install    ──▶                  while the logs differ
//!                     ◀──     Position
//!   Append, Append, … ──▶
//!                     ◀──     Confirm, …
//! ```
//!
//! The link keeps them in order. When it breaks, the leader starts again with `Open`.

use millrace_wire::{LeaderEpoch, Offset};
use serde::{Deserialize, Serialize};

/// Names one exchange, from its `Open` on. A message of any other is ignored, so a confirmation
/// never counts for records that were since cut and replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stream {
    pub epoch: LeaderEpoch,
    pub generation: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Push {
    Open,
    /// In the leader's log, the newest epoch up to the follower's last is `epoch`, and ends at `end`.
    Cut {
        epoch: LeaderEpoch,
        end: Offset,
    },
    /// Start afresh, from the snapshot that comes with this.
    Install,
    /// The batches that come with this, if any, follow the end `from`.
    Append {
        from: Offset,
        marks: Marks,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reply {
    Position {
        end: Offset,
        last_epoch: Option<LeaderEpoch>,
        stored: Stored,
    },
    /// In place of a position: nothing of its log can be kept.
    Blank,
    /// It covers all before it.
    Confirm(Stored),
    /// It could not store a batch, and takes no more in this stream. In a stream of a later epoch,
    /// it says that the leader was replaced.
    Refused,
}

/// What followers learn from their leader.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marks {
    pub start: Offset,
    pub high_watermark: Offset,
    /// Every replica has compacted up to here.
    pub compacted: Offset,
}

/// How far one replica's disk has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stored {
    pub start: Offset,
    /// The operating system has every record below this.
    pub written: Offset,
    pub synced: Offset,
    pub compacted: Offset,
}

impl Stored {
    pub(crate) fn confirmed(&self, needs_sync: bool) -> Offset {
        if needs_sync { self.synced } else { self.written }
    }
}
