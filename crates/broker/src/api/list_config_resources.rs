use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_config_resources_response::ConfigResource;
use kafka_protocol::messages::{ListConfigResourcesRequest, ListConfigResourcesResponse};
use millrace_access::{Operation, Resource};
use millrace_metadata::Scope;

use super::Call;
use super::admin::{resource, text};
use crate::Broker;

/// Version 0 asks only for subscriptions to client metrics, of which there are none.
pub(super) async fn handle(
    broker: &Broker,
    call: &Call,
    request: ListConfigResourcesRequest,
) -> ListConfigResourcesResponse {
    let (kinds, response) = (request.resource_types, ListConfigResourcesResponse::default());
    if let Err(denial) =
        broker.authorize(&call.caller, Operation::DescribeConfigs, Resource::Cluster)
    {
        return response.with_error_code(denial.code().code());
    }
    if !kinds.iter().copied().all(resource::is_known) {
        return response.with_error_code(ResponseError::UnsupportedVersion.code());
    }
    let is_wanted = |kind| call.version > 0 && (kinds.is_empty() || kinds.contains(&kind));
    let entry = |kind, name: String| {
        ConfigResource::default().with_resource_type(kind).with_resource_name(text(name))
    };
    let (image, mut resources) = (broker.image(), Vec::new());
    if is_wanted(resource::GROUP) {
        resources.extend(image.scopes().filter_map(|scope| match scope {
            Scope::Group(name) => Some(entry(resource::GROUP, name.to_string())),
            _ => None,
        }));
    }
    if is_wanted(resource::BROKER) {
        resources.extend(image.brokers().map(|node| entry(resource::BROKER, node.id.to_string())));
    }
    if is_wanted(resource::TOPIC) {
        resources.extend(
            image
                .listed_topics_from("")
                .map(|topic| entry(resource::TOPIC, topic.name.to_string())),
        );
    }
    response.with_config_resources(resources)
}
