//! ConsumerGroupDescribe.

use kafka_protocol::messages::consumer_group_describe_response::{
    Assignment, DescribedGroup, Member, TopicPartitions,
};
use kafka_protocol::messages::{ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse};
use millrace_access::Resource;
use millrace_coordinator::{AssignedMember, AssignedView, Dialect, GroupKind};
use millrace_metadata::Image;
use millrace_wire::PartitionId;

use super::Call;
use super::admin::{operations_if, text};
use crate::Broker;

pub(super) async fn handle(
    broker: &Broker,
    call: &Call,
    request: ConsumerGroupDescribeRequest,
) -> ConsumerGroupDescribeResponse {
    let ids: Vec<_> = request.group_ids.iter().map(|id| id.as_str()).collect();
    let views = broker.describe_assigned(&call.caller, GroupKind::Consumer, &ids).await;
    let image = broker.image();
    let groups = request.group_ids.into_iter().zip(views).map(|(id, view)| {
        let operations = operations_if(
            request.include_authorized_operations,
            broker,
            call,
            Resource::Group(&id),
        );
        let group = match view {
            Ok(view) => described(&image, view).with_authorized_operations(operations),
            Err(error) => DescribedGroup::default()
                .with_error_code(error.code().code())
                .with_error_message(Some(error.to_string().into())),
        };
        group.with_group_id(id)
    });
    ConsumerGroupDescribeResponse::default().with_groups(groups.collect())
}

fn described(image: &Image, view: AssignedView) -> DescribedGroup {
    DescribedGroup::default()
        .with_group_state(view.summary.state.name().into())
        .with_group_epoch(view.epoch)
        .with_assignment_epoch(view.assignment_epoch)
        .with_assignor_name(view.assignor.name().into())
        .with_members(view.members.iter().map(|it| member(image, it)).collect())
}

fn member(image: &Image, member: &AssignedMember) -> Member {
    Member::default()
        .with_member_id(text(&*member.id))
        .with_instance_id(member.profile.instance_id.as_deref().map(text))
        .with_rack_id(member.rack_id.as_deref().map(text))
        .with_member_epoch(member.epoch)
        .with_client_id(text(&*member.profile.client_id))
        .with_client_host(text(&*member.profile.client_host))
        .with_subscribed_topic_names(member.topics.iter().map(|name| text(&**name)).collect())
        .with_subscribed_topic_regex(Some(text(member.pattern.as_deref().unwrap_or_default())))
        .with_assignment(assignment(image, &member.assignment))
        .with_target_assignment(assignment(image, &member.target))
        .with_member_type((member.dialect != Dialect::Classic).into())
}

/// Leaves out the topics that are gone.
fn assignment(image: &Image, partitions: &[PartitionId]) -> Assignment {
    let topics = partitions.chunk_by(|a, b| a.topic == b.topic).filter_map(|run| {
        let topic = image.topic_by_id(run[0].topic)?;
        let described = TopicPartitions::default()
            .with_topic_id(topic.id.0)
            .with_topic_name(text(&*topic.name))
            .with_partitions(run.iter().map(|partition| partition.index.0).collect());
        Some(described)
    });
    Assignment::default().with_topic_partitions(topics.collect())
}
