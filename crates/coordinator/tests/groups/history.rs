//! What a group remembers of its rebalances and its pace, and skipping a message.

use millrace_coordinator::Trigger::*;
use millrace_coordinator::{Claim, MAX_REBALANCES, Movement, NewCursor, TopicPartition, Trigger};
use millrace_wire::{Offset, PartitionIndex};

use crate::flock::Flock;
use crate::scenario::*;

/// Oldest first, each with the client id of whoever caused it.
#[track_caller]
fn assert_history(group: &Scenario, expected: &[(Trigger, &str)]) {
    let rebalances = group.coordinator.activity(GROUP).unwrap().rebalances;
    let told = rebalances.iter().rev();
    let told = told.map(|it| (it.trigger, it.by.as_ref().map_or("", |by| &*by.client_id)));
    assert_eq!(told.collect::<Vec<_>>(), expected);
}

fn movement(group: &Scenario) -> Movement {
    group.coordinator.activity(GROUP).unwrap().movements[0].1
}

#[test]
fn a_classic_group_names_who_caused_each_rebalance_and_not_those_who_followed() {
    let mut group = Scenario::stable(&["a", "b"]);
    group.join("a");
    group.pass_alive(REBALANCE_MS, &["b"]);
    group.sync("a");
    group.pass(SESSION_MS);
    assert_history(
        &group,
        &[
            (Joined, "a"),
            (Joined, "b"),
            (Asked, "a"),
            (RebalanceTimeout, "b"),
            (SessionTimeout, "a"),
        ],
    );
}

#[test]
fn a_consumer_group_names_who_caused_each_rebalance() {
    let mut flock = Flock::of(2, &["a", "b"]);
    flock.leave("b");
    flock.settle();
    flock.grow("orders", 1);
    flock.settle();
    flock.group.pass(SESSION_MS);
    assert_history(
        &flock.group,
        &[
            (Joined, "a"),
            (Joined, "b"),
            (Left, "b"),
            (PartitionsChanged, ""),
            (SessionTimeout, "a"),
        ],
    );
}

#[test]
fn only_the_latest_rebalances_are_kept_with_the_start_of_each_reason() {
    let mut group = Scenario::new();
    for _ in 0..MAX_REBALANCES {
        group.client("a").request = join_request().with_reason(Some(text(&"€".repeat(9000))));
        group.form(&["a"]);
        let id = group.client("a").request.member_id.clone();
        let leaver = Claim { member_id: &id, ..Claim::OUTSIDER };
        group.call(|it, now| it.leave(now, GROUP, &[leaver], Some("too slow"))).unwrap();
    }
    let rebalances = group.coordinator.activity(GROUP).unwrap().rebalances;
    assert_eq!(rebalances.len(), MAX_REBALANCES);
    assert_eq!(rebalances[0].reason.as_deref(), Some("too slow"));
    assert_eq!(rebalances[1].reason.as_deref(), Some(&*"€".repeat(66)));
}

#[test]
fn committing_the_same_offset_again_is_no_movement() {
    let mut group = Scenario::new();
    group.commit("tool", "orders", 100).unwrap();
    assert_eq!(movement(&group).offsets_per_second, None);
    group.pass(10_000);
    group.commit("tool", "orders", 300).unwrap();
    let moved_at = group.now;
    group.pass(10_000);
    group.commit("tool", "orders", 300).unwrap();
    let expected = Movement { moved_at, offsets_per_second: Some(10.0) };
    assert_eq!(movement(&group), expected);
    group.restart();
    assert_eq!(movement(&group), expected);
}

#[test]
fn a_skip_removes_only_the_reader_and_never_passes_a_second_message() {
    let mut classic = Flock::new(2);
    classic.add_classic("a");
    classic.add_classic("b");
    classic.settle();
    for mut flock in [Flock::of(2, &["a", "b"]), classic] {
        let index = PartitionIndex(flock.reads("a")[0]);
        let topic_id = flock.id("orders", 0).topic;
        let mut skip = |from: Option<i64>, to| {
            let partition = TopicPartition { topic: "orders".into(), index };
            let to = NewCursor { partition, topic_id, ..new_cursor("orders", to) };
            flock.group.call(|it, now| it.skip(now, GROUP, from.map(Offset), &to))
        };
        assert_eq!(
            [skip(None, 1), skip(None, 1), skip(Some(0), 2)],
            [Ok(true), Ok(true), Ok(false)]
        );
        let report = flock.group.coordinator.report(GROUP).unwrap();
        assert_eq!(report.topics[0].cursors, [(index, Offset(1))]);
        assert!(matches!(&report.consumers[..], [only] if only.name.starts_with('b')));
        assert_eq!(flock.group.coordinator.activity(GROUP).unwrap().rebalances[0].trigger, Skip);
    }
}
