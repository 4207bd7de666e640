//! Consumer groups and their committed offsets, as a state machine that does no I/O.
//!
//! A [`Coordinator`] holds the groups of one partition of `__consumer_offsets`. A request and the
//! time go in; an answer and an [`Output`] come out. Its driver must:
//!
//! - append the output's records in order, and hold back every answer until all records before it
//!   are committed, since the state runs ahead of the log;
//! - drop the coordinator and load a new one when an append fails;
//! - call [`Coordinator::tick`] at [`Coordinator::next_deadline`].
//!
//! What survives a restart changes only by replaying a [`Record`], live as well as when loading.
//!
//! Start at `coordinator`. The core of a group is `members` (identity, liveness, fencing) and
//! `cursors`. Its `front` is either `classic`, where a member plans the assignment, or `assigned`,
//! where an `assignor` here does. Both assign only what `progress` finds readable.
//! [`transactions`] is a second coordinator, for transactional ids.

mod admin;
mod allowance;
mod assigned;
mod assignor;
mod classic;
mod config;
mod consumer_protocol;
mod coordinator;
mod cursors;
mod deadlines;
mod error;
mod format;
mod front;
mod group;
mod history;
mod members;
mod offsets;
mod pace;
mod pending;
mod progress;
mod protocols;
mod record;
mod report;
pub mod share;
mod steering;
pub mod transactions;
mod turn;

pub use admin::{GroupFilter, GroupKind, GroupState, GroupSummary, GroupView};
pub use allowance::Allowance;
pub use assigned::{
    AssignedMember, AssignedView, Beat, Consumer, Dialect, Entry, Pulse, Sight, Timing,
    compile_pattern,
};
pub use assignor::Assignor;
pub use classic::Joiner;
pub use config::Config;
pub use coordinator::{Coordinator, Loader};
pub use cursors::{Cursor, TopicPartition};
pub use error::GroupError;
pub use format::FormatError;
pub use history::{Instigator, MAX_REBALANCES, Rebalance, Trigger};
pub use members::{Claim, Profile};
pub use offsets::{Commit, NewCursor};
pub use pending::{Guard, PendingCursor};
pub use record::{MemberRecord, Membership, Record, partition_for};
pub use report::{Activity, ConsumerReport, GroupListing, GroupReport, Movement, TopicReport};
pub use steering::{GroupPolicy, Start};
pub use turn::{Output, Reply, Ticket};
