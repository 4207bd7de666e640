//! Range topics: their inlets, and the two steps of a split, a merge or a conversion.
//!
//! The first step adds the children and has the parents stop taking records. The parents' leaders see
//! that in their images and report where they ended, which is the second. Both are stored, so whichever
//! nodes fail in between, the leaders of the moment finish the change.
//!
//! A sealed partition whose messages have expired is released: it loses its replicas for good.

use std::sync::Arc;

use millrace_range::{Lineage, MAX_LINEAGE, Reshape, ReshapeError, inlet_name};
use millrace_settings::RangeConfig;
use millrace_wire::{PartitionId, TopicId};
use uuid::Uuid;

use super::{Draft, configs, placement};
use crate::{
    Conversion, FeatureLevel, Overrides, Partitioning, RangeFault, Record, Refusal, Response,
    SealReport, Topic, TopicOutcome, check_topic_name,
};

const PARTITIONING: &str = "partitioning";
const LANES: &str = "range.lanes";
/// The pairs of a parent and a child that a conversion may make. A description lists them all.
const MAX_PARENTAGES: usize = 1_000_000;

impl Draft {
    /// How many lanes a topic with these overrides gets, if it is a range topic and can have them.
    pub(super) fn plan_inlet(
        &self,
        name: &str,
        overrides: &Overrides,
        (partitions, added): (usize, usize),
    ) -> Result<Option<usize>, Refusal> {
        let Some(RangeConfig { lanes, .. }) = RangeConfig::of(overrides) else { return Ok(None) };
        self.require(FeatureLevel(2))?;
        let inlet = inlet_name(name);
        if check_topic_name(&inlet).is_err() {
            return Err(RangeFault::NameTooLong.into());
        }
        let taken = self.image.topic(&inlet).map(|topic| &topic.name);
        if let Some(other) = taken.or(self.image.colliding_name(&inlet)) {
            return Err(RangeFault::InletTaken(Arc::clone(other)).into());
        }
        if partitions > MAX_LINEAGE {
            return Err(RangeFault::from(ReshapeError::TooLong).into());
        }
        self.check_room(added + lanes)?;
        Ok(Some(lanes))
    }

    /// Makes `topic` a range topic, with the lanes that [`Self::plan_inlet`] gave.
    pub(super) fn open_inlet(
        &mut self,
        topic: &Topic,
        lineage: Lineage,
        lanes: usize,
        id: Uuid,
    ) -> TopicOutcome {
        let placed =
            placement::spread(&self.image, lanes, self.image.moves().replication_factor(topic))?;
        let inlet = TopicId(id);
        self.emit(Record::TopicCreated(Arc::new(Topic {
            id: inlet,
            name: inlet_name(&topic.name).into(),
            partitions: self.empty_partitions(placed, &topic.overrides),
            overrides: topic.overrides.clone(),
            partitioning: Partitioning::Fixed,
        })));
        let partitioning = Partitioning::Inlet { topic: topic.id };
        self.emit(Record::Partitioned { topic: inlet, partitioning });
        let partitioning = Partitioning::Range { inlet, lineage: Arc::new(lineage) };
        self.emit(Record::Partitioned { topic: topic.id, partitioning });
        self.topic_named(&topic.name)
    }

    pub(super) fn inlet_of(&self, topic: &Topic) -> Option<Arc<Topic>> {
        self.image.topic_by_id(topic.inlet()?).cloned()
    }

    /// Refuses a change to what makes `topic` a range topic or not. What `overrides` leaves out is kept,
    /// since Kafka's older request replaces them all.
    pub(super) fn keep_partitioning(
        &self,
        topic: &Topic,
        overrides: &mut Overrides,
    ) -> Result<(), Refusal> {
        refuse_inlet(topic)?;
        let inlet = self.inlet_of(topic);
        for key in [PARTITIONING, LANES].into_iter().filter(|_| inlet.is_some()) {
            if let Some(value) = topic.overrides.get(key) {
                overrides.entry(key.to_owned()).or_insert_with(|| value.clone());
            }
        }
        let name = Arc::clone(&topic.name);
        match (inlet.map(|it| it.partitions.len()), RangeConfig::of(overrides).map(|it| it.lanes)) {
            (None, Some(_)) => Err(RangeFault::Unconfirmed(name).into()),
            (Some(_), None) => Err(RangeFault::Irreversible(name).into()),
            (Some(lanes), Some(wanted)) if wanted != lanes => Err(RangeFault::Lanes(lanes).into()),
            _ => Ok(()),
        }
    }

