//! The Raft state machine: it folds committed records into the image, and publishes it.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use futures_util::{Stream, TryStreamExt};
use millrace_metadata::{Image, decode};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, StoredMembershipOf};
use openraft::{EntryPayload, LogIdOptionExt, RaftSnapshotBuilder, StoredMembership};
use tokio::sync::watch;

use crate::raft::{Snapshot, Types};
use crate::store::Store;

/// Hands images to readers. It outlives a machine, and hides the replay of the next one from them.
#[derive(Clone)]
pub(crate) struct Publisher {
    images: watch::Sender<Arc<Image>>,
    /// How many entries the latest image has behind it.
    entries: Arc<AtomicU64>,
}

impl Publisher {
    pub fn new() -> (Self, watch::Receiver<Arc<Image>>) {
        let (images, receiver) = watch::channel(Arc::default());
        (Self { images, entries: Arc::default() }, receiver)
    }

    pub fn latest(&self) -> Arc<Image> {
        Arc::clone(&self.images.borrow())
    }

    fn publish(&self, state: &Snapshot) {
        let entries = state.meta.last_log_id.next_index();
        if self.entries.fetch_max(entries, Relaxed) < entries {
            self.images.send_replace(Arc::new(state.snapshot.clone()));
        }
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
                    self.state.snapshot.extend(&decode(&change.0).map_err(io::Error::other)?);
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
