//! A consumer of the consumer protocol (KIP-848).

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use kafka_protocol::messages::ConsumerGroupHeartbeatRequest;
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use millrace_harness::{Client, text};

use super::Seat;

/// It says only what has changed, acknowledges an assignment at once, and otherwise waits as told.
pub(super) fn consume(mut client: Client, seat: &Seat) -> Result<()> {
    let bare = ConsumerGroupHeartbeatRequest::default()
        .with_group_id(text(&seat.topic.name))
        .with_member_id(text(&format!("consumer-{}", seat.number)));
    let mut request = (bare.clone())
        .with_rebalance_timeout_ms(300_000)
        .with_subscribed_topic_names(Some(vec![text(&seat.topic.name)]))
        .with_topic_partitions(Some(Vec::new()));
    let (mut next, mut owned) = (Instant::now(), Vec::new());
    while seat.wait_until(next) {
        let answer = client.try_call(1, &request)?;
        ensure!(answer.error_code == 0, "a heartbeat got error {}", answer.error_code);
        next = Instant::now() + Duration::from_millis(answer.heartbeat_interval_ms.try_into()?);
        request = bare.clone().with_member_epoch(answer.member_epoch);
        let Some(assignment) = answer.assignment else { continue };
        let topics = assignment.topic_partitions.into_iter();
        let assigned: Vec<_> = topics.flat_map(|topic| topic.partitions).collect();
        if assigned != owned {
            owned = assigned;
            seat.read(owned.clone());
            let topic = TopicPartitions::default().with_topic_id(seat.topic.id);
            request.topic_partitions = Some(vec![topic.with_partitions(owned.clone())]);
            next = Instant::now();
        }
    }
    client.try_call(1, &bare.with_member_epoch(-1))?;
    Ok(())
}
