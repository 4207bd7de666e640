//! DeleteGroups.

use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::{DeleteGroupsRequest, DeleteGroupsResponse};
use millrace_coordinator::GroupError;

use super::Call;
use crate::Broker;

pub(super) async fn handle(
    broker: &Broker,
    call: &Call,
    request: DeleteGroupsRequest,
) -> DeleteGroupsResponse {
    let mut ids = request.groups_names;
    ids.sort_unstable();
    ids.dedup();
    let names: Vec<_> = ids.iter().map(|id| id.as_str()).collect();
    let outcomes = broker.delete_groups(&call.caller, &names).await;
    let results = ids.into_iter().zip(outcomes).map(|(id, outcome)| {
        DeletableGroupResult::default()
            .with_group_id(id)
            .with_error_code(GroupError::code_of(&outcome))
    });
    DeleteGroupsResponse::default().with_results(results.collect())
}
