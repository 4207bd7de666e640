//! What a transactional producer asks of its coordinator.

use std::sync::Arc;

use millrace_access::{Operation, Resource};
use millrace_coordinator::transactions::{End, Init, Partition, Producer, TransactionError};
use millrace_metadata::Topic;
use millrace_wire::{PartitionId, PartitionIndex};

use crate::shards::home_of;
use crate::{Broker, Caller};

impl Broker {
    /// Gives a producer an identity under a transactional id, and fences its predecessors.
    pub async fn init_transactions(
        &self,
        caller: &Caller,
        init: Init<'_>,
    ) -> Result<Producer, TransactionError> {
        self.ask_transaction(caller, init.id, |it, now, spare| it.init(now, init, spare)).await
    }

    /// Adds all of these partitions to a transaction, or none, and gives an outcome for each.
    pub async fn add_partitions_to_transaction(
        &self,
        caller: &Caller,
        id: &str,
        producer: Producer,
        partitions: &[(&str, PartitionIndex)],
    ) -> Vec<Result<(), TransactionError>> {
        if let Err(denial) = self.authorize_transaction(caller, Operation::Write, id) {
            return vec![Err(denial); partitions.len()];
        }
        let image = self.image();
        let found = Vec::from_iter(partitions.iter().map(|&(topic, index)| {
            let granted = self.authorize(caller, Operation::Write, Resource::Topic(topic));
            granted.map_err(|_| TransactionError::TopicDenied)?;
            locate(image.topic(topic), index)
        }));
        let all = found.iter().cloned().collect::<Result<Vec<_>, _>>();
        match all {
            Ok(all) => vec![self.add(caller, id, producer, &all).await; all.len()],
            Err(_) => {
                found.into_iter().map(|it| it.and(Err(TransactionError::NotAttempted))).collect()
            }
        }
    }

    /// Lets a transaction commit offsets to a group.
    pub async fn add_group_to_transaction(
        &self,
        caller: &Caller,
        id: &str,
        producer: Producer,
        group: &str,
    ) -> Result<(), TransactionError> {
        self.authorize_transaction(caller, Operation::Write, id)?;
        self.authorize_group(caller, Operation::Read, group)
            .map_err(|_| TransactionError::GroupDenied)?;
        let topic = self.topic_of::<millrace_coordinator::Coordinator>().await;
        let home = locate(topic.as_ref(), home_of(group, topic.as_deref())?.index)?;
        self.add(caller, id, producer, &[home]).await
    }

    /// Commits or aborts a transaction, and gives the identity for the next. It returns once that is
    /// certain, which is before readers can tell.
    pub async fn end_transaction(
        &self,
        caller: &Caller,
        end: End<'_>,
    ) -> Result<Producer, TransactionError> {
        self.ask_transaction(caller, end.id, |it, now, spare| it.end(now, end, spare)).await
    }

    pub(super) async fn add(
        &self,
        caller: &Caller,
        id: &str,
        producer: Producer,
        partitions: &[Partition],
    ) -> Result<(), TransactionError> {
        self.ask_transaction(caller, id, |it, now, _| it.add(now, id, producer, partitions)).await
    }
}

pub(super) fn locate(
    topic: Option<&Arc<Topic>>,
    index: PartitionIndex,
) -> Result<Partition, TransactionError> {
    let topic = topic.filter(|topic| topic.partition(index).is_some());
    let topic = topic.ok_or(TransactionError::UnknownPartition)?;
    Ok(Partition { topic: Arc::clone(&topic.name), id: PartitionId { topic: topic.id, index } })
}
