//! The thread on which a node does its share of every connector's work.
//!
//! It follows the table, and has one job for each connector's present revision. Every node is a
//! member of every sink's group (`member.rs`). A source runs on the one node that its id picks.

mod bell;
mod chunk;
mod decoder;
mod delivery;
mod lane;
mod member;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use futures_util::future::join_all;
use millrace_broker::{Broker, Rows, Table};
use millrace_budget::Budget;
use millrace_metadata::{Image, TABLE_TOPICS};
use millrace_wire::{NodeId, murmur2_partition};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

pub(crate) use self::member::{disband, policy};
use crate::kinds::Kind;
use crate::retry::{Backoff, fail};
use crate::store::{Definition, State};
use crate::{Context, Plan, Source};

/// How long deliveries under way get to finish when the node stops.
const STOP_GRACE: Duration = Duration::from_secs(5);
/// The table is read this often in any case, since a wait at a frozen leader never ends.
const LOOK_PAUSE: Duration = Duration::from_secs(5);

pub struct Runtime {
    stopping: CancellationToken,
    /// Closes when the thread's work is done.
    finished: oneshot::Receiver<()>,
}

impl Runtime {
    pub fn start(broker: Arc<Broker>) -> io::Result<Self> {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.enable_all().thread_name("connect-pool").build()?;
        let (stopping, (finish, finished)) = (CancellationToken::new(), oneshot::channel());
        let share = Budget::new(broker.budget().limit() / 4);
        let mut supervisor = Supervisor { broker, share, jobs: BTreeMap::new() };
        let stop = stopping.clone();
        thread::Builder::new().name("connect".to_owned()).spawn(move || {
            runtime.block_on(async {
                stop.run_until_cancelled(supervisor.follow()).await;
                supervisor.finish().await;
            });
            runtime.shutdown_background();
            drop(finish);
        })?;
        Ok(Self { stopping, finished })
    }

    /// Hands the work over to the other nodes.
    pub async fn stop(self) {
        self.stopping.cancel();
        let _closed = self.finished.await;
    }
}

struct Supervisor {
    broker: Arc<Broker>,
    share: Budget,
    jobs: BTreeMap<Uuid, Job>,
}

struct Job {
    revision: u64,
    stop: CancellationToken,
    task: JoinHandle<()>,
}

impl Supervisor {
    async fn follow(&mut self) {
        let mut images = self.broker.images();
        loop {
            let Ok(rows) = self.broker.read_table(Table::Connectors).await else {
                sleep(LOOK_PAUSE).await;
                continue;
            };
            self.reconcile(&rows);
            let topic = TABLE_TOPICS[Table::Connectors as usize];
            let is_used = images.borrow_and_update().topic(topic).is_some();
            tokio::select! {
                biased;
                () = self.broker.table_changed(Table::Connectors, &rows) => {}
                _ = images.changed(), if is_used => {}
                () = sleep(LOOK_PAUSE), if is_used => {}
            }
        }
    }

    fn reconcile(&mut self, rows: &Rows) {
        let image = self.broker.image();
        let own = Definition::all(rows).filter(|it| works_on(&image, it, self.broker.id()));
        let own = BTreeMap::from_iter(own.map(|it| (it.id, it)));
        for (id, job) in &self.jobs {
            if own.get(id).is_none_or(|it| it.revision != job.revision) {
                job.stop.cancel();
            }
        }
        self.jobs.retain(|_, job| !(job.stop.is_cancelled() && job.task.is_finished()));
        for (id, definition) in own {
            if self.jobs.get(&id).is_none_or(|job| job.stop.is_cancelled()) {
                let (earlier, revision) = (self.jobs.remove(&id), definition.revision);
                let (broker, share) = (Arc::clone(&self.broker), self.share.clone());
                let stop = CancellationToken::new();
                let work = work(broker, share, definition, stop.clone());
                let task = tokio::spawn(async move {
                    if let Some(earlier) = earlier {
                        _ = earlier.task.await;
                    }
                    work.await;
                });
                self.jobs.insert(id, Job { revision, stop, task });
            }
        }
    }

    async fn finish(&mut self) {
        self.jobs.values().for_each(|job| job.stop.cancel());
        _ = timeout(STOP_GRACE, join_all(self.jobs.values_mut().map(|job| &mut job.task))).await;
    }
}

/// A source goes to the live node that scores highest for it, so a death moves only that node's.
pub(crate) fn works_on(image: &Image, definition: &Definition, node: NodeId) -> bool {
    let mut brokers = image.brokers().map(|it| it.id);
    if Kind::named(&definition.kind).is_ok_and(Kind::is_sink) {
        return brokers.any(|id| id == node);
    }
    let score =
        |id: &NodeId| murmur2_partition(format!("{id} {}", definition.id).as_bytes(), i32::MAX);
    definition.state == State::Running
        && brokers.filter(|id| image.is_active(*id)).max_by_key(score) == Some(node)
}

async fn work(broker: Arc<Broker>, share: Budget, definition: Definition, stop: CancellationToken) {
    let context = match Context::new(&broker, &share, definition.clone()) {
        Ok(context) => context,
        Err(why) if definition.state == State::Running => {
            stop.run_until_cancelled(fail(&broker, &definition, why)).await;
            return;
        }
        Err(_) => return,
    };
    let job = async {
        match &context.checked.plan {
            Plan::Sink(sink) => member::run(&context, sink, &stop).await,
            Plan::Source(source) => _ = stop.run_until_cancelled(copy(&context, &**source)).await,
        }
    };
    tokio::select! {
        biased;
        () = job => {}
        () = context.report_troubles() => {}
    }
}

/// It stays when the source has ended, so that its last trouble is withdrawn.
async fn copy(context: &Context, source: &dyn Source) {
    let mut backoff = Backoff::new(None);
    while let Err(failure) = async { source.run(&context.take_over().await?).await }.await {
        backoff.after(context, failure).await;
    }
    context.healthy();
    std::future::pending().await
}
