//! The settings of a range topic.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::SettingError;
use crate::topic::{is_compacted, parse};
use crate::topic_keys::*;
use crate::values::Values;

/// Each field is named after its key, which `docs/settings.md` explains.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RangeConfig {
    pub lanes: usize,
    pub split_bytes_per_second: Option<u64>,
    pub merge_bytes_per_second: Option<u64>,
    pub max_partitions: usize,
    pub cooldown: Duration,
}

impl RangeConfig {
    /// `None` unless the overrides say `partitioning=range`. No node setting has a say in these.
    pub fn of(overrides: &BTreeMap<String, String>) -> Option<Self> {
        let mut values = Values::default();
        for (key, value) in overrides.iter().filter_map(|(name, text)| parse(name, text).ok()) {
            values.set(key, value);
        }
        Self::from_values(&values)
    }

    pub fn resizes(&self) -> bool {
        self.split_bytes_per_second.or(self.merge_bytes_per_second).is_some()
    }

    pub(crate) fn from_values(values: &Values) -> Option<Self> {
        let limit = |key| Some(values.get(key)).filter(|bytes| *bytes > 0);
        (values.text(PARTITIONING) == "range").then(|| Self {
            lanes: values.get(RANGE_LANES),
            split_bytes_per_second: limit(RANGE_SPLIT),
            merge_bytes_per_second: limit(RANGE_MERGE),
            max_partitions: values.get(RANGE_MAX_PARTITIONS),
            cooldown: Duration::from_millis(values.get(RANGE_COOLDOWN_MS)),
        })
    }
}

pub(crate) fn check(values: &Values) -> Result<(), SettingError> {
    let Some(config) = RangeConfig::from_values(values) else {
        let own = [RANGE_LANES, RANGE_SPLIT, RANGE_MERGE, RANGE_MAX_PARTITIONS, RANGE_COOLDOWN_MS];
        let set = own.into_iter().find(|key| values.text(key) != key.default);
        return set.map_or(Ok(()), |key| Err(values.invalid(key, "it needs partitioning=range")));
    };
    if is_compacted(values) {
        let reason = "cleanup.policy=compact needs each key to stay in one partition";
        return Err(values.invalid(PARTITIONING, reason));
    }
    if values.text(MESSAGE_ORDER) == "normal" {
        return Err(values.invalid(PARTITIONING, "it needs message.order=partition"));
    }
    match (config.merge_bytes_per_second, config.split_bytes_per_second) {
        (Some(merge), Some(split)) if merge >= split => {
            let reason = "it must be below range.split.bytes.per.second, or splits would be undone";
            Err(values.invalid(RANGE_MERGE, reason))
        }
        _ => Ok(()),
    }
}

/// Whether the topic setting makes a range topic, or is one that only such a topic takes.
pub fn is_range_key(key: &str) -> bool {
    key == PARTITIONING.name || key.starts_with("range.")
}
