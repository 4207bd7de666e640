//! Making sure, from any node, that a transaction's markers will reach a partition.

use std::time::Duration;

use millrace_coordinator::transactions::{Coordinator, Producer, TransactionError};
use millrace_wire::{LeaderEpoch, PartitionId};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::producing::locate;
use super::{Answer, Call};
use crate::shards::home_of;
use crate::{Broker, Caller};

/// How long a write waits for a coordinator that is moving, before its client is told to retry.
const PATIENCE: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_millis(20);

#[derive(Serialize, Deserialize)]
pub(crate) struct Enlistment {
    caller: Caller,
    id: String,
    producer: Producer,
    partitions: Vec<PartitionId>,
    add: bool,
    /// The id's partition, and the epoch in which the sender saw the receiver lead it.
    coordinator: (PartitionId, LeaderEpoch),
}

impl Broker {
    /// Returns once the partitions are in the producer's ongoing transaction, and that is committed.
    /// Without `add`, the producer must have added them itself.
    pub(crate) async fn enlist(
        &self,
        caller: &Caller,
        id: &str,
        producer: Producer,
        partitions: &[PartitionId],
        add: bool,
    ) -> Result<(), TransactionError> {
        let home = home_of(id, self.topic_of::<Coordinator>().await.as_deref())?;
        let deadline = Instant::now() + PATIENCE;
        loop {
            let led =
                self.image().partition(home).and_then(|it| Some((it.leader?, it.leader_epoch)));
            if let Some((node, epoch)) = led {
                let enlistment = Enlistment {
                    caller: caller.clone(),
                    id: id.to_owned(),
                    producer,
                    partitions: partitions.to_vec(),
                    add,
                    coordinator: (home, epoch),
                };
                if let Some(Answer::Enlisted(outcome)) =
                    self.call(node, Call::Enlist(enlistment)).await
                    && outcome != Err(TransactionError::NotCoordinator)
                {
                    return outcome;
                }
            }
            if Instant::now() >= deadline {
                return Err(TransactionError::Unavailable);
            }
            sleep(RETRY_PAUSE).await;
        }
    }
}

impl Enlistment {
    pub(super) async fn serve(self, broker: &Broker) -> Result<(), TransactionError> {
        let Self { caller, id, producer, partitions, add, coordinator: (home, epoch) } = self;
        let image = broker.image();
        // The sender may have had a marker from a later coordinator than this node has heard of.
        if image.partition(home).is_none_or(|partition| partition.leader_epoch < epoch) {
            return Err(TransactionError::NotCoordinator);
        }
        let found = partitions.iter().map(|it| locate(image.topic_by_id(it.topic), it.index));
        let partitions = found.collect::<Result<Vec<_>, _>>()?;
        if add {
            broker.add(&caller, &id, producer, &partitions).await
        } else {
            broker
                .ask_transaction(&caller, &id, |it, _, _| it.verify(&id, producer, &partitions))
                .await
        }
    }
}
