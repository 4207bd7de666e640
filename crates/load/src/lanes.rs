//! Finds the batches that were sent to a range topic's inlet again in what is fetched from the topic.
//!
//! A router deals a stretch of its lane out to many partitions, and marks each share with the end of
//! that stretch. So the lane is fetched up to a mark when the shares up to it hold that many records.

use std::collections::BTreeMap;
use std::ops::Range;

use millrace_wire::Routed;

use crate::Violation;

#[derive(Clone, Default)]
pub(crate) struct Lane {
    /// Every record below this was fetched.
    complete: i64,
    /// How many records have come with each mark above that.
    shares: BTreeMap<i64, i64>,
}

impl Lane {
    /// Takes a share of `records`, and returns the offsets that it completes.
    pub(crate) fn take(&mut self, routed: Routed, records: i64) -> Result<Range<i64>, Violation> {
        let from = self.complete;
        *self.shares.entry(routed.mark.offset.0).or_default() += records;
        let mut reached = from;
        for (&mark, count) in &self.shares {
            reached += count;
            if reached > mark {
                return Err(Violation::Repeat { expected: reached, found: mark });
            } else if reached == mark {
                self.complete = mark;
            }
        }
        while self.shares.first_key_value().is_some_and(|(mark, _)| *mark <= self.complete) {
            self.shares.pop_first();
        }
        Ok(from..self.complete)
    }
}

#[cfg(test)]
mod tests {
    use millrace_wire::{Mark, Offset};

    use super::*;

    #[test]
    fn a_stretch_counts_once_all_its_shares_have_come_and_one_too_many_is_a_repeat() {
        let mut lane = Lane::default();
        let mut take = |mark, records| {
            let mark = Mark { offset: Offset(mark), ..Mark::default() };
            lane.take(Routed { lane: 0, mark }, records).ok()
        };
        assert_eq!(take(10, 4), Some(0..0));
        assert_eq!(take(15, 5), Some(0..0));
        assert_eq!(take(10, 6), Some(0..15));
        assert_eq!(take(15, 1), None);
    }
}
