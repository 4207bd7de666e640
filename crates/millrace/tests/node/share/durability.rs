//! What a share group keeps over a restart and a failover.

use kafka_protocol::messages::alter_share_group_offsets_request::{
    AlterShareGroupOffsetsRequestPartition, AlterShareGroupOffsetsRequestTopic,
};
use kafka_protocol::messages::{AlterShareGroupOffsetsRequest, FindCoordinatorRequest};
use millrace_harness::{BRISK, Cluster, Got, Sharer, Topic, text, wait_for, wait_for_some};

use super::{ACCEPT, BINARY, GROUP, RELEASE, SETTINGS, configure, member, start};

#[test]
fn verdicts_and_delivery_counts_survive_a_kill() {
    let (mut node, topic) = start(&[]);
    let mut worker = member(&node, &topic, "a");
    node.client().produce(&topic, 0, &["job"; 6]);
    assert_eq!(worker.poll(), [(0, 5, 1)]);
    assert_eq!(worker.acknowledge(&[(0, 0, ACCEPT), (1, 1, RELEASE), (3, 4, ACCEPT)]), 0);
    node.kill();
    node.restart();
    assert_eq!(member(&node, &topic, "b").poll(), [(1, 2, 2), (5, 5, 2)]);
}

#[test]
fn a_session_that_outlives_its_member_does_not_hide_a_reset() {
    let (node, topic) = start(&[]);
    let mut lingering = member(&node, &topic, "a");
    node.client().produce(&topic, 0, &["job"; 3]);
    assert_eq!((lingering.poll(), lingering.acknowledge(&[(0, 2, ACCEPT)])), (vec![(0, 2, 1)], 0));
    lingering.leave();
    let partition = AlterShareGroupOffsetsRequestPartition::default().with_start_offset(1);
    let topics = AlterShareGroupOffsetsRequestTopic::default()
        .with_topic_name(text(&topic.name))
        .with_partitions(vec![partition]);
    let reset = AlterShareGroupOffsetsRequest::default().with_group_id(text(GROUP));
    assert_eq!(node.client().call(0, &reset.with_topics(vec![topics])).error_code, 0);
    assert_eq!(member(&node, &topic, "b").poll(), [(1, 2, 1)]);
}

/// Opens a session at a partition's present leader, and fetches until it gets records.
fn poll_leader(cluster: &Cluster, topic: &Topic, partition: i32) -> (Sharer, Vec<Got>) {
    wait_for_some(|| {
        let leader = &cluster[cluster.leader(topic, partition)];
        let client = leader.should_answer().then(|| leader.client())?;
        let mut worker = Sharer { partition, ..Sharer::new(client, GROUP, "a", topic) };
        let got = worker.fetch();
        (!got.is_empty()).then_some((worker, got))
    })
}

#[test]
fn a_group_goes_on_when_its_leader_or_its_coordinator_fails() {
    let mut cluster = Cluster::start(BINARY, 3, &[BRISK, SETTINGS].concat());
    configure(&mut cluster.client(), &[("share.auto.offset.reset", "earliest")]);
    let topic = cluster.create_topic("jobs", 3, &[]);
    let find = FindCoordinatorRequest::default().with_key(text(GROUP));
    let coordinator = wait_for_some(|| {
        let found = cluster.client().call(3, &find);
        (found.error_code == 0).then_some(found.node_id.0)
    });
    Sharer::new(cluster[coordinator].client(), GROUP, "a", &topic).joined();
    cluster.wait_until_in_sync("__consumer_offsets");
    let partitions = cluster.wait_until_balanced("jobs");
    let partition = partitions.iter().find(|it| it.leader_id != coordinator).unwrap();
    let (partition, leader) = (partition.partition_index, partition.leader_id.0);
    cluster[leader].client().produce(&topic, partition, &["job"; 4]);
    let (mut worker, got) = poll_leader(&cluster, &topic, partition);
    assert_eq!((got, worker.acknowledge(&[(1, 1, ACCEPT)])), (vec![(0, 3, 1)], 0));

    // Locks live at the leader, so they outlast the coordinator.
    cluster[coordinator].kill();
    wait_for(|| worker.acknowledge(&[(0, 0, ACCEPT)]) == 0);
    cluster[coordinator].restart();
    cluster.wait_until_in_sync("__consumer_offsets");
    cluster.wait_until_in_sync("jobs");

    cluster[leader].freeze();
    let (mut successor, got) = poll_leader(&cluster, &topic, partition);
    assert_eq!((got, successor.acknowledge(&[(2, 2, ACCEPT)])), (vec![(2, 3, 2)], 0));
    cluster[leader].thaw();
    assert_ne!(worker.acknowledge(&[(2, 3, RELEASE)]), 0, "the deposed leader is fenced");
    drop(successor);
    let (_, got) = poll_leader(&cluster, &topic, partition);
    assert_eq!((got[0].0, got[0].1, got.len()), (3, 3, 1));
}
