use millrace_coordinator::GroupError::*;
use millrace_coordinator::GroupState::*;

use crate::scenario::*;

#[test]
fn a_stable_group_carries_on_without_a_rebalance() {
    let mut group = Scenario::stable(&["a", "b"]);
    let before = group.coordinator.describe(GROUP);
    group.now = group.now.plus_ms(10 * SESSION_MS);
    group.restart();
    assert_eq!(group.coordinator.describe(GROUP), before);
    group.pass(SESSION_MS - 1);
    assert_eq!((group.heartbeat("a"), group.commit("b", "orders", 1)), (Ok(()), Ok(())));
    group.sync("b");
    assert_eq!(group.synced("b"), Some(Ok(&b"b"[..])));
}

#[test]
fn members_that_died_meanwhile_time_out() {
    let mut group = Scenario::stable(&["a", "b"]);
    group.restart();
    group.pass(SESSION_MS);
    assert_eq!(group.state(), Empty);
}

#[test]
fn members_of_a_generation_that_was_never_stored_must_join_again() {
    let mut group = Scenario::stable(&["a"]);
    group.join("b");
    group.join("a");
    group.restart();
    assert_eq!(
        (group.heartbeat("a"), group.heartbeat("b")),
        (Err(IllegalGeneration), Err(UnknownMember))
    );
}

#[test]
fn a_group_shrinks_to_a_limit_that_was_lowered() {
    let mut group = Scenario::stable(&["a", "b", "c"]);
    group.config.max_group_size = 2;
    group.restart();
    assert_eq!(group.heartbeat("a"), Err(Rebalancing));
    ["c", "b", "a"].into_iter().for_each(|name| group.join(name));
    assert_eq!(group.join_error("a"), Some(code(GroupFull)));
    assert_eq!(
        (group.state(), group.members()),
        (CompletingRebalance, vec!["b".to_owned(), "c".to_owned()])
    );
}
