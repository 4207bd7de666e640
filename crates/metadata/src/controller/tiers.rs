//! Decisions on cloud storage.

use std::sync::Arc;

use millrace_settings::CloudConfig;
use millrace_wire::{LeaderEpoch, PartitionId, PartitionIndex, TopicId};

use super::Draft;
use crate::{
    FeatureLevel, Goal, NewTopic, Overrides, Partition, Record, Refusal, Response, Task, TaskEvent,
    TaskRequest, Tier, TierRecord, TierRequest, Topic, TopicDefaults, check_topic_name,
};

impl Draft {
    pub(super) fn change_tiers(&mut self, request: TierRequest) -> Result<Response, Refusal> {
        self.require(FeatureLevel(3))?;
        match request {
            TierRequest::Publish { partition, epoch, previous, tier } => {
                let current = self.tier_in(partition, epoch)?;
                if current.manifest == previous {
                    self.raise(partition, current, tier);
                } else if current.manifest != tier.manifest {
                    return Err(Refusal::InvalidRequest(
                        "the partition has another manifest".into(),
                    ));
                }
            }
            TierRequest::RaiseStart { partition, epoch, start, last_epoch } => {
                let current = self.tier_in(partition, epoch)?;
                self.raise(partition, current, Tier { start, end: start, last_epoch, ..current });
            }
            TierRequest::DeclareStore { node, site } => {
                self.image.node(node).ok_or(Refusal::UnknownNode(node))?;
                self.emit(Record::Tiers(TierRecord::StoreDeclared { node, site }));
            }
            TierRequest::Forget { topics, partitions } => {
                for topic in topics {
                    self.emit(Record::Tiers(TierRecord::Remains { topic, name: None }));
                }
                for partition in partitions {
                    if self.image.partition(partition).is_some_and(Partition::is_released) {
                        self.emit(Record::Tiers(TierRecord::Set { partition, tier: None }));
                    }
                }
            }
            TierRequest::Restore { task, topic, defaults, tiers } => {
                let known = self.image.tasks().get(task).filter(|it| it.is_running());
                let id = self.image.restored_by(known.ok_or(Refusal::TaskEnded(task))?);
                self.restore_tiers(id, topic, defaults, tiers)?;
                self.change_tasks(TaskRequest::Run(task, TaskEvent::Ended(Ok(()))))?;
            }
        }
        Ok(Response::Done)
    }

    /// Only a partition's present leader changes its tier.
    fn tier_in(&self, id: PartitionId, epoch: LeaderEpoch) -> Result<Tier, Refusal> {
        let partition = self.image.partition(id).ok_or(Refusal::UnknownPartition)?;
        if partition.leader_epoch != epoch || partition.leader.is_none() {
            return Err(Refusal::InvalidRequest("the leader epoch has ended".into()));
        }
        Ok(self.image.tiers().of(id).copied().unwrap_or_default())
    }

    /// Records may have been deleted while a manifest was written, so the higher offsets hold.
    fn raise(&mut self, partition: PartitionId, current: Tier, wanted: Tier) {
        let Tier { end, last_epoch, .. } = if wanted.end > current.end { wanted } else { current };
        let tier = Tier { start: wanted.start.max(current.start), end, last_epoch, ..wanted };
        if tier != current {
            self.emit(Record::Tiers(TierRecord::Set { partition, tier: Some(tier) }));
        }
    }

    /// Each partition begins above the epochs that its messages and its objects' names have.
    fn restore_tiers(
        &mut self,
        id: TopicId,
        topic: NewTopic,
        defaults: TopicDefaults,
        tiers: Vec<(PartitionIndex, Tier)>,
    ) -> Result<(), Refusal> {
        self.create(topic, defaults, &mut || id.0)?;

        let tiers: Vec<_> = tiers
            .into_iter()
            .map(|(index, tier)| (PartitionId { topic: id, index }, tier))
            .collect();
        for &(partition, tier) in &tiers {
            self.emit(Record::Tiers(TierRecord::Set { partition, tier: Some(tier) }));
        }
        self.change_partitions(tiers, |_, _, partition, tier| {
            let used =
                tier.manifest.map(|name| name.epoch).max(tier.last_epoch).unwrap_or_default();
            partition.leader_epoch = LeaderEpoch(used.0.saturating_add(1));
        });
        Ok(())
    }

    /// Refuses a change of a topic's overrides that its engine cannot follow.
    pub(super) fn check_engine(
        &self,
        before: &Overrides,
        after: &Overrides,
    ) -> Result<(), Refusal> {
        match (CloudConfig::is_chosen(before), CloudConfig::is_chosen(after)) {
            (false, true) => self.check_store(),
            (true, false) => Err(Refusal::InvalidConfig(
                "storage.engine=cloud cannot be undone; remote.log.copy.disable=true stops the uploads".into(),
            )),
            _ => Ok(()),
        }
    }

    pub(super) fn check_store(&self) -> Result<(), Refusal> {
        self.require(FeatureLevel(3))?;
        let refusal = |fault| {
            Refusal::InvalidConfig(format!(
                "storage.engine=cloud needs a shared store, but {fault}"
            ))
        };
        self.image.store_fault().map(refusal).map_or(Ok(()), Err)
    }

    /// For a task that is ending. A restore that has made no topic may have copied objects.
    pub(super) fn note_copies(&mut self, task: &Task) {
        let id = self.image.restored_by(task);
        if let Goal::Restore { topic, .. } = &task.goal
            && check_topic_name(topic).is_ok()
            && self.image.topic_by_id(id).is_none()
        {
            self.emit(Record::Tiers(TierRecord::Remains {
                topic: id,
                name: Some(topic.as_str().into()),
            }));
        }
    }

    /// For a topic that is being deleted.
    pub(super) fn note_remains(&mut self, topic: &Topic) {
        if topic.is_tiered() {
            let name = Some(Arc::clone(&topic.name));
            self.emit(Record::Tiers(TierRecord::Remains { topic: topic.id, name }));
        }
    }
}
