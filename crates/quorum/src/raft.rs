//! openraft, as this crate uses it: its types, its settings, and a start that waits for no timer.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::{fmt, io};

use bytes::Bytes;
use millrace_metadata::{DirectoryId, Image};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{SnapshotOf, VoteOf};
use openraft::{Config, EmptyNode, RaftMetrics, RaftNetworkFactory, RaftNetworkV2, SnapshotPolicy};
use serde::{Deserialize, Serialize};

use crate::StartError;
use crate::machine::Machine;
use crate::store::Store;

/// A snapshot is only a clone of the image until the store next rewrites its file, so they are frequent.
const ENTRIES_PER_SNAPSHOT: u64 = 32;

openraft::declare_raft_types!(
    pub(crate) Types: D = Change, R = (), NodeId = VoterId, Node = EmptyNode
);

pub(crate) type Raft = openraft::Raft<Types, Machine>;
pub(crate) type Snapshot = SnapshotOf<Types, Image>;

/// The id of a node's home directory. A node that lost its disk also lost its votes, and with this it
/// comes back as another voter.
pub(crate) type VoterId = u128;

/// The encoded records of one decision.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Change(pub Bytes);

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes of records", self.0.len())
    }
}

/// Returns once this node leads and has applied its whole log.
pub(crate) async fn start(
    directory: DirectoryId,
    store: Store,
    machine: Machine,
) -> Result<Raft, StartError> {
    let config = Config {
        enable_pre_vote: Some(true),
        // A sole voter has nobody to reassure, so it sets no timer, and `lead` starts its election.
        enable_heartbeat: false,
        enable_elect: false,
        enable_leader_restore: Some(false),
        snapshot_policy: SnapshotPolicy::LogsSinceLast(ENTRIES_PER_SNAPSHOT),
        max_in_snapshot_log_to_keep: 0,
        ..Config::default()
    };
    let id = directory.0.as_u128();
    let raft = Raft::new(id, Arc::new(config), NoPeers, store, machine).await.map_err(failed)?;
    if let Err(error) = lead(&raft, id).await {
        stop(&raft).await;
        return Err(error);
    }
    Ok(raft)
}

async fn lead(raft: &Raft, id: VoterId) -> Result<(), StartError> {
    if !raft.is_initialized().await.map_err(failed)? {
        raft.initialize(BTreeSet::from([id])).await.map_err(failed)?;
    }
    raft.trigger().elect(false).await.map_err(failed)?;
    // A leader's first entry follows all that came before it.
    let settled = |metrics: &RaftMetrics<Types>| {
        let caught_up =
            metrics.last_applied.is_some_and(|id| id.leader_id.term == metrics.current_term);
        metrics.running_state.is_err() || metrics.state.is_leader() && caught_up
    };
    let metrics = raft.wait(None).metrics(settled, "leading").await.map_err(failed)?;
    metrics.running_state.map_err(failed)
}

pub(crate) async fn stop(raft: &Raft) {
    if let Err(error) = raft.shutdown().await {
        tracing::warn!(%error, "the metadata quorum did not stop cleanly");
    }
}

fn failed(error: impl fmt::Display) -> StartError {
    StartError::Raft(error.to_string())
}

/// The network of a sole voter, which never calls it.
struct NoPeers;

fn no_route<T, E: From<Unreachable<Types>>>() -> Result<T, E> {
    Err(Unreachable::new(&io::Error::other("this node has no peers")).into())
}

impl RaftNetworkFactory<Types> for NoPeers {
    type Network = Self;

    async fn new_client(&mut self, _: VoterId, _: &EmptyNode) -> Self {
        Self
    }
}

impl RaftNetworkV2<Types> for NoPeers {
    type SnapshotData = Image;

    async fn append_entries(
        &mut self,
        _: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        no_route()
    }

    async fn vote(
        &mut self,
        _: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        no_route()
    }

    /// The provided method would grant every pre-vote.
    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        option: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.vote(request, option).await
    }

    async fn full_snapshot(
        &mut self,
        _: VoteOf<Types>,
        _: Snapshot,
        _: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        no_route()
    }
}
