//! Checkpoints: bring partitions to rest in their segments, record them, and delete what they gave up.

use std::collections::BTreeSet;
use std::mem::take;
use std::time::Duration;

use bytes::Bytes;
use millrace_disk::{Hint, Op};
use millrace_wire::{Offset, PartitionId, TopicId};
use tokio::time::{Instant, timeout};

use crate::catalog::{Catalog, Changes};
use crate::log::State;
use crate::partition::Partition;
use crate::segment::{SegmentName, topic_directory};
use crate::tail::Tail;
use crate::{Log, LogError, Replicas};

/// After this long without appends the log gives up its cache, open files and spare journal.
const IDLE: Duration = Duration::from_secs(5);
const LONGEST_INTERVAL: Duration = Duration::from_secs(60);
/// Partitions encoded while the lock is held.
const STEP_PARTITIONS: usize = 64;
const MANY_FILES: usize = 256;

/// A partition as one checkpoint records it.
pub(crate) struct Cut {
    id: PartitionId,
    stream_end: u64,
    start: Offset,
    clean_below: Offset,
    garbage: usize,
}

impl Log {
    pub(crate) fn checkpoint_is_due(&self, state: &State) -> bool {
        let limits = &self.options.limits;
        let wanted = state.changed.len() as u64 * limits.checkpoint_bytes_per_partition;
        let wanted = wanted.clamp(limits.checkpoint_bytes.0, limits.checkpoint_bytes.1);
        // On a nearly full disk the journal must be recycled rather than grown.
        state.bytes_since_checkpoint
            >= wanted.min((state.room(&self.options) / 4).max(limits.journal_file_bytes / 2))
    }

    pub(crate) async fn run_checkpoints(&self, replicas: &dyn Replicas) -> Result<(), LogError> {
        let (mut last, mut weight_seen) = (Instant::now(), 0);
        loop {
            let woken = self.until(timeout(IDLE, self.wake.checkpoint.notified())).await?.is_ok();
            let (due, changed, weight) = {
                let state = self.state.lock();
                (self.checkpoint_is_due(&state), !state.changed.is_empty(), state.weight_appended)
            };
            let idle = std::mem::replace(&mut weight_seen, weight) == weight && !woken;
            if due || (changed && (idle || last.elapsed() >= LONGEST_INTERVAL)) {
                self.note_committed(replicas);
                self.checkpoint().await?;
                last = Instant::now();
            }
            if idle {
                self.evict(0);
                let surplus =
                    self.state.lock().journal.shrink(self.options.limits.checkpoint_bytes.0);
                self.write(surplus).await?;
            }
        }
    }

    /// Records every changed partition, and recycles the journal before them.
    pub(crate) async fn checkpoint(&self) -> Result<(), LogError> {
        self.checkpoint_with(&mut *self.catalog.lock().await).await
    }

    pub(crate) async fn final_checkpoint(&self) -> Result<(), LogError> {
        let catalog = &mut *self.catalog.lock().await;
        self.checkpoint_with(catalog).await?;
        catalog.head.replay_from = None;
        self.commit_catalog(catalog, Vec::new()).await
    }

    async fn checkpoint_with(&self, catalog: &mut Catalog) -> Result<(), LogError> {
        let (changed, replay_from) = {
            let state = &mut *self.state.lock();
            state.replay_from = state.journal.next_round;
            state.bytes_since_checkpoint = 0;
            for id in &state.changed {
                if let Some(partition) = state.partitions.get_mut(id) {
                    partition.listed.changed = false;
                }
            }
            (take(&mut state.changed), state.replay_from)
        };
        // Each partition is cut later than this moment, so it covers its part of all earlier rounds.
        catalog.head.replay_from = catalog.head.replay_from.and(Some(replay_from));
        self.record(catalog, &changed).await?;
        self.state.lock().journal.recycle(replay_from);
        Ok(())
    }

