//! Quotas on the real binary. Only lower bounds on time are asserted, which no slow machine breaks.

use std::process::Command;
use std::time::{Duration, Instant};

use kafka_protocol::messages::ApiVersionsRequest;
use millrace_harness::requests::{self, alter_quota};
use millrace_harness::{Client, Node, Topic, batch_of, wait_for};
use serde_json::{Value, json};

use crate::http_client::Http;

const BINARY: &str = env!("CARGO_BIN_EXE_millrace");
const GREEDY: (&str, Option<&str>) = ("client-id", Some("greedy"));

fn limit(node: &Node, entity: (&str, Option<&str>), key: &str, value: Option<f64>) {
    let response = node.client().call(1, &alter_quota(&[entity], &[(key, value)]));
    assert_eq!(response.entries[0].error_code, 0, "{response:?}");
}

/// Gives the throttle time.
fn write(client: &mut Client, topic: &Topic, bytes: usize) -> i32 {
    let response = client.call(9, &requests::produce(topic, 0, batch_of(&[vec![b'x'; bytes]])));
    assert_eq!(response.responses[0].partition_responses[0].error_code, 0);
    response.throttle_time_ms
}

#[test]
fn a_producer_past_its_quota_is_told_and_muted_and_its_neighbour_is_neither() {
    let node = Node::start(BINARY, &[]);
    let (mut greedy, mut neighbour) = (node.client().named("greedy"), node.client());
    let topic = neighbour.create_topic("t", 1, &[]);
    assert_eq!(write(&mut greedy, &topic, 150_000), 0);
    limit(&node, GREEDY, "producer_byte_rate", Some(100_000.0));

    let start = Instant::now();
    let throttle_ms = write(&mut greedy, &topic, 150_000);
    assert!((500..510).contains(&throttle_ms), "{throttle_ms}");
    assert_eq!(write(&mut neighbour, &topic, 150_000), 0);
    write(&mut greedy, &topic, 1);
    assert!(start.elapsed() >= Duration::from_millis(500));

    limit(&node, GREEDY, "producer_byte_rate", None);
    assert_eq!(write(&mut greedy, &topic, 900_000), 0);
}

#[test]
fn a_quota_outlives_a_restart_and_a_debt_outlives_its_connection() {
    let mut node = Node::start(BINARY, &[]);
    let topic = node.client().create_topic("t", 1, &[]);
    limit(&node, ("user", None), "producer_byte_rate", Some(1000.0));
    assert!(node.stop().success());
    node.restart();
    assert!(write(&mut node.client().named("one"), &topic, 250_000) > 240_000);
    assert!(write(&mut node.client().named("another"), &topic, 1) > 0);
    assert!(node.stop().success(), "muted connections do not hold up a stop");
}

#[test]
fn a_consumer_gets_about_a_seconds_worth_at_a_time_and_is_told_to_wait() {
    let node = Node::start(BINARY, &[]);
    let mut neighbour = node.client();
    let topic = neighbour.create_topic("t", 1, &[]);
    (0..5).for_each(|_| _ = write(&mut neighbour, &topic, 100_000));
    limit(&node, GREEDY, "consumer_byte_rate", Some(1000.0));
    let read = |client: &mut Client, version| {
        let response = client.call(version, &requests::fetch(&topic, 0, 0));
        let records = response.responses[0].partitions[0].records.clone().unwrap();
        (records.len() / 100_000, response.throttle_time_ms / 10_000)
    };
    assert_eq!(read(&mut node.client().named("greedy"), 4), (1, 9));
    assert!(matches!(read(&mut node.client().named("greedy"), 17), (1, 10..)));
    assert_eq!(read(&mut neighbour, 17), (5, 0));
}

#[test]
fn any_request_is_throttled_for_the_time_that_it_takes() {
    let node = Node::start(BINARY, &[]);
    limit(&node, GREEDY, "request_percentage", Some(0.000_001));
    for version in [3, 12] {
        let response = node.client().named("greedy").call(version, &requests::metadata(&[]));
        assert!((999..=1000).contains(&response.throttle_time_ms), "{response:?}");
    }
}

#[test]
fn the_limit_of_a_node_holds_for_all_of_its_clients_together() {
    let node = Node::start(BINARY, &[("node.producer.byte.rate", "1000")]);
    let topic = node.client().create_topic("t", 1, &[]);
    assert!(write(&mut node.client().named("one"), &topic, 250_000) > 240_000);
    assert!(write(&mut node.client().named("another"), &topic, 1) > 0);
    let messages = json!({"messages": [{"value": "v"}]});
    Http::of(&node).post("/topics/t/messages", messages).expect_problem(429, "quota");
}

#[test]
fn an_address_past_its_connection_rate_is_turned_away_for_a_while() {
    let node = Node::start(BINARY, &[]);
    limit(&node, ("ip", None), "connection_creation_rate", Some(1.0));
    let is_served = || node.client().try_call(0, &ApiVersionsRequest::default()).is_ok();
    wait_for(|| !is_served());
    wait_for(is_served);
}

#[test]
fn http_and_kafka_clients_draw_on_the_same_quota() {
    let node = Node::start(BINARY, &[]);
    let (http, topic) = (Http::of(&node), node.client().create_topic("t", 1, &[]));
    let quota =
        json!({"client_id": "http", "producer_byte_rate": 1000, "consumer_byte_rate": 1000});
    http.send("PUT", "/quotas", quota).expect(200);
    let messages = json!({"messages": [{"value": "x".repeat(250_000)}]});
    http.post("/topics/t/messages", messages.clone()).expect(200);
    http.post("/topics/t/messages", messages).expect_problem(429, "quota");
    assert!(write(&mut node.client().named("http"), &topic, 1) > 0);
    let page = http.get("/topics/t/messages").expect(200);
    assert_eq!((page["messages"].as_array().unwrap().len(), &page["at_end"]), (1, &json!(false)));
    http.get("/topics/t/messages").expect_problem(429, "quota");
}

#[test]
fn the_command_line_sets_lists_and_deletes_quotas() {
    let node = Node::start(BINARY, &[]);
    let quota = |arguments: &str| {
        let mut command = Command::new(BINARY);
        command.args(["quota", "--json", "--url", &node.http_url()]).args(arguments.split(' '));
        let output = command.output().unwrap();
        assert!(output.status.success(), "{output:?}");
        serde_json::from_slice::<Value>(&output.stdout).unwrap_or_default()["quotas"].take()
    };
    quota("set --user <default> --producer-byte-rate 2MB");
    quota("set --user <default> --request-percentage 50");
    quota("set --ip 192.0.2.1 --connection-creation-rate 5");
    let listed = quota("list --user <default>");
    assert_eq!(listed.as_array().unwrap().len(), 1);
    assert_eq!(listed[0]["producer_byte_rate"], 2_000_000);
    assert_eq!(listed[0]["request_percentage"], 50.0);

    let http = Http::of(&node);
    assert!(http.get("/quotas?limit=1").expect(200)["next_page_token"].is_string());
    quota("delete --user <default>");
    assert_eq!(quota("list")[0]["ip"], "192.0.2.1");
    assert!(http.get("/quotas?limit=1").expect(200)["next_page_token"].is_null());
    http.send("PUT", "/quotas", json!({"ip": "nowhere"})).expect_problem(400, "not an IP address");
}
