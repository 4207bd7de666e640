//! A live group's way from the classic protocol to the consumer protocol, and back.

use millrace_coordinator::{Allowance, Dialect, GroupError, GroupKind, GroupState};
use proptest::prelude::*;

use crate::flock::*;
use crate::random::{compact, seeded};
use crate::scenario::*;

fn classic(group: Scenario, names: &[&'static str]) -> Flock {
    let mut flock = Flock::around(group, 6);
    names.iter().for_each(|name| flock.add_classic(name));
    flock.settle();
    flock
}

#[test]
fn a_group_changes_protocol_both_ways_while_its_members_keep_reading() {
    let mut flock = classic(Scenario::new(), &["a", "b"]);
    let before = flock.consumers["a"].reads.clone();
    flock.add("new", |_| {});
    flock.settle();
    assert_eq!((flock.kind_and_state().0, flock.shares()), (GroupKind::Consumer, vec![2, 2, 2]));
    assert!(flock.consumers["a"].reads.is_subset(&before));

    flock.leave("new");
    assert_eq!(flock.kind_and_state(), (GroupKind::Classic, GroupState::PreparingRebalance));
    assert_eq!(flock.group.heartbeat("a"), Err(GroupError::Rebalancing));
    flock.settle();
    assert_eq!(flock.shares(), [3, 3]);
}

#[test]
fn a_log_that_ends_within_a_conversion_loads_as_one_whole_group() {
    let mut flock = classic(Scenario::new(), &["a", "b"]);
    let from = flock.group.log.len();
    flock.add("new", |_| {});
    flock.settle();
    flock.leave("new");
    let Scenario { log, now, config, .. } = &flock.group;
    for end in from..=log.len() {
        let loaded = load(&log[..end], *now, config, &Allowance::new(0), 0);
        let members = match loaded.describe_assigned(GROUP, GroupKind::Consumer, |_| Ok(())) {
            Ok(view) => view.members.iter().filter(|member| member.id.contains('-')).count(),
            Err(_) => loaded.describe(GROUP).unwrap().members.len(),
        };
        assert_eq!(members, 2, "after {end} records");
    }
}

#[test]
fn the_policy_can_forbid_either_direction_but_not_for_an_empty_group() {
    let mut flock = classic(Scenario::with(|config| config.may_upgrade = false), &["a"]);
    flock.add("new", |_| {});
    assert!(matches!(flock.beat("new"), Err(GroupError::CannotUpgrade(_))));
    flock.leave("a");
    flock.settle();
    assert_eq!(flock.shares(), [6]);

    let mut flock = classic(Scenario::with(|config| config.may_downgrade = false), &["a"]);
    flock.add("new", |_| {});
    flock.settle();
    flock.leave("new");
    flock.settle();
    assert_eq!((flock.kind_and_state().0, flock.shares()), (GroupKind::Consumer, vec![6]));
}

#[test]
fn a_group_whose_assignments_are_not_a_consumers_stays_classic() {
    let mut flock = Flock::around(Scenario::stable(&["a"]), 1);
    flock.add("new", |_| {});
    assert!(matches!(flock.beat("new"), Err(GroupError::CannotUpgrade(_))));
    assert_eq!(flock.group.heartbeat("a"), Ok(()));
}

#[test]
fn a_new_group_whose_leader_knows_no_topic_yet_plans_again_after_a_pause_once() {
    let mut group = Flock::new(1).group;
    let plan_nothing = |group: &mut Scenario| {
        let mut request = group.sync_request("a");
        request.assignments[0].assignment = vec![0; 10].into();
        group.send_sync("a", &request);
    };
    group.join("a");
    plan_nothing(&mut group);
    assert_eq!(group.synced("a"), Some(Err(code(GroupError::Rebalancing))));
    group.join("a");
    group.pass(299);
    assert_eq!(group.join_error("a"), None);
    group.pass(1);
    plan_nothing(&mut group);
    assert_eq!(group.state(), GroupState::Stable);
}

const NAMES: [&str; 7] = ["classic", "classic too", "a", "b", "http", "static", "static again"];

fn act(flock: &mut Flock, action: u8, name: &'static str) {
    let is_classic = name.starts_with("classic");
    match action {
        _ if !flock.consumers.contains_key(name) && is_classic => flock.add_classic(name),
        _ if !flock.consumers.contains_key(name) && name == "http" => {
            flock.add(name, |it| it.dialect = Dialect::Http)
        }
        _ if !flock.consumers.contains_key(name) => {
            flock.add(name, |it| it.instance_id = name.starts_with("static").then_some("static"));
        }
        0 | 1 => flock.leave(name),
        2 => flock.group.restart(),
        3 => flock.grow("orders", 1),
        4 | 5 if !is_classic && name != "http" => drop(flock.send(name, |_| {})),
        _ => flock.step(name),
    }
}

proptest! {
    #![proptest_config(seeded(256))]

    /// Each step checks that no partition has two readers.
    #[test]
    fn any_history_settles_with_every_partition_read_once_and_leaves_nothing_behind(
        history in prop::collection::vec((0..20u8, prop::sample::select(&NAMES)), 0..150),
    ) {
        let mut flock = Flock::new(5);
        history.into_iter().for_each(|(action, name)| act(&mut flock, action, name));
        // These outlast whoever is away, or was left behind by a lost answer or a restart.
        for name in ["static", "static again"] {
            flock.consumers.remove(name);
        }
        act(&mut flock, 6, "classic");
        let names: Vec<_> = flock.consumers.keys().copied().collect();
        for _ in 0..REBALANCE_MS / 1000 + 10 {
            names.iter().for_each(|name| flock.step(name));
            flock.group.pass(1000);
        }
        flock.settle();
        let partitions = flock.group.image.partition_count();
        prop_assert_eq!(flock.shares().iter().sum::<usize>(), partitions);

        if flock.kind_and_state().0 == GroupKind::Consumer {
            let (view, log) = (flock.view(), flock.group.log.clone());
            for end in (0..=log.len()).rev().step_by(7) {
                flock.group.log = compact(&log, end, end % 2 == 0);
                flock.group.restart();
                prop_assert_eq!(&flock.view(), &view);
            }
        }
        flock.group.pass(RETENTION_MS);
        prop_assert_eq!(flock.group.allowance.used_bytes(), 0);
        prop_assert!(compact(&flock.group.log, flock.group.log.len(), false).is_empty());
    }
}
