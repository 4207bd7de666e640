//! The common requests, for one partition and valid at every version. Tests adjust them as they need.

use bytes::Bytes;
use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{
    AlterClientQuotasRequest, AlterPartitionReassignmentsRequest, BrokerId, FetchRequest,
    ListOffsetsRequest, MetadataRequest, ProduceRequest,
};
use uuid::Uuid;

use crate::{PATIENCE, text};

/// For a request's own timeout.
pub const TIMEOUT_MS: i32 = PATIENCE.as_millis() as i32;

/// The time that asks ListOffsets for the end of the log.
pub const LATEST: i64 = -1;
/// The time that asks ListOffsets for the start of the log.
pub const EARLIEST: i64 = -2;

/// A topic by both of its names: old versions send the one, new versions the other.
#[derive(Clone, Debug)]
pub struct Topic {
    pub name: String,
    pub id: Uuid,
}

/// One entry of a CreateTopics request, with one replica.
pub fn creatable(name: &str, partitions: i32, configs: &[(&str, &str)]) -> CreatableTopic {
    let configs = configs.iter().map(|(key, value)| {
        CreatableTopicConfig::default().with_name(text(key)).with_value(Some(text(value)))
    });
    CreatableTopic::default()
        .with_name(text(name))
        .with_num_partitions(partitions)
        .with_replication_factor(1)
        .with_configs(configs.collect())
}

/// A part of the entity without a name is the default, and a limit without a value is removed.
pub fn alter_quota(
    entity: &[(&str, Option<&str>)],
    limits: &[(&str, Option<f64>)],
) -> AlterClientQuotasRequest {
    let entity = entity.iter().map(|(kind, name)| {
        EntityData::default().with_entity_type(text(kind)).with_entity_name(name.map(text))
    });
    let ops = limits.iter().map(|(key, value)| {
        let op = OpData::default().with_key(text(key));
        op.with_value(value.unwrap_or_default()).with_remove(value.is_none())
    });
    let entry = EntryData::default().with_entity(entity.collect()).with_ops(ops.collect());
    AlterClientQuotasRequest::default().with_entries(vec![entry])
}

/// Allows auto-creation, as versions below 4 always do.
pub fn metadata(names: &[&str]) -> MetadataRequest {
    let topics =
        names.iter().map(|name| MetadataRequestTopic::default().with_name(Some(text(name))));
    MetadataRequest::default().with_topics(Some(topics.collect()))
}

/// With `acks=all`.
pub fn produce(topic: &Topic, partition: i32, records: Bytes) -> ProduceRequest {
    let partition =
        PartitionProduceData::default().with_index(partition).with_records(Some(records));
    let topic = TopicProduceData::default()
        .with_name(text(&topic.name))
        .with_topic_id(topic.id)
        .with_partition_data(vec![partition]);
    ProduceRequest::default().with_acks(-1).with_timeout_ms(TIMEOUT_MS).with_topic_data(vec![topic])
}

/// Asks for up to 1 MiB, with no session and no waiting.
pub fn fetch(topic: &Topic, partition: i32, offset: i64) -> FetchRequest {
    let partition = FetchPartition::default()
        .with_partition(partition)
        .with_fetch_offset(offset)
        .with_partition_max_bytes(1 << 20);
    let topic = FetchTopic::default()
        .with_topic(text(&topic.name))
        .with_topic_id(topic.id)
        .with_partitions(vec![partition]);
    FetchRequest::default().with_topics(vec![topic])
}

pub fn list_offsets(topic: &Topic, partition: i32, time: i64) -> ListOffsetsRequest {
    let partition =
        ListOffsetsPartition::default().with_partition_index(partition).with_timestamp(time);
    let topic =
        ListOffsetsTopic::default().with_name(text(&topic.name)).with_partitions(vec![partition]);
    ListOffsetsRequest::default()
        .with_replica_id((-1).into())
        .with_timeout_ms(TIMEOUT_MS)
        .with_topics(vec![topic])
}

/// `None` cancels.
pub fn reassign(
    topic: &Topic,
    partition: i32,
    nodes: Option<&[i32]>,
) -> AlterPartitionReassignmentsRequest {
    let replicas = nodes.map(|nodes| nodes.iter().copied().map(BrokerId).collect());
    let partition =
        ReassignablePartition::default().with_partition_index(partition).with_replicas(replicas);
    let topic =
        ReassignableTopic::default().with_name(text(&topic.name)).with_partitions(vec![partition]);
    AlterPartitionReassignmentsRequest::default()
        .with_timeout_ms(TIMEOUT_MS)
        .with_topics(vec![topic])
}
