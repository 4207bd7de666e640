//! Connectors: topics to and from other systems.
//!
//! A type of connector is a [`Sink`] or a [`Source`], and a row in `kinds.rs`. Everything else is the
//! runtime, which all types share. A message is delivered, filtered out, stored as a dead letter or
//! reported as expired before a position passes it.
//!
//! Start reading at `sink.rs`, then `runtime/lane.rs`.

mod config;
mod context;
mod dead_letters;
mod elasticsearch;
mod failure;
mod filter;
mod health;
mod http;
mod kafka;
mod kinds;
mod message;
mod object;
mod operations;
mod postgres;
mod retry;
mod rights;
mod runtime;
mod secrets;
mod sink;
mod source;
mod status;
mod store;
mod web;

pub use config::{Config, Keys};
pub use context::{Context, Reserved};
pub use failure::{Failure, with_causes};
pub use health::{Condition, Health};
pub use kinds::{KINDS, Kind, Plan};
pub use message::{HeaderJson, Message, MessageJson, Payload};
pub use object::reader::{READ_OBJECT, read_object};
pub use operations::Connectors;
pub use runtime::Runtime;
pub use secrets::shown;
pub use sink::{Partition, Sink, WriteError, Writer};
pub use source::{Progress, Source};
pub use status::Status;
pub use store::{Expired, State};
