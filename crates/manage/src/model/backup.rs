//! The backup file, and what restoring it does. Every later release must read format 1.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use millrace_metadata::{AclOperation, AclPattern, AclPermission, AclResource, Role, Scram};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::End;

pub const BACKUP_FORMAT: u32 = 1;

/// What a cluster holds beside its messages. It has the hashes of passwords and tokens.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Backup {
    #[schema(minimum = 1, maximum = 1)]
    pub format: u32,
    /// The id of the cluster that it was taken from.
    pub cluster: String,
    #[schema(value_type = String, format = DateTime)]
    pub taken: Timestamp,
    /// Each needs only entries before it, so a long list can be restored in parts.
    pub entries: Vec<BackupEntry>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum BackupEntry {
    /// What was set at run time for one node, or for all.
    Settings {
        node: Option<i32>,
        config: BTreeMap<String, String>,
    },
    /// A range topic's partition count is that of its open partitions.
    Topic {
        name: String,
        partition_count: i32,
        replication_factor: i16,
        config: BTreeMap<String, String>,
        tags: BTreeMap<String, String>,
    },
    GroupSettings {
        group: String,
        config: BTreeMap<String, String>,
    },
    Group {
        name: String,
        order: bool,
        timeout_ms: i32,
        start: End,
        tags: BTreeMap<String, String>,
    },
    Offsets {
        group: String,
        topic: String,
        cursors: Vec<SavedCursor>,
    },
    /// The whole registry, as it is stored.
    Schemas {
        rows: BTreeMap<String, String>,
    },
    SubjectTags {
        subject: String,
        tags: BTreeMap<String, String>,
    },
    Quota {
        /// By Kafka's entity type. Null stands for the default.
        #[schema(value_type = Object)]
        entity: BTreeMap<String, Option<String>>,
        limits: BTreeMap<String, f64>,
    },
    Acl {
        #[schema(value_type = String)]
        resource: AclResource,
        name: String,
        #[schema(value_type = String)]
        pattern: AclPattern,
        principal: String,
        host: String,
        #[schema(value_type = String)]
        operation: AclOperation,
        #[schema(value_type = String)]
        permission: AclPermission,
    },
    User {
        name: String,
        #[schema(value_type = Vec<String>)]
        roles: BTreeSet<Role>,
        verifiers: Vec<SavedVerifier>,
        tokens: Vec<SavedToken>,
        password_opens_console: bool,
    },
    Policy {
        name: String,
        cedar: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct SavedCursor {
    pub partition: i32,
    pub offset: i64,
}

/// The salt and the keys are in base64.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct SavedVerifier {
    #[schema(value_type = String)]
    pub scram: Scram,
    pub salt: String,
    pub iterations: u32,
    pub stored_key: String,
    pub server_key: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct SavedToken {
    pub id: String,
    /// In base64.
    pub sha256: String,
    pub created_ms: i64,
    pub expires_ms: Option<i64>,
}

impl BackupEntry {
    /// What it is about, for people. It holds no secret.
    pub fn title(&self) -> String {
        match self {
            Self::Settings { node: None, .. } => "settings of all nodes".to_owned(),
            Self::Settings { node: Some(node), .. } => format!("settings of node {node}"),
            Self::Topic { name, .. } => format!("topic {name}"),
            Self::GroupSettings { group, .. } => format!("settings of group {group}"),
            Self::Group { name, .. } => format!("group {name}"),
            Self::Offsets { group, topic, .. } => format!("offsets of {group} in {topic}"),
            Self::Schemas { .. } => "schemas".to_owned(),
            Self::SubjectTags { subject, .. } => format!("tags of subject {subject}"),
            Self::Quota { entity, .. } => {
                let parts = entity.iter().map(|(kind, name)| {
                    format!("{kind} {}", name.as_deref().unwrap_or("<default>"))
                });
                format!("quota of {}", Vec::from_iter(parts).join(", "))
            }
            Self::Acl { resource, name, principal, operation, permission, .. } => {
                format!("ACL {permission:?} {principal} to {operation:?} {resource:?}:{name}")
            }
            Self::User { name, .. } => format!("user {name}"),
            Self::Policy { name, .. } => format!("policy {name}"),
        }
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct BackupRestoration {
    pub backup: Backup,
    /// Only show what would be done.
    #[serde(default)]
    pub dry_run: bool,
    /// Replace what the cluster has otherwise.
    #[serde(default)]
    pub overwrite: bool,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct BackupOutcomes {
    /// For each entry, in order.
    pub entries: Vec<EntryOutcome>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct EntryOutcome {
    pub title: String,
    pub outcome: Restored,
    /// Why it failed, or how the result differs from the backup.
    pub note: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Restored {
    Created,
    Replaced,
    Unchanged,
    /// The cluster has it otherwise, and keeps that.
    Conflict,
    Failed,
}
