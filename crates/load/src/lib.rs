//! A load generator for any Kafka-compatible cluster: `millrace bench`.
//!
//! It must cost far less than the broker that it measures, so it is one thread over non-blocking
//! sockets. Batches are built once and only their headers change; answers are walked where they were
//! read, and no record is decoded.
//!
//! A record counts only once it was acknowledged and fetched back intact at the acknowledged offset.
//! Nothing is retried: any error, gap or repeat fails the run. Start reading at [`Load`].
//! Only [`Topic::longest_stall`], which times a failover, retries and follows leaders. [`TransactionLoad`]
//! is a load of its own.

mod alarm;
mod args;
mod broker;
mod command;
mod consumer;
mod error;
mod fetched;
mod lanes;
mod ledger;
mod link;
mod load;
mod payload;
mod plan;
mod probe;
mod producer;
mod replay;
mod report;
mod round;
mod security;
mod stall;
mod topic;
mod transactions;

pub use args::{Args, seconds, setting, size};
pub use broker::VERSIONS;
pub use command::{catch_first_interrupt, run};
pub use error::{LoadError, Violation};
pub use link::{Link, READ_BYTES};
pub use load::Load;
pub use payload::write_event;
pub use plan::{Compression, Limits, Plan, Shape, Workload};
pub use probe::{Unusable, probe};
pub use replay::Replay;
pub use report::{Latency, Progress, Report};
pub use security::Security;
pub use topic::Topic;
pub use transactions::{TransactionLoad, TransactionReport};
