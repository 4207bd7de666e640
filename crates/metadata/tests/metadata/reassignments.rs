use millrace_metadata::{ConfigChange, Election, FeatureLevel, NewTopic, Record, Refusal, Request};
use millrace_wire::{NodeId, PartitionIndex};

use crate::scenario::{Cluster, nodes, overrides, registration, topic};

/// Five nodes, and a partition on these.
fn with_replicas(replicas: &[i32]) -> Cluster {
    let mut cluster = Cluster::on_racks("abcde");
    let assignments = vec![(PartitionIndex(0), nodes(replicas))];
    cluster.create(NewTopic { assignments, ..NewTopic::named("orders") }).expect("a topic");
    cluster
}

impl Cluster {
    fn ask(&mut self, target: Option<&[i32]>, may_resize: bool) -> Result<(), Refusal> {
        self.outcome(Request::Reassign {
            targets: vec![(self.id(), target.map(nodes))],
            may_resize,
        })
    }

    fn reassign(&mut self, target: &[i32]) {
        assert_eq!(self.ask(Some(target), true), Ok(()));
    }

    fn elect(&mut self, election: Election) -> Result<(), Refusal> {
        self.outcome(Request::Elect { election, partitions: vec![self.id()] })
    }

    fn replicas(&self) -> Vec<i32> {
        self.partition().replicas.iter().map(|node| node.0).collect()
    }

    fn is_moving(&self) -> bool {
        self.image.moves().reassignment(self.id()).is_some()
    }

    fn retired(&self) -> Vec<i32> {
        (1..=5).filter(|id| self.image.moves().retired_on(NodeId(*id)).count() > 0).collect()
    }

    fn confirmation(&self, id: i32) -> Request {
        let (node, incarnation) = self.member(id);
        let replicas = self.image.moves().retired_on(node).collect();
        Request::ConfirmRetirement { node, incarnation, replicas }
    }
}

#[test]
fn old_replicas_go_only_once_all_new_ones_are_in_sync() {
    let mut cluster = with_replicas(&[1, 2, 3]);
    cluster.reassign(&[4, 5, 3]);
    cluster.change_isr(&[1, 2, 3, 4]);
    assert_eq!((cluster.replicas(), cluster.retired()), (vec![4, 5, 3, 1, 2], vec![]));
    cluster.change_isr(&[1, 2, 3, 4, 5]);
    assert_eq!((cluster.replicas(), cluster.retired()), (vec![4, 5, 3], vec![1, 2]));
    assert_eq!((cluster.leader(), cluster.isr()), (Some(4), vec![4, 5, 3]));
    assert!(!cluster.is_moving());
}

#[test]
fn a_move_needs_nothing_from_dead_replicas_whether_they_leave_or_stay() {
    let mut cluster = with_replicas(&[1, 2, 3]);
    cluster.crash(&[2, 3]);
    cluster.reassign(&[1, 2, 4]);
    cluster.change_isr(&[1, 4]);
    assert_eq!((cluster.replicas(), cluster.is_moving()), (vec![1, 2, 4], false));
}

#[test]
fn a_replica_is_kept_while_the_minimum_or_a_lagging_replica_needs_it() {
    let mut cluster = with_replicas(&[1, 2, 3, 4]);
    cluster.crash(&[2, 3]);
    cluster.reassign(&[1, 2, 3]);
    cluster.start(2);
    cluster.start(3);
    cluster.change_isr(&[1, 2, 4]);
    assert!(cluster.is_moving());
    cluster.change_isr(&[1, 2, 3, 4]);
    assert_eq!(cluster.replicas(), [1, 2, 3]);
}

#[test]
fn the_only_electable_replica_is_kept_though_it_is_dead() {
    let mut cluster = with_replicas(&[1, 2]);
    cluster.crash(&[2, 1]);
    cluster.start(2);
    cluster.reassign(&[2]);
    assert_eq!((cluster.leader(), cluster.replicas()), (None, vec![2, 1]));
    assert_eq!(cluster.elect(Election::Unclean), Err(Refusal::NoCandidate));
    cluster.report(2, 0, 5);
    assert_eq!(cluster.elect(Election::Unclean), Ok(()));
    assert_eq!((cluster.leader(), cluster.replicas()), (Some(2), vec![2]));
}

#[test]
fn the_minimum_follows_the_replica_count_only_when_a_move_ends() {
    let mut cluster = with_replicas(&[1]);
    assert_eq!(cluster.ask(Some(&[1, 2]), false), Err(Refusal::Resizing { from: 1, to: 2 }));
    cluster.reassign(&[1, 2, 3]);
    cluster.change_isr(&[1, 2]);
    assert_eq!(cluster.partition().min_in_sync, 1);
    cluster.change_isr(&[1, 2, 3]);
    assert_eq!(cluster.partition().min_in_sync, 2);
    cluster.reassign(&[3]);
    assert_eq!((cluster.leader(), cluster.partition().min_in_sync), (Some(3), 1));
}

