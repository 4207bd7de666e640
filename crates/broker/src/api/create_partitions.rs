use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::{CreatePartitionsRequest, CreatePartitionsResponse};
use millrace_metadata::Growth;

use super::Call;
use super::admin::{code_and_message, node_ids, once_each};
use crate::Broker;
use crate::topics::on_accepted;

pub(super) async fn handle(
    broker: &Broker,
    call: &Call,
    mut request: CreatePartitionsRequest,
) -> CreatePartitionsResponse {
    let topics =
        once_each(&mut request.topics, |topic| topic.name.clone(), |topic| Ok(growth(topic)));
    let results = on_accepted(topics, |topics| {
        broker.grow_topics(&call.caller, topics, request.validate_only)
    })
    .await;
    let results = request.topics.into_iter().zip(results).map(|(topic, result)| {
        let (code, message) = code_and_message(&result);
        CreatePartitionsTopicResult::default()
            .with_name(topic.name)
            .with_error_code(code)
            .with_error_message(message)
    });
    CreatePartitionsResponse::default().with_results(results.collect())
}

fn growth(topic: &CreatePartitionsTopic) -> Growth {
    let lists = topic.assignments.as_ref();
    let assignments =
        lists.map(|lists| lists.iter().map(|list| node_ids(&list.broker_ids)).collect());
    Growth { name: topic.name.to_string(), partition_count: topic.count, assignments }
}
