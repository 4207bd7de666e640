use kafka_protocol::messages::list_partition_reassignments_response::{
    OngoingPartitionReassignment, OngoingTopicReassignment,
};
use kafka_protocol::messages::{
    ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse,
};
use millrace_access::Operation;

use super::Call;
use super::admin::{broker_ids, by_topic, chosen, code_and_message};
use crate::Broker;

pub(super) async fn handle(
    broker: &Broker,
    call: &Call,
    request: ListPartitionReassignmentsRequest,
) -> ListPartitionReassignmentsResponse {
    let image = match broker.fresh_image(&call.caller, Operation::Describe).await {
        Ok(image) => image,
        Err(error) => {
            let (code, message) = code_and_message::<()>(&Err(error));
            let response = ListPartitionReassignmentsResponse::default();
            return response.with_error_code(code).with_error_message(message);
        }
    };
    let asked = request.topics.as_ref();
    let is_wanted =
        chosen(&image, asked.map(|all| all.iter().map(|it| (&it.name, &it.partition_indexes))));
    let moving = image.moves().reassignments().filter(|(id, _)| is_wanted(*id));
    let entries = moving.filter_map(|(id, reassignment)| {
        let partition = image.partition(id)?;
        let entry = OngoingPartitionReassignment::default()
            .with_partition_index(id.index.0)
            .with_replicas(broker_ids(&reassignment.replicas(partition)))
            .with_adding_replicas(broker_ids(&reassignment.adding()))
            .with_removing_replicas(broker_ids(&reassignment.removing(partition)));
        Some((id, entry))
    });
    let topics = by_topic(&image, entries).map(|(name, partitions)| {
        OngoingTopicReassignment::default().with_name(name).with_partitions(partitions)
    });
    ListPartitionReassignmentsResponse::default()
        .with_error_message(None)
        .with_topics(topics.collect())
}
