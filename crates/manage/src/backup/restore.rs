//! Decides what becomes of each entry of a backup.

use std::collections::BTreeMap;

use millrace_broker::{Error, Table};
use millrace_metadata::{Overrides, QuotaEntity, Refusal, Scope, Topic};
use millrace_settings::{RangeConfig, is_range_key};
use millrace_wire::{NodeId, PartitionIndex};

use super::entries;
use crate::error::ApiError;
use crate::model::{BackupEntry, EntryOutcome, Restored, SavedCursor};
use crate::routes::Session;

pub(super) struct Restorer {
    pub session: Session,
    pub dry_run: bool,
    pub overwrite: bool,
}

/// How the cluster stands to an entry.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    Lacks,
    Has,
    Differs,
    /// It differs in a way that no restore may change.
    Excludes,
}

type Note = Option<String>;

impl Restorer {
    pub async fn restore(&self, entry: BackupEntry) -> EntryOutcome {
        let title = entry.title();
        let failure = |error: ApiError| (Restored::Failed, Some(error.detail().to_owned()));
        let (outcome, note) = self.attempt(entry).await.unwrap_or_else(failure);
        EntryOutcome { title, outcome, note }
    }

    async fn attempt(&self, mut entry: BackupEntry) -> Result<(Restored, Note), ApiError> {
        let note = self.fit(&mut entry).await?;
        let (standing, difference) = self.standing(&entry).await?;
        let note = joined([difference, note]);
        let outcome = match standing {
            Standing::Has => return Ok((Restored::Unchanged, note)),
            Standing::Lacks => Restored::Created,
            Standing::Differs if self.overwrite => Restored::Replaced,
            Standing::Differs => return Ok((Restored::Conflict, note)),
            Standing::Excludes => {
                let note = "the registry holds other schemas, whose ids messages may carry";
                return Ok((Restored::Conflict, Some(note.to_owned())));
            }
        };
        if !self.dry_run {
            self.session.store_entry(entry, outcome == Restored::Replaced).await?;
        }
        Ok((outcome, note))
    }

    /// Cuts the entry down to what this cluster can hold, and says what that changed.
    async fn fit(&self, entry: &mut BackupEntry) -> Result<Note, ApiError> {
        let (image, now) = (self.session.broker.image(), self.session.broker.now());
        Ok(match entry {
            BackupEntry::Topic { name, partition_count, replication_factor, config, .. } => {
                let saved = (*partition_count, *replication_factor);
                let nodes = i16::try_from(image.hosts().count()).unwrap_or(i16::MAX);
                let present = image.topic(name).map(|topic| entries::shape(&image, topic));
                let (partitions, replicas) = present.unwrap_or((saved.0, saved.1.min(nodes)));
                (*partition_count, *replication_factor) = (partitions, replicas);
                let shape = ((partitions, replicas) != saved).then(|| {
                    format!("it has {partitions} partition(s) of {replicas} replica(s) here, and had {} of {}", saved.0, saved.1)
                });
                joined([shape, image.topic(name).and_then(|topic| fit_partitioning(topic, config))])
            }
            BackupEntry::Offsets { topic, cursors, .. } => self.fit_cursors(topic, cursors).await?,
            BackupEntry::User { tokens, .. } => {
                tokens.retain(|token| token.expires_ms.is_none_or(|at| at > now.0));
                None
            }
            _ => None,
        })
    }

    async fn fit_cursors(
        &self,
        name: &str,
        cursors: &mut Vec<SavedCursor>,
    ) -> Result<Note, ApiError> {
        let Session { broker, caller } = &self.session;
        if self.dry_run && broker.image().topic(name).is_none() {
            return Ok(Some("the topic will be empty, so every offset becomes 0".to_owned()));
        }
        let (topic, saved) = (self.session.readable_topic(name).await?, cursors.len());
        cursors
            .retain(|it| it.offset >= 0 && topic.partition(PartitionIndex(it.partition)).is_some());
        let indexes = Vec::from_iter(cursors.iter().map(|it| PartitionIndex(it.partition)));
        let (extents, mut lowered) = (broker.extents(caller, topic.id, indexes).await, 0);
        for (cursor, extent) in cursors.iter_mut().zip(extents) {
            let end = extent?.latest.0;
            lowered += usize::from(cursor.offset > end);
            cursor.offset = cursor.offset.min(end);
        }
        let dropped = saved - cursors.len();
        Ok(joined([
            (lowered > 0).then(|| format!("{lowered} offset(s) lowered to the partition's end")),
            (dropped > 0)
                .then(|| format!("{dropped} offset(s) left out, which the topic has no place for")),
        ]))
    }

