//! OffsetFetch. Up to version 7 it asks about one group; from version 8, about many.

use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
    OffsetFetchResponseTopic, OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse};
use millrace_coordinator::{Claim, GroupError};
use millrace_metadata::TopicRef;
use millrace_wire::{PartitionIndex, TopicId};

use super::Call;
use super::admin::text;
use crate::{Broker, FetchedOffset, FetchedTopic, OffsetQuery};

pub(super) async fn handle(
    broker: &Broker,
    call: &Call,
    request: OffsetFetchRequest,
) -> OffsetFetchResponse {
    if call.version < 8 {
        return fetch_one(broker, call, request).await;
    }
    let queries: Vec<_> = request
        .groups
        .iter()
        .map(|group| query(group, call.version, request.require_stable))
        .collect();
    let fetched = broker.fetch_offsets(&call.caller, &queries).await;
    let groups = request.groups.into_iter().zip(fetched).map(|(group, fetched)| {
        OffsetFetchResponseGroup::default()
            .with_group_id(group.group_id)
            .with_error_code(GroupError::code_of(&fetched))
            .with_topics(fetched.into_iter().flatten().map(topic).collect())
    });
    OffsetFetchResponse::default().with_groups(groups.collect())
}

fn query<'a>(group: &'a OffsetFetchRequestGroup, version: i16, stable: bool) -> OffsetQuery<'a> {
    let topic = |topic: &'a OffsetFetchRequestTopics| match version {
        ..10 => (TopicRef::Name(topic.name.to_string()), &*topic.partition_indexes),
        _ => (TopicRef::Id(TopicId(topic.topic_id)), &*topic.partition_indexes),
    };
    OffsetQuery {
        group: &group.group_id,
        claim: Claim {
            member_id: group.member_id.as_deref().unwrap_or_default(),
            instance_id: None,
            generation: group.member_epoch,
        },
        topics: group.topics.as_ref().map(|topics| topics.iter().map(topic).collect()),
        stable,
    }
}

async fn fetch_one(
    broker: &Broker,
    call: &Call,
    request: OffsetFetchRequest,
) -> OffsetFetchResponse {
    let topics = request.topics.as_ref().map(|topics| {
        topics
            .iter()
            .map(|topic| (TopicRef::Name(topic.name.to_string()), &*topic.partition_indexes))
            .collect()
    });
    let mut fetched = broker
        .fetch_offsets(
            &call.caller,
            &[OffsetQuery {
                group: &request.group_id,
                claim: Claim::OUTSIDER,
                topics,
                stable: request.require_stable,
            }],
        )
        .await;
    let topics = match fetched.pop().unwrap_or(Err(GroupError::Unavailable)) {
        Ok(topics) => topics,
        // Version 1 has no place for a group's error but on each partition.
        Err(error) if call.version < 2 => {
            request.topics.iter().flatten().map(|topic| failed(topic, error)).collect()
        }
        Err(error) => return OffsetFetchResponse::default().with_error_code(error.code().code()),
    };
    OffsetFetchResponse::default()
        .with_topics(topics.into_iter().map(topic).map(in_old_form).collect())
}

fn failed(topic: &OffsetFetchRequestTopic, error: GroupError) -> FetchedTopic {
    let partitions =
        topic.partition_indexes.iter().map(|index| (PartitionIndex(*index), Err(error)));
    FetchedTopic {
        name: topic.name.as_str().into(),
        id: TopicId::default(),
        partitions: partitions.collect(),
    }
}

fn topic(topic: FetchedTopic) -> OffsetFetchResponseTopics {
    OffsetFetchResponseTopics::default()
        .with_name(text(&*topic.name))
        .with_topic_id(topic.id.0)
        .with_partitions(topic.partitions.into_iter().map(partition).collect())
}

fn partition((index, cursor): FetchedOffset) -> OffsetFetchResponsePartitions {
    let partition = OffsetFetchResponsePartitions::default()
        .with_partition_index(index.0)
        .with_error_code(GroupError::code_of(&cursor));
    match cursor {
        Ok(Some(cursor)) => partition
            .with_committed_offset(cursor.offset.0)
            .with_committed_leader_epoch(cursor.leader_epoch.0)
            .with_metadata(Some(text(&*cursor.metadata))),
        _ => partition.with_committed_offset(-1),
    }
}

fn in_old_form(topic: OffsetFetchResponseTopics) -> OffsetFetchResponseTopic {
    let partitions = topic.partitions.into_iter().map(|partition| {
        OffsetFetchResponsePartition::default()
            .with_partition_index(partition.partition_index)
            .with_committed_offset(partition.committed_offset)
            .with_committed_leader_epoch(partition.committed_leader_epoch)
            .with_metadata(partition.metadata)
            .with_error_code(partition.error_code)
    });
    OffsetFetchResponseTopic::default().with_name(topic.name).with_partitions(partitions.collect())
}
