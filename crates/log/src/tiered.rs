//! What a partition needs whose older records are uploaded. The owner uploads, and says how far
//! ([`Replicas::uploaded`]). Below that the log is a cache; above, it never deletes by itself.

use std::ops::Range;

use millrace_wire::{LeaderEpoch, Offset, PartitionId, Timestamp};

use crate::epochs::Epochs;
use crate::{Log, Replicas, Snapshot};

/// A segment, or the part of one above an offset.
#[derive(Clone, Debug)]
pub struct Portion {
    pub offsets: Range<Offset>,
    /// Of a part, an estimate.
    pub bytes: u64,
    pub first_stored: Timestamp,
    pub last_stored: Timestamp,
    /// Whether the next batch goes to another segment.
    pub is_sealed: bool,
}

impl Snapshot {
    /// One that knows only the epoch of the record before `start`.
    pub fn blank(start: Offset, last_epoch: Option<LeaderEpoch>) -> Self {
        let mut epochs = Epochs::default();
        if let Some(epoch) = last_epoch {
            epochs.note(epoch, start + -1);
        }
        Self {
            start,
            epochs,
            producers: Default::default(),
            transactions: None,
            marks: Default::default(),
        }
    }
}

impl Log {
    /// What the partition has from `offset` on.
    pub fn portions(&self, id: PartitionId, offset: Offset) -> Vec<Portion> {
        let now = self.options.clock.now();
        let portions = self.inspect(id, |partition| {
            let (segments, offset) = (&partition.stored.segments, offset.max(partition.start));
            let later = segments.range(segments.partition_point(|it| it.end <= offset)..);
            let portions = later.filter(|it| it.size > 0).map(|it| {
                let offsets = it.name.base.max(offset)..it.end;
                let share = (offsets.end - offsets.start) as f64 / (it.end - it.name.base) as f64;
                Portion {
                    offsets,
                    bytes: (f64::from(it.size) * share) as u64,
                    first_stored: it.first_stored,
                    last_stored: it.last_stored,
                    is_sealed: it.name != partition.active().name
                        || now.ms_since(it.first_stored) >= partition.config.segment_ms,
                }
            });
            portions.collect::<Vec<_>>()
        });
        portions.unwrap_or_default()
    }

    /// The start that retention would give the partition now, if no record from `bound` on may go.
    pub fn retained_from(&self, id: PartitionId, bound: Offset) -> Option<Offset> {
        let now = self.options.clock.now();
        self.inspect(id, |partition| partition.retained_from(now, bound))?
    }

    /// The offset below which the log may delete the partition's records by itself.
    pub(crate) fn expendable(&self, id: PartitionId, replicas: &dyn Replicas) -> Offset {
        let committed = replicas.committed(id);
        match self.inspect(id, |partition| partition.config.is_tiered) {
            Some(true) => committed.min(replicas.uploaded(id)),
            _ => committed,
        }
    }
}
