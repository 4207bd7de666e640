//! Consumer groups (KIP-848), and classic members in them.
//!
//! Which partitions an assignor picks is its own affair, so answers are compared by how many they give.

use kafka_protocol::messages::ApiKey::{ConsumerGroupDescribe, ConsumerGroupHeartbeat};
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::*;
use millrace_harness::{Topic, text};

use crate::differential::build::{self, changed, texts};
use crate::differential::member::{self, Member};
use crate::differential::probe::Probe;
use crate::differential::run::Case;

const APIS: &[ApiKey] = &[ConsumerGroupHeartbeat, ConsumerGroupDescribe];

pub const CASES: &[Case] = &[
    Case::written("consumer group", APIS, handover),
    Case::written("consumer group refusals", APIS, refusals),
    Case::written("consumer group, static", &[], static_members),
    Case::written("consumer group, migrating", &[], migration),
];

/// What a member sends when it says everything.
#[derive(Clone)]
struct Consumer(ConsumerGroupHeartbeatRequest);

impl Consumer {
    fn new(group: &str, id: &str, topic: &Topic) -> Self {
        let request = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(text(group))
            .with_member_id(text(id))
            .with_rebalance_timeout_ms(1_000_000)
            .with_subscribed_topic_names(Some(texts(&[&topic.name])))
            .with_topic_partitions(Some(Vec::new()));
        Self(request)
    }

    /// Sends a heartbeat, and obeys the answer.
    fn beat(&mut self, p: &mut Probe, label: &str) {
        let answer = send(p, label, &self.0);
        self.0.member_epoch = answer.member_epoch;
        if let Some(assignment) = answer.assignment {
            let owned = assignment.topic_partitions.into_iter().map(|it| {
                TopicPartitions::default().with_topic_id(it.topic_id).with_partitions(it.partitions)
            });
            self.0.topic_partitions = Some(owned.collect());
        }
    }

    fn try_with(
        &self,
        p: &mut Probe,
        label: &str,
        change: impl FnOnce(&mut ConsumerGroupHeartbeatRequest),
    ) {
        send(p, label, &changed(self.0.clone(), change));
    }

    /// Commits on the first partition that it owns, and fetches offsets, in an epoch off by `off`.
    fn use_offsets(&self, p: &mut Probe, label: &str, topic: &Topic, off: i32) {
        let (id, epoch) = (self.0.member_id.clone(), self.0.member_epoch + off);
        let owned = self.0.topic_partitions.iter().flatten().flat_map(|it| &it.partitions);
        let commit =
            build::commit(&self.0.group_id, &[(topic, owned.min().map_or(0, |it| *it), 1)])
                .with_member_id(id.clone())
                .with_generation_id_or_member_epoch(epoch);
        let committed = p.call(&commit).topics[0].partitions[0].error_code;
        let mut fetch = build::committed(10, &self.0.group_id, None);
        (fetch.groups[0].member_id, fetch.groups[0].member_epoch) = (Some(id), epoch);
        let fetched = p.call(&fetch).groups[0].error_code;
        p.note(&format!("{label}: commit and fetch"), &(committed, fetched));
    }
}

fn send(
    p: &mut Probe,
    label: &str,
    request: &ConsumerGroupHeartbeatRequest,
) -> ConsumerGroupHeartbeatResponse {
    let mut whole = ConsumerGroupHeartbeatResponse::default();
    p.ask_with(label, request, |_, answer| {
        whole = answer.clone();
        let topics = answer.assignment.iter_mut().flat_map(|it| &mut it.topic_partitions);
        topics.for_each(|topic| topic.partitions.fill(0));
    });
    whole
}

fn describe(p: &mut Probe, label: &str, group: &str) {
    p.ask_with(&format!("{label}: listed"), &ListGroupsRequest::default(), |_, answer| {
        answer.groups.retain(|listed| listed.group_id.as_str() == group);
    });
    let request = ConsumerGroupDescribeRequest::default()
        .with_group_ids(texts(&[group]))
        .with_include_authorized_operations(true);
    p.ask_with(&format!("{label}: described"), &request, |_, answer| {
        for member in answer.groups.iter_mut().flat_map(|group| &mut group.members) {
            for assignment in [&mut member.assignment, &mut member.target_assignment] {
                assignment.topic_partitions.iter_mut().for_each(|it| it.partitions.fill(0));
            }
        }
    });
}

