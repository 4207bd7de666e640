//! How far compaction has come in a partition, and since when its tombstones have been waiting.

use millrace_wire::{Offset, Timestamp};
use serde::{Deserialize, Serialize};

/// Marks are rounded up to this fraction of the tombstone retention, which bounds their number.
const MARKS_PER_RETENTION: i64 = 16;

/// Part of a partition's record in the catalog.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Compacted {
    /// No two records below this share a key.
    pub(crate) clean_below: Offset,
    /// In the order of their offsets. Every tombstone that is clean lies below one of them.
    marks: Vec<Mark>,
}

/// By `time`, passes had covered all tombstones below `offset`.
#[derive(Serialize, Deserialize)]
struct Mark {
    offset: Offset,
    time: Timestamp,
}

impl Compacted {
    pub(crate) fn truncate(&mut self, end: Offset) {
        self.clean_below = self.clean_below.min(end);
        self.marks.iter_mut().for_each(|mark| mark.offset = mark.offset.min(end));
    }

    /// The offset, up to `limit`, below which tombstones have stayed for long enough, if any have.
    pub(super) fn expired_below(
        &self,
        limit: Offset,
        now: Timestamp,
        retention_ms: i64,
    ) -> Option<Offset> {
        let is_over =
            |mark: &&Mark| mark.offset <= limit && now.ms_since(mark.time) >= retention_ms;
        let expired = self.marks.iter().take_while(is_over);
        expired.last().map(|mark| mark.offset)
    }

    /// Takes note of a pass that covered everything below `end`.
    pub(super) fn advance(&mut self, end: Offset, tombstones_dropped_below: Option<Offset>) {
        self.clean_below = end;
        self.marks.retain(|mark| Some(mark.offset) > tombstones_dropped_below);
    }

    /// Starts the stay of the tombstones that the last pass was the first to cover.
    pub(super) fn mark(&mut self, now: Timestamp, retention_ms: i64) {
        let step_ms = (retention_ms / MARKS_PER_RETENTION).max(1);
        let time = now.plus_ms(step_ms - 1 - now.0.rem_euclid(step_ms));
        self.marks.pop_if(|last| last.time == time);
        self.marks.push(Mark { offset: self.clean_below, time });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frequent_passes_leave_few_marks_and_no_tombstone_expires_early() {
        let mut compacted = Compacted::default();
        for ms in 0..10_000 {
            let expired = compacted.expired_below(Offset(ms), Timestamp(ms), 1600);
            // The pass at each millisecond covers the offset of that number.
            let newest_dropped = expired.map(|offset| offset.0 - 1);
            assert!(newest_dropped.is_none_or(|passed_at| ms - passed_at == 1600));
            compacted.advance(Offset(ms + 1), expired);
            compacted.mark(Timestamp(ms), 1600);
            assert!(compacted.marks.len() <= 17);
        }
    }
}
