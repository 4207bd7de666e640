//! `object-sink` and `object-source` against SeaweedFS and pyarrow.

#[path = "../../node/connectors/objects/bucket.rs"]
mod bucket;
mod relay;

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::Ordering::SeqCst;

use millrace_harness::{Node, Seaweed, client_source, installed, wait_for};
use serde_json::{Value, json};
use tempfile::TempDir;

use self::bucket::{Bucket, sink_through_failures, source_through_failures, values};
use self::relay::Relay;
use crate::connector_api::{Api, BINARY, SMALL};

fn bucket_at(endpoint: &str) -> Bucket {
    let keys = json!({"access_key": Seaweed::ACCESS_KEY, "secret_key": Seaweed::SECRET_KEY});
    let url = format!("s3://{}/some/prefix", Seaweed::BUCKET);
    Bucket::at(json!({"url": url, "endpoint": endpoint, "credentials": keys}))
}

/// Only the connector goes through the relay.
fn relayed(server: &Seaweed) -> (Bucket, Relay) {
    let (mut bucket, relay) = (bucket_at(&server.endpoint()), Relay::to(&server.endpoint()));
    bucket.address["endpoint"] = json!(relay.endpoint);
    (bucket, relay)
}

fn lose_answers(relay: &Relay, api: &Api, work: &dyn Fn()) {
    // The second round outlasts the client's own retries.
    for answers in [2, 16] {
        work();
        relay.to_lose.store(answers, SeqCst);
        work();
        wait_for(|| relay.to_lose.load(SeqCst) == 0);
        api.drain();
    }
}

fn pyarrow(verb: &str, directory: &Path) -> Value {
    let mut python = Command::new(installed("pyarrow").join("bin/python"));
    let ended = python.arg(client_source("pyarrow/tables.py")).arg(verb).arg(directory).output();
    let ended = ended.unwrap();
    assert!(ended.status.success(), "{}", String::from_utf8_lossy(&ended.stderr));
    serde_json::from_slice(&ended.stdout).unwrap()
}

#[test]
fn each_message_is_stored_once_although_nodes_and_the_store_die_and_answers_are_lost() {
    let mut server = Seaweed::start();
    let (bucket, relay) = relayed(&server);
    sink_through_failures(&bucket, |api, write| {
        lose_answers(&relay, api, write);
        write();
        server.kill();
        write();
        api.error("running");
        server.restart();
    });
}

#[test]
fn each_row_arrives_once_although_nodes_and_the_store_die_and_answers_are_lost() {
    let mut server = Seaweed::start();
    let (bucket, relay) = relayed(&server);
    source_through_failures(&bucket, |api, add| {
        lose_answers(&relay, api, add);
        add();
        server.kill();
        api.error("running");
        server.restart();
        add();
    });
}

#[test]
fn a_wrong_key_fails_the_sink_and_then_its_parquet_opens_in_pyarrow() {
    let (server, node) = (Seaweed::start(), Node::start(BINARY, SMALL));
    let (mut bucket, api) = (bucket_at(&server.endpoint()), Api::of(&node));
    api.create_topics(1);
    let hostile = r#"{"offset": -1, "../a\";\n": "\u0000"}"#;
    api.write([
        json!({"key": "k", "value": hostile, "headers": [{"key": "h", "value": "1"}]}),
        json!({"key": {"base64": "/w=="}, "value": null}),
    ]);
    // Several row groups.
    let large = "v".repeat(500_000);
    (0..20).for_each(|_| api.write_values(&[&large]));
    let right = bucket.address["credentials"].clone();
    bucket.address["credentials"]["secret_key"] = json!("hunter2");
    bucket.sink(&api, json!({"format": "parquet", "flush_seconds": 2}));
    let error = api.error("failed");
    assert!(error.contains("403") && !(error + &node.log()).contains("hunter2"));
    api.change(json!({ "credentials": right }));
    api.ask_to("resume");
    api.drain();

    let copies = TempDir::new().unwrap();
    for (key, bytes) in bucket.objects() {
        fs::write(copies.path().join(key.replace('/', "-")), bytes).unwrap();
    }
    let mut expected = vec![
        json!({"key": "k", "value": hostile, "headers": r#"[{"key":"h","value":"1"}]"#}),
        json!({"key_bytes": "ff"}),
    ];
    expected.extend(vec![json!({ "value": large }); 20]);
    let stored = api.0.get("/topics/t/messages?offset=0&limit=1").expect(200);
    let time: jiff::Timestamp = stored["messages"][0]["time"].as_str().unwrap().parse().unwrap();
    let rows = pyarrow("read", copies.path());
    assert_eq!(rows[0]["time"], time.as_millisecond());
    for (offset, row) in expected.iter_mut().enumerate() {
        (row["topic"], row["partition"], row["offset"]) = (json!("t"), json!(0), json!(offset));
        row["time"] = rows[offset]["time"].clone();
    }
    assert!(rows == json!(expected), "{:.2000}", rows.to_string());
}

#[test]
fn a_parquet_page_that_fails_its_checksum_gives_no_row() {
    let (files, node) = (TempDir::new().unwrap(), Node::start(BINARY, SMALL));
    let bucket = Bucket::at(json!({"url": format!("file://{}", files.path().display())}));
    let api = Api::of(&node);
    api.create_topics(1);
    pyarrow("damage", files.path());
    bucket.source(&api, json!({"format": "parquet"}));
    let error = api.error("failed");
    assert!(error.contains("offset 1 of file://"), "{error}");
}

#[test]
fn the_source_reads_every_type_and_codec_that_pyarrow_writes() {
    let (server, node) = (Seaweed::start(), Node::start(BINARY, SMALL));
    let (bucket, api) = (bucket_at(&server.endpoint()), Api::of(&node));
    api.create_topics(1);
    let files = TempDir::new().unwrap();
    let expected = pyarrow("write", files.path());
    for file in fs::read_dir(&files).unwrap().map(Result::unwrap) {
        bucket.put(file.file_name().to_str().unwrap(), fs::read(file.path()).unwrap());
    }
    bucket.source(&api, json!({"format": "parquet"}));
    api.drain();
    let (rows, expected) = (values(&node, 0), expected.as_array().unwrap());
    for (row, expected) in rows.iter().zip(expected) {
        assert_eq!(serde_json::from_str::<Value>(row).unwrap(), *expected);
    }
    assert_eq!(rows.len(), expected.len());
}
