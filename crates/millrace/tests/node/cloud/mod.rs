//! Cloud storage, with a directory as the store.

mod life;
mod reading;
mod restoring;

use std::fs;

use kafka_protocol::ResponseError;
use millrace_harness::{Cluster, Node, PATIENT, requests, wait_for, wait_for_some};
use serde_json::{Value, json};
use tempfile::TempDir;

use self::life::*;
use crate::http_client::Http;

/// Nearly each batch is a segment of its own.
const BRISK: &[(&str, &str)] =
    &[("storage.engine", "cloud"), ("segment.ms", "1"), ("local.retention.ms", "1")];

fn url_of(directory: &std::path::Path) -> String {
    format!("file://{}", directory.display())
}

fn keys(directory: &std::path::Path) -> Vec<String> {
    keys_in(&url_of(directory), &Default::default())
}

/// The task that a request `started`, once it has ended.
fn outcome(http: &Http, started: &Value) -> Value {
    let path = format!("/tasks/{}", started["task_id"].as_str().unwrap());
    wait_for_some(|| Some(http.get(&path).expect(200)).filter(|task| task["state"] != "running"))
}

#[test]
fn a_topic_is_uploaded_moved_without_a_copy_trimmed_and_deleted() {
    let store = TempDir::new().unwrap();
    live(&[("cloud.url", url_of(store.path()).as_str())], || keys(store.path()));
}

#[test]
fn a_sole_node_needs_no_setting_and_a_local_topic_can_change_its_engine_one_way() {
    let mut node = Node::start(BINARY, &[OFTEN]);
    let topic = node.client().create_topic("events", 1, &COLD[1..]);
    write(&mut node.client(), &topic, 0..30);
    assert_eq!(delete_below(&mut node.client(), &topic, 15), 15);
    let http = Http::of(&node);
    let change = |config: Value| http.send("PATCH", "/topics/events", json!({"config": config}));
    change(json!({"remote.storage.enable": "true"})).expect(200);
    change(json!({"remote.storage.enable": "false"})).expect_problem(400, "cannot be undone");
    change(json!({"cleanup.policy": "compact"})).expect_problem(400, "storage.engine=local");
    await_cold(&mut node.client(), &topic, 30);
    node.kill();
    node.restart();
    wait_for(|| offset_at(&mut node.client(), &topic, requests::LATEST) == 30);
    assert_holds(&mut node.client(), &topic, 15..30);
}

#[test]
fn what_a_crash_leaves_of_an_upload_is_deleted_and_so_are_a_topics_folders() {
    let node = Node::start(BINARY, &[OFTEN]);
    let (mut client, store) = (node.client(), node.data_dir().join("cloud"));
    let topic = client.create_topic("events", 1, COLD);
    write(&mut client, &topic, 0..10);
    await_cold(&mut client, &topic, 10);
    let folder = store.join(&keys(&store)[0]).parent().unwrap().to_owned();
    let [own, later] = [0, 9].map(|epoch| folder.join(format!("{epoch:010}-{:012}.segment#1", 99)));
    fs::write(&later, value(10)).unwrap();
    fs::write(&own, value(10)).unwrap();
    wait_for(|| !own.exists());
    assert!(later.exists());
    assert_holds(&mut client, &topic, 0..10);

    client.delete_topic(&topic);
    wait_for(|| fs::read_dir(&store).unwrap().next().is_none());
}

#[test]
fn nodes_that_share_no_store_refuse_a_cloud_topic() {
    let cluster = Cluster::start(BINARY, 2, PATIENT);
    let topic = json!({"name": "events", "config": {"storage.engine": "cloud"}});
    Http::of(&cluster[1]).post("/topics", topic).expect_problem(400, "has no cloud.url");
}

#[test]
fn retention_covers_both_tiers() {
    let node = Node::start(BINARY, &[OFTEN]);
    let limits = [("retention.bytes", "2000000"), ("segment.bytes", "1048576")];
    let mut client = node.client();
    let topic = client.create_topic("events", 1, &[COLD, &limits].concat());
    write(&mut client, &topic, 0..100);
    await_cold(&mut client, &topic, 100);
    // A segment has one or two batches of 500 kB.
    wait_for(|| client.start_offset(&topic, 0) >= 50);
    assert!(client.start_offset(&topic, 0) <= 60);
    let behind = client.call(12, &requests::fetch(&topic, 0, 49)).responses.remove(0);
    assert_eq!(behind.partitions[0].error_code, ResponseError::OffsetOutOfRange.code());

    Http::of(&node)
        .send("PATCH", "/topics/events", json!({"config": {"retention.ms": "1"}}))
        .expect(200);
    wait_for(|| client.start_offset(&topic, 0) == 100);
    wait_for(|| keys(&node.data_dir().join("cloud")).len() == 1);
}

