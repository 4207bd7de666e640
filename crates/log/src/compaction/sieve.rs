//! Tells the records that stay from those that go.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use millrace_wire::{Batch, BatchError, Offset, ProducerId, Record};

use super::key_map::KeyMap;

pub(super) struct Sieve {
    pub keys: KeyMap,
    /// The map covers the dirty records below this. Those above are left for another pass.
    pub end: Offset,
    pub drop_tombstones_below: Option<Offset>,
    pub drop_markers_below: Option<Offset>,
    /// Or a marker.
    pub met_tombstone: bool,
}

/// The producers of which a pass has met records of a transaction, and not yet its marker.
#[derive(Clone, Default)]
pub(super) struct Unmarked(BTreeSet<ProducerId>);

impl Sieve {
    /// Maps the batch's records from offset `from` on, and breaks when the map is full.
    pub fn map(
        &mut self,
        batch: &Batch,
        is_aborted: bool,
        from: Offset,
    ) -> Result<ControlFlow<()>, BatchError> {
        let (header, mut flow) = (batch.header(), ControlFlow::Continue(()));
        if header.end_offset() <= from || is_aborted {
            return Ok(flow);
        }
        if header.control {
            self.met_tombstone = true;
            return Ok(flow);
        }
        batch.for_each_record(|record| {
            match record.key.filter(|_| record.offset >= from) {
                Some(key) if self.keys.insert(key, record.offset) => {
                    self.met_tombstone |= record.value.is_none();
                }
                Some(_) => (self.end, flow) = (record.offset, ControlFlow::Break(())),
                None => {}
            }
            flow
        })?;
        Ok(flow)
    }

    pub fn keeps_all(
        &self,
        batch: &Batch,
        is_aborted: bool,
        unmarked: &mut Unmarked,
    ) -> Result<bool, BatchError> {
        self.verdicts(batch, is_aborted, unmarked).map(|(_, drops)| !drops)
    }

    /// What stays of the batch. Only one that loses some records and keeps others is compressed anew.
    pub fn sift(
        &self,
        batch: Batch,
        is_aborted: bool,
        unmarked: &mut Unmarked,
    ) -> Result<Batch, BatchError> {
        match self.verdicts(&batch, is_aborted, unmarked)? {
            (_, false) => Ok(batch),
            (false, true) => Ok(batch.emptied()),
            (true, true) => batch.retain(|record| self.keeps(record)),
        }
    }

    /// As in Kafka, records without a key go: they date from before the topic was compacted.
    fn keeps(&self, record: &Record<'_>) -> bool {
        let expired = record.value.is_none() && Some(record.offset) < self.drop_tombstones_below;
        let is_newest = |key| self.keys.newest(key) <= Some(record.offset);
        record.offset >= self.end || (!expired && record.key.is_some_and(is_newest))
    }

    /// Whether any record stays, and whether any goes.
    fn verdicts(
        &self,
        batch: &Batch,
        is_aborted: bool,
        unmarked: &mut Unmarked,
    ) -> Result<(bool, bool), BatchError> {
        let header = batch.header();
        if let Some(stamp) = header.producer.filter(|_| header.transactional) {
            let has_records = header.record_count > 0;
            if header.control {
                // Records that this very pass removes still count: a new replica may be copying them.
                let is_needed = unmarked.0.remove(&stamp.id);
                let goes = !is_needed && Some(header.base_offset) < self.drop_markers_below;
                return Ok((has_records && !goes, has_records && goes));
            }
            unmarked.0.extend(has_records.then_some(stamp.id));
            if is_aborted {
                return Ok((false, has_records));
            }
        }
        let (mut keeps, mut drops) = (false, false);
        batch.for_each_record(|record| {
            *(if self.keeps(&record) { &mut keeps } else { &mut drops }) = true;
            if keeps && drops { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        Ok((keeps, drops))
    }
}
