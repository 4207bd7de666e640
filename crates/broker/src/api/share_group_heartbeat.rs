//! ShareGroupHeartbeat.

use kafka_protocol::messages::share_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::messages::{ShareGroupHeartbeatRequest, ShareGroupHeartbeatResponse};
use millrace_coordinator::{Beat, Dialect};
use millrace_wire::PartitionId;

use super::Call;
use super::admin::text;
use crate::Broker;

pub(super) async fn handle(
    broker: &Broker,
    call: &Call,
    request: ShareGroupHeartbeatRequest,
) -> ShareGroupHeartbeatResponse {
    let names = request.subscribed_topic_names.as_ref();
    let beat = Beat {
        group: &request.group_id,
        dialect: Dialect::Share,
        member_id: Some(&request.member_id),
        epoch: request.member_epoch,
        rack_id: request.rack_id.as_deref(),
        client_id: &call.client_id,
        client_host: &call.client_host(),
        topics: names.map(|names| names.iter().map(|name| name.as_str()).collect()),
        ..Beat::default()
    };
    match broker.beat(&call.caller, beat).await {
        Ok(pulse) => ShareGroupHeartbeatResponse::default()
            .with_assignment(pulse.assignment.as_deref().map(assignment))
            .with_member_id(Some(request.member_id))
            .with_member_epoch(pulse.epoch)
            .with_heartbeat_interval_ms(pulse.interval_ms),
        Err(error) => ShareGroupHeartbeatResponse::default()
            .with_error_code(error.code().code())
            .with_error_message(Some(text(error.to_string()))),
    }
}

fn assignment(partitions: &[PartitionId]) -> Assignment {
    let topics = partitions.chunk_by(|a, b| a.topic == b.topic).map(|run| {
        let indexes = run.iter().map(|partition| partition.index.0).collect();
        TopicPartitions::default().with_topic_id(run[0].topic.0).with_partitions(indexes)
    });
    Assignment::default().with_topic_partitions(topics.collect())
}
