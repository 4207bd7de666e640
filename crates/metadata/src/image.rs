//! The state that records fold into.

use std::ops::Bound;
use std::sync::Arc;

use imbl::OrdMap;
use imbl::ordmap::DiffItem;
use millrace_wire::{NodeId, PartitionId, ProducerId, TopicId};

use crate::topic::collision_key;
use crate::{ClusterId, FeatureLevel, Node, Partition, Record, RemovedTopic, Topic};

/// The cluster's metadata at one moment.
///
/// A clone shares everything, and a change copies only the topics that it touches. So a reader finds
/// what changed between two images without looking at the rest: see [`Self::topics_changed_since`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Image {
    cluster_id: ClusterId,
    feature_level: FeatureLevel,
    nodes: OrdMap<NodeId, Arc<Node>>,
    topics: OrdMap<TopicId, Arc<Topic>>,
    ids_by_name: OrdMap<Arc<str>, TopicId>,
    names_by_collision_key: OrdMap<Arc<str>, Arc<str>>,
    partition_count: usize,
    removed: OrdMap<TopicId, RemovedTopic>,
    next_producer_id: ProducerId,
}

impl Image {
    pub fn is_founded(&self) -> bool {
        self.feature_level > FeatureLevel(0)
    }

    pub fn cluster_id(&self) -> ClusterId {
        self.cluster_id
    }

    pub fn feature_level(&self) -> FeatureLevel {
        self.feature_level
    }

    pub fn node(&self, id: NodeId) -> Option<&Arc<Node>> {
        self.nodes.get(&id)
    }

    /// In order of id.
    pub fn nodes(&self) -> impl ExactSizeIterator<Item = &Arc<Node>> {
        self.nodes.values()
    }

    pub fn topic(&self, name: &str) -> Option<&Arc<Topic>> {
        self.topics.get(self.ids_by_name.get(name)?)
    }

    pub fn topic_by_id(&self, id: TopicId) -> Option<&Arc<Topic>> {
        self.topics.get(&id)
    }

    /// In order of name.
    pub fn topics(&self) -> impl ExactSizeIterator<Item = &Arc<Topic>> {
        self.ids_by_name.values().map(|id| &self.topics[id])
    }

