//! The one task that proposes. It takes a request only when the last is applied, so the controller
//! always decides on the image that its records will land on.

use millrace_metadata::{Request, Response, decide, encode};
use tokio::sync::{mpsc, oneshot};
use uuid::Uuid;

use crate::identity::Home;
use crate::machine::{Machine, Publisher};
use crate::raft::{self, Change, Raft};
use crate::store::Store;
use crate::{ProposeError, StartError, StoreError};

/// Log space that new topics and partitions may not take, so that on a full disk a node still starts,
/// deletes topics and shortens their retention.
const RESERVE_BYTES: usize = 384 << 10;

/// What any change leaves for the votes and the registration of the next start.
const START_BYTES: usize = 64 << 10;

pub(crate) enum Command {
    Propose(Request, oneshot::Sender<Result<Response, ProposeError>>),
    Stop,
}

pub(crate) struct Proposer {
    home: Home,
    publisher: Publisher,
    new_id: Box<dyn FnMut() -> Uuid + Send>,
    /// `None` after a failed write, which openraft does not survive.
    running: Option<Running>,
}

struct Running {
    raft: Raft,
    store: Store,
}

impl Proposer {
    pub async fn start(
        home: Home,
        publisher: Publisher,
        new_id: Box<dyn FnMut() -> Uuid + Send>,
    ) -> Result<Self, StartError> {
        let running = Some(Running::start(&home, &publisher).await?);
        Ok(Self { home, publisher, new_id, running })
    }

    pub async fn run(mut self, mut commands: mpsc::Receiver<Command>) {
        while let Some(Command::Propose(request, answer)) = commands.recv().await {
            let result = self.propose(request).await;
            if let Err(ProposeError::Storage(error)) = &result {
                tracing::error!("the metadata log failed, and will be reopened: {error}");
                self.stop().await;
            }
            // The caller may have given up.
            let _ = answer.send(result);
        }
        self.stop().await;
    }

    async fn propose(&mut self, request: Request) -> Result<Response, ProposeError> {
        let running = match &mut self.running {
            Some(running) => running,
            stopped => {
                stopped.insert(Running::start(&self.home, &self.publisher).await.map_err(storage)?)
            }
        };
        let spare_bytes = match request {
            Request::CreateTopics { .. } | Request::GrowTopics { .. } => RESERVE_BYTES,
            Request::RegisterNode(_) | Request::Activate { .. } => 0,
            _ => START_BYTES,
        };
        let decision = decide(&self.publisher.latest(), request, &mut self.new_id)?;
        if !decision.records.is_empty() {
            running.commit(Change(encode(&decision.records).into()), spare_bytes).await?;
        }
        Ok(decision.response)
    }

    async fn stop(&mut self) {
        if let Some(Running { raft, store }) = self.running.take() {
            raft::stop(&raft).await;
            if let Err(error) = store.close().await {
                tracing::warn!(%error, "the metadata log did not close cleanly");
            }
        }
    }
}

impl Running {
    async fn start(home: &Home, publisher: &Publisher) -> Result<Self, StartError> {
        let store = Store::open(home).await?;
        let machine = Machine::new(store.clone(), publisher.clone()).await;
        Ok(Self { raft: raft::start(home.directory, store.clone(), machine).await?, store })
    }

    /// Space is found first, so that a full disk refuses the change and stops nothing.
    async fn commit(&self, change: Change, spare_bytes: usize) -> Result<(), ProposeError> {
        match self.store.make_room(change.0.len() + spare_bytes).await {
            Ok(()) => self.raft.client_write(change).await.map(drop).map_err(storage),
            Err(StoreError::Full) => Err(ProposeError::DiskFull),
            Err(error) => Err(storage(error)),
        }
    }
}

fn storage(error: impl ToString) -> ProposeError {
    ProposeError::Storage(error.to_string())
}
