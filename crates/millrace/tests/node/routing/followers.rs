//! Reading from a follower, and waiting for one.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::messages::{DeleteRecordsRequest, FetchRequest};
use millrace_harness::requests::{self, TIMEOUT_MS};
use millrace_harness::{Node, Topic, batch_of, text, wait_for};

use super::{batch_count, only, others, produce, rack_of, start};

fn from_rack(topic: &Topic, offset: i64, id: i32) -> FetchRequest {
    requests::fetch(topic, 0, offset).with_rack_id(text(&rack_of(id)))
}

/// The preferred replica that `node` names, and the number of batches that it gives.
fn routed(node: &Node, request: &FetchRequest) -> (i32, usize) {
    let answer = only(node.client().call(12, request));
    assert_eq!(answer.error_code, 0);
    (answer.preferred_read_replica.0, batch_count(&answer))
}

#[test]
fn a_consumer_is_sent_to_the_follower_in_its_rack_while_that_is_in_sync() {
    let mut cluster = start(&[]);
    let topic = cluster.create_topic("orders", 1, &[]);
    let leader = cluster.wait_until_in_sync("orders")[0].leader_id.0;
    let [near, _] = others(leader);
    cluster[leader].client().produce(&topic, 0, &["a"]);

    let patient = |request: FetchRequest| request.with_min_bytes(1).with_max_wait_ms(TIMEOUT_MS);
    assert_eq!(routed(&cluster[leader], &patient(from_rack(&topic, 0, near))), (near, 0));
    assert_eq!(routed(&cluster[near], &patient(from_rack(&topic, 0, near))), (-1, 1));
    for rack in [leader, 9] {
        assert_eq!(routed(&cluster[leader], &from_rack(&topic, 0, rack)), (-1, 1));
    }
    let beyond = |id: i32| only(cluster[id].client().call(12, &from_rack(&topic, 2, near)));
    assert_eq!(beyond(leader).error_code, OffsetOutOfRange.code());
    assert_eq!(beyond(near).error_code, OffsetNotAvailable.code());

    assert!(cluster[near].stop().success());
    wait_for(|| routed(&cluster[leader], &from_rack(&topic, 0, near)) == (-1, 1));
}

#[test]
fn a_follower_gives_nothing_that_is_not_committed_and_requests_that_wait_for_one_time_out() {
    let mut cluster = start(&[]);
    let topic = cluster.create_topic("orders", 1, &[]);
    let leader = cluster.wait_until_in_sync("orders")[0].leader_id.0;
    let [near, frozen] = others(leader);
    cluster[leader].client().produce(&topic, 0, &["committed"]);
    cluster[frozen].freeze();

    let hasty = requests::produce(&topic, 0, batch_of(&["not yet"])).with_timeout_ms(50);
    assert_eq!(produce(&cluster[leader], &hasty).error_code, RequestTimedOut.code());
    let partition = DeleteRecordsPartition::default().with_offset(1);
    let deletion = DeleteRecordsTopic::default().with_name(text("orders"));
    let deletion = DeleteRecordsRequest::default()
        .with_topics(vec![deletion.with_partitions(vec![partition])])
        .with_timeout_ms(50);
    let deleted = cluster[leader].client().call(2, &deletion);
    assert_eq!(deleted.topics[0].partitions[0].error_code, RequestTimedOut.code());

    // Once it has the batch, the offset behind that is no longer beyond its end.
    let mut client = cluster[near].client();
    wait_for(|| only(client.call(12, &from_rack(&topic, 2, near))).error_code == 0);
    let answer = only(client.call(12, &from_rack(&topic, 1, near)));
    assert_eq!((answer.high_watermark, batch_count(&answer)), (1, 0));
    client.send(12, &from_rack(&topic, 1, near).with_min_bytes(1).with_max_wait_ms(TIMEOUT_MS));
    cluster[frozen].thaw();
    let answer = only(client.receive::<FetchRequest>(12));
    assert_eq!((answer.high_watermark, batch_count(&answer)), (2, 1));
}

#[test]
fn a_follower_that_loses_its_leader_does_not_keep_its_readers_waiting() {
    let mut cluster = start(&[]);
    let topic = cluster.create_topic("orders", 1, &[]);
    let leader = cluster.wait_until_in_sync("orders")[0].leader_id.0;
    let [near, _] = others(leader);
    let mut client = cluster[near].client();
    wait_for(|| only(client.call(12, &from_rack(&topic, 0, near))).error_code == 0);
    client.send(12, &from_rack(&topic, 0, near).with_min_bytes(1).with_max_wait_ms(i32::MAX));
    cluster[leader].kill();
    assert_eq!(only(client.receive::<FetchRequest>(12)).error_code, NotLeaderOrFollower.code());
}
