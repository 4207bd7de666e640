//! Creating, finding, growing and deleting topics, and what a restart keeps of that.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError as E;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::describe_topic_partitions_request::Cursor;
use kafka_protocol::messages::{
    CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest, DescribeClusterRequest,
    DescribeTopicPartitionsRequest, InitProducerIdRequest, ListPartitionReassignmentsRequest,
    MetadataRequest,
};
use millrace_harness::requests::{creatable, metadata};
use millrace_harness::{Client, Node, text, wait_for};

fn start(settings: &[(&str, &str)]) -> Node {
    Node::start(env!("CARGO_BIN_EXE_millrace"), settings)
}

fn create(client: &mut Client, topics: Vec<CreatableTopic>) -> Vec<Option<E>> {
    let response = client.call(7, &CreateTopicsRequest::default().with_topics(topics));
    response.topics.iter().map(|topic| E::try_from_code(topic.error_code)).collect()
}

fn delete(client: &mut Client, version: i16, name: &str) -> Option<E> {
    let request = DeleteTopicsRequest::default().with_topic_names(vec![text(name)]);
    E::try_from_code(client.call(version, &request).responses[0].error_code)
}

/// Every topic, as `name:partitions`.
fn sizes(client: &mut Client) -> Vec<String> {
    let topics = client.call(13, &MetadataRequest::default().with_topics(None)).topics.into_iter();
    topics
        .map(|topic| format!("{}:{}", topic.name.expect("a name").as_str(), topic.partitions.len()))
        .collect()
}

#[test]
fn a_kill_keeps_every_answered_change_and_starts_new_leader_epochs() {
    let mut node = start(&[]);
    let mut client = node.client();
    let [kept, deleted] = ["kept", "deleted"].map(|name| client.create_topic(name, 2, &[]));
    client.delete_topic(&deleted);
    let growth = CreatePartitionsTopic::default()
        .with_name(text("kept"))
        .with_count(5)
        .with_assignments(None);
    let grown = client.call(3, &CreatePartitionsRequest::default().with_topics(vec![growth]));
    assert_eq!(grown.results[0].error_code, 0);
    assert_eq!(client.produce(&kept, 4, &["a"]), 0);
    let cluster_id = client.call(2, &DescribeClusterRequest::default()).cluster_id;

    node.kill();
    node.restart();
    let mut client = node.client();
    assert_eq!(sizes(&mut client), ["kept:5"]);
    let after = client.call(13, &metadata(&["kept"]));
    assert_eq!((after.cluster_id, after.topics[0].topic_id), (Some(cluster_id), kept.id));
    assert!(after.topics[0].partitions.iter().all(|partition| partition.leader_epoch == 1));
}

#[test]
fn a_deleted_topic_loses_its_files_and_its_successor_starts_empty() {
    let mut node = start(&[]);
    let old = node.client().create_topic("orders", 1, &[]);
    node.client().produce(&old, 0, &["old"]);
    node.stop();
    node.restart();
    let segments = node.data_dir().join("segments");
    let has_files = || segments.read_dir().unwrap().next().is_some();
    assert!(has_files());
    node.client().delete_topic(&old);
    wait_for(|| !has_files());
    let new = node.client().create_topic("orders", 1, &[]);
    assert_ne!(new.id, old.id);
    assert_eq!(node.client().end_offset(&new, 0), 0);
}

#[test]
fn every_version_creates_finds_and_deletes_a_topic() {
    let node = start(&[]);
    let mut client = node.client();
    for version in 0..=13 {
        let request = CreateTopicsRequest::default().with_topics(vec![creatable("t", 3, &[])]);
        assert_eq!(client.call(version.clamp(2, 7), &request).topics[0].error_code, 0);
        let found = client.call(version, &metadata(&["t", "t"]));
        let broker = &found.brokers[0];
        assert_eq!(format!("{}:{}", broker.host, broker.port), node.bootstrap());
        assert_eq!((found.topics.len(), found.topics[0].partitions.len()), (1, 3));
        assert_eq!(found.topics[0].partitions[2].leader_id, broker.node_id);
        assert_eq!(client.call(version, &metadata(&[])).topics.len(), usize::from(version == 0));
        assert_eq!(delete(&mut client, version.clamp(1, 5), "t"), None);
    }
}

