//! Acts on the metadata: creates, configures and removes this node's partitions.
//!
//! An image is shown to clients only afterwards, so a partition that Metadata names is ready.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};
use std::time::Duration;

use millrace_log::Log;
use millrace_metadata::{Image, Partition, Request};
use millrace_settings::Settings;
use millrace_wire::{PartitionId, TopicId};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot, watch};

use crate::Broker;
use crate::partitions::HostedTopic;

const CONFIRMATION_PAUSE: Duration = Duration::from_millis(250);

pub(crate) struct Reconciler {
    pub applied: watch::Sender<Arc<Image>>,
    pub settings: watch::Sender<Arc<Settings>>,
    /// Held while partitions are matched with logs, and while one changes its log. It says whether
    /// all must be matched again.
    pub hosting: tokio::sync::Mutex<bool>,
    waiting: Mutex<Vec<oneshot::Sender<()>>>,
    asked: Notify,
}

impl Reconciler {
    pub fn new(image: Arc<Image>, settings: &Settings) -> Self {
        Self {
            applied: watch::Sender::new(image),
            settings: watch::Sender::new(Arc::new(settings.clone())),
            hosting: tokio::sync::Mutex::default(),
            waiting: Mutex::default(),
            asked: Notify::new(),
        }
    }
}

impl Broker {
    /// Returns once the node has acted on all that the quorum had decided, or is stopping.
    pub(crate) async fn reconciled(&self) {
        let (done, wait) = oneshot::channel();
        self.reconciler.waiting.lock().push(done);
        self.reconciler.asked.notify_one();
        self.stopping.run_until_cancelled(wait).await;
    }

    /// Deleting files can take long, and a failover must not wait for it.
    pub(crate) async fn run_reconciler(&self) {
        let (topics, replicas) = (self.images(), self.images());
        tokio::join!(
            biased;
            self.apply_images(),
            self.remove_deleted_topics(topics),
            self.remove_retired_replicas(replicas),
        );
    }

    async fn apply_images(&self) {
        let mut images = self.quorum.watch();
        let mut logs_before: Vec<Weak<Log>> = Vec::new();
        let mut hosted = Arc::<Image>::default();
        loop {
            let waiting = std::mem::take(&mut *self.reconciler.waiting.lock());
            let mut hosting = self.reconciler.hosting.lock().await;
            // In this order: a log comes back into service only after its partitions got new epochs.
            let (logs, all_in_service) = self.directories.in_service();
            let image = Arc::clone(&images.borrow_and_update());
            let same_logs = !std::mem::take(&mut *hosting)
                && logs.iter().map(Arc::as_ptr).eq(logs_before.iter().map(Weak::as_ptr));
            logs_before = logs.iter().map(Arc::downgrade).collect();

            self.adopt_acls(&image, &hosted);
            self.logins.adopt(&image);
            image.topics_gone_since(&hosted).for_each(|topic| self.partitions.remove(topic));
            self.partitions.note_nodes(&image);
            self.partitions.note_tiers(&image);
            self.warn_of_doubtful_elections(&image, &hosted);
            let same_defaults = !self.adopt_settings(&image, &hosted);
            let before = if same_logs && same_defaults { hosted } else { Arc::default() };
            hosted = Arc::clone(&image);
            let changed = image.topics_changed_since(&before);
            let settings = self.current_settings();
            self.limits.follow(image.quotas(), &settings);
            let changed: Vec<_> =
                changed.map(|topic| HostedTopic::new(Arc::clone(topic), &settings)).collect();
            self.host(changed, &before, &logs, all_in_service).await;
            self.reconciler.applied.send_replace(image);
            drop(hosting);
            waiting.into_iter().for_each(|done| _ = done.send(()));
            tokio::select! {
                biased;
                () = self.reconciler.asked.notified() => {}
                Ok(()) = images.changed() => {}
            }
        }
    }

    /// Elections by the longest log, unclean ones among them, are the only ones that can lose messages.
    fn warn_of_doubtful_elections(&self, image: &Image, before: &Image) {
        let own = self.id();
        let is_doubtful = |&(id, now): &(PartitionId, &Partition)| {
            let had_no_claim = |was: &Partition| {
                was.leader.is_none() && !was.isr.contains(&own) && !was.eligible.contains(&own)
            };
            now.leader == Some(own)
                && now.replicas.len() > 1
                && before.partition(id).is_some_and(had_no_claim)
        };
        for topic in image.topics_changed_since(before) {
            let count = topic.partitions_with_ids().filter(is_doubtful).count();
            if count > 0 {
                tracing::warn!(
                    "This node now leads {count} partitions of topic {}, though it may lack \
                     acknowledged messages: no replica that is known to have them all is available",
                    topic.name
                );
            }
        }
    }

