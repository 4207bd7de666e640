//! A group's effective settings: its overrides, over the node's defaults, over the table's.
//!
//! `"a" or "b"` says that the node key `b` gives group key `a` its default.

use std::collections::BTreeMap;

use crate::error::nearest;
use crate::key::Kind::{Flag, Int, OneOf, Text};
use crate::key::{Case, Key, keys};
use crate::values::Values;
use crate::{SettingError, Settings, ShareConfig, node_keys};

keys! { GROUP_KEYS:
    CONSUMER_SESSION_MS = "consumer.session.timeout.ms" or "group.consumer.session.timeout.ms", Int(1), "45000",
        "How long a member of a consumer group (KIP-848) may be silent.";
    CONSUMER_HEARTBEAT_MS = "consumer.heartbeat.interval.ms" or "group.consumer.heartbeat.interval.ms", Int(1), "5000",
        "How often such a member sends a heartbeat. While it is unset, groups of under 500 members beat up to three times as often.";
    CONSUMER_ASSIGNMENT_MS = "consumer.assignment.interval.ms" or "group.consumer.assignment.interval.ms", Int(0), "1000",
        "The least time between two assignments of such a group, if it has 5,000 partitions or more.";
    SHARE_SESSION_MS = "share.session.timeout.ms" or "group.share.session.timeout.ms", Int(1), "45000",
        "How long a member of a share group may be silent.";
    SHARE_HEARTBEAT_MS = "share.heartbeat.interval.ms" or "group.share.heartbeat.interval.ms", Int(1), "5000",
        "How often such a member sends a heartbeat. While it is unset, groups of under 500 members beat up to three times as often.";
    SHARE_ASSIGNMENT_MS = "share.assignment.interval.ms" or "group.share.assignment.interval.ms", Int(0), "1000",
        "The least time between two assignments of such a group, if it has 5,000 partitions or more.";
    SHARE_OFFSET_RESET = "share.auto.offset.reset", Text, "latest",
        "Where a share group begins in a partition: `earliest`, `latest`, or `by_duration:` and an age such as `P1DT12H`.";
    SHARE_ISOLATION = "share.isolation.level", OneOf(&["read_committed", "read_uncommitted"]), "read_uncommitted",
        "Whether a share group waits for transactions, and passes over aborted ones.";
    SHARE_LOCK_MS = "share.record.lock.duration.ms" or "group.share.record.lock.duration.ms", Int(1000), "30000",
        "How long a member may hold a record before it goes to another.";
    SHARE_DELIVERY_LIMIT = "share.delivery.count.limit" or "group.share.delivery.count.limit", Int(2), "5",
        "How often a record is delivered before it is given up on.";
    SHARE_MAX_LOCKS = "share.partition.max.record.locks" or "group.share.partition.max.record.locks", Int(100), "2000",
        "How far above a partition's oldest unfinished record new ones are delivered.";
    SHARE_RENEW = "share.renew.acknowledge.enable", Flag, "true", "Whether members may renew their locks.";
}

/// A group key, and the node keys that hold its lowest and its highest value.
const BOUNDS: &[(&Key, &Key, &Key)] = &[
    (
        CONSUMER_SESSION_MS,
        node_keys::GROUP_CONSUMER_MIN_SESSION_MS,
        node_keys::GROUP_CONSUMER_MAX_SESSION_MS,
    ),
    (
        CONSUMER_HEARTBEAT_MS,
        node_keys::GROUP_CONSUMER_MIN_HEARTBEAT_MS,
        node_keys::GROUP_CONSUMER_MAX_HEARTBEAT_MS,
    ),
    (
        CONSUMER_ASSIGNMENT_MS,
        node_keys::GROUP_CONSUMER_MIN_ASSIGNMENT_MS,
        node_keys::GROUP_CONSUMER_MAX_ASSIGNMENT_MS,
    ),
    (
        SHARE_SESSION_MS,
        node_keys::GROUP_SHARE_MIN_SESSION_MS,
        node_keys::GROUP_SHARE_MAX_SESSION_MS,
    ),
    (
        SHARE_HEARTBEAT_MS,
        node_keys::GROUP_SHARE_MIN_HEARTBEAT_MS,
        node_keys::GROUP_SHARE_MAX_HEARTBEAT_MS,
    ),
    (
        SHARE_ASSIGNMENT_MS,
        node_keys::GROUP_SHARE_MIN_ASSIGNMENT_MS,
        node_keys::GROUP_SHARE_MAX_ASSIGNMENT_MS,
    ),
    (SHARE_LOCK_MS, node_keys::GROUP_SHARE_MIN_LOCK_MS, node_keys::GROUP_SHARE_MAX_LOCK_MS),
    (
        SHARE_DELIVERY_LIMIT,
        node_keys::GROUP_SHARE_MIN_DELIVERIES,
        node_keys::GROUP_SHARE_MAX_DELIVERIES,
    ),
    (SHARE_MAX_LOCKS, node_keys::GROUP_SHARE_MIN_LOCKS, node_keys::GROUP_SHARE_MAX_LOCKS),
];

