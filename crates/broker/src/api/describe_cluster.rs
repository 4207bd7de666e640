use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::{BrokerId, DescribeClusterRequest, DescribeClusterResponse};
use millrace_access::Resource;

use super::Call;
use super::admin::{operations_if, text};
use super::metadata::{controller, reachable};
use crate::Broker;

const BROKERS: i8 = 1;
const CONTROLLERS: i8 = 2;

pub(super) async fn handle(
    broker: &Broker,
    call: &Call,
    request: DescribeClusterRequest,
) -> DescribeClusterResponse {
    let response = DescribeClusterResponse::default();
    if request.endpoint_type != BROKERS {
        let error = match request.endpoint_type {
            CONTROLLERS => ResponseError::MismatchedEndpointType,
            _ => ResponseError::UnsupportedEndpointType,
        };
        let message = text("this listener serves clients, and describes only brokers");
        return response.with_error_code(error.code()).with_error_message(Some(message));
    }
    let image = broker.image();
    let shown = image.brokers().filter(|node| node.is_alive() || request.include_fenced_brokers);
    let brokers = shown.filter_map(|node| {
        let endpoint = node.endpoint(&call.caller.listener)?;
        Some(
            DescribeClusterBroker::default()
                .with_broker_id(BrokerId(node.id.0))
                .with_rack(node.rack.as_ref().map(text))
                .with_host(text(&endpoint.host))
                .with_port(endpoint.port.into())
                .with_is_fenced(!node.is_alive()),
        )
    });
    let asks = request.include_cluster_authorized_operations;
    let operations = operations_if(asks, broker, call, Resource::Cluster);
    response
        .with_cluster_id(text(image.cluster_id().to_string()))
        .with_controller_id(controller(broker, &image, &reachable(&image, call)))
        .with_brokers(brokers.collect())
        .with_cluster_authorized_operations(operations)
}
