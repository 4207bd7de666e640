//! Checked text by key, and typed reads from it.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use crate::SettingError;
use crate::key::{Key, items};

/// The keys that were set, each in the spelling that [`Key::canonical`] gave it.
#[derive(Clone, Default)]
pub(crate) struct Values {
    own: BTreeMap<&'static str, String>,
    /// What was set for one listener, by its name in lower case.
    listeners: BTreeMap<String, Values>,
}

impl Values {
    pub fn set(&mut self, key: &Key, canonical: String) {
        self.own.insert(key.name, canonical);
    }

    pub fn set_for_listener(&mut self, listener: String, key: &Key, canonical: String) {
        self.listeners.entry(listener).or_default().set(key, canonical);
    }

    /// These values, with those that were set after `listener.name.NAME.` in their place. Keys that
    /// give one thing in different ways count as one.
    pub fn of_listener(&self, name: &str) -> Self {
        let upper = self.only_of_listener(name);
        let stem = |key: &'static str| match key.trim_end_matches(".file") {
            "ssl.keystore.key" => "ssl.keystore.location",
            "ssl.truststore.certificates" => "ssl.truststore.location",
            other => other,
        };
        let mut own = self.own.clone();
        own.retain(|key, _| !upper.own.keys().any(|other| stem(other) == stem(key)));
        Self { own, listeners: BTreeMap::new() }.under(&upper)
    }

    /// Those that anything was set for, in lower case.
    pub fn listener_names(&self) -> impl Iterator<Item = &str> {
        self.listeners.keys().map(String::as_str)
    }

    /// What was set after `listener.name.NAME.`, and nothing else.
    pub fn only_of_listener(&self, name: &str) -> Self {
        self.listeners.get(&name.to_lowercase()).cloned().unwrap_or_default()
    }

    /// With the values of `upper` in place of these.
    pub fn under(mut self, upper: &Self) -> Self {
        self.own.extend(upper.own.clone());
        self
    }

    /// With `overrides` that were checked when they were stored. One that a later release would not
    /// take is passed over.
    pub fn with_overrides<K: Borrow<Key>>(
        mut self,
        overrides: &BTreeMap<String, String>,
        parse: impl Fn(&str, &str) -> Result<(K, String), SettingError>,
    ) -> Self {
        for (key, value) in overrides.iter().filter_map(|(name, text)| parse(name, text).ok()) {
            self.set(key.borrow(), value);
        }
        self
    }

    /// The value that was set, without falling back to the default.
    pub fn given(&self, key: &Key) -> Option<&str> {
        self.own.get(key.name).map(String::as_str)
    }

    pub fn value(&self, key: &Key) -> Option<&str> {
        self.given(key).or(key.default_value())
    }

    pub fn text(&self, key: &Key) -> &str {
        self.value(key).unwrap_or_default()
    }

    pub fn list(&self, key: &Key) -> impl Iterator<Item = &str> {
        items(self.text(key))
    }

    /// `None` when the key is unset or empty, or when its value lies outside `T`, as -1 does for unsigned types.
    pub fn optional<T: FromStr>(&self, key: &Key) -> Option<T> {
        self.value(key).filter(|text| !text.is_empty())?.parse().ok()
    }

    /// For a key that has a default and whose every value fits `T`.
    pub fn get<T: FromStr + Default>(&self, key: &Key) -> T {
        let value = self.optional(key);
        debug_assert!(value.is_some(), "{} does not fit the type that it is read as", key.name);
        value.unwrap_or_default()
    }

    pub fn millis(&self, key: &Key) -> Duration {
        Duration::from_millis(self.get(key))
    }

    pub fn invalid(&self, key: &Key, reason: impl Into<String>) -> SettingError {
        SettingError::invalid(key.name, self.text(key), reason)
    }

    pub fn check_below(&self, low: &Key, high: &Key) -> Result<(), SettingError> {
        if self.get::<i64>(low) < self.get(high) {
            return Ok(());
        }
        Err(self.invalid(low, format!("it must be below {} ({})", high.name, self.text(high))))
    }

    pub fn check_order(&self, low: &Key, high: &Key) -> Result<(), SettingError> {
        if self.get::<i64>(low) > self.get(high) {
            return Err(
                self.invalid(low, format!("it is above {} ({})", high.name, self.text(high)))
            );
        }
        Ok(())
    }
}

/// Shows only the keys, because values may be secret.
impl fmt::Debug for Values {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.own.keys()).finish()
    }
}
