//! What a client asks before anything else: versions, brokers, topics and coordinators.

use std::io;

use bytes::Buf;
use kafka_protocol::messages::ApiKey::{
    self, ApiVersions, DescribeCluster, DescribeTopicPartitions, FindCoordinator, Metadata,
};
use kafka_protocol::messages::describe_topic_partitions_request::{Cursor, TopicRequest};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Request};
use millrace_harness::requests::{metadata, produce};
use millrace_harness::{request_frame, text, wait_for};
use uuid::Uuid;

use crate::differential::batches::plain;
use crate::differential::build::{
    TOPIC, api_versions, create_topics, delete_topics, describe_configs, find_coordinator,
};
use crate::differential::probe::Probe;
use crate::differential::run::Case;

pub const CASES: &[Case] = &[
    Case::written("api versions", &[ApiVersions], versions),
    Case::written("framing", &[], framing),
    Case::written("metadata", &[Metadata], topics),
    Case::written("auto-creation", &[Metadata], auto_creation),
    Case::written("describe cluster", &[DescribeCluster], cluster),
    Case::written("describe partitions", &[DescribeTopicPartitions], partitions),
    Case::written("find coordinator", &[FindCoordinator], coordinators),
];

fn versions(p: &mut Probe) {
    // The table of APIs has a test of its own.
    let without_table = |_: &Probe, response: &mut ApiVersionsResponse| response.api_keys.clear();
    p.ask_with("plain", &api_versions(), without_table);
    p.ask_with(
        "no software name",
        &api_versions().with_client_software_name(text("")),
        without_table,
    );
    p.ask_with(
        "a bad software version",
        &api_versions().with_client_software_version(text("1 0")),
        without_table,
    );

    let cluster = p.client.call(12, &metadata(&[])).cluster_id;
    let meant_for = |cluster, node| api_versions().with_cluster_id(cluster).with_node_id(node);
    p.ask_with("meant for this node", &meant_for(cluster.clone(), 1), without_table);
    p.ask_with("meant for another node", &meant_for(cluster.clone(), 2), without_table);
    p.ask_with("meant for another cluster", &meant_for(Some(text("other")), 1), without_table);
    p.ask_with("a cluster without a node", &meant_for(cluster, -1), without_table);
    p.ask_with("a node without a cluster", &meant_for(None, 1), without_table);
}

/// Sends `frame`, and reads what follows the correlation id as a `T` of `version`.
fn exchange<T: Decodable>(p: &mut Probe, frame: &[u8], version: i16) -> io::Result<T> {
    p.client.send_frame(frame)?;
    let mut answer = p.client.receive_frame()?;
    answer.advance(4);
    T::decode(&mut answer, version).map_err(|error| io::Error::other(error.to_string()))
}

/// `request` as written at `version`, under a header that claims another.
fn relabelled<R: Request>(request: &R, version: i16, claimed: i16) -> Vec<u8> {
    let mut frame = request_frame(version, 1, request).to_vec();
    frame[2..4].copy_from_slice(&claimed.to_be_bytes());
    frame
}

fn framing(p: &mut Probe) {
    let topic = p.topic("t", 1, &[]);
    let answer = exchange::<ApiVersionsResponse>(p, &relabelled(&api_versions(), 3, 99), 0);
    p.note_answer("ApiVersions too new", answer);

    let usual = request_frame(1, 1, &metadata(&[&topic.name])).to_vec();
    let body = &usual[10 + "harness".len()..];
    let frames = [
        ("the connection is still open", usual.clone()),
        ("a null client id", [&usual[..8], &[0xff, 0xff], body].concat()),
        ("an empty client id", [&usual[..8], &[0, 0], body].concat()),
        ("bytes left over", [&usual[..], &[1, 2, 3]].concat()),
        ("a cut body", usual[..usual.len() - 1].to_vec()),
        ("a cut header", usual[..6].to_vec()),
        ("an empty frame", Vec::new()),
        ("an unknown API", [&[0x7f, 0], &usual[2..]].concat()),
        (
            "a broker-to-broker API",
            [&(ApiKey::BrokerHeartbeat as i16).to_be_bytes(), &usual[2..]].concat(),
        ),
        ("Metadata too new", relabelled(&metadata(&[]), 12, 99)),
        ("a negative version", relabelled(&metadata(&[]), 1, -1)),
    ];
    for (what, frame) in frames {
        let answer = exchange::<MetadataResponse>(p, &frame, 1);
        p.note_answer(what, answer);
    }
    for (what, length) in [("a negative length", -1), ("a length over the limit", i32::MAX)] {
        let answer =
            p.client.send_bytes(&length.to_be_bytes()).and_then(|()| p.client.receive_frame());
        p.note_answer(what, answer);
    }

    // Version 2 of Produce is version 3 without the transactional id at its front.
    let (header, newer) =
        (usual.len() - body.len(), relabelled(&produce(&topic, 0, plain(1)), 3, 2));
    let old_produce = [&newer[..header], &newer[header + 2..]].concat();
    let old = [
        ("Produce v2", old_produce),
        ("CreateTopics v1", relabelled(&create_topics([]), 2, 1)),
        ("DeleteTopics v0", relabelled(&delete_topics(1, &[]), 1, 0)),
        ("DescribeConfigs v0", relabelled(&describe_configs(TOPIC, &topic.name, None), 1, 0)),
    ];
    for (what, frame) in old {
        let answer = p.client.send_frame(&frame).and_then(|()| p.client.receive_frame());
        p.note_answer(&format!("retired version: {what}"), answer.map(|_| "answered"));
    }
}

