//! The state that records fold into.

mod replay;

use std::ops::Bound;
use std::sync::Arc;

use imbl::OrdMap;
use imbl::ordmap::DiffItem;
use millrace_wire::{NodeId, PartitionId, ProducerId, TopicId};

use crate::topic::collision_key;
use crate::{
    ClusterId, FeatureLevel, Moves, Node, Overrides, Partition, Policy, RemovedTopic, Scope,
    TagRevision, Tagged, Tags, Topic, Users,
};

/// The text of each Cedar policy, by its name.
pub type AccessPolicies = OrdMap<Arc<str>, Arc<str>>;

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
    quotas: crate::Quotas,
    next_producer_id: ProducerId,
    /// None is empty.
    overrides: OrdMap<Scope, Arc<Overrides>>,
    moves: Moves,
    tiers: crate::Tiers,
    acls: crate::Acls,
    /// None is empty.
    tags: OrdMap<Tagged, (Arc<Tags>, TagRevision)>,
    access_policies: AccessPolicies,
    users: Users,
    tasks: crate::Tasks,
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

    /// The nodes that hold partitions and serve clients, alive or not, in order of id.
    pub fn brokers(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.nodes().filter(|node| node.roles.broker)
    }

    /// The brokers that may be given new replicas.
    pub fn hosts(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.brokers().filter(|node| !self.tasks.is_draining(node.id))
    }

    pub fn is_active(&self, id: NodeId) -> bool {
        self.node(id).is_some_and(|node| node.is_active())
    }

    pub fn is_alive(&self, id: NodeId) -> bool {
        self.node(id).is_some_and(|node| node.is_alive())
    }

    /// The safest of the brokers' policies, with what was changed at run time.
    pub fn policy(&self) -> Policy {
        let current = |node: &Arc<Node>| node.policy.under(|key| self.node_override(node.id, key));
        self.brokers().map(current).reduce(Policy::safest).unwrap_or_default()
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

    /// [`Self::topics_from`], without those that no list shows.
    pub fn listed_topics_from<'a>(
        &'a self,
        first: &str,
    ) -> impl Iterator<Item = &'a Arc<Topic>> + use<'a> {
        self.topics_from(first).filter(|topic| topic.is_listed())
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

    /// The topics that only `earlier` has.
    pub fn topics_gone_since<'a>(&'a self, earlier: &'a Self) -> impl Iterator<Item = TopicId> {
        earlier.topics.diff(&self.topics).filter_map(|difference| match difference {
            DiffItem::Remove(id, _) => Some(*id),
            _ => None,
        })
    }

    pub fn partition(&self, id: PartitionId) -> Option<&Partition> {
        self.topic_by_id(id.topic)?.partition(id.index)
    }

    /// Those of every topic, without the [released](Partition::is_released) ones.
    pub fn partitions(&self) -> impl Iterator<Item = (PartitionId, &Partition)> {
        self.topics.values().flat_map(|topic| topic.placed())
    }

    /// Of [`Self::partitions`].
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

    pub fn overrides(&self, scope: &Scope) -> &Overrides {
        static NONE: Overrides = Overrides::new();
        self.overrides.get(scope).map_or(&NONE, |overrides| overrides)
    }

    pub fn group_overrides(&self, group: &str) -> &Overrides {
        self.overrides(&Scope::Group(group.into()))
    }

    /// What was set at run time for the node, or else for all nodes.
    pub fn node_override(&self, node: NodeId, key: &str) -> Option<&str> {
        let scopes = [Scope::Node(node), Scope::Cluster];
        scopes.iter().find_map(|scope| self.overrides(scope).get(key)).map(|value| value.trim())
    }

    pub fn acls(&self) -> &crate::Acls {
        &self.acls
    }

    pub fn tiers(&self) -> &crate::Tiers {
        &self.tiers
    }

    pub fn moves(&self) -> &Moves {
        &self.moves
    }

    pub fn users(&self) -> &Users {
        &self.users
    }

    pub fn tasks(&self) -> &crate::Tasks {
        &self.tasks
    }

    pub fn quotas(&self) -> &crate::Quotas {
        &self.quotas
    }

    /// The scopes that have overrides.
    pub fn scopes(&self) -> impl ExactSizeIterator<Item = &Scope> {
        self.overrides.keys()
    }

    pub fn tags(&self, resource: &Tagged) -> &Tags {
        static NONE: Tags = Tags::new();
        self.tags.get(resource).map_or(&NONE, |(tags, _)| tags)
    }

    pub fn topic_tags(&self, name: &str) -> &Tags {
        self.tags(&Tagged::Topic(name.into()))
    }

    pub fn group_tags(&self, name: &str) -> &Tags {
        self.tags(&Tagged::Group(name.into()))
    }

    /// `None` for a resource without tags.
    pub fn tag_revision(&self, resource: &Tagged) -> Option<TagRevision> {
        self.tags.get(resource).map(|(_, revision)| *revision)
    }

    /// The resources that have tags.
    pub fn tagged(&self) -> impl ExactSizeIterator<Item = (&Tagged, &Tags)> {
        self.tags.iter().map(|(resource, (tags, _))| (resource, &**tags))
    }

    pub fn access_policies(&self) -> &AccessPolicies {
        &self.access_policies
    }

    pub(crate) fn colliding_name(&self, name: &str) -> Option<&Arc<str>> {
        self.names_by_collision_key.get(&collision_key(name)?)
    }
}
