//! A topic's effective settings: its overrides, over the node's defaults, over the table's.

use std::collections::BTreeMap;

use crate::error::nearest;
use crate::key::{Case, Key};
use crate::topic_keys::*;
use crate::values::Values;
use crate::{RangeConfig, SettingError, Settings, ValueType, node_keys, range};

/// Keys that ask, with any value but their default, for a feature that is not provided.
const ONLY_DEFAULT: &[(&Key, &str)] = &[(DEAD_LETTER_ENABLE, "dead-letter queues")];

/// Keys that an internal topic does not follow: the node syncs every write to it, and neither checks
/// nor rewrites its own batches. Each may be set to its default, or to a value here that says as much.
const NOT_FOR_INTERNAL: &[(&Key, Option<&str>)] = &[
    (COMPRESSION_TYPE, Some("uncompressed")),
    (DURABILITY, None),
    (MAX_DECOMPRESSED_BYTES, None),
    (MAX_MESSAGE_BYTES, Some("2147483647")),
    (REMOTE_STORAGE_ENABLE, None),
    (STORAGE_ENGINE, None),
    (TIMESTAMP_AFTER_MAX_MS, Some("9223372036854775807")),
    (TIMESTAMP_BEFORE_MAX_MS, None),
    (TIMESTAMP_TYPE, None),
];

/// The key that marks a topic as a copy of another cluster's.
pub const MIRROR_KEY: &str = MIRROR_SOURCE.name;

/// What an `acks=all` answer waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    Fsync,
    Buffered,
}

/// The codec that a topic stores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    /// Whichever the producer chose.
    Producer,
    Uncompressed,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

/// Each field is named after its key, which `docs/settings.md` explains.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TopicConfig {
    /// `cleanup.policy` holds `compact`.
    pub compact: bool,
    /// `cleanup.policy` holds `delete`. Without it, the retention limits do not apply.
    pub delete: bool,
    pub retention_ms: Option<i64>,
    pub retention_bytes: Option<u64>,
    pub segment_bytes: u64,
    pub segment_ms: i64,
    pub delete_retention_ms: i64,
    pub min_compaction_lag_ms: i64,
    pub max_compaction_lag_ms: i64,
    pub min_cleanable_dirty_ratio: f64,
    pub compression: Compression,
    /// The level for that codec, if one was chosen.
    pub compression_level: Option<i32>,
    pub max_message_bytes: usize,
    pub max_decompressed_message_bytes: usize,
    /// `message.timestamp.type` is `LogAppendTime`.
    pub log_append_time: bool,
    pub timestamp_before_max_ms: i64,
    pub timestamp_after_max_ms: i64,
    pub min_insync_replicas: usize,
    /// Already raised to `Fsync` where `flush.messages` or `flush.ms` ask for syncs.
    pub durability: Durability,
    /// `message.order` is `normal`. A topic that is compacted by the node's default keeps its order.
    pub stand_ins: bool,
    /// `mirror.source` is set.
    pub mirrored: bool,
    /// Those of a range topic or its inlet, which the node's default never compacts.
    pub range: Option<RangeConfig>,
    /// Those of a cloud topic, which the node's default never compacts either.
    pub cloud: Option<crate::CloudConfig>,
}

