//! The broker's shared state, its start and its stop.

use std::net::IpAddr;
use std::sync::{Arc, Weak};

use crate::security::CompiledPolicies;
use foldhash::HashMap;
use millrace_access::Principal;
use millrace_budget::Budget;
use millrace_coordinator::{Coordinator, transactions};
use millrace_disk::Disk;
use millrace_log::Clock;
use millrace_metadata::{Endpoint, Image, Request, Response};
use millrace_peer::{Network, Peers};
use millrace_quorum::{Applicant, Expulsion, ProposeError, Quorum};
use millrace_settings::{Address, Settings};
use millrace_tls::{CertificateStatus, Certificates};
use millrace_wire::{NodeId, PartitionId, Timestamp};
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use crate::StartError;
use crate::audit::Audit;
use crate::directories::Directories;
use crate::fetch::Sessions;
use crate::forward::{Links, Trunks};
use crate::groups::Groups;
use crate::liveness::Liveness;
use crate::partitions::Partitions;
use crate::producer_ids::ProducerIds;
use crate::range::Ranges;
use crate::reconcile::Reconciler;
use crate::relocation::Relocations;
use crate::shards;
use crate::share::Shares;
use crate::transactions::Transactions;

/// Who asks for an operation.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Caller {
    pub host: IpAddr,
    /// The listener by which it came, whose addresses it is given.
    pub listener: Arc<str>,
    /// It does not travel: the node that takes a request authorizes it before forwarding it.
    #[serde(skip)]
    pub principal: Principal,
}

/// What a broker runs on. A simulation passes its own.
pub struct Platform {
    /// One for each of `log.dirs`, with the size of its file system.
    pub disks: Vec<(Arc<dyn Disk>, u64)>,
    pub network: Arc<dyn Network>,
    pub clock: Clock,
    /// Must differ from start to start.
    pub random: StdRng,
    /// Where commit rounds are driven: beside the connections that wait for them.
    pub commit_runtimes: Vec<Handle>,
    /// Where sweeps, checkpoints and compaction run.
    pub upkeep_runtime: Handle,
    /// Where the quorum and the heartbeats run, so that no other work delays them.
    pub urgent_runtime: Handle,
    /// Where uploads and deletions in the object store run.
    pub cloud_runtime: Handle,
    /// Where the downloads for cold reads run. They take no lock that a write needs.
    pub download_runtime: Handle,
    pub open_store: crate::OpenStore,
}

pub struct Broker {
    settings: Settings,
    clock: Clock,
    random: Mutex<StdRng>,
    pub(crate) budget: Budget,
    pub(crate) peers: Peers,
    /// Those of every port that has TLS.
    certificates: Mutex<Vec<Arc<Certificates>>>,
    pub(crate) quorum: Quorum,
    pub(crate) liveness: Liveness,
    pub(crate) links: Links,
    pub(crate) trunks: Trunks,
    pub(crate) reconciler: Reconciler,
    pub(crate) directories: Directories,
    pub(crate) relocations: Relocations,
    pub(crate) partitions: Partitions,
    pub(crate) producer_ids: ProducerIds,
    pub(crate) ranges: Ranges,
    pub(crate) cloud: crate::cloud::Cloud,
    pub(crate) sessions: Sessions,
    pub(crate) groups: Groups,
    pub(crate) transactions: Transactions,
    pub(crate) shares: Shares,
    pub(crate) audit: Audit,
    pub(crate) tables: crate::tables::Tables,
    pub(crate) policies: CompiledPolicies,
    pub(crate) limits: crate::quotas::Limits,
    pub(crate) observer: crate::observe::Observer,
    pub(crate) enforcer: crate::security::Enforcer,
    pub(crate) logins: crate::security::Logins,
    /// Batches that are being checked off the network threads.
    pub(crate) heavy_checks: Arc<Semaphore>,
    /// The share of `budget` that requests with very many elements may take together.
    pub(crate) wide_requests: Budget,
    /// The last fault that was logged for reading each partition.
    pub(crate) read_faults: Mutex<HashMap<PartitionId, String>>,
    this: Weak<Self>,
    runtime: Handle,
    urgent_runtime: Handle,
    tasks: TaskTracker,
    pub(crate) stopping: CancellationToken,
}

