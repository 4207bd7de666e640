use millrace_metadata::{ConfigChange, NewTopic, Request};
use millrace_wire::NodeId;

use crate::scenario::{Cluster, overrides, topic};

#[test]
fn a_dead_leader_is_followed_by_the_first_replica_in_sync() {
    let mut cluster = Cluster::with_orders(&[]);
    cluster.change_isr(&[1, 3]);
    cluster.crash(&[1]);
    assert_eq!((cluster.leader(), cluster.isr()), (Some(3), vec![3]));
    assert_eq!(cluster.partition().leader_epoch.0, 1);
}

#[test]
fn a_leader_that_restarts_before_it_is_missed_is_replaced_all_the_same() {
    let mut cluster = Cluster::with_orders(&[]);
    cluster.start(1);
    assert_eq!((cluster.leader(), cluster.isr()), (Some(2), vec![2, 3]));
}

#[test]
fn a_replica_that_left_while_the_watermark_stood_still_is_elected() {
    let mut cluster = Cluster::with_orders(&[]);
    cluster.change_isr(&[1, 3]);
    cluster.change_isr(&[1]);
    cluster.crash(&[1]);
    assert_eq!(cluster.leader(), Some(3));
}

#[test]
fn a_replica_that_left_while_the_watermark_moved_is_not() {
    let mut cluster = Cluster::with_orders(&[]);
    cluster.crash(&[3, 2, 1]);
    cluster.start(3);
    cluster.report(3, 0, 5);
    assert_eq!(cluster.leader(), None);
    cluster.start(2);
    assert_eq!(cluster.leader(), Some(2));
}

#[test]
fn eligible_replicas_are_forgotten_when_the_minimum_is_regained() {
    let mut cluster = Cluster::with_orders(&[]);
    cluster.change_isr(&[1]);
    cluster.change_isr(&[1, 3]);
    cluster.crash(&[1, 3]);
    assert_eq!(cluster.leader(), None);
}

fn configure(cluster: &mut Cluster, key: &str, value: &str) {
    let topics = vec![("orders".into(), ConfigChange::Replace(overrides(&[(key, value)])))];
    assert!(cluster.outcomes(Request::ConfigureTopics { topics, validate_only: false })[0].is_ok());
}

#[test]
fn they_are_forgotten_when_the_minimum_changes_unless_there_is_no_leader() {
    let mut cluster = Cluster::with_orders(&[]);
    cluster.change_isr(&[1]);
    configure(&mut cluster, "min.insync.replicas", "1");
    cluster.crash(&[1]);
    assert_eq!(cluster.leader(), None);
    configure(&mut cluster, "min.insync.replicas", "3");
    cluster.start(1);
    assert_eq!(cluster.leader(), Some(1));
}

#[test]
fn a_wiped_node_is_not_elected() {
    let mut cluster = Cluster::with_orders(&[]);
    cluster.crash(&[3, 2, 1]);
    cluster.start_wiped(1);
    cluster.report(1, -1, 0);
    assert_eq!(cluster.leader(), None);
    cluster.start(2);
    assert_eq!((cluster.leader(), cluster.isr()), (Some(2), vec![2]));
}

#[test]
fn a_damaged_leader_gives_way() {
    let mut cluster = Cluster::with_orders(&[]);
    cluster.change_isr(&[1]);
    cluster.lose(1);
    assert_eq!(cluster.leader(), Some(2));
    cluster.crash(&[2, 3]);
    assert_eq!(cluster.leader(), None);
}

#[test]
fn a_sole_replica_leads_whatever_it_has_lost() {
    let mut cluster = Cluster::on_racks("a");
    cluster.create(topic("orders", 1)).unwrap();
    cluster.lose(1);
    assert_eq!((cluster.leader(), cluster.partition().leader_epoch.0), (Some(1), 1));
    cluster.crash(&[1]);
    cluster.start_wiped(1);
    assert_eq!(cluster.leader(), Some(1));
}

/// Nodes 1 and 2 were the last with everything, and both may have lost some. Node 3 is down.
fn after_a_power_cut() -> Cluster {
    let mut cluster = Cluster::with_orders(&[]);
    cluster.crash(&[3, 2, 1]);
    cluster.start_after_loss(1);
    cluster.start_after_loss(2);
    cluster
}