impl TopicConfig {
    fn from_values(values: &Values) -> Self {
        let asks_for_syncs =
            [FLUSH_MESSAGES, FLUSH_MS].into_iter().any(|key| values.get::<i64>(key) < i64::MAX);
        let buffered = values.text(DURABILITY) == "buffered" && !asks_for_syncs;
        let range = RangeConfig::from_values(values);
        let cloud = crate::CloudConfig::from_values(values);
        let compact = is_compacted(values) && range.is_none() && cloud.is_none();
        Self {
            range,
            cloud,
            compact,
            mirrored: !values.text(MIRROR_SOURCE).is_empty(),
            stand_ins: values.text(MESSAGE_ORDER) == "normal" && !compact,
            delete: values.list(CLEANUP_POLICY).any(|policy| policy == "delete"),
            retention_ms: values.optional(RETENTION_MS).filter(|ms| *ms >= 0),
            retention_bytes: values.optional(RETENTION_BYTES),
            segment_bytes: values.get(SEGMENT_BYTES),
            segment_ms: values.get(SEGMENT_MS),
            delete_retention_ms: values.get(DELETE_RETENTION_MS),
            min_compaction_lag_ms: values.get(MIN_COMPACTION_LAG_MS),
            max_compaction_lag_ms: values.get(MAX_COMPACTION_LAG_MS),
            min_cleanable_dirty_ratio: values.get(MIN_CLEANABLE_RATIO),
            compression: match values.text(COMPRESSION_TYPE) {
                "uncompressed" => Compression::Uncompressed,
                "gzip" => Compression::Gzip,
                "snappy" => Compression::Snappy,
                "lz4" => Compression::Lz4,
                "zstd" => Compression::Zstd,
                _ => Compression::Producer,
            },
            compression_level: match values.text(COMPRESSION_TYPE) {
                "gzip" => values.optional(GZIP_LEVEL).filter(|level| *level != -1),
                "zstd" => values.given(ZSTD_LEVEL).map(|_| values.get(ZSTD_LEVEL)),
                _ => None,
            },
            max_message_bytes: values.get(MAX_MESSAGE_BYTES),
            max_decompressed_message_bytes: values.get(MAX_DECOMPRESSED_BYTES),
            log_append_time: values.text(TIMESTAMP_TYPE) == "LogAppendTime",
            timestamp_before_max_ms: values.get(TIMESTAMP_BEFORE_MAX_MS),
            timestamp_after_max_ms: values.get(TIMESTAMP_AFTER_MAX_MS),
            min_insync_replicas: values.get(MIN_INSYNC_REPLICAS),
            durability: if buffered { Durability::Buffered } else { Durability::Fsync },
        }
    }
}

/// The settings of a topic without overrides, on a node without settings.
impl Default for TopicConfig {
    fn default() -> Self {
        Self::from_values(&Values::default())
    }
}

impl Settings {
    /// The effective settings of a topic whose overrides passed [`check_topic_overrides`].
    pub fn topic_config(&self, overrides: &BTreeMap<String, String>) -> TopicConfig {
        TopicConfig::from_values(&self.topic_values(overrides))
    }

    pub(crate) fn topic_values(&self, overrides: &BTreeMap<String, String>) -> Values {
        self.topic_defaults.clone().with_overrides(overrides, parse)
    }
}

/// Checks the whole set of overrides that a topic would have after a change.
pub fn check_topic_overrides(overrides: &BTreeMap<String, String>) -> Result<(), SettingError> {
    let mut values = Values::default();
    for (name, text) in overrides {
        let (key, value) = parse(name, text)?;
        values.set(key, value);
    }
    check(&values)
}

/// Refuses an override that an internal topic would ignore.
pub fn check_internal_override(name: &str, text: &str) -> Result<(), SettingError> {
    let (key, value) = parse(name, text)?;
    let is_ignored = NOT_FOR_INTERNAL.iter().any(|(listed, in_force)| {
        listed.name == key.name && value != key.default && Some(value.as_str()) != *in_force
    });
    if is_ignored {
        let reason =
            "an internal topic syncs every write, and stores the node's batches as they are";
        return Err(SettingError::invalid(key.name, value, reason));
    }
    Ok(())
}

/// The type of a topic key, or `None` when there is no such key.
pub fn topic_key_type(name: &str) -> Option<ValueType> {
    find(name).map(Key::value_type)
}

/// The node key that sets the default of topic key `name`.
pub(crate) fn node_name(name: &str) -> Option<&'static str> {
    find(name).map(|key| key.node_name).filter(|name| !name.is_empty())
}