#[test]
fn a_full_disk_drops_uploaded_copies_and_no_message() {
    for policy in ["reject", "delete-oldest"] {
        let node = Node::start(
            BINARY,
            &[("disk.capacity.bytes", "8000000"), ("disk.full.policy", policy)],
        );
        let mut client = node.client();
        let topic = client.create_topic("events", 1, &[("storage.engine", "cloud")]);
        for first in (0..300).step_by(10) {
            let batch = millrace_harness::batch_of(&Vec::from_iter((first..first + 10).map(value)));
            wait_for(|| client.offer(&topic, 0, batch.clone()).error_code == 0);
        }
        assert_holds(&mut client, &topic, 0..300);
    }
}

#[test]
fn a_missing_object_fails_its_readers_and_no_others() {
    let node = Node::start(BINARY, &[OFTEN]);
    let mut client = node.client();
    let (cold, hot) = (client.create_topic("events", 1, COLD), client.create_topic("hot", 1, &[]));
    write(&mut client, &cold, 0..10);
    write(&mut client, &hot, 0..10);
    await_cold(&mut client, &cold, 10);
    let store = node.data_dir().join("cloud");
    let segment = store.join(keys(&store).iter().find(|key| key.ends_with(".segment")).unwrap());
    let saved = fs::read(&segment).unwrap();
    fs::remove_file(&segment).unwrap();

    let mut both = requests::fetch(&cold, 0, 0);
    both.topics.extend(requests::fetch(&hot, 0, 0).topics);
    wait_for(|| {
        let answers = client.call(12, &both).responses;
        let [cold, hot] = [0, 1].map(|at| &answers[at].partitions[0]);
        assert!(
            cold.records.as_ref().unwrap().is_empty() && !hot.records.as_ref().unwrap().is_empty()
        );
        cold.error_code == ResponseError::KafkaStorageError.code()
    });
    assert!(node.log().contains("is missing"), "{}", node.log_tail());
    fs::write(&segment, saved).unwrap();
    wait_for(|| {
        Http::of(&node).get("/topics/events/messages?partition=0&offset=0&limit=1").status == 200
    });
}

#[test]
fn uploads_go_on_once_the_records_of_a_lost_manifest_are_deleted() {
    let node = Node::start(BINARY, &[OFTEN]);
    let mut client = node.client();
    let topic = client.create_topic("events", 1, COLD);
    write(&mut client, &topic, 0..10);
    await_cold(&mut client, &topic, 10);
    let store = node.data_dir().join("cloud");
    let manifest = keys(&store).into_iter().find(|key| key.ends_with(".manifest")).unwrap();
    fs::remove_file(store.join(manifest)).unwrap();
    write(&mut client, &topic, 10..20);
    wait_for(|| node.log().contains("is held up"));
    assert_eq!(client.start_offset(&topic, 0), 0);

    assert_eq!(delete_below(&mut client, &topic, 10), 10);
    await_cold(&mut client, &topic, 20);
    // The new segment, and its manifest.
    wait_for(|| keys(&store).len() == 2);
    assert_holds(&mut client, &topic, 10..20);
}

#[test]
fn a_lost_page_holds_up_no_upload_however_often_retention_fails_on_it() {
    let node = Node::start(BINARY, &[OFTEN]);
    let (mut client, store) = (node.client(), node.data_dir().join("cloud"));
    let topic = client.create_topic("events", 1, BRISK);
    let first = client.produce(&topic, 0, &["first"]);
    await_cold(&mut client, &topic, first + 1);
    let page = wait_for_some(|| {
        client.produce(&topic, 0, &["a segment of its own"]);
        keys(&store).into_iter().find(|key| key.ends_with(".page"))
    });
    let end = client.end_offset(&topic, 0);
    await_cold(&mut client, &topic, end);
    fs::remove_file(store.join(&page)).unwrap();
    wait_for(|| node.log().contains("is missing"));

    write(&mut client, &topic, end..end + 10);
    await_cold(&mut client, &topic, end + 10);
    assert_eq!(delete_below(&mut client, &topic, end), end);
    // The new segment, and its manifest.
    wait_for(|| keys(&store).len() == 2);
    assert_holds(&mut client, &topic, end..end + 10);
}

#[test]
fn the_node_with_the_sole_replica_is_drained() {
    let store = TempDir::new().unwrap();
    let url = url_of(store.path());
    let cluster =
        Cluster::start(BINARY, 2, &[PATIENT, &[OFTEN, ("cloud.url", url.as_str())]].concat());
    let topic =
        cluster.client().create(requests::creatable("events", 1, COLD).with_replication_factor(1));
    let first = cluster.leader(&topic, 0);
    let mut client = cluster[first].client();
    write(&mut client, &topic, 0..20);
    await_cold(&mut client, &topic, 20);
    write(&mut client, &topic, 20..30);

    let http = Http::of(&cluster[1]);
    let started = http.post(&format!("/nodes/{first}/drain"), json!({})).expect(202);
    assert_eq!(outcome(&http, &started)["state"], "done");
    let mut client = cluster[3 - first].client();
    wait_for(|| offset_at(&mut client, &topic, requests::LATEST) == 30);
    assert_holds(&mut client, &topic, 0..30);
}
