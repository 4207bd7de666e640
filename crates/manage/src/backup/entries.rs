//! What the cluster holds, as the entries of a backup.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use millrace_broker::{Broker, Caller, Fault, FaultKind, Rows, Table, is_sink_group};
use millrace_coordinator::{GroupKind, GroupReport, Start, TopicReport};
use millrace_metadata::{Acl, Image, QuotaEntity, QuotaLimits, Scope, Tagged, Topic, User};
use millrace_settings::MIRROR_KEY;
use millrace_wire::Timestamp;

use crate::model::{BackupEntry, End, SavedCursor, SavedToken, SavedVerifier};

/// Policies come last, since one may forbid the rest of the restore.
pub(super) async fn all(broker: &Broker, image: &Image) -> Result<Vec<BackupEntry>, Fault> {
    let mut entries = Vec::from_iter(image.scopes().filter_map(|scope| settings(image, scope)));
    let topics = image.topics().filter(|it| !it.is_internal() && !it.is_inlet());
    entries.extend(topics.map(|it| topic(image, it)));
    for listing in broker.list_all_groups(&Caller::node(), ("", usize::MAX), None).await? {
        let Some(report) = report(broker, &listing.summary.id).await? else { continue };
        if report.summary.kind != GroupKind::Share
            && !report.policy.ephemeral
            && !is_sink_group(&report.summary.id)
        {
            entries.push(group(image, &report));
            entries.extend(report.topics.iter().filter_map(|place| offsets(image, &report, place)));
        }
    }
    entries.extend(schemas(&broker.read_table(Table::Schemas).await?));
    entries.extend(image.tagged().filter_map(|(resource, _)| match resource {
        Tagged::Subject(name) => subject_tags(image, name),
        _ => None,
    }));
    entries.extend(image.quotas().iter().map(|(entity, limits)| quota(entity, limits)));
    entries.extend(image.acls().starting_at("").map(|it| acl(it)));
    entries.extend(image.users().iter().map(|(name, it)| user(name, it, broker.now())));
    entries.extend(image.access_policies().keys().filter_map(|name| policy(image, name)));
    Ok(entries)
}

pub(super) async fn report(broker: &Broker, group: &str) -> Result<Option<GroupReport>, Fault> {
    match broker.report_group(&Caller::node(), group).await {
        Err(fault) if fault.kind == FaultKind::NotFound => Ok(None),
        found => found.map(Some),
    }
}

pub(super) fn settings(image: &Image, scope: &Scope) -> Option<BackupEntry> {
    let config = Some(image.overrides(scope).clone()).filter(|it| !it.is_empty())?;
    Some(match scope {
        Scope::Cluster => BackupEntry::Settings { node: None, config },
        Scope::Node(node) => BackupEntry::Settings { node: Some(node.0), config },
        Scope::Group(group) => BackupEntry::GroupSettings { group: group.to_string(), config },
    })
}

/// Its partition count and replication factor.
pub(super) fn shape(image: &Image, topic: &Topic) -> (i32, i16) {
    let partitions = topic.lineage().map_or(topic.partitions.len(), |it| it.open().len());
    (partitions as i32, image.moves().replication_factor(topic) as i16)
}

/// Connectors are not backed up, so a mirror comes back as an ordinary topic.
pub(super) fn topic(image: &Image, topic: &Topic) -> BackupEntry {
    let ((partition_count, replication_factor), mut config) =
        (shape(image, topic), topic.overrides.clone());
    config.remove(MIRROR_KEY);
    let (name, tags) = (topic.name.to_string(), image.topic_tags(&topic.name).clone());
    BackupEntry::Topic { name, partition_count, replication_factor, config, tags }
}

pub(super) fn group(image: &Image, report: &GroupReport) -> BackupEntry {
    BackupEntry::Group {
        name: report.summary.id.to_string(),
        order: report.policy.order,
        timeout_ms: report.policy.timeout_ms,
        start: if report.policy.start == Start::Latest { End::Latest } else { End::Earliest },
        tags: image.group_tags(&report.summary.id).clone(),
    }
}

fn offsets(image: &Image, report: &GroupReport, place: &TopicReport) -> Option<BackupEntry> {
    let topic = image.topic_by_id(place.id).filter(|_| !place.cursors.is_empty())?;
    let cursors = place
        .cursors
        .iter()
        .map(|(index, offset)| SavedCursor { partition: index.0, offset: offset.0 });
    Some(BackupEntry::Offsets {
        group: report.summary.id.to_string(),
        topic: topic.name.to_string(),
        cursors: cursors.collect(),
    })
}

fn schemas(rows: &Rows) -> Option<BackupEntry> {
    let texts = rows
        .under("")
        .map(|(key, value)| (key.to_owned(), String::from_utf8_lossy(value).into_owned()));
    rows.under("").next().map(|_| BackupEntry::Schemas { rows: texts.collect() })
}

pub(super) fn subject_tags(image: &Image, subject: &str) -> Option<BackupEntry> {
    let tags = image.tags(&Tagged::Subject(subject.into())).clone();
    (!tags.is_empty()).then(|| BackupEntry::SubjectTags { subject: subject.to_owned(), tags })
}

pub(super) fn quota(entity: &QuotaEntity, limits: &QuotaLimits) -> BackupEntry {
    BackupEntry::Quota {
        entity: entity
            .parts()
            .map(|(kind, name)| (kind.to_owned(), name.given().map(str::to_owned)))
            .collect(),
        limits: limits.iter().map(|(key, value)| (key.name().to_owned(), value.0)).collect(),
    }
}

pub(super) fn acl(acl: &Acl) -> BackupEntry {
    BackupEntry::Acl {
        resource: acl.resource,
        name: acl.name.to_string(),
        pattern: acl.pattern,
        principal: acl.principal.to_string(),
        host: acl.host.to_string(),
        operation: acl.operation,
        permission: acl.permission,
    }
}

/// Without its sessions, and the tokens that have expired.
pub(super) fn user(name: &str, user: &User, now: Timestamp) -> BackupEntry {
    let verifiers = user.verifiers.iter().map(|(scram, it)| SavedVerifier {
        scram: *scram,
        salt: STANDARD.encode(&it.salt),
        iterations: it.iterations,
        stored_key: STANDARD.encode(&it.stored_key),
        server_key: STANDARD.encode(&it.server_key),
    });
    let valid = user.tokens.iter().filter(|it| it.expires.is_none_or(|at| at > now));
    let tokens = valid.map(|it| SavedToken {
        id: it.id.clone(),
        sha256: STANDARD.encode(it.hash),
        created_ms: it.created.0,
        expires_ms: it.expires.map(|at| at.0),
    });
    BackupEntry::User {
        name: name.to_owned(),
        roles: user.roles.clone(),
        verifiers: verifiers.collect(),
        tokens: tokens.collect(),
        password_opens_console: user.password_opens_console,
    }
}

pub(super) fn policy(image: &Image, name: &str) -> Option<BackupEntry> {
    let cedar = image.access_policies().get(name)?.to_string();
    Some(BackupEntry::Policy { name: name.to_owned(), cedar })
}
