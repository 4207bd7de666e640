//! How many connections a node takes from Kafka clients, and how fast.

use std::collections::BTreeMap;

use crate::SettingError;
use crate::key::{Case, Key};
use crate::node_keys::{MAX_BY_HOST, MAX_CONNECTION_RATE, MAX_CONNECTIONS, MAX_PER_ADDRESS};
use crate::values::Values;

/// A bound on the connections of a node, or of one listener.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capacity {
    pub open: usize,
    pub new_per_second: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ConnectionLimits {
    pub node: Capacity,
    pub per_address: usize,
    /// Names or addresses, each with what holds for it in place of `per_address`.
    pub by_host: Vec<(String, usize)>,
    /// By name, in lower case.
    listeners: BTreeMap<String, Capacity>,
}

impl Default for Capacity {
    fn default() -> Self {
        Self { open: usize::MAX, new_per_second: u32::MAX }
    }
}

impl ConnectionLimits {
    pub fn of_listener(&self, name: &str) -> Capacity {
        self.listeners.get(&name.to_lowercase()).copied().unwrap_or_default()
    }

    /// Takes `listener.name.NAME.max.connections` and the like. Says whether `name` is such a key.
    pub(crate) fn read_for_listener(
        &mut self,
        name: &str,
        text: &str,
    ) -> Result<bool, SettingError> {
        let scoped = name.strip_prefix("listener.name.").and_then(|rest| rest.split_once('.'));
        let Some((listener, suffix)) = scoped else { return Ok(false) };
        let Some(key) =
            [MAX_CONNECTIONS, MAX_CONNECTION_RATE].into_iter().find(|it| it.name == suffix)
        else {
            return Ok(false);
        };
        let number = whole(key, text).ok_or_else(|| {
            SettingError::invalid(name, text, format!("expected {}", key.kind.expected()))
        })?;
        let capacity = self.listeners.entry(listener.to_lowercase()).or_default();
        if key.name == MAX_CONNECTIONS.name {
            capacity.open = number as usize;
        } else {
            capacity.new_per_second = number;
        }
        Ok(true)
    }

    pub(crate) fn read_node_wide(&mut self, values: &Values) {
        self.node = Capacity {
            open: values.get(MAX_CONNECTIONS),
            new_per_second: values.get(MAX_CONNECTION_RATE),
        };
        self.per_address = values.get(MAX_PER_ADDRESS);
        self.by_host = values.list(MAX_BY_HOST).filter_map(host_and_limit).collect();
    }

    pub(crate) fn check(values: &Values) -> Result<(), SettingError> {
        if !values.list(MAX_BY_HOST).all(|item| host_and_limit(item).is_some()) {
            return Err(values.invalid(MAX_BY_HOST, "expected HOST:LIMIT pairs"));
        }
        if values.text(MAX_PER_ADDRESS) == "0" && values.text(MAX_BY_HOST).is_empty() {
            let reason = format!("nobody could connect, since {} is empty", MAX_BY_HOST.name);
            return Err(values.invalid(MAX_PER_ADDRESS, reason));
        }
        Ok(())
    }
}

fn whole(key: &Key, text: &str) -> Option<u32> {
    key.canonical(text, Case::Any).ok()?.parse().ok()
}

fn host_and_limit(item: &str) -> Option<(String, usize)> {
    let (host, limit) = item.rsplit_once(':')?;
    let host = host.trim().trim_matches(['[', ']']);
    let limit = whole(MAX_PER_ADDRESS, limit).filter(|_| !host.is_empty())?;
    Some((host.to_owned(), limit as usize))
}
