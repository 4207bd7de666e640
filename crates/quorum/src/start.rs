//! From a node's directories to a registered member of a working quorum.

use std::sync::Arc;

use millrace_disk::Disk;
use millrace_metadata::{FeatureLevel, Refusal, Registration, Request};
use millrace_peer::{Cluster, Contact, Identity, Lineage, Peers};
use millrace_settings::ClusterSettings;
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{Rng, RngExt, SeedableRng};
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::admission::door::{self, Host};
use crate::admission::founding::{self, Ballot, Entry, FIRST_NODE};
use crate::admission::{Enquirer, Status, Waiting, describe, scout};
use crate::identity::{self, Home};
use crate::machine::Publisher;
use crate::member::{Member, when};
use crate::network::{self, AddressBook};
use crate::store::Store;
use crate::{Applicant, Expulsion, ProposeError, Quorum, StartError};
use crate::{census, proposer, recovery, sender, voters};

/// Proposals beyond these wait with their callers.
const QUEUED_PROPOSALS: usize = 64;

impl Quorum {
    /// Claims `disks`, one for each of `log.dirs`; founds, joins or rejoins the cluster; and registers
    /// the node. It waits without limit for other nodes, and dropping it is as safe as a crash. Nothing
    /// else may write to the disks before it returns. The quorum runs on the present runtime.
    ///
    /// Cluster, directory and topic ids come from `random`, so no two starts may share its seed.
    pub async fn start(
        disks: &[Arc<dyn Disk>],
        peers: Peers,
        node: Applicant,
        mut random: impl Rng + Send,
    ) -> Result<Self, StartError> {
        let mut random = StdRng::from_rng(&mut random);
        let enquirer = Enquirer { peers: &peers, settings: &node.cluster };
        let (home, founders) = claim(disks, enquirer, &node, &mut random).await?;
        let store = Store::open(&home).await?;
        let (identity, stored) = prepare(enquirer, &home, &store).await?;

        let most = node.cluster.max_feature_level.map_or(FeatureLevel::SUPPORTED, FeatureLevel);
        let registration = Registration {
            cluster: home.cluster,
            node: home.node,
            directory: home.directory,
            rack: node.rack,
            endpoints: node.endpoints,
            address: identity.contact.address.clone(),
            roles: node.cluster.roles,
            supports: FeatureLevel::SUPPORTED.min(most),
        };
        let alone = store.outline().await.is_alone();
        let quorum = Self::new(identity, node.cluster, peers, stored, random);
        let member = &quorum.member;
        let first = member.start_raft(store).await?;
        member.tasks.spawn(Arc::clone(member).supervise(home, first));
        let door = door::listen(member.peers.clone(), Host::Member(Arc::clone(member)));
        member.spawn(async { match door.await {} });
        member.spawn(scout::run(Arc::clone(member), !alone));
        let entered = tokio::select! {
            biased;
            expulsion = member.expelled() => Err(expulsion.into()),
            entered = enter(member, registration, founders) => entered,
        };
        if entered.is_err() {
            member.stop().await;
        }
        entered.map(|()| quorum)
    }

    fn new(
        Identity { cluster, contact: own }: Identity,
        settings: ClusterSettings,
        peers: Peers,
        stored: Vec<Contact>,
        random: StdRng,
    ) -> Self {
        let (to_sender, requests) = mpsc::channel(QUEUED_PROPOSALS);
        let (to_proposer, proposals) = mpsc::channel(QUEUED_PROPOSALS);
        let publisher = Publisher::default();
        let book = AddressBook {
            peers: peers.clone(),
            publisher: publisher.clone(),
            stored: stored.into(),
        };
        let member = Arc::new(Member {
            own,
            cluster,
            settings,
            peers,
            book,
            publisher,
            random: Mutex::new(random),
            running: watch::Sender::default(),
            failure: watch::Sender::default(),
            reopen: Notify::new(),
            leader: watch::Sender::default(),
            expulsion: watch::Sender::default(),
            to_sender,
            to_proposer,
            stopping: CancellationToken::new(),
            tasks: TaskTracker::new(),
        });
        // This one is never dropped in the middle of a write.
        member.tasks.spawn(proposer::run(Arc::clone(&member), proposals));
        member.spawn(sender::run(Arc::clone(&member), requests));
        member.spawn(proposer::listen(Arc::clone(&member)));
        member.spawn(census::listen(Arc::clone(&member)));
        member.spawn(network::listen(Arc::clone(&member)));
        member.spawn(scout::heed_recovery(Arc::clone(&member)));
        Self { _stop: member.stopping.clone().drop_guard(), member }
    }
}

