//! Whether a partition is due for compaction, and what a pass covers.

use std::ops::Range;
use std::sync::Arc;

use millrace_wire::{Offset, Timestamp};

use crate::LogConfig;
use crate::partition::Partition;
use crate::segment::Segment;

/// A merged segment expires with its newest record, so it spans only this fraction of the retention.
const MERGES_PER_RETENTION: i64 = 4;

pub(super) struct Plan {
    /// Whether there is reason enough to start.
    pub due: bool,
    pub config: Arc<LogConfig>,
    /// The partition's segments, from its first up to `dirty.end`.
    pub segments: Vec<Segment>,
    pub dirty: Range<Offset>,
    pub drop_tombstones_below: Option<Offset>,
    pub drop_markers_below: Option<Offset>,
}

impl Partition {
    /// Whether the active segment must be sealed for its records to be compacted in time.
    pub(super) fn must_roll(&self, now: Timestamp) -> bool {
        let Some(policy) = &self.config.compaction else { return false };
        let takes_appends = !self.frozen && self.stored.damage.is_none();
        let active = self.active();
        takes_appends && active.size > 0 && now.ms_since(active.first_stored) >= policy.max_lag_ms
    }

    /// A pass that stays below `limit`, if there can be one. Lags count from when a record was stored.
    /// Tombstones go only below `everywhere`, up to which every replica has compacted.
    pub(super) fn plan(&self, limit: Offset, everywhere: Offset, now: Timestamp) -> Option<Plan> {
        let policy = self.config.compaction.as_ref()?;
        let (all, compacted) = (&self.stored.segments, &self.stored.compacted);
        let first_dirty = compacted.clean_below.max(self.start);
        let is_dirty = |segment: &&Segment| segment.end > first_dirty;
        let is_young = |segment: &Segment| {
            policy.min_lag_ms > 0 && now.ms_since(segment.last_stored) < policy.min_lag_ms
        };
        let segments = all.range(..all.len() - 1).take_while(|segment| {
            segment.end <= limit && !(is_dirty(segment) && is_young(segment))
        });
        let end = segments.clone().last().map(|last| last.end).filter(|&end| end >= first_dirty)?;

        let size = |segment: &Segment| f64::from(segment.size);
        let mut dirty = segments.clone().filter(is_dirty);
        let dirty_ratio =
            dirty.clone().map(size).sum::<f64>() / segments.clone().map(size).sum::<f64>();
        let dirty_enough = dirty.next().is_some_and(|oldest| {
            dirty_ratio >= policy.min_dirty_ratio
                || now.ms_since(oldest.first_stored) >= policy.max_lag_ms
        });
        let drop_tombstones_below =
            compacted.expired_below(everywhere, now, policy.tombstone_retention_ms);
        Some(Plan {
            due: dirty_enough || drop_tombstones_below.is_some(),
            config: Arc::clone(&self.config),
            segments: segments.cloned().collect(),
            dirty: first_dirty..end,
            drop_tombstones_below,
            // A replica that is behind may still have a marker's records, and after a cut it would
            // wait for that marker.
            drop_markers_below: drop_tombstones_below
                .filter(|_| everywhere >= compacted.clean_below),
        })
    }
}

impl Plan {
    /// The segments that hold offsets below `end`, in runs that each become one segment.
    pub fn groups(&self, end: Offset) -> impl Iterator<Item = &[Segment]> {
        let mut rest = &self.segments[..self.segments.partition_point(|s| s.name.base < end)];
        let max_span_ms = self.config.retention_ms.map_or(i64::MAX, |ms| ms / MERGES_PER_RETENTION);
        std::iter::from_fn(move || {
            let (first, mut bytes) = (rest.first()?, 0);
            let merged = rest.iter().take_while(|segment| {
                bytes += u64::from(segment.size);
                bytes <= self.config.segment_bytes.into()
                    && segment.last_stored.ms_since(first.first_stored) <= max_span_ms
            });
            rest.split_off(..merged.count().max(1))
        })
    }
}
