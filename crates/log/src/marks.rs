//! How far a range topic's partition has taken each lane of its inlet.
//!
//! Its leader takes a lane's batch only once the one before is committed. So a batch in the log vouches
//! for its predecessor, no election can cut more than a lane's last batch, and two marks a lane are all
//! the history that is needed. A cut that goes deeper, to repair damage, is followed by copying the same
//! committed batches again.

use std::collections::BTreeMap;

use millrace_wire::{BatchHeader, Mark, Offset, PartitionId};
use serde::{Deserialize, Serialize};

use crate::Log;

/// Its encoding is part of the stored format.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct LaneMarks(BTreeMap<u8, Lane>);

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Lane {
    committed: Mark,
    /// The mark of its last batch, and where that ends.
    last: Option<(Mark, Offset)>,
}

impl LaneMarks {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn note(&mut self, header: &BatchHeader) {
        if let Some(routed) = header.routed {
            let lane = self.0.entry(routed.lane).or_default();
            (lane.committed, _) = lane.newest();
            lane.last = Some((routed.mark, header.end_offset()));
        }
    }

    /// Forgets the batches from `end` on.
    pub fn truncate(&mut self, end: Offset) {
        for lane in self.0.values_mut() {
            lane.last.take_if(|(_, batch_end)| *batch_end > end);
        }
    }
}

impl Lane {
    fn newest(self) -> (Mark, Offset) {
        self.last.filter(|(mark, _)| *mark > self.committed).unwrap_or((self.committed, Offset(0)))
    }
}

impl Log {
    /// The partition's mark for `lane`, and the offset up to which it must be committed for that to hold.
    pub fn lane_mark(&self, id: PartitionId, lane: u8) -> Option<(Mark, Offset)> {
        self.inspect(id, |it| it.stored.marks.0.get(&lane).copied().unwrap_or_default().newest())
    }

    /// By lane, up to the last that has sent the partition anything.
    pub fn lane_marks(&self, id: PartitionId) -> Option<Vec<Mark>> {
        self.inspect(id, |partition| {
            let mut marks = Vec::new();
            for (number, lane) in &partition.stored.marks.0 {
                marks.resize(usize::from(*number), Mark::default());
                marks.push(lane.newest().0);
            }
            marks
        })
    }
}
