//! OffsetDelete.

use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use kafka_protocol::messages::{OffsetDeleteRequest, OffsetDeleteResponse};
use millrace_coordinator::GroupError;
use millrace_metadata::TopicRef;
use millrace_wire::PartitionIndex;

use super::Call;
use crate::Broker;

pub(super) async fn handle(
    broker: &Broker,
    call: &Call,
    request: OffsetDeleteRequest,
) -> OffsetDeleteResponse {
    let topics: Vec<_> =
        request.topics.iter().map(|topic| TopicRef::Name(topic.name.to_string())).collect();
    let mut partitions = Vec::new();
    for (asked, topic) in request.topics.iter().zip(&topics) {
        partitions.extend(
            asked
                .partitions
                .iter()
                .map(|partition| (topic, PartitionIndex(partition.partition_index))),
        );
    }
    let mut outcomes = match broker
        .delete_offsets(&call.caller, &request.group_id, &partitions)
        .await
    {
        Ok(outcomes) => outcomes.into_iter(),
        Err(error) => return OffsetDeleteResponse::default().with_error_code(error.code().code()),
    };
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut outcomes).map(|(partition, outcome)| {
            OffsetDeleteResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(GroupError::code_of(&outcome))
        });
        OffsetDeleteResponseTopic::default()
            .with_partitions(partitions.collect())
            .with_name(topic.name)
    });
    OffsetDeleteResponse::default().with_topics(topics.collect())
}
