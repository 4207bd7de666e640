//! The journal: a redo log of segment bytes, for all partitions at once.
//!
//! It knows nothing of batches. Each entry says "these bytes belong at this position of this
//! segment", so replaying one twice is harmless.

mod copy;
mod inventory;
mod ring;
mod round;
mod scan;

pub(crate) use copy::copies;
pub(crate) use inventory::Inventory;
pub(crate) use ring::{JOURNAL, Place, Ring, files};
pub(crate) use round::{Draft, Entry, Payload};
pub(crate) use scan::{Scanned, scan};
