//! Copying a partition from its leader.

use bytes::Bytes;
use millrace_wire::{Batch, Offset, PartitionId, Timestamp};
use serde::{Deserialize, Serialize};

use crate::epochs::Epochs;
use crate::producers::Producers;
use crate::{AppendError, Log};

/// What a partition knows of the records below its start.
#[derive(Clone, Serialize, Deserialize)]
pub struct Snapshot {
    pub(crate) start: Offset,
    pub(crate) epochs: Epochs,
    pub(crate) producers: Producers,
}

impl Snapshot {
    pub fn start(&self) -> Offset {
        self.start
    }

    pub fn encode(&self) -> Bytes {
        postcard::to_stdvec(self).expect("a snapshot always encodes").into()
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        postcard::from_bytes(bytes).ok().filter(|snapshot: &Self| snapshot.start >= Offset(0))
    }
}

impl Log {
    /// What a replica must [install](Self::install) before it copies the partition from its start.
    pub fn snapshot(&self, id: PartitionId) -> Option<Snapshot> {
        self.inspect(id, |partition| {
            let (start, stored) = (partition.start, &partition.stored);
            let (mut epochs, mut producers) = (stored.epochs.clone(), stored.producers.clone());
            epochs.truncate(start);
            producers.truncate(start);
            Snapshot { start, epochs, producers }
        })
    }

    /// The time for which the record at `offset` has been stored, at least.
    ///
    /// A replica that copies it dates it back by this much. An age, unlike a time, means the same on
    /// a node whose clock is wrong.
    pub fn age_ms(&self, id: PartitionId, offset: Offset) -> i64 {
        let stored = self.inspect(id, |it| it.segment_from(offset).map(|it| it.last_stored));
        stored.flatten().map_or(0, |stored| self.options.clock.now().ms_since(stored).max(0))
    }

    /// Appends a batch of the leader's, with its offsets and epoch, and returns the new end.
    ///
    /// A gap that compaction left before it is filled with empty batches, so that recovery can go on
    /// taking every gap for damage. They get this batch's epoch, which may have begun in the gap.
    pub fn append_replicated(
        &self,
        id: PartitionId,
        mut batch: Batch,
        stored_at: Timestamp,
    ) -> Result<Offset, AppendError> {
        let state = &mut *self.state.lock();
        let room = state.room(&self.options);
        let partition = state.appendable(id)?;
        let (start, mut end) = (partition.start, partition.end());
        let mut header = batch.header();
        let misplaced = AppendError::Misplaced { end };
        if header.end_offset() <= end || header.last_offset_delta < 0 {
            return Err(misplaced);
        }
        if header.base_offset < end {
            // The leader's start lies inside this batch, or this is a filler of the leader's.
            if start < end && header.record_count > 0 {
                return Err(misplaced);
            }
            let Ok(rest) = batch.starting_at(end) else { return Err(misplaced) };
            (header, batch) = (rest.header(), rest);
        }
        match partition.stored.epochs.last().filter(|&(last, _)| last > header.leader_epoch) {
            // The snapshot may have come from a replica where a filler began that epoch early.
            Some((last, since)) if since < start => header.leader_epoch = last,
            Some(_) => return Err(misplaced),
            None => {}
        }
        if room < header.size as u64 + self.room_to_leave(partition.config.internal) {
            self.wake.space.notify_one();
            return Err(AppendError::Full);
        }
        while end < header.base_offset {
            let filler = Batch::filler(end..header.base_offset, header.leader_epoch);
            end = filler.end_offset();
            self.store(state, id, &filler.header(), filler, stored_at);
        }
        batch.assign(header.base_offset, header.leader_epoch);
        self.store(state, id, &header, batch, stored_at);
        Ok(header.end_offset())
    }
}
