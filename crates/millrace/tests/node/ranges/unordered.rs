//! `order=false` in each protocol. No member commits, so the parent stays unfinished throughout.

use bytes::{BufMut, BytesMut};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::consumer_protocol_subscription::TopicPartition;
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerProtocolAssignment, ConsumerProtocolSubscription,
};
use kafka_protocol::protocol::{Decodable, Encodable};
use millrace_harness::{Node, text, wait_for};
use serde_json::{Value, json};

use super::{BINARY, Orders};
use crate::groups::http::{Consumer, put_group};
use crate::groups::requests::{LONG_MS, Member, TOPIC, sync_request};

/// Partition 0 is split into 1 and 2, and all three have messages.
fn split_topic() -> (Node, Orders) {
    let node = Node::start(BINARY, &[("offsets.topic.num.partitions", "1")]);
    let orders = Orders::create(&node, 1, json!({}));
    orders.write(0..20);
    orders.await_routing();
    orders.split(0, Value::Null).expect(200);
    orders.write(20..40);
    put_group(&orders.0, json!({"timeout_seconds": 3600}));
    (node, orders)
}

/// `step` is a member's turn: it takes what the member reads, and gives what it is to read then.
fn follows_the_setting(orders: &Orders, mut step: impl FnMut(&[i32]) -> Vec<i32>) {
    let mut reads = Vec::new();
    for (order, expected) in [(false, &[0, 1, 2][..]), (true, &[0]), (false, &[0, 1, 2])] {
        put_group(&orders.0, json!({"order": order, "timeout_seconds": 3600}));
        wait_for(|| {
            reads = step(&reads);
            reads == expected
        });
        let blockers = if order { json!([0]) } else { json!([]) };
        assert_eq!(orders.0.get("/groups/g").expect(200)["partitions"][2]["blocked_by"], blockers);
    }
}

fn in_the_classic_protocol(is_cooperative: bool) {
    let (node, orders) = split_topic();
    let mut member = Member::new(&node, "g");
    follows_the_setting(&orders, |reads| {
        if member.generation > 0 && member.heartbeat() != ResponseError::RebalanceInProgress.code()
        {
            return reads.to_vec();
        }
        let kept =
            TopicPartition::default().with_topic(text(TOPIC)).with_partitions(reads.to_vec());
        let wish = ConsumerProtocolSubscription::default()
            .with_topics(vec![text(TOPIC)])
            .with_owned_partitions(Vec::from_iter(is_cooperative.then_some(kept)));
        let mut subscription = BytesMut::new();
        subscription.put_i16(1);
        wish.encode(&mut subscription, 1).unwrap();
        member.request.protocols[0].metadata = subscription.freeze();
        member.start_join();
        let plan = sync_request("g", &member.finish_join()).with_assignments(Vec::new());
        let synced = member.client.call(5, &plan);
        assert_eq!(synced.error_code, 0);
        let grant = ConsumerProtocolAssignment::decode(&mut synced.assignment.slice(2..), 0);
        grant.unwrap().assigned_partitions.into_iter().flat_map(|it| it.partitions).collect()
    });
}

#[test]
fn an_eager_member_reads_children_beside_their_parent() {
    in_the_classic_protocol(false);
}

#[test]
fn a_cooperative_member_reads_children_beside_their_parent() {
    in_the_classic_protocol(true);
}

#[test]
fn a_server_assigned_member_reads_children_beside_their_parent() {
    let (node, orders) = split_topic();
    let mut client = node.client();
    let topic = TopicPartitions::default().with_topic_id(client.find_topic(TOPIC).unwrap().id);
    let mut beat = ConsumerGroupHeartbeatRequest::default()
        .with_group_id(text("g"))
        .with_member_id(text("member"))
        .with_rebalance_timeout_ms(LONG_MS)
        .with_subscribed_topic_names(Some(vec![text(TOPIC)]));
    follows_the_setting(&orders, |reads| {
        let owned = (!reads.is_empty()).then(|| topic.clone().with_partitions(reads.to_vec()));
        beat.topic_partitions = Some(Vec::from_iter(owned));
        let answer = client.call(1, &beat);
        assert_eq!(answer.error_code, 0);
        beat.member_epoch = answer.member_epoch;
        let topics = answer.assignment.unwrap().topic_partitions;
        topics.into_iter().flat_map(|it| it.partitions).collect()
    });
}

#[test]
fn an_http_consumer_reads_children_beside_their_parent() {
    let (_node, orders) = split_topic();
    let consumer = Consumer::join(&orders.0, "billing");
    follows_the_setting(&orders, |reads| {
        let holding = Vec::from_iter(reads.iter().copied().map(i64::from));
        consumer.beat(&orders.0, &holding).into_iter().map(|(index, _)| index as i32).collect()
    });
}
