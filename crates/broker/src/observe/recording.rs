//! Who keeps the history, and how it is asked for.
//!
//! Each voter samples every node and keeps the history of the whole cluster, so it matters neither
//! who leads a partition nor who coordinates a group. A voter copies the history of another that goes
//! further back, which is how it has one again after a restart.

use std::sync::Arc;
use std::time::Duration;

use millrace_access::{Operation, Resource};
use millrace_metadata::Refusal;
use millrace_wire::NodeId;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::history::{History, Subject};
use super::{Focus, Question, Reply, Timeline, saving};
use crate::{Broker, Caller, Error};

/// The part of `memory.max.bytes` that the series may take, beside it.
const MEMORY_SHARE: usize = 16;
/// And at each stop.
const SAVE_EVERY: Duration = Duration::from_secs(600);
const SAVE_PATIENCE: Duration = Duration::from_secs(2);

/// Whose history is wanted.
#[derive(Clone, Copy, Debug)]
pub enum Whose<'a> {
    Cluster,
    Node(NodeId),
    Topic(&'a str),
    Group(&'a str),
}

impl Broker {
    /// The last `minutes`. A group that was never sampled has an empty one.
    pub async fn history(
        &self,
        caller: &Caller,
        whose: Whose<'_>,
        minutes: u32,
    ) -> Result<Timeline, Error> {
        let resource = match whose {
            Whose::Cluster | Whose::Node(_) => Resource::Cluster,
            Whose::Topic(name) => Resource::Topic(name),
            Whose::Group(name) => Resource::Group(name),
        };
        self.authorize(caller, Operation::Describe, resource)?;
        let image = self.image();
        let subject = match whose {
            Whose::Cluster => Subject::Cluster,
            Whose::Node(id) => Subject::Node(image.node(id).ok_or(Refusal::UnknownNode(id))?.id),
            Whose::Topic(name) => Subject::Topic(self.describe_topic(caller, name)?.id),
            Whose::Group(name) => Subject::Group(name.into()),
        };
        let mut keepers = self.voters();
        keepers.sort_by_key(|node| *node != self.id());
        for keeper in keepers {
            let question = Question::Timeline(subject.clone(), minutes);
            if let Some(Reply::Timeline(timeline)) = self.ask_node(keeper, question).await
                && !timeline.moments.is_empty()
            {
                return Ok(timeline);
            }
        }
        Ok(Timeline::default())
    }

    pub(super) fn own_timeline(&self, subject: &Subject, minutes: u32) -> Timeline {
        let first = self.now().plus_ms(-60_000 * i64::from(minutes));
        let step_ms = self.sample_interval().as_millis() as i64;
        self.observer.history.lock().timeline(subject, first, step_ms)
    }

    fn sample_interval(&self) -> Duration {
        self.settings().history_interval
    }

    pub(super) async fn keep_history(self: Arc<Self>) {
        let mut saved_at = Instant::now();
        loop {
            self.note_free_space();
            if self.voters().contains(&self.id()) {
                self.inherit_history().await;
                let (reports, now) = (self.reports(Focus::Everything).await, self.now());
                let (image, room_bytes) = (self.image(), self.budget.limit() / MEMORY_SHARE);
                let broker = Arc::clone(&self);
                self.on_upkeep_thread(move || {
                    let mut history = broker.observer.history.lock();
                    Arc::make_mut(&mut history).record(&image, reports, now, room_bytes);
                })
                .await;
            } else {
                *self.observer.history.lock() = Arc::<History>::default();
            }
            if saved_at.elapsed() >= SAVE_EVERY {
                self.save_history().await;
                saved_at = Instant::now();
            }
            sleep(self.sample_interval()).await;
        }
    }

    /// Another voter's has no gap for the time that this node was down, so the file comes last.
    async fn inherit_history(&self) {
        for keeper in self.voters().into_iter().filter(|node| *node != self.id()) {
            let question = Question::HistoryBefore(self.own_history().began());
            if let Some(Reply::History(Some(older))) = self.ask_node(keeper, question).await {
                *self.observer.history.lock() = older;
            }
        }
        if self.own_history().began().is_none()
            && let Some(saved) = saving::load(self.directories.first_disk()).await
        {
            *self.observer.history.lock() = Arc::new(saved.resumed());
        }
    }

    /// A disk that does not answer is not waited for.
    pub(crate) async fn save_history(&self) {
        let (history, disk) = (self.own_history(), self.directories.first_disk());
        let free_bytes = self.directories().next().and_then(|(_, _, log)| Some(log?.free_bytes()));
        let Some(free_bytes) = free_bytes.filter(|_| !history.is_empty()) else { return };
        let Some(bytes) = self.on_upkeep_thread(move || saving::encode(&history)).await else {
            return;
        };
        if let Ok(Err(error)) = timeout(SAVE_PATIENCE, saving::save(disk, free_bytes, bytes)).await
        {
            tracing::warn!("cannot save the history of traffic and lag: {error}");
        }
    }

    pub(super) fn own_history(&self) -> Arc<History> {
        Arc::clone(&self.observer.history.lock())
    }

    /// For work that grows with the cluster, which must not hold up metadata and group timers.
    pub(crate) async fn on_upkeep_thread<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        let working = self.directories.upkeep_runtime().spawn(async move { work() });
        AbortOnDropHandle::new(working).await.ok()
    }
}
