use kafka_protocol::messages::alter_partition_reassignments_response::{
    ReassignablePartitionResponse, ReassignableTopicResponse,
};
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse,
};
use millrace_access::Operation;

use super::Call;
use super::admin::{code_and_message, node_ids};
use crate::Broker;
use crate::placement::on_partitions;

pub(super) async fn handle(
    broker: &Broker,
    call: &Call,
    request: AlterPartitionReassignmentsRequest,
) -> AlterPartitionReassignmentsResponse {
    let image = broker.fresh_image(&call.caller, Operation::Alter).await;
    let (code, message) = code_and_message(&image);
    let may_resize = request.allow_replication_factor_change;
    let mut named = Vec::new();
    for topic in &request.topics {
        named.extend(topic.partitions.iter().map(|asked| {
            (topic.name.as_str(), asked.partition_index, asked.replicas.as_deref().map(node_ids))
        }));
    }
    let reassign = |targets| broker.reassign(&call.caller, targets, may_resize);
    let outcomes = match image {
        Ok(image) => on_partitions(&image, named, reassign).await,
        Err(denial) => vec![Err(denial); named.len()],
    };
    let mut outcomes = outcomes.into_iter();
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut outcomes).map(|(asked, outcome)| {
            let (code, message) = code_and_message(&outcome);
            ReassignablePartitionResponse::default()
                .with_partition_index(asked.partition_index)
                .with_error_code(code)
                .with_error_message(message)
        });
        ReassignableTopicResponse::default()
            .with_partitions(partitions.collect())
            .with_name(topic.name)
    });
    AlterPartitionReassignmentsResponse::default()
        .with_allow_replication_factor_change(may_resize || code != 0)
        .with_error_code(code)
        .with_error_message(message)
        .with_responses(topics.collect())
}