#[test]
fn versions_that_kafka_has_dropped_still_create_and_delete() {
    let node = start(&[]);
    let mut client = node.client();
    let mut call = |api: u8, version: u8, body: &[&[u8]]| {
        let header = [0, api, 0, version, 0, 0, 0, 1, 0xff, 0xff];
        client.send_frame(&[&header[..], &body.concat()].concat()).unwrap();
        client.receive_frame().unwrap().split_off(4)
    };
    let (topic_t, timeout): (&[u8], &[u8]) = (b"\0\0\0\x01\0\x01t", b"\0\0\x27\x10");
    let two_partitions: &[u8] = b"\0\0\0\x02\0\x01\0\0\0\0\0\0\0\0";
    let done = [topic_t, b"\0\0"].concat();
    let validated = call(19, 1, &[topic_t, two_partitions, timeout, b"\x01"]);
    assert_eq!(validated, [&done[..], b"\xff\xff"].concat());
    assert_eq!(call(19, 0, &[topic_t, two_partitions, timeout]), done);
    assert_eq!(sizes(&mut node.client()), ["t:2"]);

    let (resource, key): (&[u8], &[u8]) = (b"\x02\0\x01t", b"\0\0\0\x01\0\x0adurability");
    let described = [b"\0\0\0\0\0\0\0\x01\0\0\0\0", resource, key, b"\0\x05fsync\0\x01\0"].concat();
    assert_eq!(call(32, 0, &[b"\0\0\0\x01", resource, key]), described);
    assert_eq!(call(20, 0, &[topic_t, timeout]), done);
    assert!(sizes(&mut node.client()).is_empty());
}

#[test]
fn a_topic_is_created_on_first_use_only_if_both_sides_allow_it() {
    let node = start(&[("num.partitions", "3")]);
    let mut client = node.client();
    let refusing = metadata(&["unwanted"]).with_allow_auto_topic_creation(false);
    assert_eq!(client.call(13, &refusing).topics[0].error_code, E::UnknownTopicOrPartition.code());
    assert_eq!(
        client.call(13, &metadata(&["a b"])).topics[0].error_code,
        E::InvalidTopicException.code()
    );
    let mut racing: Vec<_> = (0..8).map(|_| node.client()).collect();
    racing.iter_mut().for_each(|client| client.send(13, &metadata(&["wanted"])));
    let answers =
        racing.iter_mut().map(|client| client.receive::<MetadataRequest>(13).topics.remove(0));
    let ids: BTreeSet<_> = answers.map(|topic| (topic.error_code, topic.topic_id)).collect();
    assert_eq!(ids, BTreeSet::from([(0, client.find_topic("wanted").unwrap().id)]));
    assert_eq!(sizes(&mut client), ["wanted:3"]);

    let strict = start(&[("auto.create.topics.enable", "false")]);
    let answer = strict.client().call(13, &metadata(&["wanted"]));
    assert_eq!(answer.topics[0].error_code, E::UnknownTopicOrPartition.code());
}

#[test]
fn each_topic_of_a_request_gets_its_own_answer() {
    let node = start(&[]);
    let long_key = "k".repeat(32_767);
    let (topics, errors): (Vec<_>, Vec<_>) = [
        (creatable("twice", 1, &[]), Some(E::InvalidRequest)),
        (creatable("good", 1, &[]), None),
        (creatable("__consumer_offsets", 1, &[]), Some(E::InvalidTopicException)),
        (creatable("wide", 1, &[]).with_replication_factor(2), Some(E::InvalidReplicationFactor)),
        (creatable("odd", 1, &[(&long_key, "1")]), Some(E::InvalidConfig)),
    ]
    .into_iter()
    .unzip();
    assert_eq!(create(&mut node.client(), [&topics[..], &topics[..1]].concat()), errors);
    assert_eq!(sizes(&mut node.client()), ["good:1"]);
}

