//! Share groups: their members, and their offsets.

use kafka_protocol::messages::ApiKey::{
    AlterShareGroupOffsets, DeleteShareGroupOffsets, DescribeShareGroupOffsets, ShareGroupDescribe,
    ShareGroupHeartbeat,
};
use kafka_protocol::messages::alter_share_group_offsets_request::{
    AlterShareGroupOffsetsRequestPartition, AlterShareGroupOffsetsRequestTopic,
};
use kafka_protocol::messages::delete_share_group_offsets_request::DeleteShareGroupOffsetsRequestTopic;
use kafka_protocol::messages::describe_share_group_offsets_request::{
    DescribeShareGroupOffsetsRequestGroup, DescribeShareGroupOffsetsRequestTopic,
};
use kafka_protocol::messages::{
    AlterShareGroupOffsetsRequest, DeleteShareGroupOffsetsRequest,
    DescribeShareGroupOffsetsRequest, ListGroupsRequest, ShareGroupDescribeRequest,
};
use millrace_harness::{Sharer, Topic, text};

use super::share::{ACCEPT, EARLIEST, member, poll, produce, say};
use crate::differential::build::{Place, commit, delete_groups, texts};
use crate::differential::probe::Probe;
use crate::differential::run::Case;

pub const CASES: &[Case] = &[
    Case::written("share members", &[ShareGroupHeartbeat, ShareGroupDescribe], members),
    Case::written(
        "share offsets",
        &[DescribeShareGroupOffsets, AlterShareGroupOffsets, DeleteShareGroupOffsets],
        offsets,
    ),
];

/// Kafka goes through more epochs, since it assigns a partition only after a step of its own.
fn describe(p: &mut Probe, label: &str, groups: &[&str]) {
    let request = ShareGroupDescribeRequest::default().with_group_ids(texts(groups));
    p.ask_with(label, &request.with_include_authorized_operations(true), |_, answer| {
        for group in &mut answer.groups {
            (group.group_epoch, group.assignment_epoch) = (0, 0);
            group.members.iter_mut().for_each(|member| member.member_epoch = 0);
        }
    });
}

fn members(p: &mut Probe) {
    let (topic, classic) = (p.topic("t", 2, &[]), p.name("classic"));
    p.call(&commit(&classic, &[(&topic, 0, 0)]));
    let mut a = member(p, "g", &topic, &[("share.heartbeat.interval.ms", "6000")]);
    let (beat, group) = (a.heartbeat_request(), a.group.clone());
    let join = beat.clone().with_member_epoch(0).with_subscribed_topic_names(Some(texts(&["t"])));
    let refused = [
        ("no member id", join.clone().with_member_id(text(""))),
        ("no group id", join.clone().with_group_id(text(""))),
        ("an empty rack", join.clone().with_rack_id(Some(text("")))),
        ("no subscription", join.clone().with_subscribed_topic_names(None)),
        ("an empty subscription", join.clone().with_subscribed_topic_names(Some(Vec::new()))),
        ("a group of another type", join.with_group_id(text(&classic))),
        ("an unknown group", beat.clone().with_group_id(text(&p.name("unknown")))),
        ("an unknown member", beat.clone().with_member_id(text("stranger"))),
        ("an epoch to come", beat.clone().with_member_epoch(1000)),
        ("a static leave", beat.clone().with_member_epoch(-2)),
    ];
    refused.iter().for_each(|(what, request)| drop(p.ask(what, request)));
    p.ask_with("steady", &beat, |_, answer| answer.member_epoch -= a.member_epoch);
    describe(p, "stable", &[&group, &classic, &p.name("unknown")]);
    let list = ListGroupsRequest::default().with_types_filter(texts(&["share"]));
    p.ask_with("list", &list, |p, answer| answer.groups.retain(|it| p.owns(&it.group_id)));
    p.ask("commit to it", &commit(&group, &[(&topic, 0, 0)]));
    p.ask("delete with a member", &delete_groups(&[&group]));
    a.member_epoch = -1;
    p.ask("leave", &a.heartbeat_request());
    describe(p, "empty", &[&group]);
    p.ask("delete", &delete_groups(&[&group]));
    describe(p, "deleted", &[&group]);
}

fn read(p: &mut Probe, label: &str, group: &str, topics: Option<&[&Topic]>) {
    let topic = |topic: &&Topic| {
        DescribeShareGroupOffsetsRequestTopic::default()
            .with_topic_name(text(&topic.name))
            .with_partitions(vec![0])
    };
    let group = DescribeShareGroupOffsetsRequestGroup::default()
        .with_group_id(text(group))
        .with_topics(topics.map(|topics| topics.iter().map(topic).collect()));
    p.ask(label, &DescribeShareGroupOffsetsRequest::default().with_groups(vec![group]));
}

fn alter(p: &mut Probe, label: &str, group: &str, places: &[Place]) {
    let topics = places.iter().map(|&(topic, index, offset)| {
        let partition = AlterShareGroupOffsetsRequestPartition::default()
            .with_partition_index(index)
            .with_start_offset(offset);
        AlterShareGroupOffsetsRequestTopic::default()
            .with_topic_name(text(&topic.name))
            .with_partitions(vec![partition])
    });
    let request = AlterShareGroupOffsetsRequest::default().with_group_id(text(group));
    p.ask(label, &request.with_topics(topics.collect()));
}

fn delete(p: &mut Probe, label: &str, group: &str, topic: &Topic) {
    let topic = DeleteShareGroupOffsetsRequestTopic::default().with_topic_name(text(&topic.name));
    let request = DeleteShareGroupOffsetsRequest::default().with_group_id(text(group));
    p.ask(label, &request.with_topics(vec![topic]));
}

fn offsets(p: &mut Probe) {
    let (topic, unread, missing) = (p.topic("t", 1, &[]), p.topic("u", 1, &[]), p.missing_topic());
    let (unknown, classic) = (p.name("unknown"), p.name("classic"));
    p.call(&commit(&classic, &[(&topic, 0, 0)]));
    let mut a = member(p, "g", &topic, &[EARLIEST]);
    let group = a.group.clone();
    produce(p, &topic, &[10]);
    poll(p, "fetch", &mut a);
    say(p, "accept some", &mut a, &[(0, 1, ACCEPT)]);
    say(p, "accept others", &mut a, &[(5, 7, ACCEPT)]);
    read(p, "all", &group, None);
    read(p, "by name", &group, Some(&[&topic, &unread, &missing]));
    alter(p, "alter with a member", &group, &[(&topic, 0, 1)]);
    delete(p, "delete with a member", &group, &topic);
    for (what, other) in [("unknown", &unknown[..]), ("classic", &classic), ("nameless", "")] {
        read(p, &format!("all of an {what} group"), other, None);
        delete(p, &format!("delete of an {what} group"), other, &topic);
        alter(p, &format!("alter an {what} group"), other, &[(&topic, 0, 3)]);
    }
    read(p, "altering created it", &unknown, Some(&[&topic]));

    a.session_epoch = -1;
    say(p, "close", &mut a, &[(2, 4, ACCEPT), (8, 9, ACCEPT)]);
    a.leave();
    alter(p, "alter", &group, &[(&topic, 0, 6), (&missing, 0, 1), (&unread, 5, 1)]);
    read(p, "altered", &group, Some(&[&topic]));
    let mut b = Sharer::new(p.connect(), &unknown, "second", &topic).joined();
    poll(p, "from an altered start", &mut b);
    delete(p, "delete an unread topic", &group, &unread);
    delete(p, "delete a missing topic", &group, &missing);
    delete(p, "delete", &group, &topic);
    read(p, "deleted", &group, None);
}
