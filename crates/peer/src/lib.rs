//! The node-to-node port: who is at the other end of a connection, and what the connection is for.
//!
//! Each [`Service`] gets connections of its own, so nothing urgent queues behind data. A connection
//! reaches its service only after both ends have proved that they share a secret or hold a node's
//! certificate, and, for every
//! service but [`Service::Admission`], that they belong to the same cluster.
//!
//! Start reading at [`Peers`], then `handshake.rs`. All sockets come from a [`Network`].

mod calls;
mod error;
mod frame;
mod handshake;
mod identity;
mod network;
mod peers;
mod secure;

pub use calls::{Client, serve};
pub use error::PeerError;
pub use frame::{MAX_MESSAGE_BYTES, receive, send};
pub use identity::{Cluster, Contact, Identity, Lineage, Service};
pub use network::{Duplex, Listener, Network, NoNetwork, Stream, Tcp};
pub use peers::{Incoming, Peers};
