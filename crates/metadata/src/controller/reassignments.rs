//! Moving a partition's replicas. It first gains the new ones, which enter the ISR like any follower,
//! and loses the old ones only when it can spare them.
//!
//! A cancellation is a reassignment to the original replicas, and so is just as safe.

use millrace_wire::{LeaderEpoch, NodeId, PartitionId};

use super::{Draft, isr, placement};
use crate::{
    FeatureLevel, Image, Incarnation, Partition, Reassignment, Record, Refusal, Replicas, Response,
};

impl Draft {
    pub(super) fn reassign(
        &mut self,
        targets: Vec<(PartitionId, Option<Vec<NodeId>>)>,
        may_resize: bool,
    ) -> Result<Response, Refusal> {
        self.require(FeatureLevel(2))?;
        let ids = targets.iter().map(|(id, _)| *id).collect();
        let outcomes = targets.into_iter().map(|(id, target)| self.aim(id, target, may_resize));
        let outcomes = outcomes.collect();
        self.advance_reassignments(ids);
        Ok(Response::Outcomes(outcomes))
    }

    pub(super) fn aim(
        &mut self,
        id: PartitionId,
        target: Option<Vec<NodeId>>,
        may_resize: bool,
    ) -> Result<(), Refusal> {
        let replicas = &self.image.partition(id).ok_or(Refusal::UnknownPartition)?.replicas;
        let ongoing = self.image.moves().reassignment(id);
        let (original, aimed_at) =
            ongoing.map_or((replicas, replicas), |it| (&it.original, &it.target));
        let target = match target {
            Some(nodes) => placement::assigned(&self.image, vec![nodes], None, replicas)?.remove(0),
            None if ongoing.is_none() => return Err(Refusal::NoReassignment),
            None => original.clone(),
        };
        // Clients are told of a replica even for a released partition, so their plans list those too.
        if replicas.is_empty() {
            return Ok(());
        }
        if !may_resize && target.len() != aimed_at.len() && target != *original {
            return Err(Refusal::Resizing { from: aimed_at.len(), to: target.len() });
        }
        // A new replica copies only what is not uploaded.
        if self.image.tiers().of(id).is_some() && target.iter().any(|node| !replicas.contains(node))
        {
            self.check_store()?;
        }
        if target != *aimed_at {
            let reassignment = Some(Reassignment { original: original.clone(), target });
            self.emit(Record::ReassignmentChanged { partition: id, reassignment });
        }
        Ok(())
    }

    pub(super) fn confirm_retirement(
        &mut self,
        node: NodeId,
        incarnation: Incarnation,
        replicas: Vec<(PartitionId, LeaderEpoch)>,
    ) -> Result<Response, Refusal> {
        self.current(node, incarnation)?;
        for &(partition, epoch) in &replicas {
            if self.image.moves().retirement(node, partition) == Some(epoch) {
                self.emit(Record::RetirementConfirmed { node, partition });
            }
        }
        self.advance_reassignments(replicas.into_iter().map(|(id, _)| id).collect());
        Ok(Response::Done)
    }

    /// Whatever changes a topic may be what its reassignments wait for.
    pub(super) fn advance_reassignments_since(&mut self, before: &Image) {
        if !self.records.is_empty() && !self.image.moves().is_empty() {
            let changed = self.image.topics_changed_since(before);
            let moving = changed.flat_map(|topic| self.image.moves().moving_in(topic.id));
            self.advance_reassignments(moving.collect());
        }
    }

    pub(super) fn advance_reassignments(&mut self, mut ids: Vec<PartitionId>) {
        ids.sort_unstable();
        ids.dedup();
        let before = self.image.clone();
        let moving = ids.into_iter().filter_map(|id| Some((id, before.moves().reassignment(id)?)));
        let (mut ending, mut ongoing) = (Vec::new(), Vec::new());
        for (id, reassignment) in moving {
            match final_minimum(&before, id, reassignment) {
                Some(minimum) => ending.push((id, (reassignment, minimum))),
                None => ongoing.push((id, reassignment)),
            }
        }
        self.change_partitions(ongoing, |image, id, partition, reassignment| {
            let mut replicas = reassignment.replicas(partition);
            replicas.retain(|node| image.moves().retirement(*node, id).is_none());
            if replicas != partition.replicas {
                partition.replicas = replicas;
                partition.touch();
            }
        });
        self.change_partitions(ending.clone(), |_, _, partition, (reassignment, minimum)| {
            partition.settle_on(&reassignment.target, minimum);
        });
        for &(id, (reassignment, _)) in &ending {
            self.emit(Record::ReassignmentChanged { partition: id, reassignment: None });
            let removed = before.partition(id).map(|partition| reassignment.removing(partition));
            self.retire(id, removed.unwrap_or_default());
        }
        self.elect_by_log_ends(ending.into_iter().map(|(id, _)| id).collect());
    }

    pub(super) fn retire(&mut self, partition: PartitionId, nodes: Replicas) {
        let Some(&Partition { leader_epoch: epoch, .. }) = self.image.partition(partition) else {
            return;
        };
        for node in nodes {
            self.emit(Record::ReplicaRetired { node, partition, epoch });
        }
    }
}

/// The minimum ISR that the partition has afterwards, if its reassignment can end now.
///
/// Every new replica must be in sync. Those that leave must either be of no use already, or leave
/// behind the minimum and no live replica that lags. No dead replica is waited for but a new one.
fn final_minimum(image: &Image, id: PartitionId, reassignment: &Reassignment) -> Option<u16> {
    let (topic, partition) = (image.topic_by_id(id.topic)?, image.partition(id)?);
    let (target, leaving) = (&reassignment.target, reassignment.removing(partition));
    let is_in_sync = |node: &NodeId| partition.isr.contains(node);
    if !reassignment.adding().iter().all(is_in_sync) {
        return None;
    }
    let wanted = isr::wanted_minimum(image.policy(), &topic.overrides, target.len());
    let has_minimum = target.iter().filter(|node| is_in_sync(node)).count() >= wanted.into();
    let can_spare = has_minimum && target.iter().all(|it| is_in_sync(it) == image.is_active(*it));
    // While nobody is electable, any replica may turn out to have the longest log.
    let has_no_heir = partition.isr.is_empty() && partition.eligible.is_empty();
    let is_of_use = |node: &NodeId| {
        has_no_heir || partition.is_electable(*node) || partition.last_known.contains(node)
    };
    let minimum = if has_minimum { wanted } else { wanted.min(partition.min_in_sync) };
    (can_spare || !leaving.iter().any(is_of_use)).then_some(minimum)
}
