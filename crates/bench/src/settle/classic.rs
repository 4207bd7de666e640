//! An eager consumer of the classic protocol, with the range assignor.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::ResponseError::{self, MemberIdRequired, RebalanceInProgress};
use kafka_protocol::messages::consumer_protocol_assignment::TopicPartition;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable};
use millrace_harness::{Client, text};

use super::{PARTITIONS, Seat};

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(3);

pub(super) fn consume(mut client: Client, seat: &Seat) -> Result<()> {
    let wish = ConsumerProtocolSubscription::default().with_topics(vec![text(&seat.topic.name)]);
    let offer = JoinGroupRequestProtocol::default().with_name(text("range"));
    let mut join = JoinGroupRequest::default()
        .with_group_id(text(&seat.topic.name))
        .with_session_timeout_ms(45_000)
        .with_rebalance_timeout_ms(300_000)
        .with_protocol_type(text("consumer"))
        .with_protocols(vec![offer.with_metadata(versioned(&wish)?)]);
    while seat.wait_until(Instant::now()) {
        seat.read(Vec::new());
        let joined = client.try_call(9, &join)?;
        join.member_id = joined.member_id.clone();
        if !goes_on(joined.error_code)? {
            continue;
        }
        let synced = client.try_call(4, &plan(seat, &joined)?)?;
        if !goes_on(synced.error_code)? {
            continue;
        }
        let grant = ConsumerProtocolAssignment::decode(&mut synced.assignment.slice(2..), 0)?;
        seat.read(grant.assigned_partitions.into_iter().flat_map(|it| it.partitions).collect());
        let heartbeat = HeartbeatRequest::default()
            .with_group_id(join.group_id.clone())
            .with_member_id(joined.member_id)
            .with_generation_id(joined.generation_id);
        while seat.wait_until(Instant::now() + HEARTBEAT_INTERVAL)
            && goes_on(client.try_call(4, &heartbeat)?.error_code)?
        {}
    }
    let leave = LeaveGroupRequest::default().with_group_id(join.group_id);
    client.try_call(2, &leave.with_member_id(join.member_id))?;
    Ok(())
}

/// False if the consumer must join again.
fn goes_on(code: i16) -> Result<bool> {
    match ResponseError::try_from_code(code) {
        None => Ok(true),
        Some(MemberIdRequired | RebalanceInProgress) => Ok(false),
        Some(error) => bail!("a consumer got {error:?}"),
    }
}

/// Only the leader is told the members.
fn plan(seat: &Seat, joined: &JoinGroupResponse) -> Result<SyncGroupRequest> {
    let bound = |place: usize| (place * PARTITIONS / joined.members.len()) as i32;
    let assignments = joined.members.iter().enumerate().map(|(place, member)| {
        let topic = TopicPartition::default()
            .with_topic(text(&seat.topic.name))
            .with_partitions((bound(place)..bound(place + 1)).collect());
        let grant = ConsumerProtocolAssignment::default().with_assigned_partitions(vec![topic]);
        let entry = SyncGroupRequestAssignment::default().with_member_id(member.member_id.clone());
        Ok(entry.with_assignment(versioned(&grant)?))
    });
    Ok(SyncGroupRequest::default()
        .with_group_id(text(&seat.topic.name))
        .with_member_id(joined.member_id.clone())
        .with_generation_id(joined.generation_id)
        .with_assignments(assignments.collect::<Result<_>>()?))
}

fn versioned(message: &impl Encodable) -> Result<Bytes> {
    let mut bytes = BytesMut::new();
    bytes.put_i16(0);
    message.encode(&mut bytes, 0)?;
    Ok(bytes.freeze())
}
