//! A share-partition: which of a partition's records a group is done with, and who holds the others.

use std::ops::Range;

use millrace_wire::{Offset, Timestamp};

use super::window::{State, Window};
use super::{Acknowledgements, Progress, Quota, ShareError, Span, Verdict};

/// How far past the cap on records in flight a batch is still acquired whole.
const MAX_OVERSHOOT: i64 = 16_384;
/// What a run costs in the window, and in a copy that is being stored.
const RUN_BYTES: usize = 96;

/// A member, as one node knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Holder(pub u64);

/// The settings of a group that concern its records.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    pub lock_ms: i32,
    pub delivery_limit: i16,
    /// How far above the oldest unfinished record new ones are acquired.
    pub max_in_flight: i64,
    pub may_renew: bool,
}

/// A batch of the log.
#[derive(Clone, Debug)]
pub struct Offer {
    pub offsets: Range<Offset>,
    /// False for a marker, a batch of an aborted transaction, and one that compaction has emptied.
    pub is_deliverable: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Acquired {
    pub offsets: Range<Offset>,
    /// With this one.
    pub deliveries: i16,
}

impl Acquired {
    /// Adds it to a list of lower offsets, as part of the last entry if it continues that.
    pub fn append_to(self, list: &mut Vec<Self>) {
        match list.last_mut() {
            _ if self.offsets.is_empty() => {}
            Some(last)
                if last.offsets.end == self.offsets.start && last.deliveries == self.deliveries =>
            {
                last.offsets.end = self.offsets.end;
            }
            _ => list.push(self),
        }
    }
}

#[derive(Debug)]
pub struct SharePartition {
    window: Window,
}

impl SharePartition {
    /// Goes on from stored progress. Whatever was held then is open now, even on its last delivery,
    /// since that may never have reached a consumer.
    pub fn resume(progress: &Progress) -> Self {
        let (mut window, mut at) = (Window::new(progress.start), progress.start);
        for &Span { count, deliveries } in &progress.spans {
            let state = deliveries.map_or(State::Done, |deliveries| State::Open { deliveries });
            window.change(at..at + count, |_| state);
            at = at + count;
        }
        Self { window }
    }

    pub fn progress(&self) -> Progress {
        let mut spans = Vec::<Span>::new();
        for (offsets, state) in self.window.runs() {
            let deliveries = match state {
                State::Open { deliveries }
                | State::Reserved { deliveries, .. }
                | State::Held { deliveries, .. } => Some(deliveries),
                State::Done => None,
            };
            let count = offsets.end - offsets.start;
            match spans.last_mut() {
                Some(last) if last.deliveries == deliveries => last.count += count,
                _ => spans.push(Span { count, deliveries }),
            }
        }
        Progress { start: self.window.start(), spans }
    }

    /// The first offset from `from` on that may be acquired, if the log has it. `None` while too many
    /// records are in flight.
    pub fn next(&self, from: Offset, rules: &Rules) -> Option<Offset> {
        let mut runs = self.window.within(from..self.horizon(rules));
        runs.find(|(_, state)| matches!(state, State::Open { .. })).map(|(run, _)| run.start)
    }

    /// Reserves for a member what is open in `offers`, which are all that the log has from `from` to
    /// their end. [`Self::hand_over`] or [`Self::retract`] must follow.
    pub fn acquire(
        &mut self,
        rules: &Rules,
        (by, quota): (Holder, &mut Quota),
        (from, offers): (Offset, &[Offer]),
    ) -> Vec<Acquired> {
        let (mut at, mut acquired) = (from, Vec::new());
        for Offer { offsets: batch, is_deliverable } in offers {
            let nothing = at..if *is_deliverable { batch.start } else { batch.end };
            at = at.max(nothing.end);
            self.window.change(nothing, |state| match state {
                State::Open { .. } => State::Done,
                other => other,
            });
            if !is_deliverable {
                continue;
            } else if quota.is_spent() || at >= self.horizon(rules) {
                break;
            }
            let overshoot = if quota.is_exact { 0 } else { MAX_OVERSHOOT };
            let most = self.window.start() + rules.max_in_flight + overshoot;
            let end = batch.end.min(most.max(self.window.end()));
            for (run, state) in self.window.within(at..end).collect::<Vec<_>>() {
                let State::Open { deliveries: before } = state else { continue };
                let (count, batch_count) = (run.end - run.start, batch.end - batch.start);
                let taken = quota.take(count, batch_count, before, rules.delivery_limit);
                let (offsets, deliveries) =
                    (run.start..run.start + taken, before.saturating_add(1));
                self.window.change(offsets.clone(), |_| State::Reserved { deliveries, by });
                Acquired { offsets, deliveries }.append_to(&mut acquired);
            }
            if end < batch.end || quota.is_spent() {
                break;
            }
            at = batch.end;
        }
        acquired
    }

