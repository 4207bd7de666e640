use kafka_protocol::messages::{UnregisterBrokerRequest, UnregisterBrokerResponse};
use millrace_wire::NodeId;

use super::Call;
use super::admin::code_and_message;
use crate::Broker;

pub(super) async fn handle(
    broker: &Broker,
    call: &Call,
    request: UnregisterBrokerRequest,
) -> UnregisterBrokerResponse {
    let outcome = broker.remove_node(&call.caller, NodeId(request.broker_id.0)).await;
    let (code, message) = code_and_message(&outcome);
    UnregisterBrokerResponse::default().with_error_code(code).with_error_message(message)
}
