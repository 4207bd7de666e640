//! One pass over a partition: map the dirty keys, then rewrite what they make obsolete.

use std::ops::ControlFlow;

use millrace_wire::{Batch, BatchError, Codec, Offset, PartitionId, Record};

use super::Halt;
use super::key_map::KeyMap;
use super::output::Output;
use super::plan::Plan;
use crate::log::State;
use crate::partition::Partition;
use crate::segment::Segment;
use crate::segment_reader::SegmentReader;
use crate::{Damage, Log};

/// Sweeps share this thread, and run between reads.
const READ_BYTES: usize = 256 << 10;

pub(super) struct Pass<'a> {
    pub log: &'a Log,
    pub id: PartitionId,
    plan: Plan,
}

/// Tells the records that stay from those that go.
struct Sieve {
    keys: KeyMap,
    /// The map covers the dirty records below this. Those above are left for another pass.
    end: Offset,
    drop_tombstones_below: Option<Offset>,
    met_tombstone: bool,
}

impl<'a> Pass<'a> {
    pub fn new(log: &'a Log, id: PartitionId, plan: Plan) -> Self {
        Self { log, id, plan }
    }

    /// Returns the offset below which the partition is now clean.
    pub async fn run(&self) -> Result<Offset, Halt> {
        let (options, dirty) = (&self.log.options, &self.plan.dirty);
        let records = usize::try_from(dirty.end - dirty.start).unwrap_or(usize::MAX);
        let max_bytes = options.limits.compaction_map_bytes;
        let mut sieve = Sieve {
            keys: KeyMap::new(dirty.start, records, max_bytes, options.salt),
            end: dirty.end,
            drop_tombstones_below: self.plan.drop_tombstones_below,
            met_tombstone: false,
        };
        let _charge = options.budget.charge(sieve.keys.bytes());
        self.map_keys(&mut sieve).await?;
        for group in self.plan.groups(sieve.end) {
            if group.len() > 1 || self.has_obsolete(&group[0], &sieve).await? {
                self.rewrite(group, &sieve).await?;
            }
        }
        self.record_progress(&sieve).await?;
        Ok(sieve.end)
    }

