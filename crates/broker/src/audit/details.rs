//! The words in which the audit log says what a change was.

use std::fmt::Display;

use millrace_coordinator::{GroupPolicy, Start};
use millrace_metadata::{
    ConfigChange, ConfigEdit, Election, Goal, QuotaChange, Scram, TagChange, Tags, UserChange,
};
use millrace_range::Reshape;

pub(super) fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(", ")
}

fn edit(key: &str, value: Option<impl Display>) -> String {
    value.map_or_else(|| format!("remove {key}"), |value| format!("{key}={value}"))
}

fn replacement(all: String) -> String {
    if all.is_empty() { "remove all".to_owned() } else { format!("replace all with {all}") }
}

pub(super) fn pairs(all: &Tags) -> String {
    list(all.iter().map(|(key, value)| edit(key, Some(value))))
}

pub(super) fn tags(change: &TagChange) -> String {
    match change {
        TagChange::Replace(all) => replacement(pairs(all)),
        TagChange::Edit(edits) => list(edits.iter().map(|(key, value)| edit(key, value.as_ref()))),
    }
}

pub(super) fn settings(change: &ConfigChange) -> String {
    match change {
        ConfigChange::Replace(all) => replacement(pairs(all)),
        ConfigChange::Edit(edits) => list(edits.iter().map(|(key, change)| match change {
            ConfigEdit::Set(value) => edit(key, Some(value)),
            ConfigEdit::Unset => format!("reset {key}"),
            ConfigEdit::Append { items, .. } => format!("add {items} to {key}"),
            ConfigEdit::Subtract { items, .. } => format!("take {items} out of {key}"),
        })),
    }
}

/// The value of a node's setting may be a secret.
pub(super) fn setting_keys(change: &ConfigChange) -> String {
    match change {
        ConfigChange::Replace(all) => replacement(list(all.keys())),
        ConfigChange::Edit(edits) => list(edits.iter().map(|(key, change)| match change {
            ConfigEdit::Unset => format!("reset {key}"),
            _ => format!("set {key}"),
        })),
    }
}

pub(super) fn quota(change: &QuotaChange) -> String {
    list(change.edits.iter().map(|(key, value)| edit(key.name(), value.as_ref().map(|it| it.0))))
}

pub(super) fn reshape(reshape: &Reshape) -> String {
    match reshape {
        Reshape::Split { partition, at: None } => format!("split partition {partition}"),
        Reshape::Split { partition, at: Some(at) } => {
            format!("split partition {partition} at {at}")
        }
        Reshape::Merge(first, second) => format!("merge partitions {first} and {second}"),
    }
}

pub(super) fn election(election: &Election) -> &'static str {
    match election {
        Election::Preferred => "preferred",
        Election::Unclean => "unclean",
    }
}

pub(super) fn goal(goal: &Goal) -> String {
    match goal {
        Goal::Rebalance => "rebalance".to_owned(),
        Goal::Drain(node) => format!("drain node {node}"),
        Goal::Remove(node) => format!("remove node {node}"),
        Goal::Resize { replicas, .. } => format!("change to {replicas} replicas"),
        Goal::Restore { url, .. } => format!("restore from {url}"),
    }
}

pub(crate) fn group_policy(policy: &GroupPolicy) -> String {
    let GroupPolicy { order, timeout_ms, start, ephemeral } = policy;
    let start = if *start == Start::Latest { "latest" } else { "earliest" };
    let seconds = timeout_ms / 1000;
    format!("order={order}, timeout_seconds={seconds}, start={start}, ephemeral={ephemeral}")
}

pub(super) fn step_of_user(step: &UserChange) -> Option<String> {
    let name = |scram: &Scram| match scram {
        Scram::Sha256 => "SCRAM-SHA-256",
        Scram::Sha512 => "SCRAM-SHA-512",
    };
    Some(match step {
        UserChange::Require => return None,
        UserChange::Create => "create".to_owned(),
        UserChange::SetVerifier(scram, _) => format!("set the {} password", name(scram)),
        UserChange::RemoveVerifier(scram) => format!("remove the {} password", name(scram)),
        UserChange::SetRoles(roles) if roles.is_empty() => "set no roles".to_owned(),
        UserChange::SetRoles(roles) => {
            let names = Vec::from_iter(roles.iter().map(|role| role.name()));
            format!("set the roles to {}", names.join(" and "))
        }
        UserChange::AddToken(token) => format!("add token {}", token.id),
        UserChange::RemoveToken(id) => format!("revoke token {id}"),
        UserChange::Remove => "remove".to_owned(),
        UserChange::AdmitPassword => "let the password open the console".to_owned(),
        UserChange::OpenSession(_) => "open a session".to_owned(),
        UserChange::CloseSession(_) => "close a session".to_owned(),
    })
}
