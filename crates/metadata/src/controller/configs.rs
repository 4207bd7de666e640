//! Changes the overrides of topics, nodes and groups. Reading, editing and checking them is one step here, so two
//! administrators who edit at once neither undo each other nor combine into something invalid.

use std::collections::BTreeSet;

use millrace_settings::{
    check_group_overrides, check_internal_override, check_node_overrides, check_topic_overrides,
};

use super::Draft;
use crate::{
    AUDIT_TOPIC, ConfigChange, ConfigEdit, FeatureLevel, MAX_CONFIG_VALUE_BYTES,
    MAX_CONFIGURED_GROUPS, MAX_CONFIGURED_NAME_BYTES, Overrides, Policy, Record, Refusal, Response,
    Scope, Topic, TopicOutcome, check_topic_name,
};

const CLEANUP: &str = "cleanup.policy";

impl Draft {
    pub(super) fn configure(&mut self, name: String, change: ConfigChange) -> TopicOutcome {
        check_topic_name(&name)?;
        let topic = self.topic_named(&name);
        let mut overrides =
            change.applied_to(topic.as_ref().map_or(&Overrides::new(), |it| &it.overrides));
        if let Ok(topic) = &topic {
            self.keep_partitioning(topic, &mut overrides)?;
        }
        // Kafka reports a bad value before a missing topic.
        check(&overrides)?;
        let topic = topic?;
        if topic.is_internal() {
            check_internal(&topic, &overrides)?;
        }
        self.check_engine(&topic.overrides, &overrides)?;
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

    pub(super) fn configure_scopes(
        &mut self,
        changes: Vec<(Scope, ConfigChange)>,
        validate_only: bool,
    ) -> Result<Response, Refusal> {
        self.require(FeatureLevel(2))?;
        let policy = self.image.policy();
        let outcomes =
            changes.into_iter().map(|(scope, change)| self.configure_scope(scope, &change));
        let outcomes = outcomes.collect();
        if validate_only {
            self.records.clear();
        } else if self.image.policy() != policy {
            self.follow_policy(policy);
            self.elect_by_log_ends_everywhere();
        }
        Ok(Response::Outcomes(outcomes))
    }

    fn configure_scope(&mut self, scope: Scope, change: &ConfigChange) -> Result<(), Refusal> {
        let current = self.image.overrides(&scope);
        let overrides = change.applied_to(current);
        check_lengths(&overrides)?;
        if overrides == *current {
            return Ok(());
        }
        match &scope {
            Scope::Group(name) => self.check_group(name, &overrides)?,
            Scope::Node(id) if self.image.node(*id).is_none() => Err(Refusal::UnknownNode(*id))?,
            Scope::Node(_) if overrides.contains_key(Policy::MIN_IN_SYNC_KEY) => {
                let fault =
                    "min.insync.replicas can be set for the cluster or a topic, not for one node";
                return Err(Refusal::InvalidConfig(fault.to_owned()));
            }
            // Kafka gives this code to every fault in a node's settings.
            Scope::Cluster | Scope::Node(_) => check_node_overrides(&overrides)
                .map_err(|error| Refusal::InvalidRequest(error.to_string()))?,
        }
        self.emit(Record::Configured { scope, overrides });
        Ok(())
    }

    fn check_group(&self, name: &str, overrides: &Overrides) -> Result<(), Refusal> {
        if name.len() > MAX_CONFIGURED_NAME_BYTES {
            let fault =
                format!("the group's name is longer than {MAX_CONFIGURED_NAME_BYTES} bytes");
            return Err(Refusal::InvalidRequest(fault));
        }
        let of_nodes = self.image.scopes().take_while(|scope| !matches!(scope, Scope::Group(_)));
        let groups = self.image.scopes().len() - of_nodes.count();
        if groups >= MAX_CONFIGURED_GROUPS && self.image.group_overrides(name).is_empty() {
            return Err(Refusal::TooManyConfiguredGroups);
        }
        check_group_overrides(overrides).map_err(|error| Refusal::InvalidConfig(error.to_string()))
    }
}

impl ConfigChange {
    pub fn applied_to(&self, current: &Overrides) -> Overrides {
        match self {
            Self::Replace(overrides) => overrides.clone(),
            Self::Edit(edits) => edits.iter().cloned().fold(current.clone(), edited),
        }
    }
}

pub(super) fn check(overrides: &Overrides) -> Result<(), Refusal> {
    check_lengths(overrides)?;
    check_topic_overrides(overrides).map_err(|error| Refusal::InvalidConfig(error.to_string()))
}

/// Only what changes is checked, so an override that is already stored blocks no other edit.
fn check_internal(topic: &Topic, overrides: &Overrides) -> Result<(), Refusal> {
    if &*topic.name == AUDIT_TOPIC && *overrides != topic.overrides {
        return Err(Refusal::InvalidConfig("the settings of the audit log are fixed".to_owned()));
    }
    if crate::TABLE_TOPICS.contains(&&*topic.name) && *overrides != topic.overrides {
        return Err(Refusal::InvalidConfig(format!("the settings of {} are fixed", topic.name)));
    }
    if overrides.get(CLEANUP) != topic.overrides.get(CLEANUP) {
        let name = &topic.name;
        let fault = format!("{name} holds the cluster's own state, so its {CLEANUP} is fixed");
        return Err(Refusal::InvalidConfig(fault));
    }
    overrides
        .iter()
        .filter(|&(key, value)| topic.overrides.get(key) != Some(value))
        .try_for_each(|(key, value)| check_internal_override(key, value))
        .map_err(|error| Refusal::InvalidConfig(error.to_string()))
}

fn check_lengths(overrides: &Overrides) -> Result<(), Refusal> {
    if let Some((key, _)) = overrides.iter().find(|(_, v)| v.len() > MAX_CONFIG_VALUE_BYTES) {
        let fault = format!("the value of {key} is longer than {MAX_CONFIG_VALUE_BYTES} bytes");
        return Err(Refusal::InvalidConfig(fault));
    }
    Ok(())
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
