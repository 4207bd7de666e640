use foldhash::HashMap;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_offsets_request::ListOffsetsPartition;
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse};
use millrace_access::{Operation, Resource};
use millrace_wire::{PartitionIndex, Timestamp};

use super::{Call, epoch_if_given, isolation};
use crate::{Broker, Found, Isolation, Position, TopicKey};

pub(super) async fn handle(
    broker: &Broker,
    call: &Call,
    request: ListOffsetsRequest,
) -> ListOffsetsResponse {
    let mut mentions = HashMap::<_, u32>::default();
    for topic in &request.topics {
        for partition in &topic.partitions {
            *mentions.entry((&topic.name, partition.partition_index)).or_default() += 1;
        }
    }
    let (mut topics, isolation) = (Vec::new(), isolation(request.isolation_level));
    for topic in &request.topics {
        let mut partitions = Vec::new();
        // A denial comes before whatever else is wrong with a partition's entry.
        let granted =
            broker.authorize(&call.caller, Operation::Describe, Resource::Topic(&topic.name));
        for partition in &topic.partitions {
            let found = match mentions.remove(&(&topic.name, partition.partition_index)) {
                Some(_) if granted.is_err() => Err(ResponseError::TopicAuthorizationFailed),
                Some(1) => {
                    find(broker, call, TopicKey::Name(&topic.name), partition, isolation).await
                }
                Some(_) => Err(ResponseError::InvalidRequest),
                None => continue,
            };
            let response = ListOffsetsPartitionResponse::default()
                .with_partition_index(partition.partition_index);
            partitions.push(match found {
                Ok(Some(found)) => response
                    .with_offset(found.offset.0)
                    .with_timestamp(found.timestamp.0)
                    .with_leader_epoch(if call.version >= 4 { found.epoch.0 } else { -1 }),
                Ok(None) => response,
                Err(error) => response.with_error_code(error.code()),
            });
        }
        topics.push(
            ListOffsetsTopicResponse::default()
                .with_name(topic.name.clone())
                .with_partitions(partitions),
        );
    }
    ListOffsetsResponse::default().with_topics(topics)
}

async fn find(
    broker: &Broker,
    call: &Call,
    topic: TopicKey<'_>,
    partition: &ListOffsetsPartition,
    isolation: Isolation,
) -> Result<Option<Found>, ResponseError> {
    let position = match (partition.timestamp, call.version) {
        (time @ 0.., _) => Position::Time(Timestamp(time)),
        (-1, _) => Position::Latest,
        (-2, _) => Position::Earliest,
        (-3, 7..) => Position::MaxTime,
        (-4, 8..) => Position::EarliestLocal,
        (-5, 9..) => Position::LastUploaded,
        (-6, 11..) => Position::NextToUpload,
        _ => return Err(ResponseError::UnsupportedVersion),
    };
    let (index, epoch) =
        (PartitionIndex(partition.partition_index), epoch_if_given(partition.current_leader_epoch));
    let found = broker.find_offset(&call.caller, topic, index, epoch, position, isolation).await;
    found.map_err(|error| match error.code() {
        // These versions predate this error. Their clients retry on the other.
        ResponseError::OffsetNotAvailable if call.version < 5 => ResponseError::LeaderNotAvailable,
        code => code,
    })
}
