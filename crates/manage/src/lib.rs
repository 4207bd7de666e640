//! The HTTP API: JSON under `/api/v1`, the console, and health probes.
//!
//! It runs on a thread of its own, so that it never delays Kafka traffic. A handler decodes, calls a function
//! of `Session`, which the console shares, and encodes. Every request passes the guard first, every error is a problem document, and bodies,
//! answers, scans and connections are all bounded.
//!
//! Start reading at `routes`. [`model`] is the JSON, which the command line shares.

mod backup;
mod cluster;
mod connectors;
mod console;
mod consumers;
mod diagnosis;
mod endpoints;
mod error;
mod extract;
mod groups;
mod guard;
mod health;
mod instances;
mod lag;
mod lists;
mod login;
mod message_size;
mod metrics;
pub mod model;
mod observe;
mod openapi;
mod quotas;
mod ranges;
mod read;
mod registry;
mod restore;
mod routes;
mod security;
mod server;
mod steering;
mod tags;
mod tasks;
mod time;
mod token;
mod topics;
mod write;

pub use registry::registry_routes;
pub use server::HttpServer;
