//! Both values of `message.order`, while a partition's only replica is down.

use bytes::Bytes;
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::CreateTopicsRequest;
use millrace_harness::requests::{self, creatable};
use millrace_harness::{Client, Cluster, Node, Topic, now, wait_for};
use millrace_wire::{BatchBuilder, Codec, ProducerId, ProducerStamp};

use super::{only, start};

const NORMAL: (&str, &str) = ("message.order", "normal");

fn batch(first_sequence: i32, value: &str) -> Bytes {
    let mut batch = BatchBuilder::new(Codec::None);
    batch.producer(ProducerStamp { id: ProducerId(7), epoch: 0, first_sequence, last_sequence: 0 });
    batch.push(now(), None, Some(value.as_bytes()), &[]);
    batch.finish()
}

/// The error code and the offset.
fn offer(client: &mut Client, topic: &Topic, partition: i32, batch: Bytes) -> (i16, i64) {
    let answer = client.offer(topic, partition, batch);
    (answer.error_code, answer.base_offset)
}

fn values(cluster: &Cluster, topic: &Topic, partition: i32) -> Vec<String> {
    let messages = cluster[cluster.leader(topic, partition)].client().fetch_all(topic, partition);
    messages.into_iter().map(|it| String::from_utf8(it.value.unwrap()).unwrap()).collect()
}

#[test]
fn a_sibling_takes_the_writes_of_a_partition_without_a_leader_and_none_is_lost() {
    let mut cluster = start(&[]);
    let topic = cluster.client().create(creatable("normal", 2, &[NORMAL]));
    let ordered = cluster.client().create(creatable("ordered", 3, &[]));
    let [home, sibling] = [0, 1].map(|partition| cluster.leader(&topic, partition));
    let placed = cluster.wait_until_in_sync("ordered");
    let stuck = placed.iter().position(|partition| partition.leader_id.0 == home).unwrap();
    let mut client = cluster[sibling].client();
    assert_eq!(offer(&mut cluster[home].client(), &topic, 0, batch(0, "before")), (0, 0));
    assert_eq!(offer(&mut client, &topic, 1, batch(0, "own 0")), (0, 0));
    assert_eq!(offer(&mut client, &topic, 1, batch(1, "own 1")), (0, 1));

    assert!(cluster[home].stop().success());
    wait_for(|| client.partitions("ordered")[stuck].leader_id.0 == -1);
    wait_for(|| client.partitions("normal")[0].leader_id.0 == sibling);
    assert_eq!(client.partitions("normal")[0].error_code, 0);
    let refused = offer(&mut client, &ordered, stuck as i32, batch(0, "waits"));
    assert_eq!(refused, (NotLeaderOrFollower.code(), -1));
    // It has the sequence of one of the sibling's own batches, and is then retried.
    for _ in 0..2 {
        assert_eq!(offer(&mut client, &topic, 0, batch(1, "meanwhile")), (0, -1));
    }
    assert_eq!(offer(&mut client, &topic, 1, batch(2, "own 2")), (0, 3));
    let fetched = only(client.call(12, &requests::fetch(&topic, 0, 0)));
    assert_eq!(fetched.error_code, NotLeaderOrFollower.code());

    cluster[home].restart();
    wait_for(|| client.partitions("normal")[0].leader_id.0 == home);
    let bounced = client.offer(&topic, 0, batch(2, "after"));
    assert_eq!(bounced.current_leader.leader_id.0, home);
    assert_eq!(cluster.leader(&topic, 0), home);
    assert_eq!(offer(&mut cluster[home].client(), &topic, 0, batch(2, "after")), (0, 1));
    assert_eq!(values(&cluster, &topic, 0), ["before", "after"]);
    assert_eq!(values(&cluster, &topic, 1), ["own 0", "own 1", "meanwhile", "own 2"]);
}

#[test]
fn such_a_topic_takes_any_sequence_knows_a_retry_and_cannot_be_compacted() {
    let node = Node::start(env!("CARGO_BIN_EXE_millrace"), &[]);
    let mut client = node.client();
    let topic = client.create_topic("normal", 1, &[NORMAL]);
    for (sequence, offset) in [(5, 0), (9, 1), (5, 0), (6, 2)] {
        assert_eq!(offer(&mut client, &topic, 0, batch(sequence, "a")), (0, offset));
    }
    let compacted = creatable("table", 1, &[NORMAL, ("cleanup.policy", "compact")]);
    let created = client.call(7, &CreateTopicsRequest::default().with_topics(vec![compacted]));
    assert_eq!(created.topics[0].error_code, InvalidConfig.code());
}
