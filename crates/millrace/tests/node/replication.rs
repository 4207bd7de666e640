//! Followers that stall, fill up, fall behind or are damaged, and what clients see meanwhile.

use std::fs;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::DeleteRecordsRequest;
use kafka_protocol::messages::create_topics_request::CreatableReplicaAssignment;
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use millrace_harness::{
    Cluster, Host, PATIENT, Topic, batch_of, now, requests, text, wait_for, wait_for_some,
};
use millrace_wire::{BatchBuilder, Codec, ProducerId, ProducerStamp};

use crate::crash::find_in_segments;

const BINARY: &str = env!("CARGO_BIN_EXE_millrace");

fn start(settings: &[(&str, &str)]) -> Cluster {
    Cluster::start(
        BINARY,
        3,
        &[PATIENT, &[("auto.leader.rebalance.enable", "false")], settings].concat(),
    )
}

/// A topic of one partition, and its leader and followers.
fn create(cluster: &Cluster, configs: &[(&str, &str)]) -> (Topic, [i32; 3]) {
    let topic = cluster.create_topic("orders", 1, configs);
    let replicas = cluster.wait_until_in_sync("orders").remove(0).replica_nodes;
    (topic, [0, 1, 2].map(|place| replicas[place].0))
}

fn isr(cluster: &Cluster, asked: i32) -> Vec<i32> {
    cluster[asked].client().partitions("orders")[0].isr_nodes.iter().map(|node| node.0).collect()
}

/// Restarts the leader until `node`, which must be one of the first two replicas, has taken over.
fn make_leader(cluster: &mut Cluster, topic: &Topic, node: i32) {
    wait_for(|| {
        cluster.wait_until_in_sync("orders");
        let leader = cluster.leader(topic, 0);
        if leader != node {
            assert!(cluster[leader].stop().success());
            cluster.start_all();
        }
        leader == node
    });
}

fn values(cluster: &Cluster, node: i32, topic: &Topic) -> Vec<Vec<u8>> {
    cluster[node].client().fetch_all(topic, 0).into_iter().map(|it| it.value.unwrap()).collect()
}

fn idempotent(sequence: i32) -> Bytes {
    let mut batch = BatchBuilder::new(Codec::None);
    let (id, first_sequence, last_sequence) = (ProducerId(7), sequence, sequence);
    batch.producer(ProducerStamp { id, epoch: 0, first_sequence, last_sequence });
    batch.push(now(), None, Some(b"once"), &[]);
    batch.finish()
}

#[test]
fn a_frozen_follower_leaves_the_isr_and_no_error_denies_a_write_that_appears_later() {
    let mut cluster = start(&[("replica.lag.time.max.ms", "3000")]);
    let (topic, [leader, _, frozen]) = create(&cluster, &[("min.insync.replicas", "3")]);
    let mut client = cluster[leader].client();
    cluster[frozen].freeze();
    let mut error = |sequence| {
        ResponseError::try_from_code(client.offer(&topic, 0, idempotent(sequence)).error_code)
    };
    assert_eq!(error(0), Some(ResponseError::NotEnoughReplicasAfterAppend));
    assert_eq!(error(0), Some(ResponseError::NotEnoughReplicasAfterAppend));
    assert_eq!(error(1), Some(ResponseError::NotEnoughReplicas));
    assert!(values(&cluster, leader, &topic).is_empty());

    cluster[frozen].thaw();
    wait_for(|| error(0).is_none());
    assert_eq!(values(&cluster, leader, &topic), [b"once"]);
}

#[test]
fn batches_behind_a_refused_one_share_its_error_and_a_gap_that_lasts_is_named() {
    use ResponseError::{NotEnoughReplicas, OutOfOrderSequenceNumber};
    let mut cluster = start(&[("replica.lag.time.max.ms", "3000")]);
    let (topic, [leader, _, absent]) = create(&cluster, &[("min.insync.replicas", "3")]);
    let (mut client, mut other) = (cluster[leader].client(), cluster[leader].client());
    let mut error = |sequence| {
        ResponseError::try_from_code(client.offer(&topic, 0, idempotent(sequence)).error_code)
    };
    assert!(cluster[absent].stop().success());
    wait_for(|| isr(&cluster, leader).len() < 3);
    wait_for(|| error(0) == Some(NotEnoughReplicas));

    cluster.start_all();
    let gap = OutOfOrderSequenceNumber.code();
    wait_for(|| other.offer(&topic, 0, idempotent(2)).error_code == gap);
    assert_eq!([2, 3, 4, 5, 6].map(&mut error), [Some(NotEnoughReplicas); 5]);
    wait_for(|| error(2) == Some(OutOfOrderSequenceNumber));
}

