//! AlterShareGroupOffsets.

use kafka_protocol::messages::alter_share_group_offsets_response::{
    AlterShareGroupOffsetsResponsePartition as Partition,
    AlterShareGroupOffsetsResponseTopic as Topic,
};
use kafka_protocol::messages::{AlterShareGroupOffsetsRequest, AlterShareGroupOffsetsResponse};
use millrace_access::{Operation, Resource};
use millrace_coordinator::GroupError;
use millrace_wire::{Offset, PartitionIndex};

use super::Call;
use super::admin::text;
use crate::Broker;

pub(super) async fn handle(
    broker: &Broker,
    call: &Call,
    request: AlterShareGroupOffsetsRequest,
) -> AlterShareGroupOffsetsResponse {
    let starts = request.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|it| {
            (topic.topic_name.as_str(), PartitionIndex(it.partition_index), Offset(it.start_offset))
        })
    });
    let (starts, response) = (Vec::from_iter(starts), AlterShareGroupOffsetsResponse::default());
    let mut outcomes =
        match broker.set_share_offsets(&call.caller, &request.group_id, &starts).await {
            Ok(outcomes) => outcomes.into_iter(),
            Err(error) => {
                return response
                    .with_error_code(error.code().code())
                    .with_error_message(Some(text(error.to_string())));
            }
        };
    let image = broker.image();
    let topics = request.topics.iter().map(|asked| {
        let is_granted =
            broker.may(&call.caller, Operation::Read, Resource::Topic(&asked.topic_name));
        let id = image
            .topic(&asked.topic_name)
            .filter(|_| is_granted)
            .map(|topic| topic.id)
            .unwrap_or_default();
        let mut topic =
            Topic::default().with_topic_name(asked.topic_name.clone()).with_topic_id(id.0);
        for (asked, outcome) in asked.partitions.iter().zip(&mut outcomes) {
            let partition = Partition::default()
                .with_partition_index(asked.partition_index)
                .with_error_code(GroupError::code_of(&outcome))
                .with_error_message(outcome.err().map(|error| text(error.to_string())));
            topic.partitions.push(partition);
        }
        topic
    });
    response.with_responses(topics.collect())
}
