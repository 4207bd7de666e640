//! OffsetCommit.

use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};
use millrace_coordinator::{Claim, Commit, GroupError};
use millrace_metadata::TopicRef;
use millrace_wire::{LeaderEpoch, Offset, PartitionIndex, TopicId};

use super::Call;
use crate::{Broker, OffsetToCommit};

pub(super) async fn handle(
    broker: &Broker,
    call: &Call,
    request: OffsetCommitRequest,
) -> OffsetCommitResponse {
    let commit = Commit {
        group: &request.group_id,
        claim: Claim {
            member_id: &request.member_id,
            instance_id: request.group_instance_id.as_deref(),
            generation: request.generation_id_or_member_epoch,
        },
        retention_ms: Some(request.retention_time_ms).filter(|ms| *ms != -1),
    };
    let topics: Vec<_> = (request.topics.iter())
        .map(|topic| match call.version {
            ..10 => TopicRef::Name(topic.name.to_string()),
            _ => TopicRef::Id(TopicId(topic.topic_id)),
        })
        .collect();
    let mut offsets = Vec::new();
    for (asked, topic) in request.topics.iter().zip(&topics) {
        offsets.extend(asked.partitions.iter().map(|partition| OffsetToCommit {
            topic,
            index: PartitionIndex(partition.partition_index),
            offset: Offset(partition.committed_offset),
            leader_epoch: LeaderEpoch(partition.committed_leader_epoch),
            metadata: partition.committed_metadata.as_deref().unwrap_or_default(),
        }));
    }
    let mut outcomes = broker.commit_offsets(&call.caller, commit, &offsets).await.into_iter();
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut outcomes).map(|(partition, outcome)| {
            OffsetCommitResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(code(outcome, call.version))
        });
        OffsetCommitResponseTopic::default()
            .with_partitions(partitions.collect())
            .with_name(topic.name)
            .with_topic_id(topic.topic_id)
    });
    OffsetCommitResponse::default().with_topics(topics.collect())
}

fn code(outcome: Result<(), GroupError>, version: i16) -> i16 {
    match outcome {
        // Older clients would take GROUP_ID_NOT_FOUND as fatal. This makes them join again.
        Err(GroupError::GroupNotFound) if version < 9 => {
            GroupError::IllegalGeneration.code().code()
        }
        outcome => GroupError::code_of(&outcome),
    }
}
