//! LeaveGroup. Before version 3 it names one member, whose error is the response's.

use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{LeaveGroupRequest, LeaveGroupResponse};
use millrace_coordinator::{Claim, GroupError};

use super::Call;
use crate::Broker;

pub(super) async fn handle(
    broker: &Broker,
    call: &Call,
    request: LeaveGroupRequest,
) -> LeaveGroupResponse {
    let members = match call.version {
        ..3 => vec![MemberIdentity::default().with_member_id(request.member_id)],
        _ => request.members,
    };
    let claims: Vec<_> = (members.iter())
        .map(|member| Claim {
            member_id: &member.member_id,
            instance_id: member.group_instance_id.as_deref(),
            ..Claim::OUTSIDER
        })
        .collect();
    let reason = members.iter().find_map(|member| member.reason.as_deref());
    let response = LeaveGroupResponse::default();
    match broker.leave_group(&call.caller, &request.group_id, &claims, reason).await {
        Err(error) => response.with_error_code(error.code().code()),
        Ok(outcomes) if call.version < 3 => {
            response.with_error_code(outcomes.first().map_or(0, GroupError::code_of))
        }
        Ok(outcomes) => {
            response.with_members(members.into_iter().zip(outcomes).map(answer).collect())
        }
    }
}

fn answer((member, outcome): (MemberIdentity, Result<(), GroupError>)) -> MemberResponse {
    MemberResponse::default()
        .with_member_id(member.member_id)
        .with_group_instance_id(member.group_instance_id)
        .with_error_code(GroupError::code_of(&outcome))
}
