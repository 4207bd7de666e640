use std::sync::Arc;

use millrace_metadata::{
    ConfigChange, Conversion, FeatureLevel, Growth, NewTopic, Partitioning, RangeFault, Record,
    Refusal, Registration, Request, SealReport, Topic, TopicOutcome, decode, encode,
};
use millrace_range::{KeyHash, Lineage, Reshape, Seal};
use millrace_wire::{LeaderEpoch, Mark, Offset, PartitionId, PartitionIndex, TopicId};
use uuid::Uuid;

use crate::scenario::{Cluster, overrides, registration, topic};

const RANGE: (&str, &str) = ("partitioning", "range");
const SPLIT: Reshape = Reshape::Split { partition: PartitionIndex(0), at: None };

fn range_topic(name: &str) -> NewTopic {
    NewTopic { overrides: overrides(&[RANGE]), ..topic(name, 1) }
}

fn fault(outcome: TopicOutcome) -> RangeFault {
    match outcome {
        Err(Refusal::Range(fault)) => fault,
        other => panic!("not a refusal about ranges: {other:?}"),
    }
}

impl Cluster {
    fn named(&self, name: &str) -> &Topic {
        self.image.topic(name).expect("a topic")
    }

    fn lineage(&self) -> &Lineage {
        self.named("orders").lineage().expect("a range topic")
    }

    fn reshape(&mut self, name: &str, reshape: Reshape) -> TopicOutcome {
        self.outcomes(Request::Reshape { topic: name.into(), reshape }).remove(0)
    }

    fn convert(&mut self, validate_only: bool) -> TopicOutcome {
        let conversion =
            Conversion { name: "orders".into(), partition_count: Some(4), lanes: Some(2) };
        self.outcomes(Request::Convert { conversion, validate_only }).remove(0)
    }

    fn replace_overrides(&mut self, name: &str, pairs: &[(&str, &str)]) -> TopicOutcome {
        let topics = vec![(name.into(), ConfigChange::Replace(overrides(pairs)))];
        self.outcomes(Request::ConfigureTopics { topics, validate_only: false }).remove(0)
    }

    fn seal_report(&self, end: i64) -> Request {
        self.report_of(Seal { end: Offset(end), ..Seal::default() })
    }

    fn expiry_report(&self, end: i64) -> Request {
        self.report_of(Seal { end: Offset(end), is_expired: true, ..Seal::default() })
    }

    /// What the present leader of partition 0 would send.
    fn report_of(&self, seal: Seal) -> Request {
        let orders = self.named("orders");
        Request::ReportSeals(vec![SealReport {
            partition: PartitionId { topic: orders.id, index: PartitionIndex(0) },
            leader_epoch: orders.partitions[0].leader_epoch,
            seal,
        }])
    }
}

#[test]
fn an_inlet_is_created_configured_and_deleted_with_its_topic() {
    let mut cluster = Cluster::with_orders(&[RANGE, ("range.lanes", "5")]);
    assert_eq!(cluster.named("inlet.orders").inlet_for(), Some("orders"));
    assert_eq!(cluster.named("inlet.orders").partitions.len(), 5);
    cluster.replace_overrides("orders", &[("min.insync.replicas", "3")]).unwrap();
    assert_eq!(cluster.named("inlet.orders").min_in_sync(), 3);
    assert_eq!(cluster.named("inlet.orders").overrides["range.lanes"], "5");
    assert_eq!(fault(cluster.delete("inlet.orders")), RangeFault::Inlet("orders".into()));
    cluster.delete("orders").unwrap();
    assert_eq!((cluster.image.topics().len(), cluster.image.removed_topics().len()), (0, 2));
}

