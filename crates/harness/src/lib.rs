//! Starts real brokers for tests and benchmarks, and talks to them.
//!
//! [`Node`] is a Millrace process and [`Kafka`] an Apache Kafka one. Each has its own loopback ports
//! and temporary directory, dies with its owner however the owner ends, and shows its log when a test
//! fails. [`Client`] sends exactly the requests that it is given. A [`Cluster`] is several of either
//! kind, and a `Network` gives each node a namespace, with links that can be cut.
//!
//! Whatever goes wrong here fails the test, so functions panic instead of returning errors.

pub mod acls;
mod authority;
mod client;
mod cluster;
mod fleet;
mod host;
mod issuer;
mod kafka;
pub mod login;
#[cfg(target_os = "linux")]
mod network;
mod node;
mod peers;
mod port;
mod process;
mod program;
pub mod requests;
mod seaweed;
mod server;
mod sharer;
mod shortcuts;
mod transactions;
mod wait;

pub use authority::{Authority, Credential};
pub use client::{Client, request_frame, text};
pub use cluster::{BRISK, Cluster, PATIENT, UPHEAVALS};
pub use fleet::Fleet;
pub use host::Host;
pub use issuer::Issuer;
pub use kafka::Kafka;
#[cfg(target_os = "linux")]
pub use network::Network;
pub use node::Node;
pub use peers::{
    client_source, go_client, installed, java_app, kafka_classpath, peers_dir, python_client,
};
pub use port::Port;
pub use process::Process;
pub use program::Program;
pub use requests::Topic;
pub use seaweed::Seaweed;
pub use server::Server;
pub use sharer::{Got, Said, Sharer};
pub use shortcuts::{Message, batch_of, now};
pub use transactions::{Transactor, unpack_committed};
pub use wait::{PATIENCE, wait_for, wait_for_some};

/// Among a server's settings, the key of listeners that it has beside its usual ones.
pub const MORE_LISTENERS: &str = "+listeners";