    /// The note says what differs.
    async fn standing(&self, entry: &BackupEntry) -> Result<(Standing, Note), ApiError> {
        let (broker, image) = (&self.session.broker, self.session.broker.image());
        let present = match entry {
            BackupEntry::Settings { node: None, .. } => entries::settings(&image, &Scope::Cluster),
            BackupEntry::Settings { node: Some(node), .. } => {
                let node = NodeId(*node);
                image.node(node).ok_or(Error::from(Refusal::UnknownNode(node)))?;
                entries::settings(&image, &Scope::Node(node))
            }
            BackupEntry::GroupSettings { group, .. } => {
                entries::settings(&image, &Scope::Group(group.as_str().into()))
            }
            BackupEntry::Topic { name, .. } => {
                image.topic(name).map(|topic| entries::topic(&image, topic))
            }
            BackupEntry::Group { name, .. } => {
                entries::report(broker, name).await?.map(|report| entries::group(&image, &report))
            }
            BackupEntry::Offsets { group, topic, cursors } => {
                let (report, id) =
                    (entries::report(broker, group).await?, image.topic(topic).map(|it| it.id));
                let place =
                    report.iter().flat_map(|it| &it.topics).find(|place| Some(place.id) == id);
                let each = cursors.iter().map(|saved| {
                    let present = place.and_then(|it| it.cursor(PartitionIndex(saved.partition)));
                    compare(present.map(|offset| offset.0), saved.offset)
                });
                return Ok((overall(each), None));
            }
            BackupEntry::Schemas { rows } => {
                return Ok((self.standing_of_schemas(rows).await?, None));
            }
            BackupEntry::SubjectTags { subject, .. } => entries::subject_tags(&image, subject),
            BackupEntry::Quota { entity, .. } => {
                let entity = quota_entity(entity)?;
                image.quotas().of(&entity).map(|limits| entries::quota(&entity, limits))
            }
            BackupEntry::Acl { name, .. } => {
                let named = image.acls().starting_at(name).take_while(|it| *it.name == **name);
                named.map(|it| entries::acl(it)).find(|it| it == entry)
            }
            BackupEntry::User { name, .. } => {
                image.users().get(name).map(|user| entries::user(name, user, broker.now()))
            }
            BackupEntry::Policy { name, .. } => entries::policy(&image, name),
        };
        Ok((compare(present.as_ref(), entry), present.and_then(|it| difference(&it, entry))))
    }

    /// Ids are given in turn, so two registries cannot be merged. One can only be completed.
    async fn standing_of_schemas(
        &self,
        saved: &BTreeMap<String, String>,
    ) -> Result<Standing, ApiError> {
        let present = self.session.broker.read_table(Table::Schemas).await?;
        let each = saved
            .iter()
            .map(|(key, value)| compare(present.get(key).map(|it| &it[..]), value.as_bytes()));
        Ok(match overall(each) {
            Standing::Has => Standing::Has,
            Standing::Lacks if present.under("").all(|(key, _)| saved.contains_key(key)) => {
                Standing::Lacks
            }
            _ => Standing::Excludes,
        })
    }
}

pub(super) fn quota_entity(parts: &BTreeMap<String, Option<String>>) -> Result<QuotaEntity, Error> {
    Ok(QuotaEntity::new(parts.iter().map(|(kind, name)| (kind.as_str(), name.as_deref())))?)
}

/// A topic that exists stays the kind that it is. One from a bucket, or a mirror, has fixed partitions.
fn fit_partitioning(topic: &Topic, config: &mut Overrides) -> Note {
    let is_range = topic.lineage().is_some();
    if RangeConfig::of(config).is_some() == is_range {
        return None;
    }
    config.retain(|key, _| !is_range_key(key));
    config.extend(topic.overrides.clone().into_iter().filter(|(key, _)| is_range_key(key)));
    Some(format!("it stays a topic with {} partitions", if is_range { "range" } else { "fixed" }))
}

/// It names fields and no values, which may be secrets.
fn difference(present: &BackupEntry, saved: &BackupEntry) -> Note {
    let (present, saved) = (serde_json::to_value(present).ok()?, serde_json::to_value(saved).ok()?);
    let differing =
        saved.as_object()?.iter().filter(|(key, value)| present.get(key.as_str()) != Some(*value));
    let fields = Vec::from_iter(differing.map(|(key, _)| key.as_str()));
    (!fields.is_empty()).then(|| format!("it differs in {}", fields.join(", ")))
}

fn joined(notes: [Note; 2]) -> Note {
    notes.into_iter().flatten().reduce(|first, second| format!("{first}; {second}"))
}

fn compare<T: PartialEq>(present: Option<T>, saved: T) -> Standing {
    match present {
        None => Standing::Lacks,
        Some(present) if present == saved => Standing::Has,
        Some(_) => Standing::Differs,
    }
}

fn overall(parts: impl Iterator<Item = Standing>) -> Standing {
    parts.fold(Standing::Has, |so_far, part| {
        if so_far == Standing::Differs || part == Standing::Has { so_far } else { part }
    })
}
