use std::collections::BTreeMap;

use millrace_settings::{Compression, Durability, Source, TopicConfig, check_topic_overrides};

use crate::load;

/// From `KEY=VALUE` pairs with spaces between them.
pub fn overrides(pairs: &str) -> BTreeMap<String, String> {
    let pairs = pairs.split_whitespace().filter_map(|pair| pair.split_once('='));
    pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

#[track_caller]
fn config(node: &str, topic: &str) -> TopicConfig {
    check_topic_overrides(&overrides(topic)).expect("valid overrides");
    load(node).topic_config(&overrides(topic))
}

#[test]
fn a_topic_is_durable_and_keeps_a_week_by_default() {
    let config = config("", "");
    assert_eq!(config, TopicConfig::default());
    assert_eq!((config.durability, config.compression), (Durability::Fsync, Compression::Producer));
    assert_eq!((config.retention_ms, config.retention_bytes), (Some(7 * 24 * 3_600_000), None));
    assert!(config.delete && !config.compact);
}

#[test]
fn the_finest_unit_of_retention_wins_and_the_topic_wins_over_all() {
    assert_eq!(config("log.retention.hours=2", "").retention_ms, Some(7_200_000));
    assert_eq!(
        config("log.retention.hours=2\nlog.retention.minutes=1", "").retention_ms,
        Some(60_000)
    );
    assert_eq!(config("log.retention.minutes=1\nlog.retention.ms=5", "").retention_ms, Some(5));
    assert_eq!(config("log.retention.ms=5", "retention.ms=9").retention_ms, Some(9));
    assert_eq!(config("log.retention.hours=-1", "").retention_ms, None);
}

#[test]
fn a_topic_that_asks_for_flushes_is_synced_even_when_buffered() {
    assert_eq!(config("", "durability=buffered").durability, Durability::Buffered);
    assert_eq!(config("", "durability=buffered flush.messages=1000").durability, Durability::Fsync);
    assert_eq!(
        config("log.flush.interval.ms=1000", "durability=buffered").durability,
        Durability::Fsync
    );
    assert_eq!(config("log.durability=buffered", "flush.ms=0").durability, Durability::Fsync);
}

#[test]
fn a_cleanup_policy_holds_both_words_one_or_none() {
    for (policy, expected) in
        [("delete,compact", (true, true)), ("compact", (true, false)), ("", (false, false))]
    {
        let config = config("", &format!("cleanup.policy={policy}"));
        assert_eq!((config.compact, config.delete), expected);
    }
}

#[test]
fn bad_values_and_missing_features_are_refused_by_name() {
    for pairs in [
        "retention.ms=-2",
        "retention.ms=1d",
        "segment.bytes=1024",
        "compression.type=GZIP",
        "compression.gzip.level=0",
        "cleanup.policy=compact,",
        "min.cleanable.dirty.ratio=NaN",
        "min.compaction.lag.ms=2 max.compaction.lag.ms=1",
        "leader.replication.throttled.replicas=all",
        "retention.sm=1",
        "cleanup.policy=compact storage.engine=cloud",
        "remote.storage.enable=true storage.engine=local",
        "remote.copy.lag.ms=1000 storage.engine=cloud",
        "remote.copy.lag.bytes=1000 storage.engine=cloud",
        "message.order=normal cleanup.policy=delete,compact",
        "partitioning=range cleanup.policy=compact",
        "partitioning=range message.order=normal",
        "range.merge.bytes.per.second=5 range.split.bytes.per.second=5 partitioning=range",
        "range.lanes=4",
    ] {
        let message = check_topic_overrides(&overrides(pairs)).expect_err(pairs).to_string();
        assert!(message.contains(pairs.split_once('=').unwrap().0), "{message}");
    }
}

#[test]
fn a_dead_letter_topic_is_refused_for_what_it_asks() {
    let refusal = check_topic_overrides(&overrides("errors.deadletterqueue.group.enable=true"));
    let message = refusal.unwrap_err().to_string();
    assert!(message.contains("asks for dead-letter queues"), "{message}");
}

#[test]
fn the_topics_of_streams_connect_and_debezium_are_accepted() {
    let windowed = config(
        "",
        "cleanup.policy=compact,delete retention.ms=86460000 message.timestamp.type=CreateTime",
    );
    assert!(windowed.compact && windowed.delete);
    let repartition = config("", "cleanup.policy=delete segment.bytes=52428800 retention.ms=-1");
    assert_eq!((repartition.segment_bytes, repartition.retention_ms), (50 << 20, None));
    assert_eq!(
        config("", "cleanup.policy=compact min.compaction.lag.ms=86400000").min_compaction_lag_ms,
        86_400_000
    );
    let history = config("", "retention.ms=9223372036854775807 retention.bytes=-1");
    assert_eq!((history.retention_ms, history.retention_bytes), (Some(i64::MAX), None));
}

#[test]
fn an_error_repeats_only_the_start_of_a_huge_input() {
    let huge = "é".repeat(100_000);
    for pair in [format!("{huge}=1"), format!("retention.ms={huge}"), format!("range.{huge}=1")] {
        assert!(check_topic_overrides(&overrides(&pair)).unwrap_err().to_string().len() < 500);
    }
}

#[test]
fn what_is_described_can_be_set_again_and_changes_nothing() {
    let settings = load("");
    let described = settings.describe_topic(&BTreeMap::new()).into_iter();
    let all = described.map(|key| (key.name.to_owned(), key.value.unwrap_or_default())).collect();
    assert_eq!(check_topic_overrides(&all), Ok(()));
    assert_eq!(settings.topic_config(&all), TopicConfig::default());
    assert!(settings.describe_topic(&all).iter().all(|key| key.source == Source::Topic));
}

#[test]
fn synonyms_run_from_the_topic_through_the_node_to_the_default() {
    let described =
        load("message.max.bytes=2000").describe_topic(&overrides("max.message.bytes=3000"));
    let key = described.iter().find(|key| key.name == "max.message.bytes").unwrap();
    let synonyms: Vec<_> =
        key.synonyms.iter().map(|it| (it.name, it.value.as_deref().unwrap(), it.source)).collect();
    let expected = [
        ("max.message.bytes", "3000", Source::Topic),
        ("message.max.bytes", "2000", Source::Node),
        ("message.max.bytes", "1048588", Source::Default),
    ];
    assert_eq!(synonyms, expected);
    assert_eq!(described.iter().filter(|key| key.source == Source::Topic).count(), 1);
}
