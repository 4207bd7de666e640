//! The second tier of a partition: its older messages, in an object store.
//!
//! ```text
//! tier.start          log's start        tier.end          stable offset
//!     |--- in the store ---|--- in both ---|--- only in the log ---|- - -
//! ```
//!
//! The quorum holds a partition's [`Tier`](millrace_metadata::Tier), which names one *manifest*. That lists
//! the *segments*: the newest itself, the older through *pages*. Only the leader changes any of it.
//!
//! Invariants:
//!
//! 1. **No gap.** The recorded manifest's segments cover `tier.start..tier.end`, and no replica's log starts
//!    above `tier.end`. So a leader stores segments, then their manifest, then records it, and only then may a
//!    local copy go. Deleting records raises `tier.start` in the quorum first.
//! 2. **Only decided messages are uploaded**: those below the stable offset, with the aborted transactions
//!    among them. So every manifest, recorded or not, tells the truth.
//! 3. **An object is written once.** Its name has the leader epoch and a number that the epoch's one
//!    process never repeats. A manifest is recorded only in its own epoch, in place of the one it grew from.
//! 4. **An object is deleted only when no recorded manifest lists it or ever can.** A leader with no change
//!    under way may delete what its manifest lacks, up to its own epoch: a later leader's manifests list only
//!    what that one does, and objects of later epochs.
//! 5. **An uploaded offset is never given again.** A leader whose log lacks `tier.end` starts afresh there.
//! 6. **What is missing or damaged is an error**, never an empty answer. Every byte is under a checksum.
//!
//! This crate knows the objects. When to write them is in `broker`'s `cloud`.
//! Start reading at `manifest.rs`, then `shelf.rs` and `reading.rs`.

mod cache;
mod directory;
mod manifest;
mod open;
mod reading;
mod restore;
mod segment;
mod shelf;
mod store;
#[cfg(test)]
mod tests;

pub use cache::Cache;
pub use manifest::{Manifest, Retention, Span};
pub use open::{Access, Keys, Location, OpenError, open, open_bucket};
pub use reading::Archive;
pub use restore::{Backup, Holding, topic_ids};
pub use segment::SegmentBuilder;
pub use shelf::{Shelf, topic_folder};
pub use store::{CloudError, Pending, Store};
