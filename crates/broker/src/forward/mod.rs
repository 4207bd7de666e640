//! Operations on partitions wherever they are led, for callers that cannot follow leaders themselves.
//!
//! Each runs at the leader as the same functions that serve Kafka's clients there. This node is a
//! leader like any other, reached without a connection. `operations.rs` has what is done, `link.rs`
//! how it travels, and this file where it goes and when it is tried again. `trunk.rs` carries the
//! many small calls of transactions.

mod groups;
mod link;
mod mirror;
mod nodes;
mod operations;
mod own;
mod questions;
mod ranges;
mod share;
mod trunk;

use std::collections::BTreeMap;
use std::future::pending;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{join_all, select_all};
use millrace_replica::Acks;
use millrace_wire::{Batch, NodeId, Offset, PartitionIndex, Timestamp, TopicId};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, timeout};

pub(crate) use self::link::Links;
use self::link::{Job, Request, Step};
pub use self::mirror::Stretch;
pub use self::nodes::{DiskReport, SettingReport};
use self::operations::{Append, Await, Describe, FindTime, Operation, Read};
pub use self::operations::{Extent, Page};
pub(crate) use self::ranges::Survey;
pub(crate) use self::trunk::Trunks;
use crate::partitions::HostedTopic;
use crate::{Broker, Caller, Error, Fault, FaultKind, Flow, Isolation, TopicKey};

const RETRY_PAUSE: Duration = Duration::from_millis(50);
/// An operation waits for a new leader for this many session timeouts, and at most this long.
const PATIENCE: (u32, Duration) = (3, Duration::from_secs(10));
/// Without the quorum no leader changes, and no node is declared dead.
const CUT_OFF_PATIENCE: Duration = Duration::from_secs(1);

impl Broker {
    /// The offsets and size of each partition.
    pub async fn extents(
        &self,
        caller: &Caller,
        topic: TopicId,
        indexes: Vec<PartitionIndex>,
    ) -> Vec<Result<Extent, Fault>> {
        self.at_leaders(caller, topic, indexes.into_iter().map(|index| (index, Describe)).collect())
            .await
    }

    /// For each partition, the first offset at or after `time`, or else its end.
    pub async fn offsets_at(
        &self,
        caller: &Caller,
        topic: TopicId,
        indexes: Vec<PartitionIndex>,
        time: Timestamp,
    ) -> Vec<Result<Offset, Fault>> {
        let steps = indexes.into_iter().map(|index| (index, FindTime(time)));
        self.at_leaders(caller, topic, steps.collect()).await
    }

    /// [`Self::read_isolated`], from the partition's start if that is above `from`.
    pub async fn read_page(
        &self,
        caller: &Caller,
        topic: TopicId,
        (index, from): (PartitionIndex, Offset),
        max_bytes: usize,
        isolation: Isolation,
    ) -> Result<Page, Fault> {
        let step = (index, Read { from, max_bytes, isolation });
        let page = self.at_leaders(caller, topic, vec![step]).await.remove(0)?;
        let read = (Flow::Fetch, page.batches.iter().map(Batch::size).sum());
        self.observer.clients.note((caller, None), topic, read, self.now());
        Ok(page)
    }

    /// Appends each partition's batches in order, up to the first that is refused, and gives the
    /// acknowledged place or the fault of each that was tried.
    pub async fn write(
        &self,
        caller: &Caller,
        topic: TopicId,
        batches: Vec<(PartitionIndex, Vec<Bytes>)>,
        acks: Acks,
    ) -> Vec<Vec<Result<(PartitionIndex, Offset), Fault>>> {
        let replicated = acks == Acks::All;
        let bytes = batches.iter().flat_map(|(_, batches)| batches).map(Bytes::len).sum();
        let steps =
            batches.into_iter().map(|(index, batches)| (index, Append { batches, replicated }));
        let outcomes = self.at_leaders(caller, topic, steps.collect()).await;
        if outcomes.iter().any(Result::is_ok) {
            self.observer.clients.note((caller, None), topic, (Flow::Produce, bytes), self.now());
        }
        outcomes
            .into_iter()
            .map(|outcome| outcome.unwrap_or_else(|fault| vec![Err(fault)]))
            .collect()
    }

    /// [`Self::wait_for_records`] at every leader. It may return before there are any.
    pub async fn wait_at_leaders(
        &self,
        caller: &Caller,
        topic: TopicId,
        cursors: &[(PartitionIndex, Offset)],
        isolation: Isolation,
    ) {
        let granted = self.authorize_job::<Await>(caller, topic);
        let Ok(topic) = granted.and_then(|()| self.partitions.topic(TopicKey::Id(topic))) else {
            return;
        };
        let steps: Vec<_> =
            cursors.iter().map(|(index, from)| (*index, Await(*from, isolation))).collect();
        let jobs = jobs((self.id(), caller), &topic, &steps, 0..steps.len());
        let waits: Vec<_> =
            jobs.map(|(leader, _, job)| Box::pin(self.perform_at(leader, job))).collect();
        if waits.is_empty() {
            pending::<()>().await;
        }
        if select_all(waits).await.0.iter().any(Result::is_err) {
            sleep(RETRY_PAUSE).await;
        }
    }

