//! A shard's life: loaded when this node comes to lead its partition, dropped when that ends.

use std::time::Duration;

use futures_util::future::{join, join_all};
use millrace_wire::LeaderEpoch;
use tokio::time::{sleep, timeout};

use super::load::{LoadError, load};
use super::{Machine, Shard};
use crate::{Broker, Error};

/// The pause before a failed shard loads again. It doubles while loads fail, up to the longest.
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// Topics deleted within this time of each other share one pass over the machines.
const FORGET_PAUSE: Duration = Duration::from_secs(1);

/// Keeps this node's machines of one kind loaded and on time, for as long as it is polled.
pub(crate) async fn run<M: Machine>(broker: &Broker) {
    let mut images = broker.images();
    let topic = loop {
        if let Some(topic) = images.borrow_and_update().topic(M::TOPIC).cloned() {
            break topic;
        }
        if images.changed().await.is_err() {
            return;
        }
    };
    let new_shards = || topic.partitions_with_ids().map(|(id, _)| Shard::new(id)).collect();
    let shards = M::shards(broker).all.get_or_init(new_shards);
    join(
        join_all(shards.iter().map(|shard| shard.follow_leadership(broker))),
        watch_deletions(broker, shards),
    )
    .await;
}

/// Tells the machines when topics are deleted.
async fn watch_deletions<M: Machine>(broker: &Broker, shards: &[Shard<M>]) {
    let mut images = broker.images();
    let mut before = broker.image();
    while images.changed().await.is_ok() {
        let mut image = broker.image();
        if image.topics_gone_since(&before).next().is_some() {
            sleep(FORGET_PAUSE).await;
            image = broker.image();
            shards.iter().for_each(|shard| shard.forget_deleted_topics(broker));
        }
        before = image;
    }
}

/// Closes a shard however its leadership ends, a stopping node's included.
struct Closer<'a, M: Machine>(&'a Shard<M>);

impl<M: Machine> Drop for Closer<'_, M> {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl<M: Machine> Shard<M> {
    async fn follow_leadership(&self, broker: &Broker) {
        let mut images = broker.images();
        loop {
            let epoch = broker.epoch_if_leading(&images.borrow_and_update(), self.partition);
            let _closer = Closer(self);
            M::shards(broker).loaded.notify_waiters();
            let changed = async {
                images
                    .wait_for(|image| broker.epoch_if_leading(image, self.partition) != epoch)
                    .await
                    .is_ok()
            };
            let lead = async {
                match epoch {
                    Some(epoch) => self.lead(broker, epoch).await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                biased;
                changed = changed => if !changed { return },
                () = lead => {}
            }
        }
    }

    /// Loads and serves, again after each failure. It never returns.
    async fn lead(&self, broker: &Broker, epoch: LeaderEpoch) {
        let mut pause = FIRST_PAUSE;
        loop {
            match load::<M>(broker, self.partition, epoch).await {
                Ok(loader) => {
                    self.open(broker, epoch, M::open(loader, broker, epoch));
                    self.forget_deleted_topics(broker);
                    M::shards(broker).loaded.notify_waiters();
                    self.keep_time(broker).await;
                    pause = FIRST_PAUSE;
                }
                // It is cut off or about to be deposed, and finding that out costs nothing.
                Err(LoadError::Partition(Error::Replica(_))) => pause = FIRST_PAUSE,
                // The directory has said why, once for all of its partitions.
                Err(LoadError::Partition(Error::Offline)) => pause = (pause * 2).min(LONGEST_PAUSE),
                Err(error) => {
                    tracing::warn!(partition = %self.partition.index, %error, "{} could not be loaded", M::TOPIC);
                    pause = (pause * 2).min(LONGEST_PAUSE);
                }
            }
            sleep(pause).await;
        }
    }

    /// Wakes the machine at its deadlines, until a failed write drops it.
    async fn keep_time(&self, broker: &Broker) {
        while let Ok(next) = self.tick(broker) {
            match next.map(|at| Duration::from_millis(at.ms_since(broker.now()).max(0) as u64)) {
                Some(wait) => drop(timeout(wait, self.stirred.notified()).await),
                None => self.stirred.notified().await,
            }
        }
    }

    fn forget_deleted_topics(&self, broker: &Broker) {
        // A shard that is not loaded does this when it loads.
        let _ =
            self.ask(broker, |machine, now| machine.forget_deleted_topics(now, &broker.image()));
    }
}
