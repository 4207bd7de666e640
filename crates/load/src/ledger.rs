//! Matches acknowledgements with fetched batches, which may arrive in either order.

use std::collections::VecDeque;
use std::time::Instant;

use millrace_wire::Routed;

use crate::lanes::Lane;
use crate::payload::Fingerprint;
use crate::report::Delays;
use crate::{LoadError, Violation};

/// All batches hold the same number of records, so a partition's `n`th batch has a known offset.
pub(crate) struct Ledger {
    records_per_batch: i64,
    /// Those that are written to.
    partitions: Vec<Account>,
    /// One for each of them if they are an inlet's lanes, or else none.
    lanes: Vec<Lane>,
    sent_records: i64,
    pub(crate) tally: Tally,
}

/// Counts batches since the round began.
pub(crate) struct Tally {
    pub(crate) sent: u64,
    pub(crate) acknowledged: u64,
    /// Acknowledged and fetched back.
    pub(crate) settled: u64,
    pub(crate) until_acknowledged: Delays,
    pub(crate) until_consumed: Delays,
}

/// A batch at one moment: when it was due, or when it was fetched.
#[derive(Clone, Copy)]
pub(crate) struct Sighting {
    pub(crate) fingerprint: Fingerprint,
    pub(crate) at: Instant,
}

#[derive(Clone, Default)]
struct Account {
    sent: i64,
    /// How many batches lie before `open`. All of them are settled.
    closed: i64,
    open: VecDeque<Entry>,
}

#[derive(Clone, Copy, Default)]
struct Entry {
    due: Option<Sighting>,
    fetched: Option<Sighting>,
}

impl Tally {
    pub(crate) fn new() -> Self {
        let (until_acknowledged, until_consumed) = (Delays::new(), Delays::new());
        Self { sent: 0, acknowledged: 0, settled: 0, until_acknowledged, until_consumed }
    }
}

impl Ledger {
    pub(crate) fn new(partitions: usize, records_per_batch: usize, are_lanes: bool) -> Self {
        Self {
            records_per_batch: records_per_batch as i64,
            partitions: vec![Account::default(); partitions],
            lanes: vec![Lane::default(); if are_lanes { partitions } else { 0 }],
            sent_records: 0,
            tally: Tally::new(),
        }
    }

    pub(crate) fn sent(&mut self, partition: usize) {
        self.partitions[partition].sent += 1;
        self.sent_records += self.records_per_batch;
        self.tally.sent += 1;
    }

    /// Where the partition ends once all that was sent is stored. Behind an inlet, it may get anything.
    pub(crate) fn end_offset(&self, partition: usize) -> i64 {
        if self.lanes.is_empty() {
            self.partitions[partition].sent * self.records_per_batch
        } else {
            self.sent_records
        }
    }

    pub(crate) fn acknowledged(
        &mut self,
        partition: usize,
        offset: i64,
        due: Sighting,
        now: Instant,
    ) -> Result<(), LoadError> {
        self.tally.acknowledged += 1;
        self.tally.until_acknowledged.record(now - due.at);
        self.enter(partition, offset, due, |entry| &mut entry.due).map_err(|it| it.on(partition))
    }

    pub(crate) fn fetched(
        &mut self,
        partition: usize,
        offsets: std::ops::Range<i64>,
        fetched: Sighting,
    ) -> Result<(), LoadError> {
        if offsets.end - offsets.start != self.records_per_batch {
            return Err(Violation::Replaced(offsets.start).on(partition));
        }
        self.enter(partition, offsets.start, fetched, |entry| &mut entry.fetched)
            .map_err(|it| it.on(partition))
    }

    /// A batch that was sent to a lane counts as fetched with the last of its records.
    pub(crate) fn fetched_routed(
        &mut self,
        routed: Routed,
        records: i64,
        fetched: Sighting,
    ) -> Result<(), LoadError> {
        let (lane, size) = (usize::from(routed.lane), self.records_per_batch);
        let mut enter_all = || {
            let never_sent = Violation::NeverSent(routed.mark.offset.0);
            let complete = self.lanes.get_mut(lane).ok_or(never_sent)?.take(routed, records)?;
            (complete.start / size..complete.end / size).try_for_each(|batch| {
                self.enter(lane, batch * size, fetched, |entry| &mut entry.fetched)
            })
        };
        enter_all().map_err(|it| it.on(lane))
    }

    fn enter(
        &mut self,
        partition: usize,
        offset: i64,
        sighting: Sighting,
        side: impl Fn(&mut Entry) -> &mut Option<Sighting>,
    ) -> Result<(), Violation> {
        let account = &mut self.partitions[partition];
        let batch = offset / self.records_per_batch;
        if offset % self.records_per_batch != 0 || !(0..account.sent).contains(&batch) {
            return Err(Violation::NeverSent(offset));
        }
        // A consumer has refused a repeated offset before it gets here, so only an acknowledgement
        // can find its place taken.
        let taken = Violation::AcknowledgedTwice(offset);
        let place = usize::try_from(batch - account.closed).map_err(|_| taken)?;
        if account.open.len() <= place {
            account.open.resize(place + 1, Entry::default());
        }
        let entry = &mut account.open[place];
        if side(entry).replace(sighting).is_some() {
            return Err(taken);
        }
        if let Entry { due: Some(due), fetched: Some(fetched) } = entry {
            if self.lanes.is_empty() && !due.fingerprint.may_be(fetched.fingerprint) {
                return Err(Violation::Replaced(offset));
            }
            self.tally.settled += 1;
            self.tally.until_consumed.record(fetched.at - due.at);
        }
        while account.open.pop_front_if(|it| it.due.is_some() && it.fetched.is_some()).is_some() {
            account.closed += 1;
        }
        Ok(())
    }
}
