//! What reaches a sink, and what becomes of the rest.

use kafka_protocol::messages::DeleteRecordsRequest;
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use millrace_harness::{Cluster, Node, text, wait_for};
use serde_json::json;

use super::{Api, BINARY, Receiver, SMALL, start, to};
use crate::transactions::producer::{Producer, Protocol};

#[test]
fn a_sink_starts_at_the_beginning_and_filters_pauses_resumes_and_goes() {
    let (mut node, api, receiver) = start(1);
    let headers = json!([{"key": "h", "value": null}]);
    let first = json!({"key": {"base64": "/w=="}, "value": "keep \"1\"", "headers": headers});
    api.write([first, json!({"value": "drop"}), json!({"value": null})]);
    api.create("http-sink", json!({"url": receiver.url, "filter": {"value": "^keep"}}));
    let group = api.drain()["group"].as_str().unwrap().to_owned();
    let mut stored =
        api.0.get("/topics/t/messages?offset=0&limit=1").expect(200)["messages"][0].take();
    stored["topic"] = json!("t");
    assert_eq!(receiver.messages(), [stored]);

    assert_eq!(api.ask_to("pause"), "paused");
    api.write_values(&["keep 2", "drop"]);
    assert!(node.stop().success());
    node.restart();
    let api = Api::of(&node);
    api.status(|it| it["state"] == "paused" && it["lag"] == 2);
    assert_eq!(receiver.messages().len(), 1);
    assert_eq!(api.ask_to("resume"), "running");
    api.drain();
    assert_eq!(receiver.values(), ["keep \"1\"", "keep 2"]);

    api.0.send("DELETE", "/connectors/c", json!(null)).expect(204);
    api.0.get("/connectors/c").expect_problem(404, "no such connector");
    wait_for(|| api.0.get(&format!("/groups/{group}")).status == 404);
}

#[test]
fn an_outage_is_retried_and_a_bad_message_stops_the_sink_until_it_has_dead_letters() {
    let (_node, api, receiver) = start(1);
    receiver.answer(|_| "503 Down".into());
    api.write_values(&["a", "b"]);
    api.write([json!({"key": "k", "value": "bad 1", "headers": [{"key": "own", "value": "v"}]})]);
    api.write_values(&["c", "bad 2", "d"]);
    api.create("http-sink", to(&receiver));
    assert!(api.error("running").contains("answered 503"));

    receiver.answer(|body| if body.contains("bad") { "422 No" } else { "200 OK" }.into());
    let error = api.error("failed");
    assert!(
        error.contains("offset 2 of t-0 is bad") && error.contains("dead_letter_topic"),
        "{error}"
    );
    wait_for(|| api.0.get("/connectors/c").json["lag"] == 4);
    assert_eq!(receiver.values(), ["a", "b"]);

    api.change(json!({"dead_letter_topic": "dead"}));
    api.ask_to("resume");
    api.drain();
    assert_eq!(receiver.values(), ["a", "b", "c", "d"]);
    let [first, second] = &api.dead_letters()[..] else { panic!("{:?}", api.dead_letters()) };
    let kept = ["key", "value", "own", "millrace.origin", "millrace.offset"].map(|it| &first[it]);
    assert_eq!(json!(kept), json!(["k", "bad 1", "v", "t-0", "2"]));
    assert!(second["millrace.reason"].as_str().unwrap().contains("answered 422"));
}

#[test]
fn what_was_deleted_before_its_delivery_is_reported() {
    let (node, api, receiver) = start(1);
    let delete_before = |offset| {
        let partition = DeleteRecordsPartition::default().with_offset(offset);
        let topic =
            DeleteRecordsTopic::default().with_name(text("t")).with_partitions(vec![partition]);
        let request =
            DeleteRecordsRequest::default().with_topics(vec![topic]).with_timeout_ms(60_000);
        assert_eq!(node.client().call(2, &request).topics[0].partitions[0].error_code, 0);
    };
    api.write_values(&["before its time"]);
    delete_before(1);
    api.create("http-sink", to(&receiver));
    api.ask_to("pause");
    api.write_values(&["a", "b", "c"]);
    delete_before(3);
    let expired = json!([{"topic": "t", "partition": 0, "count": 2, "end_offset": 3}]);
    assert_eq!(api.status(|it| it["lag"] == 1)["expired"], expired);
    api.ask_to("resume");
    assert_eq!(api.drain()["expired"], expired);
    assert_eq!(receiver.values(), ["c"]);
}

#[test]
fn only_committed_messages_are_delivered() {
    let cluster = Cluster::start(
        BINARY,
        1,
        &[SMALL, &[("transaction.state.log.num.partitions", "1")]].concat(),
    );
    let (topic, api, receiver) =
        (cluster.create_topic("t", 1, &[]), Api::of(&cluster[1]), Receiver::start(None));
    api.create("http-sink", to(&receiver));
    let mut producer = Producer::start(&cluster, "p", Protocol::Second);
    for (value, commits) in [("aborted", false), ("committed", true)] {
        assert_eq!(producer.write(&cluster, &topic, 0, value), Ok(()));
        assert_eq!(producer.end(&cluster, commits), Ok(()));
    }
    wait_for(|| !receiver.values().is_empty());
    api.drain();
    assert_eq!(receiver.values(), ["committed"]);
}

