use millrace_coordinator::GroupError::*;
use millrace_coordinator::{GroupFilter, NewCursor};
use millrace_wire::{LeaderEpoch, TopicId};
use uuid::Uuid;

use crate::scenario::*;

#[test]
fn a_consumer_without_membership_commits_with_epoch_and_metadata() {
    let mut group = Scenario::new();
    let new =
        NewCursor { leader_epoch: LeaderEpoch(3), metadata: "note", ..new_cursor("orders", 42) };
    assert_eq!(
        group.call(|coordinator, now| coordinator.commit(now, outsider(GROUP), &[new])),
        Ok(vec![Ok(())])
    );
    group.restart();
    let cursor = group.coordinator.cursor(GROUP, &partition("orders"), TOPIC_ID).unwrap();
    assert_eq!((cursor.offset.0, cursor.leader_epoch.0, &*cursor.metadata), (42, 3, "note"));
    assert_eq!(group.committed("other"), None);
}

#[test]
fn an_outsider_commits_only_while_the_group_is_empty() {
    let mut group = Scenario::stable(&["a"]);
    assert_eq!(group.commit("tool", "orders", 1), Err(UnknownMember));
    assert_eq!(group.leave("a"), Ok(()));
    assert_eq!(group.commit("tool", "orders", 2), Ok(()));
    assert_eq!(group.commit("a", "orders", 3), Err(UnknownMember));
    assert_eq!(group.committed("orders"), Some(2));
}

#[test]
fn nobody_commits_between_join_and_sync() {
    let mut group = Scenario::new();
    group.join("a");
    assert_eq!(group.commit("a", "orders", 1), Err(Rebalancing));
    assert!(group.log.is_empty());
}

#[test]
fn a_member_of_a_group_that_does_not_exist_does_not_create_it() {
    let mut group = Scenario::new();
    group.client("a").request.member_id = text("a-1");
    assert_eq!(group.commit("a", "orders", 1), Err(GroupNotFound));
    assert_eq!(group.coordinator.describe(GROUP), Err(GroupNotFound));
}

#[test]
fn long_metadata_fails_only_its_own_partition() {
    let mut group = Scenario::with(|config| config.max_metadata_len = 2);
    let cursors = [
        NewCursor { metadata: "abc", ..new_cursor("long", 1) },
        NewCursor { metadata: "éé", ..new_cursor("short", 2) },
    ];
    let outcomes =
        group.call(|coordinator, now| coordinator.commit(now, outsider(GROUP), &cursors));
    assert_eq!(outcomes, Ok(vec![Err(MetadataTooLarge), Ok(())]));
    assert_eq!((group.committed("long"), group.committed("short")), (None, Some(2)));
}

#[test]
fn a_recreated_topic_does_not_inherit_offsets_though_a_crash_prevented_their_deletion() {
    let mut group = Scenario::new();
    assert_eq!(group.commit("tool", "orders", 9), Ok(()));
    group.restart();
    let recreated = TopicId(Uuid::from_u128(8));
    assert_eq!(group.coordinator.cursor(GROUP, &partition("orders"), recreated), None);
    assert_eq!(group.coordinator.cursors(GROUP, |id| id == recreated).count(), 0);
    assert_eq!(group.coordinator.cursors(GROUP, |id| id == TOPIC_ID).count(), 1);
    group.call(|coordinator, now| coordinator.forget_deleted_topics(now, |id| id == recreated));
    group.restart();
    assert_eq!(group.committed("orders"), None);
}

#[test]
fn offsets_are_deleted_only_on_topics_that_no_member_subscribes_to() {
    let mut group = Scenario::stable(&["a"]);
    assert_eq!((group.commit("a", "orders", 1), group.commit("a", "old", 2)), (Ok(()), Ok(())));
    let partitions = ["orders", "old", "never"].map(partition);
    let outcomes =
        group.call(|coordinator, now| coordinator.delete_cursors(now, GROUP, &partitions));
    assert_eq!(outcomes, Ok(vec![Err(Subscribed), Ok(()), Ok(())]));
    assert_eq!((group.committed("orders"), group.committed("old")), (Some(1), None));
}

#[test]
fn offsets_are_not_deleted_from_under_members_whose_subscriptions_cannot_be_read() {
    let delete = |group: &mut Scenario| {
        group.form(&["a"]);
        group.call(|coordinator, now| coordinator.delete_cursors(now, GROUP, &[partition("any")]))
    };
    let mut workers = Scenario::new();
    workers.client("a").request.protocol_type = text("connect");
    assert_eq!(delete(&mut workers), Err(NotEmpty));
    let mut garbled = Scenario::new();
    garbled.client("a").request.protocols[0].metadata = vec![0, 0, 0x7f, 0xff, 0xff, 0xff].into();
    assert_eq!(delete(&mut garbled), Ok(vec![Err(Subscribed)]));
}

#[test]
fn only_an_empty_group_is_deleted_and_it_stays_deleted() {
    let mut group = Scenario::stable(&["a"]);
    assert_eq!(group.commit("a", "orders", 1), Ok(()));
    assert_eq!(group.call(|coordinator, now| coordinator.delete(now, GROUP)), Err(NotEmpty));
    assert_eq!(group.leave("a"), Ok(()));
    assert_eq!(group.call(|coordinator, now| coordinator.delete(now, GROUP)), Ok(()));
    group.restart();
    assert_eq!(group.call(|coordinator, now| coordinator.delete(now, GROUP)), Err(GroupNotFound));
    assert_eq!(group.committed("orders"), None);
}

#[test]
fn groups_are_listed_by_state_and_type_in_any_case() {
    let mut group = Scenario::stable(&["a"]);
    group
        .call(|coordinator, now| {
            coordinator.commit(now, outsider("simple"), &[new_cursor("orders", 1)])
        })
        .unwrap();
    let list = |states: &[&str], kinds: &[&str]| -> Vec<String> {
        group
            .coordinator
            .list(&GroupFilter::named(states, kinds))
            .iter()
            .map(|group| group.id.to_string())
            .collect()
    };
    assert_eq!(list(&[], &[]), [GROUP, "simple"]);
    assert_eq!(list(&[" STABLE", "nonsense"], &["Classic"]), [GROUP]);
    assert_eq!(list(&["empty"], &[]), ["simple"]);
    assert!(list(&[], &["consumer"]).is_empty());
}

#[test]
fn a_description_shows_protocol_and_subscriptions_only_while_stable() {
    let mut group = Scenario::stable(&["a"]);
    let view = group.coordinator.describe(GROUP).unwrap();
    assert_eq!(
        (view.protocol.as_deref(), &*view.summary.protocol_type),
        (Some("range"), "consumer")
    );
    assert_eq!(view.members[0].subscription, join_request().protocols[0].metadata);
    group.join("b");
    let view = group.coordinator.describe(GROUP).unwrap();
    assert_eq!((view.protocol, view.members[0].subscription.len()), (None, 0));
}
