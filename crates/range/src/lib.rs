//! Range topics: partitions that split and merge while every key stays in order.
//!
//! Each open partition owns a range of the key's hash. A split or a merge seals its parents and opens
//! children, which the [`Lineage`] records. Producers write to the lanes of the topic's inlet, a
//! [`Router`] for each lane moves their records into the partitions, and [`Gates`] keep a group from
//! reading a child before its ancestors. A [`Resizer`] decides when to split and merge.
//!
//! Invariants:
//!
//! - The ranges of the open partitions cover every hash once.
//! - A partition's parents have lower ids, and it gets no record until all of them are sealed.
//! - A lane's record is in exactly one partition once it lies below the lane's mark in any partition
//!   whose range holds it, and in none before.
//!
//! Nothing here does I/O or reads a clock. Start reading at `lineage.rs`, then `router.rs`.

mod gates;
mod hash;
mod lineage;
mod resizer;
mod router;
mod traffic;

pub use gates::{Gate, Gates};
pub use hash::{InvalidHash, KeyHash, KeyRange};
pub use lineage::{Lineage, Reshape, ReshapeError, Seal, State};
pub use resizer::{Cause, Limits, Overload, Resizer};
pub use router::{Parcel, Progress, Round, Router};
pub use traffic::Traffic;

/// An inlet's name is this, followed by its topic's.
pub const INLET_PREFIX: &str = "inlet.";

/// The most partitions that a range topic has, sealed ones included. Clients are told of them all.
pub const MAX_LINEAGE: usize = 30_000;

pub fn inlet_name(topic: &str) -> String {
    format!("{INLET_PREFIX}{topic}")
}
