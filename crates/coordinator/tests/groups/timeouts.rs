use millrace_coordinator::GroupError::*;
use millrace_coordinator::GroupState::*;

use crate::scenario::*;

#[test]
fn a_silent_member_is_removed_after_exactly_its_session() {
    let mut group = Scenario::stable(&["a", "b"]);
    group.pass_alive(SESSION_MS - 1, &["b"]);
    assert_eq!(group.state(), Stable);
    group.pass(1);
    assert_eq!(
        (group.heartbeat("a"), group.heartbeat("b")),
        (Err(UnknownMember), Err(Rebalancing))
    );
    group.join("b");
    assert_eq!(group.joined("b").leader, group.joined("b").member_id);
}

#[test]
fn a_commit_counts_as_a_heartbeat() {
    let mut group = Scenario::stable(&["a"]);
    group.pass(SESSION_MS - 1);
    assert_eq!(group.commit("a", "orders", 1), Ok(()));
    group.pass(SESSION_MS - 1);
    assert_eq!(group.heartbeat("a"), Ok(()));
}

#[test]
fn a_member_that_waits_in_join_is_not_expired() {
    let mut group = Scenario::stable(&["a", "b"]);
    group.join("a");
    group.join("new");
    group.pass_alive(3 * SESSION_MS, &["b"]);
    group.join("b");
    assert_eq!(group.joined("a").members.len(), 3);
}

#[test]
fn a_member_that_waits_in_sync_is_not_expired_until_a_session_after_its_answer() {
    let mut group = Scenario::stable(&["a", "b"]);
    group.join("a");
    group.join("b");
    group.sync("b");
    group.pass_alive(3 * SESSION_MS, &["a"]);
    group.sync("a");
    assert_eq!(group.synced("b"), Some(Ok(&b"b"[..])));
    group.pass_alive(SESSION_MS, &["a"]);
    assert_eq!(group.members(), ["a"]);
}

#[test]
fn a_member_that_heartbeats_but_never_syncs_is_removed() {
    for (syncs, idles) in [("a", "b"), ("b", "a")] {
        let mut group = Scenario::stable(&["a", "b"]);
        group.join("a");
        group.join("b");
        group.sync(syncs);
        group.pass_alive(REBALANCE_MS, &["a", "b"]);
        assert_eq!(
            (group.heartbeat(idles), group.heartbeat(syncs)),
            (Err(UnknownMember), Err(Rebalancing))
        );
    }
}

#[test]
fn a_member_that_heartbeats_but_never_rejoins_is_removed() {
    let mut group = Scenario::stable(&["a", "b"]);
    group.join("new");
    group.join("b");
    group.pass_alive(REBALANCE_MS, &["a"]);
    assert_eq!(group.members(), ["b", "new"]);
    assert_eq!(group.joined("b").members.len(), 2);
}

#[test]
fn a_join_completes_when_the_last_missing_member_times_out() {
    let mut group = Scenario::stable(&["a", "b"]);
    group.join("a");
    group.pass(SESSION_MS);
    assert_eq!(group.joined("a").members.len(), 1);
}

#[test]
fn an_id_that_is_never_used_holds_up_a_rebalance_for_one_session() {
    let mut group = Scenario::stable(&["a"]);
    group.join_once("ghost", 9);
    group.join("a");
    group.pass(SESSION_MS - 1);
    assert_eq!(group.join_error("a"), None);
    group.pass(1);
    assert_eq!(group.joined("a").members.len(), 1);
}

#[test]
fn version_0_rebalances_within_its_session_timeout() {
    let mut group = Scenario::new();
    group.join_once("a", 0);
    group.sync("a");
    group.join_once("b", 0);
    group.pass_alive(SESSION_MS, &["a"]);
    assert_eq!(group.members(), ["b"]);
}

#[test]
fn setting_the_clock_neither_evicts_the_living_nor_shelters_the_dead() {
    for jump_ms in [10 * REBALANCE_MS, -10 * REBALANCE_MS] {
        let mut group = Scenario::stable(&["a", "dead"]);
        group.join("new");
        group.now = group.now.plus_ms(jump_ms);
        group.call(|coordinator, now| coordinator.restart_timeouts(now));
        group.pass_alive(SESSION_MS, &["a"]);
        assert_eq!(
            (group.members(), group.state()),
            (vec!["a".into(), "new".into()], PreparingRebalance)
        );
    }
}
