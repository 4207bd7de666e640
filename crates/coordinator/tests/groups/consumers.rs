//! Consumer groups: epochs, handovers, timeouts, static members and changing topics.

use millrace_coordinator::{Beat, Claim, Dialect, GroupError, GroupKind, GroupState, Timing};

use crate::flock::*;
use crate::scenario::*;

/// `a` reads both partitions, and has been asked for partition 1, which `b` waits for.
fn handing_over() -> Flock {
    let mut flock = Flock::of(2, &["a"]);
    flock.add("b", |_| {});
    flock.step("b");
    let asked = flock.send("a", |_| {}).unwrap();
    assert_eq!(asked.assignment, Some(vec![flock.id("orders", 0)]));
    flock
}

#[test]
fn a_partition_moves_only_once_its_owner_has_let_go() {
    let mut flock = handing_over();
    let epoch = flock.consumer("a").epoch;
    assert_eq!(flock.send("a", |it| it.owned = None).unwrap().epoch, epoch);
    flock.step("b");
    assert_eq!((flock.reads("b"), flock.kind_and_state().1), (vec![], GroupState::Reconciling));
    flock.step("a");
    assert_eq!(flock.beat("a").unwrap().epoch, epoch + 1);
    flock.step("b");
    assert_eq!((flock.reads("b"), flock.kind_and_state().1), (vec![1], GroupState::Stable));
}

#[test]
fn an_owner_that_never_lets_go_is_removed_even_across_a_restart() {
    let mut flock = handing_over();
    flock.group.restart();
    for _ in 0..REBALANCE_MS / 5000 {
        flock.send("a", |_| {}).unwrap();
        assert_eq!(flock.beat("b").unwrap().assignment, Some(vec![]));
        flock.group.pass(5000);
    }
    assert_eq!(flock.beat("a"), Err(GroupError::UnknownMember));
    flock.step("b");
    assert_eq!(flock.reads("b"), [0, 1]);
}

#[test]
fn a_silent_member_loses_its_partitions() {
    let mut flock = Flock::of(2, &["a", "b"]);
    flock.group.pass(SESSION_MS - 1);
    flock.step("b");
    flock.group.pass(1);
    assert_eq!(flock.beat("b").unwrap().assignment.unwrap().len(), 2);
}

#[test]
fn lost_answers_are_forgiven_but_other_epochs_are_fenced() {
    let mut flock = Flock::of(1, &["a"]);
    for name in ["b", "c"] {
        flock.add(name, |_| {});
        flock.step(name);
        flock.send("a", |_| {}).unwrap();
    }
    let epoch = flock.beat("a").unwrap().epoch;
    for wrong in [epoch - 1, epoch + 1] {
        assert_eq!(flock.send("a", |it| it.epoch = wrong), Err(GroupError::FencedEpoch));
    }
}

#[test]
fn a_repeated_heartbeat_gets_the_assignment_until_the_member_has_reported_it() {
    let mut flock = handing_over();
    let bare = |it: &mut Beat| (it.topics, it.owned) = (None, None);
    assert_eq!(flock.send("a", bare).unwrap().assignment, Some(vec![flock.id("orders", 0)]));
    flock.settle();
    assert_eq!(flock.send("a", bare).unwrap().assignment, None);
}

#[test]
fn a_report_that_may_be_older_than_a_grant_does_not_free_it() {
    for takes_it in [true, false] {
        let mut flock = Flock::new(2);
        ["a", "b"].into_iter().for_each(|name| flock.add(name, |_| {}));
        flock.step("a");
        flock.step("b");
        flock.send("a", |it| it.owned = Some(Default::default())).unwrap();
        flock.step("b");
        assert_eq!(flock.reads("b"), [0; 0]);
        if takes_it {
            flock.send("a", |_| {}).unwrap();
        }
        flock.group.pass(5000);
        flock.send("a", |it| it.owned = None).unwrap();
        assert_eq!(flock.beat("b").unwrap().assignment.unwrap().len(), usize::from(!takes_it));
    }
}

