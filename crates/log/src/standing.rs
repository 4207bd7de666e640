//! What a replica's standing among the others depends on: damage, lost writes and its watermark.

use std::sync::Arc;

use millrace_wire::PartitionId;

use crate::{Damage, Log, LogError, Replicas};

impl Log {
    /// Clears [`Extent::may_have_lost`](crate::Extent::may_have_lost), durably.
    pub async fn loss_reported(
        self: &Arc<Self>,
        mut ids: Vec<PartitionId>,
    ) -> Result<(), LogError> {
        self.detach(|log| async move {
            let catalog = &mut *log.catalog.lock().await;
            ids.retain(|id| {
                let mut state = log.state.lock();
                let partition = state.partitions.get_mut(id);
                partition.is_some_and(|it| std::mem::take(&mut it.stored.may_have_lost))
            });
            if ids.is_empty() { Ok(()) } else { log.record(catalog, &ids).await }
        })
        .await
    }

    pub(crate) fn found_damage(&self, id: PartitionId, damage: &Damage) {
        let mut state = self.state.lock();
        let lowest = state.damage_found.entry(id).or_insert(damage.offset);
        *lowest = damage.offset.min(*lowest);
        self.wake.damage.notify_one();
    }

    pub(crate) async fn run_damage_reports(&self, replicas: &dyn Replicas) -> Result<(), LogError> {
        loop {
            self.until(self.wake.damage.notified()).await?;
            let found = std::mem::take(&mut self.state.lock().damage_found);
            found.into_iter().for_each(|(id, offset)| replicas.damaged(id, offset));
        }
    }

    /// Puts the watermarks of the changed partitions in their records, for the next checkpoint.
    pub fn note_committed(&self, replicas: &dyn Replicas) {
        let changed = self.state.lock().changed.clone();
        for id in changed {
            let generation = self.inspect(id, |partition| partition.stored.generation);
            let committed = replicas.committed(id);
            if let Some(partition) = self.state.lock().partitions.get_mut(&id)
                && Some(partition.stored.generation) == generation
            {
                let committed = committed.min(partition.end());
                partition.stored.committed = partition.stored.committed.max(committed);
                partition.stable(committed);
            }
        }
    }
}
