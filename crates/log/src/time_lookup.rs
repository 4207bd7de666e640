//! Finding records by their timestamps.

use millrace_wire::{LeaderEpoch, Offset, PartitionId, Timestamp};

use crate::{Damage, Log, Read, ReadError};

const STEP_BYTES: usize = 128 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Found {
    pub offset: Offset,
    pub timestamp: Timestamp,
    pub epoch: LeaderEpoch,
}

impl Log {
    /// The first record below `up_to` whose timestamp is at or after `time`.
    pub async fn find_time(
        &self,
        id: PartitionId,
        time: Timestamp,
        up_to: Offset,
    ) -> Result<Option<Found>, ReadError> {
        let mut from = Offset(0);
        loop {
            let candidate = self.inspect(id, |partition| {
                from = from.max(partition.start);
                let mut segments =
                    partition.stored.segments.iter().filter(|segment| segment.size > 0);
                segments
                    .find(|segment| segment.end > from && segment.max_timestamp >= time)
                    .cloned()
            });
            let Some(segment) = candidate.ok_or(ReadError::UnknownPartition)? else {
                return Ok(None);
            };
            from = from.max(
                self.seek(id, &segment, |entry| entry.max_timestamp_before < time).await?.offset,
            );
            while from < segment.end {
                let batches = match self
                    .read(id, Read { from, up_to, max_bytes: STEP_BYTES, at_least_one: true })
                    .await
                {
                    Err(ReadError::OutOfRange { start, .. }) if from < start => break,
                    result => result?.batches,
                };
                let Some(last) = batches.last() else { return Ok(None) };
                for batch in batches.iter().filter(|batch| batch.header().max_timestamp >= time) {
                    let found = batch.first_at_or_after(time, from).map_err(|_| Damage {
                        file: self.root().join(segment.name.log_path(id)).display().to_string(),
                        position: 0,
                        offset: batch.base_offset(),
                    })?;
                    if let Some((offset, timestamp)) = found {
                        return Ok(Some(Found {
                            offset,
                            timestamp,
                            epoch: batch.header().leader_epoch,
                        }));
                    }
                }
                from = last.end_offset();
            }
        }
    }

    /// The first record with the greatest timestamp, if that record is still there and below `up_to`.
    pub async fn find_max_time(
        &self,
        id: PartitionId,
        up_to: Offset,
    ) -> Result<Option<Found>, ReadError> {
        let greatest = self.inspect(id, |partition| {
            partition.stored.segments.iter().map(|s| s.max_timestamp).max()
        });
        self.find_time(id, greatest.flatten().ok_or(ReadError::UnknownPartition)?, up_to).await
    }
}