fn topics(p: &mut Probe) {
    let (topic, missing) = (p.topic("t", 3, &[]), p.missing_topic());
    p.topic("u", 1, &[]);
    let own = |p: &Probe, response: &mut MetadataResponse| {
        response.topics.retain(|topic| topic.name.as_ref().is_some_and(|name| p.owns(name)));
    };
    p.ask("one topic", &metadata(&[&topic.name]));
    p.ask("a topic twice", &metadata(&[&topic.name, &topic.name]));
    p.ask_with("an empty list", &metadata(&[]), own);
    if p.version::<MetadataRequest>() > 0 {
        p.ask_with("no list", &metadata(&[]).with_topics(None), own);
    }
    let only = |names: &[&str]| metadata(names).with_allow_auto_topic_creation(false);
    p.ask("missing", &only(&[&topic.name, &missing.name]));
    p.ask("illegal names", &only(&["", "a b", ".."]));
    p.ask(
        "topic operations",
        &only(&[&topic.name, &missing.name]).with_include_topic_authorized_operations(true),
    );
    p.ask("cluster operations", &only(&[]).with_include_cluster_authorized_operations(true));

    if p.version::<MetadataRequest>() >= 10 {
        let entry = |id, name: Option<&str>| {
            MetadataRequestTopic::default().with_topic_id(id).with_name(name.map(text))
        };
        let lists = [
            ("by id", vec![entry(topic.id, None)]),
            ("by id, with an empty name", vec![entry(topic.id, Some(""))]),
            ("by a missing id", vec![entry(missing.id, None)]),
            (
                "by id and by name",
                vec![entry(topic.id, None), entry(Uuid::nil(), Some(&p.name("u")))],
            ),
            ("by neither", vec![entry(Uuid::nil(), None)]),
        ];
        for (what, list) in lists {
            p.ask(what, &only(&[]).with_topics(Some(list)));
        }
    }
}

fn auto_creation(p: &mut Probe) {
    let name = p.name("new");
    p.ask("first mention", &metadata(&[&name]));
    wait_for(|| p.client.find_topic(&name).is_some());
    p.ask("once it is there", &metadata(&[&name]));
    p.ask("illegal names", &metadata(&["", "a b", "..", &"x".repeat(250)]));
}

fn cluster(p: &mut Probe) {
    let request = DescribeClusterRequest::default;
    p.ask("plain", &request());
    p.ask("with operations", &request().with_include_cluster_authorized_operations(true));
    p.ask("with fenced brokers", &request().with_include_fenced_brokers(true));
    p.ask("controllers", &request().with_endpoint_type(2));
    p.ask("an unknown endpoint type", &request().with_endpoint_type(9));
}

fn partitions(p: &mut Probe) {
    let (a, b, missing) =
        (p.topic("a", 3, &[]).name, p.topic("b", 2, &[]).name, p.missing_topic().name);
    let describe = |names: &[&str], limit| {
        let topics = names.iter().map(|name| TopicRequest::default().with_name(text(name)));
        DescribeTopicPartitionsRequest::default()
            .with_topics(topics.collect())
            .with_response_partition_limit(limit)
    };
    let from = |name: &str, index| {
        Some(Cursor::default().with_topic_name(text(name)).with_partition_index(index))
    };
    p.ask("repeated, missing and illegal", &describe(&[&b, &a, &b, &missing, "a b"], 100));
    for limit in [-1, 0, 2, 3, 4, 5] {
        p.ask(&format!("limit {limit}"), &describe(&[&b, &a], limit));
    }
    for (what, cursor) in [
        ("inside the first", from(&a, 2)),
        ("past the first", from(&a, 7)),
        ("at the second", from(&b, 0)),
        ("at a topic not asked for", from(&missing, 0)),
        ("negative", from(&a, -1)),
    ] {
        p.ask(&format!("cursor {what}"), &describe(&[&a, &b], 2).with_cursor(cursor));
    }
    p.ask("all topics, from a cursor", &describe(&[], 3).with_cursor(from(&a, 1)));
}

fn coordinators(p: &mut Probe) {
    let version = p.version::<FindCoordinatorRequest>();
    p.ask("a group", &find_coordinator(version, 0, &["g"]));
    p.ask("an empty name", &find_coordinator(version, 0, &[""]));
    p.ask("an unknown key type", &find_coordinator(version, 9, &["g"]));
    if version >= 4 {
        p.ask("several", &find_coordinator(version, 0, &["g", "h", "g"]));
        p.ask("none", &find_coordinator(version, 0, &[]));
    }
}