#[test]
fn protected_topics_are_not_deleted() {
    let node = start(&[("offsets.topic.num.partitions", "1")]);
    let mut client = node.client();
    client.create_topic("ledger", 1, &[("deletion.protection", "true")]);
    assert!(client.call(13, &metadata(&["__consumer_offsets"])).topics[0].is_internal);
    for name in ["ledger", "__consumer_offsets"] {
        assert_eq!(delete(&mut client, 5, name), Some(E::PolicyViolation));
    }

    let locked = start(&[("delete.topic.enable", "false")]);
    locked.client().create_topic("orders", 1, &[]);
    assert_eq!(delete(&mut locked.client(), 2, "orders"), Some(E::InvalidRequest));
    assert_eq!(delete(&mut locked.client(), 3, "orders"), Some(E::TopicDeletionDisabled));
}

#[test]
fn a_million_partitions_are_refused_and_a_hundred_thousand_survive_a_restart() {
    let mut node = start(&[]);
    let mut client = node.client();
    assert_eq!(
        create(&mut client, vec![creatable("huge", 1_000_000, &[])]),
        [Some(E::PolicyViolation)]
    );
    let topics = (0..10_000).map(|number| creatable(&format!("t{number}"), 10, &[])).collect();
    let created = client.call(4, &CreateTopicsRequest::default().with_topics(topics)).topics;
    assert!(created.iter().all(|topic| topic.error_code == 0));
    node.kill();
    node.restart();
    let sizes = sizes(&mut node.client());
    assert_eq!(sizes.iter().filter(|size| size.ends_with(":10")).count(), 10_000);
    let last = node.client().find_topic("t9999").unwrap();
    assert_eq!(node.client().produce(&last, 9, &["a"]), 0);
}

#[test]
fn pages_of_partitions_leave_none_out_and_repeat_none() {
    let node = start(&[]);
    let mut client = node.client();
    create(
        &mut client,
        vec![creatable("b", 1, &[]), creatable("a", 3, &[]), creatable("c", 1, &[])],
    );
    let mut request = DescribeTopicPartitionsRequest::default().with_response_partition_limit(2);
    let mut pages = Vec::new();
    loop {
        let response = client.call(0, &request);
        let listed = response.topics.iter().flat_map(|topic| {
            let name = topic.name.as_ref().unwrap().as_str();
            topic
                .partitions
                .iter()
                .map(move |partition| format!("{name}{}", partition.partition_index))
        });
        pages.push(listed.collect::<String>());
        let Some(next) = response.next_cursor else { break };
        request.cursor = Some(
            Cursor::default()
                .with_topic_name(next.topic_name)
                .with_partition_index(next.partition_index),
        );
    }
    assert_eq!(pages, ["a0a1", "a2b0", "c0"]);
    let moving = client.call(0, &ListPartitionReassignmentsRequest::default());
    assert_eq!((moving.error_code, moving.topics), (0, Vec::new()));
}

#[test]
fn a_producer_id_is_never_given_twice() {
    let mut node = start(&[]);
    let request = InitProducerIdRequest::default().with_transactional_id(None);
    let mut ids = BTreeSet::new();
    for _ in 0..2 {
        let mut client = node.client();
        for version in (0..=5).cycle().take(1001) {
            let given = client.call(version, &request);
            assert_eq!((given.error_code, given.producer_epoch), (0, 0));
            assert!(ids.insert(given.producer_id));
        }
        node.kill();
        node.restart();
    }
}

#[test]
fn only_the_connection_that_deleted_a_topic_is_not_shown_its_automatic_successor_at_once() {
    let node = start(&[]);
    let (mut deleter, mut other) = (node.client(), node.client());
    let ask = |client: &mut Client, name: &str| {
        let topic = kafka_protocol::messages::metadata_request::MetadataRequestTopic::default();
        let request = MetadataRequest::default()
            .with_topics(Some(vec![topic.with_name(Some(text(name)))]))
            .with_allow_auto_topic_creation(true);
        E::try_from_code(client.call(6, &request).topics[0].error_code)
    };
    assert_eq!(ask(&mut deleter, "orders"), None);
    assert_eq!(delete(&mut deleter, 4, "orders"), None);
    assert_eq!(ask(&mut deleter, "orders"), Some(E::UnknownTopicOrPartition));
    assert_eq!(ask(&mut deleter, "orders"), None);
    assert_eq!(delete(&mut deleter, 4, "orders"), None);
    assert_eq!(ask(&mut other, "orders"), None);
}
