//! Committing, fetching and deleting a group's offsets.

use bytes::{BufMut, BytesMut};
use kafka_protocol::messages::ApiKey::{OffsetCommit, OffsetDelete, OffsetFetch};
use kafka_protocol::messages::{ConsumerProtocolSubscription, OffsetFetchRequest};
use kafka_protocol::protocol::Encodable;
use millrace_harness::{text, wait_for};

use crate::differential::build::{
    Place, changed, commit, committed, delete_groups, delete_offsets, delete_topics,
};
use crate::differential::member::{Member, describe};
use crate::differential::probe::Probe;
use crate::differential::run::Case;

pub const CASES: &[Case] = &[
    Case::written("commit offsets", &[OffsetCommit], committing),
    Case::written("fetch committed", &[OffsetFetch], fetching),
    Case::written("delete offsets", &[OffsetDelete], deleting),
    Case::alone("nameless group", nameless),
];

/// Writes down what `group` has committed at `places`, or with `None` anywhere.
pub fn read(p: &mut Probe, label: &str, group: &str, places: Option<&[Place]>) {
    let version = p.version::<OffsetFetchRequest>();
    if places.is_some() || version >= 2 {
        p.ask(label, &committed(version, group, places));
    }
}

fn committing(p: &mut Probe) {
    let (topic, missing, group) = (p.topic("t", 2, &[]), p.missing_topic(), p.name("g"));
    p.ask("only a missing topic", &commit(&group, &[(&missing, 0, 1)]));
    p.ask("no topics", &commit(&group, &[]));
    describe(p, "nothing committed", &group);

    let at = |offset| commit(&group, &[(&topic, 0, offset)]);
    let noted = |offset, note: Option<&str>| {
        changed(at(offset), |it| it.topics[0].partitions[0].committed_metadata = note.map(text))
    };
    let requests = [
        ("past the end", at(100)),
        ("backwards", at(5)),
        ("negative", at(-7)),
        (
            "with a leader epoch",
            changed(at(6), |it| it.topics[0].partitions[0].committed_leader_epoch = 3),
        ),
        ("with a note", noted(7, Some("note"))),
        ("with a null note", noted(8, None)),
        ("with the longest note", noted(9, Some(&"é".repeat(4096)))),
        ("with too long a note", noted(10, Some(&"x".repeat(4097)))),
        ("with a retention time", at(11).with_retention_time_ms(86_400_000)),
        ("with a generation", at(12).with_generation_id_or_member_epoch(0)),
        ("with a member id", at(13).with_member_id(text("stranger"))),
        ("with an instance id", at(14).with_group_instance_id(Some(text("stranger")))),
        ("a partition twice", commit(&group, &[(&topic, 0, 16), (&topic, 0, 15)])),
        (
            "good and bad",
            commit(&group, &[(&topic, 1, 1), (&topic, 2, 1), (&topic, -1, 1), (&missing, 0, 1)]),
        ),
        (
            "a topic twice",
            changed(at(17), |it| it.topics.extend(commit(&group, &[(&topic, 1, 18)]).topics)),
        ),
    ];
    for (what, request) in requests {
        p.ask(what, &request);
        read(p, &format!("after {what}"), &group, None);
    }
}

/// Old consumers that assign their own partitions commit to the group with the empty name.
fn nameless(p: &mut Probe) {
    let topic = p.topic("t", 1, &[]);
    describe(p, "at first", "");
    p.ask("commit", &commit("", &[(&topic, 0, 1)]));
    read(p, "read back", "", None);
    describe(p, "with offsets", "");
    p.ask("delete", &delete_groups(&[""]));
    read(p, "afterwards", "", None);
}

fn fetching(p: &mut Probe) {
    let version = p.version::<OffsetFetchRequest>();
    let (topic, doomed, missing) =
        (p.topic("t", 2, &[]), p.topic("doomed", 1, &[]), p.missing_topic());
    let (group, unknown) = (p.name("g"), p.name("unknown"));
    p.call(&changed(commit(&group, &[(&topic, 0, 5), (&doomed, 0, 6)]), |it| {
        it.topics[0].partitions[0].committed_leader_epoch = 2;
    }));
    let places =
        [(&topic, 0, 0), (&topic, 1, 0), (&topic, 2, 0), (&topic, -1, 0), (&missing, 0, 0)];
    for (what, group) in [("known", &group), ("unknown", &unknown)] {
        read(p, &format!("{what} group, some"), group, Some(&places));
        read(p, &format!("{what} group, all"), group, None);
        read(p, &format!("{what} group, none"), group, Some(&[]));
    }
    read(p, "a partition twice", &group, Some(&[(&topic, 0, 0), (&topic, 0, 0)]));
    let one = || committed(version, &group, Some(&places[..1]));
    p.ask("stable only", &one().with_require_stable(true));
    if version >= 8 {
        p.ask(
            "two groups",
            &changed(one(), |it| it.groups.extend(committed(version, &unknown, None).groups)),
        );
        p.ask("a group twice", &changed(one(), |it| it.groups.extend(one().groups)));
        p.ask("no groups", &one().with_groups(Vec::new()));
        p.ask(
            "as a stranger",
            &changed(one(), |it| it.groups[0].member_id = Some(text("stranger"))),
        );
    }

    p.call(&delete_topics(6, &[&doomed.name]));
    wait_for(|| p.client.call(7, &committed(7, &group, None)).topics.len() == 1);
    let reborn = p.topic("doomed", 1, &[]);
    read(p, "offsets go with their topic", &group, Some(&[(&reborn, 0, 0)]));
    p.call(&delete_groups(&[&group]));
    read(p, "offsets go with their group", &group, Some(&places[..1]));
}

fn deleting(p: &mut Probe) {
    let (topic, other, missing) = (p.topic("t", 2, &[]), p.topic("u", 1, &[]), p.missing_topic());
    let both = [(&topic, 0, 1), (&other, 0, 2)];
    p.ask("unknown group", &delete_offsets(&p.name("unknown"), &both));
    p.ask("no group name", &delete_offsets("", &both));

    let simple = p.name("simple");
    p.call(&commit(&simple, &both));
    p.ask(
        "good and bad",
        &delete_offsets(
            &simple,
            &[(&topic, 0, 0), (&topic, 1, 0), (&topic, 2, 0), (&missing, 0, 0)],
        ),
    );
    p.ask("no topics", &delete_offsets(&simple, &[]));
    read(p, "what is left", &simple, None);

    let mut subscription = BytesMut::new();
    subscription.put_i16(0);
    ConsumerProtocolSubscription::default()
        .with_topics(vec![text(&topic.name)])
        .encode(&mut subscription, 0)
        .unwrap();
    let consumer = |group: &str| Member { protocol_type: "consumer", ..Member::of(group) };
    let members = [
        (
            "subscribed",
            Member { metadata: subscription.freeze(), ..consumer(&p.name("subscribed")) },
        ),
        ("not a consumer", Member::of(&p.name("other"))),
    ];
    for (what, member) in members {
        let member = member.found(p);
        p.call(&member.commit(&both));
        p.ask(what, &delete_offsets(&member.group, &both));
        read(p, &format!("{what}: what is left"), &member.group, None);
        p.call(&member.leave(p));
        p.ask(&format!("{what}: once it has left"), &delete_offsets(&member.group, &both));
    }
}
