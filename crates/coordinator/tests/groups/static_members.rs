use millrace_coordinator::Claim;
use millrace_coordinator::GroupError::*;
use millrace_coordinator::GroupState::*;

use crate::scenario::*;

/// A stable group of two static members, and a second process for each that has not started.
fn pair() -> Scenario {
    let mut group = Scenario::new();
    for (name, instance) in [("a", "a"), ("a again", "a"), ("b", "b"), ("b again", "b")] {
        group.client(name).request.group_instance_id = Some(text(instance));
    }
    group.form(&["a", "b"]);
    group
}

#[test]
fn a_restarted_member_gets_its_assignment_back_and_fences_its_predecessor() {
    let mut group = pair();
    group.join("b again");
    group.sync("b again");
    assert_eq!((group.heartbeat("a"), group.synced("b again")), (Ok(()), Some(Ok(&b"b"[..]))));
    for _ in 0..2 {
        assert_eq!(group.heartbeat("b"), Err(FencedInstance));
        assert_eq!(group.commit("b", "orders", 1), Err(FencedInstance));
        assert_eq!(group.leave("b"), Err(FencedInstance));
        assert_eq!(group.heartbeat("b again"), Ok(()));
        group.restart();
    }
}

#[test]
fn a_restarted_leader_is_told_to_skip_the_assignment() {
    let mut group = pair();
    group.join("a again");
    let response = group.joined("a again");
    assert!(response.skip_assignment);
    assert_eq!((&response.leader, response.members.len()), (&response.member_id, 2));
}

#[test]
fn a_restarted_leader_too_old_to_skip_is_not_told_that_it_leads() {
    let mut group = pair();
    group.join_once("a again", 8);
    let response = group.joined("a again");
    assert_eq!((&response.leader, response.members.len()), (&group.joined("a").member_id, 0));
    assert!(!response.skip_assignment);
}

#[test]
fn a_restart_fences_a_waiting_join() {
    let mut group = pair();
    group.join("a");
    group.join("a again");
    assert_eq!(group.join_error("a"), Some(code(FencedInstance)));
    group.join("b");
    assert_eq!(group.joined("a again").members.len(), 2);
}

#[test]
fn a_restart_while_the_leader_plans_starts_another_rebalance() {
    let mut group = pair();
    group.join("a");
    group.join("b");
    group.sync("b");
    group.join("b again");
    assert_eq!(
        (group.synced("b"), group.state()),
        (Some(Err(code(FencedInstance))), PreparingRebalance)
    );
}

#[test]
fn a_restart_that_changes_the_vote_starts_a_rebalance() {
    let mut group = Scenario::new();
    for (name, offers) in [("a", ["range", "sticky"]), ("a again", ["sticky", "range"])] {
        group.client(name).request.group_instance_id = Some(text("a"));
        group.client(name).request.protocols = protocols(&offers, "orders");
    }
    group.form(&["a"]);
    group.join("a again");
    let response = group.joined("a again");
    assert_eq!((response.generation_id, response.protocol_name.as_deref()), (2, Some("sticky")));
}

#[test]
fn a_static_member_keeps_its_place_past_the_rebalance_timeout() {
    let mut group = pair();
    group.join("new");
    group.pass_alive(REBALANCE_MS, &["a", "b"]);
    assert_eq!(group.joined("new").members.len(), 3);
}

#[test]
fn a_rebalance_that_nobody_joins_waits_for_their_sessions() {
    let mut group = pair();
    assert_eq!(group.leave("b"), Ok(()));
    group.pass_alive(2 * REBALANCE_MS, &["a"]);
    assert_eq!(group.state(), PreparingRebalance);
    group.pass(SESSION_MS);
    assert_eq!(group.state(), Empty);
}

#[test]
fn a_tool_removes_a_member_by_its_instance_id() {
    let mut group = pair();
    let named = |name| Claim { instance_id: Some(name), ..Claim::OUTSIDER };
    let outcomes = group
        .call(|coordinator, now| coordinator.leave(now, GROUP, &[named("b"), named("c")], None));
    assert_eq!(outcomes, Ok(vec![Ok(()), Err(UnknownMember)]));
    assert_eq!((group.members(), group.state()), (vec!["a".to_owned()], PreparingRebalance));
}
