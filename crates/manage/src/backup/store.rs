//! Writes an entry of a backup, by the operations that check, authorize and audit any other change.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use millrace_access::{Operation, Resource};
use millrace_broker::{Change, Error, Fault, FaultKind, RowEdit, Rows, Table};
use millrace_coordinator::{GroupPolicy, Start};
use millrace_metadata::{
    Acl, ConfigChange, NewTopic, QuotaChange, QuotaKey, Scope, Token, UserChange, Verifier,
};
use millrace_settings::MIRROR_KEY;
use millrace_wire::{NodeId, Offset, PartitionId, PartitionIndex, Timestamp};

use super::restore::quota_entity;
use crate::error::ApiError;
use crate::groups::MAX_TIMEOUT_SECONDS;
use crate::model::{BackupEntry, End, SavedToken, SavedVerifier};
use crate::routes::Session;

/// The rows that one change of the registry's table adds, beside one that is larger.
const ROWS_BYTES: usize = 1 << 20;
const MAX_TOKEN_ID_BYTES: usize = 64;

impl Session {
    pub(super) async fn store_entry(
        &self,
        entry: BackupEntry,
        replaces: bool,
    ) -> Result<(), ApiError> {
        let Self { broker, caller } = self;
        match entry {
            BackupEntry::Settings { node, config } => {
                broker
                    .configure_nodes(caller, node.map(NodeId), ConfigChange::Replace(config))
                    .await?;
            }
            BackupEntry::GroupSettings { group, config } => {
                let change = (Scope::Group(group.into()), ConfigChange::Replace(config));
                broker.configure(caller, vec![change], false).await.remove(0)?;
            }
            BackupEntry::Topic { name, mut config, tags, .. } if replaces => {
                // A mirror stays one, though no backup says so.
                let mark = broker
                    .image()
                    .topic(&name)
                    .and_then(|it| it.overrides.get(MIRROR_KEY).cloned());
                config.extend(mark.map(|mark| (MIRROR_KEY.to_owned(), mark)));
                let change = (name.clone(), ConfigChange::Replace(config));
                broker.configure_topics(caller, vec![change], false).await.remove(0)?;
                broker.authorize(caller, Operation::Tag, Resource::Topic(&name))?;
                broker.replace_tags(caller, Resource::Topic(&name), tags).await?;
            }
            BackupEntry::Topic { name, partition_count, replication_factor, config, tags } => {
                let topic = NewTopic {
                    partition_count: Some(partition_count),
                    replication_factor: Some(replication_factor),
                    overrides: config,
                    ..NewTopic::named(name)
                };
                broker.create_tagged_topic(caller, topic, tags).await?;
            }
            BackupEntry::Group { name, order, timeout_ms, start, tags } => {
                if !(1..=MAX_TIMEOUT_SECONDS as i32 * 1000).contains(&timeout_ms) {
                    return Err(malformed("timeout_ms"));
                }
                let start = if start == End::Latest { Start::Latest } else { Start::Earliest };
                let policy = GroupPolicy { order, timeout_ms, start, ephemeral: false };
                broker.put_group(caller, &name, policy, Some(tags)).await?;
            }
            BackupEntry::Offsets { group, topic, cursors } => {
                let topic = self.topic(&topic).await?.id;
                let cursors = Vec::from_iter(cursors.iter().map(|it| {
                    (PartitionId { topic, index: PartitionIndex(it.partition) }, Offset(it.offset))
                }));
                broker.reset_group(caller, &group, cursors, false).await?;
            }
            BackupEntry::Schemas { rows } => {
                let audit = broker.begin_changes(caller, |_| {
                    vec![Change::new("RestoreSchemas", Resource::Cluster, "")]
                });
                audit.conclude(self.store_schemas(&rows).await)?;
            }
            BackupEntry::SubjectTags { subject, tags } => {
                broker.authorize(caller, Operation::Tag, Resource::Subject(&subject))?;
                broker.replace_tags(caller, Resource::Subject(&subject), tags).await?;
            }
            BackupEntry::Quota { entity, limits } => {
                let mut edits = BTreeMap::from(QuotaKey::ALL.map(|key| (key.name(), None)));
                edits.extend(limits.iter().map(|(key, value)| (key.as_str(), Some(*value))));
                let change = QuotaChange::new(quota_entity(&entity)?, edits).map_err(Error::from);
                broker.alter_quotas(caller, vec![change], false).await.remove(0)?;
            }
            BackupEntry::Acl {
                resource,
                name,
                pattern,
                principal,
                host,
                operation,
                permission,
            } => {
                let (name, principal, host) = (name.into(), principal.into(), host.into());
                let acl = Acl { name, resource, pattern, principal, host, operation, permission };
                broker.create_acls(caller, vec![acl]).await?.remove(0)?;
            }
            BackupEntry::User { name, roles, verifiers, tokens, password_opens_console } => {
                let mut steps = Vec::from_iter(replaces.then_some(UserChange::Remove));
                steps.extend([UserChange::Create, UserChange::SetRoles(roles)]);
                for saved in verifiers {
                    steps.push(verifier(&saved).ok_or_else(|| malformed("verifier"))?);
                }
                for saved in tokens {
                    steps.push(token(saved).ok_or_else(|| malformed("token"))?);
                }
                steps.extend(password_opens_console.then_some(UserChange::AdmitPassword));
                broker.change_users(caller, vec![(name, steps)]).await.remove(0)?;
            }
            BackupEntry::Policy { name, cedar } => {
                broker.set_policy(caller, name, Some(cedar)).await?
            }
        }
        Ok(())
    }

