//! Creating, growing and deleting topics.

use kafka_protocol::messages::ApiKey::{CreatePartitions, CreateTopics, DeleteTopics};
use kafka_protocol::messages::create_partitions_request::CreatePartitionsAssignment;
use kafka_protocol::messages::create_topics_request::{CreatableReplicaAssignment, CreatableTopic};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::{BrokerId, CreateTopicsResponse, DeleteTopicsRequest};
use millrace_harness::requests::{creatable, metadata, produce};
use millrace_harness::text;
use uuid::Uuid;

use crate::differential::batches::plain;
use crate::differential::build::{
    changed, create_topics, delete_records, delete_topics, fetch, find_coordinator, grow,
};
use crate::differential::probe::Probe;
use crate::differential::run::Case;

pub const CASES: &[Case] = &[
    Case::written("create topics", &[CreateTopics], creating),
    Case::written("topic names", &[CreateTopics], names),
    Case::written("create partitions", &[CreatePartitions], growing),
    Case::written("delete topics", &[DeleteTopics], deleting),
    Case::written("internal topics", &[], internal),
];

/// Partitions, each with the nodes that are to hold it.
type Placement = &'static [(i32, &'static [i32])];

fn describe(p: &mut Probe, label: &str, names: &[&str]) {
    p.ask(label, &metadata(names).with_allow_auto_topic_creation(false));
}

fn nodes(ids: &[i32]) -> Vec<BrokerId> {
    ids.iter().copied().map(BrokerId).collect()
}

/// One answer with all of a topic's configs is enough.
fn without_configs(_: &Probe, response: &mut CreateTopicsResponse) {
    response.topics.iter_mut().flat_map(|topic| &mut topic.configs).for_each(Vec::clear);
}

fn create(p: &mut Probe, label: &str, topic: CreatableTopic) {
    p.ask_with(label, &create_topics([topic]), without_configs);
}

fn creating(p: &mut Probe) {
    let name = p.name("t");
    let overrides = [("retention.ms", "604800000"), ("cleanup.policy", "compact")];
    p.ask(
        "validate only",
        &create_topics([creatable(&name, 2, &overrides)]).with_validate_only(true),
    );
    describe(p, "not created", &[&name]);
    p.ask("with configs", &create_topics([creatable(&name, 2, &overrides)]));
    describe(p, "created", &[&name]);
    create(p, "again", creatable(&name, 2, &[]));
    p.ask(
        "again, validate only",
        &create_topics([creatable(&name, 0, &[])]).with_validate_only(true),
    );
    p.ask("no topics", &create_topics([]));
    let (twice, once) = (creatable(&p.name("twice"), 1, &[]), creatable(&p.name("once"), 1, &[]));
    p.ask_with("a name twice", &create_topics([twice.clone(), once, twice]), without_configs);

    for (partitions, replicas) in
        [(-1, -1), (0, 1), (-2, 1), (1, 0), (1, -2), (1, 2), (0, 0), (1_000_000, 1)]
    {
        let topic = creatable(&p.name(&format!("p{partitions}r{replicas}")), partitions, &[]);
        create(
            p,
            &format!("{partitions} partitions, {replicas} replicas"),
            topic.with_replication_factor(replicas),
        );
    }

    let wide = create_topics([creatable(&p.name("wide"), 20_000, &[])]).with_validate_only(true);
    p.ask_with("20,000 partitions", &wide, without_configs);

    let placements: [(&str, i32, i16, Placement); 8] = [
        ("placed", -1, -1, &[(1, &[1]), (0, &[1])]),
        ("placed-and-counted", 1, -1, &[(0, &[1])]),
        ("placed-with-a-factor", -1, 1, &[(0, &[1])]),
        ("placed-on-a-stranger", -1, -1, &[(0, &[2])]),
        ("placed-on-a-node-twice", -1, -1, &[(0, &[1, 1])]),
        ("placed-nowhere", -1, -1, &[(0, &[])]),
        ("placed-twice", -1, -1, &[(0, &[1]), (0, &[1])]),
        ("placed-with-a-gap", -1, -1, &[(0, &[1]), (2, &[1])]),
    ];
    for (what, partitions, replicas, placement) in placements {
        let placement = placement.iter().map(|&(index, ids)| {
            CreatableReplicaAssignment::default()
                .with_partition_index(index)
                .with_broker_ids(nodes(ids))
        });
        let topic = creatable(&p.name(what), partitions, &[]).with_replication_factor(replicas);
        create(p, what, topic.with_assignments(placement.collect()));
    }

    let configured = |p: &Probe, configs| creatable(&p.name("configured"), 1, configs);
    create(p, "an unknown config", configured(p, &[("nonsense", "1")]));
    create(p, "a bad value", configured(p, &[("retention.ms", "soon")]));
    create(
        p,
        "a null value",
        changed(configured(p, &[("retention.ms", "1")]), |it| it.configs[0].value = None),
    );
    create(
        p,
        "a bad value and a bad count",
        configured(p, &[("retention.ms", "soon")]).with_num_partitions(0),
    );
    create(
        p,
        "a config twice",
        configured(p, &[("retention.ms", "soon"), ("retention.ms", "1000000000")]),
    );
}

