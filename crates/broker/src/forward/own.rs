//! A node's own writes to an internal topic that another node may lead.

use std::net::Ipv4Addr;

use bytes::Bytes;
use millrace_access::{Operation as Grant, Principal};
use millrace_wire::{PartitionId, PartitionIndex, TopicId};
use serde::{Deserialize, Serialize};

use super::link::{Job, Request, Step};
use super::operations::Operation;
use crate::{Broker, Caller, Fault};

impl Broker {
    /// Returns once the batch is committed. It needs feature level 3.
    pub(crate) async fn write_own(
        &self,
        topic: TopicId,
        index: PartitionIndex,
        batch: Bytes,
    ) -> Result<(), Fault> {
        let (host, listener) = (Ipv4Addr::LOCALHOST.into(), "".into());
        let caller = Caller { host, listener, principal: Principal::Node };
        self.at_leaders(&caller, topic, vec![(index, AppendOwn(batch))]).await.remove(0)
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
