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
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|partition| {
            let (key, index) = (TopicKey::Name(&topic.topic), PartitionIndex(partition.partition));
            let expected = epoch_if_given(partition.current_leader_epoch);
            let response = EpochEndOffset::default().with_partition(partition.partition);
            match broker.end_of_epoch(
                &call.caller,
                key,
                index,
                expected,
                LeaderEpoch(partition.leader_epoch),
            ) {
                Ok(Some((epoch, end))) => {
                    response.with_leader_epoch(epoch.0).with_end_offset(end.0)
                }
                Ok(None) => response,
                Err(error) => response.with_error_code(error.code().code()),
            }
        });
        OffsetForLeaderTopicResult::default()
            .with_partitions(partitions.collect())
            .with_topic(topic.topic)
    });
    OffsetForLeaderEpochResponse::default().with_topics(topics.collect())
}
