//! FindCoordinator.

use std::fmt::Display;
use std::sync::Arc;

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
    let names: Vec<_> = keys.iter().map(StrBytes::as_str).collect();
    let refuse_all =
        |error, message: &'static str| vec![refusal(error, message.into()); keys.len()];
    let mut found = match request.key_type {
        GROUP => {
            let nodes = broker.find_group_coordinators(&call.caller, &names).await;
            nodes.into_iter().map(|node| address(call, node, GroupError::code)).collect()
        }
        TRANSACTION => {
            let nodes = broker.find_transaction_coordinators(&call.caller, &names).await;
            nodes.into_iter().map(|node| address(call, node, TransactionError::code)).collect()
        }
        SHARE => refuse_all(
            ResponseError::UnsupportedVersion,
            "share groups keep their state at their group coordinator",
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

/// Where the caller reaches a coordinator. `code` is that of the error if none was found.
fn address<E: Display + Copy>(
    call: &Call,
    found: Result<Arc<Node>, E>,
    code: impl Fn(E) -> ResponseError,
) -> Coordinator {
    let node = match found {
        Ok(node) => node,
        Err(error) => return refusal(code(error), error.to_string().into()),
    };
    let Some(endpoint) = node.endpoint(&call.caller.listener) else {
        let message = "the coordinator lacks this listener";
        return refusal(ResponseError::CoordinatorNotAvailable, message.into());
    };
    Coordinator::default()
        .with_node_id(BrokerId(node.id.0))
        .with_host(text(&*endpoint.host))
        .with_port(endpoint.port.into())
}

fn refusal(error: ResponseError, message: StrBytes) -> Coordinator {
    Coordinator::default()
        .with_error_code(error.code())
        .with_error_message(Some(message))
        .with_node_id(BrokerId(-1))
        .with_port(-1)
}
