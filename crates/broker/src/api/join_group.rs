//! JoinGroup.

use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse};
use millrace_coordinator::Joiner;

use super::Call;
use crate::Broker;

pub(super) async fn handle(
    broker: &Broker,
    call: &Call,
    request: JoinGroupRequest,
) -> JoinGroupResponse {
    let client_host = call.client_host();
    let joiner = Joiner {
        request: &request,
        version: call.version,
        client_id: &call.client_id,
        client_host: &client_host,
    };
    let mut response =
        broker.join_group(&call.caller, joiner).await.unwrap_or_else(|error| joiner.refusal(error));
    // "No protocol" is the empty string until version 7, and null from then on.
    let protocol = response.protocol_name.take().unwrap_or_default();
    response.with_protocol_name((call.version < 7 || !protocol.is_empty()).then_some(protocol))
}
