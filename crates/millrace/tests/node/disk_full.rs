//! Both full-disk policies, with `disk.capacity.bytes` as the size of the disk.

use std::fs;
use std::path::Path;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::{FindCoordinatorRequest, OffsetCommitRequest};
use millrace_harness::{Client, Node, Topic, batch_of, now, text, wait_for, wait_for_some};
use millrace_wire::{BatchBuilder, Codec};

const CAPACITY_BYTES: usize = 128 << 20;
const VALUE_BYTES: usize = 512 << 10;
const VALUES_IN_CAPACITY: usize = CAPACITY_BYTES / VALUE_BYTES;

fn start(policy: &str) -> Node {
    let capacity = CAPACITY_BYTES.to_string();
    let settings = [("disk.capacity.bytes", &*capacity), ("disk.full.policy", policy)];
    Node::start(env!("CARGO_BIN_EXE_millrace"), &settings)
}

fn value(offset: i64) -> Vec<u8> {
    offset.to_be_bytes().repeat(VALUE_BYTES / 8)
}

/// Produces the value for `offset`. False if it is refused in a way that clients retry.
fn offer(client: &mut Client, topic: &Topic, offset: i64) -> bool {
    let answer = client.offer(topic, 0, batch_of(&[value(offset)]));
    match ResponseError::try_from_code(answer.error_code) {
        Some(error) => assert!(error.is_retriable(), "a client would give up on {error}"),
        None => assert_eq!(answer.base_offset, offset),
    }
    answer.error_code == 0
}

/// Produces until the first refusal, and returns how many values were taken.
fn fill(client: &mut Client, topic: &Topic) -> i64 {
    (0..VALUES_IN_CAPACITY as i64).find(|offset| !offer(client, topic, *offset)).expect("a refusal")
}

fn assert_holds(client: &mut Client, topic: &Topic, offsets: std::ops::Range<i64>) {
    let held = client.fetch_all(topic, 0).into_iter().map(|it| (it.offset, it.value.unwrap()));
    assert!(held.eq(offsets.clone().map(|offset| (offset, value(offset)))), "not {offsets:?}");
}

fn commit(client: &mut Client, topic: &Topic, offset: i64) {
    let partition = OffsetCommitRequestPartition::default().with_committed_offset(offset);
    let topic = OffsetCommitRequestTopic::default()
        .with_name(text(&topic.name))
        .with_partitions(vec![partition]);
    let request =
        OffsetCommitRequest::default().with_group_id(text("readers")).with_topics(vec![topic]);
    let find = FindCoordinatorRequest::default().with_key(text("readers"));
    wait_for(|| client.call(3, &find).error_code == 0);
    wait_for(|| client.call(8, &request).topics[0].partitions[0].error_code == 0);
}

/// Files that vanish meanwhile count as nothing.
fn bytes_below(path: &Path) -> usize {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| bytes_below(&entry.path())).sum(),
        Err(_) => fs::metadata(path).map_or(0, |file| file.len() as usize),
    }
}

#[test]
fn a_full_disk_refuses_writes_and_keeps_serving_reads_commits_and_deletes() {
    let mut node = start("reject");
    let mut client = node.client();
    let [filler, other] = ["filler", "other"].map(|name| client.create_topic(name, 1, &[]));
    let taken = fill(&mut client, &filler);
    assert!(taken as usize > VALUES_IN_CAPACITY / 2, "full after {taken} values");
    assert!(bytes_below(&node.data_dir()) <= CAPACITY_BYTES);
    commit(&mut client, &filler, taken);

    node.kill();
    node.restart();
    let mut client = node.client();
    assert_holds(&mut client, &filler, 0..taken);
    fill(&mut client, &other);
    assert!(bytes_below(&node.data_dir()) <= CAPACITY_BYTES);

    client.delete_topic(&filler);
    let end = client.end_offset(&other, 0);
    wait_for(|| offer(&mut client, &other, end));
    assert_holds(&mut client, &other, 0..end + 1);
}

#[test]
fn delete_oldest_takes_the_earliest_messages_across_topics_and_spares_compacted_ones() {
    let node = start("delete-oldest");
    let mut client = node.client();
    let compacted = client.create_topic("compacted", 1, &[("cleanup.policy", "compact")]);
    let mut keyed = BatchBuilder::new(Codec::None);
    keyed.push(now(), Some(b"key"), Some(&value(0)), &[]);
    assert_eq!(client.offer(&compacted, 0, keyed.finish()).error_code, 0);
    let [early, late] = ["early", "late"].map(|name| client.create_topic(name, 1, &[]));
    let (few, many) = (VALUES_IN_CAPACITY as i64 / 8, VALUES_IN_CAPACITY as i64 * 3 / 2);
    for (topic, count) in [(&early, few), (&late, many)] {
        for offset in 0..count {
            wait_for(|| offer(&mut client, topic, offset));
            assert!(bytes_below(&node.data_dir()) <= CAPACITY_BYTES);
        }
    }

    wait_for(|| bytes_below(&node.data_dir().join("segments")) <= CAPACITY_BYTES / 100 * 85);
    assert_holds(&mut client, &early, few..few);
    assert_holds(&mut client, &compacted, 0..1);
    let start = client.start_offset(&late, 0);
    assert!((many - start) as usize > VALUES_IN_CAPACITY / 4, "only {start}..{many} is left");
    let mut newest = Vec::new();
    wait_for_some(|| client.fetch_into(&mut newest, &late, 0, many - 1));
    assert!(newest[0].value == Some(value(many - 1)));
}
