//! DescribeGroups.

use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::{DescribeGroupsRequest, DescribeGroupsResponse, GroupId};
use millrace_access::Resource;
use millrace_coordinator::{GroupError, GroupView, MemberRecord};

use super::Call;
use super::admin::{operations_if, text};
use crate::Broker;

pub(super) async fn handle(
    broker: &Broker,
    call: &Call,
    request: DescribeGroupsRequest,
) -> DescribeGroupsResponse {
    let ids: Vec<_> = request.groups.iter().map(|id| id.as_str()).collect();
    let views = broker.describe_groups(&call.caller, &ids).await;
    let groups = request.groups.into_iter().zip(views).map(|(id, view)| {
        let mut group = view.map_or_else(|error| refused(&id, error, call.version), described);
        let asks = request.include_authorized_operations && group.error_code == 0;
        group.authorized_operations = operations_if(asks, broker, call, Resource::Group(&id));
        group.with_group_id(id)
    });
    DescribeGroupsResponse::default().with_groups(groups.collect())
}

/// A group that does not exist is "Dead", which is an error only from version 6.
fn refused(id: &GroupId, error: GroupError, version: i16) -> DescribedGroup {
    let (group, code) = (DescribedGroup::default(), error.code().code());
    match (error, version) {
        (GroupError::GroupNotFound | GroupError::OtherKind, ..6) => {
            group.with_group_state("Dead".into())
        }
        (GroupError::GroupNotFound | GroupError::OtherKind, _) => group
            .with_group_state("Dead".into())
            .with_error_code(code)
            .with_error_message(Some(format!("Group {:.255} not found.", id.as_str()).into())),
        (_, ..6) => group.with_error_code(code),
        _ => group.with_error_code(code).with_error_message(Some(error.to_string().into())),
    }
}

fn described(view: GroupView) -> DescribedGroup {
    DescribedGroup::default()
        .with_group_state(view.summary.state.name().into())
        .with_protocol_type(text(&*view.summary.protocol_type))
        .with_protocol_data(text(view.protocol.as_deref().unwrap_or_default()))
        .with_members(view.members.into_iter().map(member).collect())
}

fn member(member: MemberRecord) -> DescribedGroupMember {
    DescribedGroupMember::default()
        .with_member_id(text(&*member.id))
        .with_group_instance_id(member.profile.instance_id.as_deref().map(text))
        .with_client_id(text(&*member.profile.client_id))
        .with_client_host(text(&*member.profile.client_host))
        .with_member_metadata(member.subscription)
        .with_member_assignment(member.assignment)
}
