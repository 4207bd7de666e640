//! Writes to mirrored topics, which only the cluster itself makes.

use std::collections::BTreeMap;
use std::ops::Range;

use futures_util::future::join_all;
use millrace_access::Operation as Grant;
use millrace_metadata::FeatureLevel;
use millrace_wire::{Batch, Offset, PartitionId, TopicId};
use serde::{Deserialize, Serialize};

use super::link::{Job, Request, Step};
use super::operations::{Operation, wire_form};
use crate::{Broker, Caller, Fault, TopicKey};

/// A stretch of another cluster's partition.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stretch {
    /// Where the partition starts there. What lies below is deleted here.
    pub earliest: Offset,
    /// It must begin at the end of the partition here.
    pub offsets: Range<Offset>,
    /// They ascend within `offsets`, may leave gaps, and name no producer.
    #[serde(with = "wire_form")]
    pub batches: Vec<Batch>,
}

impl Broker {
    /// Gives an outcome for each, once it is committed. One that does not come next is a conflict.
    pub async fn write_mirrored(
        &self,
        stretches: Vec<(PartitionId, Stretch)>,
    ) -> Vec<(PartitionId, Result<(), Fault>)> {
        let mut by_topic = BTreeMap::<TopicId, (Vec<_>, Vec<_>)>::new();
        for (id, stretch) in stretches {
            let (ids, steps) = by_topic.entry(id.topic).or_default();
            ids.push(id);
            steps.push((id.index, stretch));
        }
        let writes = by_topic.into_iter().map(|(topic, (ids, steps))| async move {
            let outcomes = match self.require_mirrors() {
                Ok(()) => self.at_leaders(&Caller::node(), topic, steps).await,
                Err(fault) => vec![Err(fault); ids.len()],
            };
            ids.into_iter().zip(outcomes)
        });
        join_all(writes).await.into_iter().flatten().collect()
    }

    /// A node of an older release would let anybody write to a mirrored topic.
    pub fn require_mirrors(&self) -> Result<(), Fault> {
        self.require_level(FeatureLevel(3))
    }
}

impl Operation for Stretch {
    type Output = ();
    const NEEDS: Option<Grant> = None;

    fn request(job: Job<Self>) -> Request {
        Request::Mirror(job)
    }

    async fn perform(broker: &Broker, job: Job<Self>) -> Vec<Result<(), Fault>> {
        let (caller, topic) = (Caller::node(), TopicKey::Id(job.topic));
        let charged =
            |batch: Batch| batch.kept_by(|bytes| broker.budget.charge(bytes.len()).pin(bytes));
        let mut writes = Vec::new();
        for Step { index, operation: Self { earliest, offsets, batches }, .. } in job.steps {
            let id = PartitionId { topic: job.topic, index };
            let (earliest, batches) = (earliest.min(offsets.end), batches.into_iter().map(charged));
            let write =
                broker.partitions.append_mirrored(id, offsets, batches.collect(), broker.now());
            writes.push((index, earliest, write));
        }
        let (mut outcomes, mut places, mut deletions) = (Vec::new(), Vec::new(), Vec::new());
        for (index, earliest, write) in writes {
            let outcome = match write {
                Ok(Some(receipt)) => broker.committed(&receipt).await,
                other => other.map(drop),
            };
            let here = outcome.and_then(|()| broker.offsets(&caller, topic, index));
            if here.as_ref().is_ok_and(|here| here.earliest < earliest) {
                places.push(outcomes.len());
                deletions.push((topic, index, Some(earliest)));
            }
            outcomes.push(here.map(drop).map_err(Fault::from));
        }
        let deleted = broker.delete_records(&caller, &deletions, broker.patience()).await;
        for (place, deleted) in places.into_iter().zip(deleted) {
            outcomes[place] = deleted.map(drop).map_err(Fault::from);
        }
        outcomes
    }
}
