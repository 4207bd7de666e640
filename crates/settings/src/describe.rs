//! Every key with its value and where that came from, as DescribeConfigs reports it.

use std::collections::BTreeMap;

use crate::key::Key;
use crate::topic_keys::TOPIC_KEYS;
use crate::{Settings, ValueType, node_keys};

/// Where a value was set. The discriminants are DescribeConfigs' codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i8)]
pub enum Source {
    Topic = 1,
    Node = 4,
    Default = 5,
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
        let values = self.topic_values(overrides);
        let describe = |key: &&Key| {
            let mut synonyms = self.node_synonyms(&Key { name: key.node_name, ..**key });
            if let Some(value) = values.given(key).filter(|_| overrides.contains_key(key.name)) {
                synonyms.insert(
                    0,
                    Synonym {
                        name: key.name,
                        value: Some(value.to_owned()),
                        source: Source::Topic,
                    },
                );
            }
            Description::new(key, values.value(key), synonyms, false)
        };
        TOPIC_KEYS.iter().map(describe).collect()
    }

    /// Every node key that takes effect.
    pub fn describe_node(&self) -> Vec<Description> {
        let describe =
            |key| Description::new(&key, self.values.value(&key), self.node_synonyms(&key), true);
        node_keys::all().map(describe).collect()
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
        let given =
            keys.iter().filter_map(|key| Some((key, self.values.given(key)?, Source::Node)));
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
