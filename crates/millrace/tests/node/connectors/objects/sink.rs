//! What the sink stores.

use std::fs;

use millrace_harness::Node;
use serde_json::{Value, json};

use super::bucket::{sink_through_failures, values};
use super::{Api, BINARY, SMALL, directory, start};

#[test]
fn each_message_is_stored_once_although_nodes_die_or_freeze() {
    let (_directory, bucket) = directory();
    sink_through_failures(&bucket, |_, write| write());
}

#[test]
fn an_object_in_doubt_is_stored_with_just_its_own_offsets_and_in_its_own_format() {
    let ((directory, bucket), (mut node, api)) = (directory(), start(1));
    fs::write(directory.path().join("t"), "in the folder's way").unwrap();
    api.write_values(&["a", "b"]);
    bucket.sink(&api, json!({"format": "jsonl"}));
    assert!(api.error("running").contains("an object cannot be"));
    api.write_values(&["c"]);
    api.change(json!({"format": "parquet"}));
    node.kill();
    fs::remove_file(directory.path().join("t")).unwrap();
    node.restart();
    api.drain();
    let [(first, lines), (second, _)] = &bucket.objects()[..] else { panic!("not two objects") };
    assert!(first.starts_with("t/0/00000000000000000000-") && first.ends_with(".jsonl"), "{first}");
    assert!(second.starts_with("t/0/00000000000000000002-") && second.ends_with(".parquet"));
    assert_eq!(lines.iter().filter(|byte| **byte == b'\n').count(), 2);
}

#[test]
fn values_are_decoded_and_a_bad_one_stops_the_sink_behind_those_before_it() {
    let ((_directory, bucket), (node, api)) = (directory(), start(1));
    let schema = json!({"type": "record", "name": "R", "fields": [{"name": "n", "type": "long"}]});
    let body = json!({"schema": schema.to_string()}).to_string();
    let kind = ["Content-Type: application/json"];
    api.0.raw("POST /registry/subjects/t-value/versions", &kind, &body).expect(200);
    let topic = node.client().find_topic("t").unwrap();
    let written: [&[u8]; 4] = [b"\0\0\0\0\x01\x02", b"\0\0\0\0\x01\x80", b"\"}\n{\"", b"\xff"];
    node.client().produce(&topic, 0, &written);
    bucket.sink(&api, json!({"format": "jsonl", "flush_seconds": 3600}));
    assert!(api.error("failed").contains("offset 1 of t-0 is bad"));
    let stored = || Value::from_iter(bucket.lines().iter().map(|it| it["value"].clone()));
    assert_eq!(stored(), json!([r#"{"n":1}"#]));
    api.change(json!({"dead_letter_topic": "dead", "flush_seconds": 0.1}));
    api.ask_to("resume");
    api.drain();
    assert_eq!(stored(), json!([r#"{"n":1}"#, "\"}\n{\"", {"base64": "/w=="}]));
    assert_eq!(api.dead_letters().len(), 1);
}

#[test]
fn a_backlog_larger_than_the_budget_is_stored_without_waiting_for_the_flush() {
    let (_directory, bucket) = directory();
    let node = Node::start(BINARY, &[SMALL, &[("memory.max.bytes", "67108864")]].concat());
    let (api, topic) = (Api::of(&node), node.client().create_topic("t", 8, &[]));
    for round in 0..160 {
        node.client().produce(&topic, round % 8, &[vec![b'v'; 500_000]]);
    }
    bucket.sink(&api, json!({"format": "parquet", "flush_seconds": 3600}));
    // The connectors' quarter of the budget holds 33 of these.
    api.status(|it| it["lag"].as_i64().is_some_and(|lag| lag <= 33));
}

#[test]
fn a_range_partition_waits_until_its_parent_is_stored() {
    let ((directory, bucket), node) = (directory(), Node::start(BINARY, SMALL));
    let api = Api::of(&node);
    let topic = json!({"name": "t", "partition_count": 1, "config": {"partitioning": "range"}});
    api.0.post("/topics", topic).expect(201);
    api.write([json!({"key": "k", "value": "before"})]);
    api.0.post("/topics/t/partitions/0/split", json!({})).expect(200);
    api.write([json!({"key": "k", "value": "after"})]);
    let obstacle = directory.path().join("t/0");
    bucket.put("t/0", "in the folder's way");
    bucket.sink(&api, json!({"format": "jsonl"}));
    api.error("running");
    assert_eq!(bucket.objects().len(), 1);
    fs::remove_file(obstacle).unwrap();
    api.drain();
    let stored = Value::from_iter(bucket.lines().iter().map(|it| it["value"].clone()));
    assert_eq!(stored, json!(["before", "after"]));
}

#[test]
fn the_source_reads_what_the_sink_wrote_as_parquet() {
    let ((_directory, bucket), (_node, api)) = (directory(), start(1));
    let headers = json!([{"key": "a\"b", "value": null}]);
    api.write([
        json!({"key": "k", "value": r#"{"offset": 9}"#, "headers": headers}),
        json!({"value": {"base64": "/w=="}}),
    ]);
    bucket.sink(&api, json!({"format": "parquet"}));
    api.drain();

    let (node, api) = start(1);
    bucket.source(&api, json!({"format": "parquet"}));
    api.drain();
    let row = |text: &String| {
        let mut row: Value = serde_json::from_str(text).unwrap();
        assert!(row["time"].take().as_str().unwrap().parse::<jiff::Timestamp>().is_ok());
        row.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        row
    };
    let expected = json!([
        {"topic": "t", "partition": 0, "offset": 0, "key": "k", "value": r#"{"offset": 9}"#,
            "headers": r#"[{"key":"a\"b","value":null}]"#},
        {"topic": "t", "partition": 0, "offset": 1, "value_bytes": {"base64": "/w=="}},
    ]);
    assert_eq!(Value::from_iter(values(&node, 0).iter().map(row)), expected);
}
