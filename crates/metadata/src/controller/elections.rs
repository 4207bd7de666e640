//! Elections beyond those that a node's change of state brings: after data was lost, and of the
//! preferred leader.

use millrace_wire::{NodeId, PartitionId};

use super::{Draft, configs};
use crate::{
    Election, Image, Incarnation, LogEndReport, Partition, Policy, Record, Refusal, Response,
};

impl Draft {
    pub(super) fn return_leadership(&mut self, node: NodeId) -> Response {
        if self.image.is_active(node)
            && self.image.partitions().any(|(_, p)| p.awaits_return_of(node))
        {
            self.emit(Record::LeadershipReturned { node });
        }
        Response::Done
    }

    pub(super) fn hold(&mut self, election: Election, partitions: Vec<PartitionId>) -> Response {
        let winners: Vec<_> =
            partitions.iter().map(|id| winner(&self.image, *id, election)).collect();
        let won = partitions
            .into_iter()
            .zip(&winners)
            .filter_map(|(id, it)| Some((id, *it.as_ref().ok()?)));
        self.change_partitions(won, |_, _, partition, leader| match election {
            Election::Preferred => partition.elect(leader),
            Election::Unclean => partition.elect_unclean(leader),
        });
        Response::Outcomes(winners.into_iter().map(|winner| winner.map(drop)).collect())
    }

    pub(super) fn report_loss(&mut self, node: NodeId, partitions: Vec<PartitionId>) -> Response {
        self.change_partitions(partitions.iter().map(|id| (*id, ())), |image, _, partition, ()| {
            if partition.replicas.contains(&node) {
                partition.distrust(node, |other| image.is_active(other));
            }
        });
        self.elect_by_log_ends(partitions);
        Response::Done
    }

    pub(super) fn report_log_ends(
        &mut self,
        node: NodeId,
        incarnation: Incarnation,
        ends: Vec<LogEndReport>,
    ) -> Result<Response, Refusal> {
        if self.current(node, incarnation)?.is_active() {
            let reports = ends.iter().map(|report| (report.partition, report));
            self.change_partitions(reports, |_, _, partition, report| {
                if partition.wants_log_end(node) && partition.leader_epoch == report.leader_epoch {
                    partition.log_ends.retain(|(reporter, _)| *reporter != node);
                    partition.log_ends.push((node, report.end));
                }
            });
            self.elect_by_log_ends(ends.iter().map(|report| report.partition).collect());
        }
        Ok(Response::Done)
    }

    /// For when the set of nodes to wait for, or the policy, has changed.
    pub(super) fn elect_by_log_ends_everywhere(&mut self) {
        let reported = self.image.partitions().filter(|(_, p)| !p.log_ends.is_empty());
        self.elect_by_log_ends(reported.map(|(id, _)| id).collect());
    }

    pub(super) fn elect_by_log_ends(&mut self, mut partitions: Vec<PartitionId>) {
        partitions.retain(|id| self.image.partition(*id).is_some_and(|p| !p.log_ends.is_empty()));
        let by_default = self.image.policy().unclean_election;
        self.change_partitions(
            partitions.into_iter().map(|id| (id, ())),
            |image, id, partition, ()| {
                let overrides = image.topic_by_id(id.topic).map(|topic| &topic.overrides);
                let unclean = overrides.and_then(|set| configs::flag(set, Policy::UNCLEAN_KEY));
                if let Some(leader) = longest_log(image, partition, unclean.unwrap_or(by_default)) {
                    partition.elect_unclean(leader);
                }
            },
        );
    }
}

fn winner(image: &Image, id: PartitionId, election: Election) -> Result<NodeId, Refusal> {
    let partition = image.partition(id).ok_or(Refusal::UnknownPartition)?;
    if !election.is_needed(partition) {
        return Err(Refusal::ElectionNotNeeded);
    }
    let is_fit = |node: &NodeId| image.is_active(*node) && partition.awaits_return_of(*node);
    match election {
        Election::Preferred => {
            partition.replicas.first().copied().filter(is_fit).ok_or(Refusal::PreferredOutOfSync)
        }
        Election::Unclean => longest_log(image, partition, true).ok_or(Refusal::NoCandidate),
    }
}

/// The active replica with the highest last epoch, then the highest offset, once nobody is left to
/// wait for.
///
/// Every active replica is heard, not only the last known ones: one that left the ISR earlier may have
/// more than they have kept. One that is offline counts as one whose node is down.
fn longest_log(image: &Image, partition: &Partition, unclean: bool) -> Option<NodeId> {
    let has_reported = |node: &NodeId| partition.known_end(*node).is_some();
    let active = || partition.replicas.iter().copied().filter(|node| image.is_active(*node));
    // Of equal logs the last one wins, which this makes the preferred replica's.
    let best = active().rev().max_by_key(|node| partition.log_end(*node))?;
    // An empty log would erase the others, so it wins only when all are known.
    let awaited = match partition.known_end(best)?.epoch {
        Some(_) => &partition.last_known,
        None => &partition.replicas,
    };
    let is_best_there_is = partition.eligible.is_empty() && awaited.iter().all(has_reported);
    (active().all(|node| partition.log_end(node).is_some()) && (unclean || is_best_there_is))
        .then_some(best)
}
