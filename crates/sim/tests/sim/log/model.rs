//! What a log must hold, and what it may hold, at one instant.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::sync::Arc;

use anyhow::{Result, ensure};
use millrace_log::{Extent, LogConfig};
use millrace_wire::{Batch, Offset, PartitionId, ProducerId, TopicId};

use super::fates::{Fates, is_aborted};

#[derive(Clone, Default)]
pub struct Model {
    /// A partition that is not here must not exist.
    pub partitions: BTreeMap<PartitionId, Arc<Ledger>>,
    /// Topics whose removal has begun. As a broker would, the next opening names them.
    pub removing: BTreeSet<TopicId>,
}

#[derive(Clone, Default)]
pub struct Ledger {
    pub config: Arc<LogConfig>,
    /// Whether its creation was confirmed.
    pub created: bool,
    /// All that was appended and not cut off, deleted batches included.
    pub batches: Vec<Batch>,
    /// Records below this survive a kill...
    pub written: Offset,
    /// ...and below this, a power cut.
    pub synced: Offset,
    /// Records below this are known to be deleted...
    pub start: Offset,
    /// ...and below this, they may be.
    pub may_start: Offset,
    /// The end that a truncation under way leads to.
    pub cutting_to: Option<Offset>,
    /// A truncation may forget the producers' batches below this.
    pub retriable_from: Offset,
    /// The start of the last snapshot that was installed, and its donor's batches before that.
    pub floor: Offset,
    pub inherited: Vec<Batch>,
    /// What an installation under way leads to.
    pub installing: Option<Arc<Ledger>>,
    /// The offsets at which the log has reported damage.
    pub damage_reports: Vec<Offset>,
    /// How far another replica has compacted, if that holds this one back.
    pub peer_compacted: Option<Offset>,
}

impl Model {
    pub fn ledger(&mut self, id: PartitionId) -> &mut Ledger {
        Arc::make_mut(self.partitions.get_mut(&id).unwrap())
    }

    /// Gives up what only the page cache held.
    pub fn lose_cache(&mut self) {
        for ledger in self.partitions.values_mut().filter(|ledger| ledger.written > ledger.synced) {
            Arc::make_mut(ledger).written = ledger.synced;
        }
    }
}

impl Ledger {
    pub fn end(&self) -> Offset {
        self.batches.last().map_or(self.floor, Batch::end_offset)
    }

    /// What `acks=all` has been answered for.
    pub fn committed(&self) -> Offset {
        if self.config.sync { self.synced } else { self.written }
    }

    /// The batches that hold `offset` or a later one.
    pub fn batches_from(&self, offset: Offset) -> &[Batch] {
        &self.batches[self.batches.partition_point(|batch| batch.end_offset() <= offset)..]
    }

    /// The batches of one producer, newest first.
    pub fn sent_by(&self, producer: ProducerId) -> impl Iterator<Item = &Batch> {
        let is_its =
            move |batch: &&Batch| batch.header().producer.is_some_and(|it| it.id == producer);
        self.inherited.iter().chain(&self.batches).rev().filter(is_its)
    }

    /// What it is after it installed the snapshot that `donor` gave at `start`.
    pub fn installed(&self, donor: &Self, start: Offset) -> Self {
        let history = donor.inherited.iter().chain(&donor.batches);
        let mut ledger = Self {
            config: Arc::clone(&self.config),
            created: true,
            start,
            retriable_from: start,
            floor: start,
            inherited: history.filter(|batch| batch.base_offset() < start).cloned().collect(),
            ..Self::default()
        };
        ledger.rest_at(start);
        ledger
    }

    /// Takes `start`, which readers have seen, for a promise.
    pub fn see_start(&mut self, start: Offset) -> Result<()> {
        let lowest = self.start.min(self.cutting_to.unwrap_or(self.start));
        ensure!(start >= lowest, "deleted records came back: {start} is below {lowest}");
        ensure!(start <= self.may_start, "records from {} to {start} vanished", self.may_start);
        self.start = start;
        Ok(())
    }

    /// Checks what a recovery found, and takes all of it for synced.
    pub fn see_recovered(&mut self, Extent { start, end, .. }: Extent) -> Result<()> {
        if let Some(new) =
            self.installing.take().filter(|new| (start, end) == (new.floor, new.floor))
        {
            *self = Self::clone(&new);
        }
        let written = self.written;
        ensure!(end >= written || Some(end) == self.cutting_to, "lost {end} to {written}");
        let next = self.batches_from(end).first().map_or(self.end(), Batch::base_offset);
        ensure!(end == next, "it ends at {end}, where no batch that it may hold does");
        self.see_start(start)?;
        self.created = true;
        self.rest_at(end);
        Ok(())
    }

    /// Says that the partition safely ends at `end`.
    pub fn rest_at(&mut self, end: Offset) {
        self.batches.retain(|batch| batch.end_offset() <= end);
        (self.written, self.synced, self.cutting_to) = (end, end, None);
        self.start = self.start.min(end);
        self.may_start = self.start;
    }

    /// Checks what a reader got who read from `from` to the end.
    pub fn check_read(&self, from: Offset, read: &[Batch]) -> Result<()> {
        let appended = self.batches_from(from);
        if self.config.compaction.is_some() {
            let fates = self.fates();
            return check_compacted(
                &records(appended, from, &fates)?,
                &records(read, from, &fates)?,
            );
        }
        for (appended, read) in appended.iter().zip(read) {
            let is_same = (appended.prefix(), appended.body()) == (read.prefix(), read.body());
            ensure!(is_same, "the batch at {} changed", appended.base_offset());
        }
        ensure!(appended.len() == read.len(), "read {} of {} batches", read.len(), appended.len());
        Ok(())
    }
}

/// Keys and values by offset.
type Records = BTreeMap<Offset, (Vec<u8>, Option<Vec<u8>>)>;

/// Without markers and what they abort.
fn records(batches: &[Batch], from: Offset, fates: &Fates) -> Result<Records> {
    let mut records = Records::new();
    for batch in batches.iter().filter(|it| !it.header().control && !is_aborted(fates, it)) {
        batch.for_each_record(|record| {
            let (key, value) = (record.key.unwrap().to_vec(), record.value.map(<[u8]>::to_vec));
            records.insert(record.offset, (key, value));
            ControlFlow::Continue(())
        })?;
    }
    Ok(records.split_off(&from))
}

/// Compaction may drop any record, so long as every key ends up as it would have.
fn check_compacted(appended: &Records, read: &Records) -> Result<()> {
    fn table(records: &Records) -> BTreeMap<&[u8], Offset> {
        let mut table = BTreeMap::new();
        for (offset, (key, value)) in records {
            match value {
                Some(_) => table.insert(&key[..], *offset),
                None => table.remove(&key[..]),
            };
        }
        table
    }
    for (offset, record) in read {
        ensure!(appended.get(offset) == Some(record), "the record at {offset} changed");
    }
    let (expected, found) = (table(appended), table(read));
    ensure!(expected == found, "compaction turned the keys {expected:?} into {found:?}");
    Ok(())
}
