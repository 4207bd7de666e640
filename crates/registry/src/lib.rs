//! The schema registry: subjects, their versions, and the schemas that messages name by id.
//!
//! Its state is the rows of the broker's table of schemas (`catalog`). A change is a pure function
//! of those rows (`changes`), and commits only if they are still the newest, so an id is given once
//! and any node may answer. `format` knows the three schema languages, and never opens a file or URL.
//!
//! Start reading at `registry.rs` for what changes, and at `view.rs` for what reads.

mod catalog;
mod changes;
mod decoding;
mod error;
mod format;
mod model;
mod registry;
mod view;

pub use decoding::{Decoded, schema_id};
pub use error::Error;
pub use format::{Parsed, Source};
pub use model::{
    Config, Level, Mode, Proposal, Reference, Schema, SchemaType, SchemaVersion, Showing, Which,
    is_blank,
};
pub use registry::Registry;
pub use view::View;
