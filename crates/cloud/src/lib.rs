//! The second tier of a partition: its older messages, in an object store.

mod open;

pub use open::{Access, Keys, Location, OpenError, open};
