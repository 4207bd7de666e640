//! Heartbeat.

use kafka_protocol::messages::{HeartbeatRequest, HeartbeatResponse};
use millrace_coordinator::{Claim, GroupError};

use super::Call;
use crate::Broker;

pub(super) async fn handle(
    broker: &Broker,
    call: &Call,
    request: HeartbeatRequest,
) -> HeartbeatResponse {
    let claim = Claim {
        member_id: &request.member_id,
        instance_id: request.group_instance_id.as_deref(),
        generation: request.generation_id,
    };
    let outcome = broker.heartbeat(&call.caller, &request.group_id, claim).await;
    HeartbeatResponse::default().with_error_code(GroupError::code_of(&outcome))
}
