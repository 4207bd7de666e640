use foldhash::HashSet;
use kafka_protocol::messages::describe_producers_response::{
    PartitionResponse, ProducerState, TopicResponse,
};
use kafka_protocol::messages::{DescribeProducersRequest, DescribeProducersResponse, ProducerId};
use millrace_wire::PartitionIndex;

use super::Call;
use super::admin::text;
use crate::{Broker, Error, TopicKey};

pub(super) async fn handle(
    broker: &Broker,
    call: &Call,
    request: DescribeProducersRequest,
) -> DescribeProducersResponse {
    // The node's producers are bounded, so an answer is too if it lists no partition twice.
    let (mut asked, mut topics) = (HashSet::default(), Vec::new());
    for topic in &request.topics {
        let partitions = topic.partition_indexes.iter().map(|&index| {
            let producers = if asked.insert((&topic.name, index)) {
                broker.producers(&call.caller, TopicKey::Name(&topic.name), PartitionIndex(index))
            } else {
                Err(Error::invalid("the request names this partition twice"))
            };
            let response = PartitionResponse::default().with_partition_index(index);
            match producers {
                Ok(producers) => {
                    response.with_active_producers(producers.into_iter().map(describe).collect())
                }
                Err(error) => response
                    .with_error_code(error.code().code())
                    .with_error_message(Some(text(error.to_string()))),
            }
        });
        let response = TopicResponse::default().with_name(topic.name.clone());
        topics.push(response.with_partitions(partitions.collect()));
    }
    DescribeProducersResponse::default().with_topics(topics)
}

fn describe(state: millrace_log::ProducerState) -> ProducerState {
    ProducerState::default()
        .with_producer_id(ProducerId(state.id.0))
        .with_producer_epoch(state.epoch.into())
        .with_last_sequence(state.last_sequence.unwrap_or(-1))
        .with_last_timestamp(state.last_timestamp.0)
        .with_coordinator_epoch(state.coordinator_epoch.unwrap_or(-1))
        .with_current_txn_start_offset(state.transaction_start.map_or(-1, |offset| offset.0))
}
