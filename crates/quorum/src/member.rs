//! What the quorum's tasks on one node share, and the task that keeps Raft running.

use std::sync::Arc;
use std::time::Duration;

use millrace_metadata::DirectoryId;
use millrace_peer::{Cluster, Contact, Peers};
use millrace_settings::ClusterSettings;
use parking_lot::Mutex;
use rand::rngs::StdRng;
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::identity::Home;
use crate::machine::{Machine, Publisher};
use crate::network::AddressBook;
use crate::raft::{self, Raft, VoterId};
use crate::store::Store;
use crate::{Expulsion, Leader, StartError, elections, proposer, sender, voters};

/// How long a failed log stays closed, unless a proposal needs it sooner.
const REOPEN_PAUSE: Duration = Duration::from_secs(1);

pub(crate) struct Member {
    pub own: Contact,
    pub cluster: Cluster,
    pub settings: ClusterSettings,
    pub peers: Peers,
    pub book: AddressBook,
    pub publisher: Publisher,
    pub random: Mutex<StdRng>,
    /// `None` after a failed write, which openraft does not survive.
    pub running: watch::Sender<Option<Running>>,
    /// Changes whenever the log fails, to the reason.
    pub failure: watch::Sender<String>,
    pub reopen: Notify,
    pub leader: watch::Sender<Option<Leader>>,
    pub expulsion: watch::Sender<Option<Expulsion>>,
    pub to_sender: mpsc::Sender<sender::Job>,
    pub to_proposer: mpsc::Sender<proposer::Job>,
    pub stopping: CancellationToken,
    pub tasks: TaskTracker,
}

#[derive(Clone)]
pub(crate) struct Running {
    pub raft: Raft,
    pub store: Store,
}

impl Member {
    pub fn id(&self) -> VoterId {
        raft::voter(self.own.directory)
    }

    /// The unit of the quorum's timers.
    pub fn election_timeout(&self) -> Duration {
        self.settings.election_timeout
    }

    pub fn running(&self) -> Option<Running> {
        self.running.borrow().clone()
    }

    pub fn current_leader(&self) -> Option<Leader> {
        self.leader.borrow().clone()
    }

    pub fn is_own(&self, directory: DirectoryId) -> bool {
        directory == self.own.directory
    }

    /// Runs a task that is dropped when the quorum stops.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.stopping.clone().run_until_cancelled_owned(task));
    }

    /// Records why this node must stop, and takes it out of the quorum at once.
    pub fn expel(&self, reason: Expulsion) {
        self.expulsion.send_modify(|first| *first = first.take().or(Some(reason)));
        self.stopping.cancel();
    }

    pub async fn expelled(&self) -> Expulsion {
        until(&mut self.expulsion.subscribe(), Clone::clone).await
    }

    pub async fn stop(&self) {
        self.stopping.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    pub async fn start_raft(&self, store: Store) -> Result<Running, StartError> {
        let machine = Machine::new(store.clone(), self.publisher.clone()).await;
        let running = Running { raft: raft::start(self, store.clone(), machine).await?, store };
        self.running.send_replace(Some(running.clone()));
        Ok(running)
    }

    /// Drives Raft until the quorum stops, and starts it afresh from the files whenever it fails.
    pub async fn supervise(self: Arc<Self>, home: Home, first: Running) {
        let mut opened = Ok(first);
        loop {
            let failure = match opened {
                Ok(running) => self.drive(running).await,
                Err(error) => Some(StartError::to_string(&error)),
            };
            let Some(failure) = failure else { return };
            if *self.failure.borrow() != failure {
                tracing::error!("The metadata log failed, and will be reopened: {failure}");
            }
            self.failure.send_replace(failure);
            let pause = timeout(REOPEN_PAUSE, self.reopen.notified());
            if self.stopping.run_until_cancelled(pause).await.is_none() {
                return;
            }
            opened = async { self.start_raft(Store::open(&home).await?).await }.await;
        }
    }

    /// Returns the failure, if that is what ended it.
    async fn drive(&self, Running { raft, store }: Running) -> Option<String> {
        let failure = tokio::select! {
            biased;
            () = self.stopping.cancelled() => None,
            failure = store.failed() => Some(failure),
            failure = elections::run(self, &raft) => Some(failure),
            never = voters::keep(self, &raft) => match never {},
        };
        self.running.send_replace(None);
        self.leader.send_replace(None);
        if let Err(error) = raft.shutdown().await {
            tracing::warn!(%error, "the metadata quorum did not stop cleanly");
        }
        if let Err(error) = store.close().await {
            tracing::warn!(%error, "the metadata log did not close cleanly");
        }
        failure
    }
}

/// Waits for a value that `pick` takes something from. With the sender gone, that is for ever.
pub(crate) async fn until<T, U>(
    watched: &mut watch::Receiver<T>,
    mut pick: impl FnMut(&T) -> Option<U>,
) -> U {
    loop {
        if let Some(picked) = pick(&watched.borrow_and_update()) {
            return picked;
        }
        if watched.changed().await.is_err() {
            return std::future::pending().await;
        }
    }
}

/// Waits until `condition` holds.
pub(crate) async fn when<T>(mut watched: watch::Receiver<T>, condition: impl Fn(&T) -> bool) {
    until(&mut watched, |value| condition(value).then_some(())).await;
}
