//! Restoring a topic from the manifests in a store. Its objects are copied, so the original is only
//! ever read, and the topic appears when all of them are there.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use millrace_access::{Operation, Resource};
use millrace_cloud::{Backup, CloudError, Location, Shelf, Store, topic_folder, topic_ids};
use millrace_metadata::{
    Goal, NewTopic, Overrides, Refusal, Request, TaskEvent, TaskId, TierRequest, Work,
    check_topic_name,
};
use millrace_quorum::ProposeError;
use millrace_settings::is_range_key;
use millrace_wire::{PartitionId, TopicId};
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::{Broker, Caller, Error};

/// A restore fails after this many attempts in a row that copied nothing.
const ATTEMPTS: u32 = 4;
const PAUSE: Duration = Duration::from_secs(1);

/// Overrides that are about the old cluster.
const NOT_RESTORED: [&str; 3] = ["leader.replication.", "follower.replication.", "mirror."];

struct Restore {
    broker: Arc<Broker>,
    task: TaskId,
    name: String,
    url: String,
    id: TopicId,
}

/// Where the original is.
struct Source {
    store: Arc<dyn Store>,
    /// Its name and id, if the URL ends in its folder.
    topic: Option<(String, TopicId)>,
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Store(#[from] CloudError),
    #[error(transparent)]
    Quorum(ProposeError),
    /// It may pass, if the old cluster is still uploading.
    #[error(
        "{0} has segments but no manifest: put that back, or move the folder away to restore the partition empty"
    )]
    Unlisted(String),
    #[error("{0}")]
    Lasting(String),
}

impl Broker {
    /// `url` is the old cluster's `cloud.url`, or the folder `NAME/ID` of one topic below that. It is read
    /// with this node's endpoint and keys, so only who administers the cluster may name it.
    pub async fn restore_topic(
        &self,
        caller: &Caller,
        name: &str,
        url: &str,
    ) -> Result<TaskId, Error> {
        self.authorize(caller, Operation::Alter, Resource::Cluster)?;
        self.authorize_creation(caller, name)?;
        check_topic_name(name)?;
        Self::refuse_reserved(NewTopic::named(name))?;
        self.catch_up().await;
        if let Some(existing) = self.image().topic(name) {
            return Err(Refusal::TopicExists(Arc::clone(&existing.name)).into());
        }
        if let Some(fault) = self.image().store_fault() {
            return Err(Error::invalid(format!("a restore needs a shared store, but {fault}")));
        }
        self.source(url).map_err(|fault| Error::invalid(format!("url: {fault}")))?;
        let goal = Goal::Restore { topic: name.to_owned(), url: url.trim().to_owned() };
        self.start_task(caller, goal, None).await
    }

    fn source(&self, url: &str) -> Result<Source, millrace_cloud::OpenError> {
        let url = Location::parse(url)?.to_string();
        let mut parts = url.trim_end_matches('/').rsplitn(3, '/');
        let (id, name, root) =
            (parts.next().and_then(|it| it.parse().ok()), parts.next(), parts.next());
        match (id, name, root.map(|root| format!("{root}/"))) {
            (Some(id), Some(name), Some(root))
                if check_topic_name(name).is_ok() && Location::parse(&root).is_ok() =>
            {
                Ok(Source {
                    store: (self.cloud.open)(&root)?,
                    topic: Some((name.to_owned(), TopicId(id))),
                })
            }
            _ => Ok(Source { store: (self.cloud.open)(&url)?, topic: None }),
        }
    }

    /// They run on the first active broker. The next one goes on with what is not copied yet.
    pub(super) async fn run_restores(self: &Arc<Self>) {
        let mut images = self.images();
        let mut running = BTreeMap::<TaskId, AbortOnDropHandle<()>>::new();
        loop {
            let image = Arc::clone(&images.borrow_and_update());
            let is_ours = self.is_first_broker(&image);
            running.retain(|id, _| {
                is_ours && image.tasks().get(*id).is_some_and(|it| it.is_running())
            });
            for task in image.tasks().running().filter(|_| is_ours) {
                if let Goal::Restore { topic, url } = &task.goal {
                    running.entry(task.id).or_insert_with(|| {
                        let (broker, id) = (Arc::clone(self), image.restored_by(task));
                        let restore = Restore {
                            broker,
                            task: task.id,
                            name: topic.clone(),
                            url: url.clone(),
                            id,
                        };
                        AbortOnDropHandle::new(tokio::spawn(restore.run()))
                    });
                }
            }
            if images.changed().await.is_err() {
                return;
            }
        }
    }
}

