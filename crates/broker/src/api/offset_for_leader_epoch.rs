use kafka_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use kafka_protocol::messages::{OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse};
use millrace_wire::{LeaderEpoch, PartitionIndex};

use super::{Call, epoch_if_given};
use crate::{Broker, TopicKey};

pub(super) async fn handle(
    broker: &Broker,
    call: &Call,
    request: OffsetForLeaderEpochRequest,
) -> OffsetForLeaderEpochResponse {
    let mut topics = Vec::new();
    for topic in request.topics {
        let mut partitions = Vec::new();
        for partition in &topic.partitions {
            let (key, index) = (TopicKey::Name(&topic.topic), PartitionIndex(partition.partition));
            let expected = epoch_if_given(partition.current_leader_epoch);
            let epoch = LeaderEpoch(partition.leader_epoch);
            let response = EpochEndOffset::default().with_partition(partition.partition);
            partitions.push(
                match broker.end_of_any_epoch(&call.caller, key, index, expected, epoch).await {
                    Ok(Some((epoch, end))) => {
                        response.with_leader_epoch(epoch.0).with_end_offset(end.0)
                    }
                    Ok(None) => response,
                    Err(error) => response.with_error_code(error.code().code()),
                },
            );
        }
        topics.push(
            OffsetForLeaderTopicResult::default()
                .with_partitions(partitions)
                .with_topic(topic.topic),
        );
    }
    OffsetForLeaderEpochResponse::default().with_topics(topics)
}