#[test]
fn only_the_owner_commits_and_an_older_epoch_counts_for_what_it_had_then() {
    let mut flock = handing_over();
    let old = flock.consumer("a").epoch;
    assert_eq!(flock.commit("a", old, 1, 5), Ok(()), "its last commit");
    assert_eq!(flock.commit("b", old + 1, 1, 6), Err(GroupError::StaleEpoch));
    flock.settle();
    assert_eq!(flock.commit("a", old, 0, 7), Ok(()));
    for epoch in [old, old + 1] {
        assert_eq!(flock.commit("a", epoch, 1, 8), Err(GroupError::StaleEpoch));
    }
    assert_eq!(flock.commit("b", old, 1, 9), Err(GroupError::StaleEpoch));
    assert_eq!(flock.commit("", -1, 1, 9), Err(GroupError::UnknownMember));
    let stale = Claim { member_id: "a", instance_id: None, generation: old };
    assert_eq!(flock.group.coordinator.admit_fetch(GROUP, stale), Err(GroupError::StaleEpoch));
}

#[test]
fn a_restart_moves_nothing_and_writes_nothing() {
    let mut flock = Flock::of(7, &["a", "b", "c"]);
    let (view, written) = (flock.view(), flock.group.log.len());
    flock.group.restart();
    assert_eq!(flock.view(), view);
    flock.settle();
    assert_eq!((flock.view(), flock.group.log.len()), (view, written));
}

#[test]
fn a_static_member_comes_back_to_its_partitions_and_nobody_else_notices() {
    let mut flock = Flock::of(4, &["a"]);
    for name in ["old", "new"] {
        flock.add(name, |wants| wants.instance_id = Some("static"));
    }
    flock.step("old");
    assert_eq!(flock.beat("new"), Err(GroupError::UnreleasedInstance));
    flock.settle();
    let (reads, epoch) = (flock.reads("old"), flock.view().epoch);
    let old = flock.consumer("old").clone();
    flock.leave("old");
    flock.step("a");
    flock.step("new");
    assert_eq!((flock.reads("new"), flock.view().epoch), (reads, epoch));
    flock.consumers.insert("old", old);
    assert_eq!(flock.beat("old"), Err(GroupError::FencedInstance));
}

#[test]
fn topics_are_followed_as_they_are_created_grown_and_deleted() {
    let mut flock = Flock::new(1);
    flock.add("a", |it| (it.topics, it.pattern) = (Some(vec!["late"]), Some(r"\Qlog.\E\d+")));
    let mut share_after = |change: &dyn Fn(&mut Flock)| {
        change(&mut flock);
        flock.settle();
        flock.shares()[0]
    };
    assert_eq!(share_after(&|it| ["logx1", "log.1x", "xlog.1"].map(|n| it.create(n, 1))[0]), 0);
    assert_eq!(share_after(&|flock| flock.create("late", 2)), 2);
    assert_eq!(share_after(&|flock| flock.create("log.1", 3)), 5);
    assert_eq!(share_after(&|flock| flock.grow("log.1", 1)), 6);
    assert_eq!(share_after(&|flock| flock.delete("late")), 4);
    assert_eq!(share_after(&|flock| flock.consumer("a").wants.pattern = Some("")), 0);
}

#[test]
fn a_bad_pattern_is_refused_and_creates_no_group() {
    let mut flock = Flock::new(1);
    flock.add("a", |_| {});
    for pattern in ["(", "a)|(b", r"(a)\1", "(?=a)", "(((a{100}){100}){100}){100}"] {
        let answer = flock.send("a", |it| it.pattern = Some(pattern));
        assert_eq!(answer, Err(GroupError::InvalidPattern), "{pattern}");
    }
    assert_eq!(flock.group.coordinator.summary(GROUP), None);
    let answer = flock.send("a", |it| (it.topics, it.pattern) = (None, Some(r"\pL+")));
    assert_eq!(answer.unwrap().assignment.unwrap().len(), 1);
}