    /// Makes the present state of the partitions `ids` durable, then deletes the files that they gave up.
    pub(crate) async fn record(
        &self,
        catalog: &mut Catalog,
        ids: &[PartitionId],
    ) -> Result<(), LogError> {
        self.file_indexes(ids).await?;
        self.file_aborted(ids).await?;
        let (mut cuts, mut changes) = (Vec::new(), Vec::new());
        for step in ids.chunks(STEP_PARTITIONS) {
            let state = self.state.lock();
            for partition in step.iter().filter_map(|id| state.partitions.get(id)) {
                cuts.push(partition.cut());
                changes.push((partition.id, Some(partition.encode())));
            }
        }
        self.settle(cuts.iter().map(|cut| (cut.id, cut.stream_end)).collect()).await?;
        self.sync_segments(&cuts).await?;
        self.commit_catalog(catalog, changes).await?;

        let mut doomed = Vec::new();
        {
            let state = &mut *self.state.lock();
            for cut in &cuts {
                let Some(partition) = state.partitions.get_mut(&cut.id) else { continue };
                partition.tail.checkpointed = cut.stream_end;
                let (removals, bytes) = partition.take_doomed(cut);
                doomed.push((cut.id, removals));
                state.space.release(bytes);
            }
        }
        self.remove_files(doomed).await
    }

    pub(crate) async fn commit_catalog(
        &self,
        catalog: &mut Catalog,
        changes: Changes,
    ) -> Result<(), LogError> {
        self.write(Vec::new()).await?;
        catalog.head.last_generation = self.state.lock().next_generation;
        self.watch(catalog.commit(&*self.disk, changes)).await?;
        self.state.lock().space.catalog_bytes = catalog.bytes();
        Ok(())
    }

    /// Waits until each partition's stream is synced up to the given position, and in its segments.
    pub(crate) async fn settle(&self, mut ends: Vec<(PartitionId, u64)>) -> Result<(), LogError> {
        let short_of = |ends: &mut Vec<(PartitionId, u64)>, reached: fn(&Tail) -> u64| {
            let state = self.state.lock();
            ends.retain(|(id, end)| {
                state.partitions.get(id).is_some_and(|partition| reached(&partition.tail) < *end)
            });
            !ends.is_empty()
        };
        let mut unsynced = ends.clone();
        while short_of(&mut unsynced, |tail| tail.synced) {
            self.synced_round().await?;
        }
        while short_of(&mut ends, |tail| tail.swept) {
            self.sweep().await?;
            if short_of(&mut ends, |tail| tail.swept) {
                self.synced_round().await?;
            }
        }
        Ok(())
    }

    /// Waits for a round that starts after this call, and is synced.
    pub(crate) async fn synced_round(&self) -> Result<(), LogError> {
        let number = {
            let mut state = self.state.lock();
            state.sync_wanted = true;
            state.journal.next_round
        };
        self.wake.commit.notify_one();
        loop {
            let done = self.wake.round_done.notified();
            if self.state.lock().rounds_done > number {
                return Ok(());
            }
            self.until(done).await?;
        }
    }

    /// Not watched for stalls: other programs' writes may be written out too.
    pub(crate) async fn prepare_to_sync(&self, files: usize) {
        if files >= MANY_FILES {
            let _never_fails = self.disk.run(vec![Op::Hint(Hint::WillSyncMany)]).await;
        }
    }

    /// When two syncs of a file overlap, only one of them is told of an error. So this waits for a
    /// direct run that is under way, and keeps out the next.
    async fn sync_segments(&self, cuts: &[Cut]) -> Result<(), LogError> {
        self.prepare_to_sync(cuts.len()).await;
        if self.mark_syncing(cuts, true) {
            self.synced_round().await?;
        }
        let (mut syncs, mut grown_topics) = (Vec::new(), BTreeSet::new());
        for cut in cuts {
            self.inspect(cut.id, |partition| {
                for span in partition.spans(partition.tail.checkpointed..cut.stream_end) {
                    let file = partition.path(span.segment);
                    syncs.push(vec![Op::Sync(file.clone()), Op::Close(file)]);
                    if span.position() == 0 {
                        grown_topics.insert(cut.id.topic);
                    }
                }
            });
        }
        syncs.extend(
            grown_topics.into_iter().map(|topic| vec![Op::SyncDir(topic_directory(topic))]),
        );
        self.write_side_by_side(syncs).await?;
        self.mark_syncing(cuts, false);
        Ok(())
    }

