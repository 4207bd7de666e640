//! What the partitions of a transaction take from its producer, and show to their readers.

use std::process::Command;

use kafka_protocol::ResponseError::InvalidRecord;
use kafka_protocol::messages::{FetchRequest, ProduceRequest};
use millrace_harness::requests::fetch;
use millrace_harness::{BRISK, Cluster, PATIENCE, wait_for};
use millrace_wire::split_batches;
use serde_json::Value;

use super::producer::*;
use super::{BINARY, start};
use crate::groups::requests::TOPIC;
use crate::http_client::Http;

#[test]
fn a_session_that_waits_for_committed_messages_is_answered_by_the_commit() {
    let (cluster, topic) = start(&[]);
    let (mut producer, mut client) =
        (Producer::start(&cluster, "t", Protocol::Second), cluster.client());
    assert_eq!(producer.write(&cluster, &topic, 0, "a"), Ok(()));
    let opened =
        client.call(12, &fetch(&topic, 0, 0).with_isolation_level(1).with_session_epoch(0));
    let held = &opened.responses[0].partitions[0];
    assert_eq!((held.last_stable_offset, held.high_watermark), (0, 1));
    assert_eq!(held.records.as_deref(), Some(&[][..]));

    let waiting = FetchRequest::default()
        .with_isolation_level(1)
        .with_session_id(opened.session_id)
        .with_session_epoch(1)
        .with_min_bytes(1)
        .with_max_wait_ms(2 * PATIENCE.as_millis() as i32);
    client.send(12, &waiting);
    cluster.client().produce(&topic, 0, &["b"]);
    assert_eq!(producer.end(&cluster, true), Ok(()));
    let answer = client.receive::<FetchRequest>(12).responses.remove(0).partitions.remove(0);
    assert_eq!((answer.last_stable_offset, split_batches(answer.records.unwrap()).count()), (3, 3));
}

#[test]
fn a_fetch_that_gathers_for_a_while_lists_each_aborted_transaction_once() {
    let (cluster, topic) = start(&[]);
    let [mut early, mut late] =
        ["a", "b"].map(|id| Producer::start(&cluster, id, Protocol::Second));
    assert_eq!(early.write(&cluster, &topic, 0, "-"), Ok(()));
    assert_eq!(late.write(&cluster, &topic, 0, &"b".repeat(5000)), Ok(()));
    assert_eq!(early.end(&cluster, false), Ok(()));
    wait_for(|| early.state(&cluster) == "CompleteAbort");
    let (request, mut client) = (fetch(&topic, 0, 0).with_isolation_level(1), cluster.client());
    client.send(12, &request.with_min_bytes(5000).with_max_wait_ms(PATIENCE.as_millis() as i32));
    assert_eq!(late.end(&cluster, true), Ok(()));
    let answer = client.receive::<FetchRequest>(12).responses.remove(0).partitions.remove(0);
    let aborted = answer.aborted_transactions.unwrap().into_iter();
    let aborted = Vec::from_iter(aborted.map(|it| (it.producer_id.0, it.first_offset)));
    assert_eq!(aborted, [(early.own.producer, 0)]);
}

#[test]
fn http_and_the_command_line_show_no_marker_and_by_default_only_what_is_committed() {
    let (cluster, topic) = start(&[]);
    let mut producer = Producer::start(&cluster, "t", Protocol::Second);
    for (value, commits) in [("aborted", false), ("committed", true)] {
        assert_eq!(producer.write(&cluster, &topic, 0, value), Ok(()));
        assert_eq!(producer.end(&cluster, commits), Ok(()));
    }
    assert_eq!(producer.write(&cluster, &topic, 0, "open"), Ok(()));
    let http = Http::of(&cluster[1]);
    let read = |query: &str| {
        let page = http.get(&format!("/topics/{TOPIC}/messages?partition=0&{query}")).expect(200);
        let values = page["messages"].as_array().unwrap().iter().map(|it| it["value"].clone());
        (Value::from_iter(values).to_string(), page["next_offset"].as_i64().unwrap())
    };
    assert_eq!(read(""), (r#"["committed"]"#.into(), 4));
    assert_eq!(read("uncommitted=true"), (r#"["aborted","committed","open"]"#.into(), 5));
    for (options, lines) in [
        (&[][..], "committed\n"),
        (&["--uncommitted"], "aborted\ncommitted\nopen\n"),
        (&["--uncommitted", "--group", "g"], "aborted\ncommitted\nopen\n"),
    ] {
        let mut command = Command::new(BINARY);
        command.args(["consume", TOPIC, "--until-end", "--url", &cluster[1].http_url()]);
        assert_eq!(command.args(options).output().unwrap().stdout, lines.as_bytes());
    }
    assert_eq!(producer.end(&cluster, true), Ok(()));
    assert_eq!(read("offset=4&wait_seconds=300"), (r#"["open"]"#.into(), 6));
}

#[test]
fn pipelined_writes_keep_their_order_while_the_first_waits_for_the_coordinator() {
    let (cluster, topic) = start(&[]);
    let (mut producer, mut client) =
        (Producer::start(&cluster, "t", Protocol::Second), cluster.client());
    let values = ["a", "b", "c", "d", "e"];
    for (sequence, value) in (0..).zip(values) {
        client.send(12, &producer.own.produce(&topic, 0, sequence, value));
    }
    for offset in 0..5 {
        let answer = client.receive::<ProduceRequest>(12).responses.remove(0);
        assert_eq!(answer.partition_responses[0].base_offset, offset);
    }
    assert_eq!(producer.end(&cluster, true), Ok(()));
    assert_eq!(client.read_committed(&topic, 0), values);
}

#[test]
fn a_topic_that_may_reorder_its_messages_takes_no_transaction() {
    let (cluster, _) = start(&[]);
    let topic = cluster.create_topic("loose", 1, &[("message.order", "normal")]);
    for protocol in PROTOCOLS {
        let mut producer = Producer::start(&cluster, "t", protocol);
        assert_eq!(producer.write(&cluster, &topic, 0, "a"), Err(InvalidRecord));
    }
}

#[test]
fn followers_hide_what_their_leader_hides() {
    let settings = [BRISK, &[("transaction.state.log.num.partitions", "1")]].concat();
    let cluster = Cluster::start(BINARY, 3, &settings);
    let topic = cluster.create_topic(TOPIC, 1, &[("durability", "buffered")]);
    let mut producer = Producer::start(&cluster, "t", Protocol::Second);
    for value in ["a", "-", "b"] {
        assert_eq!(producer.write(&cluster, &topic, 0, value), Ok(()));
        assert_eq!(producer.end(&cluster, value != "-"), Ok(()));
    }
    for id in cluster.ids() {
        wait_for(|| cluster[id].client().read_committed(&topic, 0) == ["a", "b"]);
    }
}