#[test]
fn a_full_follower_does_not_stall_the_partition_and_returns_when_records_are_deleted() {
    let mut cluster = Cluster::prepare(BINARY, &vec![Host::loopback(); 3], PATIENT);
    cluster[3].set("disk.capacity.bytes", "16777216");
    cluster.start_all();
    let wanted = requests::creatable("orders", -1, &[]).with_replication_factor(-1);
    let placed =
        CreatableReplicaAssignment::default().with_broker_ids([1, 2, 3].map(Into::into).into());
    let topic = cluster.client().create(wanted.with_assignments(vec![placed]));
    let mut client = cluster[cluster.leader(&topic, 0)].client();
    for offset in 0..40 {
        assert_eq!(client.produce(&topic, 0, &[vec![1; 512 << 10]]), offset);
    }
    wait_for(|| isr(&cluster, 1) == [1, 2]);
    delete_before(&cluster, &topic, 39);
    cluster.wait_until_in_sync("orders");
}

fn delete_before(cluster: &Cluster, topic: &Topic, offset: i64) {
    let partition = DeleteRecordsPartition::default().with_offset(offset);
    let wanted =
        DeleteRecordsTopic::default().with_name(text(&topic.name)).with_partitions(vec![partition]);
    let request = DeleteRecordsRequest::default().with_timeout_ms(60_000).with_topics(vec![wanted]);
    let answer = cluster[cluster.leader(topic, 0)].client().call(2, &request);
    assert_eq!(answer.topics[0].partitions[0].error_code, 0);
}

#[test]
fn a_follower_behind_the_start_gets_the_producers_and_the_rest_from_the_segments() {
    let mut cluster = start(&[]);
    let (topic, [first, behind, other]) = create(&cluster, &[]);
    assert!(cluster[behind].stop().success());
    let mut client = cluster[first].client();
    assert_eq!(client.offer(&topic, 0, idempotent(0)).base_offset, 0);
    let kept: Vec<_> = (0..12).map(|number| vec![number; 300_000]).collect();
    client.produce(&topic, 0, &[&b"deleted"[..], &kept[0]]);
    kept[1..].iter().for_each(|value| _ = client.produce(&topic, 0, &[value]));
    delete_before(&cluster, &topic, 2);
    // Nothing stays in memory.
    [first, other].into_iter().for_each(|node| cluster[node].kill());
    cluster.start_all();

    make_leader(&mut cluster, &topic, behind);
    assert!(values(&cluster, behind, &topic) == kept);
    let retry = wait_for_some(|| {
        Some(cluster[behind].client().offer(&topic, 0, idempotent(0)))
            .filter(|it| it.error_code == 0)
    });
    assert_eq!((retry.base_offset, retry.log_start_offset), (0, 2));
}

#[test]
fn a_leader_that_finds_damage_mends_it_from_a_follower() {
    let mut cluster = start(&[]);
    let (topic, [first, damaged, _]) = create(&cluster, &[]);
    let written = [&b"first"[..], b"the victim", b"last"];
    written.iter().for_each(|value| _ = cluster[first].client().produce(&topic, 0, &[value]));
    assert!(cluster[damaged].stop().success());
    let (file, at) = find_in_segments(&cluster[damaged].data_dir(), b"the victim").unwrap();
    let mut bytes = fs::read(&file).unwrap();
    bytes[at] ^= 1;
    fs::write(&file, &bytes).unwrap();
    cluster.start_all();
    make_leader(&mut cluster, &topic, damaged);

    let fetched = cluster[damaged].client().call(12, &requests::fetch(&topic, 0, 1));
    let error = ResponseError::try_from_code(fetched.responses[0].partitions[0].error_code);
    assert!(error.is_some_and(|error| error.is_retriable()));
    wait_for(|| !file.exists());
    assert_eq!(values(&cluster, damaged, &topic), written);
    wait_for(|| cluster[damaged].client().offer(&topic, 0, batch_of(&["more"])).error_code == 0);
}

#[test]
fn a_node_without_a_replica_sends_writers_on_and_forgets_the_topic_with_the_others() {
    let cluster = start(&[]);
    let topic = cluster.client().create(requests::creatable("orders", 1, &[]));
    let mut bystander = cluster[cluster.leader(&topic, 0) % 3 + 1].client();
    let mut error = || bystander.offer(&topic, 0, batch_of(&["stray"])).error_code;
    wait_for(|| error() == ResponseError::NotLeaderOrFollower.code());
    cluster.client().delete_topic(&topic);
    wait_for(|| error() == ResponseError::UnknownTopicOrPartition.code());
}
