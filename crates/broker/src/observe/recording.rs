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
use tokio::time::sleep;

use super::history::{History, Subject};
use super::{Focus, Question, Reply, Timeline};
use crate::{Broker, Caller, Error};

/// The part of `memory.max.bytes` that the series may take, beside it.
const MEMORY_SHARE: usize = 16;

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

    pub(super) async fn keep_history(&self) {
        loop {
            self.note_free_space();
            if self.voters().contains(&self.id()) {
                self.inherit_history().await;
                let reports = self.reports(Focus::Everything).await;
                let (image, room_bytes) = (self.image(), self.budget.limit() / MEMORY_SHARE);
                let mut history = self.observer.history.lock();
                Arc::make_mut(&mut history).record(&image, reports, self.now(), room_bytes);
            } else {
                *self.observer.history.lock() = Arc::<History>::default();
            }
            sleep(self.sample_interval()).await;
        }
    }

    async fn inherit_history(&self) {
        for keeper in self.voters().into_iter().filter(|node| *node != self.id()) {
            let began = self.observer.history.lock().began();
            if let Some(Reply::History(Some(older))) =
                self.ask_node(keeper, Question::HistoryBefore(began)).await
            {
                *self.observer.history.lock() = older;
            }
        }
    }
}