fn names(p: &mut Probe) {
    let padded = |length: usize| format!("{:x<length$}", p.name(""));
    let names = [
        ("empty", String::new()),
        ("a dot", ".".to_owned()),
        ("two dots", "..".to_owned()),
        ("a space", p.name("a b")),
        ("a slash", p.name("a/b")),
        ("an accent", p.name("é")),
        ("every kind of character", p.name("aZ0-_.")),
        ("one that collides in metrics", p.name("aZ0-._")),
        ("another case", p.name("Az0-_.")),
        ("the longest", padded(249)),
        ("too long", padded(250)),
        ("the metadata log's", "__cluster_metadata".to_owned()),
    ];
    for (what, name) in names {
        create(p, what, creatable(&name, 1, &[]));
    }
}

fn growing(p: &mut Probe) {
    let (topic, other, missing) = (p.topic("t", 2, &[]), p.topic("u", 1, &[]), p.missing_topic());
    p.ask("validate only", &grow(&[(&topic, 5)]).with_validate_only(true));
    for count in [-1, 0, 1, 2, 3, 1_000_000] {
        p.ask(&format!("to {count}"), &grow(&[(&topic, count)]));
    }
    p.ask("missing", &grow(&[(&missing, 2)]));
    p.ask("no topics", &grow(&[]));
    p.ask("a topic twice", &grow(&[(&topic, 4), (&other, 2), (&topic, 5)]));
    let placements: [(&str, &[&[i32]]); 6] = [
        ("no placements", &[]),
        ("too many placements", &[&[1], &[1]]),
        ("placed on a stranger", &[&[2]]),
        ("placed on a node twice", &[&[1, 1]]),
        ("placed nowhere", &[&[]]),
        ("placed", &[&[1]]),
    ];
    for (what, placement) in placements {
        let placement = placement
            .iter()
            .map(|ids| CreatePartitionsAssignment::default().with_broker_ids(nodes(ids)));
        p.ask(
            what,
            &changed(grow(&[(&topic, 4)]), |it| {
                it.topics[0].assignments = Some(placement.collect())
            }),
        );
    }
    describe(p, "grown", &[&topic.name, &other.name]);
    p.ask("produce to a new partition", &produce(&topic, 3, plain(1)));
}

fn deleting(p: &mut Probe) {
    let version = p.version::<DeleteTopicsRequest>();
    let (topic, other, missing) = (p.topic("t", 1, &[]), p.topic("u", 1, &[]), p.missing_topic());
    p.client.offer(&topic, 0, plain(3));
    p.ask("a topic twice", &delete_topics(version, &[&other.name, &other.name]));
    p.ask("one of each", &delete_topics(version, &[&topic.name, &missing.name, "a b", ""]));
    p.ask("again", &delete_topics(version, &[&topic.name]));
    p.ask("no topics", &delete_topics(version, &[]));
    describe(p, "deleted", &[&topic.name, &other.name]);
    p.ask("produce to it", &produce(&topic, 0, plain(1)));

    let reborn = p.topic("t", 1, &[]);
    p.fetch("its successor is empty", &fetch(&[(&reborn, 0, 0)]));
    p.fetch("fetch by the old id", &fetch(&[(&topic, 0, 0)]));
    p.ask("produce by the old id", &produce(&topic, 0, plain(1)));

    if version >= 6 {
        let entry = |id, name: Option<&str>| {
            DeleteTopicState::default().with_topic_id(id).with_name(name.map(text))
        };
        let lists = [
            ("by an old id", vec![entry(topic.id, None)]),
            ("by neither", vec![entry(Uuid::nil(), None)]),
            ("by both at once", vec![entry(other.id, Some(&other.name))]),
            ("by id twice", vec![entry(other.id, None), entry(other.id, None)]),
            (
                "by id and by name",
                vec![entry(other.id, None), entry(Uuid::nil(), Some(&other.name))],
            ),
            ("by id", vec![entry(other.id, None)]),
        ];
        for (what, list) in lists {
            p.ask(what, &delete_topics(version, &[]).with_topics(list));
        }
    }
}

fn internal(p: &mut Probe) {
    let name = "__consumer_offsets";
    p.client.call(3, &find_coordinator(3, 0, &["g"]));
    let topic = p.client.find_topic(name).expect("the topic of the groups");
    p.ask_with("described", &metadata(&[name]), |_, response| {
        // Its leader epoch tells how a broker counts restarts.
        response.topics[0].partitions.iter_mut().for_each(|partition| partition.leader_epoch = 0);
    });
    p.ask("produce", &produce(&topic, 0, plain(1)));
    p.ask("delete records", &delete_records(&[(&topic, 0, 0)]));
    p.ask("grow", &grow(&[(&topic, 2)]).with_validate_only(true));
    p.ask("create", &create_topics([creatable(name, 1, &[])]));
}
