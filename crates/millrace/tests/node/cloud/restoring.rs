//! A topic comes back from its manifests, in a cluster that never knew it.

use std::fs;
use std::process::Command;

use millrace_harness::{Cluster, Node, PATIENT, requests, wait_for};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::life::*;
use super::{keys, outcome, url_of};
use crate::cli::run;
use crate::http_client::Http;

fn restore(http: &Http, name: &str, url: &str) -> Value {
    let started = http.post(&format!("/topics/{name}/restore"), json!({"url": url})).expect(202);
    outcome(http, &started)
}

#[test]
fn a_topic_keeps_its_offsets_takes_writes_and_leaves_the_original_alone() {
    let (old, new) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let url = url_of(old.path());
    let mut node = Node::start(BINARY, &[OFTEN, ("cloud.url", url.as_str())]);
    let original = node.client().create_topic("events", 2, COLD);
    node.stop();
    node.restart();
    wait_for(|| offset_at(&mut node.client(), &original, requests::LATEST) == 0);
    assert_eq!(node.client().produce(&original, 0, &[value(0)]), 0);
    assert_eq!(delete_below(&mut node.client(), &original, 1), 1);
    write(&mut node.client(), &original, 1..31);
    await_cold(&mut node.client(), &original, 31);
    let epoch = node.client().partitions("events")[0].leader_epoch;
    node.kill();
    let before = keys(old.path());

    let own = url_of(new.path());
    let cluster =
        Cluster::start(BINARY, 2, &[PATIENT, &[OFTEN, ("cloud.url", own.as_str())]].concat());
    let http = Http::of(&cluster[1]);
    assert_eq!(restore(&http, "events", &url)["state"], "done");
    let partitions = cluster.wait_until_in_sync("events");
    assert!(partitions.len() == 2 && partitions[0].leader_epoch > epoch);
    let topic = cluster[1].client().find_topic("events").unwrap();
    let mut client = cluster[cluster.leader(&topic, 0)].client();
    write(&mut client, &topic, 31..41);
    assert_holds(&mut client, &topic, 1..41);
    http.post("/topics/events/restore", json!({"url": url})).expect_problem(409, "already exists");

    let folder = format!("{url}/events/{}", original.id);
    let mut command = Command::new(BINARY);
    command
        .args(["topic", "restore", "copy", "--from", &folder])
        .env("MILLRACE_URL", cluster[1].http_url());
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let copy = cluster[1].client().find_topic("copy").unwrap();
    assert_holds(&mut cluster[cluster.leader(&copy, 0)].client(), &copy, 1..31);

    [topic, copy].iter().for_each(|topic| cluster[1].client().delete_topic(topic));
    wait_for(|| keys(new.path()).is_empty());
    assert_eq!(keys(old.path()).len(), before.len());
}

#[test]
fn a_restore_goes_on_after_its_node_is_killed() {
    let mut old = Node::start(BINARY, &[OFTEN]);
    let original =
        old.client().create_topic("events", 1, &[COLD, &[("segment.bytes", "1048576")]].concat());
    write(&mut old.client(), &original, 0..200);
    await_cold(&mut old.client(), &original, 200);
    old.kill();

    let mut node = Node::start(BINARY, &[]);
    let from = json!({"url": url_of(&old.data_dir().join("cloud"))});
    let started = Http::of(&node).post("/topics/events/restore", from).expect(202);
    node.kill();
    node.restart();
    assert_eq!(outcome(&Http::of(&node), &started)["state"], "done");
    let mut client = node.client();
    let topic = client.find_topic("events").unwrap();
    wait_for(|| offset_at(&mut client, &topic, requests::LATEST) == 200);
    assert_holds(&mut client, &topic, 0..200);
}

#[test]
fn a_backup_gives_a_restored_range_topic_its_tags_and_its_groups_offsets() {
    let old = Node::start(BINARY, &[OFTEN, ("offsets.topic.num.partitions", "1")]);
    let config = [COLD, &[("partitioning", "range"), ("range.lanes", "1")]].concat();
    let topic = old.client().create_topic("events", 1, &config);
    run(&old, "topic alter events --tag team=shop", "");
    run(&old, "produce events", "read\nunread\n");
    await_cold(&mut old.client(), &topic, 2);
    assert_eq!(run(&old, "consume events --group billing --count 1", ""), "read\n");
    let backup = Http::of(&old).post("/cluster/backup", Value::Null).expect(200);

    let new = Node::start(BINARY, &[("offsets.topic.num.partitions", "1")]);
    let http = Http::of(&new);
    assert_eq!(restore(&http, "events", &url_of(&old.data_dir().join("cloud")))["state"], "done");
    wait_for(|| offset_at(&mut new.client(), &topic, requests::LATEST) == 2);
    let entry_of_topic = |overwrite: bool| {
        let request = json!({"backup": backup, "overwrite": overwrite});
        http.post("/cluster/restore", request).expect(200)["entries"][0].take()
    };
    let kept = entry_of_topic(false);
    assert_eq!(kept["outcome"], "conflict");
    assert_eq!(kept["note"], "it differs in tags; it stays a topic with fixed partitions");
    assert_eq!(entry_of_topic(true)["outcome"], "replaced");
    assert_eq!(entry_of_topic(false)["outcome"], "unchanged");
    assert_eq!(http.get("/topics/events").expect(200)["tags"], json!({"team": "shop"}));
    assert_eq!(run(&new, "consume events --group billing --until-end", ""), "unread\n");
}

#[test]
fn a_partition_that_has_lost_its_manifest_is_not_taken_for_an_empty_one() {
    let mut old = Node::start(BINARY, &[OFTEN]);
    let original = old.client().create_topic("events", 2, COLD);
    write(&mut old.client(), &original, 0..10);
    await_cold(&mut old.client(), &original, 10);
    old.kill();
    let store = old.data_dir().join("cloud");
    let folder = store.join(format!("events/{}/1", original.id));
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("0000000000-000000000000.segment"), "messages").unwrap();

    let node = Node::start(BINARY, &[]);
    let (http, url) = (Http::of(&node), url_of(&store));
    let task = restore(&http, "events", &url);
    assert_eq!(task["state"], "failed");
    assert!(task.to_string().contains("/1 has segments but no manifest"), "{task}");
    fs::remove_dir_all(folder).unwrap();
    assert_eq!(restore(&http, "events", &url)["state"], "done");
}

#[test]
fn a_restore_that_cannot_be_done_says_why() {
    let (node, empty) = (Node::start(BINARY, &[]), TempDir::new().unwrap());
    let http = Http::of(&node);
    for (url, words) in [("bucket", "expected a URL"), ("file:///no/such/directory", "cannot open")]
    {
        http.post("/topics/events/restore", json!({"url": url})).expect_problem(400, words);
    }
    let task = restore(&http, "events", &url_of(empty.path()));
    assert!(task["state"] == "failed" && task.to_string().contains("no manifest"), "{task}");
}
