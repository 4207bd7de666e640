//! Replicas on their way between nodes. [`Reassignment`] is stored: see `record.rs` before changing it.
//!
//! Invariants:
//!
//! - A partition that is being reassigned keeps all of its replicas until the reassignment ends.
//! - A retired replica is none of its partition's replicas. So a node never deletes files while it
//!   is being sent the same partition anew.

use imbl::OrdMap;
use millrace_wire::{LeaderEpoch, NodeId, PartitionId, PartitionIndex, TopicId};
use serde::{Deserialize, Serialize};

use crate::{Partition, Record, Replicas, Topic};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reassignment {
    /// What a cancellation returns to.
    pub original: Replicas,
    pub target: Replicas,
}

impl Reassignment {
    pub fn adding(&self) -> Replicas {
        self.target.iter().copied().filter(|node| !self.original.contains(node)).collect()
    }

    pub fn removing(&self, partition: &Partition) -> Replicas {
        partition.replicas.iter().copied().filter(|node| !self.target.contains(node)).collect()
    }

    /// The target, and then those that are to leave.
    pub fn replicas(&self, partition: &Partition) -> Replicas {
        self.target.iter().copied().chain(self.removing(partition)).collect()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Moves {
    reassignments: OrdMap<PartitionId, Reassignment>,
    /// Former replicas whose files may still exist, each with the first leader epoch without it.
    /// Beside a removed topic, this is a node's only licence to delete them.
    retired: OrdMap<NodeId, OrdMap<PartitionId, LeaderEpoch>>,
}

impl Moves {
    pub fn is_empty(&self) -> bool {
        self.reassignments.is_empty() && self.retired.is_empty()
    }

    pub fn reassignment(&self, id: PartitionId) -> Option<&Reassignment> {
        self.reassignments.get(&id)
    }

    /// In order of id.
    pub fn reassignments(&self) -> impl Iterator<Item = (PartitionId, &Reassignment)> {
        self.reassignments.iter().map(|(id, reassignment)| (*id, reassignment))
    }

    pub fn retired_on(&self, node: NodeId) -> impl Iterator<Item = (PartitionId, LeaderEpoch)> {
        self.retired.get(&node).into_iter().flatten().map(|(id, epoch)| (*id, *epoch))
    }

    pub(crate) fn retirement(&self, node: NodeId, id: PartitionId) -> Option<LeaderEpoch> {
        self.retired.get(&node)?.get(&id).copied()
    }

    /// How many replicas the partition has, without those that it is gaining.
    pub(crate) fn settled_count(&self, id: PartitionId, partition: &Partition) -> usize {
        self.reassignment(id).map_or(partition.replicas.len(), |moving| moving.original.len())
    }

    /// How many replicas a new partition of `topic` gets.
    pub fn replication_factor(&self, topic: &Topic) -> usize {
        topic.placed().next().map_or(0, |(id, first)| self.settled_count(id, first))
    }

    pub(crate) fn moving_in(&self, topic: TopicId) -> impl Iterator<Item = PartitionId> {
        keys_in(&self.reassignments, topic)
    }

    /// The nodes that have a retired replica of `topic`.
    pub(crate) fn former_hosts(&self, topic: TopicId) -> impl Iterator<Item = NodeId> {
        let hosts =
            self.retired.iter().filter(move |(_, own)| keys_in(own, topic).next().is_some());
        hosts.map(|(node, _)| *node)
    }

    pub(crate) fn set(&mut self, id: PartitionId, reassignment: Option<&Reassignment>) {
        match reassignment {
            Some(reassignment) => self.reassignments.insert(id, reassignment.clone()),
            None => self.reassignments.remove(&id),
        };
    }

    pub(crate) fn retire(&mut self, node: NodeId, id: PartitionId, epoch: LeaderEpoch) {
        self.retired.entry(node).or_default().insert(id, epoch);
    }

    pub(crate) fn confirm(&mut self, node: NodeId, id: PartitionId) {
        if let Some(own) = self.retired.get_mut(&node) {
            own.remove(&id);
            if own.is_empty() {
                self.forget_node(node);
            }
        }
    }

    pub(crate) fn forget_node(&mut self, node: NodeId) {
        self.retired.remove(&node);
    }

    pub(crate) fn forget_topic(&mut self, topic: TopicId) {
        let before = self.clone();
        before.moving_in(topic).for_each(|id| self.set(id, None));
        for (node, own) in &before.retired {
            keys_in(own, topic).for_each(|id| self.confirm(*node, id));
        }
    }

    pub(crate) fn to_records(&self) -> impl Iterator<Item = Record> {
        let moving = self.reassignments().map(|(partition, reassignment)| {
            Record::ReassignmentChanged { partition, reassignment: Some(reassignment.clone()) }
        });
        let retired = self.retired.keys().flat_map(|&node| {
            let record =
                move |(partition, epoch)| Record::ReplicaRetired { node, partition, epoch };
            self.retired_on(node).map(record)
        });
        moving.chain(retired)
    }
}

fn keys_in<T>(map: &OrdMap<PartitionId, T>, topic: TopicId) -> impl Iterator<Item = PartitionId> {
    let id = |index| PartitionId { topic, index: PartitionIndex(index) };
    map.range(id(0)..=id(i32::MAX)).map(|(id, _)| *id)
}
