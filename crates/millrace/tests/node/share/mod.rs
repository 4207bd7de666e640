//! Share groups. The differential test compares single answers with Kafka's; these follow records over time.

mod durability;
mod logs;
mod waiting;

use kafka_protocol::ResponseError;
use millrace_harness::{Client, Node, Sharer, Topic, wait_for};

const BINARY: &str = env!("CARGO_BIN_EXE_millrace");
const GROUP: &str = "workers";
const ACCEPT: &[i8] = &[Sharer::ACCEPT];
const RELEASE: &[i8] = &[Sharer::RELEASE];
/// No lock runs out unless a test asks for that.
const SETTINGS: &[(&str, &str)] = &[
    ("group.share.min.record.lock.duration.ms", "1000"),
    ("group.share.record.lock.duration.ms", "3600000"),
    ("group.share.max.record.lock.duration.ms", "3600000"),
    ("offsets.topic.num.partitions", "1"),
];

#[track_caller]
fn configure(client: &mut Client, configs: &[(&str, &str)]) {
    let answer = client.call(1, &Sharer::configure(GROUP, configs));
    assert_eq!(answer.responses[0].error_code, 0, "{answer:?}");
}

/// A node with a topic that the group reads from its start.
fn start(settings: &[(&str, &str)]) -> (Node, Topic) {
    let node = Node::start(BINARY, &[SETTINGS, settings].concat());
    configure(&mut node.client(), &[("share.auto.offset.reset", "earliest")]);
    let topic = node.client().create_topic("jobs", 2, &[]);
    (node, topic)
}

fn member(node: &Node, topic: &Topic, id: &str) -> Sharer {
    Sharer::new(node.client(), GROUP, id, topic).joined()
}

#[test]
fn sessions_are_limited_and_a_closed_connection_frees_its_place() {
    let (node, topic) = start(&[("group.share.max.share.sessions", "1")]);
    let (mut first, mut second) = (member(&node, &topic, "a"), member(&node, &topic, "b"));
    first.fetch();
    let open = second.fetch_request(&[]);
    let full = ResponseError::ShareSessionLimitReached.code();
    assert_eq!(second.client.call(2, &open).error_code, full);
    drop(first);
    wait_for(|| second.client.call(2, &open).error_code == 0);
}

#[test]
fn a_session_of_more_partitions_than_memory_allows_is_refused() {
    let (node, topic) = start(&[("memory.max.bytes", "16777216")]);
    let mut greedy = member(&node, &topic, "a");
    let mut request = greedy.fetch_request(&[]);
    let partition = request.topics[0].partitions[0].clone();
    request.topics[0].partitions =
        (0..5000).map(|index| partition.clone().with_partition_index(index)).collect();
    let full = ResponseError::ShareSessionLimitReached.code();
    assert_eq!(greedy.client.call(2, &request).error_code, full);
    node.client().produce(&topic, 0, &["job"]);
    assert_eq!(member(&node, &topic, "b").poll(), [(0, 0, 1)]);
}

#[test]
fn a_busy_partition_does_not_starve_another() {
    let (node, topic) = start(&[]);
    let mut worker = member(&node, &topic, "a");
    for partition in [0, 1] {
        worker.partition = partition;
        assert_eq!(worker.fetch(), []);
    }
    (0..6).for_each(|job| _ = node.client().produce(&topic, job % 2, &["job"]));
    let served = [(); 4].map(|()| {
        let request = worker.fetch_request(&[]).with_max_records(1);
        worker.client.call(2, &request).responses[0].partitions[0].partition_index
    });
    assert!(served.windows(2).all(|pair| pair[0] != pair[1]), "{served:?}");
}

#[test]
fn dead_letter_queues_are_refused_by_name() {
    let (node, _) = start(&[]);
    let key = "errors.deadletterqueue.topic.name";
    let answer = node.client().call(1, &Sharer::configure(GROUP, &[(key, "dlq.jobs")]));
    assert_eq!(answer.responses[0].error_code, ResponseError::InvalidConfig.code());
    assert!(answer.responses[0].error_message.as_ref().unwrap().contains(key), "{answer:?}");
}

#[test]
fn a_share_group_shows_its_lag_over_http() {
    let (node, topic) = start(&[]);
    node.client().produce(&topic, 0, &["a", "b", "c"]);
    let mut worker = member(&node, &topic, "a");
    worker.poll();
    assert_eq!(worker.acknowledge(&[(0, 0, ACCEPT)]), 0);
    let http = crate::http_client::Http::of(&node);
    assert_eq!(http.get("/groups/workers").expect(200)["lag"], 2);
    for list in ["/groups", "/topics/jobs/groups"] {
        assert_eq!(http.get(list).expect(200)["groups"][0]["lag"], 2);
    }
}

#[test]
fn what_a_share_group_has_finished_out_of_order_is_no_lag_in_metrics_or_history() {
    let (node, topic) = start(&[("history.interval.ms", "200")]);
    node.client().produce(&topic, 0, &["a", "b", "c"]);
    let mut worker = member(&node, &topic, "a");
    worker.poll();
    assert_eq!(worker.acknowledge(&[(1, 2, ACCEPT)]), 0);
    let http = crate::http_client::Http::of(&node);
    let series = r#"kafka_consumergroup_lag_sum{consumergroup="workers",topic="jobs"} 1"#;
    assert!(http.page("/metrics").lines().any(|line| line == series));
    wait_for(|| {
        let history = http.get("/history?group=workers").expect(200);
        history["points"].as_array().unwrap().last().is_some_and(|point| point["lag"] == 1)
    });
}