/// The defaults that a node's keys give to topic keys.
pub(crate) fn defaults(node: &Values) -> Values {
    let mut defaults = Values::default();
    for key in TOPIC_KEYS {
        let value = match node_keys::synonyms(key.node_name) {
            Some(synonyms) => synonyms
                .iter()
                .find_map(|(synonym, unit_ms)| {
                    Some(node.optional::<i64>(synonym)?.saturating_mul(*unit_ms))
                })
                .map(|ms| ms.max(-1).to_string()),
            None => node.given(&Key { name: key.node_name, ..**key }).map(str::to_owned),
        };
        if let Some(value) = value {
            defaults.set(key, value);
        }
    }
    defaults
}

pub(crate) fn check_defaults(node: &Values) -> Result<(), SettingError> {
    let defaults = defaults(node);
    if defaults.text(RETENTION_MS) == "0" {
        let reason = "that would delete every message at once; -1 keeps messages for ever";
        return Err(SettingError::invalid(
            "log.retention.ms, log.retention.minutes or log.retention.hours",
            0,
            reason,
        ));
    }
    check(&defaults).map_err(|error| match error {
        SettingError::Invalid { key, value, reason } => {
            SettingError::invalid(node_name(&key).unwrap_or(&key), value, reason)
        }
        other => other,
    })
}

pub(crate) fn is_compacted(values: &Values) -> bool {
    values.list(CLEANUP_POLICY).any(|policy| policy == "compact")
}

fn find(name: &str) -> Option<&'static Key> {
    TOPIC_KEYS.iter().copied().find(|key| key.name == name)
}

pub(crate) fn parse(name: &str, text: &str) -> Result<(&'static Key, String), SettingError> {
    match find(name) {
        Some(key) => Ok((key, key.canonical(text, Case::Exact)?)),
        None => {
            let nearest = nearest(name, TOPIC_KEYS.iter().map(|key| key.name));
            Err(SettingError::UnknownKey { of: "topic", key: name.to_owned(), nearest })
        }
    }
}

/// The rules that a key's kind cannot state.
fn check(values: &Values) -> Result<(), SettingError> {
    if let Some((key, feature)) =
        ONLY_DEFAULT.iter().find(|(key, _)| values.text(key) != key.default)
    {
        return Err(SettingError::unsupported(
            &format!("{}={}", key.name, values.text(key)),
            feature,
        ));
    }
    if values.text(MESSAGE_ORDER) == "normal" && is_compacted(values) {
        let reason = "cleanup.policy=compact needs each key to stay in one partition";
        return Err(values.invalid(MESSAGE_ORDER, reason));
    }
    if values.text(PARTITIONING) == "range" && !values.text(MIRROR_SOURCE).is_empty() {
        return Err(values.invalid(PARTITIONING, "a mirrored topic has fixed partitions"));
    }
    range::check(values)?;
    crate::cloud::check(values)?;
    if values.text(GZIP_LEVEL) == "0" {
        return Err(values.invalid(GZIP_LEVEL, "expected -1, or a level from 1 to 9"));
    }
    if values.text(COMPRESSION_TYPE) == "lz4" && values.text(LZ4_LEVEL) != LZ4_LEVEL.default {
        return Err(SettingError::unsupported(LZ4_LEVEL.name, "lz4's high compression"));
    }
    for key in [LEADER_THROTTLED, FOLLOWER_THROTTLED] {
        let digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
        let is_pair = |item: &str| {
            item.split_once(':').is_some_and(|(left, right)| digits(left) && digits(right))
        };
        if values.text(key) != "*" && !values.list(key).all(is_pair) {
            return Err(values.invalid(key, "expected PARTITION:NODE pairs, or *"));
        }
    }
    values.check_order(MIN_COMPACTION_LAG_MS, MAX_COMPACTION_LAG_MS)
}
