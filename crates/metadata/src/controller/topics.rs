//! Creating, growing and deleting topics. Faults are looked for in Kafka's order, so that a request
//! with several gets the same error.

use std::collections::BTreeSet;
use std::sync::Arc;

use millrace_range::Lineage;
use millrace_wire::{NodeId, PartitionIndex, TopicId};
use uuid::Uuid;

use super::{Draft, configs, isr, placement, ranges};
use crate::{
    AssignmentFault, Growth, Image, MAX_NEW_PARTITIONS, MAX_PARTITIONS, NewTopic, Overrides,
    Partition, Partitioning, Record, Refusal, RemovedTopic, Replicas, Topic, TopicDefaults,
    TopicOutcome, TopicRef, check_topic_name,
};

const DEFAULT_REPLICATION_FACTOR: usize = 3;

impl Draft {
    pub(super) fn create(
        &mut self,
        new: NewTopic,
        defaults: TopicDefaults,
        new_id: &mut dyn FnMut() -> Uuid,
    ) -> TopicOutcome {
        check_topic_name(&new.name)?;
        if let Some(existing) = self.image.topic(&new.name) {
            return Err(Refusal::TopicExists(Arc::clone(&existing.name)));
        }
        if let Some(other) = self.image.colliding_name(&new.name) {
            return Err(Refusal::NameCollision(Arc::clone(other)));
        }
        configs::check(&new.overrides)?;
        self.check_engine(&Overrides::new(), &new.overrides)?;
        self.check_room(size_of(&new, defaults))?;
        let placed = if new.assignments.is_empty() {
            self.spread(&new, defaults)?
        } else if new.partition_count.is_some() || new.replication_factor.is_some() {
            return Err(Refusal::AssignmentsWithCounts);
        } else {
            placement::assigned(&self.image, in_index_order(new.assignments)?, None, &[])?
        };
        let partitions = self.empty_partitions(placed, &new.overrides);
        let count = partitions.len();
        let lanes = self.plan_inlet(&new.name, &new.overrides, (count, count))?;
        let topic = Arc::new(Topic {
            id: TopicId(new_id()),
            name: new.name.into(),
            partitions,
            overrides: new.overrides,
            partitioning: Partitioning::Fixed,
        });
        self.emit(Record::TopicCreated(Arc::clone(&topic)));
        match lanes {
            Some(lanes) => self.open_inlet(&topic, Lineage::even(count), lanes, new_id()),
            None => Ok(topic),
        }
    }

    fn spread(&self, new: &NewTopic, defaults: TopicDefaults) -> Result<Vec<Replicas>, Refusal> {
        let nodes = self.image.hosts().count();
        let replicas = match new.replication_factor.or(defaults.replication_factor) {
            Some(wanted) if wanted < 1 => {
                return Err(Refusal::InvalidReplicationFactor { wanted: wanted.into(), nodes });
            }
            Some(wanted) => wanted as usize,
            None => nodes.clamp(1, DEFAULT_REPLICATION_FACTOR),
        };
        match new.partition_count.unwrap_or(defaults.partition_count) {
            count @ ..=0 => Err(Refusal::InvalidPartitionCount(count)),
            count => placement::spread(&self.image, count as usize, replicas),
        }
    }

    pub(super) fn empty_partitions(
        &self,
        placed: Vec<Replicas>,
        overrides: &Overrides,
    ) -> Vec<Partition> {
        let replicas = placed.first().map_or(0, Replicas::len);
        let minimum = isr::wanted_minimum(self.image.policy(), overrides, replicas);
        let is_active = self.image.activity();
        placed.into_iter().map(|replicas| Partition::new(replicas, minimum, &is_active)).collect()
    }

