//! Deleting old segments by age and by size, and forgetting silent producers.

use std::time::Duration;

use millrace_wire::{Offset, PartitionId, Timestamp};

use crate::partition::Partition;
use crate::{Log, LogError, Replicas};

/// Short, so that a node which restarts more often than the interval still expires records.
const FIRST_PAUSE: Duration = Duration::from_secs(30);

impl Log {
    pub(crate) async fn run_retention(&self, replicas: &dyn Replicas) -> Result<(), LogError> {
        let mut pause = self.options.retention_interval.min(FIRST_PAUSE);
        loop {
            self.until(tokio::time::sleep(pause)).await?;
            pause = self.options.retention_interval;
            let now = self.options.clock.now();
            let mut starts = Vec::new();
            for id in self.partitions() {
                let committed = self.expendable(id, replicas);
                let state = &mut *self.state.lock();
                let Some(partition) = state.partitions.get_mut(&id) else { continue };
                starts.extend(partition.retained_from(now, committed).map(|start| (id, start)));
                let expiry_ms = self.options.producer_expiry_ms;
                let forgotten = partition
                    .stored
                    .forget_producers(|(last_used, _)| now.ms_since(last_used) >= expiry_ms);
                if forgotten > 0 {
                    state.producers.remembered -= forgotten;
                    state.change(id);
                }
            }
            self.expire(starts, replicas).await?;
        }
    }

    pub(crate) async fn expire(
        &self,
        starts: Vec<(PartitionId, Offset)>,
        replicas: &dyn Replicas,
    ) -> Result<(), LogError> {
        self.advance_starts(starts.clone()).await?;
        starts.into_iter().for_each(|(id, _)| replicas.expired(id));
        Ok(())
    }
}

impl Partition {
    /// The offset below which whole segments have expired. Age counts from when they were stored.
    pub(crate) fn retained_from(&self, now: Timestamp, committed: Offset) -> Option<Offset> {
        let mut bytes_left = self.bytes();
        let expired =
            self.stored.segments.iter().filter(|segment| segment.size > 0).take_while(|segment| {
                bytes_left -= u64::from(segment.size);
                let too_old = self
                    .config
                    .retention_ms
                    .is_some_and(|ms| now.ms_since(segment.last_stored) > ms);
                let too_large =
                    self.config.retention_bytes.is_some_and(|bytes| bytes_left >= bytes);
                segment.end <= committed && (too_old || too_large)
            });
        expired.last().map(|segment| self.start_after(segment.end))
    }

    /// The start that deletes every segment that ends at or below `end`. It is `end` itself unless
    /// compaction left a gap there.
    pub(crate) fn start_after(&self, end: Offset) -> Offset {
        self.stored
            .segments
            .iter()
            .map(|segment| segment.name.base)
            .find(|&base| base >= end)
            .unwrap_or(end)
    }
}
