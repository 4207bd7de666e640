//! The life of a node: it registers, becomes active, hands over, is fenced, and may be removed.

use millrace_wire::{NodeId, PartitionId, TopicId};

use super::Draft;
use crate::{
    FeatureLevel, Incarnation, Node, NodeState, Policy, Record, Refusal, Registration, Response,
};

impl Draft {
    pub(super) fn register(&mut self, registration: Registration) -> Result<Response, Refusal> {
        let Registration {
            cluster,
            node: id,
            directory,
            rack,
            endpoints,
            address,
            roles,
            supports,
        } = registration;
        if !self.image.is_founded() {
            self.emit(Record::ClusterFounded { id: cluster, level: supports });
        }
        if cluster != self.image.cluster_id() {
            return Err(Refusal::OtherCluster { ours: self.image.cluster_id(), theirs: cluster });
        }
        if supports < self.image.feature_level() {
            return Err(Refusal::UnsupportedFeatureLevel(self.image.feature_level()));
        }
        let known = self.image.node(id).cloned();
        if let Some(known) = known.as_ref().filter(|known| known.directory != directory) {
            // Two nodes with one id would take it from each other in turn.
            if known.is_alive() {
                return Err(Refusal::NodeIdTaken { node: id, directory: known.directory });
            }
            self.emit(Record::NodeWiped { node: id });
        }
        if self.image.is_alive(id) {
            self.emit(Record::NodeStateChanged { node: id, state: NodeState::Fenced });
        }
        let last = known.as_ref().map_or(self.image.tasks().spent, |known| known.incarnation);
        self.emit(Record::NodeRegistered(Node {
            id,
            directory,
            incarnation: Incarnation(last.0 + 1),
            supports,
            rack,
            endpoints,
            address,
            roles,
            state: NodeState::Fenced,
            policy: known.map(|known| known.policy).unwrap_or_default(),
        }));
        self.elect_by_log_ends_everywhere();
        Ok(Response::Done)
    }

    pub(super) fn raise_feature_level(&mut self) -> Response {
        let common = self.image.nodes().map(|node| node.supports).min();
        if let Some(level) = common.filter(|level| *level > self.image.feature_level()) {
            self.emit(Record::FeatureLevelRaised(level));
        }
        Response::Done
    }

    pub(super) fn activate(
        &mut self,
        node: NodeId,
        incarnation: Incarnation,
        policy: Policy,
    ) -> Result<Response, Refusal> {
        let known = self.current(node, incarnation)?;
        if known.is_alive() {
            return Ok(Response::Done);
        }
        if known.policy != policy {
            let before = self.image.policy();
            self.emit(Record::PolicyDeclared { node, policy });
            self.follow_policy(before);
        }
        self.emit(Record::NodeStateChanged { node, state: NodeState::Active });
        self.widen_internal_topics();
        self.elect_by_log_ends_everywhere();
        Ok(Response::Done)
    }

    pub(super) fn hand_over(
        &mut self,
        node: NodeId,
        incarnation: Incarnation,
    ) -> Result<Response, Refusal> {
        if self.current(node, incarnation)?.is_active() {
            self.emit(Record::NodeStateChanged { node, state: NodeState::Stopping });
        }
        Ok(Response::Done)
    }

    pub(super) fn fence(&mut self, nodes: Vec<(NodeId, Incarnation)>) -> Response {
        for (node, incarnation) in nodes {
            if self.current(node, incarnation).is_ok_and(Node::is_alive) {
                self.emit(Record::NodeStateChanged { node, state: NodeState::Fenced });
            }
        }
        self.elect_by_log_ends_everywhere();
        Response::Done
    }

    pub(super) fn remove_node(&mut self, node: NodeId) -> Result<Response, Refusal> {
        if self.image.node(node).ok_or(Refusal::UnknownNode(node))?.is_alive() {
            return Err(Refusal::InvalidRequest(format!("node {node} is running: stop it first")));
        }
        let is_bound_for =
            |id| self.image.moves().reassignment(id).is_some_and(|it| it.target.contains(&node));
        let held = self
            .image
            .partitions()
            .filter(|(id, it)| it.replicas.contains(&node) || is_bound_for(*id));
        if let count @ 1.. = held.count() {
            let fault = format!("node {node} has {count} replica(s): reassign them first");
            return Err(Refusal::InvalidRequest(fault));
        }
        self.require(FeatureLevel(2))?;
        let policy = self.image.policy();
        let spent = self.image.node(node).map(|it| it.incarnation).unwrap_or_default();
        if spent > self.image.tasks().spent && self.require(FeatureLevel(3)).is_ok() {
            self.emit(Record::Tasks(crate::TaskRecord::IncarnationsSpent(spent)));
        }
        self.emit(Record::NodeRemoved { node });
        self.follow_policy(policy);
        self.elect_by_log_ends_everywhere();
        Ok(Response::Done)
    }

    /// The node, unless it has started again since it had `incarnation`.
    pub(super) fn current(&self, id: NodeId, incarnation: Incarnation) -> Result<&Node, Refusal> {
        let node = self.image.node(id).filter(|node| node.incarnation == incarnation);
        node.map(|node| &**node).ok_or(Refusal::StaleIncarnation(id))
    }

    pub(super) fn renew(&mut self, leader: NodeId, mut partitions: Vec<PartitionId>) -> Response {
        partitions.retain(|id| self.image.partition(*id).is_some_and(|p| p.leader == Some(leader)));
        partitions.sort_unstable();
        partitions.dedup();
        for of_topic in partitions.chunk_by(|a, b| a.topic == b.topic) {
            let partitions = of_topic.iter().map(|id| id.index).collect();
            self.emit(Record::LeadershipsRenewed { topic: of_topic[0].topic, partitions });
        }
        Response::Done
    }

    pub(super) fn confirm_removal(&mut self, node: NodeId, topics: Vec<TopicId>) -> Response {
        for topic in topics {
            if self.image.removed_topic(topic).is_some_and(|topic| topic.nodes.contains(&node)) {
                self.emit(Record::RemovalConfirmed { topic, node });
            }
        }
        Response::Done
    }
}
