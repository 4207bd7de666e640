//! When a partition's records were stored, by this node's clock.
//!
//! It is kept in memory only, and is bounded: older spans are merged, and what came before the node
//! started is known only by its segment.

use std::ops::RangeInclusive;

use millrace_wire::{Offset, PartitionId, Timestamp};

use crate::Log;

const SPAN_MS: i64 = 1000;
const MAX_SPANS: usize = 64;

/// The records from `from` up to the next span's were stored between two times.
#[derive(Clone, Copy)]
struct Span {
    from: Offset,
    first: Timestamp,
    last: Timestamp,
}

#[derive(Default)]
pub(crate) struct Timeline(Vec<Span>);

impl Timeline {
    /// Takes note of a batch at the partition's end, which a cut may have moved back.
    pub fn note(&mut self, from: Offset, now: Timestamp) {
        while self.0.pop_if(|span| span.from >= from).is_some() {}
        match self.0.last_mut() {
            Some(span) if now.ms_since(span.first) < SPAN_MS => span.last = span.last.max(now),
            _ => {
                if self.0.len() == MAX_SPANS {
                    self.merge(now);
                }
                self.0.push(Span { from, first: now, last: now });
            }
        }
    }

    /// Joins the two neighbours that would be narrowest for their age.
    fn merge(&mut self, now: Timestamp) {
        let blur = |at: &usize| {
            let (first, last) = (self.0[at - 1].first, self.0[*at].last);
            i128::from(last.ms_since(first)) * 1000 / i128::from(now.ms_since(last).max(1))
        };
        if let Some(at) = (1..self.0.len()).min_by_key(blur) {
            self.0[at - 1].last = self.0.remove(at).last;
        }
    }

    fn window(&self, offset: Offset) -> Option<RangeInclusive<Timestamp>> {
        let span = self.0[..self.0.partition_point(|span| span.from <= offset)].last()?;
        Some(span.first..=span.last)
    }
}

impl Log {
    /// The times between which the record at `offset` was stored, if the partition has it.
    pub fn stored_between(
        &self,
        id: PartitionId,
        offset: Offset,
    ) -> Option<RangeInclusive<Timestamp>> {
        self.inspect(id, |partition| {
            let segment = partition.segment_from(offset).filter(|_| offset >= partition.start)?;
            Some(
                partition
                    .timeline
                    .window(offset)
                    .unwrap_or(segment.first_stored..=segment.last_stored),
            )
        })?
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_holds_its_record_and_is_narrow_for_its_age() {
        let mut timeline = Timeline::default();
        (0..86_400).for_each(|second| timeline.note(Offset(second), Timestamp(second * 1000)));
        assert_eq!(timeline.0.len(), MAX_SPANS);
        for second in 0..86_400 {
            let window = timeline.window(Offset(second)).unwrap();
            assert!(window.contains(&Timestamp(second * 1000)));
            assert!(window.end().ms_since(*window.start()) <= (86_399 - second) * 500, "{second}");
        }
    }

    #[test]
    fn records_that_replace_cut_ones_get_their_own_time() {
        let mut timeline = Timeline::default();
        for (offset, ms) in [(5, 0), (10, 5000), (20, 9000), (8, 20_000)] {
            timeline.note(Offset(offset), Timestamp(ms));
        }
        let at = |offset| timeline.window(Offset(offset)).map(|window| window.start().0);
        assert_eq!([4, 7, 8, 25].map(at), [None, Some(0), Some(20_000), Some(20_000)]);
    }
}
