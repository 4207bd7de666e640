//! Sending heartbeats to the quorum's leader, and watching them there.

use std::future::pending;
use std::time::Duration;

use millrace_metadata::{Incarnation, Request};
use millrace_peer::{Client, Service};
use millrace_quorum::{Leader, Term};
use millrace_wire::NodeId;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::detector::{BEATS, Detector};
use crate::Broker;

/// After this many session timeouts without an answer, a node takes itself for cut off. An election
/// of the quorum fits in well.
const CUT_OFF_TIMEOUTS: u32 = 3;
/// The leader's timeout counts, and may be shorter than this node's own.
const MAX_INTERVAL: Duration = Duration::from_millis(125);

impl Broker {
    /// A heartbeat is the sender's incarnation. Its answer says whether the receiver leads the quorum,
    /// and hears from a majority.
    pub(crate) fn start_heartbeats(&self) {
        self.spawn_urgent(|broker| async move {
            let incoming = broker.peers.incoming(Service::Heartbeats);
            loop {
                let (from, stream) = incoming.accept().await;
                broker.spawn_urgent(|broker| async move {
                    let Ok(stream) = stream.rehome() else { return };
                    let answer =
                        |incarnation| std::future::ready(broker.hear(from.node, incarnation));
                    millrace_peer::serve(stream, answer).await;
                });
            }
        });
        self.spawn_urgent(|broker| async move {
            // A node that is alone needs no timers.
            _ = broker.quorum.watch().wait_for(|image| image.nodes().len() > 1).await;
            tokio::join!(biased; broker.send_heartbeats(), broker.watch_when_leading());
        });
    }

    fn hear(&self, node: NodeId, incarnation: Incarnation) -> bool {
        let (voters, now) = (self.quorum.voters(), Instant::now());
        self.liveness.detector.lock().as_mut().is_some_and(|detector| {
            detector.heard(node, incarnation, now);
            detector.hears_majority(&voters, now)
        })
    }

    fn cut_off_after(&self) -> Duration {
        let settings = self.settings();
        settings.broker_session_timeout.max(settings.cluster.election_timeout * 2)
            * CUT_OFF_TIMEOUTS
    }

    async fn send_heartbeats(&self) {
        let session = self.settings().broker_session_timeout;
        let patience = self.cut_off_after();
        let mut client = Client::<Incarnation, bool>::new(&self.peers, Service::Heartbeats);
        let (mut leaders, mut answered_at) = (self.quorum.leader(), Instant::now());
        loop {
            let leader = leaders.borrow_and_update().as_ref().map(|leader| leader.contact.clone());
            let beat = async {
                let (next, incarnation) =
                    (Instant::now() + (session / BEATS).min(MAX_INTERVAL), self.incarnation());
                let is_answered = match &leader {
                    Some(own) if own.node == self.id() => self.hear(own.node, incarnation),
                    // A connection that has lost packets may take long to try again, and a new one does not.
                    Some(leader) => {
                        matches!(
                            timeout(session / 2, client.call(leader, &incarnation)).await,
                            Ok(Ok(true))
                        )
                    }
                    None => false,
                };
                if is_answered {
                    answered_at = Instant::now();
                }
                self.set_cut_off(answered_at.elapsed() > patience);
                sleep_until(next).await;
            };
            tokio::select! {
                biased;
                Ok(()) = leaders.changed() => {}
                () = beat => {}
            }
        }
    }

    async fn watch_when_leading(&self) {
        let (mut leaders, mut last_led) = (self.quorum.leader(), None);
        loop {
            let leader = leaders.borrow_and_update().clone();
            let mut leader = leader.filter(|leader| leader.contact.node == self.id());
            let term = leader.as_ref().map(|leader| leader.term);
            // A term that resumes after an interruption has dealt with its predecessor.
            if let Some(leader) = &mut leader
                && last_led.replace(leader.term) == term
            {
                leader.predecessor = None;
            }
            let watch = async {
                match &leader {
                    Some(leader) => self.watch_nodes(leader).await,
                    None => pending().await,
                }
            };
            let has_changed = |now: &Option<Leader>| {
                now.as_ref().filter(|it| it.contact.node == self.id()).map(|it| it.term) != term
            };
            tokio::select! {
                biased;
                true = async { leaders.wait_for(has_changed).await.is_ok() } => {}
                () = watch => {}
            }
            *self.liveness.detector.lock() = None;
        }
    }

    async fn watch_nodes(&self, leader: &Leader) {
        let settings = self.settings();
        let (session, probation) =
            (settings.broker_session_timeout, settings.leader_imbalance_check_interval);
        let mut detector = Detector::new(self.id(), session, probation, Instant::now());
        if let Some((node, heard_at)) = leader.predecessor {
            detector.succeed(node, heard_at);
        }
        *self.liveness.detector.lock() = Some(detector);
        let mut heard_at = Instant::now();
        loop {
            // A leader that can call the others but cannot be called keeps them from electing, and
            // can itself fence nobody.
            if self.hear(self.id(), self.incarnation()) {
                heard_at = Instant::now();
            } else if heard_at.elapsed() > self.cut_off_after() {
                self.quorum.step_down().await;
                heard_at = Instant::now();
            }
            let (image, voters) = (self.quorum.image(), self.quorum.voters());
            let alive = image.nodes().filter(|node| node.is_alive());
            let alive: Vec<_> = alive.map(|node| (node.id, node.incarnation)).collect();
            let look = |detector: &mut Detector| detector.look(&alive, &voters, Instant::now());
            let request = self.liveness.detector.lock().as_mut().and_then(look);
            if let Some(request) = request {
                self.enforce(leader.term, request).await;
            }
            sleep((session / BEATS).min(MAX_INTERVAL) / 2).await;
        }
    }

    /// What fails is decided again at a later look, if it still holds.
    async fn enforce(&self, term: Term, request: Request) {
        match (self.quorum.propose_as_leader(term, request.clone()).await, request) {
            (Ok(_), Request::Fence(nodes)) => {
                for (node, _) in &nodes {
                    tracing::warn!(
                        "Node {node} does not answer, so others take over its partitions"
                    );
                }
                if let Some(detector) = &mut *self.liveness.detector.lock() {
                    detector.forget(&nodes);
                }
            }
            (Ok(_), _) => {}
            (Err(error), request) => tracing::debug!("cannot decide on {request:?}: {error}"),
        }
    }
}