#[test]
fn among_the_last_known_the_highest_epoch_wins_and_then_the_highest_offset() {
    for (epoch, offset, winner) in [(4, 1, 2), (3, 11, 2), (2, 99, 1), (3, 10, 1)] {
        let mut cluster = after_a_power_cut();
        cluster.report(1, 3, 10);
        assert_eq!(cluster.leader(), None);
        cluster.report(2, epoch, offset);
        assert_eq!(cluster.leader(), Some(winner));
    }
}

#[test]
fn a_last_known_replica_is_waited_for_and_a_report_does_not_outlive_its_node() {
    let mut cluster = after_a_power_cut();
    cluster.report(2, 0, 20);
    cluster.crash(&[2]);
    cluster.report(1, 0, 10);
    assert_eq!(cluster.leader(), None);
    cluster.start_after_loss(2);
    cluster.report(2, 0, 5);
    assert_eq!(cluster.leader(), Some(1));
}

#[test]
fn a_report_from_before_a_loss_is_ignored() {
    let mut cluster = after_a_power_cut();
    let delayed = cluster.log_end(2, 0, 20);
    cluster.lose(2);
    cluster.done(delayed);
    assert!(cluster.partition().wants_log_end(NodeId(2)));
}

#[test]
fn empty_logs_do_not_erase_a_replica_that_is_down() {
    let mut cluster = after_a_power_cut();
    cluster.report(1, -1, 0);
    cluster.report(2, -1, 0);
    assert_eq!(cluster.leader(), None);
    cluster.start(3);
    cluster.report(3, 0, 7);
    assert_eq!(cluster.leader(), Some(3));
}

#[test]
fn an_offline_replica_is_waited_for_only_if_it_was_among_the_last_known() {
    for (offline, leader) in [(3, Some(2)), (2, None)] {
        let mut cluster = Cluster::with_orders(&[]);
        cluster.crash(&[3, 2, 1]);
        [1, 2, 3].into_iter().for_each(|node| cluster.start_after_loss(node));
        for node in 1..=3 {
            let (epoch, offset) = if node == offline { (-1, -1) } else { (0, node.into()) };
            cluster.report(node, epoch, offset);
        }
        assert_eq!(cluster.leader(), leader);
        cluster.report(offline, 0, 9);
        assert_eq!(cluster.leader(), Some(2));
    }
}

#[test]
fn an_unclean_election_happens_only_once_it_is_enabled() {
    let mut cluster = Cluster::with_orders(&[]);
    cluster.crash(&[3, 2, 1]);
    cluster.start(3);
    cluster.report(3, 0, 5);
    assert_eq!(cluster.leader(), None);
    configure(&mut cluster, "unclean.leader.election.enable", "true");
    assert_eq!(cluster.leader(), Some(3));
    assert!(cluster.partition().eligible.is_empty());
}

#[test]
fn unclean_elections_are_the_default_only_when_every_node_says_so() {
    let mut cluster = Cluster::with_orders(&[]);
    cluster.policy.unclean_election = true;
    cluster.start(1);
    cluster.start(2);
    cluster.crash(&[3]);
    assert_eq!(cluster.leader(), Some(2));
    cluster.crash(&[2]);
    cluster.report(1, 0, 5);
    assert_eq!(cluster.leader(), None);
    // Node 3 declares its policy, and has lost its claim.
    cluster.start_after_loss(3);
    cluster.report(3, 0, 4);
    assert_eq!(cluster.leader(), Some(1));
}

#[test]
fn a_stopping_node_keeps_only_what_no_other_can_take() {
    let mut cluster = Cluster::with_orders(&[]);
    cluster.create(NewTopic { replication_factor: Some(1), ..topic("single", 3) }).unwrap();
    let (node, incarnation) = cluster.member(1);
    cluster.done(Request::HandOver { node, incarnation });
    cluster.activate(1);
    cluster.change_isr(&[1, 2, 3]);
    assert_eq!((cluster.leader(), cluster.isr()), (Some(2), vec![2, 3]));
    assert!(cluster.image.partitions().all(|(_, partition)| partition.leader.is_some()));
}

#[test]
fn leadership_returns_to_the_preferred_replica_once_it_is_in_sync() {
    let mut cluster = Cluster::with_orders(&[]);
    cluster.start(1);
    cluster.done(Request::ReturnLeadership(NodeId(1)));
    assert_eq!(cluster.leader(), Some(2));
    cluster.change_isr(&[1, 2, 3]);
    cluster.done(Request::ReturnLeadership(NodeId(1)));
    assert_eq!((cluster.leader(), cluster.isr()), (Some(1), vec![1, 2, 3]));
}
