use std::collections::{BTreeMap, BTreeSet};

use millrace_metadata::{AssignmentFault, Growth, NewTopic, Refusal, Request};
use millrace_wire::{NodeId, PartitionIndex};

use crate::scenario::{Cluster, nodes, topic};

fn assigned(lists: &[(i32, &[i32])]) -> NewTopic {
    let assignments = lists.iter().map(|(at, ids)| (PartitionIndex(*at), nodes(ids))).collect();
    NewTopic { assignments, ..NewTopic::named("orders") }
}

#[test]
fn the_default_is_three_replicas_as_far_as_there_are_nodes() {
    for (racks, replicas) in [("a", 1), ("aa", 2), ("aaa", 3), ("aaaaa", 3)] {
        let created = Cluster::on_racks(racks).create(topic("orders", 1)).unwrap();
        assert_eq!(created.replication_factor(), replicas);
    }
}

#[test]
fn a_replication_factor_that_was_asked_for_is_never_lowered() {
    let wanted = NewTopic { replication_factor: Some(3), ..topic("orders", 1) };
    let refusal = Refusal::InvalidReplicationFactor { wanted: 3, nodes: 2 };
    assert_eq!(Cluster::on_racks("ab").create(wanted), Err(refusal));
}

#[test]
fn replicas_use_as_many_racks_as_there_are() {
    for (racks, used) in [("aabbcc", 3), ("aaaabc", 3), ("aaab", 2), ("abcde", 3)] {
        let created = Cluster::on_racks(racks).create(topic("orders", 60)).unwrap();
        for partition in &created.partitions {
            let rack = |node: &NodeId| racks.as_bytes()[node.0 as usize - 1];
            assert_eq!(BTreeSet::from_iter(&partition.replicas).len(), 3);
            assert_eq!(BTreeSet::from_iter(partition.replicas.iter().map(rack)).len(), used);
        }
    }
}

#[test]
fn small_topics_spread_evenly_and_so_does_the_load_of_a_dead_leader() {
    let mut cluster = Cluster::on_racks("aaaa");
    cluster.create_all((0..24).map(|number| topic(&number.to_string(), 1)).collect());
    let mut successions = BTreeMap::<_, usize>::new();
    for partition in cluster.image.topics().flat_map(|topic| &topic.partitions) {
        *successions.entry((partition.leader, partition.replicas[1])).or_default() += 1;
    }
    assert_eq!(Vec::from_iter(successions.into_values()), [2; 12]);
}

#[test]
fn an_assignment_is_followed_in_any_order() {
    let created = Cluster::on_racks("abc").create(assigned(&[(1, &[3, 1]), (0, &[2, 3])])).unwrap();
    let placed: Vec<_> = created.partitions.iter().map(|p| (p.leader, p.isr.to_vec())).collect();
    assert_eq!(placed, [(Some(NodeId(2)), nodes(&[2, 3])), (Some(NodeId(3)), nodes(&[3, 1]))]);
}

#[test]
fn a_faulty_assignment_is_refused() {
    let mut cluster = Cluster::on_racks("ab");
    for (new, fault) in [
        (assigned(&[(1, &[1])]), AssignmentFault::Numbering),
        (assigned(&[(0, &[1]), (0, &[2])]), AssignmentFault::Numbering),
        (assigned(&[(0, &[])]), AssignmentFault::NoReplica),
        (assigned(&[(0, &[9])]), AssignmentFault::UnknownNode(NodeId(9))),
        (assigned(&[(0, &[1, 1])]), AssignmentFault::RepeatedNode(NodeId(1))),
        (assigned(&[(0, &[1]), (1, &[1, 2])]), AssignmentFault::Uneven { expected: 1, found: 2 }),
    ] {
        assert_eq!(cluster.create(new), Err(fault.into()));
    }
    let both = NewTopic { partition_count: Some(1), ..assigned(&[(0, &[1])]) };
    assert_eq!(cluster.create(both), Err(Refusal::AssignmentsWithCounts));
}

#[test]
fn added_partitions_must_match_the_topic() {
    let mut cluster = Cluster::on_racks("ab");
    cluster.create(assigned(&[(0, &[1])])).unwrap();
    let mut grow = |lists| {
        let growth = Growth { name: "orders".into(), partition_count: 2, assignments: Some(lists) };
        cluster
            .outcomes(Request::GrowTopics { topics: vec![growth], validate_only: false })
            .remove(0)
    };
    assert_eq!(grow(vec![]), Err(AssignmentFault::Count { added: 1, assigned: 0 }.into()));
    let uneven = AssignmentFault::Uneven { expected: 1, found: 2 };
    assert_eq!(grow(vec![nodes(&[1, 2])]), Err(uneven.into()));
    assert_eq!(grow(vec![nodes(&[2])]).unwrap().partitions[1].leader, Some(NodeId(2)));
}

#[test]
fn a_node_that_is_down_is_used_only_where_there_are_too_few_others() {
    for (racks, is_used) in [("abc", true), ("abcd", false)] {
        let mut cluster = Cluster::on_racks(racks);
        cluster.crash(&[1]);
        for partition in &cluster.create(topic("orders", 12)).unwrap().partitions {
            assert_eq!(partition.replicas.contains(&NodeId(1)), is_used);
            assert!(partition.has_minimum() && partition.replicas.len() == 3);
        }
        assert!(cluster.delete("orders").is_ok());
    }
}

#[test]
fn a_partition_whose_nodes_are_all_down_waits_for_the_first() {
    let mut cluster = Cluster::on_racks("abc");
    cluster.crash(&[1, 2]);
    cluster.create(assigned(&[(0, &[1, 2])])).unwrap();
    assert_eq!(cluster.leader(), None);
    cluster.start(2);
    assert_eq!(cluster.leader(), Some(2));
}
