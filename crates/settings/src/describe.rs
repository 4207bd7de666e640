//! Every key with its value and where that came from, as DescribeConfigs reports it.

use std::collections::BTreeMap;

use crate::changes::{self, RUN_TIME_KEYS};
use crate::group::GROUP_KEYS;
use crate::key::Key;
use crate::topic_keys::TOPIC_KEYS;
use crate::values::Values;
use crate::{Settings, ValueType, node_keys};

/// Where a value was set. The discriminants are DescribeConfigs' codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i8)]
pub enum Source {
    Topic = 1,
    /// For one node, at run time.
    NodeChange = 2,
    /// For all nodes, at run time.
    ClusterChange = 3,
    /// In what the node was started with.
    Node = 4,
    Default = 5,
    Group = 8,
}

/// One place that gives a key a value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Synonym {
    pub name: &'static str,
    pub value: Option<String>,
    pub source: Source,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Description {
    pub name: &'static str,
    /// `None` when the key is unset or sensitive.
    pub value: Option<String>,
    pub source: Source,
    /// The place that wins comes first.
    pub synonyms: Vec<Synonym>,
    pub value_type: ValueType,
    pub documentation: &'static str,
    pub sensitive: bool,
    pub read_only: bool,
}

impl Description {
    fn new(key: &Key, value: Option<&str>, synonyms: Vec<Synonym>, read_only: bool) -> Self {
        Self {
            name: key.name,
            value: shown(key, value),
            source: synonyms.first().map_or(Source::Default, |synonym| synonym.source),
            synonyms,
            value_type: key.value_type(),
            documentation: key.doc,
            sensitive: key.value_type() == ValueType::Password,
            read_only,
        }
    }
}

impl Settings {
    /// Every topic key. Its source is [`Source::Topic`] exactly when it is in `overrides`.
    pub fn describe_topic(&self, overrides: &BTreeMap<String, String>) -> Vec<Description> {
        self.describe_overridden(
            TOPIC_KEYS,
            &self.topic_values(overrides),
            overrides,
            Source::Topic,
        )
    }

    /// Every group key. Its source is [`Source::Group`] exactly when it is in `overrides`.
    pub fn describe_group(&self, overrides: &BTreeMap<String, String>) -> Vec<Description> {
        self.describe_overridden(
            GROUP_KEYS,
            &self.group_values(overrides),
            overrides,
            Source::Group,
        )
    }

    fn describe_overridden(
        &self,
        keys: &[&Key],
        values: &Values,
        overrides: &BTreeMap<String, String>,
        source: Source,
    ) -> Vec<Description> {
        let describe = |key: &&Key| {
            let mut synonyms = self.node_synonyms(&Key { name: key.node_name, ..**key });
            if let Some(value) = values.given(key).filter(|_| overrides.contains_key(key.name)) {
                synonyms
                    .insert(0, Synonym { name: key.name, value: Some(value.to_owned()), source });
            }
            Description::new(key, values.value(key), synonyms, false)
        };
        keys.iter().map(describe).collect()
    }

    /// Every node key that takes effect, and the others that were set at run time.
    pub fn describe_node(&self) -> Vec<Description> {
        let values = self.current_values();
        let changed = RUN_TIME_KEYS.iter().filter(|key| values.given(key).is_some());
        let describe = |key: Key| {
            let is_fixed = changes::find(key.name).is_none() || self.fixes(key.name);
            Description::new(&key, values.value(&key), self.node_synonyms(&key), is_fixed)
        };
        node_keys::all().chain(changed.map(|key| **key)).map(describe).collect()
    }

    /// The keys that were set for all nodes at run time.
    pub fn describe_cluster_defaults(&self) -> Vec<Description> {
        let describe = |key: Key| {
            let value = self.changes.cluster.given(&key)?;
            let mut synonyms = self.node_synonyms(&key);
            synonyms.retain(|synonym| synonym.source == Source::ClusterChange);
            Some(Description::new(&key, Some(value), synonyms, false))
        };
        node_keys::all().chain(RUN_TIME_KEYS.iter().map(|key| **key)).filter_map(describe).collect()
    }

    /// The values given to `key` and its synonyms, then their defaults. As in Kafka, the list starts at the first
    /// entry under the key's own name, and is empty without one.
    fn node_synonyms(&self, key: &Key) -> Vec<Synonym> {
        if key.name.is_empty() {
            return Vec::new();
        }
        let keys = match node_keys::synonyms(key.name) {
            Some(synonyms) => synonyms.iter().map(|(synonym, _)| *synonym).collect(),
            None => vec![key],
        };
        let layers = [
            (&self.changes.node, Source::NodeChange),
            (&self.changes.cluster, Source::ClusterChange),
            (&self.values, Source::Node),
        ];
        let given = layers.into_iter().flat_map(|(values, source)| {
            keys.iter().filter_map(move |key| Some((key, values.given(key)?, source)))
        });
        let defaults =
            keys.iter().filter_map(|key| Some((key, key.default_value()?, Source::Default)));
        given
            .chain(defaults)
            .map(|(key, value, source)| Synonym {
                name: key.name,
                value: shown(key, Some(value)),
                source,
            })
            .skip_while(|synonym| synonym.name != key.name)
            .collect()
    }
}

fn shown(key: &Key, value: Option<&str>) -> Option<String> {
    value.filter(|_| key.value_type() != ValueType::Password).map(str::to_owned)
}
