//! ShareGroupDescribe.

use kafka_protocol::messages::share_group_describe_response::{
    Assignment, DescribedGroup, Member, TopicPartitions,
};
use kafka_protocol::messages::{ShareGroupDescribeRequest, ShareGroupDescribeResponse};
use millrace_access::Resource;
use millrace_coordinator::{AssignedMember, GroupKind};
use millrace_metadata::Image;

use super::Call;
use super::admin::{operations_if, text};
use crate::Broker;

pub(super) async fn handle(
    broker: &Broker,
    call: &Call,
    request: ShareGroupDescribeRequest,
) -> ShareGroupDescribeResponse {
    let ids: Vec<_> = request.group_ids.iter().map(|id| id.as_str()).collect();
    let views = broker.describe_assigned(&call.caller, GroupKind::Share, &ids).await;
    let image = broker.image();
    let groups = request.group_ids.into_iter().zip(views).map(|(id, view)| {
        let operations = operations_if(
            request.include_authorized_operations,
            broker,
            call,
            Resource::Group(&id),
        );
        let group = DescribedGroup::default().with_group_id(id);
        match view {
            Ok(view) => group
                .with_group_state(view.summary.state.name().into())
                .with_group_epoch(view.epoch)
                .with_assignment_epoch(view.assignment_epoch)
                .with_assignor_name(view.assignor.name().into())
                .with_members(view.members.iter().map(|it| member(&image, it)).collect())
                .with_authorized_operations(operations),
            Err(error) => group
                .with_error_code(error.code().code())
                .with_error_message(Some(text(error.to_string()))),
        }
    });
    ShareGroupDescribeResponse::default().with_groups(groups.collect())
}

/// Leaves out the topics that are gone.
fn member(image: &Image, member: &AssignedMember) -> Member {
    let topics = member.assignment.chunk_by(|a, b| a.topic == b.topic).filter_map(|run| {
        let topic = TopicPartitions::default()
            .with_topic_name(text(&*image.topic_by_id(run[0].topic)?.name))
            .with_topic_id(run[0].topic.0);
        Some(topic.with_partitions(run.iter().map(|partition| partition.index.0).collect()))
    });
    Member::default()
        .with_member_id(text(&*member.id))
        .with_member_epoch(member.epoch)
        .with_rack_id(member.rack_id.as_deref().map(text))
        .with_client_id(text(&*member.profile.client_id))
        .with_client_host(text(&*member.profile.client_host))
        .with_subscribed_topic_names(member.topics.iter().map(|name| text(&**name)).collect())
        .with_assignment(Assignment::default().with_topic_partitions(topics.collect()))
}