#[test]
fn the_children_of_a_split_wait_for_their_parent() {
    let node = Node::start(BINARY, SMALL);
    let (api, receiver) = (Api::of(&node), Receiver::start(None));
    let topic = json!({"name": "t", "partition_count": 1, "config": {"partitioning": "range"}});
    api.0.post("/topics", topic).expect(201);
    let write =
        |value: &str| api.write((0..20).map(|key| json!({"key": key.to_string(), "value": value})));
    receiver.answer(|body| if body.contains("parent") { "503 Down" } else { "200 OK" }.into());
    write("parent");
    api.create("http-sink", to(&receiver));
    api.0.post("/topics/t/partitions/0/split", json!({})).expect(200);
    write("child");
    // Five retries outlast several heartbeats, any of which could have brought the children.
    let asked = receiver.heads().len();
    wait_for(|| receiver.heads().len() >= asked + 5);
    receiver.answer(|_| "200 OK".into());
    wait_for(|| receiver.values().len() == 40);
    assert_eq!(receiver.values(), [["parent"; 20], ["child"; 20]].concat());
    assert_eq!(api.drain()["expired"], json!([]));
}

#[test]
fn values_are_decoded_by_their_schemas_before_the_filter_sees_them() {
    let (node, api, receiver) = start(1);
    let schema = json!({"type": "record", "name": "R", "fields": [{"name": "n", "type": "long"}]});
    let body = json!({"schema": schema.to_string()}).to_string();
    let registered = api.0.raw(
        "POST /registry/subjects/t-value/versions",
        &["Content-Type: application/json"],
        &body,
    );
    assert_eq!(registered.expect(200)["id"], 1);
    let topic = node.client().find_topic("t").unwrap();
    let values: [&[u8]; 4] =
        [b"\0\0\0\0\x01\x02", b"\0\0\0\0\x01\x80", b"\0\0\0\0\x09\x04", b"\0\0\0\0\x01\x04"];
    node.client().produce(&topic, 0, &values);
    let filter = json!({"fields": {"n": "^2$"}});
    api.create(
        "http-sink",
        json!({"url": receiver.url, "filter": filter, "dead_letter_topic": "dead"}),
    );
    api.drain();
    assert_eq!(receiver.values(), [r#"{"n":2}"#]);
    let [letter, unknown] = &api.dead_letters()[..] else { panic!("{:?}", api.dead_letters()) };
    assert_eq!(letter["value"], json!({"base64": "AAAAAAGA"}));
    assert!(letter["millrace.reason"].to_string().contains("cannot be decoded"));
    assert!(unknown["millrace.reason"].to_string().contains("schema 9 is not registered"));
}

#[test]
fn bytes_that_only_look_framed_pass_where_the_topic_has_no_subject() {
    let (_node, api, receiver) = start(1);
    let value = json!({"base64": "AAAAAAmA"});
    api.write([json!({ "value": value })]);
    api.create("http-sink", to(&receiver));
    api.drain();
    assert_eq!(receiver.values(), [value]);
}

#[test]
fn a_sink_in_trouble_shows_in_the_risks_and_the_metrics_and_the_log_quotes_no_target() {
    let (node, api, receiver) = start(1);
    let risk = || {
        let risks = api.0.get("/risks").expect(200)["risks"].take();
        risks.as_array().unwrap().iter().find(|it| it["kind"] == "connector").cloned()
    };
    let serves = |name: &str, rest: &str| {
        let series = format!(r#"millrace_connector_{name}{{connector="c",type="http-sink"{rest}"#);
        wait_for(|| api.0.page("/metrics").lines().any(|it| it == series));
    };
    receiver.answer(|_| "503 Down".into());
    api.write_values(&["a", "b"]);
    api.create("http-sink", to(&receiver));
    wait_for(|| risk().is_some_and(|it| it["severity"] == "warning"));
    serves("state", r#",state="retrying"} 1"#);
    serves("lag", "} 2");

    receiver.answer(|_| "422 No".into());
    // The receiver's refusals repeat the request's head.
    assert!(api.error("failed").contains("content-type"));
    let failed = risk().unwrap();
    assert_eq!(json!([failed["severity"], failed["connectors"]]), json!(["critical", ["c"]]));
    assert!(api.0.page("/risks").contains(r#"href="/connectors/c""#));
    serves("state", r#",state="failed"} 1"#);
    wait_for(|| node.log().contains("has failed: offset 0 of t-0 is bad."));
    assert!(node.log().contains("answered 503") && !node.log().contains("content-type"));

    receiver.answer(|_| "200 OK".into());
    api.ask_to("resume");
    serves("lag", "} 0");
    wait_for(|| risk().is_none());
}
