//! Which nodes are alive, and this node's own way in and out.
//!
//! A node registers fenced, and makes itself active once it can serve. It does so again whenever it
//! finds itself fenced, which proves that it has caught up with the metadata. Only the quorum's leader
//! fences another node. None of this guards data: a wrong verdict costs an election and nothing else.

mod detector;
mod health;
mod heartbeats;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use millrace_metadata::{DirectoryId, Image, Incarnation, Policy, Request};
use millrace_quorum::ProposeError;
use millrace_wire::NodeId;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use self::detector::Detector;
pub use self::health::{Unready, Unsafe};
use crate::Broker;

const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// How long a stopping node waits for the quorum to move its partitions, and then to take its leave.
const HAND_OVER_TIMEOUT: Duration = Duration::from_secs(4);
const LEAVE_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) struct Liveness {
    directory: Option<DirectoryId>,
    /// While this node leads the quorum.
    detector: Mutex<Option<Detector>>,
    is_cut_off: AtomicBool,
    is_leaving: AtomicBool,
}

impl Liveness {
    /// For a node that has just registered in `image`.
    pub fn new(own: NodeId, image: &Image) -> Self {
        Self {
            directory: image.node(own).map(|node| node.directory),
            detector: Mutex::default(),
            is_cut_off: AtomicBool::new(false),
            is_leaving: AtomicBool::new(false),
        }
    }
}

impl Broker {
    /// Which of this node's starts this is. A node that another has replaced has none that counts.
    pub(crate) fn incarnation(&self) -> Incarnation {
        let image = self.quorum.image();
        let own =
            image.node(self.id()).filter(|node| Some(node.directory) == self.liveness.directory);
        own.map(|node| node.incarnation).unwrap_or_default()
    }

    /// Whether no leader of the quorum has answered for some seconds, so that the metadata may be stale.
    pub(crate) fn is_cut_off(&self) -> bool {
        self.liveness.is_cut_off.load(Relaxed)
    }

    fn set_cut_off(&self, is_cut_off: bool) {
        if self.liveness.is_cut_off.swap(is_cut_off, Relaxed) != is_cut_off {
            if is_cut_off {
                tracing::warn!(
                    "The quorum does not answer: this node is cut off, or most voters are down"
                );
            } else {
                tracing::info!("The quorum answers again");
            }
            self.partitions.set_quorum_heard(!is_cut_off);
        }
    }

    /// Makes this node active, and keeps it so. It waits for a quorum that is down.
    pub(crate) async fn enter_service(&self) -> Result<(), ProposeError> {
        while let Err(error) = self.activate().await {
            use ProposeError::{DiskFull, Refused, Stopped, Storage};
            let is_alone = self.quorum.image().nodes().len() == 1;
            match error {
                Refused(_) | Stopped => return Err(error),
                DiskFull | Storage(_) if is_alone => return Err(error),
                _ => sleep(RETRY_PAUSE).await,
            }
        }
        self.spawn(|broker| async move { broker.stay_active().await });
        Ok(())
    }

    async fn stay_active(&self) {
        let mut images = self.images();
        while images.wait_for(|image| !image.is_alive(self.id())).await.is_ok()
            && !self.liveness.is_leaving.load(Relaxed)
        {
            match self.activate().await {
                Ok(()) => tracing::warn!("This node was taken for dead, and is back in service"),
                Err(error) => tracing::debug!("cannot return to service yet: {error}"),
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn activate(&self) -> Result<(), ProposeError> {
        let settings = self.settings();
        let policy = Policy {
            min_in_sync: settings.min_insync_replicas,
            unclean_election: settings.unclean_leader_election_enable,
            internal_replicas: settings.offsets_topic_replication_factor.unsigned_abs(),
        };
        let (node, incarnation) = (self.id(), self.incarnation());
        self.propose(Request::Activate { node, incarnation, policy }).await.map(drop)
    }

    /// Has other nodes take over all that they can, while this one still tells clients where to go.
    /// It takes a few seconds at most, and does nothing the second time.
    pub async fn hand_over(&self) {
        if self.liveness.is_leaving.swap(true, Relaxed) || !self.has_successors() {
            return;
        }
        let request = Request::HandOver { node: self.id(), incarnation: self.incarnation() };
        if !matches!(timeout(HAND_OVER_TIMEOUT, self.propose(request)).await, Ok(Ok(_))) {
            tracing::warn!("Stopping without a hand-over, because the quorum did not confirm one");
        }
    }

    /// Hands over, and spares the others the wait for the session timeout.
    pub(crate) async fn leave_service(&self) {
        self.hand_over().await;
        if self.has_successors() {
            let request = Request::Fence(vec![(self.id(), self.incarnation())]);
            // Failing that, the silence says the same.
            _ = timeout(LEAVE_TIMEOUT, self.quorum.propose(request)).await;
        }
    }

    fn has_successors(&self) -> bool {
        let image = self.quorum.image();
        self.settings().controlled_shutdown_enable
            && !self.is_cut_off()
            && image.is_alive(self.id())
            && image.nodes().any(|node| node.id != self.id() && node.is_active())
    }

    /// Waits briefly until this node knows all that the quorum has decided, such as a topic that
    /// another node created a moment ago.
    pub async fn catch_up(&self) {
        if !self.is_cut_off() && self.quorum.image().nodes().len() > 1 {
            let nothing = Request::Fence(Vec::new());
            _ = timeout(self.settings().broker_session_timeout, self.propose(nothing)).await;
        }
    }
}