#[test]
fn nothing_changes_which_lane_or_partition_a_key_goes_to_behind_the_lineages_back() {
    let mut cluster = Cluster::with_orders(&[RANGE]);
    let mut grow = |name: &str| {
        let topics = vec![Growth { name: name.into(), partition_count: 99, assignments: None }];
        fault(cluster.outcomes(Request::GrowTopics { topics, validate_only: false }).remove(0))
    };
    assert_eq!(grow("orders"), RangeFault::Growth("orders".into()));
    assert_eq!(grow("inlet.orders"), RangeFault::Lanes(8));
    let mut set = |name, pair| fault(cluster.replace_overrides(name, &[pair]));
    assert_eq!(set("orders", ("range.lanes", "9")), RangeFault::Lanes(8));
    assert_eq!(set("orders", ("partitioning", "fixed")), RangeFault::Irreversible("orders".into()));
    assert_eq!(set("inlet.orders", ("retention.ms", "1")), RangeFault::Inlet("orders".into()));
    for pair in [("cleanup.policy", "compact"), ("message.order", "normal")] {
        let outcome = cluster.replace_overrides("orders", &[pair]);
        assert!(matches!(outcome, Err(Refusal::InvalidConfig(_))), "{outcome:?}");
    }
}

#[test]
fn a_range_topic_whose_inlet_cannot_be_made_is_not_made_either() {
    let mut cluster = Cluster::on_racks("a");
    cluster.create(topic("inlet_orders", 1)).unwrap();
    let taken = RangeFault::InletTaken("inlet_orders".into());
    assert_eq!(fault(cluster.create(range_topic("orders"))), taken);
    assert_eq!(fault(cluster.create(range_topic(&"x".repeat(244)))), RangeFault::NameTooLong);
    assert_eq!(cluster.image.topics().len(), 1);
}

#[test]
fn range_topics_wait_until_no_older_release_can_return() {
    let mut cluster = Cluster::default();
    cluster.start_as(Registration { supports: FeatureLevel(1), ..registration(1) });
    let outcome = cluster.create(range_topic("orders"));
    assert_eq!(outcome, Err(Refusal::NeedsFeatureLevel(FeatureLevel(2))));
}

#[test]
fn a_split_is_finished_by_the_parents_present_leader_and_no_other() {
    let mut cluster = Cluster::with_orders(&[RANGE]);
    assert_eq!(cluster.reshape("orders", SPLIT).unwrap().partitions.len(), 3);
    let stale = cluster.seal_report(9);
    cluster.crash(&[1]);
    cluster.done(stale);
    assert!(!cluster.lineage().takes_records(PartitionIndex(1)));
    cluster.done(cluster.seal_report(7));
    assert!(cluster.lineage().takes_records(PartitionIndex(1)));
    assert_eq!(cluster.lineage().end(PartitionIndex(0)), Some(Offset(7)));
}

#[test]
fn an_ordinary_topic_is_converted_only_on_request() {
    let mut cluster = Cluster::with_orders(&[]);
    assert_eq!(fault(cluster.reshape("orders", SPLIT)), RangeFault::Fixed("orders".into()));
    let unconfirmed = RangeFault::Unconfirmed("orders".into());
    assert_eq!(fault(cluster.replace_overrides("orders", &[RANGE])), unconfirmed);
    assert_eq!(cluster.convert(true).unwrap().partitions.len(), 5);
    assert_eq!(cluster.image.partition_count(), 1);
    cluster.convert(false).unwrap();
    assert_eq!(*cluster.lineage(), Lineage::converted(1, 4));
    assert_eq!(cluster.named("inlet.orders").partitions.len(), 2);
    assert_eq!(fault(cluster.convert(false)), RangeFault::Converted("orders".into()));
}