    /// [`Self::disk_bytes`] of any node, if it answers soon.
    pub async fn disk_bytes_of(&self, node: NodeId) -> Option<u64> {
        if node == self.id() {
            return Some(self.disk_bytes());
        }
        self.ask_briefly(node, &Request::DiskBytes).await
    }

    fn patience(&self) -> Duration {
        (self.settings().broker_session_timeout * PATIENCE.0).min(PATIENCE.1)
    }

    /// How long a request goes on once the quorum is lost. Looking is needed most then.
    fn patience_when_cut_off(&self, is_write: bool) -> Duration {
        if is_write { self.patience() } else { self.patience().min(CUT_OFF_PATIENCE) }
    }

    /// `None` unless the node answers soon.
    async fn ask_briefly<A: DeserializeOwned>(&self, node: NodeId, request: &Request) -> Option<A> {
        let asking = self.ask_within(node, request, self.patience_when_cut_off(false));
        timeout(self.patience(), asking).await.ok()?.ok()
    }

    /// A job is authorized where it starts. Wherever it runs, it is the node's own.
    fn authorize_job<O: Operation>(&self, caller: &Caller, topic: TopicId) -> Result<(), Error> {
        O::NEEDS.map_or(Ok(()), |needed| self.authorize_topic(caller, needed, TopicKey::Id(topic)))
    }

    /// Gives one outcome for each step. A step follows its leader through a failover.
    async fn at_leaders<O: Operation>(
        &self,
        caller: &Caller,
        topic: TopicId,
        steps: Vec<(PartitionIndex, O)>,
    ) -> Vec<Result<O::Output, Fault>> {
        if let Err(denial) = self.authorize_job::<O>(caller, topic) {
            return vec![Err(denial.into()); steps.len()];
        }
        let start = Instant::now();
        let mut outcomes = vec![Err(Error::UnknownTopicId.into()); steps.len()];
        let mut open: Vec<usize> = (0..steps.len()).collect();
        while let Ok(topic) = self.partitions.topic(TopicKey::Id(topic)) {
            let jobs = jobs((self.id(), caller), &topic, &steps, open.iter().copied());
            let done = jobs.map(|(leader, places, job)| async move {
                places.into_iter().zip(self.perform_at(leader, job).await)
            });
            for (place, outcome) in join_all(done).await.into_iter().flatten() {
                outcomes[place] = outcome;
            }
            open.retain(|place| {
                outcomes[*place].as_ref().is_err_and(|it| it.kind == FaultKind::Moving)
            });
            if self.is_cut_off() && start.elapsed() >= self.patience_when_cut_off(O::IS_WRITE) {
                let why =
                    "this node does not reach the quorum, and no leader that it knows answers";
                for place in open.drain(..) {
                    outcomes[place] = Err(Fault::new(FaultKind::Moving, why));
                }
            }
            if open.is_empty() || start.elapsed() >= self.patience() {
                break;
            }
            sleep(RETRY_PAUSE).await;
        }
        outcomes
    }

    async fn perform_at<O: Operation>(
        &self,
        leader: Option<NodeId>,
        job: Job<O>,
    ) -> Vec<Result<O::Output, Fault>> {
        let (count, patience) = (job.steps.len(), self.patience_when_cut_off(O::IS_WRITE));
        let failure = match leader {
            Some(own) if own == self.id() => return O::perform(self, job).await,
            Some(leader) => match self.ask_within(leader, &O::request(job), patience).await {
                Ok(outcomes) => return outcomes,
                Err(lost) if lost.was_sent && O::IS_WRITE => Fault::new(
                    FaultKind::Unavailable,
                    format!("{lost}; the write may still take effect"),
                ),
                Err(lost) => Fault::new(FaultKind::Moving, lost),
            },
            None => Fault::new(
                FaultKind::Unavailable,
                "the partition has no leader: no replica with all of its messages is alive",
            ),
        };
        vec![Err(failure); count]
    }
}

/// Sorts the steps at `places` into one job for each leader, which comes with the places of its steps.
/// The node `own` answers for released partitions.
fn jobs<O: Operation>(
    (own, caller): (NodeId, &Caller),
    topic: &HostedTopic,
    steps: &[(PartitionIndex, O)],
    places: impl Iterator<Item = usize>,
) -> impl Iterator<Item = (Option<NodeId>, Vec<usize>, Job<O>)> {
    let mut by_leader = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
    for place in places {
        let (index, operation) = steps[place].clone();
        let partition = topic.metadata.partition(index);
        let stand_in = || topic.stand_in(index).filter(|_| O::IS_WRITE).map(|it| it.leader);
        let leader = partition.and_then(|it| it.leader.or(it.is_released().then_some(own)));
        let leader = leader.or_else(stand_in);
        let (places, steps) = by_leader.entry(leader).or_default();
        places.push(place);
        steps.push(Step {
            index,
            epoch: partition.map(|it| it.leader_epoch).unwrap_or_default(),
            operation,
        });
    }
    by_leader.into_iter().map(move |(leader, (places, steps))| {
        (leader, places, Job { caller: caller.cleared(), topic: topic.id, steps })
    })
}
