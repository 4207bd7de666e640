//! One pass over a partition: map the dirty keys, then rewrite what they make obsolete.

use millrace_wire::{Batch, BatchError, Codec, Offset, PartitionId};

use super::key_map::KeyMap;
use super::output::Output;
use super::plan::Plan;
use super::sieve::{Sieve, Unmarked};
use super::{Halt, Lease};
use crate::partition::Partition;
use crate::segment::Segment;
use crate::segment_reader::SegmentReader;
use crate::{Aborts, Damage, Log};

/// Sweeps share this thread, and run between reads.
const READ_BYTES: usize = 256 << 10;
/// The aborted transactions of this many offsets are in memory at a time.
const ABORTS_WINDOW: i64 = 1 << 14;

pub(super) struct Pass<'a> {
    log: &'a Log,
    id: PartitionId,
    lease: &'a Lease<'a>,
    plan: Plan,
}

impl<'a> Pass<'a> {
    pub fn new(lease: &'a Lease<'a>, plan: Plan) -> Self {
        Self { log: lease.log, id: lease.id, lease, plan }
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
            drop_markers_below: self.plan.drop_markers_below,
            met_tombstone: false,
        };
        let _charge = options.budget.charge(sieve.keys.bytes());
        self.map_keys(&mut sieve).await?;
        let mut unmarked = Unmarked::default();
        for group in self.plan.groups(sieve.end) {
            let before = unmarked.clone();
            if group.len() > 1 || self.has_obsolete(&group[0], &sieve, &mut unmarked).await? {
                unmarked = before;
                self.rewrite(group, &sieve, &mut unmarked).await?;
            }
        }
        self.record_progress(&sieve).await?;
        Ok(sieve.end)
    }

    async fn map_keys(&self, sieve: &mut Sieve) -> Result<(), Halt> {
        let dirty = &self.plan.dirty;
        for segment in self.plan.segments.iter().filter(|segment| segment.end > dirty.start) {
            let mut batches = Batches::new(self, segment);
            while let Some(mapped) =
                batches.next(|batch, is_aborted| sieve.map(&batch, is_aborted, dirty.start)).await?
            {
                if mapped.is_break() {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    async fn has_obsolete(
        &self,
        segment: &Segment,
        sieve: &Sieve,
        unmarked: &mut Unmarked,
    ) -> Result<bool, Halt> {
        let mut batches = Batches::new(self, segment);
        while let Some(keeps_all) =
            batches.next(|batch, is_aborted| sieve.keeps_all(&batch, is_aborted, unmarked)).await?
        {
            if !keeps_all {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn rewrite(
        &self,
        group: &[Segment],
        sieve: &Sieve,
        unmarked: &mut Unmarked,
    ) -> Result<(), Halt> {
        let mut output = Output::new(self.lease, group);
        let copied = async {
            for segment in group {
                let mut batches = Batches::new(self, segment);
                while let Some(batch) = batches
                    .next(|batch, is_aborted| sieve.sift(batch, is_aborted, unmarked))
                    .await?
                {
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
            let Partition { stored, config, .. } = self.lease.partition(state)?;
            stored.compacted.advance(sieve.end, sieve.drop_tombstones_below);
            if let Some(policy) = config.compaction.as_ref().filter(|_| sieve.met_tombstone) {
                stored.compacted.mark(now, policy.tombstone_retention_ms);
            }
        }
        Ok(self.log.record(catalog, &[self.id]).await?)
    }
}

/// Reads a segment for as long as the pass may go on.
struct Batches<'a> {
    pass: &'a Pass<'a>,
    segment: &'a Segment,
    reader: SegmentReader<'a>,
    /// The aborted transactions from the last batch up to that offset.
    aborts: (Aborts, Offset),
}

impl<'a> Batches<'a> {
    fn new(pass: &'a Pass<'a>, segment: &'a Segment) -> Self {
        let (name, bytes) = (segment.name, 0..segment.size.into());
        let reader = SegmentReader::new(pass.log, pass.id, name, bytes, name.base);
        Self {
            pass,
            segment,
            reader: reader.with_chunks_of(READ_BYTES),
            aborts: Default::default(),
        }
    }

    /// What `look` makes of the next batch, and of whether it was aborted.
    async fn next<T>(
        &mut self,
        look: impl FnOnce(Batch, bool) -> Result<T, BatchError>,
    ) -> Result<Option<T>, Halt> {
        let position = self.reader.position();
        let read = self.reader.next().await;
        // A file that retention took meanwhile reads as damaged, so this comes first.
        let first_base = {
            let state = &mut *self.pass.log.state.lock();
            self.pass.lease.partition(state)?.stored.segments[0].name.base
        };
        if first_base > self.segment.name.base {
            return Err(Halt::Overtaken);
        }
        let Some(batch) = read? else { return Ok(None) };
        let header = batch.header();
        if header.transactional && header.end_offset() > self.aborts.1 {
            let (Pass { log, id, .. }, end) = (self.pass, header.end_offset() + ABORTS_WINDOW);
            self.aborts = (log.aborted(*id, header.base_offset..end).await?.into(), end);
        }
        let is_aborted = self.aborts.0.cover(&header);
        // The checksum leaves out the base offset, and a wrong one could outrank newer records.
        let seen = (header.end_offset() <= self.segment.end)
            .then(|| look(batch, is_aborted).ok())
            .flatten();
        if header.codec != Codec::None {
            // A few bytes read may have been a lot of work.
            tokio::task::yield_now().await;
        }
        let damage = || Damage { position, offset: header.base_offset, ..self.reader.damage() };
        Ok(Some(seen.ok_or_else(damage)?))
    }
}
