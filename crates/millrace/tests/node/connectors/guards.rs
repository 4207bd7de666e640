//! Credentials, and where a node may be made to call.

use std::fs;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::{JoinGroupRequest, OffsetCommitRequest};
use millrace_harness::{Authority, requests, text, wait_for, wait_for_some};
use serde_json::json;

use super::{Receiver, start};

#[test]
fn credentials_reach_the_target_over_tls_and_are_shown_nowhere() {
    let ((node, api, _), authority) = (start(1), Authority::new());
    let (receiver, own) = (Receiver::start(Some(&authority)), authority.issue("sink"));
    let [ca, certificate, key] = [authority.ca_file(), own.certificate_file, own.key_file]
        .map(|it| fs::read_to_string(it).unwrap());
    let url = receiver.url.replace("://", "://ann:hunter1@") + "/in?code=hunter2";
    let credentials = json!({"headers": {"X-Key": "hunter3"}});
    receiver.answer(|_| "401 No".into());
    api.write_values(&["a"]);
    let created = api.create("http-sink", json!({"url": url, "credentials": credentials}));
    let untrusted = api.error("running");
    assert!(untrusted.contains("UnknownIssuer"), "{untrusted}");

    api.change(json!({"tls": {"ca": ca, "certificate": certificate, "key": key}}));
    let refused = api.error("failed");
    assert!(refused.contains("401") && refused.contains("x-key: ********"), "{refused}");
    let basic = "YW5uOmh1bnRlcjE=";
    for sent in ["POST /in?code=hunter2 ", "x-key: hunter3", basic] {
        assert!(receiver.heads()[0].contains(sent), "{:?}", receiver.heads());
    }
    let pages = ["GET /api/v1/connectors", "GET /connectors/c", "GET /connectors/c/edit"];
    let pages = pages.map(|it| api.0.raw(it, &[], "").expect(200).to_string());
    for said in [created.to_string(), untrusted, node.log()].iter().chain(&pages) {
        assert!(!["hunter", basic, "PRIVATE KEY"].iter().any(|it| said.contains(it)), "{said}");
    }
    api.0.get("/topics/__millrace_connectors/messages?offset=0").expect(403);
    let reader = json!({"name": "d", "type": "http-sink",
        "config": {"topics": ["__millrace_connectors"], "url": receiver.url}});
    api.0.post("/connectors", reader).expect_problem(400, "internal");

    receiver.answer(|_| "200 OK".into());
    api.ask_to("resume");
    api.drain();
    assert_eq!(receiver.values(), ["a"]);
}

#[test]
fn neither_a_redirect_nor_a_change_takes_credentials_elsewhere() {
    let ((_node, api, receiver), elsewhere) = (start(1), Receiver::start(None));
    let redirect = format!("307 Moved\r\nlocation: {}", elsewhere.url);
    receiver.answer(move |_| redirect.clone());
    api.write_values(&["a"]);
    api.create("http-sink", json!({"url": receiver.url, "credentials": {"token": "hunter1"}}));
    assert!(api.error("failed").contains("redirects are not followed"));
    let moved = api.0.send("PATCH", "/connectors/c", json!({"config": {"url": elsewhere.url}}));
    moved.expect_problem(400, "give credentials again");
    assert!(elsewhere.heads().is_empty());
}

#[test]
fn the_console_creates_and_changes_a_connector_without_showing_or_losing_its_credentials() {
    let (node, api, receiver) = start(1);
    let origin = format!("Origin: {}", node.http_url());
    let post = |path: &str, body: String| api.0.raw(&format!("POST {path}"), &[&origin], &body);
    let config = |topics: &str, credentials| json!({"topics": topics, "url": receiver.url, "credentials": credentials});
    let create = |topic| {
        post(
            "/new/connector?type=http-sink",
            format!("name=c&config={}", config(topic, json!({"token": "hunter1"}))),
        )
    };
    let refused = create("absent").expect(400).to_string();
    assert!(refused.contains("does not exist") && !refused.contains("hunter1"), "{refused}");
    create("t").expect(303);
    post(
        "/connectors/c/edit",
        format!("tags=team:a&config={}", config("t,dead", json!("********"))),
    )
    .expect(303);
    api.write_values(&["a"]);
    let status = api.drain();
    assert_eq!([&status["tags"]["team"], &status["config"]["topics"]], ["a", "t,dead"]);
    assert!(receiver.heads()[0].contains("authorization: Bearer hunter1"));
}

#[test]
fn no_kafka_client_fetches_the_configurations_where_there_are_no_acls() {
    let (node, api, receiver) = start(1);
    api.create("http-sink", json!({"url": receiver.url, "credentials": {"token": "hunter1"}}));
    let mut client = node.client();
    let table = wait_for_some(|| client.find_topic("__millrace_connectors"));
    // By name, and by id.
    for version in [12, 13] {
        let answer = client.call(version, &requests::fetch(&table, 0, 0));
        let code = answer.responses[0].partitions[0].error_code;
        assert_eq!(code, ResponseError::TopicAuthorizationFailed.code(), "version {version}");
    }
}

#[test]
fn no_consumer_gets_into_a_sinks_group_and_an_administrator_may_replay_it() {
    let (node, api, receiver) = start(1);
    api.write_values(&["a"]);
    api.create("http-sink", json!({"url": receiver.url}));
    let group = api.drain()["group"].as_str().unwrap().to_owned();
    let consumer = json!({"name": "other", "topics": ["t"]});
    api.0.post(&format!("/groups/{group}/consumers"), consumer).expect_problem(403, "connector");

    let (mut client, denied) = (node.client(), ResponseError::GroupAuthorizationFailed.code());
    let partition = OffsetCommitRequestPartition::default().with_committed_offset(9);
    let topic =
        OffsetCommitRequestTopic::default().with_name(text("t")).with_partitions(vec![partition]);
    let commit =
        OffsetCommitRequest::default().with_group_id(text(&group)).with_topics(vec![topic]);
    assert_eq!(client.call(8, &commit).topics[0].partitions[0].error_code, denied);
    let join = JoinGroupRequest::default().with_group_id(text(&group));
    assert_eq!(client.call(5, &join).error_code, denied);

    let reset = json!({"topic": "t", "to": "earliest", "force": true});
    api.0.post(&format!("/groups/{group}/reset"), reset).expect(200);
    wait_for(|| receiver.values() == ["a", "a"]);
}
