//! A member's steps as an HTTP consumer, whose id is both its name and its session.

use millrace_broker::{Fault, FaultKind};
use millrace_coordinator::{Consumer, GroupError, GroupPolicy, TopicPartition};
use millrace_wire::{Offset, PartitionId};
use tokio::time::timeout;

use super::{GROUP, Member, TIMEOUT_MS, TOPIC};
use crate::clients::{REQUEST_TIMEOUT, caller};

impl Member {
    pub(super) async fn stay_http(&mut self) -> Result<(), GroupError> {
        let (consumer, is_new) = (self.consumer(), self.epoch == 0);
        let holding =
            self.owned.keys().map(|id| TopicPartition { topic: TOPIC.into(), index: id.index });
        let holding = Vec::from_iter(holding);
        let answer = self.ask(async move |broker| {
            let caller = caller();
            let steps = async {
                if is_new {
                    let policy = GroupPolicy { timeout_ms: TIMEOUT_MS, ..GroupPolicy::default() };
                    broker.set_group_policy(&caller, GROUP, policy).await?;
                    broker
                        .add_consumer(&caller, GROUP, consumer.clone(), vec![TOPIC.into()])
                        .await?;
                }
                broker.keep_consumer(&caller, GROUP, consumer, holding).await
            };
            verdict(steps).await
        });
        if let Some(cursors) = answer.await.transpose()? {
            let topic = self.topic;
            let id = |partition: &TopicPartition| PartitionId { topic, index: partition.index };
            self.adopt(cursors.iter().map(|(partition, _)| id(partition)));
            for (partition, cursor) in &cursors {
                self.owned.entry(id(partition)).or_default().get_or_insert(*cursor..*cursor);
            }
            self.epoch = 1;
        }
        Ok(())
    }

    pub(super) async fn commit_http(
        &mut self,
        id: PartitionId,
        end: Offset,
    ) -> Option<Result<(), GroupError>> {
        let consumer = self.consumer();
        let answer = self.ask(async move |broker| {
            verdict(broker.move_cursors(&caller(), GROUP, consumer, vec![(id, end)])).await
        });
        answer.await
    }

    fn consumer(&self) -> Consumer {
        Consumer { name: self.id.as_str().into(), session: self.id.as_str().into() }
    }
}

/// A node stops trying before its client gives up, so that no request overtakes a later one.
async fn verdict<T>(request: impl Future<Output = Result<T, Fault>>) -> Result<T, GroupError> {
    match timeout(REQUEST_TIMEOUT / 2, request).await.map(|it| it.map_err(|fault| fault.kind)) {
        Ok(Ok(answer)) => Ok(answer),
        Ok(Err(FaultKind::NotFound | FaultKind::Conflict)) => Err(GroupError::UnknownMember),
        _ => Err(GroupError::Unavailable),
    }
}
