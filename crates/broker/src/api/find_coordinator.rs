//! FindCoordinator.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{BrokerId, FindCoordinatorRequest, FindCoordinatorResponse};
use kafka_protocol::protocol::StrBytes;
use millrace_coordinator::GroupError;

use super::{Call, text};
use crate::Broker;

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;
const SHARE: i8 = 2;

pub(super) async fn handle(
    broker: &Broker,
    call: &Call,
    request: FindCoordinatorRequest,
) -> FindCoordinatorResponse {
    if call.version < 4 {
        let found = find(broker, call, request.key_type, request.key).await;
        return FindCoordinatorResponse::default()
            .with_error_code(found.error_code)
            .with_error_message(found.error_message)
            .with_node_id(found.node_id)
            .with_host(found.host)
            .with_port(found.port);
    }
    let mut coordinators = Vec::with_capacity(request.coordinator_keys.len());
    for key in request.coordinator_keys {
        coordinators.push(find(broker, call, request.key_type, key).await);
    }
    FindCoordinatorResponse::default().with_coordinators(coordinators)
}

async fn find(broker: &Broker, call: &Call, key_type: i8, key: StrBytes) -> Coordinator {
    let found = match key_type {
        GROUP => find_group(broker, call, &key)
            .await
            .map_err(|error| (error.code(), error.to_string().into())),
        TRANSACTION => Err((
            ResponseError::UnsupportedVersion,
            "this release of Millrace has no transactions".into(),
        )),
        SHARE => Err((
            ResponseError::UnsupportedVersion,
            "this release of Millrace has no share groups".into(),
        )),
        _ => Err((ResponseError::InvalidRequest, "the key type is unknown".into())),
    };
    let coordinator = found.unwrap_or_else(|(error, message): (_, StrBytes)| {
        Coordinator::default()
            .with_error_code(error.code())
            .with_error_message(Some(message))
            .with_node_id(BrokerId(-1))
            .with_port(-1)
    });
    coordinator.with_key(key)
}

async fn find_group(broker: &Broker, call: &Call, group: &str) -> Result<Coordinator, GroupError> {
    let node = broker.find_group_coordinator(&call.caller, group).await?;
    let endpoint = node.endpoint(&call.caller.listener).ok_or(GroupError::Unavailable)?;
    Ok(Coordinator::default()
        .with_node_id(BrokerId(node.id.0))
        .with_host(text(&endpoint.host))
        .with_port(endpoint.port.into()))
}
