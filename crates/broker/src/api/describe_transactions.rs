//! DescribeTransactions.

use kafka_protocol::messages::describe_transactions_response::{TopicData, TransactionState};
use kafka_protocol::messages::{DescribeTransactionsRequest, DescribeTransactionsResponse};
use millrace_coordinator::transactions::Entry;

use super::Call;
use super::admin::text;
use crate::Broker;

pub(super) async fn handle(
    broker: &Broker,
    call: &Call,
    request: DescribeTransactionsRequest,
) -> DescribeTransactionsResponse {
    let ids: Vec<_> = request.transactional_ids.iter().map(|id| id.as_str()).collect();
    let described = broker.describe_transactions(&call.caller, &ids).await;
    let states = request.transactional_ids.into_iter().zip(described).map(|(id, entry)| {
        let failed = |code| TransactionState::default().with_error_code(code);
        entry.map_or_else(|error| failed(error.code().code()), state).with_transactional_id(id)
    });
    DescribeTransactionsResponse::default().with_transaction_states(states.collect())
}

fn state(entry: Entry) -> TransactionState {
    let topics = entry.partitions.chunk_by(|a, b| a.topic == b.topic).map(|partitions| {
        TopicData::default()
            .with_topic(text(&*partitions[0].topic))
            .with_partitions(partitions.iter().map(|partition| partition.id.index.0).collect())
    });
    TransactionState::default()
        .with_transaction_state(entry.state.name().into())
        .with_transaction_timeout_ms(entry.timeout_ms)
        .with_transaction_start_time_ms(entry.started_at.0)
        .with_producer_id(entry.producer.id.0.into())
        .with_producer_epoch(entry.producer.epoch)
        .with_topics(topics.collect())
}
