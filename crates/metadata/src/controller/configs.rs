//! Changes a topic's overrides. Reading, editing and checking them is one step here, so two
//! administrators who edit at once neither undo each other nor combine into something invalid.

use std::collections::BTreeSet;

use millrace_settings::check_topic_overrides;

use super::Draft;
use crate::{
    ConfigChange, ConfigEdit, MAX_CONFIG_VALUE_BYTES, Overrides, Record, Refusal, TopicOutcome,
    check_topic_name,
};

const CLEANUP: &str = "cleanup.policy";

impl Draft {
    pub(super) fn configure(&mut self, name: String, change: ConfigChange) -> TopicOutcome {
        check_topic_name(&name)?;
        let topic = self.topic_named(&name);
        let mut overrides = match change {
            ConfigChange::Replace(overrides) => overrides,
            ConfigChange::Edit(edits) => {
                let current = topic.as_ref().map(|topic| topic.overrides.clone());
                edits.into_iter().fold(current.unwrap_or_default(), edited)
            }
        };
        if let Ok(topic) = &topic {
            self.keep_partitioning(topic, &mut overrides)?;
        }
        // Kafka reports a bad value before a missing topic.
        check(&overrides)?;
        let topic = topic?;
        if topic.is_internal() && overrides.get(CLEANUP) != topic.overrides.get(CLEANUP) {
            let fault = format!("{name} holds the cluster's own state, so its {CLEANUP} is fixed");
            return Err(Refusal::InvalidConfig(fault));
        }
        if overrides != topic.overrides {
            for topic in self.inlet_of(&topic).into_iter().chain([topic]) {
                self.emit(Record::TopicConfigured {
                    topic: topic.id,
                    overrides: overrides.clone(),
                });
                self.follow_overrides(&topic);
                self.elect_by_log_ends(topic.partitions_with_ids().map(|(id, _)| id).collect());
            }
        }
        self.topic_named(&name)
    }
}

pub(super) fn check(overrides: &Overrides) -> Result<(), Refusal> {
    if let Some((key, _)) = overrides.iter().find(|(_, v)| v.len() > MAX_CONFIG_VALUE_BYTES) {
        let fault = format!("the value of {key} is longer than {MAX_CONFIG_VALUE_BYTES} bytes");
        return Err(Refusal::InvalidConfig(fault));
    }
    check_topic_overrides(overrides).map_err(|error| Refusal::InvalidConfig(error.to_string()))
}

/// The value of a flag, if the topic sets it.
pub(super) fn flag(overrides: &Overrides, key: &str) -> Option<bool> {
    overrides.get(key).map(|value| value.trim().eq_ignore_ascii_case("true"))
}

fn edited(mut overrides: Overrides, (key, edit): (String, ConfigEdit)) -> Overrides {
    let current = overrides.remove(&key);
    let value = match edit {
        ConfigEdit::Unset => return overrides,
        ConfigEdit::Set(value) => value,
        ConfigEdit::Append { items, inherited } => {
            let (list, mut seen) = (current.unwrap_or(inherited), BTreeSet::new());
            join(split(&list).chain(split(&items)).filter(|item| seen.insert(*item)))
        }
        ConfigEdit::Subtract { items, inherited } => {
            let unwanted: BTreeSet<_> = split(&items).collect();
            join(split(&current.unwrap_or(inherited)).filter(|item| !unwanted.contains(item)))
        }
    };
    overrides.insert(key, value);
    overrides
}

fn split(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

fn join<'a>(items: impl Iterator<Item = &'a str>) -> String {
    items.collect::<Vec<_>>().join(",")
}