    /// The partition, as long as the plan still holds for it.
    pub fn partition<'s>(&self, state: &'s mut State) -> Result<&'s mut Partition, Halt> {
        let open = state.ended.is_none();
        let partition = state.partitions.get_mut(&self.id).ok_or(Halt::Overtaken)?;
        let holds = open
            && !partition.frozen
            && partition.stored.generation == self.plan.generation
            && partition.config.compaction.is_some();
        if holds { Ok(partition) } else { Err(Halt::Overtaken) }
    }

    async fn map_keys(&self, sieve: &mut Sieve) -> Result<(), Halt> {
        let dirty = &self.plan.dirty;
        for segment in self.plan.segments.iter().filter(|segment| segment.end > dirty.start) {
            let mut batches = Batches::new(self, segment);
            while let Some(mapped) = batches.next(|batch| sieve.map(&batch, dirty.start)).await? {
                if mapped.is_break() {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    async fn has_obsolete(&self, segment: &Segment, sieve: &Sieve) -> Result<bool, Halt> {
        let mut batches = Batches::new(self, segment);
        while let Some(keeps_all) = batches.next(|batch| sieve.keeps_all(&batch)).await? {
            if !keeps_all {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn rewrite(&self, group: &[Segment], sieve: &Sieve) -> Result<(), Halt> {
        let mut output = Output::new(self, group);
        let copied = async {
            for segment in group {
                let mut batches = Batches::new(self, segment);
                while let Some(batch) = batches.next(|batch| sieve.sift(batch)).await? {
                    output.push(&batch).await?;
                }
            }
            output.install().await
        };
        let outcome = copied.await;
        output.discard_unless_installed().await;
        outcome
    }

    async fn record_progress(&self, sieve: &Sieve) -> Result<(), Halt> {
        let catalog = &mut *self.log.catalog.lock().await;
        let now = self.log.options.clock.now();
        {
            let state = &mut *self.log.state.lock();
            let Partition { stored, config, .. } = self.partition(state)?;
            stored.compacted.advance(sieve.end, sieve.drop_tombstones_below);
            if let Some(policy) = config.compaction.as_ref().filter(|_| sieve.met_tombstone) {
                stored.compacted.mark(now, policy.tombstone_retention_ms);
            }
        }
        Ok(self.log.record(catalog, &[self.id]).await?)
    }
}

impl Sieve {
    /// Maps the batch's records from offset `from` on, and breaks when the map is full.
    fn map(&mut self, batch: &Batch, from: Offset) -> Result<ControlFlow<()>, BatchError> {
        let mut flow = ControlFlow::Continue(());
        if batch.end_offset() > from {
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
        }
        Ok(flow)
    }

    /// As in Kafka, records without a key go: they date from before the topic was compacted.
    fn keeps(&self, record: &Record<'_>) -> bool {
        let expired = record.value.is_none() && Some(record.offset) < self.drop_tombstones_below;
        let is_newest = |key| self.keys.newest(key) <= Some(record.offset);
        record.offset >= self.end || (!expired && record.key.is_some_and(is_newest))
    }

    fn keeps_all(&self, batch: &Batch) -> Result<bool, BatchError> {
        self.verdicts(batch).map(|(_, drops)| !drops)
    }

    /// What stays of the batch. Only one that loses some records and keeps others is compressed anew.
    fn sift(&self, batch: Batch) -> Result<Batch, BatchError> {
        match self.verdicts(&batch)? {
            (_, false) => Ok(batch),
            (false, true) => Ok(batch.emptied()),
            (true, true) => batch.retain(|record| self.keeps(record)),
        }
    }

    /// Whether any record stays, and whether any goes.
    fn verdicts(&self, batch: &Batch) -> Result<(bool, bool), BatchError> {
        let (mut keeps, mut drops) = (false, false);
        batch.for_each_record(|record| {
            *(if self.keeps(&record) { &mut keeps } else { &mut drops }) = true;
            if keeps && drops { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        Ok((keeps, drops))
    }
}

/// Reads a segment for as long as the pass may go on.
struct Batches<'a> {
    pass: &'a Pass<'a>,
    segment: &'a Segment,
    reader: SegmentReader<'a>,
}

impl<'a> Batches<'a> {
    fn new(pass: &'a Pass<'a>, segment: &'a Segment) -> Self {
        let (name, bytes) = (segment.name, 0..segment.size.into());
        let reader = SegmentReader::new(pass.log, pass.id, name, bytes, name.base);
        Self { pass, segment, reader: reader.with_chunks_of(READ_BYTES) }
    }

    /// What `look` makes of the next batch.
    async fn next<T>(
        &mut self,
        look: impl FnOnce(Batch) -> Result<T, BatchError>,
    ) -> Result<Option<T>, Halt> {
        let position = self.reader.position();
        let read = self.reader.next().await;
        // A file that retention took meanwhile reads as damaged, so this comes first.
        let first_base = {
            let state = &mut *self.pass.log.state.lock();
            self.pass.partition(state)?.stored.segments[0].name.base
        };
        if first_base > self.segment.name.base {
            return Err(Halt::Overtaken);
        }
        let Some(batch) = read? else { return Ok(None) };
        let header = batch.header();
        // The checksum leaves out the base offset, and a wrong one could outrank newer records.
        let seen = (header.end_offset() <= self.segment.end).then(|| look(batch).ok()).flatten();
        if header.codec != Codec::None {
            // A few bytes read may have been a lot of work.
            tokio::task::yield_now().await;
        }
        let damage = || Damage { position, offset: header.base_offset, ..self.reader.damage() };
        Ok(Some(seen.ok_or_else(damage)?))
    }
}
