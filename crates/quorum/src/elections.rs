//! Who leads, as far as this node can tell, and when it calls an election.
//!
//! openraft's own timer would wait for the leader's lease and then for a whole timeout more, and would
//! blame the leader for time that this node spent stalled. Here silence is counted in ticks that this
//! node was awake for. An election starts with a pre-vote, which fails while a majority hears the leader.

use std::time::Duration;

use millrace_wire::NodeId;
use openraft::async_runtime::WatchReceiver;
use openraft::type_config::alias::InstantOf;
use rand::RngExt;
use tokio::time::{Instant, MissedTickBehavior, interval, timeout};

use crate::Leader;
use crate::member::{Member, when};
use crate::raft::{self, Metrics, Raft, Term, Types, age};

const TICKS_PER_TIMEOUT: u32 = 10;
/// A voter waits up to this many ticks longer, so that two seldom stand at once.
const JITTER_TICKS: u32 = 3;
/// The ticks between two pre-votes.
const RETRY_TICKS: u32 = 2;
/// Each election that brings no leader doubles the wait, up to this often: slow disks need longer.
const MAX_DOUBLINGS: u32 = 3;
const HAND_OVER_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Default)]
struct Watch {
    silent_ticks: u32,
    /// The value of `silent_ticks` at which this node next stands.
    patience: u32,
    fruitless_terms: u32,
    term: Term,
    contact: Option<InstantOf<Types>>,
    /// The last leader that was heard, and when.
    heard: Option<(NodeId, Instant)>,
    predecessor: Option<(NodeId, Instant)>,
}

/// Returns why Raft failed.
pub(crate) async fn run(member: &Member, raft: &Raft) -> String {
    let mut ticks = interval(member.election_timeout() / TICKS_PER_TIMEOUT);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (mut changes, mut watch) = (raft.metrics(), Watch::default());
    watch.reset(member);
    let mut stands = is_sole_voter(&raft::metrics(raft));
    let mut heartbeats = false;
    loop {
        if stands && let Err(fatal) = raft.trigger().elect(true).await {
            return fatal.to_string();
        }
        let metrics = changes.borrow_watched().clone();
        if let Err(fatal) = &metrics.running_state {
            return fatal.to_string();
        }
        // A node that is alone sets no timer at all.
        let has_company = metrics.membership_config.nodes().count() > 1;
        if has_company != heartbeats {
            heartbeats = has_company;
            raft.runtime_config().heartbeat(heartbeats);
        }
        watch.observe(member, &metrics);
        let leader = watch.leader(member, &metrics);
        if *member.leader.borrow() != leader {
            if let Some(leader) = leader.as_ref().filter(|_| has_company) {
                tracing::info!("The quorum is led by {}", leader.contact);
            }
            member.leader.send_replace(leader);
        }
        let leads = metrics.state.is_leader();
        stands = tokio::select! {
            biased;
            _ = ticks.tick(), if has_company || !leads => !leads && watch.tick(),
            changed = changes.changed() => match changed {
                Ok(()) => false,
                Err(_) => return "Raft has stopped".to_owned(),
            },
        };
    }
}

impl Watch {
    fn observe(&mut self, member: &Member, metrics: &Metrics) {
        let term = Term::from(metrics.vote.leader_id);
        let contact = metrics.last_leader_contact.map(|instant| *instant);
        if metrics.state.is_leader() || contact > self.contact {
            (self.fruitless_terms, self.contact) = (0, self.contact.max(contact));
            self.reset(member);
            let leader = member.book.find(metrics.vote.leader_id.node_id);
            if let Some(node) = leader.map(|contact| contact.node) {
                let earlier = self.heard.replace((node, Instant::now()));
                if earlier.is_some_and(|(earlier, _)| earlier != node) {
                    self.predecessor = earlier;
                }
            }
        } else if term != self.term {
            self.reset(member);
            self.fruitless_terms += 1;
            // What was heard of a leader before the last says nothing about it now.
            self.predecessor = None;
        }
        self.term = term;
    }

    fn reset(&mut self, member: &Member) {
        let jitter = member.random.lock().random_range(1..=JITTER_TICKS);
        let doublings = self.fruitless_terms.saturating_sub(1).min(MAX_DOUBLINGS);
        (self.silent_ticks, self.patience) = (0, (TICKS_PER_TIMEOUT + jitter) << doublings);
    }

    /// Says whether to stand. Raft ignores that on a node without a vote.
    fn tick(&mut self) -> bool {
        self.silent_ticks = self.silent_ticks.saturating_add(1);
        let due = self.silent_ticks > self.patience;
        if due {
            self.patience = self.silent_ticks.saturating_add(RETRY_TICKS);
        }
        due
    }

    fn leader(&self, member: &Member, metrics: &Metrics) -> Option<Leader> {
        let contact = if metrics.state.is_leader() {
            // A leader's first entry follows all that came before it.
            let current = metrics.last_applied.is_some_and(|id| self.term == id.leader_id.into());
            let lease = 2 * member.election_timeout();
            let followed = metrics.last_quorum_acked.is_some_and(|acked| age(acked) < lease);
            (current && (followed || is_sole_voter(metrics))).then(|| member.own.clone())
        } else {
            let heard = self.contact.is_some() && self.silent_ticks <= TICKS_PER_TIMEOUT;
            let leader = metrics.current_leader.filter(|leader| heard && *leader != member.id());
            member.book.find(leader?)
        };
        Some(Leader { contact: contact?, term: self.term, predecessor: self.predecessor })
    }
}

fn is_sole_voter(metrics: &Metrics) -> bool {
    metrics.membership_config.voter_ids().eq([metrics.id])
}

/// Has the voter that is furthest along take over, which spares the cluster a timeout.
pub(crate) async fn hand_over(member: &Member) {
    let Some(running) = member.running() else { return };
    let metrics = raft::metrics(&running.raft);
    let (Some(matched), Some(acked)) = (&metrics.replication, &metrics.heartbeat) else { return };
    let answers = |id: &_| {
        acked.get(id).copied().flatten().is_some_and(|at| age(at) < member.election_timeout())
    };
    let others = metrics.membership_config.voter_ids().filter(|id| *id != metrics.id);
    let Some(heir) = others.filter(answers).max_by_key(|id| matched.get(id)) else { return };
    let succeeded = when(member.leader.subscribe(), |leader| {
        leader.as_ref().is_some_and(|leader| !member.is_own(leader.contact.directory))
    });
    let transfer = async {
        if running.raft.trigger().transfer_leader(heir).await.is_ok() {
            succeeded.await;
        }
    };
    // Failing that, the others elect a leader as they would after a crash.
    let _ = timeout(HAND_OVER_TIMEOUT, transfer).await;
}
