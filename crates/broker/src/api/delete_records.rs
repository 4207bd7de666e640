use std::time::Duration;

use kafka_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use kafka_protocol::messages::{DeleteRecordsRequest, DeleteRecordsResponse};
use millrace_wire::{Offset, PartitionIndex};

use super::Call;
use crate::{Broker, TopicKey};

/// The offset that stands for the high watermark.
const EVERYTHING: i64 = -1;

pub(super) async fn handle(
    broker: &Broker,
    call: &Call,
    request: DeleteRecordsRequest,
) -> DeleteRecordsResponse {
    let mut deletions = Vec::new();
    for topic in &request.topics {
        for partition in &topic.partitions {
            let before = (partition.offset != EVERYTHING).then_some(Offset(partition.offset));
            deletions.push((
                TopicKey::Name(&topic.name),
                PartitionIndex(partition.partition_index),
                before,
            ));
        }
    }
    let timeout = Duration::from_millis(request.timeout_ms.max(0) as u64);
    let mut outcomes = broker.delete_records(&call.caller, &deletions, timeout).await.into_iter();
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut outcomes).map(|(partition, outcome)| {
            let result = DeleteRecordsPartitionResult::default()
                .with_partition_index(partition.partition_index);
            match outcome {
                Ok(start) => result.with_low_watermark(start.0),
                Err(error) => result.with_low_watermark(-1).with_error_code(error.code().code()),
            }
        });
        DeleteRecordsTopicResult::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    DeleteRecordsResponse::default().with_topics(topics.collect())
}
