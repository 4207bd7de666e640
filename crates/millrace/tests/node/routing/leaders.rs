//! Errors that name the leader, and leaders that cannot vouch for their end yet.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::{FetchRequest, FindCoordinatorRequest};
use millrace_harness::requests::{self, EARLIEST, LATEST, TIMEOUT_MS};
use millrace_harness::{batch_of, text, wait_for, wait_for_some};

use super::{batch_count, only, others, produce, rack_of, start};
use crate::groups::requests::{TOPIC, commit_request, committed, fetch_request};

#[test]
fn a_produce_to_a_follower_is_told_the_leader_and_its_address() {
    let cluster = start(&[]);
    let topic = cluster.create_topic("orders", 1, &[]);
    let placed = cluster.wait_until_in_sync("orders").remove(0);
    let (leader, follower) = (placed.leader_id.0, &cluster[others(placed.leader_id.0)[0]]);
    let request = requests::produce(&topic, 0, batch_of(&["a"]));
    for version in 9..=13 {
        let response = follower.client().call(version, &request);
        let partition = &response.responses[0].partition_responses[0];
        assert_eq!(partition.error_code, NotLeaderOrFollower.code());
        let named = (partition.current_leader.leader_id.0, partition.current_leader.leader_epoch);
        let addresses = response.node_endpoints.iter();
        let addresses: Vec<_> = addresses.map(|it| format!("{}:{}", it.host, it.port)).collect();
        if version < 10 {
            assert_eq!((named, addresses), ((-1, -1), vec![]));
        } else {
            assert_eq!(named, (leader, placed.leader_epoch));
            assert_eq!(addresses, [cluster[leader].bootstrap()]);
        }
    }
    let too_old_for_followers = only(follower.client().call(10, &requests::fetch(&topic, 0, 0)));
    assert_eq!(too_old_for_followers.error_code, NotLeaderOrFollower.code());
    assert_eq!(cluster[leader].client().end_offset(&topic, 0), 0);
}

#[test]
fn a_session_that_waits_on_a_deposed_leader_is_told_the_new_one_and_can_go_on() {
    let mut cluster = start(&[("leader.imbalance.check.interval.seconds", "1")]);
    let topic = cluster.create_topic("orders", 1, &[]);
    let preferred = cluster.wait_until_in_sync("orders")[0].replica_nodes[0].0;
    assert!(cluster[preferred].stop().success());
    let mut client = cluster[cluster.leader(&topic, 0)].client();
    let mut request = requests::fetch(&topic, 0, 0).with_session_epoch(0);
    let epoch = client.partitions("orders")[0].leader_epoch;
    request.topics[0].partitions[0].current_leader_epoch = epoch;
    let session = client.call(16, &request).session_id;
    let wait = FetchRequest::default().with_min_bytes(1).with_max_wait_ms(TIMEOUT_MS);
    let wait = wait.with_session_id(session);
    client.send(16, &wait.clone().with_session_epoch(1));

    cluster[preferred].restart();
    let response = client.receive::<FetchRequest>(16);
    let [endpoint] = &response.node_endpoints.clone()[..] else { panic!("{response:?}") };
    assert_eq!(format!("{}:{}", endpoint.host, endpoint.port), cluster[preferred].bootstrap());
    assert_eq!(endpoint.rack.as_deref(), Some(&*rack_of(preferred)));
    let fenced = only(response);
    assert_eq!(fenced.error_code, FencedLeaderEpoch.code());
    assert_eq!(fenced.current_leader.leader_id.0, preferred);
    assert!(fenced.current_leader.leader_epoch > epoch);

    // In the new epoch the same session is served by what is now a follower.
    cluster[cluster.leader(&topic, 0)].client().produce(&topic, 0, &["a"]);
    request.topics[0].partitions[0].current_leader_epoch = fenced.current_leader.leader_epoch;
    let next = only(client.call(16, &wait.with_session_epoch(2).with_topics(request.topics)));
    assert_eq!((next.error_code, next.high_watermark), (0, 1));
}

#[test]
fn a_new_leader_gives_no_end_offset_until_all_that_it_inherited_is_committed() {
    let mut cluster = start(&[]);
    let wanted = requests::creatable("orders", 1, &[("min.insync.replicas", "2")]);
    let topic = cluster.client().create(wanted.with_replication_factor(2));
    let placed = cluster.wait_until_in_sync("orders").remove(0);
    let leader = cluster.leader(&topic, 0);
    let follower = placed.replica_nodes.iter().find(|node| node.0 != leader).unwrap().0;
    cluster[leader].client().produce(&topic, 0, &["committed"]);
    assert!(cluster[follower].stop().success());
    let unsure = requests::produce(&topic, 0, batch_of(&["not yet"])).with_acks(1);
    assert_eq!(produce(&cluster[leader], &unsure).base_offset, 1);
    cluster[leader].stop();
    cluster[leader].restart();

    let mut client = cluster[leader].client();
    let mut code = |version, time| {
        let response = client.call(version, &requests::list_offsets(&topic, 0, time));
        response.topics[0].partitions[0].error_code
    };
    wait_for(|| code(7, EARLIEST) == 0);
    let codes = [code(7, LATEST), code(7, i64::MAX), code(4, LATEST)];
    assert_eq!(
        codes,
        [OffsetNotAvailable, OffsetNotAvailable, LeaderNotAvailable].map(|it| it.code())
    );
    let committed = only(client.call(12, &requests::fetch(&topic, 0, 0)));
    assert_eq!((batch_count(&committed), committed.high_watermark), (1, -1));
    let fetch = requests::fetch(&topic, 0, 1);
    assert_eq!(only(client.call(12, &fetch)).error_code, OffsetNotAvailable.code());
    assert_eq!(only(client.call(10, &fetch)).error_code, NotLeaderOrFollower.code());

    cluster[follower].restart();
    assert_eq!(cluster[cluster.leader(&topic, 0)].client().end_offset(&topic, 0), 2);
}

#[test]
fn only_the_coordinator_answers_and_only_with_what_every_in_sync_replica_has() {
    let mut cluster = start(&[("offsets.topic.num.partitions", "1")]);
    cluster.create_topic(TOPIC, 1, &[]);
    let find = FindCoordinatorRequest::default().with_key(text("g"));
    let found =
        wait_for_some(|| Some(cluster.client().call(3, &find)).filter(|it| it.error_code == 0));
    cluster.wait_until_in_sync("__consumer_offsets");
    cluster.wait_until_in_sync(TOPIC);
    let (mut coordinator, [other, frozen]) =
        (cluster[found.node_id.0].client(), others(found.node_id.0));
    let commit = |client: &mut millrace_harness::Client, offset| {
        client.call(9, &commit_request("g", offset)).topics[0].partitions[0].error_code
    };
    wait_for(|| commit(&mut coordinator, 1) == 0);
    assert_eq!(commit(&mut cluster[other].client(), 2), NotCoordinator.code());

    cluster[frozen].freeze();
    let mut reader = cluster[found.node_id.0].client();
    assert_eq!(commit(&mut coordinator, 3), CoordinatorNotAvailable.code());
    assert_eq!(
        reader.call(7, &fetch_request("g", &[0])).error_code,
        CoordinatorNotAvailable.code()
    );
    cluster[frozen].thaw();
    wait_for(|| reader.call(7, &fetch_request("g", &[0])).error_code == 0);
    assert_eq!(committed(&mut reader, "g"), 3);
}
