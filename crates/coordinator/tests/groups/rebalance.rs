use millrace_coordinator::GroupError::*;
use millrace_coordinator::GroupState::*;

use crate::scenario::*;

#[test]
fn a_new_client_is_given_its_id_before_it_may_wait() {
    let mut group = Scenario::new();
    group.join_once("a", 4);
    assert_eq!(group.join_error("a"), Some(code(MemberIdRequired)));
    assert!(group.client("a").request.member_id.starts_with("a-"));
    assert_eq!((group.state(), group.members().len()), (Empty, 0));
    group.join_once("a", 4);
    assert_eq!(group.joined("a").generation_id, 1);
}

#[test]
fn a_client_before_version_4_joins_with_one_request() {
    let mut group = Scenario::new();
    group.join_once("a", 3);
    assert_eq!(group.joined("a").leader, group.joined("a").member_id);
}

#[test]
fn only_the_leader_sees_the_members_and_followers_wait_for_its_plan() {
    let mut group = Scenario::stable(&["a"]);
    group.join("b");
    assert_eq!(group.join_error("b"), None);
    assert_eq!(group.heartbeat("a"), Err(Rebalancing));
    group.join("a");
    assert_eq!((group.joined("a").members.len(), group.joined("b").members.len()), (2, 0));
    group.sync("b");
    assert_eq!((group.heartbeat("b"), group.synced("b")), (Ok(()), None));
    group.sync("a");
    assert_eq!((group.synced("a"), group.synced("b")), (Some(Ok(&b"a"[..])), Some(Ok(&b"b"[..]))));
}

#[test]
fn a_member_left_out_of_the_plan_gets_an_empty_assignment() {
    let mut group = Scenario::stable(&["a"]);
    group.join("a");
    let request = group.sync_request("a").with_assignments(Vec::new());
    group.send_sync("a", &request);
    assert_eq!(group.synced("a"), Some(Ok(&[][..])));
}

#[test]
fn a_join_completes_when_the_last_missing_member_leaves() {
    let mut group = Scenario::stable(&["a", "b", "c"]);
    group.join("a");
    group.join("b");
    assert_eq!(group.join_error("a"), None);
    assert_eq!(group.leave("c"), Ok(()));
    assert_eq!(group.joined("a").members.len(), 2);
}

#[test]
fn a_follower_that_repeats_its_join_starts_no_rebalance_but_the_leader_does() {
    let mut group = Scenario::stable(&["a", "b"]);
    group.join("b");
    assert_eq!((group.joined("b").generation_id, group.state()), (2, Stable));
    group.join("a");
    assert_eq!(group.state(), PreparingRebalance);
}

#[test]
fn a_cooperative_member_commits_through_the_second_round_that_its_new_metadata_starts() {
    let mut group = Scenario::stable(&["a", "b"]);
    group.client("b").request.protocols = protocols(&["range"], "revoked");
    group.join("b");
    assert_eq!(group.commit("a", "orders", 5), Ok(()));
    group.join("a");
    let leader_sees = &group.joined("a").members[1].metadata;
    assert_eq!(*leader_sees, protocols(&["range"], "revoked")[0].metadata);
}

#[test]
fn a_newcomer_sends_waiting_syncs_back_to_join() {
    let mut group = Scenario::stable(&["a", "b"]);
    group.join("a");
    group.join("b");
    group.sync("b");
    group.join("c");
    assert_eq!(group.synced("b"), Some(Err(code(Rebalancing))));
    group.sync("a");
    assert_eq!(group.synced("a"), Some(Err(code(Rebalancing))));
}

#[test]
fn the_common_protocol_with_most_votes_wins() {
    let mut group = Scenario::new();
    group.client("a").request.protocols = protocols(&["mine", "range", "sticky"], "orders");
    group.client("b").request.protocols = protocols(&["sticky", "sticky", "range"], "orders");
    group.client("c").request.protocols = protocols(&["sticky", "range", "mine"], "orders");
    group.form(&["a", "b", "c"]);
    assert_eq!(group.joined("a").protocol_name, Some(text("sticky")));
}

#[test]
fn a_client_with_no_common_protocol_or_another_type_is_refused() {
    let mut group = Scenario::stable(&["a"]);
    group.client("b").request.protocols = protocols(&["sticky"], "orders");
    group.client("c").request.protocol_type = text("connect");
    group.client("d").request.protocols.clear();
    for name in ["b", "c", "d"] {
        group.join(name);
        assert_eq!(group.join_error(name), Some(code(InconsistentProtocol)));
    }
    let request = group.sync_request("a").with_protocol_name(Some(text("sticky")));
    group.send_sync("a", &request);
    assert_eq!((group.synced("a"), group.state()), (Some(Err(code(InconsistentProtocol))), Stable));
}

#[test]
fn an_empty_group_takes_any_protocol_type() {
    let mut group = Scenario::stable(&["a"]);
    assert_eq!(group.leave("a"), Ok(()));
    group.client("worker").request.protocol_type = text("connect");
    group.form(&["worker"]);
    assert_eq!(group.joined("worker").protocol_type, Some(text("connect")));
    assert_eq!(group.joined("worker").generation_id, 3);
}

#[test]
fn bad_joins_are_refused_with_their_reason() {
    let mut group = Scenario::new();
    group.client("hasty").request.session_timeout_ms = 5_999;
    group.client("nameless").request.group_id.0 = text("");
    group.client("stranger").request.member_id = text("made-up");
    group.client("wordy").request.group_instance_id = Some(text(&"x".repeat(1 << 15)));
    let reasons = [
        ("hasty", InvalidSessionTimeout),
        ("nameless", InvalidGroupId),
        ("stranger", UnknownMember),
        ("wordy", NameTooLong),
    ];
    for (name, reason) in reasons {
        group.join(name);
        assert_eq!(group.join_error(name), Some(code(reason)));
    }
    assert_eq!(group.coordinator.held_bytes(), 0);
}

#[test]
fn a_full_group_refuses_newcomers_and_carries_on() {
    let mut group = Scenario::with(|config| config.max_group_size = 2);
    group.form(&["a", "b"]);
    group.join("c");
    assert_eq!((group.join_error("c"), group.state()), (Some(code(GroupFull)), Stable));
}

#[test]
fn a_member_of_an_earlier_generation_is_fenced() {
    let mut group = Scenario::stable(&["a", "b"]);
    group.client("b").generation -= 1;
    assert_eq!(group.heartbeat("b"), Err(IllegalGeneration));
    assert_eq!(group.commit("b", "orders", 1), Err(IllegalGeneration));
    group.sync("b");
    assert_eq!(group.synced("b"), Some(Err(code(IllegalGeneration))));
}

#[test]
fn the_initial_delay_gathers_members_into_one_generation() {
    let mut group = Scenario::with(|config| config.initial_rebalance_delay_ms = 3_000);
    group.join("a");
    group.pass(2_000);
    group.join("b");
    group.pass(3_999);
    assert_eq!(group.join_error("a"), None);
    group.pass(1);
    assert_eq!((group.joined("a").generation_id, group.joined("a").members.len()), (1, 2));
}
