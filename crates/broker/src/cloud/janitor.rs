//! Deletes the objects of deleted topics and of released partitions, which have no leader to do it.
//!
//! A folder is emptied at once, and again when the writes that were under way have ended. Only then does
//! the quorum forget it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use millrace_cloud::{CloudError, topic_folder};
use millrace_metadata::{Image, Request, TierRequest};
use millrace_wire::{PartitionId, TopicId};
use tokio::time::{Instant, sleep};

use crate::Broker;

const PAUSE: Duration = Duration::from_millis(500);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Owner {
    Topic(TopicId),
    Partition(PartitionId),
}

impl Broker {
    pub(super) async fn run_janitor(&self) {
        let mut images = self.images();
        // Those that were emptied, and since when nobody begins a write there.
        let mut emptied = BTreeMap::<Owner, Option<Instant>>::new();
        loop {
            let image = Arc::clone(&images.borrow_and_update());
            let folders = self.abandoned(&image);
            emptied.retain(|owner, _| folders.contains_key(owner));
            if folders.is_empty() && images.changed().await.is_err() {
                return;
            }
            if let Err(error) = self.tidy(&image, folders, &mut emptied).await {
                tracing::warn!("cannot delete the objects of deleted topics yet: {error}");
                sleep(PAUSE_AFTER_FAILURE).await;
            }
            sleep(PAUSE).await;
        }
    }

    pub(super) fn is_first_broker(&self, image: &Image) -> bool {
        image.brokers().find(|node| node.is_active()).is_some_and(|node| node.id == self.id())
    }

    /// None, unless this is the first active broker.
    fn abandoned(&self, image: &Image) -> BTreeMap<Owner, String> {
        if !self.is_first_broker(image) {
            return BTreeMap::new();
        }
        let topics = image.tiers().remains().iter();
        let topics = topics.map(|(id, name)| (Owner::Topic(*id), topic_folder(name, *id)));
        let partitions = image.tiers().partitions().filter_map(|id| {
            let topic = image.topic_by_id(id.topic)?;
            let folder = || format!("{}/{}", topic_folder(&topic.name, id.topic), id.index);
            topic.partition(id.index)?.is_released().then(|| (Owner::Partition(id), folder()))
        });
        topics.chain(partitions).collect()
    }

    async fn tidy(
        &self,
        image: &Image,
        folders: BTreeMap<Owner, String>,
        emptied: &mut BTreeMap<Owner, Option<Instant>>,
    ) -> Result<(), CloudError> {
        let (mut topics, mut partitions) = (Vec::new(), Vec::new());
        for (owner, folder) in folders {
            let quiet_since = emptied.get(&owner).copied();
            let is_settled = quiet_since.flatten().is_some_and(|since| {
                since.elapsed() >= self.settings().log_retention_check_interval
            });
            if quiet_since.is_none() || is_settled {
                let store = self.shared_store()?;
                let keys = store.list(folder).await?;
                store.delete(keys).await?;
            }
            // A leader that has not heard of the deletion may still upload.
            let is_known_to_all =
                !matches!(owner, Owner::Topic(id) if image.removed_topic(id).is_some());
            emptied.insert(owner, quiet_since.flatten().or(is_known_to_all.then(Instant::now)));
            match owner {
                Owner::Topic(id) if is_settled => topics.push(id),
                Owner::Partition(id) if is_settled => partitions.push(id),
                _ => {}
            }
        }
        if !topics.is_empty() || !partitions.is_empty() {
            // If this fails, they are found again.
            let _ = self.propose(Request::Tiers(TierRequest::Forget { topics, partitions })).await;
        }
        Ok(())
    }
}
