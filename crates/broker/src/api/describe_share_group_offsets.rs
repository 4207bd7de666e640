//! DescribeShareGroupOffsets.

use kafka_protocol::messages::describe_share_group_offsets_response::{
    DescribeShareGroupOffsetsResponseGroup as Group,
    DescribeShareGroupOffsetsResponsePartition as Partition,
    DescribeShareGroupOffsetsResponseTopic as Topic,
};
use kafka_protocol::messages::{
    DescribeShareGroupOffsetsRequest, DescribeShareGroupOffsetsResponse,
};
use millrace_coordinator::GroupError;

use super::Call;
use super::admin::text;
use crate::{Broker, ShareQuery, ShareTopic};

pub(super) async fn handle(
    broker: &Broker,
    call: &Call,
    request: DescribeShareGroupOffsetsRequest,
) -> DescribeShareGroupOffsetsResponse {
    let queries = request.groups.iter().map(|group| ShareQuery {
        group: &group.group_id,
        topics: group.topics.as_ref().map(|topics| {
            topics.iter().map(|topic| (topic.topic_name.as_str(), &topic.partitions[..])).collect()
        }),
    });
    let outcomes = broker.share_offsets(&call.caller, &queries.collect::<Vec<_>>()).await;
    let groups = request.groups.iter().zip(outcomes).map(|(asked, outcome)| {
        let group = Group::default().with_group_id(asked.group_id.clone());
        match outcome {
            Ok(topics) => {
                group.with_topics(topics.into_iter().map(|it| topic(it, call.version)).collect())
            }
            Err(error) => group
                .with_error_code(error.code().code())
                .with_error_message(Some(text(error.to_string()))),
        }
    });
    DescribeShareGroupOffsetsResponse::default().with_groups(groups.collect())
}

fn topic(topic: ShareTopic, version: i16) -> Topic {
    let denial = topic.is_denied.then_some(GroupError::TopicDenied);
    let partitions = topic.partitions.into_iter().map(|(index, offset)| {
        Partition::default()
            .with_error_code(denial.map_or(0, |it| it.code().code()))
            .with_error_message(denial.map(|it| text(it.to_string())))
            .with_partition_index(index.0)
            .with_start_offset(offset.map_or(-1, |offset| offset.start.0))
            .with_leader_epoch(offset.map_or(0, |offset| offset.epoch.0))
            .with_lag(offset.and_then(|offset| offset.lag).filter(|_| version >= 1).unwrap_or(-1))
    });
    Topic::default()
        .with_topic_name(text(&*topic.name))
        .with_topic_id(topic.id.unwrap_or_default().0)
        .with_partitions(partitions.collect())
}
