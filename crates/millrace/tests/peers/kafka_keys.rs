//! Accounts for every key that Apache Kafka itself lists.

use std::collections::BTreeMap;

use millrace_harness::{Program, java_app};
use millrace_settings::{Notice, Settings, ThrottleSide, check_topic_overrides};

#[derive(Debug, PartialEq)]
enum Fate {
    /// It reaches the code that acts on it.
    Works,
    RefusedByName,
    /// The settings page says so.
    NoEffect,
}

/// Each topic key with a value that is not its default, after what that needs in order to count.
const TOPIC_KEYS: &[(Fate, &[&str])] = &[
    (
        Fate::Works,
        &[
            "cleanup.policy=compact",
            "compression.type=gzip",
            "compression.type=gzip compression.gzip.level=1",
            "compression.type=zstd compression.zstd.level=9",
            "delete.retention.ms=1",
            "durability=buffered flush.messages=1",
            "durability=buffered flush.ms=1",
            "follower.replication.throttled.replicas=0:1",
            "leader.replication.throttled.replicas=*",
            "max.compaction.lag.ms=1",
            "max.decompressed.message.bytes=1",
            "max.message.bytes=1",
            "message.timestamp.after.max.ms=1",
            "message.timestamp.before.max.ms=1",
            "message.timestamp.type=LogAppendTime",
            "min.cleanable.dirty.ratio=0.1",
            "min.compaction.lag.ms=1",
            "min.insync.replicas=2",
            "remote.storage.enable=true",
            "remote.storage.enable=true local.retention.bytes=1",
            "remote.storage.enable=true local.retention.ms=1",
            "remote.storage.enable=true remote.log.copy.disable=true",
            "retention.bytes=1",
            "retention.ms=1",
            "segment.bytes=1048576",
            "segment.ms=1",
            "unclean.leader.election.enable=true",
        ],
    ),
    (
        Fate::RefusedByName,
        &[
            "compression.type=lz4 compression.lz4.level=17",
            "errors.deadletterqueue.group.enable=true",
            "internal.segment.bytes=1000",
            "remote.storage.enable=true remote.copy.lag.bytes=1",
            "remote.storage.enable=true remote.copy.lag.ms=1",
        ],
    ),
    (
        Fate::NoEffect,
        &[
            // These tune how Kafka keeps its files.
            "file.delete.delay.ms=1",
            "index.interval.bytes=1",
            "preallocate=true",
            "segment.index.bytes=1024",
            "segment.jitter.ms=1",
            // A cloud topic stays one.
            "remote.log.delete.on.disable=true",
        ],
    ),
];

fn kafkas_keys(kind: &str) -> Vec<String> {
    let lines = Program::start(java_app("tools", "Keys")).finish();
    lines.iter().filter_map(|line| Some(line.strip_prefix(kind)?.trim().to_owned())).collect()
}

/// The key that `row` is about, and what becomes of it.
fn fate_of(row: &str) -> (&str, Option<Fate>) {
    let pairs: Vec<_> = row.split(' ').filter_map(|pair| pair.split_once('=')).collect();
    let key = pairs[pairs.len() - 1].0;
    let with: BTreeMap<_, _> =
        pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect();
    if let Err(error) = check_topic_overrides(&with) {
        return (key, error.to_string().contains(key).then_some(Fate::RefusedByName));
    }
    let (settings, _) = Settings::load::<&str, &str>([]).expect("the defaults");
    let mut without = with.clone();
    without.remove(key);
    let sides = [ThrottleSide::Leader, ThrottleSide::Follower];
    let effect = |set| (settings.topic_config(set), sides.map(|side| side.replicas(set)));
    // The controller reads this one by itself.
    let works = effect(&with) != effect(&without) || key == "unclean.leader.election.enable";
    let is_owned_up_to = settings
        .describe_topic(&with)
        .iter()
        .any(|it| it.name == key && it.documentation.starts_with("No effect"));
    (key, (works != is_owned_up_to).then_some(if works { Fate::Works } else { Fate::NoEffect }))
}

#[test]
fn each_topic_key_works_is_refused_by_name_or_only_tunes_kafka() {
    let mut audited = Vec::new();
    for (expected, rows) in TOPIC_KEYS {
        for (key, fate) in rows.iter().copied().map(fate_of) {
            assert_eq!(fate.as_ref(), Some(expected), "{key}");
            audited.push(key);
        }
    }
    let mut listed = kafkas_keys("topic");
    listed.sort();
    audited.sort_unstable();
    assert_eq!(audited, listed);
}

#[test]
fn a_file_that_spells_out_all_of_kafkas_defaults_loads_with_no_unknown_key() {
    let defaults = kafkas_keys("broker");
    assert!(defaults.len() > 200, "{defaults:?}");
    let pairs = defaults.iter().filter_map(|line| line.split_once('='));
    let (_, notices) = Settings::load(pairs).expect("settings that load");
    let unknown = notices.iter().filter(|notice| matches!(notice, Notice::Unknown { .. }));
    assert_eq!(unknown.collect::<Vec<_>>(), [] as [&Notice; 0]);
}
