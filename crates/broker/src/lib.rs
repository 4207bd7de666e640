//! A running node.
//!
//! [`Broker`] has the operations: each exists once, takes its [`Caller`], and serves the Kafka
//! handlers in `api` and the HTTP API alike. [`Node`] puts threads and listeners around a broker.
//!
//! A Produce request is read (`net`), checked and appended (`append`) on one thread. The log tells
//! `partitions` when it is on disk, which wakes exactly the requests that wait for it.
//!
//! Start reading at `broker.rs`, then `net/connection.rs`.

mod api;
mod append;
mod audit;
mod broker;
mod cloud;
mod configs;
mod directories;
mod enlisting;
mod error;
mod fault;
mod features;
mod fetch;
mod forward;
mod groups;
mod inventory;
mod liveness;
mod markers;
mod net;
mod node;
mod observe;
mod partitions;
mod placement;
mod producer_ids;
mod quotas;
mod range;
mod read;
mod reconcile;
mod redirect;
mod relocation;
mod replication;
mod security;
mod shards;
mod share;
mod stand_in;
mod tables;
mod tags;
mod tasks;
mod topics;
mod transactions;

pub use append::Writable;
pub use audit::{AuditEvent, AuditPage, AuditPosition, Change, Underway};
pub use broker::{Broker, Caller, Platform};
pub use cloud::{OpenStore, open_stores};
pub use enlisting::Enlistment;
pub use error::{Error, StartError};
pub use fault::{Fault, FaultKind};
pub use forward::{DiskReport, Extent, Page, SettingReport, Stretch};
pub use groups::{FetchedOffset, FetchedTopic, OffsetQuery, OffsetToCommit, Transaction};
pub use inventory::{DirectoryContents, DirectoryReport};
pub use liveness::{Unready, Unsafe};
pub use millrace_balance::Burden;
pub use millrace_log::{Clock, Found, Isolation};
pub use millrace_replica::Acks;
pub use node::Node;
pub use observe::{
    Backlog, Busiest, BusyClient, BusyKey, Certificate, Client, DirectoryStats, Focus, GroupStats,
    HISTORY_MINUTES, Lag, Moment, NodeReport, NodeStats, Overview, PartitionStats, Rates,
    ReplicaStats, Risk, RiskKind, Scrape, Severity, Timeline, TopicStats, Traffic, Whose, Writer,
};
pub use partitions::{Receipt, TopicKey};
pub use quotas::{Flow, Paced};
pub use range::{Preview, Routing};
pub use read::{Offsets, Position, Records};
pub use security::{Explanation, is_sink_group, sink_group};
pub use share::{
    Delivery, ShareAnswer, ShareFetch, ShareOffset, ShareQuery, ShareRequest, ShareTopic, Tether,
};
pub use tables::{RowEdit, Rows, Table};
pub use topics::TopicResult;
