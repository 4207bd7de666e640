//! Requests that several scripts need, beside those of the harness.

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::fetch_request::ForgottenTopic;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use millrace_harness::requests::{self, TIMEOUT_MS};
use millrace_harness::{Topic, text};

/// Kinds of config resource.
pub const TOPIC: i8 = 2;
pub const BROKER: i8 = 4;

/// Operations of IncrementalAlterConfigs.
pub const SET: i8 = 0;
pub const DELETE: i8 = 1;
pub const APPEND: i8 = 2;
pub const SUBTRACT: i8 = 3;

/// A topic, one of its partitions, and an offset in it.
pub type Place<'a> = (&'a Topic, i32, i64);

pub fn texts<T: From<StrBytes>>(all: &[&str]) -> Vec<T> {
    all.iter().map(|one| text(one)).collect()
}

/// `request` after `change`.
pub fn changed<R>(mut request: R, change: impl FnOnce(&mut R)) -> R {
    change(&mut request);
    request
}

/// One entry for each run of places in the same topic.
fn by_topic<P, T>(
    places: &[Place],
    partition: impl Fn(i32, i64) -> P,
    topic: impl Fn(&Topic, Vec<P>) -> T,
) -> Vec<T> {
    let runs = places.chunk_by(|a, b| a.0.name == b.0.name);
    runs.map(|run| {
        topic(run[0].0, run.iter().map(|&(_, index, offset)| partition(index, offset)).collect())
    })
    .collect()
}

pub fn api_versions() -> ApiVersionsRequest {
    ApiVersionsRequest::default()
        .with_client_software_name(text("test"))
        .with_client_software_version(text("1.0"))
}

pub fn fetch(places: &[Place]) -> FetchRequest {
    let partition = |index, offset| {
        fetch_request::FetchPartition::default()
            .with_partition(index)
            .with_fetch_offset(offset)
            .with_partition_max_bytes(1 << 20)
    };
    let topic = |topic: &Topic, partitions| {
        requests::fetch(topic, 0, 0).topics.remove(0).with_partitions(partitions)
    };
    FetchRequest::default().with_topics(by_topic(places, partition, topic))
}

pub fn forgotten(topic: &Topic, partition: i32) -> Vec<ForgottenTopic> {
    vec![
        ForgottenTopic::default()
            .with_topic(text(&topic.name))
            .with_topic_id(topic.id)
            .with_partitions(vec![partition]),
    ]
}

/// The places hold times, not offsets.
pub fn list_offsets(places: &[Place]) -> ListOffsetsRequest {
    let partition = |index, time| {
        list_offsets_request::ListOffsetsPartition::default()
            .with_partition_index(index)
            .with_timestamp(time)
    };
    let topic = |topic: &Topic, partitions| {
        requests::list_offsets(topic, 0, 0).topics.remove(0).with_partitions(partitions)
    };
    let topics = by_topic(places, partition, topic);
    ListOffsetsRequest::default()
        .with_replica_id((-1).into())
        .with_timeout_ms(TIMEOUT_MS)
        .with_topics(topics)
}

pub fn delete_records(places: &[Place]) -> DeleteRecordsRequest {
    let topics = by_topic(
        places,
        |index, offset| {
            DeleteRecordsPartition::default().with_partition_index(index).with_offset(offset)
        },
        |topic, partitions| {
            DeleteRecordsTopic::default().with_name(text(&topic.name)).with_partitions(partitions)
        },
    );
    DeleteRecordsRequest::default().with_timeout_ms(TIMEOUT_MS).with_topics(topics)
}

pub fn epoch_end(
    topic: &Topic,
    partition: i32,
    current: i32,
    epoch: i32,
) -> OffsetForLeaderEpochRequest {
    let partition = OffsetForLeaderPartition::default()
        .with_partition(partition)
        .with_current_leader_epoch(current)
        .with_leader_epoch(epoch);
    let topic = OffsetForLeaderTopic::default()
        .with_topic(text(&topic.name))
        .with_partitions(vec![partition]);
    OffsetForLeaderEpochRequest::default().with_replica_id((-1).into()).with_topics(vec![topic])
}

pub fn create_topics(
    topics: impl IntoIterator<Item = create_topics_request::CreatableTopic>,
) -> CreateTopicsRequest {
    CreateTopicsRequest::default()
        .with_timeout_ms(TIMEOUT_MS)
        .with_topics(topics.into_iter().collect())
}

