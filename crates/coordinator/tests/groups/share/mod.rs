//! Share-partitions, and the accounts that their coordinator keeps.

mod deliveries;
mod ledger;
mod random;

use std::ops::Range;

use millrace_coordinator::share::{
    Acknowledgements, Acquired, Holder, Offer, Progress, Quota, Rules, ShareError, SharePartition,
    Verdict,
};
use millrace_wire::{Offset, Timestamp};

const LOCK_MS: i64 = 1000;
const A: Holder = Holder(1);
const B: Holder = Holder(2);

/// A share-partition with a clock and a log.
struct Queue {
    partition: SharePartition,
    rules: Rules,
    now: Timestamp,
    log: Vec<Offer>,
}

fn offsets(range: Range<i64>) -> Range<Offset> {
    Offset(range.start)..Offset(range.end)
}

impl Queue {
    /// Its log has batches of these sizes.
    fn of(batches: &[i64]) -> Self {
        let rules = Rules {
            lock_ms: LOCK_MS as i32,
            delivery_limit: 5,
            max_in_flight: 100,
            may_renew: true,
        };
        let partition = SharePartition::resume(&Progress::at(Offset(0)));
        let mut queue = Self { partition, rules, now: Timestamp(0), log: Vec::new() };
        batches.iter().for_each(|count| queue.append(0, *count, true));
        queue
    }

    fn end(&self) -> i64 {
        self.log.last().map_or(0, |last| last.offsets.end.0)
    }

    fn append(&mut self, gap: i64, count: i64, is_deliverable: bool) {
        let first = self.end() + gap;
        self.log.push(Offer { offsets: offsets(first..first + count), is_deliverable });
    }

    fn start(&self) -> i64 {
        self.partition.progress().start.0
    }

    fn reserve(&mut self, holder: Holder, mut quota: Quota) -> Vec<Acquired> {
        let Some(from) = self.partition.next(Offset(0), &self.rules) else { return Vec::new() };
        let first = self.log.partition_point(|batch| batch.offsets.end <= from);
        self.partition.acquire(&self.rules, (holder, &mut quota), (from, &self.log[first..]))
    }

    /// The offsets that it got, each with its number of deliveries.
    fn fetch_up_to(&mut self, holder: Holder, quota: Quota) -> Vec<(Range<i64>, i16)> {
        let acquired = self.reserve(holder, quota);
        assert!(self.partition.hand_over(self.now, &self.rules, holder, &acquired));
        acquired.iter().map(|it| (it.offsets.start.0..it.offsets.end.0, it.deliveries)).collect()
    }

    fn fetch(&mut self, holder: Holder) -> Vec<(Range<i64>, i16)> {
        self.fetch_up_to(holder, Quota::new(i32::MAX, false))
    }

    fn say(
        &mut self,
        holder: Holder,
        verdicts: &[(Range<i64>, Verdict)],
    ) -> Result<(), ShareError> {
        let mut all = Acknowledgements::default();
        verdicts
            .iter()
            .try_for_each(|(range, verdict)| all.push(offsets(range.clone()), *verdict))?;
        self.partition.acknowledge(self.now, &self.rules, holder, &all)
    }

    fn wait(&mut self, ms: i64) {
        self.now = self.now.plus_ms(ms);
        self.partition.expire(self.now, &self.rules);
    }

    fn fail_over(&mut self) {
        self.partition = SharePartition::resume(&self.partition.progress());
    }
}