    pub(super) fn reshape(&mut self, (name, reshape): (String, Reshape)) -> TopicOutcome {
        let topic = self.topic_named(&name)?;
        refuse_inlet(&topic)?;
        let lineage = topic.lineage().ok_or_else(|| RangeFault::Fixed(Arc::clone(&topic.name)))?;
        let children = Lineage::clone(lineage).reshape(reshape).map_err(RangeFault::from)?;
        self.check_room(children.len())?;
        self.add_children(&topic, children.len())?;
        self.emit(Record::Reshaped { topic: topic.id, reshape });
        self.topic_named(&name)
    }

    pub(super) fn convert(&mut self, conversion: Conversion, inlet_id: Uuid) -> TopicOutcome {
        let topic = self.topic_named(&conversion.name)?;
        refuse_inlet(&topic)?;
        super::topics::refuse_internal(&topic)?;
        if topic.lineage().is_some() {
            return Err(RangeFault::Converted(Arc::clone(&topic.name)).into());
        }
        let fixed = topic.partitions.len();
        let count = match conversion.partition_count {
            Some(count @ ..=0) => return Err(Refusal::InvalidPartitionCount(count)),
            count => count.map_or(fixed, |count| count as usize),
        };
        if count > MAX_PARENTAGES / fixed {
            return Err(RangeFault::TooManyRanges(MAX_PARENTAGES / fixed).into());
        }
        let mut overrides = topic.overrides.clone();
        overrides.insert(PARTITIONING.to_owned(), "range".to_owned());
        overrides.extend(conversion.lanes.map(|lanes| (LANES.to_owned(), lanes.to_string())));
        configs::check(&overrides)?;
        let lanes = self.plan_inlet(&topic.name, &overrides, (fixed + count, count))?;
        let lanes = lanes.expect("the overrides make it a range topic");
        self.add_children(&topic, count)?;
        self.emit(Record::TopicConfigured { topic: topic.id, overrides });
        let topic = self.topic_named(&topic.name)?;
        self.open_inlet(&topic, Lineage::converted(fixed, count), lanes, inlet_id)
    }

    pub(super) fn record_seals(&mut self, reports: Vec<SealReport>) -> Response {
        let mut whole = Vec::new();
        for SealReport { partition: id, leader_epoch, seal } in reports {
            let is_news = self.image.topic_by_id(id.topic).is_some_and(|topic| {
                topic.partition(id.index).is_some_and(|it| it.leader_epoch == leader_epoch)
                    && topic.lineage().is_some_and(|lineage| lineage.awaits(id.index, &seal))
            });
            if is_news {
                // One that has lost messages keeps its replicas, where a backup may bring them back.
                let lineage = self.image.topic_by_id(id.topic).and_then(|topic| topic.lineage());
                if lineage.and_then(|it| it.end(id.index)).is_none_or(|known| known == seal.end) {
                    whole.push(id);
                }
                self.emit(Record::Sealed { topic: id.topic, partition: id.index, seal });
            }
        }
        self.release_expired(whole);
        Response::Done
    }

    fn release_expired(&mut self, mut ids: Vec<PartitionId>) {
        // An older release would show them as offline.
        if self.require(FeatureLevel(3)).is_err() {
            return;
        }
        let before = self.image.clone();
        ids.retain(|id| {
            let lineage = before.topic_by_id(id.topic).and_then(|topic| topic.lineage());
            lineage.is_some_and(|lineage| lineage.is_expired(id.index))
                && before.partition(*id).is_some_and(|partition| !partition.is_released())
        });
        let changes = ids.iter().map(|id| (*id, ()));
        self.change_partitions(changes, |_, _, partition, ()| partition.release());
        for id in ids {
            if before.moves().reassignment(id).is_some() {
                self.emit(Record::ReassignmentChanged { partition: id, reassignment: None });
            }
            self.retire(id, before.partition(id).map(|it| it.replicas.clone()).unwrap_or_default());
        }
    }

    fn add_children(&mut self, topic: &Topic, count: usize) -> Result<(), Refusal> {
        let placed =
            placement::spread(&self.image, count, self.image.moves().replication_factor(topic))?;
        let partitions = self.empty_partitions(placed, &topic.overrides);
        self.emit(Record::PartitionsAdded { topic: topic.id, partitions });
        Ok(())
    }
}

/// An inlet is changed only through its topic.
pub(super) fn refuse_inlet(topic: &Topic) -> Result<(), RangeFault> {
    topic.inlet_for().map_or(Ok(()), |name| Err(RangeFault::Inlet(name.into())))
}

pub(super) fn refuse_growth(topic: &Topic) -> Result<(), RangeFault> {
    match topic.partitioning {
        Partitioning::Fixed => Ok(()),
        Partitioning::Range { .. } => Err(RangeFault::Growth(Arc::clone(&topic.name))),
        Partitioning::Inlet { .. } => Err(RangeFault::Lanes(topic.partitions.len())),
    }
}