impl Restore {
    /// It is dropped once the task has ended.
    async fn run(self) {
        let mut failures = 0;
        loop {
            let Err(failure) = self.attempt(&mut failures).await else { return };
            failures += u32::from(!matches!(failure, Failure::Quorum(_)));
            let event = match failure {
                Failure::Lasting(reason) => TaskEvent::Ended(Err(reason)),
                failure if failures >= ATTEMPTS => TaskEvent::Ended(Err(failure.to_string())),
                failure => TaskEvent::Hindered(Some(failure.to_string())),
            };
            let _ = self.broker.run_task(self.task, event).await;
            sleep(PAUSE).await;
        }
    }

    async fn find(&self) -> Result<Backup, Failure> {
        let source =
            self.broker.source(&self.url).map_err(|it| Failure::Lasting(it.to_string()))?;
        let (name, id) = match source.topic {
            Some(topic) => topic,
            None => {
                let mut ids = topic_ids(&*source.store, &self.name).await?;
                ids.remove(&self.id);
                if ids.len() > 1 {
                    let folders =
                        Vec::from_iter(ids.iter().map(|id| topic_folder(&self.name, *id)));
                    let folders = folders.join(", ");
                    return Err(Failure::Lasting(format!(
                        "several topics had this name: add one of {folders} to the URL"
                    )));
                }
                (self.name.clone(), ids.pop_first().unwrap_or_default())
            }
        };
        let backup = Backup::find(source.store, &name, id).await?;
        if backup.partitions.is_empty() {
            return Err(Failure::Lasting(format!("the store has no manifest of topic '{name}'")));
        }
        if let Some(folder) = backup.unlisted.first() {
            return Err(Failure::Unlisted(folder.clone()));
        }
        Ok(backup)
    }

    async fn attempt(&self, failures: &mut u32) -> Result<(), Failure> {
        let (broker, backup) = (&self.broker, self.find().await?);
        let store = broker.shared_store()?;
        let present = BTreeSet::from_iter(store.list(topic_folder(&self.name, self.id)).await?);
        let (mut done, mut total) = (Work::default(), Work::default());
        for holding in backup.partitions.values() {
            total.bytes = total.bytes.saturating_add(holding.manifest.bytes());
            total.moves += 1;
        }
        let (mut tiers, mut reported) = (Vec::new(), Instant::now());
        for (&index, holding) in &backup.partitions {
            let target = Shelf::new(
                Arc::clone(&store),
                self.name.as_str().into(),
                PartitionId { topic: self.id, index },
            );
            let (count, mut next, mut copying) =
                (holding.object_count(), 0, FuturesUnordered::new());
            loop {
                while next < count && copying.len() < super::UPLOADS {
                    copying.push(holding.copy(next, &target, &present, broker.budget()));
                    next += 1;
                }
                let Some(copied) = copying.next().await else { break };
                if copied? {
                    *failures = 0;
                }
                done.bytes += holding.manifest.bytes() / count as u64;
                if reported.elapsed() >= PAUSE {
                    self.report(done, total).await?;
                    reported = Instant::now();
                }
            }
            tiers.push((index, holding.finish(&target, broker.now()).await?));
            done.moves += 1;
        }
        self.report(total, total).await?;
        let topic = NewTopic {
            partition_count: i32::try_from(backup.partition_count()).ok(),
            overrides: kept_overrides(&backup),
            ..NewTopic::named(self.name.as_str())
        };
        let request = TierRequest::Restore {
            task: self.task,
            topic,
            defaults: broker.topic_defaults(),
            tiers,
        };
        broker.propose(Request::Tiers(request)).await.map(drop).map_err(failure_of)
    }

    async fn report(&self, done: Work, total: Work) -> Result<(), Failure> {
        let request =
            millrace_metadata::TaskRequest::Run(self.task, TaskEvent::Progressed { done, total });
        self.broker.propose(Request::Tasks(request)).await.map(drop).map_err(failure_of)
    }
}

fn failure_of(error: ProposeError) -> Failure {
    match error {
        ProposeError::Refused(refusal) => Failure::Lasting(refusal.to_string()),
        other => Failure::Quorum(other),
    }
}

/// As the partition that uploaded last knew them. A range topic comes back with fixed partitions.
fn kept_overrides(backup: &Backup) -> Overrides {
    let newest = backup.partitions.values().max_by_key(|it| it.manifest.last_stored());
    let mut overrides = newest.map(|it| it.manifest.overrides.clone()).unwrap_or_default();
    overrides.retain(|key, _| {
        !is_range_key(key) && !NOT_RESTORED.iter().any(|start| key.starts_with(start))
    });
    overrides
}
