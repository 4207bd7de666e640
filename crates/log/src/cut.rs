//! Cutting partitions short, or starting them afresh.
//!
//! Either begins a new generation, and so makes replay ignore the partition's journal entries. A
//! failover cuts thousands of partitions, so all of one call share two catalog commits.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::try_join_all;
use millrace_wire::{BatchHeader, Offset, PartitionId};

use crate::compaction::Compacted;
use crate::partition::Partition;
use crate::segment::{Segment, SegmentName};
use crate::segment_reader::SegmentReader;
use crate::tail::Tail;
use crate::transactions::OpenSet;
use crate::{Log, LogError, ReadError, Snapshot};

/// Partitions whose segments are searched side by side.
const SEARCHES_AT_ONCE: usize = 16;

/// What becomes of a partition.
enum Fate {
    /// This first part of one of its segments holds its last records, and these transactions are
    /// open again.
    EndWith(Segment, OpenSet),
    StartAfresh(Snapshot),
}

impl Log {
    /// Removes from each partition the batch that holds the offset, and all after it.
    ///
    /// Returns the new ends, or `None` for a partition that is not stored here. Damage at a
    /// partition's end or just before the offset goes too. All that is left is synced, and no
    /// [`Progress`](crate::Progress) tells of a removed record after this returns.
    pub async fn truncate(
        self: &Arc<Self>,
        cuts: Vec<(PartitionId, Offset)>,
    ) -> Result<Vec<Option<Offset>>, LogError> {
        let ids = cuts.iter().map(|&(id, _)| id).collect();
        let mut lowest = BTreeMap::new();
        for (id, offset) in cuts {
            lowest.entry(id).and_modify(|low| *low = offset.min(*low)).or_insert(offset);
        }
        let cuts = Vec::from_iter(lowest);
        self.detach(|log| async move { log.reshape(ids, log.find_ends(cuts)).await }).await
    }

    /// Removes all of each partition's records, and has it start and end where its snapshot does.
    pub async fn install(
        self: &Arc<Self>,
        snapshots: Vec<(PartitionId, Snapshot)>,
    ) -> Result<(), LogError> {
        let ids = snapshots.iter().map(|&(id, _)| id).collect();
        let fates = snapshots.into_iter().map(|(id, it)| (id, Fate::StartAfresh(it))).collect();
        self.detach(|log| async move { log.reshape(ids, async { Ok(fates) }).await.map(drop) })
            .await
    }

