//! What neither type may reach.

use std::os::unix::fs::symlink;
use std::path::Path;

use millrace_harness::{Node, Port};
use serde_json::{Value, json};

use super::bucket::values;
use super::{Api, BINARY, SMALL, directory, start};

#[track_caller]
fn assert_both_refuse(api: &Api, address: &Value, words: &str) {
    for (kind, key) in [("object-sink", "topics"), ("object-source", "topic")] {
        let mut config = address.clone();
        (config[key], config["format"]) = (json!("t"), json!("jsonl"));
        let answer =
            api.0.post("/connectors", json!({"name": "c", "type": kind, "config": config}));
        assert!(!answer.json.to_string().contains("hunter2"));
        answer.expect_problem(400, words);
    }
}

#[test]
fn the_directories_of_a_node_are_refused_however_they_are_named() {
    let ((outside, _), (node, api), (neighbour, _)) = (directory(), start(1), start(1));
    let (data, link) = (node.data_dir(), outside.path().join("link"));
    symlink(&data, &link).unwrap();
    let paths: [&Path; 6] = [
        &data,
        &data.join("cloud/new"),
        data.parent().unwrap(),
        Path::new("/"),
        &link.join("new"),
        &neighbour.data_dir().join("new"),
    ];
    for path in paths {
        let address = json!({"url": format!("file://{}", path.display())});
        assert_both_refuse(&api, &address, "own directories");
    }
}

#[test]
fn a_link_in_a_directory_is_not_followed() {
    let ((inside, bucket), (outside, private), (node, api)) = (directory(), directory(), start(1));
    private.put("keys.json", "\"private\"");
    symlink(outside.path(), inside.path().join("folder")).unwrap();
    symlink(outside.path().join("keys.json"), inside.path().join("file.json")).unwrap();
    bucket.put("a.json", "1");
    bucket.source(&api, json!({"format": "jsonl"}));
    api.drain();
    assert_eq!(values(&node, 0), ["1"]);
}

#[test]
fn a_bucket_needs_its_own_credentials_and_must_not_be_the_cluster_s() {
    let port = Port::reserve();
    let endpoint = format!("http://{}", port.address());
    let cloud = [
        ("cloud.url", "s3://bucket/own/topics"),
        ("cloud.endpoint", endpoint.as_str()),
        ("cloud.access.key", "node"),
        ("cloud.secret.key", "node-secret"),
    ];
    let node = Node::start(BINARY, &[SMALL, &cloud].concat());
    let api = Api::of(&node);
    api.create_topics(1);
    let credentials = json!({"access_key": "ann-key", "secret_key": "hunter2"});
    let at = |url: &str, endpoint: &str| json!({"url": url, "endpoint": endpoint, "credentials": credentials});
    assert_both_refuse(
        &api,
        &json!({"url": "s3://other", "endpoint": endpoint}),
        "needs credentials",
    );
    for url in ["s3://bucket", "s3://bucket/own/topics/", "s3://bucket/%6Fwn/topics/t"] {
        assert_both_refuse(&api, &at(url, &endpoint), "cloud.url");
    }
    assert_both_refuse(&api, &at("s3://own", &format!("{endpoint}/bucket")), "no path");

    let mut config = at("s3://bucket/own/topics-2", &endpoint);
    (config["format"], config["flush_seconds"]) = (json!("jsonl"), json!(0.1));
    api.create("object-sink", config);
    api.write_values(&["a"]);
    let status = api.status(|it| it["error"].is_string()).to_string();
    assert!(!status.contains("hunter2") && !node.log().contains("hunter2"), "{status}");
}

#[test]
fn a_source_refuses_a_topic_that_cannot_hold_each_row_once() {
    let ((_directory, bucket), (node, api)) = (directory(), start(1));
    node.client().create_topic("compacted", 1, &[("cleanup.policy", "compact")]);
    node.client().create_topic("unordered", 1, &[("message.order", "normal")]);
    for (topic, words) in [
        ("missing", "does not exist"),
        ("compacted", "is compacted"),
        ("unordered", "message.order"),
        ("dead", "dead_letter_topic"),
    ] {
        let url = &bucket.address["url"];
        let config =
            json!({"url": url, "topic": topic, "format": "jsonl", "dead_letter_topic": "dead"});
        let connector = json!({"name": "c", "type": "object-source", "config": config});
        api.0.post("/connectors", connector).expect_problem(400, words);
    }
}