#[test]
fn partitions_of_different_sizes_each_get_a_minimum_that_they_can_meet() {
    let mut cluster = Cluster::on_racks("abc");
    cluster.create(topic("orders", 2)).unwrap();
    cluster.reassign(&[1]);
    let change = ConfigChange::Replace(overrides(&[("min.insync.replicas", "3")]));
    let topics = vec![("orders".into(), change)];
    let topic = cluster
        .outcomes(Request::ConfigureTopics { topics, validate_only: false })
        .remove(0)
        .unwrap();
    assert_eq!(topic.partitions.iter().map(|it| it.min_in_sync).collect::<Vec<_>>(), [1, 3]);
}

#[test]
fn a_cancellation_restores_the_original_replicas_after_any_number_of_targets() {
    let mut cluster = with_replicas(&[1, 2, 3]);
    assert_eq!(cluster.ask(None, true), Err(Refusal::NoReassignment));
    cluster.crash(&[4]);
    cluster.reassign(&[4, 3, 2]);
    cluster.reassign(&[5, 4]);
    assert_eq!(cluster.ask(None, false), Ok(()));
    assert_eq!((cluster.replicas(), cluster.retired()), (vec![1, 2, 3], vec![4, 5]));
}

#[test]
fn a_cancellation_waits_while_only_a_newcomer_has_the_messages() {
    let mut cluster = with_replicas(&[1]);
    cluster.reassign(&[2, 3]);
    cluster.change_isr(&[1, 2]);
    cluster.crash(&[1]);
    assert_eq!(cluster.ask(None, true), Ok(()));
    assert_eq!((cluster.leader(), cluster.is_moving()), (Some(2), true));
    cluster.start(1);
    cluster.change_isr(&[1, 2]);
    assert_eq!((cluster.leader(), cluster.replicas()), (Some(1), vec![1]));
}

#[test]
fn a_node_gets_a_partition_back_only_in_a_new_epoch_and_after_deleting_it() {
    let mut cluster = with_replicas(&[1, 2]);
    let epoch = cluster.partition().leader_epoch;
    cluster.reassign(&[1]);
    cluster.reassign(&[1, 2]);
    assert_eq!(cluster.replicas(), [1]);
    let confirmation = cluster.confirmation(2);
    cluster.done(confirmation.clone());
    assert!(cluster.replicas() == [1, 2] && cluster.partition().leader_epoch > epoch);

    assert_eq!(cluster.ask(None, true), Ok(()));
    cluster.done(confirmation);
    assert_eq!(cluster.retired(), [2], "a late copy does not stand for the second deletion");
}

#[test]
fn deleting_a_topic_ends_its_moves_and_reaches_its_former_replicas() {
    let mut cluster = with_replicas(&[1, 2]);
    cluster.reassign(&[1]);
    cluster.reassign(&[3]);
    let id = cluster.delete("orders").unwrap().id;
    assert!(cluster.image.moves().is_empty());
    assert_eq!(cluster.image.removed_topic(id).unwrap().nodes[..], nodes(&[1, 2, 3]));
}

#[test]
fn the_preferred_replica_is_elected_only_while_it_is_in_sync() {
    let mut cluster = with_replicas(&[1, 2, 3]);
    assert_eq!(cluster.elect(Election::Preferred), Err(Refusal::ElectionNotNeeded));
    cluster.start(1);
    assert_eq!(cluster.elect(Election::Preferred), Err(Refusal::PreferredOutOfSync));
    cluster.change_isr(&[1, 2, 3]);
    assert_eq!((cluster.elect(Election::Preferred), cluster.leader()), (Ok(()), Some(1)));
}

#[test]
fn only_a_dead_node_without_replicas_is_removed() {
    let mut cluster = with_replicas(&[1, 2]);
    let remove =
        |cluster: &mut Cluster, id| cluster.send(Request::RemoveNode(NodeId(id))).map(drop);
    assert!(remove(&mut cluster, 3).unwrap_err().to_string().contains("running"));
    cluster.crash(&[2]);
    assert!(remove(&mut cluster, 2).unwrap_err().to_string().contains("1 replica"));
    cluster.reassign(&[1]);
    assert_eq!((remove(&mut cluster, 2), cluster.retired()), (Ok(()), vec![]));
    assert_eq!(remove(&mut cluster, 2), Err(Refusal::UnknownNode(NodeId(2))));
}

#[test]
fn a_cluster_that_may_still_be_rolled_back_writes_none_of_these_records() {
    let mut cluster = with_replicas(&[1]);
    cluster
        .image
        .apply(&Record::ClusterFounded { id: registration(1).cluster, level: FeatureLevel(1) });
    assert_eq!(cluster.ask(Some(&[2]), true), Err(Refusal::NeedsFeatureLevel(FeatureLevel(2))));
}