    /// Says whether any of the partitions is being written.
    fn mark_syncing(&self, cuts: &[Cut], syncing: bool) -> bool {
        let (mut state, mut any_writing) = (self.state.lock(), false);
        for cut in cuts {
            if let Some(partition) = state.partitions.get_mut(&cut.id) {
                partition.syncing = syncing;
                any_writing |= partition.writing;
            }
        }
        any_writing
    }

    async fn file_indexes(&self, ids: &[PartitionId]) -> Result<(), LogError> {
        let (mut filings, mut writes, mut topics) = (Vec::new(), Vec::new(), BTreeSet::new());
        for &id in ids {
            self.inspect(id, |partition| {
                for segment in &partition.stored.segments {
                    let sealed = segment.name != partition.active().name;
                    if let Some((filing, ops)) =
                        segment.index.start_filing(id, segment.name, sealed)
                    {
                        filings.push((id, segment.name, filing));
                        writes.push(ops);
                        topics.insert(id.topic);
                    }
                }
            });
        }
        self.write_side_by_side(writes).await?;
        self.sync_topic_directories(topics).await?;
        let mut state = self.state.lock();
        for (id, name, filing) in filings {
            let mut segments =
                state.partitions.get_mut(&id).into_iter().flat_map(|p| &mut p.stored.segments);
            if let Some(segment) = segments.rfind(|segment| segment.name == name) {
                segment.index.finish_filing(&filing);
            }
        }
        Ok(())
    }

    pub(crate) async fn sync_topic_directories(
        &self,
        topics: BTreeSet<TopicId>,
    ) -> Result<(), LogError> {
        let syncs = topics.into_iter().map(|topic| vec![Op::SyncDir(topic_directory(topic))]);
        self.write_side_by_side(syncs).await
    }

    pub(crate) async fn remove_files(
        &self,
        mut doomed: Vec<(PartitionId, Vec<Vec<Op>>)>,
    ) -> Result<(), LogError> {
        doomed.retain(|(_, removals)| !removals.is_empty());
        if doomed.is_empty() {
            return Ok(());
        }
        let topics: BTreeSet<_> = doomed.iter().map(|(id, _)| id.topic).collect();
        self.write_side_by_side(Vec::from_iter(doomed.into_iter().flat_map(|it| it.1))).await?;
        // The next record no longer names them, so they must not come back.
        self.sync_topic_directories(topics).await?;
        self.wake.space.notify_one();
        Ok(())
    }
}

impl Partition {
    pub(crate) fn encode(&self) -> Bytes {
        self.stored.encode()
    }

    pub(crate) fn cut(&self) -> Cut {
        Cut {
            id: self.id,
            stream_end: self.tail.end,
            start: self.stored.start,
            clean_below: self.stored.compacted.clean_below,
            garbage: self.stored.garbage.len(),
        }
    }

    /// Takes out the files that the record of `cut`, which is stored, gave up, and returns their
    /// removals. Also returns the size of those that still counted as the partition's.
    pub(crate) fn take_doomed(&mut self, cut: &Cut) -> (Vec<Vec<Op>>, u64) {
        let expired = self.advance_start(cut.start);
        let bytes = expired.iter().map(|segment| u64::from(segment.size)).sum();
        let mut names: Vec<_> = self.stored.garbage.drain(..cut.garbage).collect();
        names.extend(expired.iter().map(|segment| segment.name));
        // A compaction that was interrupted may have left the next version of any of them.
        let leftovers: Vec<_> = names.iter().map(|name| name.rewritten()).collect();
        let is_live =
            |name: &SegmentName| self.stored.segments.iter().any(|segment| segment.name == *name);
        names.extend(leftovers.into_iter().filter(|name| !is_live(name)));
        let mut removals = Vec::from_iter(names.iter().map(|name| name.removal(self.id).into()));
        if let Some(transactions) = &mut self.stored.transactions {
            let pages = transactions.aborted.take_doomed(self.id, cut.start.max(cut.clean_below));
            removals.extend(pages.into_iter().map(|page| vec![Op::Remove(page)]));
        }
        (removals, bytes)
    }
}
