use kafka_protocol::messages::{
    ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse,
};

use super::Call;
use crate::Broker;

/// A partition stays on the nodes where it was created, so none is ever being moved. Kafka's tools ask
/// this whenever they describe a topic.
pub(super) async fn handle(
    _: &Broker,
    _: &Call,
    _: ListPartitionReassignmentsRequest,
) -> ListPartitionReassignmentsResponse {
    ListPartitionReassignmentsResponse::default().with_error_message(None)
}
