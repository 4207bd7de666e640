use millrace_coordinator::{Commit, GroupError};

use crate::scenario::*;

#[test]
fn offsets_start_to_expire_only_when_the_group_is_empty() {
    let mut group = Scenario::stable(&["a"]);
    assert_eq!(group.commit("a", "orders", 5), Ok(()));
    group.pass_alive(2 * RETENTION_MS, &["a"]);
    assert_eq!(group.leave("a"), Ok(()));
    group.pass(RETENTION_MS / 2);
    group.restart();
    group.pass(RETENTION_MS / 2 - 1);
    assert_eq!(group.committed("orders"), Some(5));
    group.pass(CHECK_MS);
    assert_eq!(group.coordinator.describe(GROUP), Err(GroupError::GroupNotFound));
    assert_eq!((group.coordinator.next_deadline(), group.coordinator.held_bytes()), (None, 0));
}

#[test]
fn offsets_on_a_topic_that_the_members_have_left_behind_expire() {
    let mut group = Scenario::stable(&["a"]);
    assert_eq!((group.commit("a", "orders", 5), group.commit("a", "old", 6)), (Ok(()), Ok(())));
    group.pass_alive(RETENTION_MS + CHECK_MS, &["a"]);
    assert_eq!((group.committed("orders"), group.committed("old")), (Some(5), None));
}

#[test]
fn each_offset_committed_to_an_empty_group_gets_its_whole_retention() {
    let mut group = Scenario::stable(&["a"]);
    assert_eq!((group.commit("a", "early", 1), group.leave("a")), (Ok(()), Ok(())));
    group.pass(RETENTION_MS / 2);
    assert_eq!(group.commit("tool", "late", 2), Ok(()));
    group.pass(RETENTION_MS - 1);
    assert_eq!((group.committed("early"), group.committed("late")), (None, Some(2)));
    group.pass(1);
    assert_eq!(group.committed("late"), None);
}

#[test]
fn an_old_client_chooses_its_own_retention() {
    let mut group = Scenario::new();
    let commit = Commit { retention_ms: Some(2 * RETENTION_MS), ..outsider(GROUP) };
    group
        .call(|coordinator, now| coordinator.commit(now, commit, &[new_cursor("orders", 1)]))
        .unwrap();
    group.restart();
    group.pass(2 * RETENTION_MS - 1);
    assert_eq!(group.committed("orders"), Some(1));
    group.pass(1);
    assert_eq!(group.committed("orders"), None);
}

#[test]
fn an_idle_group_sleeps_until_its_first_offset_expires() {
    let mut group = Scenario::new();
    assert_eq!(group.commit("tool", "orders", 1), Ok(()));
    let expiry = group.now.plus_ms(RETENTION_MS);
    group.pass(CHECK_MS);
    assert_eq!(group.coordinator.next_deadline(), Some(expiry));
}

#[test]
fn a_sweep_spares_a_group_whose_first_member_is_on_its_way() {
    let mut group = Scenario::stable(&["a"]);
    assert_eq!(group.leave("a"), Ok(()));
    group.pass(CHECK_MS - 1);
    group.join_once("b", 9);
    group.pass(1);
    group.join_once("b", 9);
    assert_eq!(group.joined("b").generation_id, 3);
}
