//! The node keys that can be changed at run time, for one node or as the default of all.
//!
//! They are the defaults of topic keys, the limits on connections and on bytes, and the keys in the table here.

use std::collections::BTreeMap;

use crate::connections::ConnectionLimits;
use crate::error::nearest;
use crate::key::Kind::{Int, Long};
use crate::key::{Case, Key, keys};
use crate::node_keys::{self, *};
use crate::topic_keys::TOPIC_KEYS;
use crate::values::Values;
use crate::{SettingError, Settings, foreign_keys, topic};

keys! { RUN_TIME_KEYS:
    LEADER_RATE = "leader.replication.throttled.rate", Long(0), "",
        "The bytes per second that a node sends to followers that are out of sync, from the replicas in `leader.replication.throttled.replicas`.";
    FOLLOWER_RATE = "follower.replication.throttled.rate", Long(0), "",
        "The bytes per second that a node receives for the replicas in `follower.replication.throttled.replicas`, while they are out of sync.";
    DIRECTORY_RATE = "replica.alter.log.dirs.io.max.bytes.per.second", Long(0), "",
        "The bytes per second that a node copies when it moves a replica between its directories.";
    BACKGROUND_THREADS = "background.threads", Int(1), "10", "No effect.";
    CLEANER_BUFFER = "log.cleaner.dedupe.buffer.size", Long(0), "134217728", "No effect.";
    CLEANER_IO_BUFFER = "log.cleaner.io.buffer.size", Int(0), "524288", "No effect.";
    CLEANER_THREADS = "log.cleaner.threads", Int(0), "1", "No effect.";
    IO_THREADS = "num.io.threads", Int(1), "8", "No effect.";
    JVM_NETWORK_THREADS = "num.network.threads", Int(1), "3", "No effect.";
    RECOVERY_THREADS = "num.recovery.threads.per.data.dir", Int(1), "2", "No effect.";
    FETCHER_THREADS = "num.replica.fetchers", Int(1), "1", "No effect.";
    RELOGIN_MS = "sasl.kerberos.min.time.before.relogin", Long(i64::MIN), "60000", "No effect.";
}

const LIMITS: [&Key; 6] = [
    MAX_CONNECTIONS,
    MAX_PER_ADDRESS,
    MAX_BY_HOST,
    MAX_CONNECTION_RATE,
    NODE_PRODUCE_RATE,
    NODE_FETCH_RATE,
];

/// What was set at run time. The node's own value wins.
#[derive(Clone, Debug, Default)]
pub(crate) struct Changes {
    pub cluster: Values,
    pub node: Values,
}

impl Settings {
    /// These settings under other changes. Both sets must have passed [`check_node_overrides`].
    ///
    /// That shows in [`Self::connections`], [`Self::node_rates`], and in all that is said of topics.
    pub fn with_changes(
        &self,
        cluster: &BTreeMap<String, String>,
        node: &BTreeMap<String, String>,
    ) -> Self {
        let read = |overrides| Values::default().with_overrides(overrides, parse);
        let mut changed = self.clone();
        changed.changes = Changes { cluster: read(cluster), node: read(node) };
        let values = changed.current_values();
        changed.topic_defaults = topic::defaults(&values);
        changed.connections.read_node_wide(&values);
        changed.node_rates = crate::NodeRates::new(&values);
        changed
    }

    /// Refuses what other nodes would take as changes, and this one does not.
    pub fn check_unfixed(&self, overrides: &BTreeMap<String, String>) -> Result<(), SettingError> {
        let fixed = overrides.keys().find(|name| self.fixes(name));
        fixed.map_or(Ok(()), |key| Err(SettingError::Fixed { key: key.clone() }))
    }

    pub(crate) fn fixes(&self, name: &str) -> bool {
        [NODE_PRODUCE_RATE.name, NODE_FETCH_RATE.name].contains(&name)
            && self.values.get::<bool>(NODE_RATES_FIXED)
    }

    pub(crate) fn current_values(&self) -> Values {
        self.values.clone().under(&self.changes.cluster).under(&self.changes.node)
    }
}

/// Checks all that would be set at run time for one node, or for all.
pub fn check_node_overrides(overrides: &BTreeMap<String, String>) -> Result<(), SettingError> {
    let mut values = Values::default();
    for (name, text) in overrides {
        let (key, value) = parse(name, text)?;
        values.set(&key, value);
    }
    for key in [MAX_CONNECTIONS, MAX_CONNECTION_RATE] {
        if values.text(key) == "0" {
            return Err(values.invalid(key, "nobody could connect to change it back"));
        }
    }
    ConnectionLimits::check(&values)?;
    topic::check_defaults(&values)
}

/// The key, if it can be changed.
pub(crate) fn find(name: &str) -> Option<Key> {
    let is_topic_default = TOPIC_KEYS.iter().any(|key| key.node_name == name);
    let listed = RUN_TIME_KEYS.iter().chain(&LIMITS).find(|key| key.name == name);
    if is_topic_default { node_keys::find(name) } else { listed.map(|key| **key) }
}

fn parse(name: &str, text: &str) -> Result<(Key, String), SettingError> {
    if let Some(key) = find(name) {
        return Ok((key, key.canonical(text, Case::Exact)?));
    }
    let key = name.to_owned();
    if node_keys::find(name).is_some()
        || crate::scopes::is_key(name)
        || foreign_keys::treatment(name, text).is_some()
    {
        return Err(SettingError::Fixed { key });
    }
    let known = node_keys::all().map(|key| key.name).chain(RUN_TIME_KEYS.iter().map(|it| it.name));
    let nearest = topic::node_name(name).or_else(|| nearest(name, known));
    Err(SettingError::UnknownKey { of: "broker", key, nearest })
}
