//! What nodes report about themselves: a start, a reopened directory, deleted files.

use millrace_wire::{NodeId, PartitionId, TopicId};

use super::Draft;
use crate::{FeatureLevel, Incarnation, Node, Record, Refusal, Registration, Response};

impl Draft {
    pub(super) fn register(&mut self, registration: Registration) -> Result<Response, Refusal> {
        let Registration { cluster, node: id, directory, rack, endpoints } = registration;
        let supports = FeatureLevel::SUPPORTED;
        if !self.image.is_founded() {
            self.emit(Record::ClusterFounded { id: cluster, level: supports });
        }
        if cluster != self.image.cluster_id() {
            return Err(Refusal::OtherCluster { ours: self.image.cluster_id(), theirs: cluster });
        }
        if supports < self.image.feature_level() {
            return Err(Refusal::UnsupportedFeatureLevel(self.image.feature_level()));
        }
        let incarnation = match self.image.node(id) {
            // The newcomer has none of the data for which this id stands in the ISRs.
            Some(known) if known.directory != directory => {
                return Err(Refusal::NodeIdTaken { node: id, directory: known.directory });
            }
            Some(known) => Incarnation(known.incarnation.0 + 1),
            None => Incarnation(1),
        };
        let node = Node { id, directory, incarnation, supports, rack, endpoints };
        self.emit(Record::NodeRegistered(node));
        self.emit(Record::AllLeadershipsRenewed { leader: id });
        Ok(Response::Done)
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
