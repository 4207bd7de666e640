//! Topics, their partitions and their names. These types are stored: see `record.rs` before changing one.

use std::collections::BTreeMap;
use std::sync::Arc;

use millrace_wire::{LeaderEpoch, NodeId, PartitionId, PartitionIndex, TopicId};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::Refusal;

/// The topic in which groups keep their state.
pub const OFFSETS_TOPIC: &str = "__consumer_offsets";

const INTERNAL_TOPICS: [&str; 3] = [OFFSETS_TOPIC, "__transaction_state", "__share_group_state"];
const MAX_NAME_BYTES: usize = 249;

/// The settings that a user gave a topic, as they were written.
pub type Overrides = BTreeMap<String, String>;

pub type Replicas = SmallVec<[NodeId; 4]>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Topic {
    pub id: TopicId,
    pub name: Arc<str>,
    /// In index order, and never empty.
    pub partitions: Vec<Partition>,
    pub overrides: Overrides,
}

impl Topic {
    pub fn partition(&self, index: PartitionIndex) -> Option<&Partition> {
        self.partitions.get(usize::try_from(index.0).ok()?)
    }

    pub fn partitions_with_ids(&self) -> impl Iterator<Item = (PartitionId, &Partition)> {
        let id = |index| PartitionId { topic: self.id, index: PartitionIndex(index) };
        (0..).map(id).zip(&self.partitions)
    }

    pub fn replication_factor(&self) -> usize {
        self.partitions.first().map_or(0, |partition| partition.replicas.len())
    }

    pub fn is_internal(&self) -> bool {
        is_internal_topic(&self.name)
    }
}

/// Counts every change to a partition's leader, replicas or ISR.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PartitionEpoch(pub i32);

/// Where one partition lives.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Partition {
    pub leader: Option<NodeId>,
    pub leader_epoch: LeaderEpoch,
    pub partition_epoch: PartitionEpoch,
    /// The preferred leader comes first.
    pub replicas: Replicas,
    pub isr: Replicas,
}

impl Partition {
    /// An empty partition, with which every replica is in sync.
    pub(crate) fn new(replicas: Replicas) -> Self {
        Self {
            leader: replicas.first().copied(),
            leader_epoch: LeaderEpoch(0),
            partition_epoch: PartitionEpoch(0),
            isr: replicas.clone(),
            replicas,
        }
    }

    pub(crate) fn renew_leadership(&mut self) {
        self.leader_epoch.0 = self.leader_epoch.0.saturating_add(1);
        self.partition_epoch.0 = self.partition_epoch.0.saturating_add(1);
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
    INTERNAL_TOPICS.contains(&name)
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
    Err(Refusal::InvalidName(fault))
}

/// Metric names do not tell '.' from '_', so two topics may not differ only in that.
pub(crate) fn collision_key(name: &str) -> Option<Arc<str>> {
    name.contains(['.', '_']).then(|| name.replace('.', "_").into())
}