pub fn delete_topics(version: i16, names: &[&str]) -> DeleteTopicsRequest {
    let request = DeleteTopicsRequest::default().with_timeout_ms(TIMEOUT_MS);
    if version < 6 {
        return request.with_topic_names(texts(names));
    }
    request.with_topics(
        names.iter().map(|name| DeleteTopicState::default().with_name(Some(text(name)))).collect(),
    )
}

pub fn grow(counts: &[(&Topic, i32)]) -> CreatePartitionsRequest {
    let topics = counts.iter().map(|(topic, count)| {
        CreatePartitionsTopic::default()
            .with_name(text(&topic.name))
            .with_count(*count)
            .with_assignments(None)
    });
    CreatePartitionsRequest::default().with_timeout_ms(TIMEOUT_MS).with_topics(topics.collect())
}

pub fn describe_configs(kind: i8, name: &str, keys: Option<&[&str]>) -> DescribeConfigsRequest {
    let resource = DescribeConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(text(name))
        .with_configuration_keys(keys.map(texts));
    DescribeConfigsRequest::default().with_resources(vec![resource])
}

pub fn change_configs(
    kind: i8,
    name: &str,
    changes: &[(i8, &str, Option<&str>)],
) -> IncrementalAlterConfigsRequest {
    let configs = changes.iter().map(|&(operation, key, value)| {
        AlterableConfig::default()
            .with_config_operation(operation)
            .with_name(text(key))
            .with_value(value.map(text))
    });
    let resource = AlterConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(text(name))
        .with_configs(configs.collect());
    IncrementalAlterConfigsRequest::default().with_resources(vec![resource])
}

/// Below version 4 only the first key is sent.
pub fn find_coordinator(version: i16, key_type: i8, keys: &[&str]) -> FindCoordinatorRequest {
    let request = FindCoordinatorRequest::default().with_key_type(key_type);
    if version < 4 {
        request.with_key(text(keys[0]))
    } else {
        request.with_coordinator_keys(texts(keys))
    }
}

/// A commit from outside the group's membership.
pub fn commit(group: &str, places: &[Place]) -> OffsetCommitRequest {
    let topics = by_topic(
        places,
        |index, offset| {
            OffsetCommitRequestPartition::default()
                .with_partition_index(index)
                .with_committed_offset(offset)
        },
        |topic, partitions| {
            OffsetCommitRequestTopic::default()
                .with_name(text(&topic.name))
                .with_topic_id(topic.id)
                .with_partitions(partitions)
        },
    );
    OffsetCommitRequest::default().with_group_id(text(group)).with_topics(topics)
}

/// Asks for the places' partitions, or with `None` for all.
pub fn committed(version: i16, group: &str, places: Option<&[Place]>) -> OffsetFetchRequest {
    let request = OffsetFetchRequest::default();
    if version < 8 {
        let topic = |topic: &Topic, indexes| {
            OffsetFetchRequestTopic::default()
                .with_name(text(&topic.name))
                .with_partition_indexes(indexes)
        };
        return request
            .with_group_id(text(group))
            .with_topics(places.map(|all| by_topic(all, |index, _| index, topic)));
    }
    let topic = |topic: &Topic, indexes| {
        OffsetFetchRequestTopics::default()
            .with_name(text(&topic.name))
            .with_topic_id(topic.id)
            .with_partition_indexes(indexes)
    };
    let topics = places.map(|all| by_topic(all, |index, _| index, topic));
    request.with_groups(vec![
        OffsetFetchRequestGroup::default().with_group_id(text(group)).with_topics(topics),
    ])
}

pub fn delete_offsets(group: &str, places: &[Place]) -> OffsetDeleteRequest {
    let topics = by_topic(
        places,
        |index, _| OffsetDeleteRequestPartition::default().with_partition_index(index),
        |topic, partitions| {
            OffsetDeleteRequestTopic::default()
                .with_name(text(&topic.name))
                .with_partitions(partitions)
        },
    );
    OffsetDeleteRequest::default().with_group_id(text(group)).with_topics(topics)
}

pub fn describe_groups(groups: &[&str]) -> DescribeGroupsRequest {
    DescribeGroupsRequest::default().with_groups(texts(groups))
}

pub fn delete_groups(groups: &[&str]) -> DeleteGroupsRequest {
    DeleteGroupsRequest::default().with_groups_names(texts(groups))
}
