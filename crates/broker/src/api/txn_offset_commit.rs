//! TxnOffsetCommit. From version 5 it speaks the second protocol.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::{TxnOffsetCommitRequest, TxnOffsetCommitResponse};
use millrace_coordinator::transactions::TransactionError;
use millrace_coordinator::{Claim, Commit, GroupError};
use millrace_metadata::TopicRef;
use millrace_wire::{LeaderEpoch, Offset, PartitionIndex, TopicId};

use super::Call;
use super::transactional::producer;
use crate::{Broker, OffsetToCommit, Transaction};

pub(super) async fn handle(
    broker: &Broker,
    call: &Call,
    request: TxnOffsetCommitRequest,
) -> TxnOffsetCommitResponse {
    let transaction = Transaction {
        id: &request.transactional_id,
        producer: producer(request.producer_id, request.producer_epoch),
        adds: call.version >= 5,
    };
    let claim = Claim {
        member_id: &request.member_id,
        instance_id: request.group_instance_id.as_deref(),
        generation: request.generation_id_or_member_epoch,
    };
    let commit = Commit { group: &request.group_id, claim, retention_ms: None };
    let topics: Vec<_> = (request.topics.iter())
        .map(|topic| match call.version {
            ..6 => TopicRef::Name(topic.name.to_string()),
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
    let committed =
        broker.commit_offsets_in_transaction(&call.caller, transaction, commit, &offsets);
    let mut outcomes = committed.await.into_iter();
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut outcomes).map(|(partition, outcome)| {
            TxnOffsetCommitResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(outcome.map_or_else(|it| refusal(it, call.version).code(), |()| 0))
        });
        TxnOffsetCommitResponseTopic::default()
            .with_partitions(partitions.collect())
            .with_name(topic.name)
            .with_topic_id(topic.topic_id)
    });
    TxnOffsetCommitResponse::default().with_topics(topics.collect())
}

/// Each version has only the errors that its clients know.
fn refusal(error: GroupError, version: i16) -> ResponseError {
    match error {
        GroupError::Transaction(TransactionError::Fenced) => ResponseError::InvalidProducerEpoch,
        GroupError::Transaction(TransactionError::NotEnlisted) if version < 4 => {
            ResponseError::InvalidTxnState
        }
        GroupError::GroupNotFound | GroupError::StaleEpoch if version < 6 => {
            ResponseError::IllegalGeneration
        }
        GroupError::Loading if version < 2 => ResponseError::CoordinatorNotAvailable,
        error => error.code(),
    }
}
