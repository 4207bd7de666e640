//! Making an ordinary topic a range topic.

use std::thread;

use kafka_protocol::ResponseError;
use millrace_harness::{Cluster, Node, PATIENT, batch_of, now, wait_for};
use millrace_wire::{BatchBuilder, Codec, ProducerId, ProducerStamp};
use serde_json::json;

use super::{BINARY, Orders};
use crate::groups::http::{Consumer, put_group};
use crate::http_client::Http;
use crate::transactions::producer::{Producer, Protocol};

#[test]
fn a_preview_names_the_producers_of_every_node_and_changes_nothing() {
    let cluster = Cluster::start(BINARY, 3, PATIENT);
    let topic = cluster.create_topic("orders", 1, &[]);
    let leader = cluster.leader(&topic, 0);
    cluster[leader].client().produce(&topic, 0, &["old"]);
    let orders = Orders(Http::of(&cluster[leader % 3 + 1]));
    let preview =
        orders.0.post("/topics/orders/convert", json!({"partition_count": 2})).expect(200);
    assert_eq!([&preview["converted"], &preview["inlet"]], [&json!(false), &json!("inlet.orders")]);
    assert_eq!([&preview["partition_ids"], &preview["silent_nodes"]], [&json!([1, 2]), &json!([])]);
    let [producer] = &preview["producers"].as_array().unwrap()[..] else { panic!("{preview}") };
    assert_eq!([&producer["client_id"], &producer["host"]], ["harness", "127.0.0.1"]);
    assert_eq!(orders.each("state"), json!(["open"]));
}

#[test]
fn a_converted_topic_keeps_its_messages_as_the_parents_of_every_range() {
    let node = Node::start(BINARY, &[]);
    let (orders, mut client) = (Orders(Http::of(&node)), node.client());
    let topic = client.create_topic("orders", 3, &[]);
    orders.write(0..100);
    orders
        .0
        .send("PATCH", "/topics/orders", json!({"config": {"partitioning": "range"}}))
        .expect_problem(400, "millrace topic convert orders");
    let request = json!({"confirm": true, "partition_count": 2});
    assert_eq!(
        orders.0.post("/topics/orders/convert", request.clone()).expect(200)["converted"],
        true
    );
    orders.0.post("/topics/orders/convert", request).expect_problem(409, "range topic already");

    let refused = client.offer(&topic, 0, batch_of(&["has not moved"]));
    assert_eq!(refused.error_code, ResponseError::InvalidTopicException.code());
    orders.write(100..200);
    assert_eq!(orders.each("parents"), json!([[], [], [], [0, 1, 2], [0, 1, 2]]));
    orders.assert_holds(200);
}

#[test]
fn a_retry_of_what_was_written_before_the_conversion_is_still_acknowledged() {
    let node = Node::start(BINARY, &[]);
    let mut client = node.client();
    let topic = client.create_topic("orders", 1, &[]);
    let mut batch = BatchBuilder::new(Codec::None);
    batch.producer(ProducerStamp {
        id: ProducerId(7),
        epoch: 0,
        first_sequence: 0,
        last_sequence: 0,
    });
    batch.push(now(), None, Some(b"once"), &[]);
    let batch = batch.finish();
    assert_eq!(client.offer(&topic, 0, batch.clone()).error_code, 0);
    Http::of(&node).post("/topics/orders/convert", json!({"confirm": true})).expect(200);
    assert_eq!(client.offer(&topic, 0, batch).error_code, 0);
    assert_eq!(client.end_offset(&topic, 0), 1);
}

#[test]
fn a_topic_that_the_nodes_default_compacts_is_not_converted() {
    let node = Node::start(BINARY, &[("log.cleanup.policy", "compact")]);
    node.client().create_topic("orders", 1, &[]);
    let answer = Http::of(&node).post("/topics/orders/convert", json!({}));
    answer.expect_problem(400, "set cleanup.policy=delete first");
}

#[test]
fn a_group_gets_past_the_transactions_that_a_converted_partition_ends_in() {
    let few =
        [("transaction.state.log.num.partitions", "1"), ("offsets.topic.num.partitions", "1")];
    let cluster = Cluster::of(Node::start(BINARY, &few));
    let (orders, topic) = (Orders(Http::of(&cluster[1])), cluster.create_topic("orders", 1, &[]));
    let (http, mut producer) = (&orders.0, Producer::start(&cluster, "t", Protocol::Second));
    put_group(http, json!({"timeout_seconds": 3600}));
    let consumer = Consumer::join(http, "billing");
    producer.write(&cluster, &topic, 0, "kept").and(producer.end(&cluster, true)).unwrap();
    producer.write(&cluster, &topic, 0, "open").unwrap();
    thread::scope(|scope| {
        scope.spawn(|| http.post("/topics/orders/convert", json!({"confirm": true})).expect(200));
        wait_for(|| orders.each("state")[0] == "sealed");
        let inlet = cluster.client().find_topic("inlet.orders").unwrap();
        assert_eq!(producer.write(&cluster, &inlet, 0, "moved"), Err(ResponseError::InvalidRecord));
        producer.end(&cluster, false).unwrap();
    });

    assert_eq!(consumer.beat(http, &[]), [(0, 0)]);
    assert_eq!(http.get("/groups/g").expect(200)["partitions"][1]["blocked_by"], json!([0]));
    consumer.commit(http, 0, 1).expect(204);
    wait_for(|| consumer.beat(http, &[]) == [(1, 0)]);
}

#[test]
fn a_conversion_whose_description_would_be_huge_is_refused() {
    let node = Node::start(BINARY, &[]);
    node.client().create_topic("orders", 50, &[]);
    let answer = Http::of(&node).post("/topics/orders/convert", json!({"partition_count": 20_001}));
    answer.expect_problem(400, "at most 20000 ranges");
}

#[test]
fn a_group_gets_past_what_compaction_removed_from_the_end_of_a_converted_partition() {
    let node = Node::start(
        BINARY,
        &[("log.cleaner.backoff.ms", "50"), ("offsets.topic.num.partitions", "1")],
    );
    let (http, mut client) = (&Http::of(&node), node.client());
    let eager = [
        ("cleanup.policy", "compact"),
        ("max.compaction.lag.ms", "1"),
        ("delete.retention.ms", "1"),
    ];
    let topic = client.create_topic("orders", 1, &eager);
    let gone = |key| json!({"key": key, "value": null});
    let first = json!([{"key": "kept", "value": "v"}, gone("a")]);
    for messages in [first, json!([gone("b")]), json!([gone("c"), gone("d")])] {
        http.post("/topics/orders/messages", json!({"messages": messages})).expect(200);
    }
    wait_for(|| client.fetch_all(&topic, 0).len() == 1);
    http.send("PATCH", "/topics/orders", json!({"config": {"cleanup.policy": "delete"}}))
        .expect(200);
    http.post("/topics/orders/convert", json!({"confirm": true})).expect(200);

    put_group(http, json!({"timeout_seconds": 3600}));
    let consumer = Consumer::join(http, "billing");
    assert_eq!(consumer.beat(http, &[]), [(0, 0)]);
    consumer.commit(http, 0, 1).expect(204);
    wait_for(|| consumer.beat(http, &[]) == [(1, 0)]);
}
