use millrace_coordinator::GroupError::*;
use millrace_coordinator::{GroupFilter, GroupState, NewCursor};

use crate::scenario::*;

const MEMORY: usize = 256 << 10;

fn ask_for_an_id(group: &mut Scenario, group_id: &str) {
    group.client("flood").request = join_request();
    group.client("flood").request.group_id.0 = text(group_id);
    group.join_once("flood", 9);
}

#[test]
fn a_flood_of_groups_is_refused_spares_the_established_and_drains() {
    let mut group = Scenario::with_memory(MEMORY);
    group.form(&["a"]);
    (0..1000).for_each(|n| ask_for_an_id(&mut group, &n.to_string()));
    assert_eq!(group.join_error("flood"), Some(code(GroupFull)));
    assert!(group.allowance.used_bytes() <= MEMORY);
    let late = group.call(|coordinator, now| {
        coordinator.commit(now, outsider("late"), &[new_cursor("orders", 1)])
    });
    assert_eq!(late, Err(CommitTooLarge));

    group.form(&["a"]);
    assert_eq!(group.commit("a", "orders", 1), Ok(()));
    group.pass_alive(CHECK_MS, &["a"]);
    assert_eq!(group.coordinator.list(&GroupFilter::named(&[], &[])).len(), 1);
}

#[test]
fn ids_that_are_never_used_stop_piling_up() {
    let mut group = Scenario::new();
    (0..5000).for_each(|_| ask_for_an_id(&mut group, GROUP));
    let held = group.coordinator.held_bytes();
    (0..5000).for_each(|_| ask_for_an_id(&mut group, GROUP));
    assert_eq!(group.coordinator.held_bytes(), held);
    group.pass(1);
    group.form(&["a"]);
}

#[test]
fn with_memory_full_offsets_still_move_but_no_more_are_added() {
    let mut group = Scenario::with_memory(MEMORY);
    let refused = (0..10_000).find_map(|n| group.commit("tool", &n.to_string(), 1).err());
    assert_eq!(refused, Some(CommitTooLarge));
    assert!(group.allowance.used_bytes() <= MEMORY);
    assert_eq!((group.commit("tool", "0", 2), group.committed("0")), (Ok(()), Some(2)));
}

#[test]
fn a_commit_a_subscription_or_a_plan_too_large_to_write_is_refused() {
    let mut group = Scenario::with(|config| config.max_write_bytes = 4000);
    let metadata = "x".repeat(3000);
    let cursors = vec![NewCursor { metadata: &metadata, ..new_cursor("orders", 1) }; 2];
    assert_eq!(
        group.call(|coordinator, now| coordinator.commit(now, outsider(GROUP), &cursors)),
        Err(CommitTooLarge)
    );

    group.client("wide").request.protocols = protocols(&["range"], &"x".repeat(4000));
    group.join("wide");
    assert_eq!(group.join_error("wide"), Some(code(GroupFull)));

    group.join("a");
    let mut request = group.sync_request("a");
    request.assignments[0].assignment = vec![0; 4000].into();
    group.send_sync("a", &request);
    assert_eq!(group.synced("a"), Some(Err(code(AssignmentTooLarge))));
    assert_eq!((group.state(), group.log.len()), (GroupState::PreparingRebalance, 0));
}

#[test]
fn the_longest_instance_id_still_gives_a_member_id_that_can_be_stored() {
    let mut group = Scenario::new();
    group.client("a").request.group_instance_id = Some(text(&"€".repeat(10_922)));
    group.form(&["a"]);
    group.restart();
    assert_eq!(group.heartbeat("a"), Ok(()));
}

#[test]
fn ten_thousand_groups_time_out_each_at_its_own_time() {
    let mut group = Scenario::new();
    for n in 0..10_000 {
        group.client("a").request = join_request();
        group.client("a").request.group_id.0 = text(&n.to_string());
        group.join("a");
        group.sync("a");
        group.pass(1);
    }
    group.pass(SESSION_MS / 2 - 1);
    assert_eq!(group.coordinator.list(&GroupFilter::named(&["Empty"], &[])).len(), 5_000);
    assert!(group.coordinator.held_bytes() < 48 << 20);
}
