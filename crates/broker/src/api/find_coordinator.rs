//! FindCoordinator.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{BrokerId, FindCoordinatorRequest, FindCoordinatorResponse};
use kafka_protocol::protocol::StrBytes;
use millrace_coordinator::GroupError;
use millrace_coordinator::transactions::TransactionError;
use millrace_metadata::Node;

use super::Call;
use super::admin::text;
use crate::Broker;

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;
const SHARE: i8 = 2;

pub(super) async fn handle(
    broker: &Broker,
    call: &Call,
    request: FindCoordinatorRequest,
) -> FindCoordinatorResponse {
    let keys = if call.version < 4 { vec![request.key] } else { request.coordinator_keys };
    let refuse_all =
        |error, message: &'static str| vec![refusal(error, message.into()); keys.len()];
    let mut found = match request.key_type {
        GROUP => find_groups(broker, call, &keys).await,
        TRANSACTION => find_transactions(broker, call, &keys).await,
        SHARE => refuse_all(
            ResponseError::UnsupportedVersion,
            "this release of Millrace has no share groups",
        ),
        _ => refuse_all(ResponseError::InvalidRequest, "the key type is unknown"),
    };
    let response = FindCoordinatorResponse::default();
    match found.pop_if(|_| call.version < 4) {
        Some(only) => response
            .with_error_code(only.error_code)
            .with_error_message(only.error_message)
            .with_node_id(only.node_id)
            .with_host(only.host)
            .with_port(only.port),
        None => response.with_coordinators(
            found.into_iter().zip(keys).map(|(found, key)| found.with_key(key)).collect(),
        ),
    }
}

async fn find_groups(broker: &Broker, call: &Call, keys: &[StrBytes]) -> Vec<Coordinator> {
    let groups: Vec<_> = keys.iter().map(StrBytes::as_str).collect();
    let nodes = broker.find_group_coordinators(&call.caller, &groups).await;
    let found = nodes.into_iter().map(|node| address(&*node?, &call.caller.listener));
    found
        .map(|found| found.unwrap_or_else(|error| refusal(error.code(), error.to_string().into())))
        .collect()
}

async fn find_transactions(broker: &Broker, call: &Call, keys: &[StrBytes]) -> Vec<Coordinator> {
    let ids: Vec<_> = keys.iter().map(StrBytes::as_str).collect();
    let nodes = broker.find_transaction_coordinators(&call.caller, &ids).await;
    let found = nodes.into_iter().map(|node| address(&*node.ok()?, &call.caller.listener).ok());
    let error = TransactionError::Unavailable;
    found.map(|it| it.unwrap_or_else(|| refusal(error.code(), error.to_string().into()))).collect()
}

fn address(node: &Node, listener: &str) -> Result<Coordinator, GroupError> {
    let endpoint = node.endpoint(listener).ok_or(GroupError::Unavailable)?;
    Ok(Coordinator::default()
        .with_node_id(BrokerId(node.id.0))
        .with_host(text(&*endpoint.host))
        .with_port(endpoint.port.into()))
}

fn refusal(error: ResponseError, message: StrBytes) -> Coordinator {
    Coordinator::default()
        .with_error_code(error.code())
        .with_error_message(Some(message))
        .with_node_id(BrokerId(-1))
        .with_port(-1)
}
