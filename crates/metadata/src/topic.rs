//! Topics and their names. These types are stored: see `record.rs` before changing one.

use std::collections::BTreeMap;
use std::sync::Arc;

use millrace_wire::{PartitionId, PartitionIndex, TopicId};
use serde::{Deserialize, Serialize};

use crate::{Partition, Partitioning, Refusal, Replicas};

/// The topic in which groups keep their state.
pub const OFFSETS_TOPIC: &str = "__consumer_offsets";
/// Where transactional ids keep their state.
pub const TRANSACTIONS_TOPIC: &str = "__transaction_state";
/// The audit log.
pub const AUDIT_TOPIC: &str = "__millrace_audit";
/// The tables of the cluster's own services, which no client reads or writes.
pub const TABLE_TOPICS: [&str; 3] =
    ["__millrace_schemas", "__millrace_connectors", "__millrace_instances"];

const INTERNAL_TOPICS: [&str; 4] =
    [OFFSETS_TOPIC, TRANSACTIONS_TOPIC, "__share_group_state", AUDIT_TOPIC];
const MAX_NAME_BYTES: usize = 249;

/// The settings that a user gave a topic, as they were written.
pub type Overrides = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Topic {
    pub id: TopicId,
    pub name: Arc<str>,
    /// In index order, and never empty.
    pub partitions: Vec<Partition>,
    pub overrides: Overrides,
    /// It is stored in records of its own, and so is missing from a topic in a [`Response`](crate::Response).
    #[serde(skip)]
    pub partitioning: Partitioning,
}

impl Topic {
    pub fn partition(&self, index: PartitionIndex) -> Option<&Partition> {
        self.partitions.get(usize::try_from(index.0).ok()?)
    }

    pub fn partitions_with_ids(&self) -> impl Iterator<Item = (PartitionId, &Partition)> {
        let id = |index| PartitionId { topic: self.id, index: PartitionIndex(index) };
        (0..).map(id).zip(&self.partitions)
    }

    /// Its partitions without the [released](Partition::is_released) ones.
    pub fn placed(&self) -> impl Iterator<Item = (PartitionId, &Partition)> {
        self.partitions_with_ids().filter(|(_, partition)| !partition.is_released())
    }

    pub(crate) fn placed_count(&self) -> usize {
        self.lineage().map_or(self.partitions.len(), |_| self.placed().count())
    }

    pub fn replication_factor(&self) -> usize {
        self.placed().next().map_or(0, |(_, partition)| partition.replicas.len())
    }

    /// The `min.insync.replicas` that holds for all of its partitions.
    pub fn min_in_sync(&self) -> u16 {
        self.placed().map(|(_, partition)| partition.min_in_sync).min().unwrap_or(1)
    }

    /// Whether `deletion.protection` is set.
    pub fn is_protected(&self) -> bool {
        self.overrides
            .get("deletion.protection")
            .is_some_and(|it| it.trim().eq_ignore_ascii_case("true"))
    }

    /// Whether it has `storage.engine=cloud`. An inlet shares that override, and does not follow it.
    pub fn is_tiered(&self) -> bool {
        !self.is_inlet() && millrace_settings::CloudConfig::is_chosen(&self.overrides)
    }

    pub fn is_internal(&self) -> bool {
        is_internal_topic(&self.name)
    }

    /// Kafka has no audit log and no tables, so these are shown only to those who ask by name.
    pub fn is_listed(&self) -> bool {
        &*self.name != AUDIT_TOPIC && !TABLE_TOPICS.contains(&&*self.name)
    }
}

/// A deleted topic whose files may still exist. It is a node's only licence to delete them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RemovedTopic {
    pub id: TopicId,
    pub partition_count: usize,
    /// The nodes that have yet to confirm that their files are gone, in ascending order.
    pub nodes: Replicas,
}

/// Whether the cluster keeps its own state in the topic of this name.
pub fn is_internal_topic(name: &str) -> bool {
    INTERNAL_TOPICS.contains(&name) || TABLE_TOPICS.contains(&name)
}

/// Applies Kafka's rules for a topic's name.
pub fn check_topic_name(name: &str) -> Result<(), Refusal> {
    let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    let fault = match name {
        "" => "it is empty",
        "." | ".." => "it may not be '.' or '..'",
        _ if !name.bytes().all(legal) => "it may hold only ASCII letters, digits, '.', '_' and '-'",
        _ if name.len() > MAX_NAME_BYTES => "it is longer than 249 characters",
        _ => return Ok(()),
    };
    Err(Refusal::InvalidName(fault.to_owned()))
}

/// Metric names do not tell '.' from '_', so two topics may not differ only in that.
pub(crate) fn collision_key(name: &str) -> Option<Arc<str>> {
    name.contains(['.', '_']).then(|| name.replace('.', "_").into())
}