impl Broker {
    /// Recovers the node's data, and registers it under `endpoints`. Its timers run on the present runtime.
    ///
    /// It waits without limit for the quorum, and dropping it is as safe as a crash.
    pub async fn start(
        mut settings: Settings,
        endpoints: Vec<Endpoint>,
        platform: Platform,
    ) -> Result<Arc<Self>, StartError> {
        let Platform {
            disks,
            network,
            clock,
            mut random,
            commit_runtimes,
            upkeep_runtime,
            urgent_runtime,
            cloud_runtime,
            download_runtime,
            open_store,
        } = platform;
        let applicant = Applicant {
            id: (!settings.node_id_is_default).then_some(NodeId(settings.node_id)),
            rack: settings.broker_rack.clone(),
            endpoints,
            cluster: settings.cluster.clone(),
        };
        let claimed = disks.iter().map(|(disk, _)| Arc::clone(disk)).collect();
        let entering = enter_cluster(claimed, network, applicant, StdRng::from_rng(&mut random));
        let entered = AbortOnDropHandle::new(urgent_runtime.spawn(entering)).await;
        let (peers, quorum) = entered.map_err(|error| StartError::Thread(error.into()))??;
        let id = quorum.node_id();
        settings.adopt_node_id(id.0);
        let (slots, memory_bytes) =
            (settings.max_incremental_fetch_session_cache_slots, settings.memory_max_bytes);
        let budget = Budget::new(memory_bytes);
        let cloud = crate::cloud::Cloud::new(
            &settings,
            &budget,
            cloud_runtime,
            download_runtime,
            open_store,
        )?;
        let broker = Arc::new_cyclic(|this| Self {
            budget,
            cloud,
            liveness: Liveness::new(id, &quorum.image()),
            links: Links::default(),
            trunks: Trunks::default(),
            reconciler: Reconciler::new(quorum.image(), &settings),
            certificates: Mutex::new(peers.certificates().cloned().into_iter().collect()),
            peers,
            quorum,
            directories: Directories::new(disks, commit_runtimes, upkeep_runtime),
            relocations: Relocations::default(),
            partitions: Partitions::new(id),
            sessions: Sessions::new(slots, memory_bytes, (random.next_u32() >> 1).cast_signed()),
            groups: Groups::new(&settings),
            transactions: Transactions::new(&settings),
            shares: Shares::new(&settings),
            limits: crate::quotas::Limits::new(),
            observer: crate::observe::Observer::default(),
            enforcer: crate::security::Enforcer::default(),
            logins: crate::security::Logins::new(&settings),
            wide_requests: Budget::new(memory_bytes / 2),
            heavy_checks: Arc::new(Semaphore::new(settings.network_threads)),
            producer_ids: ProducerIds::default(),
            ranges: Ranges::default(),
            audit: Audit::default(),
            tables: crate::tables::Tables::default(),
            policies: CompiledPolicies::default(),
            read_faults: Mutex::default(),
            settings,
            clock,
            random: Mutex::new(random),
            this: Weak::clone(this),
            runtime: Handle::current(),
            urgent_runtime,
            tasks: TaskTracker::new(),
            stopping: CancellationToken::new(),
        });
        broker.start_heartbeats();
        if let Err(error) = broker.open_directories().await {
            broker.stop().await;
            return Err(error.into());
        }
        broker.spawn(|broker| async move { broker.run_reconciler().await });
        broker.reconciled().await;
        broker.start_logins();
        broker.start_replication();
        broker.spawn(|broker| async move { broker.run_relocations().await });
        broker.spawn(|broker| async move { broker.serve_forwarded().await });
        broker.start_ranges();
        broker.start_cloud().await;
        if let Err(error) = broker.enter_service().await {
            broker.stop().await;
            return Err(millrace_quorum::StartError::Registration(error).into());
        }
        broker.spawn(|broker| async move { broker.declare_guards().await });
        broker.spawn(|broker| async move { shards::run::<Coordinator>(&broker).await });
        broker.spawn(|it| async move { shards::run::<transactions::Coordinator>(&it).await });
        broker.spawn(|broker| async move { broker.end_orphans().await });
        broker.spawn(|broker| async move { broker.run_audit_writer().await });
        broker.spawn(|broker| async move { broker.sweep_group_tags().await });
        broker.spawn(|broker| async move { broker.drive_tasks().await });
        broker.start_observing();
        Ok(broker)
    }

    /// Stores everything and leaves the disks alone. Says whether all went well; the log has the rest.
    pub async fn stop(&self) -> bool {
        self.close_audit_log().await;
        self.leave_service().await;
        self.stopping.cancel();
        self.tasks.close();
        self.tasks.wait().await;
        self.save_history().await;
        let clean = self.close_directories().await;
        self.quorum.stop().await;
        self.peers.close().await;
        clean
    }