    pub(super) fn grow(&mut self, growth: Growth) -> TopicOutcome {
        let topic = self.topic_named(&growth.name)?;
        ranges::refuse_growth(&topic)?;
        let added = added_by(&growth, &self.image);
        if added == 0 {
            let (current, wanted) = (topic.partitions.len(), growth.partition_count);
            return Err(Refusal::NotAnIncrease { current, wanted });
        }
        // A group is found by hashing its name over the partition count.
        refuse_internal(&topic)?;
        self.check_room(added)?;
        let replicas = self.image.moves().replication_factor(&topic);
        let placed = match growth.assignments {
            None => placement::spread(&self.image, added, replicas)?,
            Some(lists) if lists.len() == added => {
                placement::assigned(&self.image, lists, Some(replicas), &[])?
            }
            Some(lists) => Err(AssignmentFault::Count { added, assigned: lists.len() })?,
        };
        let partitions = self.empty_partitions(placed, &topic.overrides);
        self.emit(Record::PartitionsAdded { topic: topic.id, partitions });
        self.topic_named(&growth.name)
    }

    pub(super) fn delete(&mut self, which: TopicRef) -> TopicOutcome {
        let topic = match which {
            TopicRef::Name(name) => self.topic_named(&name)?,
            TopicRef::Id(id) => {
                self.image.topic_by_id(id).cloned().ok_or(Refusal::UnknownTopicId(id))?
            }
        };
        refuse_internal(&topic)?;
        ranges::refuse_inlet(&topic)?;
        if topic.is_protected() {
            return Err(Refusal::DeletionProtected(Arc::clone(&topic.name)));
        }
        self.inlet_of(&topic).inspect(|inlet| self.remove(inlet));
        self.remove(&topic);
        self.note_remains(&topic);
        Ok(topic)
    }

    fn remove(&mut self, topic: &Topic) {
        let mut nodes = BTreeSet::from_iter(self.image.moves().former_hosts(topic.id));
        topic.partitions.iter().for_each(|partition| nodes.extend(&partition.replicas));
        self.emit(Record::TopicRemoved(RemovedTopic {
            id: topic.id,
            partition_count: topic.partitions.len(),
            nodes: nodes.into_iter().collect(),
        }));
    }

    pub(super) fn topic_named(&self, name: &str) -> TopicOutcome {
        self.image.topic(name).cloned().ok_or_else(|| Refusal::UnknownTopic(name.to_owned()))
    }

    pub(super) fn check_room(&self, added: usize) -> Result<(), Refusal> {
        if self.image.partition_count() + added > MAX_PARTITIONS {
            return Err(Refusal::TooManyPartitions);
        }
        Ok(())
    }
}

/// Refuses an oversized request as a whole, before any partition is made.
pub(super) fn check_total(added: impl Iterator<Item = usize>) -> Result<(), Refusal> {
    if added.fold(0, usize::saturating_add) > MAX_NEW_PARTITIONS {
        return Err(Refusal::TooManyNewPartitions);
    }
    Ok(())
}

/// How many partitions `topic` asks for.
pub(super) fn size_of(topic: &NewTopic, defaults: TopicDefaults) -> usize {
    match topic.assignments.len() {
        0 => topic.partition_count.unwrap_or(defaults.partition_count).max(0) as usize,
        assigned => assigned,
    }
}

pub(super) fn added_by(growth: &Growth, image: &Image) -> usize {
    let wanted = growth.partition_count.max(0) as usize;
    image.topic(&growth.name).map_or(0, |topic| wanted.saturating_sub(topic.partitions.len()))
}

pub(super) fn refuse_internal(topic: &Topic) -> Result<(), Refusal> {
    if topic.is_internal() { Err(Refusal::InternalTopic(Arc::clone(&topic.name))) } else { Ok(()) }
}

fn in_index_order(
    mut assignments: Vec<(PartitionIndex, Vec<NodeId>)>,
) -> Result<Vec<Vec<NodeId>>, AssignmentFault> {
    assignments.sort_by_key(|(index, _)| *index);
    let numbered = assignments.into_iter().zip(0..);
    numbered
        .map(|((index, nodes), at)| (index.0 == at).then_some(nodes))
        .collect::<Option<_>>()
        .ok_or(AssignmentFault::Numbering)
}