/// Data directories hold these bytes. If this test fails, change the code, not the test.
#[test]
fn the_bytes_of_the_records_stay_as_they_are() {
    let (topic, partition) = (TopicId(Uuid::nil()), PartitionIndex(0));
    let marks = [Mark { epoch: LeaderEpoch(1), offset: Offset(2) }].into();
    let seal = Seal { end: Offset(3), marks, is_expired: true };
    let split = Reshape::Split { partition: PartitionIndex(1), at: Some(KeyHash(5)) };
    let merge = Reshape::Merge(PartitionIndex(2), PartitionIndex(3));
    let mut lineage = Lineage::converted(1, 1);
    for (parent, reshape) in [(0, split), (1, merge)] {
        lineage.seal(PartitionIndex(parent), seal.clone());
        lineage.reshape(reshape).unwrap();
    }
    let range = |lineage| Partitioning::Range { inlet: topic, lineage: Arc::new(lineage) };
    let records = vec![
        Record::Partitioned { topic, partitioning: Partitioning::Inlet { topic } },
        Record::Partitioned { topic, partitioning: range(Lineage::even(1)) },
        Record::Partitioned { topic, partitioning: range(lineage) },
        Record::Reshaped { topic, reshape: split },
        Record::Reshaped { topic, reshape: merge },
        Record::Sealed { topic, partition, seal },
    ];
    let (id, max) = (&[&[16][..], &[0; 16]].concat()[..], &[&[0xff; 18][..], &[3]].concat()[..]);
    let parts: [&[&[u8]]; 8] = [
        &[b"\x01\x06\x11", id, b"\x02", id],
        &[b"\x11", id, b"\x01", id, b"\x01\x00", max, b"\x00\x00"],
        &[b"\x11", id, b"\x01", id, b"\x05\x00", max, b"\x01\x02\x06\x00\x01"],
        &[b"\x00", max, b"\x02\x02\x02\x06\x01\x02\x04\x01\x00\x05\x03\x02\x01"],
        &[b"\x05", max, b"\x03\x02\x01\x00", max, b"\x04\x04\x06\x00"],
        &[b"\x12", id, b"\x00\x02\x01\x05"],
        &[b"\x12", id, b"\x01\x04\x06"],
        &[b"\x13", id, b"\x00\x06\x01\x02\x04\x01"],
    ];
    let stored = parts.concat().concat();
    assert_eq!(encode(&records), stored);
    assert_eq!(decode(&stored), Ok(records));
}

#[test]
fn an_expired_partition_gives_up_its_replicas_and_counts_no_more() {
    let mut cluster = Cluster::with_orders(&[RANGE]);
    cluster.reshape("orders", SPLIT).unwrap();
    cluster.done(cluster.seal_report(7));
    let (id, count) = (cluster.named("orders").id, cluster.image.partition_count());
    let id = PartitionId { topic: id, index: PartitionIndex(0) };
    let replicas = cluster.named("orders").partitions[0].replicas.clone();
    cluster.done(cluster.expiry_report(7));
    assert!(cluster.named("orders").partitions[0].is_released());
    assert_eq!(cluster.image.partition_count(), count - 1);
    assert_eq!(cluster.image.partitions().count(), count - 1);
    for node in &replicas {
        assert!(cluster.image.moves().retired_on(*node).map(|(id, _)| id).eq([id]));
    }

    let targets = vec![(id, Some(replicas.to_vec()))];
    cluster.send(Request::Reassign { targets, may_resize: true }).unwrap();
    assert!(cluster.image.moves().reassignment(id).is_none());
    let split = Reshape::Split { partition: PartitionIndex(1), at: None };
    let orders = cluster.reshape("orders", split).unwrap();
    assert_eq!((orders.partitions[4].replicas.len(), orders.min_in_sync()), (3, 2));
}

/// Nothing tells it from one that lost its messages.
#[test]
fn what_expired_beside_an_older_release_keeps_its_replicas() {
    let mut cluster = Cluster::default();
    cluster.start_as(Registration { supports: FeatureLevel(2), ..registration(1) });
    cluster.create(range_topic("orders")).unwrap();
    cluster.reshape("orders", SPLIT).unwrap();
    cluster.done(cluster.expiry_report(0));
    assert!(!cluster.named("orders").partitions[0].is_released());
    cluster.crash(&[1]);
    cluster.start_as(registration(1));
    cluster.done(Request::RaiseFeatureLevel);
    assert!(!cluster.named("orders").partitions[0].is_released());
}

#[test]
fn a_partition_that_is_empty_because_it_lost_its_messages_keeps_its_replicas() {
    let mut cluster = Cluster::with_orders(&[RANGE]);
    cluster.reshape("orders", SPLIT).unwrap();
    cluster.done(cluster.seal_report(7));
    cluster.done(cluster.expiry_report(0));
    assert!(cluster.lineage().is_expired(PartitionIndex(0)));
    assert_eq!(cluster.named("orders").partitions[0].replicas.len(), 3);
}
