//! ListGroups.

use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{ListGroupsRequest, ListGroupsResponse};
use kafka_protocol::protocol::StrBytes;
use millrace_coordinator::{GroupError, GroupFilter};

use super::Call;
use super::admin::text;
use crate::Broker;

pub(super) async fn handle(
    broker: &Broker,
    call: &Call,
    request: ListGroupsRequest,
) -> ListGroupsResponse {
    let states: Vec<_> = request.states_filter.iter().map(StrBytes::as_str).collect();
    let kinds: Vec<_> = request.types_filter.iter().map(StrBytes::as_str).collect();
    let listed = broker.list_groups(&call.caller, &GroupFilter::named(&states, &kinds)).await;
    let groups = listed.iter().flatten().map(|group| {
        ListedGroup::default()
            .with_group_id(text(&*group.id))
            .with_protocol_type(text(&*group.protocol_type))
            .with_group_state(group.state.name().into())
            .with_group_type(group.kind.name().into())
    });
    ListGroupsResponse::default()
        .with_error_code(GroupError::code_of(&listed))
        .with_groups(groups.collect())
}
