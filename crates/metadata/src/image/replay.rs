//! What each record does to an image, and the records that give an image back.

use std::sync::Arc;

use millrace_wire::{NodeId, TopicId};

use super::Image;
use crate::topic::collision_key;
use crate::{Node, NodeState, Partition, Partitioning, Record, RemovedTopic, Scope, Tagged, Topic};

impl Image {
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