    /// Returns once the cluster has gone on without this node, which must then stop.
    pub async fn expelled(&self) -> Expulsion {
        self.quorum.expelled().await
    }

    /// Lets the cluster use the newest formats that every node supports, and bars older releases.
    pub async fn raise_feature_level(&self, caller: &Caller) -> Result<(), crate::Error> {
        self.authorize(
            caller,
            millrace_access::Operation::Alter,
            millrace_access::Resource::Cluster,
        )?;
        Ok(self.administer(caller, Request::RaiseFeatureLevel).await.map(drop)?)
    }

    /// Where other nodes reach this one.
    pub fn peer_address(&self) -> &Address {
        self.peers.advertised()
    }

    /// Adds a port's to [`Self::certificates`].
    pub fn watch_certificates(&self, certificates: &Arc<Certificates>) {
        self.certificates.lock().push(Arc::clone(certificates));
    }

    /// Every certificate that a port of this node shows now, its issuers' too.
    pub fn certificates(&self) -> Vec<CertificateStatus> {
        self.certificates.lock().iter().flat_map(|port| port.statuses()).collect()
    }

    pub fn id(&self) -> NodeId {
        NodeId(self.settings.node_id)
    }

    /// The most that the configs, members or offsets in one answer may weigh. A few bytes of
    /// request can ask for the same large thing many times.
    pub(crate) fn max_answer_bytes(&self) -> usize {
        (self.budget.limit() / 4).min(64 << 20)
    }

    /// What the node was started with. For topics and connections, see [`Self::current_settings`].
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn budget(&self) -> &Budget {
        &self.budget
    }

    pub fn now(&self) -> Timestamp {
        self.clock.now()
    }

    pub(crate) fn clock(&self) -> Clock {
        self.clock.clone()
    }

    pub(crate) fn random(&self) -> u64 {
        self.random.lock().next_u64()
    }

    pub(crate) fn random_secret(&self) -> [u8; 32] {
        let mut secret = [0; 32];
        self.random.lock().fill_bytes(&mut secret);
        secret
    }

    /// The cluster's metadata, as far as this node has acted on it.
    pub fn image(&self) -> Arc<Image> {
        Arc::clone(&self.reconciler.applied.borrow())
    }

    /// Follows [`Self::image`].
    pub fn images(&self) -> watch::Receiver<Arc<Image>> {
        self.reconciler.applied.subscribe()
    }

    /// Has the controller decide, and returns once this node has acted on the outcome.
    pub(crate) async fn propose(&self, request: Request) -> Result<Response, ProposeError> {
        let response = self.quorum.propose(request).await?;
        self.reconciled().await;
        Ok(response)
    }

    /// Runs a task beside the broker's timers. It is dropped when the broker stops.
    pub(crate) fn spawn<F: Future<Output = ()> + Send + 'static>(
        &self,
        task: impl FnOnce(Arc<Self>) -> F,
    ) {
        self.spawn_on(&self.runtime, task);
    }

    /// Like [`Self::spawn`], beside the quorum. The task must never keep that thread busy.
    pub fn spawn_urgent<F: Future<Output = ()> + Send + 'static>(
        &self,
        task: impl FnOnce(Arc<Self>) -> F,
    ) {
        self.spawn_on(&self.urgent_runtime, task);
    }

    pub(crate) fn spawn_on<F: Future<Output = ()> + Send + 'static>(
        &self,
        runtime: &Handle,
        task: impl FnOnce(Arc<Self>) -> F,
    ) {
        if let Some(broker) = self.this.upgrade() {
            let task = self.stopping.clone().run_until_cancelled_owned(task(broker));
            self.tasks.spawn_on(task, runtime);
        }
    }

    pub(crate) fn shared(&self) -> Option<Arc<Self>> {
        self.this.upgrade()
    }
}

async fn enter_cluster(
    disks: Vec<Arc<dyn Disk>>,
    network: Arc<dyn Network>,
    applicant: Applicant,
    mut random: StdRng,
) -> Result<(Peers, Quorum), StartError> {
    let bound = Peers::bind(network, &applicant.cluster, StdRng::from_rng(&mut random)).await;
    let peers = bound.map_err(|source| StartError::listen(&applicant.cluster.listener, source))?;
    tracing::info!("Listening for other nodes on {}", peers.bound());
    let quorum = Quorum::start(&disks, peers.clone(), applicant, random).await?;
    Ok((peers, quorum))
}
