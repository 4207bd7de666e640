//! A group's effective settings: its overrides, over the node's defaults, over the table's.
//!
//! `"a" or "b"` says that the node key `b` gives group key `a` its default.

use std::collections::BTreeMap;

use crate::error::nearest;
use crate::key::{Case, Key, keys};
use crate::values::Values;
use crate::{SettingError, Settings, node_keys};

keys! { GROUP_KEYS:
}

/// A group key, and the node keys that hold its lowest and its highest value.
const BOUNDS: &[(&Key, &Key, &Key)] = &[];

/// Each field is named after its key, which `docs/settings.md` explains.
#[derive(Clone, Debug, PartialEq)]
pub struct GroupConfig {}

impl GroupConfig {
    pub(crate) fn from_values(_values: &Values) -> Self {
        Self {}
    }
}

/// The rules that a key's kind cannot state.
fn check(_values: &Values) -> Result<(), SettingError> {
    Ok(())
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
        let mut values = defaults(&self.values);
        for (key, value) in overrides.iter().filter_map(|(name, text)| parse(name, text).ok()) {
            values.set(key, value);
        }
        values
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
        if let Some(value) = of_node.and_then(|of_node| node.value(&of_node)) {
            defaults.set(key, value.to_owned());
        }
    }
    defaults
}

fn parse(name: &str, text: &str) -> Result<(&'static Key, String), SettingError> {
    match GROUP_KEYS.iter().find(|key| key.name == name) {
        Some(key) => Ok((key, key.canonical(text, Case::Exact)?)),
        None if name.starts_with("streams.") => {
            Err(SettingError::unsupported(name, "Streams groups"))
        }
        None => {
            let nearest = nearest(name, GROUP_KEYS.iter().map(|key| key.name));
            Err(SettingError::UnknownKey { of: "group", key: name.to_owned(), nearest })
        }
    }
}
