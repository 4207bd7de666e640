//! Taking over a group's positions from another cluster.

use millrace_coordinator::{Claim, Commit, Coordinator, GroupError, NewCursor, TopicPartition};
use millrace_wire::{LeaderEpoch, Offset, PartitionId};

use crate::{Broker, Caller, TopicKey};

/// The other cluster's leader epochs mean nothing here, and a consumer would wait for them.
const NO_EPOCH: LeaderEpoch = LeaderEpoch(-1);

impl Broker {
    /// Commits those of the positions, with their metadata, that are on mirrored topics and differ.
    /// What a consumer of this cluster may have committed is never moved back.
    pub(crate) async fn mirror_cursors_here(
        &self,
        _caller: &Caller,
        group: &str,
        positions: Vec<(PartitionId, Offset, String)>,
    ) -> Result<(), GroupError> {
        self.ask_group(group, |coordinator, now| {
            let located = positions.iter().filter_map(|(id, offset, metadata)| {
                let topic = self.partitions.topic(TopicKey::Id(id.topic)).ok()?;
                let name = topic.metadata.name.clone();
                topic.config.mirrored.then_some(NewCursor {
                    partition: TopicPartition { topic: name, index: id.index },
                    topic_id: id.topic,
                    offset: *offset,
                    leader_epoch: NO_EPOCH,
                    metadata,
                })
            });
            let cursors = changes(coordinator, group, located);
            if cursors.is_empty() {
                return Ok(());
            }
            let commit = Commit { group, claim: Claim::OUTSIDER, retention_ms: None };
            coordinator.commit(now, commit, &cursors)?.into_iter().collect()
        })
        .await
    }
}

fn changes<'a>(
    coordinator: &Coordinator,
    group: &str,
    cursors: impl Iterator<Item = NewCursor<'a>>,
) -> Vec<NewCursor<'a>> {
    let was_joined = coordinator.summary(group).is_some_and(|it| !it.protocol_type.is_empty());
    let is_change =
        |new: &NewCursor<'a>| match coordinator.cursor(group, &new.partition, new.topic_id) {
            Some(own) if was_joined || own.leader_epoch != NO_EPOCH => own.offset < new.offset,
            Some(copy) => copy.offset != new.offset || *copy.metadata != *new.metadata,
            None => true,
        };
    cursors.filter(is_change).collect()
}
