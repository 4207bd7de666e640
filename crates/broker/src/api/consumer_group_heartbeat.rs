//! ConsumerGroupHeartbeat.

use kafka_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};
use millrace_coordinator::{Beat, Dialect};
use millrace_wire::{PartitionId, PartitionIndex, TopicId};

use super::Call;
use super::admin::text;
use crate::Broker;

pub(super) async fn handle(
    broker: &Broker,
    call: &Call,
    request: ConsumerGroupHeartbeatRequest,
) -> ConsumerGroupHeartbeatResponse {
    let owned = request.topic_partitions.as_ref().map(|topics| {
        let partitions = topics.iter().flat_map(|owned| {
            let topic = TopicId(owned.topic_id);
            owned.partitions.iter().map(move |&it| PartitionId { topic, index: PartitionIndex(it) })
        });
        partitions.collect()
    });
    let names = request.subscribed_topic_names.as_ref();
    let beat = Beat {
        group: &request.group_id,
        dialect: Dialect::Consumer,
        member_id: Some(&*request.member_id).filter(|id| call.version >= 1 || !id.is_empty()),
        epoch: request.member_epoch,
        instance_id: request.instance_id.as_deref(),
        rack_id: request.rack_id.as_deref(),
        client_id: &call.client_id,
        client_host: &call.client_host(),
        rebalance_timeout_ms: Some(request.rebalance_timeout_ms).filter(|ms| *ms != -1),
        topics: names.map(|names| names.iter().map(|name| name.as_str()).collect()),
        pattern: request.subscribed_topic_regex.as_deref(),
        assignor: request.server_assignor.as_deref(),
        owned,
    };
    let response = ConsumerGroupHeartbeatResponse::default();
    match broker.beat(&call.caller, beat).await {
        Ok(pulse) => response
            .with_member_id(Some(text(&*pulse.member_id)))
            .with_member_epoch(pulse.epoch)
            .with_heartbeat_interval_ms(pulse.interval_ms)
            .with_assignment(pulse.assignment.as_deref().map(assignment)),
        Err(error) => response
            .with_error_code(error.code().code())
            .with_error_message(Some(error.to_string().into())),
    }
}

fn assignment(partitions: &[PartitionId]) -> Assignment {
    let topics = partitions.chunk_by(|a, b| a.topic == b.topic).map(|run| {
        TopicPartitions::default()
            .with_topic_id(run[0].topic.0)
            .with_partitions(run.iter().map(|partition| partition.index.0).collect())
    });
    Assignment::default().with_topic_partitions(topics.collect())
}
