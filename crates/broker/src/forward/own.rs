//! A node's own writes to an internal topic that another node may lead.

use std::net::Ipv4Addr;

use bytes::Bytes;
use millrace_access::{Operation as Grant, Principal};
use millrace_wire::{Offset, PartitionId, PartitionIndex, TopicId};
use serde::{Deserialize, Serialize};

use super::link::{Job, Request, Step};
use super::operations::Operation;
use crate::{Broker, Caller, Error, Fault, TopicKey};

impl Caller {
    /// The node itself, which may do anything.
    pub fn node() -> Self {
        Self { host: Ipv4Addr::LOCALHOST.into(), listener: "".into(), principal: Principal::Node }
    }
}

impl Broker {
    /// Returns once the batch is committed. It needs feature level 3.
    pub(crate) async fn write_own(
        &self,
        topic: TopicId,
        index: PartitionIndex,
        batch: Bytes,
    ) -> Result<(), Fault> {
        self.at_leaders(&Caller::node(), topic, vec![(index, AppendOwn(batch))]).await.remove(0)
    }

    /// [`Self::write_own`], if the partition's log ends at `end`. It says whether it did.
    pub(crate) async fn write_own_at(
        &self,
        topic: TopicId,
        (index, end): (PartitionIndex, Offset),
        batch: Bytes,
    ) -> Result<bool, Fault> {
        self.at_leaders(&Caller::node(), topic, vec![(index, AppendAt(end, batch))]).await.remove(0)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct AppendOwn(Bytes);

impl Operation for AppendOwn {
    type Output = ();
    const IS_WRITE: bool = true;
    const NEEDS: Option<Grant> = None;

    fn request(job: Job<Self>) -> Request {
        Request::AppendOwn(job)
    }

    async fn perform(broker: &Broker, job: Job<Self>) -> Vec<Result<(), Fault>> {
        let mut outcomes = Vec::new();
        for Step { index, epoch, operation: Self(batch) } in job.steps {
            let partition = PartitionId { topic: job.topic, index };
            // A copy has no spare capacity, which the log's cache would keep without counting it.
            let outcome = match broker.append_internal(partition, epoch, batch.to_vec().into()) {
                Ok(receipt) => broker.committed(&receipt).await,
                Err(error) => Err(error),
            };
            outcomes.push(outcome.map_err(Fault::from));
        }
        outcomes
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct AppendAt(Offset, Bytes);

impl Operation for AppendAt {
    type Output = bool;
    const IS_WRITE: bool = true;
    const NEEDS: Option<Grant> = None;

    fn request(job: Job<Self>) -> Request {
        Request::AppendAt(job)
    }

    async fn perform(broker: &Broker, job: Job<Self>) -> Vec<Result<bool, Fault>> {
        let mut outcomes = Vec::new();
        for Step { index, epoch, operation: Self(end, batch) } in job.steps {
            let partition = PartitionId { topic: job.topic, index };
            let append = || -> Result<_, Error> {
                let _alone = broker.tables.appending.lock();
                let led = broker.partitions.led(TopicKey::Id(job.topic), index, Some(epoch))?;
                let is_next = led.log.extent(partition).is_some_and(|it| it.end == end);
                let append = || broker.append_internal(partition, epoch, batch.to_vec().into());
                is_next.then(append).transpose()
            };
            let outcome = match append() {
                Ok(Some(receipt)) => broker.committed(&receipt).await.map(|()| true),
                // Nothing was written, and the sender looks again.
                Ok(None) | Err(Error::Replica(_)) => Ok(false),
                Err(error) => Err(error),
            };
            outcomes.push(outcome.map_err(Fault::from));
        }
        outcomes
    }
}
