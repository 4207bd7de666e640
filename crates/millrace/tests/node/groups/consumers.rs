//! Consumer groups (KIP-848) on real nodes.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::*;
use millrace_harness::{BRISK, Client, Cluster, text, wait_for};

use super::requests::{TOPIC, commit_request, start};
use crate::faults::coordinator::{GROUP, on_coordinator};

const BINARY: &str = env!("CARGO_BIN_EXE_millrace");

fn joining(id: &str) -> ConsumerGroupHeartbeatRequest {
    ConsumerGroupHeartbeatRequest::default()
        .with_group_id(text(GROUP))
        .with_member_id(text(id))
        .with_rebalance_timeout_ms(1_000_000)
        .with_subscribed_topic_regex(Some(text("ord.*")))
        .with_topic_partitions(Some(Vec::new()))
}

fn share_in(answer: &ConsumerGroupHeartbeatResponse) -> usize {
    let topics = answer.assignment.iter().flat_map(|it| &it.topic_partitions);
    topics.map(|topic| topic.partitions.len()).sum()
}

fn describe(client: &mut Client) -> consumer_group_describe_response::DescribedGroup {
    let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![text(GROUP)]);
    client.call(1, &request).groups.remove(0)
}

#[test]
fn a_pattern_takes_a_topic_in_the_first_heartbeat_after_its_creation() {
    let (node, _) = start(&[]);
    let mut client = node.client();
    let joined = client.call(1, &joining("a"));
    assert_eq!((share_in(&joined), joined.heartbeat_interval_ms), (2, 1666));
    client.create_topic("ordinary", 3, &[]);
    assert_eq!(share_in(&client.call(1, &joining("a").with_member_epoch(joined.member_epoch))), 5);
}

#[test]
fn the_settings_time_the_members() {
    let (node, _) = start(&[
        ("group.consumer.session.timeout.ms", "200"),
        ("group.consumer.heartbeat.interval.ms", "70"),
    ]);
    let mut client = node.client();
    assert_eq!(client.call(1, &joining("a")).heartbeat_interval_ms, 70);
    wait_for(|| describe(&mut client).group_state.as_str() == "Empty");
}

#[test]
fn a_member_keeps_its_epoch_and_partitions_when_its_coordinator_dies() {
    let settings = [BRISK, &[("group.consumer.session.timeout.ms", "1800000")]].concat();
    let mut cluster = Cluster::start(BINARY, 3, &settings);
    cluster.create_topic(TOPIC, 2, &[]);
    let mut joined = ConsumerGroupHeartbeatResponse::default();
    wait_for(|| {
        on_coordinator(&cluster, |id| {
            joined = cluster[id].client().call(1, &joining("a"));
            joined.error_code
        });
        share_in(&joined) == 2
    });
    cluster.wait_until_in_sync("__consumer_offsets");
    let commit = |cluster: &Cluster, epoch| {
        let request = commit_request(GROUP, 7)
            .with_member_id(text("a"))
            .with_generation_id_or_member_epoch(epoch);
        on_coordinator(cluster, |id| {
            cluster[id].client().call(9, &request).topics[0].partitions[0].error_code
        })
    };
    let (first, _) = commit(&cluster, joined.member_epoch);
    cluster[first].kill();

    let staying = joining("a").with_member_epoch(joined.member_epoch);
    let mut stayed = ConsumerGroupHeartbeatResponse::default();
    on_coordinator(&cluster, |id| {
        stayed = cluster[id].client().call(1, &staying);
        stayed.error_code
    });
    assert_eq!(stayed, joined);
    assert_eq!(commit(&cluster, joined.member_epoch).1, 0);
    assert_eq!(commit(&cluster, joined.member_epoch + 1).1, ResponseError::StaleMemberEpoch.code());
}
