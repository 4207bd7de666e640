//! Every way of reading reaches what only the store has.

use kafka_protocol::messages::OffsetForLeaderEpochRequest;
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use millrace_harness::{Cluster, Node, Sharer, requests, text, wait_for};
use millrace_wire::{BatchBuilder, Codec, Timestamp};
use serde_json::{Value, json};

use super::life::*;
use super::{BRISK, keys};
use crate::groups::http::{Consumer, put_group};
use crate::http_client::Http;
use crate::transactions::producer::{Producer, Protocol};

const ONE_SHARD: (&str, &str) = ("offsets.topic.num.partitions", "1");

#[test]
fn by_time_by_epoch_over_http_and_in_a_share_group() {
    let mut node = Node::start(BINARY, &[OFTEN, ONE_SHARD]);
    let topic = node.client().create_topic("events", 1, COLD);
    // Each restart begins a leader epoch.
    let mut epochs = Vec::new();
    for (offset, time) in (0..).zip([1000, 3000, 2000]) {
        let (mut client, mut batch) = (node.client(), BatchBuilder::new(Codec::None));
        wait_for(|| offset_at(&mut client, &topic, requests::LATEST) == offset);
        batch.push(Timestamp(time), None, Some(time.to_string().as_bytes()), &[]);
        assert_eq!(client.offer(&topic, 0, batch.finish()).error_code, 0);
        epochs.push(client.partitions("events")[0].leader_epoch);
        await_cold(&mut client, &topic, offset + 1);
        node.stop();
        node.restart();
    }
    let mut client = node.client();
    wait_for(|| offset_at(&mut client, &topic, requests::LATEST) == 3);
    let found = [-2, 0, 1001, 3001, -3].map(|time| offset_at(&mut client, &topic, time));
    assert_eq!(found, [0, 0, 1, -1, 1]);

    let partitions = vec![OffsetForLeaderPartition::default().with_leader_epoch(epochs[0])];
    let asked =
        OffsetForLeaderTopic::default().with_topic(text("events")).with_partitions(partitions);
    let request = OffsetForLeaderEpochRequest::default().with_topics(vec![asked]);
    wait_for(|| client.call(4, &request).topics[0].partitions[0].end_offset == 1);

    let page = Http::of(&node).get("/topics/events/messages?partition=0&offset=0").expect(200);
    let values = page["messages"].as_array().unwrap().iter().map(|it| it["value"].clone());
    assert_eq!(Value::from_iter(values), json!(["1000", "3000", "2000"]));

    client.call(1, &Sharer::configure("workers", &[("share.auto.offset.reset", "earliest")]));
    let mut worker = Sharer::new(node.client(), "workers", "a", &topic).joined();
    assert_eq!(worker.poll()[0].0, 0);
}

#[test]
fn pages_have_no_gap_while_local_copies_are_dropped() {
    let node = Node::start(BINARY, &[("log.retention.check.interval.ms", "1")]);
    let (http, mut client) = (Http::of(&node), node.client());
    let topic = client.create_topic("events", 1, BRISK);
    let offsets = |query: &str| {
        let page = http.get(&format!("/topics/events/messages?partition=0&{query}")).expect(200);
        let messages = page["messages"].as_array().unwrap().iter();
        Vec::from_iter(messages.map(|it| it["offset"].as_i64().unwrap()))
    };
    wait_for(|| {
        let end = client.produce(&topic, 0, &["message"]) + 1;
        let newest = (end - 50).max(0)..end;
        assert_eq!(offsets(&format!("offset={}", newest.start)), Vec::from_iter(newest.clone()));
        assert_eq!(offsets("newest_first=true&limit=50"), Vec::from_iter(newest.rev()));
        offset_at(&mut client, &topic, EARLIEST_LOCAL) >= 30
    });
}

#[test]
fn an_open_transaction_is_not_uploaded_and_an_aborted_one_stays_hidden() {
    let settings = [OFTEN, ONE_SHARD, ("transaction.state.log.num.partitions", "1")];
    let cluster = Cluster::of(Node::start(BINARY, &settings));
    let (topic, mut client) = (cluster.create_topic("events", 1, COLD), cluster.client());
    let witness = cluster.create_topic("witness", 1, COLD);
    let mut producer = Producer::start(&cluster, "t", Protocol::Second);
    for (start, value) in (0..).step_by(2).zip(["a", "aborted", "b"]) {
        assert_eq!(producer.write(&cluster, &topic, 0, value), Ok(()));
        // What is written later, and outside the transaction, is uploaded meanwhile.
        let later = client.produce(&witness, 0, &["later"]);
        await_cold(&mut client, &witness, later + 1);
        assert_eq!(offset_at(&mut client, &topic, LAST_UPLOADED), start - 1);
        assert_eq!(producer.end(&cluster, value != "aborted"), Ok(()));
        await_cold(&mut client, &topic, start + 2);
    }
    assert_eq!(client.read_committed(&topic, 0), ["a", "b"]);
}

#[test]
fn an_uploaded_parent_keeps_its_childrens_gates_shut_until_it_expires() {
    let node = Node::start(BINARY, &[OFTEN, ONE_SHARD]);
    let (http, mut client) = (Http::of(&node), node.client());
    let topic = client.create_topic("orders", 1, &[COLD, &[("partitioning", "range")]].concat());
    http.post("/topics/orders/messages", json!({"messages": [{"key": "k", "value": "v"}]}))
        .expect(200);
    await_cold(&mut client, &topic, 1);
    http.post("/topics/orders/partitions/0/split", Value::Null).expect(200);
    put_group(&http, json!({"timeout_seconds": 3600}));
    let consumer = Consumer::join(&http, "billing");
    assert_eq!(consumer.beat(&http, &[]), [(0, 0)]);
    assert_eq!(client.fetch_all(&topic, 0).len(), 1);

    assert_eq!(delete_below(&mut client, &topic, 1), 1);
    wait_for(|| consumer.beat(&http, &[]) == [(1, 0), (2, 0)]);
    wait_for(|| keys(&node.data_dir().join("cloud")).is_empty());
}
