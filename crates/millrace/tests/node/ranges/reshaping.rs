//! Splitting and merging by hand, and what is refused.

use std::thread;

use kafka_protocol::ResponseError;
use millrace_harness::{Cluster, Node, PATIENT, batch_of, requests, wait_for};
use serde_json::{Value, json};

use super::{BINARY, Orders, RETENTION_CHECK, delete_below};
use crate::groups::http::{Consumer, put_group};
use crate::groups::requests::committed;
use crate::http_client::Http;
use crate::transactions::producer::{Producer, Protocol};

#[test]
fn a_key_goes_to_the_range_that_holds_its_md5() {
    let node = Node::start(BINARY, &[]);
    let orders = Orders::create(&node, 1, json!({}));
    let abc = "900150983cd24fb0d6963f7d28e17f72";
    assert_eq!(orders.split(0, json!({"at": abc})).expect(200), json!({"partition_ids": [1, 2]}));
    let headers = json!([{"key": "h", "value": "1"}]);
    let messages =
        json!([{"key": "abc", "value": null, "headers": headers}, {"key": "a", "value": ""}]);
    orders.0.post("/topics/orders/messages", json!({"messages": messages})).expect(200);
    orders.await_routing();

    assert_eq!(orders.each("state"), json!(["sealed", "open", "open"]));
    assert_eq!(orders.each("parents"), json!([[], [0], [0]]));
    assert_eq!(orders.each("range")[2], json!({"from": abc, "to": "f".repeat(32)}));
    assert_eq!(orders.each("latest_offset"), json!([0, 1, 1]));
    let read = &orders.0.get("/topics/orders/messages?partition=2").expect(200)["messages"][0];
    assert_eq!(
        [&read["key"], &read["value"], &read["headers"]],
        [&json!("abc"), &Value::Null, &headers]
    );
}

#[test]
fn no_write_fails_while_another_node_splits_and_merges() {
    let cluster = Cluster::start(BINARY, 3, PATIENT);
    let (orders, admin) =
        (Orders::create(&cluster[1], 1, json!({})), Orders(Http::of(&cluster[2])));
    let mut count = 0;
    thread::scope(|scope| {
        let reshaping = scope.spawn(|| {
            for whole in [0, 3, 6] {
                admin.split(whole, Value::Null).expect(200);
                let merged = admin.merge(whole + 2, whole + 1).expect(200);
                assert_eq!(merged["partition_ids"], json!([whole + 3]));
            }
        });
        while count == 0 || !reshaping.is_finished() {
            orders.write(count..count + 30);
            count += 30;
        }
    });
    wait_for(|| orders.each("id").as_array().unwrap().len() == 10);
    orders.assert_holds(count);
}

#[test]
fn a_group_is_given_the_children_once_their_parents_messages_are_gone() {
    let node = Node::start(BINARY, &[("offsets.topic.num.partitions", "1"), RETENTION_CHECK]);
    let orders = Orders::create(&node, 1, json!({}));
    orders.write(0..10);
    orders.await_routing();
    orders.split(0, Value::Null).expect(200);
    put_group(&orders.0, json!({"timeout_seconds": 3600}));
    let consumer = Consumer::join(&orders.0, "billing");
    assert_eq!(consumer.beat(&orders.0, &[]), [(0, 0)]);
    orders.0.send("PATCH", "/topics/orders", json!({"config": {"retention.ms": 1}})).expect(200);
    wait_for(|| consumer.beat(&orders.0, &[]) == [(1, 0), (2, 0)]);
}

#[test]
fn a_group_whose_next_message_was_deleted_is_sent_to_the_first_that_is_left() {
    let node = Node::start(BINARY, &[("offsets.topic.num.partitions", "1")]);
    let (orders, mut client) = (Orders::create(&node, 1, json!({})), node.client());
    orders.write(0..6);
    orders.await_routing();
    orders.split(0, Value::Null).expect(200);
    put_group(&orders.0, json!({"timeout_seconds": 3600}));
    let consumer = Consumer::join(&orders.0, "billing");
    assert_eq!(consumer.beat(&orders.0, &[]), [(0, 0)]);
    consumer.commit(&orders.0, 0, 1).expect(204);
    assert_eq!(committed(&mut client, "g"), 1);

    assert_eq!(delete_below(&mut client, 3), 3);
    assert_eq!(committed(&mut client, "g"), 3);
}

#[test]
fn a_crash_repeats_nothing_that_was_routed_but_not_trimmed() {
    let mut node = Node::start(BINARY, &[]);
    let orders = Orders::create(&node, 2, json!({}));
    orders.write(0..100);
    orders.merge(0, 1).expect(200);
    orders.write(100..200);
    node.kill();
    node.restart();
    orders.write(200..300);
    orders.assert_holds(300);
}