    async fn store_schemas(&self, saved: &BTreeMap<String, String>) -> Result<(), Fault> {
        let decide = |present: Rows| {
            std::future::ready(missing_rows(&present, saved).map(|edits| {
                let is_whole = edits.is_empty();
                (edits, is_whole)
            }))
        };
        while !self.broker.change_table::<bool, Fault, _>(Table::Schemas, decide).await? {}
        Ok(())
    }
}

/// The next of those that `present` lacks.
fn missing_rows(present: &Rows, saved: &BTreeMap<String, String>) -> Result<Vec<RowEdit>, Fault> {
    if present
        .under("")
        .any(|(key, value)| saved.get(key).map(String::as_bytes) != Some(&value[..]))
    {
        return Err(Fault::new(FaultKind::Conflict, "a schema was registered during the restore"));
    }
    let (mut edits, mut bytes) = (Vec::new(), 0);
    for (key, value) in saved.iter().filter(|(key, _)| present.get(key).is_none()) {
        bytes += key.len() + value.len();
        if bytes > ROWS_BYTES && !edits.is_empty() {
            break;
        }
        edits.push((key.clone(), Some(Bytes::from(value.clone()))));
    }
    Ok(edits)
}

fn verifier(saved: &SavedVerifier) -> Option<UserChange> {
    let key = |text: &str| STANDARD.decode(text).ok().filter(|key| matches!(key.len(), 32 | 64));
    let verifier = Verifier {
        salt: STANDARD.decode(&saved.salt).ok()?,
        iterations: saved.iterations,
        stored_key: key(&saved.stored_key)?,
        server_key: key(&saved.server_key)?,
    };
    Some(UserChange::SetVerifier(saved.scram, verifier))
}

fn token(SavedToken { id, sha256, created_ms, expires_ms }: SavedToken) -> Option<UserChange> {
    Some(UserChange::AddToken(Token {
        id: Some(id).filter(|id| (1..=MAX_TOKEN_ID_BYTES).contains(&id.len()))?,
        hash: STANDARD.decode(sha256).ok()?.try_into().ok()?,
        created: Timestamp(created_ms),
        expires: expires_ms.map(Timestamp),
    }))
}

fn malformed(what: &str) -> ApiError {
    ApiError::bad_request(format!("its {what} is malformed"))
}
