//! Range topics in groups: ancestors first, in every protocol. And what steers a group from outside.

use std::sync::Arc;

use millrace_coordinator::{
    Claim, Dialect, GroupError, GroupKind, GroupPolicy, GroupState, NewCursor, Start,
    TopicPartition,
};
use millrace_metadata::{Partitioning, Record};
use millrace_range::{Lineage, Reshape, Seal};
use millrace_wire::{Offset, PartitionIndex, TopicId};

use crate::flock::*;
use crate::scenario::*;

const DIALECTS: [Dialect; 3] = [Dialect::Classic, Dialect::Consumer, Dialect::Http];
/// Where every sealed partition that is not empty ends.
const END: i64 = 10;

/// Two consumers of a range topic with two partitions.
fn reading(dialect: Dialect) -> Flock {
    let mut flock = Flock::new(2);
    let lineage = Arc::new(Lineage::even(2));
    let partitioning = Partitioning::Range { inlet: TopicId::default(), lineage };
    flock.change(&Record::Partitioned { topic: flock.id("orders", 0).topic, partitioning });
    ["a", "b"].into_iter().for_each(|name| flock.add(name, |wants| wants.dialect = dialect));
    flock.settle();
    flock
}

impl Flock {
    fn reshape(&mut self, parents: &[i32], end: i64) {
        let (topic, first) = (self.id("orders", 0).topic, PartitionIndex(parents[0]));
        self.grow("orders", 3 - parents.len());
        let reshape = match parents.get(1) {
            Some(other) => Reshape::Merge(first, PartitionIndex(*other)),
            None => Reshape::Split { partition: first, at: None },
        };
        self.change(&Record::Reshaped { topic, reshape });
        for partition in parents.iter().copied().map(PartitionIndex) {
            let seal = Seal { end: Offset(end), ..Seal::default() };
            self.change(&Record::Sealed { topic, partition, seal });
        }
    }

    /// What the consumers read between them, once they have settled.
    fn read(&mut self) -> Vec<i32> {
        self.settle();
        let mut read: Vec<_> = self.consumers.keys().flat_map(|name| self.reads(name)).collect();
        read.sort_unstable();
        read
    }

    /// Has the partition's owner commit.
    fn reach(&mut self, index: i32, offset: i64) {
        let name = *self.consumers.keys().find(|it| self.reads(it).contains(&index)).unwrap();
        let cursors = [self.cursor(index, offset)];
        match self.consumer(name).clone() {
            Consumer { wants, .. } if wants.dialect == Dialect::Http => {
                let me = millrace_coordinator::Consumer { name: name.into(), session: name.into() };
                self.group.call(|it, now| it.commit_http(now, GROUP, &me, &cursors))
            }
            Consumer { wants, epoch, .. } if wants.dialect == Dialect::Consumer => {
                self.commit(name, epoch, index, offset)
            }
            _ => {
                let client = self.group.client(name);
                let (id, generation) = (client.request.member_id.clone(), client.generation);
                self.commit(&id, generation, index, offset)
            }
        }
        .unwrap();
    }

    fn cursor(&self, index: i32, offset: i64) -> NewCursor<'static> {
        NewCursor {
            partition: TopicPartition { topic: "orders".into(), index: PartitionIndex(index) },
            topic_id: self.id("orders", 0).topic,
            ..new_cursor("orders", offset)
        }
    }

    fn set(&mut self, policy: GroupPolicy) {
        self.group.call(|it, now| it.set_policy(now, GROUP, policy)).unwrap();
    }
}

#[test]
fn children_wait_for_their_parent_and_a_merged_one_for_both() {
    for mut flock in DIALECTS.map(reading) {
        flock.reshape(&[0], END);
        flock.reach(0, END - 1);
        assert_eq!(flock.read(), [0, 1]);
        flock.reach(0, END);
        assert_eq!(flock.read(), [1, 2, 3]);
        assert!(!flock.shares().contains(&0));

        flock.reshape(&[3, 1], END);
        flock.reach(3, END);
        assert_eq!(flock.read(), [1, 2]);
        flock.reach(1, END);
        flock.group.restart();
        assert_eq!(flock.read(), [2, 4]);
    }
}

#[test]
fn an_empty_parent_does_not_let_its_children_past_their_grandparent() {
    for mut flock in DIALECTS.map(reading) {
        flock.reshape(&[0], END);
        flock.reshape(&[2], 0);
        assert_eq!(flock.read(), [0, 1]);
        flock.reach(0, END);
        assert_eq!(flock.read(), [1, 3, 4, 5]);
        assert_eq!(flock.shares(), [2, 2]);
    }
}

