//! AddPartitionsToTxn, in the versions that clients send. Later ones pass between Kafka's brokers.

use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::{AddPartitionsToTxnRequest, AddPartitionsToTxnResponse};
use millrace_wire::PartitionIndex;

use super::Call;
use super::transactional::{code, producer};
use crate::Broker;

pub(super) async fn handle(
    broker: &Broker,
    call: &Call,
    request: AddPartitionsToTxnRequest,
) -> AddPartitionsToTxnResponse {
    let mut partitions = Vec::new();
    for topic in &request.v3_and_below_topics {
        partitions
            .extend(topic.partitions.iter().map(|it| (topic.name.as_str(), PartitionIndex(*it))));
    }
    let id = &request.v3_and_below_transactional_id;
    let producer = producer(request.v3_and_below_producer_id, request.v3_and_below_producer_epoch);
    let added = broker.add_partitions_to_transaction(&call.caller, id, producer, &partitions).await;
    let mut outcomes = added.iter();
    let topics = request.v3_and_below_topics.into_iter().map(|topic| {
        let results = topic.partitions.iter().zip(&mut outcomes).map(|(index, outcome)| {
            AddPartitionsToTxnPartitionResult::default()
                .with_partition_index(*index)
                .with_partition_error_code(code(outcome, call.version >= 2))
        });
        AddPartitionsToTxnTopicResult::default()
            .with_results_by_partition(results.collect())
            .with_name(topic.name)
    });
    AddPartitionsToTxnResponse::default().with_results_by_topic_v3_and_below(topics.collect())
}