/// Each field is named after its key, which `docs/settings.md` explains.
#[derive(Clone, Debug, PartialEq)]
pub struct GroupConfig {
    pub consumer: MemberTimes,
    pub share: MemberTimes,
    pub sharing: ShareConfig,
}

/// The times of one kind of server-assigned group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemberTimes {
    pub session_timeout_ms: i32,
    pub heartbeat_interval_ms: i32,
    /// For the group or on the node.
    pub is_heartbeat_interval_set: bool,
    pub assignment_interval_ms: i32,
}

impl GroupConfig {
    pub(crate) fn from_values(values: &Values) -> Self {
        let times = |session, heartbeat, assignment| MemberTimes {
            session_timeout_ms: values.get(session),
            heartbeat_interval_ms: values.get(heartbeat),
            is_heartbeat_interval_set: values.given(heartbeat).is_some(),
            assignment_interval_ms: values.get(assignment),
        };
        Self {
            consumer: times(CONSUMER_SESSION_MS, CONSUMER_HEARTBEAT_MS, CONSUMER_ASSIGNMENT_MS),
            share: times(SHARE_SESSION_MS, SHARE_HEARTBEAT_MS, SHARE_ASSIGNMENT_MS),
            sharing: ShareConfig::from_values(values),
        }
    }
}

/// The rules that a key's kind cannot state.
fn check(values: &Values) -> Result<(), SettingError> {
    values.check_below(CONSUMER_HEARTBEAT_MS, CONSUMER_SESSION_MS)?;
    values.check_below(SHARE_HEARTBEAT_MS, SHARE_SESSION_MS)?;
    ShareConfig::check(values)
}

impl Settings {
    /// An override that lies outside this node's bounds, as it may after they were changed, is taken
    /// as the nearest bound.
    pub fn group_config(&self, overrides: &BTreeMap<String, String>) -> GroupConfig {
        if overrides.is_empty() {
            return self.group_defaults.clone();
        }
        let mut values = self.group_values(overrides);
        for (key, min, max) in self.bounds_on(overrides) {
            values.set(key, values.get::<i64>(key).max(min).min(max).to_string());
        }
        GroupConfig::from_values(&values)
    }

    /// Checks the whole set of overrides that a group would have, against this node's settings too.
    pub fn check_group_config(
        &self,
        overrides: &BTreeMap<String, String>,
    ) -> Result<(), SettingError> {
        check_group_overrides(overrides)?;
        let values = self.group_values(overrides);
        for (key, min, max) in self.bounds_on(overrides) {
            if !(min..=max).contains(&values.get(key)) {
                return Err(values.invalid(key, format!("the node allows {min} to {max}")));
            }
        }
        check(&values)
    }

    pub(crate) fn group_values(&self, overrides: &BTreeMap<String, String>) -> Values {
        defaults(&self.values).with_overrides(overrides, parse)
    }

    fn bounds_on(
        &self,
        overrides: &BTreeMap<String, String>,
    ) -> impl Iterator<Item = (&'static Key, i64, i64)> {
        let set = BOUNDS.iter().filter(|(key, ..)| overrides.contains_key(key.name));
        set.map(|(key, min, max)| (*key, self.values.get(min), self.values.get(max)))
    }
}

/// Checks what does not depend on a node's settings.
pub fn check_group_overrides(overrides: &BTreeMap<String, String>) -> Result<(), SettingError> {
    overrides.iter().try_for_each(|(name, text)| parse(name, text).map(drop))
}

/// The defaults that a node's keys give to group keys.
pub(crate) fn defaults(node: &Values) -> Values {
    let mut defaults = Values::default();
    for key in GROUP_KEYS {
        let of_node = node_keys::find(key.node_name);
        if let Some(value) = of_node.and_then(|of_node| node.given(&of_node)) {
            defaults.set(key, value.to_owned());
        }
    }
    defaults
}

fn parse(name: &str, text: &str) -> Result<(&'static Key, String), SettingError> {
    match GROUP_KEYS.iter().find(|key| key.name == name) {
        Some(key) => Ok((key, key.canonical(text, Case::Exact)?)),
        None if name.starts_with("errors.deadletterqueue.") => {
            Err(SettingError::unsupported(name, "dead-letter queues"))
        }
        None if name.starts_with("streams.") => {
            Err(SettingError::unsupported(name, "Streams groups"))
        }
        None => {
            let nearest = nearest(name, GROUP_KEYS.iter().map(|key| key.name));
            Err(SettingError::UnknownKey { of: "group", key: name.to_owned(), nearest })
        }
    }
}