    /// In order of name, from `first` on.
    pub fn topics_from<'a>(
        &'a self,
        first: &str,
    ) -> impl Iterator<Item = &'a Arc<Topic>> + use<'a> {
        let names = (Bound::Included(Arc::<str>::from(first)), Bound::Unbounded);
        self.ids_by_name.range::<_, Arc<str>>(names).map(|(_, id)| &self.topics[id])
    }

    /// The topics that `earlier` lacks or has otherwise. It skips what the two images share.
    pub fn topics_changed_since<'a>(
        &'a self,
        earlier: &'a Self,
    ) -> impl Iterator<Item = &'a Arc<Topic>> {
        earlier.topics.diff(&self.topics).filter_map(|difference| match difference {
            DiffItem::Add(_, topic) | DiffItem::Update { new: (_, topic), .. } => Some(topic),
            DiffItem::Remove(..) => None,
        })
    }

    pub fn partition(&self, id: PartitionId) -> Option<&Partition> {
        self.topic_by_id(id.topic)?.partition(id.index)
    }

    /// Over all topics.
    pub fn partition_count(&self) -> usize {
        self.partition_count
    }

    /// Deleted topics of which some node may still have files.
    pub fn removed_topics(&self) -> impl ExactSizeIterator<Item = &RemovedTopic> {
        self.removed.values()
    }

    pub fn removed_topic(&self, id: TopicId) -> Option<&RemovedTopic> {
        self.removed.get(&id)
    }

    /// No producer has been given this id or a higher one.
    pub fn next_producer_id(&self) -> ProducerId {
        self.next_producer_id
    }

    pub(crate) fn colliding_name(&self, name: &str) -> Option<&Arc<str>> {
        self.names_by_collision_key.get(&collision_key(name)?)
    }

    /// Folds in one record. It cannot fail: whatever can be refused, the controller refused earlier.
    pub fn apply(&mut self, record: &Record) {
        match record {
            Record::ClusterFounded { id, level } => {
                self.cluster_id = *id;
                self.feature_level = *level;
            }
            Record::NodeRegistered(node) => {
                self.nodes.insert(node.id, Arc::new(node.clone()));
            }
            Record::AllLeadershipsRenewed { leader } => self.renew_all_leaderships(*leader),
            Record::LeadershipsRenewed { topic, partitions } => self.change(*topic, |topic| {
                for index in partitions {
                    if let Some(partition) = topic.partitions.get_mut(index.0 as usize) {
                        partition.renew_leadership();
                    }
                }
            }),
            Record::TopicCreated(topic) => self.insert(topic),
            Record::PartitionsAdded { topic, partitions } => {
                self.change(*topic, |topic| topic.partitions.extend_from_slice(partitions));
            }
            Record::TopicConfigured { topic, overrides } => {
                self.change(*topic, |topic| topic.overrides.clone_from(overrides));
            }
            Record::TopicRemoved(removed) => self.remove(removed),
            Record::RemovalConfirmed { topic, node } => self.confirm_removal(*topic, *node),
            Record::ProducerIdsAllocated { next } => self.next_producer_id = *next,
        }
    }

    /// The fewest records that fold into this image: its snapshot.
    pub fn to_records(&self) -> Vec<Record> {
        let mut records = vec![
            Record::ClusterFounded { id: self.cluster_id, level: self.feature_level },
            Record::ProducerIdsAllocated { next: self.next_producer_id },
        ];
        records.extend(self.nodes().map(|node| Record::NodeRegistered(Node::clone(node))));
        records.extend(self.topics.values().cloned().map(Record::TopicCreated));
        records.extend(self.removed_topics().cloned().map(Record::TopicRemoved));
        records
    }

    fn insert(&mut self, topic: &Arc<Topic>) {
        self.partition_count += topic.partitions.len();
        self.ids_by_name.insert(Arc::clone(&topic.name), topic.id);
        if let Some(key) = collision_key(&topic.name) {
            self.names_by_collision_key.insert(key, Arc::clone(&topic.name));
        }
        self.topics.insert(topic.id, Arc::clone(topic));
    }

    fn change(&mut self, id: TopicId, change: impl FnOnce(&mut Topic)) {
        if let Some(topic) = self.topics.get_mut(&id) {
            self.partition_count -= topic.partitions.len();
            change(Arc::make_mut(topic));
            self.partition_count += topic.partitions.len();
        }
    }

    fn renew_all_leaderships(&mut self, leader: NodeId) {
        let is_led = |partition: &Partition| partition.leader == Some(leader);
        let topics = self.topics.values().filter(|topic| topic.partitions.iter().any(is_led));
        for id in topics.map(|topic| topic.id).collect::<Vec<_>>() {
            self.change(id, |topic| {
                let led = topic.partitions.iter_mut().filter(|partition| is_led(partition));
                led.for_each(Partition::renew_leadership);
            });
        }
    }

    fn remove(&mut self, removed: &RemovedTopic) {
        if let Some(topic) = self.topics.remove(&removed.id) {
            self.partition_count -= topic.partitions.len();
            self.ids_by_name.remove(&topic.name);
            if let Some(key) = collision_key(&topic.name) {
                self.names_by_collision_key.remove(&key);
            }
        }
        self.removed.insert(removed.id, removed.clone());
    }

    fn confirm_removal(&mut self, topic: TopicId, node: NodeId) {
        if let Some(removed) = self.removed.get_mut(&topic) {
            removed.nodes.retain(|pending| *pending != node);
            if removed.nodes.is_empty() {
                self.removed.remove(&topic);
            }
        }
    }
}

impl<'a> Extend<&'a Record> for Image {
    fn extend<I: IntoIterator<Item = &'a Record>>(&mut self, records: I) {
        records.into_iter().for_each(|record| self.apply(record));
    }
}

impl<'a> FromIterator<&'a Record> for Image {
    fn from_iter<I: IntoIterator<Item = &'a Record>>(records: I) -> Self {
        let mut image = Self::default();
        image.extend(records);
        image
    }
}
