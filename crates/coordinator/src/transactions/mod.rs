//! Transactional ids and their transactions, as a state machine that does no I/O.
//!
//! A [`Coordinator`] holds the ids of one partition of `__transaction_state`, and is driven like the
//! group coordinator. A transaction is decided by the record that prepares its end. Once that is
//! committed the driver carries out its [`Ending`], a marker in each of its partitions, and only then
//! may the next transaction begin. So every partition that can hold an open transaction is named in
//! the log, and whoever loads the log can end it.
//!
//! Kafka has two protocols. In the second (KIP-890) each end raises the producer's epoch, so that a
//! late request cannot pass for one of the next transaction.
//!
//! Start at `entry`, which is what is stored, and then `requests`.

mod admin;
mod coordinator;
mod entry;
mod error;
mod fate;
mod format;
mod requests;

pub use admin::{Filter, Summary};
pub use coordinator::{Config, Coordinator, Ending, Loader, Output};
pub use entry::{Entry, Partition, Producer, Record, State};
pub use error::TransactionError;
pub use fate::Fate;
pub use requests::{End, Init};
