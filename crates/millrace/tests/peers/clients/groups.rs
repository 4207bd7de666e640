//! Consumers in a group read each record once, as members and the broker come and go.

use std::collections::BTreeSet;

use millrace_harness::Server;
use millrace_wire::Codec;
use serde_json::{Value, json};

use super::broker::{any_broker, own_broker};
use super::program::Library;
use super::record::{Record, assert_same, records};
use super::stage::{Driver, Stage};

const PARTITIONS: i32 = 4;

pub fn resumes_from_its_commit(library: &Library) {
    let broker = any_broker();
    let stage = Stage::new(&broker, library);
    stage.create_topic(3, &[]);
    for offsets in [0..80, 80..100] {
        let sent = records(Record::varied, 0..3, offsets);
        stage.produce(json!({}), &sent);
        stage.consume(&sent);
    }
}

pub fn rebalances_eagerly(library: &Library) {
    rebalance(library, json!({}));
}

pub fn rebalances_cooperatively(library: &Library) {
    let Handover { revoked, moved } = rebalance(library, json!({"cooperative": true}));
    assert_eq!(revoked, moved, "the first member gives up only what moves");
}

pub fn rebalances_on_the_consumer_protocol(library: &Library) {
    let Handover { revoked, moved } = rebalance(library, json!({"server_assigned": true}));
    assert_eq!(revoked, moved, "the first member gives up only what moves");
}

/// A rolling change of `group.protocol`, and its undoing.
pub fn changes_protocol_and_back_while_it_reads(library: &Library) {
    let broker = any_broker();
    let mut feed = Feed::new(&broker, library);
    let mut member = feed.stage.start("consume", json!({"cooperative": true}));
    feed.round([&mut member]);
    for (options, kind) in [(json!({"server_assigned": true}), "consumer"), (json!({}), "classic")]
    {
        let mut next = feed.stage.start("consume", options);
        feed.round([&mut member, &mut next]);
        assert_eq!(feed.stage.group_type(), "consumer");
        std::mem::replace(&mut member, next).finish();
        feed.round([&mut member]);
        assert_eq!(feed.stage.group_type(), kind);
    }
    member.finish();
}

struct Handover {
    revoked: BTreeSet<i32>,
    moved: BTreeSet<i32>,
}

/// A second member joins, takes half of the partitions, and leaves again.
fn rebalance(library: &Library, options: Value) -> Handover {
    let broker = any_broker();
    let mut feed = Feed::new(&broker, library);
    let mut first = feed.stage.start("consume", options.clone());
    feed.round([&mut first]);

    let mut second = feed.stage.start("consume", options);
    let [_, moved] = feed.round([&mut first, &mut second]);
    let revoked = first.take_revoked();

    second.finish();
    feed.round([&mut first]);
    first.finish();
    Handover { revoked, moved }
}

pub fn restarts_static_members_without_a_rebalance(library: &Library) {
    let broker = any_broker();
    let mut feed = Feed::new(&broker, library);
    let mut leader = feed.start_static("leader");
    feed.round([&mut leader]);
    let mut follower = feed.start_static("follower");
    let shares = feed.round([&mut leader, &mut follower]);
    assert_eq!(leader.take_revoked(), (0..PARTITIONS).collect(), "a rebalance shows like this");

    follower.finish();
    let mut follower = feed.start_static("follower");
    assert_eq!(feed.round([&mut leader, &mut follower]), shares);
    assert_eq!(leader.take_revoked(), BTreeSet::new());

    leader.finish();
    let mut leader = feed.start_static("leader");
    assert_eq!(feed.round([&mut leader, &mut follower]), shares);
    assert_eq!(follower.take_revoked(), BTreeSet::new());
}

/// A member that loses its coordinator before it commits reads those records again, as it does
/// with Kafka. What it had committed before the restart must not come back.
pub fn keeps_consuming_through_a_restart(library: &Library) {
    let mut broker = own_broker();
    let mut feed = Feed::new(&broker, library);
    let mut member = feed.stage.start("consume", json!({}));
    feed.round([&mut member]);
    broker.restart();

    let sent = feed.write();
    let mut seen = Vec::new();
    while seen.len() < sent.len() {
        let record = member.receive(1).remove(0);
        assert!(sent.contains(&record), "{record:?} is not new");
        if !seen.contains(&record) {
            seen.push(record);
        }
    }
    assert_same(seen, &sent);
    feed.stage.wait_for_commit(&sent);
}

/// Writes to a group's topic in rounds.
struct Feed<'a> {
    stage: Stage<'a>,
    end: i64,
}

impl<'a> Feed<'a> {
    fn new(broker: &Server, library: &'a Library) -> Self {
        let stage = Stage::new(broker, library);
        stage.create_topic(PARTITIONS, &[]);
        Self { stage, end: 0 }
    }

    fn start_static(&self, instance: &str) -> Driver {
        self.stage.start("consume", json!({"instance": instance}))
    }

    /// Adds ten records to each partition.
    fn write(&mut self) -> Vec<Record> {
        let sent = records(Record::plain, 0..PARTITIONS, self.end..self.end + 10);
        self.end += 10;
        self.stage.append(Codec::None, &sent);
        sent
    }

    /// Once `members` share the topic evenly, writes to every partition and expects them to read
    /// and commit each new record once. Returns the partitions that each of them read.
    #[track_caller]
    fn round<const N: usize>(&mut self, members: [&mut Driver; N]) -> [BTreeSet<i32>; N] {
        self.stage.wait_for_balance(N, PARTITIONS as usize / N);
        let sent = self.write();
        let read = members.map(|member| member.receive(sent.len() / N));
        assert_same(read.concat(), &sent);
        self.stage.wait_for_commit(&sent);
        read.map(|records| records.iter().map(|record| record.partition).collect())
    }
}
