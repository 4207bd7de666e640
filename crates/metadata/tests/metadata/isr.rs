use millrace_metadata::{NewTopic, OFFSETS_TOPIC, Request};
use millrace_wire::NodeId;

use crate::scenario::{Cluster, overrides, topic};

#[test]
fn a_change_to_a_state_that_has_passed_is_refused() {
    let mut cluster = Cluster::with_orders(&[]);
    let delayed = cluster.isr_change(&[1, 2]);
    cluster.change_isr(&[1, 2, 3]);
    cluster.done(delayed);
    assert_eq!(cluster.isr(), [1, 2, 3]);
}

#[test]
fn a_follower_that_restarted_or_lost_data_since_it_caught_up_does_not_enter() {
    for event in [Cluster::start, Cluster::lose] {
        let mut cluster = Cluster::with_orders(&[]);
        cluster.change_isr(&[1, 2]);
        let delayed = cluster.isr_change(&[1, 2, 3]);
        event(&mut cluster, 3);
        cluster.done(delayed);
        assert_eq!(cluster.isr(), [1, 2]);
        cluster.change_isr(&[1, 2, 3]);
        assert_eq!(cluster.isr(), [1, 2, 3]);
    }
}

#[test]
fn a_copy_of_a_refused_change_cannot_succeed_later() {
    let mut cluster = Cluster::with_orders(&[]);
    cluster.crash(&[3]);
    let change = cluster.isr_change(&[1, 2, 3]);
    cluster.done(change.clone());
    cluster.activate(3);
    cluster.done(change);
    assert_eq!(cluster.isr(), [1, 2]);
}

#[test]
fn only_the_leader_changes_the_isr_and_only_to_replicas_with_itself() {
    let mut cluster = Cluster::with_orders(&[]);
    cluster.start(4);
    for isr in [&[][..], &[2, 3], &[1, 1], &[1, 4]] {
        cluster.change_isr(isr);
    }
    let Request::ChangeIsr { changes, .. } = cluster.isr_change(&[1, 2]) else { unreachable!() };
    cluster.done(Request::ChangeIsr { leader: NodeId(2), changes });
    assert_eq!(cluster.isr(), [1, 2, 3]);
}

#[test]
fn the_minimum_is_two_from_three_replicas_on_and_never_above_their_number() {
    for (racks, asked, minimum) in [("a", "", 1), ("ab", "", 1), ("abc", "", 2), ("ab", "9", 2)] {
        let mut overrides = overrides(&[("min.insync.replicas", asked)]);
        overrides.retain(|_, value| !value.is_empty());
        let created = Cluster::on_racks(racks).create(NewTopic { overrides, ..topic("t", 1) });
        assert_eq!(created.unwrap().min_in_sync(), minimum);
    }
}

#[test]
fn topics_inherit_the_highest_minimum_of_any_node() {
    let mut cluster = Cluster::with_orders(&[]);
    for (node, declared, minimum) in [(2, 3, 3), (3, 1, 3), (2, 1, 1)] {
        cluster.policy.min_in_sync = Some(declared);
        cluster.start(node);
        assert_eq!(cluster.partition().min_in_sync, minimum);
    }
}

#[test]
fn an_internal_topic_gains_replicas_as_nodes_join_and_its_minimum_rises_afterwards() {
    let mut cluster = Cluster::on_racks("a");
    cluster.policy.internal_replicas = 3;
    cluster.create(topic(OFFSETS_TOPIC, 6)).unwrap();
    cluster.create(topic("orders", 1)).unwrap();
    (2..=4).for_each(|id| cluster.start(id));
    let preferred = cluster.image.topic(OFFSETS_TOPIC).unwrap().partitions.iter();
    assert_eq!(Vec::from_iter(preferred.map(|it| it.replicas[0].0)), [1, 2, 3, 2, 1, 3]);
    assert_eq!(Vec::from_iter(cluster.image.topics().map(|it| it.replication_factor())), [3, 1]);
    assert_eq!((cluster.isr(), cluster.partition().min_in_sync), (vec![1], 1));
    cluster.change_isr(&[1, 3]);
    assert_eq!(cluster.partition().min_in_sync, 2);
}

#[test]
fn a_partition_depends_on_a_member_only_where_waiting_would_help() {
    for (minimum, isr, depends) in [
        ("2", &[1, 2, 3][..], false),
        ("2", &[1, 2], true),
        ("1", &[1, 2], false),
        ("3", &[1, 2, 3], false),
    ] {
        let mut cluster = Cluster::with_orders(&[("min.insync.replicas", minimum)]);
        cluster.change_isr(isr);
        assert_eq!(cluster.partition().depends_on(NodeId(2)), depends);
    }
}
