//! One wait for all of a topic's idle lanes, so that they cost no connection and no timer each.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use millrace_broker::Isolation;
use millrace_wire::{Offset, PartitionIndex, TopicId};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::Context;

/// A wait is begun no more often than this, which also lets messages gather.
const PAUSE: Duration = Duration::from_millis(25);
/// A wait does not follow a leader that freezes.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

pub(super) struct Bell {
    sleepers: Arc<Sleepers>,
    _ringer: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Sleepers {
    by_index: Mutex<BTreeMap<PartitionIndex, (Offset, oneshot::Sender<()>)>>,
    added: Notify,
}

impl Bell {
    pub fn new(context: &Context, topic: TopicId) -> Arc<Self> {
        let sleepers = Arc::<Sleepers>::default();
        let ringer = tokio::spawn(ring(context.clone(), topic, Arc::clone(&sleepers)));
        Arc::new(Self { sleepers, _ringer: AbortOnDropHandle::new(ringer) })
    }

    /// Returns when the partition may have a record at `next` or above.
    pub async fn wait(&self, index: PartitionIndex, next: Offset) {
        let (wake, woken) = oneshot::channel();
        self.sleepers.by_index.lock().insert(index, (next, wake));
        self.sleepers.added.notify_one();
        _ = woken.await;
    }
}

impl Sleepers {
    fn cursors(&self) -> Vec<(PartitionIndex, Offset)> {
        let mut all = self.by_index.lock();
        all.retain(|_, (_, wake)| !wake.is_closed());
        all.iter().map(|(index, (next, _))| (*index, *next)).collect()
    }
}

async fn ring(context: Context, topic: TopicId, sleepers: Arc<Sleepers>) {
    let (broker, caller) = (context.broker(), context.caller());
    loop {
        let cursors = sleepers.cursors();
        let wait = broker.wait_at_leaders(caller, topic, &cursors, Isolation::Committed);
        let outdated = async {
            sleepers.added.notified().await;
            sleep(PAUSE).await;
        };
        tokio::select! {
            biased;
            _ = timeout(LONGEST_WAIT, wait) => {}
            () = outdated => continue,
        }
        let indexes = cursors.iter().map(|(index, _)| *index).collect();
        for ((index, next), extent) in
            cursors.iter().zip(broker.extents(caller, topic, indexes).await)
        {
            // Dropping the sender wakes the lane, which then meets any fault for itself.
            if !extent.is_ok_and(|extent| extent.latest == *next) {
                sleepers.by_index.lock().remove(index);
            }
        }
        sleep(PAUSE).await;
    }
}
