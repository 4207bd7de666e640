//! What the quorum knows of cloud storage: a few numbers for each partition, however much it has in the
//! store. The records and what they hold are stored: see `record.rs` before changing one.

use std::sync::Arc;

use imbl::OrdMap;
use millrace_wire::{LeaderEpoch, NodeId, Offset, PartitionId, PartitionIndex, Timestamp, TopicId};
use serde::{Deserialize, Serialize};

use crate::{Image, NewTopic, Record, Task, TaskId, TopicDefaults};

/// Tells apart all the objects of one kind that a partition ever has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ObjectName {
    pub epoch: LeaderEpoch,
    pub number: u64,
}

/// What a partition has in the store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tier {
    /// The partition's start as clients see it. A replica's log may start later.
    pub start: Offset,
    /// The store has all from `start` up to here. Neither ever falls.
    pub end: Offset,
    /// That of the record before `end`.
    pub last_epoch: Option<LeaderEpoch>,
    pub manifest: Option<ObjectName>,
    /// With the next, of all that the manifest lists.
    pub bytes: u64,
    pub max_timestamp: Timestamp,
}

/// A node's `cloud.url`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoreSite {
    pub url: String,
    /// The machine that a directory is on.
    pub machine: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tiers {
    partitions: OrdMap<PartitionId, Tier>,
    sites: OrdMap<NodeId, StoreSite>,
    remains: OrdMap<TopicId, Arc<str>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TierRecord {
    /// A topic's tiers also go with [`Record::TopicRemoved`].
    Set {
        partition: PartitionId,
        tier: Option<Tier>,
    },
    StoreDeclared {
        node: NodeId,
        site: Option<StoreSite>,
    },
    /// With a name: the store may have objects of this topic, which does not exist. It is the only
    /// licence to delete them.
    Remains {
        topic: TopicId,
        name: Option<Arc<str>>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum TierRequest {
    /// Records the manifest of `tier` in place of `previous`. A repeat of one that succeeded succeeds.
    Publish {
        partition: PartitionId,
        epoch: LeaderEpoch,
        previous: Option<ObjectName>,
        tier: Tier,
    },
    /// Deletes the records below `start`. The one before it is of `last_epoch`.
    RaiseStart {
        partition: PartitionId,
        epoch: LeaderEpoch,
        start: Offset,
        last_epoch: Option<LeaderEpoch>,
    },
    DeclareStore {
        node: NodeId,
        site: Option<StoreSite>,
    },
    /// The store has nothing left of these deleted topics and released partitions.
    Forget {
        topics: Vec<TopicId>,
        partitions: Vec<PartitionId>,
    },
    /// Ends the task, and creates the topic whose objects it has copied.
    Restore {
        task: TaskId,
        topic: NewTopic,
        defaults: TopicDefaults,
        tiers: Vec<(PartitionIndex, Tier)>,
    },
}

impl Tier {
    pub fn is_empty(&self) -> bool {
        self.start == self.end
    }

    /// The partition's start, on a replica whose log starts at `local`.
    pub fn start_with(&self, local: Offset) -> Offset {
        if self.is_empty() { self.start.max(local) } else { self.start }
    }
}

impl Tiers {
    #[inline]
    pub fn of(&self, partition: PartitionId) -> Option<&Tier> {
        self.partitions.get(&partition)
    }

    pub fn partitions(&self) -> impl Iterator<Item = PartitionId> {
        self.partitions.keys().copied()
    }

    pub fn site(&self, node: NodeId) -> Option<&StoreSite> {
        self.sites.get(&node)
    }

    /// See [`TierRecord::Remains`].
    pub fn remains(&self) -> &OrdMap<TopicId, Arc<str>> {
        &self.remains
    }

    pub(crate) fn apply(&mut self, record: &TierRecord) {
        fn set<K: Ord + Clone, V: Clone>(map: &mut OrdMap<K, V>, key: K, value: Option<&V>) {
            match value {
                Some(value) => map.insert(key, value.clone()),
                None => map.remove(&key),
            };
        }
        match record {
            TierRecord::Set { partition, tier } => {
                set(&mut self.partitions, *partition, tier.as_ref())
            }
            TierRecord::StoreDeclared { node, site } => set(&mut self.sites, *node, site.as_ref()),
            TierRecord::Remains { topic, name } => set(&mut self.remains, *topic, name.as_ref()),
        }
    }

    pub(crate) fn forget_topic(&mut self, topic: TopicId) {
        let own: Vec<_> =
            self.partitions.range(PartitionId::all_of(topic)).map(|(id, _)| *id).collect();
        for id in own {
            self.partitions.remove(&id);
        }
    }

    pub(crate) fn forget_node(&mut self, node: NodeId) {
        self.sites.remove(&node);
    }

    pub(crate) fn to_records(&self) -> impl Iterator<Item = Record> {
        let tiers = self
            .partitions
            .iter()
            .map(|(id, tier)| TierRecord::Set { partition: *id, tier: Some(*tier) });
        let sites = self.sites.iter().map(|(node, site)| TierRecord::StoreDeclared {
            node: *node,
            site: Some(site.clone()),
        });
        let remains = self.remains.iter().map(|(topic, name)| TierRecord::Remains {
            topic: *topic,
            name: Some(Arc::clone(name)),
        });
        tiers.chain(sites).chain(remains).map(Record::Tiers)
    }
}

impl Image {
    /// The id of the topic that a restore makes. Its objects are copied before the topic exists.
    pub fn restored_by(&self, task: &Task) -> TopicId {
        let own = (u128::from(task.started.0.cast_unsigned()) << 64) | u128::from(task.id.0);
        TopicId(uuid::Uuid::from_u128(self.cluster_id().0.as_u128() ^ own))
    }

    /// Why what one broker uploads might be out of another's reach, if it might.
    pub fn store_fault(&self) -> Option<String> {
        let mut sites = self.brokers().map(|node| (node.id, self.tiers().site(node.id)));
        let (first, own) = sites.next()?;
        sites.find_map(|(node, site)| match (own, site) {
            (Some(own), Some(site)) if own.url != site.url => {
                Some(format!("nodes {first} and {node} differ in cloud.url"))
            }
            (Some(own), Some(site)) => (own.machine != site.machine).then(|| {
                format!("cloud.url is a directory, but nodes {first} and {node} are on different machines: use s3://")
            }),
            _ => {
                let node = if own.is_none() { first } else { node };
                Some(format!("node {node} has no cloud.url: several nodes must all name one store"))
            }
        })
    }
}
