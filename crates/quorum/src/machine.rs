//! The Raft state machine: it folds committed records into the image, and publishes it.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use millrace_metadata::{Image, decode};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, StoredMembershipOf};
use openraft::{EntryPayload, RaftSnapshotBuilder, StoredMembership};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::raft::{Change, Snapshot, Term, Ticket, Types, VoterId};
use crate::store::Store;

/// Hands images to readers. It outlives a machine, and hides the replay of the next one from them.
#[derive(Clone, Default)]
pub(crate) struct Publisher {
    images: watch::Sender<Arc<Image>>,
    progress: watch::Sender<Progress>,
    lookout: Arc<Mutex<(Option<Ticket>, Sighting)>>,
}

/// What the latest image has behind it.
#[derive(Default)]
pub(crate) struct Progress {
    pub entries: u64,
    /// Of the last entry.
    pub term: Term,
    /// Two sets while one is replacing the other.
    pub voters: Vec<Vec<VoterId>>,
    /// Voters and learners.
    pub members: usize,
}

/// Whether the entry with a certain ticket has been applied.
#[derive(Default)]
pub(crate) enum Sighting {
    #[default]
    None,
    Applied {
        before: Box<Image>,
        records: Bytes,
    },
    /// A snapshot stood for entries among which it may have been.
    Skipped,
}

impl Publisher {
    pub fn latest(&self) -> Arc<Image> {
        Arc::clone(&self.images.borrow())
    }

    pub fn images(&self) -> watch::Receiver<Arc<Image>> {
        self.images.subscribe()
    }

    pub fn progress(&self) -> watch::Receiver<Progress> {
        self.progress.subscribe()
    }

    pub fn look_out_for(&self, ticket: Ticket) {
        *self.lookout.lock() = (Some(ticket), Sighting::None);
    }

    pub fn sighting(&self) -> Sighting {
        std::mem::take(&mut *self.lookout.lock()).1
    }

    fn see(&self, change: &Change, before: &Image) {
        let (ticket, sighting) = &mut *self.lookout.lock();
        if ticket.is_some() && *ticket == change.ticket {
            let (before, records) = (Box::new(before.clone()), change.records.clone());
            *sighting = Sighting::Applied { before, records };
        }
    }

    fn skip(&self) {
        if let (_, sighting @ Sighting::None) = &mut *self.lookout.lock() {
            *sighting = Sighting::Skipped;
        }
    }

    fn publish(&self, Snapshot { meta, snapshot: image }: &Snapshot) {
        let Some(last) = meta.last_log_id else { return };
        if last.index < self.progress.borrow().entries {
            return;
        }
        self.images.send_replace(Arc::new(image.clone()));
        let sets = meta.last_membership.get_joint_config();
        self.progress.send_replace(Progress {
            entries: last.index + 1,
            term: last.leader_id.into(),
            voters: sets.iter().map(|set| set.iter().copied().collect()).collect(),
            members: meta.last_membership.nodes().count(),
        });
    }
}

/// It lives in memory, and starts from the store's snapshot.
#[derive(Clone)]
pub(crate) struct Machine {
    state: Snapshot,
    store: Store,
    publisher: Publisher,
}

impl Machine {
    pub async fn new(store: Store, publisher: Publisher) -> Self {
        let empty = || Snapshot { meta: Default::default(), snapshot: Image::default() };
        Self { state: store.snapshot().await.unwrap_or_else(empty), store, publisher }
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Image;
    type SnapshotBuilder = Self;

    async fn applied_state(
        &mut self,
    ) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        Ok((self.state.meta.last_log_id, self.state.meta.last_membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let mut responders = Vec::new();
        while let Some((entry, responder)) = entries.try_next().await? {
            match entry.payload {
                EntryPayload::Blank => {}
                EntryPayload::Normal(change) => {
                    self.publisher.see(&change, &self.state.snapshot);
                    self.state.snapshot.extend(&decode(&change.records).map_err(io::Error::other)?);
                }
                EntryPayload::Membership(members) => {
                    self.state.meta.last_membership =
                        StoredMembership::new(Some(entry.log_id), members);
                }
            }
            self.state.meta.last_log_id = Some(entry.log_id);
            responders.extend(responder);
        }
        // In this order, whoever gets an answer can read the change.
        self.publisher.publish(&self.state);
        responders.into_iter().for_each(|responder| responder.send(()));
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(
        &mut self,
        meta: &SnapshotMetaOf<Types>,
        image: Image,
    ) -> io::Result<()> {
        self.state = Snapshot { meta: meta.clone(), snapshot: image };
        self.publisher.skip();
        self.store.install_snapshot(&self.state).await?;
        self.publisher.publish(&self.state);
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(self.store.snapshot().await)
    }
}

impl RaftSnapshotBuilder<Types> for Machine {
    type SnapshotData = Image;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        self.store.keep_snapshot(self.state.clone()).await;
        Ok(self.state.clone())
    }
}