#[test]
fn without_order_everything_unfinished_is_read_at_once() {
    for mut flock in DIALECTS.map(reading) {
        flock.reshape(&[0], END);
        flock.set(GroupPolicy { order: false, ..GroupPolicy::default() });
        assert_eq!(flock.read(), [0, 1, 2, 3]);
        flock.set(GroupPolicy::default());
        assert_eq!(flock.read(), [0, 1]);
    }
}

#[test]
fn a_classic_group_rebalances_only_when_a_gate_moves_and_hands_over_in_two_steps() {
    let mut flock = reading(Dialect::Classic);
    flock.reshape(&[0], END);
    flock.reach(0, 1);
    flock.group.restart();
    assert_eq!(flock.group.heartbeat("a"), Ok(()));
    flock.reach(0, END);
    assert_eq!(flock.group.heartbeat("a"), Err(GroupError::Rebalancing));
    flock.settle();
    flock.add_classic("c");
    assert_eq!((flock.read(), flock.shares()), (vec![1, 2, 3], vec![1, 1, 1]));
}

#[test]
fn an_inlet_is_assigned_to_nobody() {
    for mut flock in DIALECTS.map(reading) {
        let partitioning = Partitioning::Inlet { topic: TopicId::default() };
        flock.change(&Record::Partitioned { topic: flock.id("orders", 0).topic, partitioning });
        assert_eq!(flock.read(), [0; 0]);
    }
}

#[test]
fn a_forced_reset_evicts_the_members_and_closes_the_gates_again() {
    for mut flock in DIALECTS.map(reading) {
        flock.reshape(&[0], END);
        flock.reach(0, END);
        assert_eq!(flock.read(), [1, 2, 3]);
        let back = [flock.cursor(0, 0)];
        let mut reset = |force| flock.group.call(|it, now| it.reset(now, GROUP, &back, force));
        assert_eq!((reset(false), reset(true)), (Err(GroupError::NotEmpty), Ok(())));
        assert_eq!(flock.kind_and_state().1, GroupState::Empty);
        assert_eq!(flock.commit("a", 1, 1, 5), Err(GroupError::UnknownMember));
        flock.consumers.values_mut().for_each(|consumer| consumer.reads.clear());
        assert_eq!(flock.read(), [0, 1]);
    }
}

#[test]
fn latest_holds_only_for_a_groups_first_cursors_in_a_topic() {
    let mut flock = reading(Dialect::Consumer);
    flock.set(GroupPolicy { start: Start::Latest, ..GroupPolicy::default() });
    let topic = Arc::clone(flock.group.image.topic("orders").unwrap());
    assert_eq!(flock.group.coordinator.start_in(GROUP, &topic), Some(Start::Latest));
    for cursors in [vec![flock.cursor(0, 7)], vec![flock.cursor(0, 8), flock.cursor(1, 8)]] {
        let at = (&*topic, Start::Latest);
        flock.group.call(|it, now| it.start_cursors(now, GROUP, at, cursors)).unwrap();
    }
    let place = flock.group.coordinator.report(GROUP).unwrap().topics.remove(0);
    assert_eq!(
        (place.cursors, place.start),
        (vec![(PartitionIndex(0), Offset(7))], Start::Earliest)
    );
}

#[test]
fn a_policy_keeps_an_empty_group_unless_it_is_ephemeral() {
    let mut flock = Flock::new(1);
    flock.set(GroupPolicy::default());
    flock.group.pass(2 * RETENTION_MS);
    flock.set(GroupPolicy { ephemeral: true, timeout_ms: 1000, ..GroupPolicy::default() });
    flock.add("a", |wants| wants.dialect = Dialect::Http);
    flock.group.pass(999);
    flock.settle();
    flock.reach(0, 5);
    let leaver = Claim { instance_id: Some("a"), ..Claim::OUTSIDER };
    flock.group.call(|it, now| it.leave(now, GROUP, &[leaver], None)).unwrap();
    flock.group.restart();
    flock.group.pass(999);
    assert_eq!(flock.kind_and_state(), (GroupKind::Consumer, GroupState::Empty));
    flock.group.pass(1);
    assert!(crate::random::compact(&flock.group.log, flock.group.log.len(), false).is_empty());
}

#[test]
fn members_beat_faster_while_a_commit_may_open_a_gate() {
    let mut flock = reading(Dialect::Consumer);
    flock.reshape(&[0], END);
    flock.settle();
    assert_eq!(flock.beat("b").unwrap().interval_ms, 1000);
    flock.reach(0, END);
    flock.settle();
    assert_eq!(flock.beat("b").unwrap().interval_ms, 1666);
}