    /// Brings the partitions to rest, and only then polls `fates`. Returns their new ends.
    async fn reshape(
        &self,
        ids: Vec<PartitionId>,
        fates: impl Future<Output = Result<Vec<(PartitionId, Fate)>, LogError>>,
    ) -> Result<Vec<Option<Offset>>, LogError> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let mut each_once = ids.clone();
        each_once.sort_unstable();
        each_once.dedup();
        // This halts a compaction. Another cut may thaw them again while the lock is waited for.
        self.set_frozen(&each_once, true);
        let _reshaping = self.reshaping.lock().await;
        self.set_frozen(&each_once, true);
        let ends = async {
            let catalog = &mut *self.catalog.lock().await;
            // What survives is synced first: replay will ignore the generation that journalled it.
            self.record(catalog, &each_once).await?;
            // The round that synced it may still be telling the owner so.
            self.synced_round().await?;
            let fates = fates.await?;
            if !fates.is_empty() {
                fates.into_iter().for_each(|(id, fate)| self.begin_generation(id, fate));
                self.record(catalog, &each_once).await?;
            }
            Ok(ids.iter().map(|&id| self.inspect(id, Partition::end)).collect())
        };
        let ends = ends.await;
        self.set_frozen(&each_once, false);
        ends
    }

    pub(crate) fn set_frozen(&self, ids: &[PartitionId], frozen: bool) {
        let mut state = self.state.lock();
        for &id in ids {
            if let Some(partition) = state.partitions.get_mut(&id) {
                partition.frozen = frozen;
            }
        }
    }

    fn begin_generation(&self, id: PartitionId, fate: Fate) {
        let state = &mut *self.state.lock();
        let generation = state.new_generation();
        let Some(partition) = state.partitions.get_mut(&id) else { return };
        let bytes = partition.bytes();
        state.producers -= partition.stored.census();
        let end = match fate {
            Fate::EndWith(kept, reopened) => partition.end_with(kept, reopened),
            Fate::StartAfresh(snapshot) => partition.start_afresh(snapshot),
        };
        partition.continue_at(end, generation);
        state.producers += partition.stored.census();
        state.space.release(bytes - partition.bytes());
    }

    async fn find_ends(
        &self,
        cuts: Vec<(PartitionId, Offset)>,
    ) -> Result<Vec<(PartitionId, Fate)>, LogError> {
        for &(id, _) in &cuts {
            if let Err(ReadError::Log(error)) = self.retake(id).await {
                return Err(self.fail(error));
            }
        }
        let mut fates = Vec::new();
        for step in cuts.chunks(SEARCHES_AT_ONCE) {
            let searches = step.iter().map(|&(id, offset)| self.find_end(id, offset));
            // Whoever cannot cut a partition cannot follow its leader, so the directory has failed.
            let found = self.watch(try_join_all(searches)).await?;
            fates.extend(found.into_iter().flatten());
        }
        Ok(fates)
    }

    /// `None` if there is nothing to remove.
    async fn find_end(
        &self,
        id: PartitionId,
        mut offset: Offset,
    ) -> Result<Option<(PartitionId, Fate)>, LogError> {
        loop {
            let last = self.inspect(id, |partition| {
                let damaged = partition.stored.damage.as_ref().map(|_| partition.active());
                partition.segment_from(offset).or(damaged).cloned()
            });
            let Some(segment) = last.flatten() else { return Ok(None) };
            let kept = match self.part_below(id, segment, offset).await {
                Ok(kept) => kept,
                Err(ReadError::Log(error)) => return Err(error),
                Err(_) => return Ok(None),
            };
            match self.reopened_by_cut(id, kept.end).await {
                Ok(reopened) => return Ok(Some((id, Fate::EndWith(kept, reopened)))),
                // It may hide the beginning of a transaction, so it goes too.
                Err(ReadError::Damaged(damage)) => offset = damage.offset.min(kept.end + -1),
                Err(ReadError::Log(error)) => return Err(error),
                Err(_) => return Ok(None),
            }
        }
    }

    /// What `segment` is without the batches that reach `offset`. It reads from the index entry
    /// before the last batch that stays, and stops early at damage.
    async fn part_below(
        &self,
        id: PartitionId,
        segment: Segment,
        offset: Offset,
    ) -> Result<Segment, ReadError> {
        if offset >= segment.end {
            return Ok(segment);
        }
        let chunk_bytes = self.options.limits.index_interval_bytes as usize + BatchHeader::BYTES;
        let mut below = offset;
        loop {
            let entry = self.seek(id, &segment, |entry| entry.offset < below).await?;
            let bytes = entry.position.into()..segment.size.into();
            let mut reader = SegmentReader::new(self, id, segment.name, bytes, entry.offset)
                .with_chunks_of(chunk_bytes);
            let (mut end, mut size) = (entry.offset, entry.position);
            let mut max_timestamp = entry.max_timestamp_before;
            loop {
                let header = match reader.peek().await {
                    Ok(Some(header)) if header.end_offset() <= offset => header,
                    Ok(_) | Err(ReadError::Damaged(_)) => break,
                    Err(error) => return Err(error),
                };
                // A damaged length or offset range would otherwise misplace the cut.
                match reader.take(&header).await {
                    Ok(_) => (end, size) = (header.end_offset(), size + header.size as u32),
                    Err(ReadError::Damaged(_)) => break,
                    Err(error) => return Err(error),
                }
                if header.record_count > 0 {
                    max_timestamp = max_timestamp.max(header.max_timestamp);
                }
            }
            // Compaction may have left a gap before the entry, so only a batch tells the end.
            if size > entry.position || size == 0 {
                let mut kept = Segment { end, size, max_timestamp, ..segment };
                kept.index.truncate(size);
                return Ok(kept);
            }
            below = entry.offset;
        }
    }
}

impl Partition {
    /// Makes `kept`, the first part of one of its segments, its last records. Returns their end.
    fn end_with(&mut self, kept: Segment, reopened: OpenSet) -> Offset {
        let (end, stored) = (kept.end, &mut self.stored);
        let first_cut =
            stored.segments.partition_point(|segment| segment.name.base < kept.name.base);
        let cut = stored.segments.drain(first_cut..).map(|segment| segment.name);
        stored.garbage.extend(cut.filter(|&name| name != kept.name || kept.size == 0));
        if kept.size > 0 {
            stored.segments.push_back(kept);
        }
        stored.start = stored.start.min(end);
        stored.epochs.truncate(end);
        stored.compacted.truncate(end);
        stored.underive(end, reopened);
        end
    }

    fn start_afresh(&mut self, snapshot: Snapshot) -> Offset {
        let Snapshot { start, epochs, producers, transactions, marks } = snapshot;
        let stored = &mut self.stored;
        stored.garbage.extend(stored.segments.drain(..).map(|segment| segment.name));
        (stored.start, stored.epochs, stored.producers) = (start, epochs, producers);
        (stored.compacted, stored.marks) = (Compacted::default(), marks);
        match &mut stored.transactions {
            Some(own) => own.restart(*transactions.unwrap_or_default()),
            None => stored.transactions = transactions,
        }
        start
    }

    /// Goes on in a new file, so that nothing that was cut lies behind what comes next.
    pub(crate) fn continue_at(&mut self, end: Offset, generation: u32) {
        let stored = &mut self.stored;
        stored.segments.push_back(Segment::new(SegmentName::new(end, generation), self.tail.end));
        stored.generation = generation;
        stored.committed = stored.committed.min(end);
        stored.damage = None;
        stored.garbage.append(&mut stored.stranded);
        self.start = stored.start;
        self.tail = Tail::at(self.tail.end);
    }
}
