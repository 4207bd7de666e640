//! What the cluster is doing and has been doing: traffic, lag, history and risks.
//!
//! Requests only add to counters: `meter` for each replica, `clients` and `keys` for each topic. All
//! else is pulled. `report` is one node's answer to a [`Question`], and `overview` joins those of all
//! nodes. `history` and `risks` are pure; `recording` and `operations` feed them.

mod clients;
#[cfg(test)]
mod fixtures;
mod history;
mod keys;
mod meter;
mod operations;
mod overview;
mod recording;
mod report;
mod retention;
mod risks;
mod saving;
mod series;

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;
use millrace_wire::{NodeId, Offset, PartitionId, PartitionIndex, Timestamp, TopicId};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use self::clients::Clients;
pub use self::clients::{BusyClient, Client, Writer};
pub use self::history::{HISTORY_MINUTES, Moment, Timeline};
use self::history::{History, Subject};
pub use self::keys::BusyKey;
pub(crate) use self::keys::Picker;
use self::keys::{Keys, Tally};
pub(crate) use self::meter::TrafficMeter;
pub use self::meter::{Rates, Traffic};
pub use self::operations::{Backlog, Busiest, Scrape};
pub use self::overview::{Lag, NodeStats, Overview, PartitionStats, TopicStats};
pub use self::recording::Whose;
use self::report::Trend;
pub use self::report::{Certificate, DirectoryStats, Focus, GroupStats, NodeReport, ReplicaStats};
use self::retention::Ages;
pub use self::risks::{Risk, RiskKind, Severity};
use crate::{Broker, Caller, Flow, TopicKey};

#[derive(Default)]
pub(crate) struct Observer {
    pub(crate) clients: Clients,
    keys: Keys,
    /// By the directory's place in `log.dirs`.
    trends: Mutex<BTreeMap<usize, Trend>>,
    history: Mutex<Arc<History>>,
}

/// What one node asks another. It travels, so variants are added at the end and never change.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Question {
    Report(Focus),
    Busiest(Vec<TopicId>),
    Ages(Vec<(PartitionId, Offset)>),
    Timeline(Subject, u32),
    /// The whole history, if it began before this time.
    HistoryBefore(Option<Timestamp>),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Reply {
    Report(NodeReport),
    Busiest(Vec<Tally>, Vec<BusyClient>),
    Ages(Ages),
    Timeline(Timeline),
    History(Option<Arc<History>>),
}

impl Broker {
    pub(crate) fn start_observing(&self) {
        self.spawn(Self::keep_history);
        let upkeep = self.directories.upkeep_runtime();
        self.spawn_on(upkeep, |broker| async move { broker.count_keys().await });
    }

    /// Counts what a Kafka client is given, for each partition and for the client.
    pub(crate) fn note_reads<'a>(
        &self,
        (caller, client_id): (&Caller, &str),
        reads: impl Iterator<Item = (TopicKey<'a>, PartitionIndex, usize)>,
    ) {
        let (who, now) = ((caller, Some(client_id.as_bytes())), self.now());
        for (topic, bytes) in self.partitions.count_reads(reads, now) {
            self.observer.clients.note(who, topic, (Flow::Fetch, bytes), now);
        }
    }

    pub(crate) async fn reply(&self, question: Question) -> Reply {
        let Observer { clients, keys, .. } = &self.observer;
        match question {
            Question::Report(focus) => Reply::Report(self.own_report(&focus).await),
            Question::Busiest(topics) => {
                let tallies = topics.iter().filter_map(|topic| keys.of(*topic, self.now()));
                Reply::Busiest(tallies.collect(), clients.busy(&topics, self.now()))
            }
            Question::Ages(places) => Reply::Ages(self.own_ages(places).await),
            Question::Timeline(subject, minutes) => {
                Reply::Timeline(self.own_timeline(&subject, minutes))
            }
            Question::HistoryBefore(time) => {
                let own = self.own_history();
                let is_older = own.began().is_some_and(|began| time.is_none_or(|it| began < it));
                Reply::History(is_older.then_some(own))
            }
        }
    }

    /// Asks those that are `wanted` of this node and the others that are alive, all at once.
    async fn ask_nodes(
        &self,
        wanted: impl Fn(NodeId) -> bool,
        question: Question,
    ) -> Vec<(NodeId, Option<Reply>)> {
        let (image, mut nodes, mut asked) = (self.image(), Vec::new(), Vec::new());
        for node in image.nodes() {
            if !(node.is_alive() || node.id == self.id()) || !wanted(node.id) {
                continue;
            }
            nodes.push(node.id);
            asked.push(self.ask_node(node.id, question.clone()));
        }
        nodes.into_iter().zip(join_all(asked).await).collect()
    }
}