    async fn host(
        &self,
        topics: Vec<HostedTopic>,
        before: &Image,
        logs: &[Arc<Log>],
        all_in_service: bool,
    ) {
        let mut wanted = vec![Vec::new(); logs.len()];
        let mut counts: Vec<_> = logs.iter().map(|log| log.partition_count()).collect();
        let mut homes = Vec::new();
        for topic in &topics {
            let before = before.topic_by_id(topic.id);
            let before = before.filter(|before| before.overrides == topic.metadata.overrides);
            let is_ours = |placement: &Partition| placement.replicas.contains(&self.id());
            let home = |(id, placement): (PartitionId, _)| {
                // A new leader or ISR is nothing to the log.
                let is_stored = before.and_then(|it| it.partition(id.index)).is_some_and(is_ours);
                (is_ours(placement) && !is_stored).then_some(())?;
                let is_in_use = |log: &Arc<Log>| log.holds(id) && log.transit(id).is_none();
                let home = logs.iter().position(is_in_use).or_else(|| {
                    logs.iter().all(|log| log.transit(id).is_none()).then_some(())?;
                    // While a directory is out of service, a partition that seems new may be in it.
                    let emptiest = (0..logs.len())
                        .min_by_key(|&log| counts[log])
                        .filter(|_| all_in_service)?;
                    counts[emptiest] += 1;
                    Some(emptiest)
                })?;
                wanted[home].push((id, Arc::clone(&topic.log_config)));
                Some(Arc::clone(&logs[home]))
            };
            homes.push(topic.metadata.partitions_with_ids().map(home).collect());
        }
        for (log, partitions) in logs.iter().zip(wanted) {
            // A log that fails is reported and reopened by its supervisor, and then we are here again.
            let _ = log.ensure(partitions).await;
        }
        self.rebase_leaders(&topics, logs).await;
        for (topic, homes) in topics.into_iter().zip(homes) {
            self.partitions.host(Arc::new(topic), homes);
        }
    }

    async fn remove_deleted_topics(&self, mut images: watch::Receiver<Arc<Image>>) {
        while images.changed().await.is_ok() {
            let image = Arc::clone(&images.borrow_and_update());
            let own = image.removed_topics().filter(|removed| removed.nodes.contains(&self.id()));
            let topics: BTreeSet<_> = own.map(|removed| removed.id).collect();
            if !topics.is_empty() {
                self.remove_files(topics).await;
            }
        }
    }

    /// Once its confirmation may have been committed, a partition may be here again. So nothing is
    /// deleted from then until the outcome is known.
    async fn remove_retired_replicas(&self, mut images: watch::Receiver<Arc<Image>>) {
        while images.changed().await.is_ok() {
            let replicas: Vec<_> =
                images.borrow_and_update().moves().retired_on(self.id()).collect();
            let ids: BTreeSet<_> = replicas.iter().map(|(id, _)| *id).collect();
            if ids.is_empty() || !self.remove_replicas(ids).await {
                continue;
            }
            let (node, incarnation) = (self.id(), self.incarnation());
            let confirmation = Request::ConfirmRetirement { node, incarnation, replicas };
            while let Err(error) = self.propose(confirmation.clone()).await {
                tracing::debug!("cannot record that the files of moved replicas are gone: {error}");
                tokio::time::sleep(CONFIRMATION_PAUSE).await;
            }
        }
    }

    /// Says whether no directory has them any more.
    async fn remove_replicas(&self, ids: BTreeSet<PartitionId>) -> bool {
        let (logs, mut all_gone) = self.directories.in_service();
        self.read_faults.lock().retain(|partition, _| !ids.contains(partition));
        for log in logs {
            if let Some(held) = ids.iter().find(|id| log.holds(**id)) {
                // What was to be cut from one of them must not be cut from its successor.
                self.partitions.chores_done(&log, *held).await;
            }
            all_gone &= log.remove_partitions(ids.clone()).await.is_ok();
        }
        all_gone
    }

    async fn remove_files(&self, topics: BTreeSet<TopicId>) {
        let (logs, mut all_gone) = self.directories.in_service();
        self.read_faults.lock().retain(|partition, _| !topics.contains(&partition.topic));
        for log in logs {
            all_gone &= log.remove_topics(topics.clone()).await.is_ok();
        }
        if all_gone {
            let confirmation =
                Request::ConfirmRemoval { node: self.id(), topics: topics.into_iter().collect() };
            if let Err(error) = self.propose(confirmation).await {
                tracing::warn!("cannot record that the files of deleted topics are gone: {error}");
            }
        }
    }
}