#[test]
fn members_beat_faster_while_they_wait_and_as_told_once_an_interval_is_set() {
    let mut flock = handing_over();
    assert_eq!(flock.beat("b").unwrap().interval_ms, 1000);
    flock.settle();
    assert_eq!(flock.beat("b").unwrap().interval_ms, 1666);
    let Consumer { mut wants, epoch, .. } = flock.consumer("b").clone();
    (wants.member_id, wants.epoch) = (Some("b"), epoch);
    let timing = Timing { is_interval_set: true, ..TIMING };
    assert_eq!(flock.group.call(|it, now| it.beat(now, &wants, timing)).unwrap().interval_ms, 5000);
}

#[test]
fn groups_are_bounded_by_size_and_by_the_memory_that_their_partitions_take() {
    let mut flock = Flock::around(Scenario::with(|it| it.max_consumer_group_size = 1), 1);
    ["a", "b"].into_iter().for_each(|name| flock.add(name, |_| {}));
    flock.step("a");
    assert_eq!(flock.beat("b"), Err(GroupError::GroupFull));

    let mut flock = Flock::around(Scenario::with_memory(100_000), 1000);
    flock.add("a", |_| {});
    assert_eq!(flock.beat("a"), Err(GroupError::GroupFull));
    flock.consumer("a").wants.topics = Some(vec!["late"]);
    flock.step("a");
    flock.create("late", 1000);
    flock.settle();
    assert_eq!(flock.shares(), [0]);
}

#[test]
fn cursors_outlive_the_members_by_the_retention_and_then_nothing_is_left() {
    let mut flock = Flock::of(1, &["a"]);
    let epoch = flock.consumer("a").epoch;
    flock.commit("a", epoch, 0, 5).unwrap();
    let refused = flock.group.call(|it, now| it.delete_cursors(now, GROUP, &[partition("orders")]));
    assert_eq!(refused, Ok(vec![Err(GroupError::Subscribed)]));
    assert_eq!(flock.group.call(|it, now| it.delete(now, GROUP)), Err(GroupError::NotEmpty));
    flock.group.pass(SESSION_MS + RETENTION_MS - 1);
    assert_eq!(flock.kind_and_state(), (GroupKind::Consumer, GroupState::Empty));
    flock.group.pass(CHECK_MS + 1);
    flock.group.restart();
    assert_eq!(flock.group.coordinator.summary(GROUP), None);
}

#[test]
fn a_share_group_shares_at_once_and_keeps_its_id_to_itself() {
    let mut flock = Flock::new(2);
    for name in ["a", "b", "c", "d"] {
        flock.add(name, |wants| wants.dialect = Dialect::Share);
        flock.step(name);
        assert!(!flock.reads(name).is_empty(), "{name} waits");
    }
    flock.settle();
    assert_eq!(["a", "b", "c", "d"].map(|name| flock.reads(name)[0]), [0, 1, 0, 1]);
    flock.add("consumer", |_| {});
    assert_eq!(flock.beat("consumer"), Err(GroupError::OtherKind));
    flock.group.join("classic");
    assert_eq!(flock.group.join_error("classic"), Some(code(GroupError::InconsistentProtocol)));
    flock.group.pass(2 * RETENTION_MS);
    assert_eq!(flock.commit("", -1, 0, 1), Err(GroupError::OtherKind));
    assert_eq!(flock.kind_and_state(), (GroupKind::Share, GroupState::Empty));
}

#[test]
fn a_member_that_joins_hears_of_its_named_topics_first_and_of_the_matches_next() {
    let mut flock = Flock::new(1);
    flock.create("refunds", 1);
    flock.add("a", |wants| wants.pattern = Some("ref.*"));
    let [named, matched] = ["orders", "refunds"].map(|topic| flock.id(topic, 0));
    assert_eq!(flock.beat("a").unwrap().assignment, Some(vec![named]));
    let bare = flock.send("a", |it| (it.topics, it.pattern, it.owned) = (None, None, None));
    assert_eq!(bare.unwrap().assignment, Some(vec![named, matched]));
}
