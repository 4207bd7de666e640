//! What a replica's standing among the others depends on: damage, lost writes and its watermark.

use std::sync::Arc;

use millrace_wire::PartitionId;

use crate::{Damage, Log, LogError, Replicas};

impl Log {
    /// Clears [`Extent::may_have_lost`](crate::Extent::may_have_lost), durably. A log that serves
    /// only reads keeps it, for its next opening.
    pub async fn loss_reported(
        self: &Arc<Self>,
        mut ids: Vec<PartitionId>,
    ) -> Result<(), LogError> {
        if self.overlay.is_some() {
            return Ok(());
        }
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
        let state = &mut *self.state.lock();
        let segments = state.partitions.get_mut(&id).map(|it| it.stored.segments.iter_mut());
        // The offset may be the very thing that is damaged.
        let file = std::path::Path::new(&damage.file);
        if let Some(segment) =
            segments.into_iter().flatten().rfind(|it| file.ends_with(it.name.log_path(id)))
            && !std::mem::replace(&mut segment.is_suspect, true)
        {
            state.damage_found.entry(id).or_insert(damage.offset);
            self.wake.damage.notify_one();
        }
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