#[test]
fn a_wrong_request_is_told_what_to_do() {
    let node = Node::start(BINARY, &[]);
    let orders = Orders::create(&node, 3, json!({}));
    let http = &orders.0;
    orders.split(0, Value::Null).expect(200);
    orders.split(0, Value::Null).expect_problem(409, "use what holds its keys now: 3, 4");
    orders.split(9, Value::Null).expect_problem(404, "the open ones are 3, 4, 1, 2");
    orders.split(1, json!({"at": "f"})).expect_problem(400, "split it at a hash between");
    orders.split(1, json!({"at": "half"})).expect_problem(400, "32 hexadecimal digits");
    orders.merge(3, 2).expect_problem(400, "3 can be merged with 4");
    http.post("/topics/orders/partitions/x/split", json!({})).expect_problem(400, "x");
    http.send("PATCH", "/topics/orders", json!({"partition_count": 9}))
        .expect_problem(400, "millrace topic split orders");
    http.post("/topics/orders/messages", json!({"messages": [{"value": "v", "partition": 1}]}))
        .expect_problem(400, "leave partition out");
    http.get("/topics/inlet.orders/messages").expect_problem(400, "use 'orders'");
    http.send("DELETE", "/topics/inlet.orders", Value::Null).expect_problem(400, "delete 'orders'");

    let mut client = node.client();
    let [topic, inlet] = ["orders", "inlet.orders"].map(|name| client.find_topic(name).unwrap());
    let refused = client.offer(&topic, 1, batch_of(&["past the inlet"]));
    assert_eq!(refused.error_code, ResponseError::InvalidTopicException.code());
    assert!(refused.error_message.unwrap().contains("write to its inlet, 'inlet.orders'"));
    let fetched = client.call(12, &requests::fetch(&inlet, 0, 0));
    let code = fetched.responses[0].partitions[0].error_code;
    assert_eq!(code, ResponseError::TopicAuthorizationFailed.code());
}

#[test]
fn a_producer_does_not_bring_back_the_inlet_of_a_deleted_topic() {
    let node = Node::start(BINARY, &[]);
    let orders = Orders::create(&node, 1, json!({}));
    orders.write(0..10);
    orders.0.send("DELETE", "/topics/orders", Value::Null).expect(204);
    let answer = node.client().call(12, &requests::metadata(&["inlet.orders"]));
    assert_eq!(answer.topics[0].error_code, ResponseError::UnknownTopicOrPartition.code());
    let orders = Orders::create(&node, 1, json!({}));
    orders.write(0..40);
    orders.assert_holds(40);
}

#[test]
fn a_split_leaves_the_parents_data_where_it_is_and_fails_no_write() {
    let node = Node::start(BINARY, &[]);
    let (orders, mut client) = (Orders::create(&node, 1, json!({})), node.client());
    let (inlet, large) = (client.find_topic("inlet.orders").unwrap(), vec![b'x'; 500_000]);
    (0..32).for_each(|_| _ = client.produce(&inlet, 0, &[&large]));
    orders.await_routing();
    let before = orders.each("bytes")[0].as_u64().unwrap();
    assert!(before > 16_000_000);

    let mut count = 32;
    thread::scope(|scope| {
        let splitting = scope.spawn(|| orders.split(0, Value::Null).expect(200));
        while count == 32 || !splitting.is_finished() {
            assert_eq!(client.produce(&inlet, 0, &["small"]), count);
            count += 1;
        }
    });
    orders.await_routing();
    let [bytes, ends]: [Vec<u64>; 2] =
        ["bytes", "latest_offset"].map(|field| serde_json::from_value(orders.each(field)).unwrap());
    assert_eq!(ends.iter().sum::<u64>(), count as u64);
    assert!(bytes[0] >= before && ends[0] >= 32);
    assert!(bytes[1] + bytes[2] <= 100 * (ends[1] + ends[2]), "{bytes:?} for {ends:?}");
}

#[test]
fn the_answer_to_a_write_says_that_its_positions_are_the_inlets() {
    let node = Node::start(BINARY, &[]);
    let (http, body) =
        (Orders::create(&node, 1, json!({})).0, json!({"messages": [{"value": "v"}]}));
    node.client().create_topic("plain", 1, &[]);
    assert_eq!(
        http.post("/topics/orders/messages", body.clone()).expect(200)["inlet"],
        "inlet.orders"
    );
    assert_eq!(http.post("/topics/plain/messages", body).expect(200).get("inlet"), None);
}

#[test]
fn a_transaction_that_names_a_partition_or_a_lane_leaves_no_marker_there() {
    let cluster =
        Cluster::of(Node::start(BINARY, &[("transaction.state.log.num.partitions", "1")]));
    let (orders, mut client) = (Orders::create(&cluster[1], 1, json!({})), cluster.client());
    orders.split(0, Value::Null).expect(200);
    let [topic, inlet] = ["orders", "inlet.orders"].map(|name| client.find_topic(name).unwrap());
    let mut producer = Producer::start(&cluster, "t", Protocol::First);
    for (topic, index) in [(&topic, 0), (&topic, 1), (&inlet, 0)] {
        producer.write(&cluster, topic, index, "refused").unwrap_err();
    }
    producer.end(&cluster, false).unwrap();
    wait_for(|| producer.state(&cluster) == "CompleteAbort");
    orders.await_routing();
    assert_eq!(orders.each("latest_offset"), json!([0, 0, 0]));
}
