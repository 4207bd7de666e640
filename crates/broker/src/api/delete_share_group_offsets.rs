//! DeleteShareGroupOffsets.

use kafka_protocol::messages::delete_share_group_offsets_response::DeleteShareGroupOffsetsResponseTopic as Topic;
use kafka_protocol::messages::{DeleteShareGroupOffsetsRequest, DeleteShareGroupOffsetsResponse};
use millrace_coordinator::GroupError;

use super::Call;
use super::admin::text;
use crate::Broker;

pub(super) async fn handle(
    broker: &Broker,
    call: &Call,
    request: DeleteShareGroupOffsetsRequest,
) -> DeleteShareGroupOffsetsResponse {
    let names: Vec<_> = request.topics.iter().map(|topic| topic.topic_name.as_str()).collect();
    let response = DeleteShareGroupOffsetsResponse::default();
    match broker.delete_share_offsets(&call.caller, &request.group_id, &names).await {
        Ok(outcomes) => {
            let topics = request.topics.iter().zip(outcomes).map(|(asked, outcome)| {
                Topic::default()
                    .with_topic_name(asked.topic_name.clone())
                    .with_topic_id(outcome.unwrap_or_default().0)
                    .with_error_code(GroupError::code_of(&outcome))
                    .with_error_message(outcome.err().map(|error| match error {
                        GroupError::TopicDenied => text(error.to_string()),
                        _ => text("the group has no offsets in this topic"),
                    }))
            });
            response.with_responses(topics.collect())
        }
        Err(error) => response
            .with_error_code(error.code().code())
            .with_error_message(Some(text(error.to_string()))),
    }
}
