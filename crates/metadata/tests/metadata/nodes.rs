use millrace_metadata::{
    ClusterId, DirectoryId, FeatureLevel, Incarnation, Record, Refusal, Registration, Request,
    Response, decide, encode,
};
use millrace_settings::Roles;
use millrace_wire::{NodeId, ProducerId};

use uuid::Uuid;

use crate::scenario::{Cluster, registration, topic};

fn leader_epochs(cluster: &Cluster) -> Vec<i32> {
    let partitions = cluster.image.topics().flat_map(|topic| &topic.partitions);
    partitions.map(|partition| partition.leader_epoch.0).collect()
}

#[test]
fn a_restart_renews_the_epochs_of_what_the_node_leads() {
    let mut cluster = Cluster::on_racks("ab");
    cluster.create(topic("orders", 4)).unwrap();
    cluster.start(2);
    assert_eq!(leader_epochs(&cluster), [0, 1, 0, 1]);
    assert_eq!(cluster.image.node(NodeId(2)).unwrap().incarnation, Incarnation(2));
}

#[test]
fn a_reopened_directory_renews_each_of_its_led_partitions_once() {
    let mut cluster = Cluster::on_racks("ab");
    let orders = cluster.create(topic("orders", 4)).unwrap();
    let ids: Vec<_> = orders.partitions_with_ids().map(|(id, _)| id).collect();
    let partitions = vec![ids[0], ids[1], ids[0]];
    cluster.send(Request::RenewLeadership { leader: NodeId(1), partitions }).unwrap();
    assert_eq!(leader_epochs(&cluster), [1, 0, 0, 0]);
}

#[test]
fn a_stranger_cannot_register() {
    let mut cluster = Cluster::on_racks("a");
    let mut register = |node| cluster.send(Request::RegisterNode(node)).unwrap_err();
    let foreign = Registration { cluster: ClusterId::default(), ..registration(2) };
    assert!(matches!(register(foreign), Refusal::OtherCluster { .. }));
    let twin = Registration { directory: DirectoryId::default(), ..registration(1) };
    assert!(matches!(register(twin), Refusal::NodeIdTaken { .. }));
}

#[test]
fn a_release_below_the_feature_level_cannot_register() {
    let mut cluster = Cluster::on_racks("a");
    let level = FeatureLevel(FeatureLevel::SUPPORTED.0 + 1);
    cluster.image.apply(&Record::ClusterFounded { id: registration(1).cluster, level });
    let answer = cluster.send(Request::RegisterNode(registration(1)));
    assert_eq!(answer, Err(Refusal::UnsupportedFeatureLevel(level)));
}

#[test]
fn blocks_of_producer_ids_never_overlap() {
    let mut cluster = Cluster::on_racks("a");
    for first in [0, 1000] {
        let block = ProducerId(first)..ProducerId(first + 1000);
        assert_eq!(cluster.send(Request::AllocateProducerIds), Ok(Response::ProducerIds(block)));
    }
}

#[test]
fn what_was_said_of_an_earlier_start_changes_nothing() {
    let mut cluster = Cluster::on_racks("ab");
    let (node, incarnation) = cluster.member(2);
    cluster.start(2);
    cluster.done(Request::Fence(vec![(node, incarnation)]));
    let stale = Err(Refusal::StaleIncarnation(node));
    assert_eq!(cluster.send(Request::HandOver { node, incarnation }), stale);
    assert!(cluster.image.is_active(node));
    cluster.crash(&[2]);
    assert_eq!(
        cluster.send(Request::Activate { node, incarnation, policy: cluster.policy }),
        stale
    );
}

#[test]
fn a_failover_takes_a_few_bytes_however_many_partitions_move() {
    let mut cluster = Cluster::on_racks("abc");
    cluster.create(topic("orders", 30_000)).unwrap();
    let fence = Request::Fence(vec![cluster.member(1)]);
    assert_eq!(encode(&decide(&cluster.image, fence, &mut Uuid::nil).unwrap().records).len(), 5);
    cluster.crash(&[1]);
    let led_by =
        |id| cluster.image.partitions().filter(|(_, p)| p.leader == Some(NodeId(id))).count();
    assert_eq!([1, 2, 3].map(led_by), [0, 15_000, 15_000]);
}

#[test]
fn a_node_that_is_only_a_controller_gets_no_replicas() {
    let mut cluster = Cluster::on_racks("ab");
    cluster.start_as(Registration {
        roles: Roles { broker: false, controller: true },
        ..registration(3)
    });
    assert_eq!(cluster.create(topic("orders", 1)).unwrap().replication_factor(), 2);
}

#[test]
fn the_feature_level_rises_on_request_once_every_node_supports_it_and_then_bars_a_rollback() {
    let (old, new) = (FeatureLevel::SUPPORTED, FeatureLevel(FeatureLevel::SUPPORTED.0 + 1));
    let upgraded = |id| Registration { supports: new, ..registration(id) };
    let mut cluster = Cluster::on_racks("ab");
    cluster.start_as(upgraded(1));
    cluster.done(Request::RaiseFeatureLevel);
    cluster.start_as(upgraded(2));
    assert_eq!(cluster.image.feature_level(), old);
    cluster.start(2);

    cluster.start_as(upgraded(2));
    cluster.done(Request::RaiseFeatureLevel);
    let rollback = cluster.send(Request::RegisterNode(registration(2)));
    assert_eq!(rollback, Err(Refusal::UnsupportedFeatureLevel(new)));
}

#[test]
fn after_a_recovery_the_first_replica_that_was_in_sync_to_return_leads() {
    let mut cluster = Cluster::with_orders(&[]);
    cluster.crash(&[3]);
    let before = cluster.partition().clone();
    cluster.image = millrace_metadata::recover_from(&cluster.image);
    cluster.start(3);
    assert_eq!(cluster.leader(), None);
    cluster.start(2);
    assert_eq!((cluster.leader(), cluster.isr()), (Some(2), vec![2]));
    assert!(cluster.partition().leader_epoch.0 > before.leader_epoch.0 + 100_000);
}
