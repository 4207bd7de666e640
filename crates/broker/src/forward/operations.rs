//! What a leader does for another node, in terms of the broker's own operations.

use bytes::Bytes;
use millrace_access::Operation as Grant;
use millrace_replica::Acks;
use millrace_wire::{Batch, Offset, PartitionIndex, Timestamp};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::link::{Job, Request, Step};
use crate::{Broker, Error, Fault, Isolation, Position, TopicKey};

pub(super) trait Operation: Clone + Send + Sync {
    type Output: Clone + Send + Sync + Serialize + DeserializeOwned;
    /// A write may go to a stand-in, and is not tried again when its answer was lost.
    const IS_WRITE: bool = false;
    /// What the caller must be allowed to do to the job's topic. `None` if that is only the way to a
    /// coordinator, or the work is the node's own.
    const NEEDS: Option<Grant> = Some(Grant::Describe);

    fn request(job: Job<Self>) -> Request;

    fn perform(
        broker: &Broker,
        job: Job<Self>,
    ) -> impl Future<Output = Vec<Result<Self::Output, Fault>>> + Send;
}

/// [`Offsets`](crate::Offsets), as any node can have them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Extent {
    pub earliest: Offset,
    pub latest: Offset,
    pub bytes: u64,
    pub damage: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Describe;

impl Operation for Describe {
    type Output = Extent;

    fn request(job: Job<Self>) -> Request {
        Request::Describe(job)
    }

    async fn perform(broker: &Broker, job: Job<Self>) -> Vec<Result<Extent, Fault>> {
        let describe = |step: &Step<Self>| {
            let it = broker.offsets(&job.caller, TopicKey::Id(job.topic), step.index)?;
            let damage = it.damage.map(|damage| damage.to_string());
            Ok(Extent { earliest: it.earliest, latest: it.latest, bytes: it.bytes, damage })
        };
        job.steps.iter().map(describe).collect()
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct FindTime(pub Timestamp);

impl Operation for FindTime {
    type Output = Offset;

    fn request(job: Job<Self>) -> Request {
        Request::FindTime(job)
    }

    async fn perform(broker: &Broker, job: Job<Self>) -> Vec<Result<Offset, Fault>> {
        let (caller, topic, mut outcomes) = (&job.caller, TopicKey::Id(job.topic), Vec::new());
        for Step { index, operation: Self(time), .. } in job.steps {
            let find = async {
                // The end is taken first, so that a message which arrives during the search is not skipped.
                let end = broker.offsets(caller, topic, index)?.latest;
                let found = broker
                    .find_offset(
                        caller,
                        topic,
                        index,
                        None,
                        Position::Time(time),
                        Isolation::Uncommitted,
                    )
                    .await?;
                Ok(found.map_or(end, |found| found.offset))
            };
            outcomes.push(find.await);
        }
        outcomes
    }
}

/// [`Records`](crate::Records), as any node can have them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Page {
    /// Where the read began.
    pub from: Offset,
    /// Those that the reader must not see are emptied. There are none at the reader's end.
    #[serde(with = "wire_form")]
    pub batches: Vec<Batch>,
}

pub(super) mod wire_form {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    use super::{Batch, Bytes};

    pub fn serialize<S: Serializer>(batches: &[Batch], serializer: S) -> Result<S::Ok, S::Error> {
        let whole = |batch: &Batch| Bytes::from([&batch.prefix(), batch.body()].concat());
        serializer.collect_seq(batches.iter().map(whole))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Batch>, D::Error> {
        let batches = Vec::<Bytes>::deserialize(deserializer)?.into_iter();
        batches.map(|bytes| Batch::stored(bytes).map_err(D::Error::custom)).collect()
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Read {
    pub from: Offset,
    pub max_bytes: usize,
    pub isolation: Isolation,
}

impl Operation for Read {
    const NEEDS: Option<Grant> = Some(Grant::Read);
    type Output = Page;

    fn request(job: Job<Self>) -> Request {
        Request::Read(job)
    }

    async fn perform(broker: &Broker, job: Job<Self>) -> Vec<Result<Page, Fault>> {
        let (topic, mut outcomes) = (TopicKey::Id(job.topic), Vec::new());
        for Step { index, operation: Self { mut from, max_bytes, isolation }, .. } in job.steps {
            outcomes.push(loop {
                match broker
                    .read_isolated(&job.caller, topic, index, from, max_bytes, isolation)
                    .await
                {
                    Ok(it) => {
                        let read = (topic, index, it.batches.iter().map(Batch::size).sum());
                        broker.partitions.count_reads([read].into_iter(), broker.now());
                        let shown = |batch: &Batch| {
                            if it.hides(batch) { batch.emptied() } else { batch.clone() }
                        };
                        break Ok(Page { from, batches: it.batches.iter().map(shown).collect() });
                    }
                    Err(Error::OutOfRange { start, .. }) if start > from => from = start,
                    Err(error) => break Err(error.into()),
                }
            });
        }
        outcomes
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Await(pub Offset, pub Isolation);

impl Operation for Await {
    const NEEDS: Option<Grant> = Some(Grant::Read);
    type Output = ();

    fn request(job: Job<Self>) -> Request {
        Request::Await(job)
    }

    async fn perform(broker: &Broker, job: Job<Self>) -> Vec<Result<(), Fault>> {
        let cursors: Vec<_> = job.steps.iter().map(|step| (step.index, step.operation.0)).collect();
        let isolation = job.steps.first().map(|step| step.operation.1).unwrap_or_default();
        broker.wait_for_records(&job.caller, TopicKey::Id(job.topic), &cursors, isolation).await;
        vec![Ok(()); cursors.len()]
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Append {
    pub batches: Vec<Bytes>,
    /// `acks=all`, or else `acks=1`.
    pub replicated: bool,
}

impl Operation for Append {
    const NEEDS: Option<Grant> = Some(Grant::Write);
    /// For each batch that was tried. The step as a whole fails only when nothing was written.
    type Output = Vec<Result<(PartitionIndex, Offset), Fault>>;
    const IS_WRITE: bool = true;

    fn request(job: Job<Self>) -> Request {
        Request::Append(job)
    }

    async fn perform(broker: &Broker, job: Job<Self>) -> Vec<Result<Self::Output, Fault>> {
        let topic = match broker.writable(&job.caller, TopicKey::Id(job.topic)) {
            Ok(topic) => topic,
            Err(error) => return vec![Err(error.into()); job.steps.len()],
        };
        let mut appended = Vec::new();
        for Step { index, operation: Self { batches, replicated }, .. } in job.steps {
            let (acks, mut writes) =
                (if replicated { Acks::All } else { Acks::Leader }, Vec::new());
            for batch in batches {
                // A copy has no spare capacity, which the log's cache would keep without counting it.
                let batch = broker.budget().charge(batch.len()).pin(batch.to_vec());
                writes.push(broker.append(&topic, index, batch, acks).await);
                if writes.last().is_some_and(Result::is_err) {
                    break;
                }
            }
            appended.push(writes);
        }
        let mut outcomes = Vec::new();
        for mut writes in appended {
            if let [Err(refusal)] = &writes[..] {
                outcomes.push(Err(refusal.clone().into()));
                continue;
            }
            broker.acknowledge(&mut writes).await;
            outcomes.push(Ok(writes
                .into_iter()
                .map(|write| Ok(write.map(|it| (it.index(), it.appended.base))?))
                .collect()));
        }
        outcomes
    }
}
