//! The HTTP API: JSON under `/api/v1`, and health probes.
//!
//! It runs on a thread of its own, so that it never delays Kafka traffic. A handler decodes, calls the broker's
//! operations and encodes. Every request passes the guard first, every error is a problem document, and bodies,
//! answers, scans and connections are all bounded.
//!
//! Start reading at `routes`. [`model`] is the JSON, which the command line shares.

mod cluster;
mod consumers;
mod error;
mod extract;
mod groups;
mod guard;
mod lag;
pub mod model;
mod openapi;
mod quotas;
mod ranges;
mod read;
mod routes;
mod server;
mod topics;
mod write;

pub use server::HttpServer;
