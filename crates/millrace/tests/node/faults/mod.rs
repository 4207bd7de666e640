//! Clusters of real nodes that lose members and gain them.

pub mod coordinator;
mod membership;

use std::time::Duration;

use kafka_protocol::messages::FetchRequest;
use millrace_harness::{BRISK, Cluster, PATIENCE, Topic, UPHEAVALS, batch_of, requests, wait_for};
use millrace_load::{Plan, Shape, Workload};

const BINARY: &str = env!("CARGO_BIN_EXE_millrace");

/// Writes one value with `acks=all`. A needless failover may make it appear more than once.
#[track_caller]
fn write(cluster: &Cluster, topic: &Topic, partition: i32, value: &str) -> i64 {
    let mut offset = -1;
    wait_for(|| {
        let leader = &cluster[cluster.leader(topic, partition)];
        let answer = leader.client().offer(topic, partition, batch_of(&[value]));
        offset = answer.base_offset;
        answer.error_code == 0
    });
    offset
}

/// Expects every node to hold the same, and each value at the offset that it was given.
#[track_caller]
fn assert_replicated(cluster: &Cluster, topic: &Topic, partition: i32, written: &[(i64, String)]) {
    let end = written.last().unwrap().0 + 1;
    let first = cluster.replica(1, topic, partition, end);
    for (offset, value) in written {
        assert_eq!(first[*offset as usize].value.as_deref(), Some(value.as_bytes()));
    }
    for id in cluster.ids() {
        assert_eq!(cluster.replica(id, topic, partition, end), first, "node {id}");
    }
}

#[test]
fn leadership_leaves_a_dead_node_and_returns_when_it_has_caught_up() {
    let mut cluster = Cluster::start(BINARY, 3, BRISK);
    let topic = cluster.create_topic("orders", 1, &[]);
    let before = cluster.wait_until_balanced("orders").remove(0);
    let preferred = before.leader_id.0;
    let mut written = Vec::new();
    let mut add = |cluster: &Cluster, value: &str| {
        written.push((write(cluster, &topic, 0, value), value.to_owned()));
    };
    add(&cluster, "before");

    cluster[preferred].kill();
    add(&cluster, "meanwhile");
    cluster[preferred].restart();
    let after = cluster.wait_until_balanced("orders").remove(0);
    assert_eq!(after.leader_id.0, preferred);
    assert!(after.leader_epoch >= before.leader_epoch + 2);
    add(&cluster, "after");
    assert_replicated(&cluster, &topic, 0, &written);

    // The soak run knows elections and ISR changes by these words.
    let logged = cluster.upheavals().concat().join("\n");
    UPHEAVALS.iter().for_each(|words| assert!(logged.contains(words), "{words}"));
}

#[test]
fn every_disk_is_replaced_in_turn_and_nothing_is_lost() {
    let mut cluster = Cluster::start(BINARY, 3, BRISK);
    let topic = cluster.create_topic("orders", 1, &[]);
    let mut written = Vec::new();
    for id in cluster.ids() {
        let value = format!("before node {id} is wiped");
        written.push((write(&cluster, &topic, 0, &value), value));
        cluster[id].wipe();
        cluster[id].restart();
        membership::wait_until_voting(&cluster, id);
        assert_replicated(&cluster, &topic, 0, &written);
        cluster.wait_until_in_sync("orders");
    }
    written.push((write(&cluster, &topic, 0, "at last"), "at last".to_owned()));
    assert_replicated(&cluster, &topic, 0, &written);
}

#[test]
fn a_leader_that_hears_nobody_sends_its_readers_away() {
    let mut cluster = Cluster::start(BINARY, 3, BRISK);
    let topic = cluster.create_topic("orders", 1, &[]);
    cluster.wait_until_balanced("orders");
    let leader = cluster.leader(&topic, 0);
    let mut reader = cluster[leader].client();
    reader.send(12, &requests::fetch(&topic, 0, 0).with_min_bytes(1).with_max_wait_ms(i32::MAX));

    cluster.ids().filter(|id| *id != leader).for_each(|id| cluster[id].freeze());
    let answer = reader.receive::<FetchRequest>(12).responses.remove(0).partitions.remove(0);
    assert_ne!(answer.error_code, 0);
    wait_for(|| cluster[leader].client().partitions("orders")[0].leader_id != leader);
}

#[test]
fn the_generator_follows_leaders_through_a_failover() {
    let mut cluster = Cluster::start(BINARY, 3, BRISK);
    let shape = Shape { partitions: 3, ..Workload::Latency.shape() };
    let plan = Plan { timeout: PATIENCE, ..Plan::new(cluster.bootstrap(), shape) };
    let topic = millrace_load::Topic::create(&plan).unwrap();
    let stall = topic.longest_stall(|| cluster[1].freeze());
    cluster[1].kill();
    // No write is acknowledged until the frozen node has missed most of a session.
    assert!(stall.unwrap() > Duration::from_millis(500));
}