/// Also returns how many nodes are founding the cluster together.
async fn claim(
    disks: &[Arc<dyn Disk>],
    enquirer: Enquirer<'_>,
    node: &Applicant,
    random: &mut StdRng,
) -> Result<(Home, usize), StartError> {
    let found = identity::survey(disks).await?;
    if !found.is_blank() {
        return Ok((found.claim(node.id, random).await?, 0));
    }
    if node.cluster.recovery.is_some() {
        return Err(StartError::Recovery("this node has no metadata".to_owned()));
    }
    let (ballot, shown) =
        watch::channel(Ballot { voice: random.random(), candidate: None, choice: None });
    let entering = founding::enter(enquirer, node.id, &ballot);
    let (entry, founders) = behind_door(enquirer, Host::Empty(shown), entering).await?;
    let (id, cluster) = match entry {
        Entry::Found => (node.id.unwrap_or(FIRST_NODE), None),
        Entry::Join(cluster, id) => (id, Some(cluster)),
    };
    Ok((found.begin(id, cluster, random).await?, founders))
}

/// Settles which quorum the store belongs to, before Raft touches it. Returns who this node is, and
/// the other nodes that the store knows of.
async fn prepare(
    enquirer: Enquirer<'_>,
    home: &Home,
    store: &Store,
) -> Result<(Identity, Vec<Contact>), StartError> {
    let address = enquirer.peers.advertised().clone();
    let contact = Contact { node: home.node, directory: home.directory, address };
    let identify = |lineage: Lineage| {
        let cluster = Cluster { id: home.cluster, lineage };
        enquirer.peers.identify(Identity { cluster, contact: contact.clone() });
        cluster
    };
    let outline = store.outline().await;
    let mut cluster = identify(outline.lineage);
    let mut stored = Vec::new();
    if !outline.is_alone() {
        stored.extend(store.projected().await?.nodes().map(|node| Contact::from(&**node)));
    }
    let status =
        Status::Member { cluster, node: home.node, leader: None, log_end: outline.log_end };
    let settle = async {
        if let Some(number) = enquirer.settings.recovery {
            recovery::recover(enquirer, number, home, store, &stored).await
        } else if enquirer.settings.joins || outline.is_alone() {
            meet_seeds(enquirer, cluster, outline.is_alone(), store).await
        } else {
            Ok(())
        }
    };
    behind_door(enquirer, Host::Starting(status), settle).await?;
    cluster = identify(store.outline().await.lineage);
    Ok((Identity { cluster, contact }, stored))
}

/// A node that is `alone` would lead its own cluster at once, whichever one its settings name.
async fn meet_seeds(
    enquirer: Enquirer<'_>,
    own: Cluster,
    alone: bool,
    store: &Store,
) -> Result<(), StartError> {
    let (settings, mut waiting) = (enquirer.settings, Waiting::new());
    loop {
        let survey = enquirer.survey(&[]).await;
        founding::check_welcome(enquirer, &survey)?;
        scout::check_cluster(own, settings, alone, &survey)?;
        let successor = enquirer.peers.successor().borrow().clone();
        match successor {
            Some(it) if settings.joins => return recovery::follow(it, store).await,
            Some(it) => return Err(Expulsion::LeftBehind(it.contact).into()),
            None => {}
        }
        let met = survey.iter().any(|(_, status)| matches!(status, Ok(Status::Member { .. })));
        // After a recovery, the others are the ones that have to join.
        if met || !(alone && settings.joins) || own.lineage != Lineage::default() {
            return Ok(());
        }
        waiting.pause(format!("the quorum of the cluster to join: {}", describe(&survey))).await;
    }
}

/// Answers other nodes as `host` for as long as `work` takes.
async fn behind_door<T>(enquirer: Enquirer<'_>, host: Host, work: impl Future<Output = T>) -> T {
    tokio::select! {
        biased;
        done = work => done,
        never = door::listen(enquirer.peers.clone(), host) => match never {},
    }
}

async fn enter(
    member: &Arc<Member>,
    registration: Registration,
    founders: usize,
) -> Result<(), StartError> {
    let mut waiting = Waiting::new();
    loop {
        match sender::propose(member, Request::RegisterNode(registration.clone())).await {
            Ok(_) => break,
            Err(ProposeError::TimedOut) => {}
            Err(ProposeError::Refused(Refusal::NodeIdTaken { node, .. })) => {
                scout::look_around(member, true).await;
                waiting.pause(format!("the former node {node} to be fenced")).await;
            }
            Err(error) => return Err(StartError::Registration(error)),
        }
    }
    member.spawn(scout::heed_replacement(Arc::clone(member)));

    while member.publisher.latest().nodes().len() < founders {
        let all_in = when(member.publisher.images(), |image| image.nodes().len() >= founders);
        tokio::select! {
            biased;
            () = all_in => {}
            () = waiting.pause("the other voters to join the new cluster") => {}
        }
    }
    // A cluster whose nodes are all ready should survive the loss of one. But a node that is down
    // may be what keeps the voters short, so this is no reason to wait for long.
    let settled = when(member.publisher.progress(), |applied| {
        applied.voters.iter().all(|voters| voters.contains(&member.id())) && founders <= 1
            || voters::are_settled(&applied.voters, &member.publisher.latest())
    });
    let _ = timeout(4 * member.election_timeout(), settled).await;
    Ok(())
}