fn handover(p: &mut Probe) {
    let (topic, group) = (p.topic("t", 4, &[]), p.name("g"));
    let [mut first, mut second] = ["a", "b"].map(|id| Consumer::new(&group, id, &topic));
    first.0.rack_id = Some(text("rack"));
    describe(p, "no group", &group);
    first.beat(p, "the first joins");
    first.beat(p, "and reports what it was given");
    first.try_with(p, "nothing new", |it| {
        (it.rebalance_timeout_ms, it.subscribed_topic_names, it.topic_partitions) =
            (-1, None, None);
    });
    second.beat(p, "the second joins");
    describe(p, "nothing has moved", &group);
    first.beat(p, "the first is asked to give up half");
    second.beat(p, "the second waits");
    first.try_with(p, "the first gives it up, and the answer is lost", |_| {});
    first.beat(p, "the first asks again");
    second.beat(p, "the second takes it");
    describe(p, "settled", &group);
    member::describe(p, "as a classic group", &group);

    for (off, label) in [(0, "its epoch"), (-1, "the last epoch"), (1, "the next epoch")] {
        first.use_offsets(p, &format!("the first in {label}"), &topic, off);
        second.use_offsets(p, &format!("the second in {label}"), &topic, off);
    }
    first.try_with(p, "an epoch to come", |it| it.member_epoch += 1);
    first.try_with(p, "an unknown member", |it| it.member_id = text("nobody"));
    p.ask("an outsider commits", &build::commit(&group, &[(&topic, 0, 1)]));
    p.ask("delete an offset in use", &build::delete_offsets(&group, &[(&topic, 0, 0)]));
    p.ask("delete the group in use", &build::delete_groups(&[&group]));

    p.call(&build::grow(&[(&topic, 6)]));
    first.beat(p, "the topic has grown");
    second.try_with(p, "the second leaves", |it| it.member_epoch = -1);
    describe(p, "one has left", &group);
    first.beat(p, "the first takes all");
    p.ask("a tool removes it", &Member::of(&group).with_id("a").leave(p));
    describe(p, "empty", &group);
    p.ask("delete the empty group", &build::delete_groups(&[&group]));
    first.beat(p, "the group is gone");
}

fn refusals(p: &mut Probe) {
    let (topic, group) = (p.topic("t", 1, &[]), p.name("g"));
    let consumer = Consumer::new(&group, "a", &topic);
    consumer.try_with(p, "no group id", |it| it.group_id = text(""));
    consumer.try_with(p, "an empty instance id", |it| it.instance_id = Some(text("")));
    consumer.try_with(p, "an empty rack", |it| it.rack_id = Some(text(" ")));
    consumer.try_with(p, "no rebalance timeout", |it| it.rebalance_timeout_ms = -1);
    consumer.try_with(p, "no list of partitions", |it| it.topic_partitions = None);
    consumer.try_with(p, "no subscription", |it| it.subscribed_topic_names = None);
    consumer.try_with(p, "an unknown assignor", |it| it.server_assignor = Some(text("best")));
    consumer.try_with(p, "a bad pattern", |it| it.subscribed_topic_regex = Some(text("(")));
    for epoch in [-3, -2, -1, 1] {
        consumer.try_with(p, &format!("epoch {epoch}"), |it| it.member_epoch = epoch);
    }
    consumer.try_with(p, "no member id", |it| it.member_id = text(""));
    consumer.try_with(p, "no topics", |it| it.subscribed_topic_names = Some(Vec::new()));

    let workers = p.name("workers");
    Member::of(&workers).found(p);
    Consumer::new(&workers, "a", &topic).beat(p, "a group that is not of consumers");
    describe(p, "a classic group", &workers);
}

fn static_members(p: &mut Probe) {
    let (topic, group) = (p.topic("t", 2, &[]), p.name("g"));
    let [mut old, mut new] = ["old", "new"].map(|id| {
        let request = Consumer::new(&group, id, &topic).0.with_instance_id(Some(text("static")));
        Consumer(request.with_server_assignor(Some(text("range"))))
    });
    old.beat(p, "it joins");
    new.try_with(p, "its instance id is taken", |_| {});
    old.try_with(p, "it goes away", |it| it.member_epoch = -2);
    describe(p, "away", &group);
    new.beat(p, "it comes back");
    old.try_with(p, "its past self", |_| {});
    new.try_with(p, "another instance id", |it| it.instance_id = Some(text("other")));
    new.try_with(p, "it leaves for good", |it| it.member_epoch = -1);
    describe(p, "gone", &group);
}

fn migration(p: &mut Probe) {
    let (topic, group) = (p.topic("t", 2, &[]), p.name("g"));
    let name = [&(topic.name.len() as i16).to_be_bytes(), topic.name.as_bytes()].concat();
    let metadata = [&[0, 0, 0, 0, 0, 1], &name[..], &[0xff; 4]].concat().into();
    let mut classic = Member {
        protocol_type: "consumer",
        protocols: vec!["range"],
        metadata,
        ..Member::of(&group)
    };
    classic.join_now(p, "a classic member joins");
    let both = [0, 0, 0, 2, 0, 0, 0, 0, 0, 0, 0, 1, 0xff, 0xff, 0xff, 0xff];
    let mut plan = classic.sync(&[&classic]);
    plan.assignments[0].assignment = [&[0, 0, 0, 0, 0, 1], &name[..], &both].concat().into();
    p.ask("and assigns itself all", &plan);

    let mut new = Consumer::new(&group, "new", &topic);
    new.beat(p, "a new member joins");
    describe(p, "upgraded", &group);
    p.ask("the classic member is told", &classic.heartbeat());
    classic.join_now(p, "it joins again");
    let granted = p.call(&classic.sync(&[]));
    p.note("and gets half", &(granted.error_code, granted.assignment.len()));
    p.ask("and stays", &classic.heartbeat());
    p.ask("in no other generation", &classic.in_generation(1).heartbeat());
    p.ask("a worker joins", &Member::of(&group).join());
    new.beat(p, "the new member gets the rest");
    describe(p, "mixed", &group);

    new.try_with(p, "the new member leaves", |it| it.member_epoch = -1);
    describe(p, "downgraded", &group);
    p.ask("the classic member is told again", &classic.heartbeat());
    classic.join_now(p, "and leads");
}
