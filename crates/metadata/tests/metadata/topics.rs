use std::sync::Arc;

use millrace_metadata::{
    Growth, MAX_NEW_PARTITIONS, MAX_PARTITIONS, NewTopic, OFFSETS_TOPIC, Refusal, Request,
    TopicOutcome, TopicRef,
};
use millrace_wire::NodeId;

use crate::scenario::{Cluster, DEFAULTS, overrides, topic};

fn grow(cluster: &mut Cluster, name: &str, partition_count: i32) -> TopicOutcome {
    let topics = vec![Growth { name: name.into(), partition_count, assignments: None }];
    cluster.outcomes(Request::GrowTopics { topics, validate_only: false }).remove(0)
}

#[test]
fn each_topic_of_a_request_stands_or_falls_alone() {
    let mut cluster = Cluster::on_racks("a");
    let outcomes =
        cluster.create_all(vec![topic("a", 2), topic("b", 0), topic("a", 1), topic("c", 3)]);
    assert_eq!(outcomes[1], Err(Refusal::InvalidPartitionCount(0)));
    assert_eq!(outcomes[2], Err(Refusal::TopicExists("a".into())));
    let sizes: Vec<_> = cluster.image.topics().map(|t| (&*t.name, t.partitions.len())).collect();
    assert_eq!(sizes, [("a", 2), ("c", 3)]);
    assert_eq!(cluster.image.topics_from("b").count(), 1);
}

#[test]
fn validating_gives_the_answer_and_changes_nothing() {
    let mut cluster = Cluster::on_racks("a");
    let before = cluster.image.clone();
    let topics = vec![topic("orders", 4)];
    let request = Request::CreateTopics { topics, defaults: DEFAULTS, validate_only: true };
    assert_eq!(cluster.outcomes(request).remove(0).unwrap().partitions.len(), 4);
    assert_eq!(cluster.image, before);
}

#[test]
fn names_follow_kafkas_rules() {
    let mut cluster = Cluster::on_racks("a");
    for name in ["", ".", "..", "a b", "a/b", "é", &"x".repeat(250)] {
        assert!(matches!(cluster.create(topic(name, 1)), Err(Refusal::InvalidName(_))), "{name}");
    }
    for name in ["...", "A-z_0.9", &"x".repeat(249)] {
        assert!(cluster.create(topic(name, 1)).is_ok(), "{name}");
    }
}

#[test]
fn a_dot_collides_with_an_underscore_until_the_topic_is_deleted() {
    let mut cluster = Cluster::on_racks("a");
    cluster.create(topic("a.b", 1)).unwrap();
    assert_eq!(cluster.create(topic("a_b", 1)), Err(Refusal::NameCollision("a.b".into())));
    cluster.delete("a.b").unwrap();
    assert!(cluster.create(topic("a_b", 1)).is_ok());
}

#[test]
fn a_topic_only_grows_and_other_topics_keep_their_pointers() {
    let mut cluster = Cluster::on_racks("abc");
    let other = cluster.create(topic("other", 1)).unwrap();
    let small = cluster.create(topic("orders", 2)).unwrap();
    let before = cluster.image.clone();
    assert_eq!(
        grow(&mut cluster, "orders", 2),
        Err(Refusal::NotAnIncrease { current: 2, wanted: 2 })
    );
    let large = grow(&mut cluster, "orders", 5).unwrap();
    assert_eq!((large.partitions.len(), &large.partitions[..2]), (5, &small.partitions[..]));
    assert_eq!(before.topic("orders"), Some(&small));
    let [then, now] = [&before, &cluster.image].map(|image| image.topic_by_id(other.id).unwrap());
    assert!(Arc::ptr_eq(then, now));
}

#[test]
fn a_reader_is_told_exactly_which_topics_changed() {
    let mut cluster = Cluster::on_racks("a");
    cluster.create_all((0..1000).map(|number| topic(&number.to_string(), 1)).collect());
    let before = cluster.image.clone();
    cluster.delete("1").unwrap();
    let changed = [grow(&mut cluster, "500", 2).unwrap(), cluster.create(topic("1", 1)).unwrap()];
    assert!(cluster.image.topics_changed_since(&before).eq(&changed));
    assert_eq!(cluster.image.topics_changed_since(&Default::default()).count(), 1000);
}

#[test]
fn a_deleted_topic_is_remembered_until_every_node_confirms() {
    let mut cluster = Cluster::on_racks("ab");
    let old = cluster.create(topic("orders", 3)).unwrap();
    cluster.outcomes(Request::DeleteTopics(vec![TopicRef::Id(old.id)]));
    let new = cluster.create(topic("orders", 1)).unwrap();
    for (node, still_removed) in [(1, 1), (1, 1), (7, 1), (2, 0)] {
        let topics = vec![old.id, new.id];
        cluster.send(Request::ConfirmRemoval { node: NodeId(node), topics }).unwrap();
        assert_eq!(cluster.image.removed_topics().len(), still_removed);
    }
    assert_eq!(cluster.image.topic("orders"), Some(&new));
    assert_ne!(old.id, new.id);
}

#[test]
fn protected_and_internal_topics_stay() {
    let mut cluster = Cluster::on_racks("a");
    let overrides = overrides(&[("deletion.protection", "TRUE")]);
    cluster.create(NewTopic { overrides, ..topic("ledger", 1) }).unwrap();
    cluster.create(topic(OFFSETS_TOPIC, 1)).unwrap();
    assert_eq!(cluster.delete("ledger"), Err(Refusal::DeletionProtected("ledger".into())));
    let internal = Err(Refusal::InternalTopic(OFFSETS_TOPIC.into()));
    assert_eq!(cluster.delete(OFFSETS_TOPIC), internal);
    assert_eq!(grow(&mut cluster, OFFSETS_TOPIC, 2), internal);
}

#[test]
fn an_oversized_request_is_refused_whole() {
    let mut cluster = Cluster::on_racks("a");
    let refused = Err(Refusal::TooManyNewPartitions);
    cluster.create(topic("small", 1)).unwrap();
    assert_eq!(cluster.create(topic("huge", 1_000_000)), refused);
    assert_eq!(grow(&mut cluster, "small", i32::MAX), refused);
    assert_eq!(cluster.create_all(vec![topic("a", 60_000), topic("b", 60_000)]), [refused]);
    assert_eq!(cluster.image.partition_count(), 1);
}

#[test]
fn ten_thousand_topics_come_and_go_in_one_request_each() {
    let mut cluster = Cluster::on_racks("a");
    let names = || (0..10_000).map(|number| format!("topic.{number}"));
    cluster.create_all(names().map(|name| topic(&name, 10)).collect());
    assert_eq!((cluster.image.topics().len(), cluster.image.partition_count()), (10_000, 100_000));
    cluster.outcomes(Request::DeleteTopics(names().map(TopicRef::Name).collect()));
    assert_eq!(
        (cluster.image.removed_topics().len(), cluster.image.partition_count()),
        (10_000, 0)
    );
}

#[test]
fn a_full_cluster_takes_no_more_partitions() {
    let mut cluster = Cluster::on_racks("a");
    for number in 0..MAX_PARTITIONS / MAX_NEW_PARTITIONS {
        cluster.create(topic(&number.to_string(), MAX_NEW_PARTITIONS as i32)).unwrap();
    }
    assert_eq!(cluster.create(topic("more", 1)), Err(Refusal::TooManyPartitions));
}
