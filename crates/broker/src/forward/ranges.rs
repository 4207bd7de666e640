//! What the leaders of a range topic's partitions and lanes do for other nodes.

use millrace_access::Operation as Grant;
use millrace_range::Parcel;
use millrace_wire::{Batch, Mark, NodeId, Offset, PartitionId, PartitionIndex, TopicId};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::link::{Job, Request, Step};
use super::operations::Operation;
use crate::observe::Writer;
use crate::range::LaneReport;
use crate::{Broker, Caller, Fault};

impl Broker {
    /// Offers each parcel to its partition, and gives that partition's committed mark for the lane.
    pub(crate) async fn deliver(
        &self,
        caller: &Caller,
        topic: TopicId,
        parcels: &[Parcel],
    ) -> Vec<Result<Mark, Fault>> {
        let step = |parcel: &Parcel| {
            (parcel.partition, Deliver { previous: parcel.previous, batch: parcel.batch.clone() })
        };
        self.at_leaders(caller, topic, parcels.iter().map(step).collect()).await
    }

    pub(crate) async fn survey_lanes(
        &self,
        caller: &Caller,
        inlet: TopicId,
        lanes: Vec<(PartitionIndex, Survey)>,
    ) -> Vec<Result<LaneReport, Fault>> {
        self.at_leaders(caller, inlet, lanes).await
    }

    /// Those that have written to `topic` through `node`, if it answers soon.
    pub(crate) async fn writers_at(&self, node: NodeId, topic: TopicId) -> Option<Vec<Writer>> {
        if node == self.id() {
            return Some(self.observer.clients.writers(topic));
        }
        timeout(self.patience(), self.ask(node, &Request::Writers(topic))).await.ok()?.ok()
    }
}

/// It may be sent again whatever became of it: the mark keeps it from being taken twice.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Deliver {
    previous: Mark,
    #[serde(with = "one_batch")]
    batch: Batch,
}

mod one_batch {
    use serde::de::Error;
    use serde::{Deserializer, Serializer};

    use super::super::operations::wire_form;
    use super::Batch;

    pub fn serialize<S: Serializer>(batch: &Batch, serializer: S) -> Result<S::Ok, S::Error> {
        wire_form::serialize(std::slice::from_ref(batch), serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Batch, D::Error> {
        wire_form::deserialize(deserializer)?.pop().ok_or_else(|| D::Error::custom("no batch"))
    }
}

impl Operation for Deliver {
    const NEEDS: Option<Grant> = None;
    type Output = Mark;

    fn request(job: Job<Self>) -> Request {
        Request::Deliver(job)
    }

    async fn perform(broker: &Broker, job: Job<Self>) -> Vec<Result<Mark, Fault>> {
        let now = broker.now();
        let append = |Step { index, operation: Self { previous, batch }, .. }| {
            let batch = batch.kept_by(|bytes| broker.budget.charge(bytes.len()).pin(bytes));
            let id = PartitionId { topic: job.topic, index };
            broker.partitions.append_routed(id, previous, batch, now)
        };
        let pending: Vec<_> = job.steps.into_iter().map(append).collect();
        let mut marks = Vec::with_capacity(pending.len());
        for pending in pending {
            marks.push(async { Ok(broker.partitions.commit_mark(pending?).await?) }.await);
        }
        marks
    }
}

/// What to do before reporting on a lane.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Survey {
    Look,
    /// Its traffic is reported, and counted anew.
    TakeTraffic,
    /// Waits until the record at this offset is routed.
    Await(Offset),
}

impl Operation for Survey {
    type Output = LaneReport;

    fn request(job: Job<Self>) -> Request {
        Request::Survey(job)
    }

    async fn perform(broker: &Broker, job: Job<Self>) -> Vec<Result<LaneReport, Fault>> {
        let mut reports = Vec::new();
        for Step { index, operation, .. } in job.steps {
            let lane = PartitionId { topic: job.topic, index };
            reports.push(broker.report_on_lane(lane, operation).await.map_err(Fault::from));
        }
        reports
    }
}
