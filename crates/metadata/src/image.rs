//! The state that records fold into.

use std::ops::Bound;
use std::sync::Arc;

use imbl::OrdMap;
use imbl::ordmap::DiffItem;
use millrace_wire::{NodeId, PartitionId, ProducerId, TopicId};

use crate::topic::collision_key;
use crate::{
    ClusterId, FeatureLevel, Moves, Node, NodeState, Overrides, Partition, Partitioning, Policy,
    Record, RemovedTopic, Scope, TagRevision, Tagged, Tags, Topic, Users,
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

    /// Folds in one record. It cannot fail: whatever can be refused, the controller refused earlier.
    pub fn apply(&mut self, record: &Record) {
        match record {
            Record::ClusterFounded { id, level } => {
                self.cluster_id = *id;
                self.feature_level = *level;
            }
            Record::FeatureLevelRaised(level) => self.feature_level = *level,
            Record::NodeRegistered(node) => {
                self.nodes.insert(node.id, Arc::new(node.clone()));
            }
            Record::NodeStateChanged { node, state } => self.change_state(*node, *state),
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
            Record::Partitioned { topic, partitioning } => {
                self.change(*topic, |topic| topic.partitioning.clone_from(partitioning));
            }
            Record::Reshaped { topic, reshape } => self.change(*topic, |topic| {
                topic.change_lineage(|lineage| _ = lineage.reshape(*reshape));
            }),
            Record::Sealed { topic, partition, seal } => self.change(*topic, |topic| {
                topic.change_lineage(|lineage| lineage.seal(*partition, seal.clone()));
            }),
            Record::TopicRemoved(removed) => self.remove(removed),
            Record::RemovalConfirmed { topic, node } => self.confirm_removal(*topic, *node),
            Record::Tasks(record) => self.tasks.apply(record),
            Record::QuotaSet { entity, limits } => self.quotas.set(entity, limits),
            Record::ProducerIdsAllocated { next } => self.next_producer_id = *next,
            Record::PolicyDeclared { node, policy } => {
                self.change_node(*node, |node| node.policy = *policy);
            }
            Record::NodeWiped { node } => {
                let is_active = self.activity();
                self.change_each(|p| p.replicas.contains(node), |p| p.distrust(*node, &is_active));
            }
            Record::LeadershipReturned { node } => {
                self.change_each(|p| p.awaits_return_of(*node), |p| p.elect(*node));
            }
            Record::PartitionsChanged { topic, partitions } => self.change(*topic, |topic| {
                for (index, changed) in partitions {
                    if let Some(partition) = topic.partitions.get_mut(index.0 as usize) {
                        partition.clone_from(changed);
                    }
                }
            }),
            Record::MinimumChanged { topic, minimum } => self.change(*topic, |topic| {
                let differing = topic.partitions.iter_mut().filter(|p| p.min_in_sync != *minimum);
                differing.for_each(|partition| partition.set_minimum(*minimum));
            }),
            Record::Configured { scope, overrides } if overrides.is_empty() => {
                self.overrides.remove(scope);
            }
            Record::Configured { scope, overrides } => {
                self.overrides.insert(scope.clone(), Arc::new(overrides.clone()));
            }
            Record::ReassignmentChanged { partition, reassignment } => {
                self.moves.set(*partition, reassignment.as_ref());
            }
            Record::ReplicaRetired { node, partition, epoch } => {
                self.moves.retire(*node, *partition, *epoch)
            }
            Record::RetirementConfirmed { node, partition } => {
                self.moves.confirm(*node, *partition)
            }
            Record::Tagged { resource, tags, .. } if tags.is_empty() => {
                self.tags.remove(resource);
            }
            Record::Tagged { resource, tags, revision } => {
                self.tags.insert(resource.clone(), (Arc::clone(tags), *revision));
            }
            Record::AccessPolicySet { name, cedar: Some(cedar) } => {
                self.access_policies.insert(Arc::clone(name), Arc::clone(cedar));
            }
            Record::AccessPolicySet { name, cedar: None } => {
                self.access_policies.remove(name);
            }
            Record::AclCreated(acl) => _ = self.acls.rules.insert(Arc::clone(acl)),
            Record::AclDeleted(acl) => _ = self.acls.rules.remove(acl),
            Record::LoginsDeclared { node, has_logins } => {
                self.acls.declare_logins(*node, *has_logins)
            }
            Record::AuthorizerDeclared { node, authorizer } => {
                self.acls.declare(*node, authorizer.as_ref())
            }
            Record::Tiers(record) => self.tiers.apply(record),
            Record::NodeRemoved { node } => self.remove_node(*node),
            Record::UserChanged { name, user } => self.users.set(name, user.as_ref()),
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
        let ranged = self.topics.values().filter(|topic| topic.partitioning != Partitioning::Fixed);
        records.extend(ranged.map(|topic| Record::Partitioned {
            topic: topic.id,
            partitioning: topic.partitioning.clone(),
        }));
        records.extend(self.quotas.to_records());
        records.extend(self.removed_topics().cloned().map(Record::TopicRemoved));
        records.extend(self.scopes().map(|scope| Record::Configured {
            scope: scope.clone(),
            overrides: self.overrides(scope).clone(),
        }));
        records.extend(self.moves.to_records());
        records.extend(self.tiers.to_records());
        records.extend(self.acls.to_records());
        records.extend(self.tags.iter().map(|(resource, (tags, revision))| Record::Tagged {
            resource: resource.clone(),
            tags: Arc::clone(tags),
            revision: *revision,
        }));
        records.extend(self.access_policies.iter().map(|(name, cedar)| Record::AccessPolicySet {
            name: Arc::clone(name),
            cedar: Some(Arc::clone(cedar)),
        }));
        records.extend(self.users.to_records());
        records.extend(self.tasks.to_records());
        records
    }

    fn insert(&mut self, topic: &Arc<Topic>) {
        self.partition_count += topic.placed_count();
        self.ids_by_name.insert(Arc::clone(&topic.name), topic.id);
        if let Some(key) = collision_key(&topic.name) {
            self.names_by_collision_key.insert(key, Arc::clone(&topic.name));
        }
        self.topics.insert(topic.id, Arc::clone(topic));
    }

    fn change(&mut self, id: TopicId, change: impl FnOnce(&mut Topic)) {
        if let Some(topic) = self.topics.get_mut(&id) {
            self.partition_count -= topic.placed_count();
            change(Arc::make_mut(topic));
            self.partition_count += topic.placed_count();
        }
    }

    fn change_node(&mut self, id: NodeId, change: impl FnOnce(&mut Node)) {
        if let Some(node) = self.nodes.get_mut(&id) {
            change(Arc::make_mut(node));
        }
    }

    /// Copies only the topics that have an affected partition.
    fn change_each(
        &mut self,
        is_affected: impl Fn(&Partition) -> bool,
        change: impl Fn(&mut Partition),
    ) {
        let topics = self.topics.values().filter(|topic| topic.partitions.iter().any(&is_affected));
        for id in topics.map(|topic| topic.id).collect::<Vec<_>>() {
            self.change(id, |topic| {
                topic.partitions.iter_mut().filter(|p| is_affected(p)).for_each(&change);
            });
        }
    }

    /// [`Self::is_active`] as it is now, for use while the image changes.
    pub(crate) fn activity(&self) -> impl Fn(NodeId) -> bool + use<> {
        let active = self.nodes().filter(|node| node.is_active());
        let active: Vec<_> = active.map(|node| node.id).collect();
        move |node| active.binary_search(&node).is_ok()
    }

    fn change_state(&mut self, node: NodeId, state: NodeState) {
        self.change_node(node, |node| node.state = state);
        let is_active = self.activity();
        let withdraw = |partition: &mut Partition| partition.withdraw(node, &is_active);
        match state {
            NodeState::Fenced => {
                self.change_each(|p| p.isr.contains(&node) || p.log_end(node).is_some(), withdraw);
            }
            NodeState::Stopping => {
                let has_other = |p: &Partition| p.isr.iter().any(|other| is_active(*other));
                self.change_each(|p| p.isr.contains(&node) && has_other(p), withdraw);
            }
            NodeState::Active => self.change_each(
                |partition| partition.leader.is_none() && partition.eligible.contains(&node),
                |partition| partition.elect(node),
            ),
        }
    }

    fn remove(&mut self, removed: &RemovedTopic) {
        if let Some(topic) = self.topics.remove(&removed.id) {
            self.partition_count -= topic.placed_count();
            self.ids_by_name.remove(&topic.name);
            self.tags.remove(&Tagged::Topic(Arc::clone(&topic.name)));
            if let Some(key) = collision_key(&topic.name) {
                self.names_by_collision_key.remove(&key);
            }
        }
        self.moves.forget_topic(removed.id);
        self.tiers.forget_topic(removed.id);
        self.removed.insert(removed.id, removed.clone());
    }

    fn remove_node(&mut self, node: NodeId) {
        self.nodes.remove(&node);
        self.tasks.forget_node(node);
        self.overrides.remove(&Scope::Node(node));
        self.moves.forget_node(node);
        self.tiers.forget_node(node);
        self.acls.declare(node, None);
        self.acls.declare_logins(node, false);
        self.removed.clone().keys().for_each(|topic| self.confirm_removal(*topic, node));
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
