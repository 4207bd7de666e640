//! Cloud storage on a running node. The `cloud` crate has the objects, and states the invariants.
//!
//! Each cloud partition that this node leads has a `keeper`, which alone changes its manifest.
//! `reading` serves what the log has dropped, `rebase` readies a leader that lacks what is uploaded,
//! and the `janitor` deletes what belongs to no partition any more.

mod janitor;
mod keeper;
mod reading;
mod rebase;
mod restore;
mod retention;
mod site;
mod upload;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use millrace_budget::Budget;
use millrace_cloud::{Cache, CloudError, Shelf, Store};
use millrace_metadata::Image;
use millrace_settings::Settings;
use millrace_wire::{LeaderEpoch, PartitionId};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;

pub(crate) use self::reading::PATIENCE;
pub use self::site::{OpenStore, open_stores};
use crate::{Broker, StartError};

/// Partitions that use the store at once, beside those that are read.
const TURNS: usize = 16;

/// Segments that are in memory at once.
const UPLOADS: usize = 4;

pub(crate) struct Cloud {
    url: String,
    open: OpenStore,
    /// The one at `url`, once it was needed.
    store: Opened,
    /// The same for the cache. A connection is served by the thread that opened it, so they share none.
    download_store: Opened,
    cache: Arc<Cache>,
    runtime: Handle,
    turns: Semaphore,
    uploads: Arc<Semaphore>,
    /// For the names of objects. A leader epoch has one process, so they need not be stored.
    next_number: AtomicU64,
}

type Opened = Mutex<Option<Arc<dyn Store>>>;

/// Why a step of the tier's own work failed.
#[derive(Debug, thiserror::Error)]
enum Setback {
    #[error(transparent)]
    Store(#[from] CloudError),
    #[error(transparent)]
    Here(#[from] crate::Error),
    /// A change that it asked for may have been recorded, so the keeper must not go on.
    #[error("its leader epoch has ended")]
    Deposed,
}

/// By partition, the leader epoch and its keeper.
type Keepers = BTreeMap<PartitionId, (LeaderEpoch, AbortOnDropHandle<Option<()>>)>;

impl Cloud {
    pub fn new(
        settings: &Settings,
        budget: &Budget,
        runtime: Handle,
        download_runtime: Handle,
        open: OpenStore,
    ) -> Result<Self, StartError> {
        let (url, is_bucket) = site::own_url(settings)?;
        // Opening a bucket checks the settings, and contacts nobody.
        let opened = || is_bucket.then(|| open(&url)).transpose().map(Mutex::new);
        let (store, download_store) = (opened()?, opened()?);
        Ok(Self {
            store,
            download_store,
            url,
            open,
            cache: Cache::new(budget.clone(), download_runtime),
            runtime,
            turns: Semaphore::new(TURNS),
            uploads: Arc::new(Semaphore::new(UPLOADS)),
            next_number: AtomicU64::new(0),
        })
    }

    fn store(&self) -> Result<Arc<dyn Store>, CloudError> {
        self.open_once(&self.store)
    }

    fn open_once(&self, store: &Opened) -> Result<Arc<dyn Store>, CloudError> {
        let mut store = store.lock();
        if let Some(store) = &*store {
            return Ok(Arc::clone(store));
        }
        let opened =
            (self.open)(&self.url).map_err(|error| CloudError::Unavailable(error.to_string()))?;
        Ok(Arc::clone(store.insert(opened)))
    }

    fn shelf(&self, topic: &Arc<str>, id: PartitionId) -> Result<Shelf, CloudError> {
        Ok(Shelf::new(self.store()?, Arc::clone(topic), id))
    }
}

impl Broker {
    /// A node that is ready has named its store, so a cloud topic can be created at once.
    pub(crate) async fn start_cloud(&self) {
        self.declare_store(&self.image()).await;
        self.spawn_on(&self.cloud.runtime, |broker| async move {
            tokio::join!(
                biased;
                broker.keep_store_declared(),
                broker.run_keepers(),
                broker.run_janitor(), broker.run_restores(),
                broker.cloud.cache.shed(),
            );
        });
    }

    /// A keeper is never started twice in one leader epoch: the first may have a change under way.
    async fn run_keepers(self: &Arc<Self>) {
        let (mut images, mut before) = (self.images(), Arc::<Image>::default());
        let mut keepers = Keepers::new();
        loop {
            let image = Arc::clone(&images.borrow_and_update());
            for topic in image.topics_gone_since(&before) {
                keepers.extract_if(PartitionId::all_of(topic), |_, _| true).for_each(drop);
            }
            for topic in image.topics_changed_since(&before).filter(|topic| topic.is_tiered()) {
                for (id, placement) in topic.partitions_with_ids() {
                    let epoch = placement.leader_epoch;
                    if placement.leader != Some(self.id()) {
                        keepers.remove(&id);
                    } else if keepers.get(&id).is_none_or(|(kept, _)| *kept != epoch) {
                        let keeper = keeper::run(Arc::clone(self), id, epoch);
                        let keeper = self.stopping.clone().run_until_cancelled_owned(keeper);
                        keepers.insert(id, (epoch, AbortOnDropHandle::new(tokio::spawn(keeper))));
                    }
                }
            }
            before = image;
            if images.changed().await.is_err() {
                return;
            }
        }
    }
}