    /// Starts the locks on what was acquired, as its answer goes out. It does nothing and returns
    /// false if some of that is gone.
    pub fn hand_over(
        &mut self,
        now: Timestamp,
        rules: &Rules,
        by: Holder,
        acquired: &[Acquired],
    ) -> bool {
        let is_whole = acquired.iter().all(|&Acquired { ref offsets, deliveries }| {
            let whole = (offsets.clone(), State::Reserved { deliveries, by });
            self.window.within(offsets.clone()).eq([whole])
        });
        let until = now.plus_ms(rules.lock_ms.into());
        for &Acquired { ref offsets, deliveries } in acquired.iter().filter(|_| is_whole) {
            self.window.change(offsets.clone(), |_| State::Held { deliveries, by, until });
        }
        is_whole
    }

    /// Takes back an acquisition that its member will never hear of. It counts as no delivery.
    pub fn retract(&mut self, holder: Holder, acquired: &[Acquired]) {
        for Acquired { offsets, .. } in acquired {
            self.window.change(offsets.clone(), |state| match state {
                State::Reserved { deliveries, by } if by == holder => {
                    State::Open { deliveries: deliveries - 1 }
                }
                other => other,
            });
        }
    }

    /// Carries out all of a member's verdicts, or none. Those below the start are moot, and pass.
    pub fn acknowledge(
        &mut self,
        now: Timestamp,
        rules: &Rules,
        holder: Holder,
        Acknowledgements(verdicts): &Acknowledgements,
    ) -> Result<(), ShareError> {
        let (start, end) = (self.window.start(), self.window.end());
        for (offsets, verdict) in verdicts.iter().filter(|(offsets, _)| offsets.end > start) {
            let is_own = |(_, state): (_, State)| matches!(state, State::Held { by, until, .. } if by == holder && now < until);
            if start < end && offsets.end > end {
                return Err(ShareError::Invalid("an offset is above all that were acquired"));
            } else if !self.window.within(offsets.clone()).all(is_own) {
                return Err(ShareError::NotHeld);
            } else if *verdict == Verdict::Renew && !rules.may_renew {
                return Err(ShareError::RenewalDisabled);
            }
        }
        for (offsets, verdict) in verdicts {
            self.window.change(offsets.clone(), |state| match (verdict, state) {
                (Verdict::Renew, State::Held { deliveries, by, .. }) => {
                    State::Held { deliveries, by, until: now.plus_ms(rules.lock_ms.into()) }
                }
                (Verdict::Release, State::Held { deliveries, .. }) => released(deliveries, rules),
                _ => State::Done,
            });
        }
        Ok(())
    }

    /// Releases all that a member holds, and says whether there was any.
    pub fn release(&mut self, rules: &Rules, holder: Holder) -> bool {
        self.release_where(rules, |by, _| by == holder)
    }

    /// Releases the records whose locks have run out, and says whether there were any.
    pub fn expire(&mut self, now: Timestamp, rules: &Rules) -> bool {
        self.release_where(rules, |_, until| until <= now)
    }

    /// Lets go of the offsets that the log no longer has, and says whether there were any.
    pub fn trim(&mut self, log_start: Offset) -> bool {
        let start = self.window.start();
        self.window.change(start..log_start, |_| State::Done);
        start < log_start
    }

    /// When [`Self::expire`] next has something to do. `None` if nothing is held.
    pub fn next_expiry(&self) -> Option<Timestamp> {
        let locks = self.window.runs().filter_map(|(_, state)| match state {
            State::Held { until, .. } => Some(until),
            _ => None,
        });
        locks.min()
    }

    /// The most memory that it can come to hold without acquiring more: verdicts can make a run of
    /// each held record.
    pub fn weight(&self) -> usize {
        let runs = self.window.runs().map(|(offsets, state)| match state {
            State::Reserved { .. } | State::Held { .. } => (offsets.end - offsets.start) as usize,
            _ => 1,
        });
        runs.sum::<usize>() * RUN_BYTES
    }

    /// No batch is begun from here on.
    fn horizon(&self, rules: &Rules) -> Offset {
        self.window.end().max(self.window.start() + rules.max_in_flight)
    }

    fn release_where(&mut self, rules: &Rules, ends: impl Fn(Holder, Timestamp) -> bool) -> bool {
        let after = |state| match state {
            State::Held { deliveries, by, until } if ends(by, until) => released(deliveries, rules),
            other => other,
        };
        let is_any = self.window.runs().any(|(_, state)| after(state) != state);
        if is_any {
            self.window.change_all(after);
        }
        is_any
    }
}

fn released(deliveries: i16, rules: &Rules) -> State {
    if deliveries >= rules.delivery_limit { State::Done } else { State::Open { deliveries } }
}
