//! openraft, as this crate uses it: its types and its settings.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use millrace_metadata::{DirectoryId, Image};
use openraft::async_runtime::WatchReceiver;
use openraft::impls::leader_id_adv::LeaderId;
use openraft::type_config::alias::{SerdeInstantOf, SnapshotOf};
use openraft::{Config, EmptyNode, RaftMetrics, SnapshotPolicy};
use serde::{Deserialize, Serialize};

use crate::StartError;
use crate::machine::Machine;
use crate::member::Member;
use crate::network::Links;
use crate::store::Store;

/// A snapshot is only a clone of the image until the store next rewrites its file, so they are frequent.
const ENTRIES_PER_SNAPSHOT: u64 = 32;
/// An entry can be megabytes.
const ENTRIES_PER_MESSAGE: u64 = 8;
const HEARTBEATS_PER_TIMEOUT: u64 = 5;

openraft::declare_raft_types!(
    pub(crate) Types: D = Change, R = (), NodeId = VoterId, Node = EmptyNode
);

pub(crate) type Raft = openraft::Raft<Types, Machine>;
pub(crate) type Snapshot = SnapshotOf<Types, Image>;
pub(crate) type Metrics = RaftMetrics<Types>;

/// The id of a node's home directory. A node that lost its disk also lost its votes, and with this it
/// comes back as another voter.
pub(crate) type VoterId = u128;

pub(crate) fn voter(directory: DirectoryId) -> VoterId {
    directory.0.as_u128()
}

/// One leader's time in office. A later one is greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Term {
    number: u64,
    leader: VoterId,
}

impl From<LeaderId<u64, VoterId>> for Term {
    fn from(id: LeaderId<u64, VoterId>) -> Self {
        Self { number: id.term, leader: id.node_id }
    }
}

impl From<Term> for LeaderId<u64, VoterId> {
    fn from(term: Term) -> Self {
        Self { term: term.number, node_id: term.leader }
    }
}

/// Names one request, through all attempts to have it decided.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Ticket {
    /// Drawn at each start of a node.
    pub session: u64,
    pub sequence: u64,
}

/// The encoded records of one decision.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Change {
    pub ticket: Option<Ticket>,
    pub records: Bytes,
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes of records", self.records.len())
    }
}

pub(crate) async fn start(
    member: &Member,
    store: Store,
    machine: Machine,
) -> Result<Raft, StartError> {
    let timeout_ms = member.election_timeout().as_millis() as u64;
    let heartbeat_ms = timeout_ms / HEARTBEATS_PER_TIMEOUT;
    let config = Config {
        // `elections.rs` starts the elections, and the heartbeats once there is somebody to hear them.
        enable_elect: false,
        enable_heartbeat: false,
        enable_leader_restore: Some(false),
        enable_pre_vote: Some(true),
        heartbeat_interval: heartbeat_ms,
        // The greater one is also how long a voter stands by a leader that it has heard.
        election_timeout_min: timeout_ms - 1,
        election_timeout_max: timeout_ms,
        // A leader that is heard but hears nobody falls silent, so that it can be replaced.
        quorum_loss_probe_interval: Some(3 * timeout_ms),
        // A directory that was restored from a backup must not bring the leader down.
        allow_log_reversion: Some(true),
        backoff: Some(format!("{heartbeat_ms}ms")),
        max_payload_entries: ENTRIES_PER_MESSAGE,
        snapshot_policy: SnapshotPolicy::LogsSinceLast(ENTRIES_PER_SNAPSHOT),
        max_in_snapshot_log_to_keep: 0,
        ..Config::default()
    };
    let raft = Raft::new(member.id(), Arc::new(config), Links::new(member), store, machine).await;
    raft.map_err(|error| StartError::Raft(error.to_string()))
}

/// The time since a moment in the metrics.
pub(crate) fn age(moment: SerdeInstantOf<Types>) -> Duration {
    openraft::Instant::elapsed(&*moment)
}

pub(crate) fn metrics(raft: &Raft) -> Metrics {
    raft.metrics().borrow_watched().clone()
}
