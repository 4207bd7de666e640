//! Writes the segment that replaces a group of others, and puts it in their place.

use std::mem::take;

use millrace_disk::{FilePath, Op};
use millrace_wire::{Batch, LeaderEpoch, Offset, Timestamp};

use super::{Halt, Lease};
use crate::LogError;
use crate::partition::Partition;
use crate::segment::{Segment, topic_directory};

const WRITE_BYTES: usize = 1 << 20;

pub(crate) struct Output<'a> {
    lease: &'a Lease<'a>,
    /// Not empty.
    inputs: &'a [Segment],
    segment: Segment,
    file: FilePath,
    buffer: Vec<u8>,
    /// The bytes that were handed to the disk, and count as used space.
    written: u64,
    /// The offset after the last marker that was left out.
    markers_end: Offset,
    installed: bool,
}

impl<'a> Output<'a> {
    pub fn new(lease: &'a Lease<'a>, inputs: &'a [Segment]) -> Self {
        let segment = Segment::new(inputs[0].name.rewritten(), inputs[0].origin);
        let file = segment.name.log_path(lease.id);
        let (buffer, markers_end) = (Vec::new(), Offset(0));
        Self { lease, inputs, segment, file, buffer, written: 0, markers_end, installed: false }
    }

    /// Adds the batch. An empty one stays only as the segment's last, or as its producer's newest,
    /// from which a replica that copies the partition learns that producer's sequence.
    pub async fn push(&mut self, batch: &Batch) -> Result<(), Halt> {
        let header = batch.header();
        let is_last = self.inputs.last().is_some_and(|last| last.end == header.end_offset());
        let is_newest = |partition: &Partition| partition.stored.producers.is_newest(&header);
        if header.record_count == 0
            && !is_last
            && self.lease.log.inspect(self.lease.id, is_newest) != Some(true)
        {
            if header.control || header.stands_for_markers() {
                self.markers_end = header.end_offset();
            }
            return Ok(());
        }
        self.keep(batch).await
    }

    /// Adds the batch, whatever it holds.
    pub async fn keep(&mut self, batch: &Batch) -> Result<(), Halt> {
        self.fill_to(batch.base_offset()).await?;
        self.add(batch).await
    }

    /// Covers the offsets below `end` with empty batches, each within one leader epoch. Those that
    /// stand for markers end with the last of these: what lies behind it may have been aborted.
    pub async fn fill_to(&mut self, end: Offset) -> Result<(), Halt> {
        while self.segment.end < end {
            let from = self.segment.end;
            let hides_markers = from < self.markers_end;
            let end = if hides_markers { self.markers_end } else { end };
            let filler = self.lease.log.inspect(self.lease.id, |partition| {
                let epochs = &partition.stored.epochs;
                let to = epochs.next_start(from).map_or(end, |start| start.min(end));
                Batch::filler(from..to, epochs.at(from).unwrap_or(LeaderEpoch(0)))
            });
            self.add(&filler.ok_or(Halt::Overtaken)?.standing_for_markers(hides_markers)).await?;
        }
        Ok(())
    }

    async fn add(&mut self, batch: &Batch) -> Result<(), Halt> {
        let header = batch.header();
        // Compressing anew can make a batch larger than its producer did.
        self.segment.size.checked_add(header.size as u32).ok_or(Halt::NoRoom)?;
        let index_interval = self.lease.log.options.limits.index_interval_bytes;
        self.segment.note(&header, Timestamp::NONE, index_interval);
        self.buffer.extend_from_slice(&batch.prefix());
        self.buffer.extend_from_slice(batch.body());
        if self.buffer.len() >= WRITE_BYTES { self.flush(Vec::new()).await } else { Ok(()) }
    }

    /// Syncs the file, then swaps it for the inputs in memory and in the catalog.
    pub async fn install(&mut self) -> Result<(), Halt> {
        self.flush(vec![
            // An attempt before a crash may have left a longer file.
            Op::Truncate { file: self.file.clone(), len: self.segment.size.into() },
            Op::Sync(self.file.clone()),
            Op::Close(self.file.clone()),
            Op::SyncDir(topic_directory(self.lease.id.topic)),
        ])
        .await?;
        let log = self.lease.log;
        let catalog = &mut *log.catalog.lock().await;
        let evicted = self.swap()?;
        drop(evicted);
        Ok(log.record(catalog, &[self.lease.id]).await?)
    }

    pub async fn discard_unless_installed(self) {
        if self.installed {
            return;
        }
        let log = self.lease.log;
        let _reshaping = log.reshaping.lock().await;
        let may_write = {
            let mut state = log.state.lock();
            state.space.release(self.written);
            matches!(state.ended, None | Some(LogError::Closed))
        };
        if may_write {
            // A file that stays is overwritten by the next attempt, or removed with its inputs.
            let _ = log.disk.run(vec![Op::Remove(self.file)]).await;
        }
    }

    /// Writes the buffer, then performs `after`. No acknowledged data depends on either, so a
    /// failure ends only the pass.
    async fn flush(&mut self, after: Vec<Op>) -> Result<(), Halt> {
        let log = self.lease.log;
        // Held for one write only, so that a long pass does not hold up the removal of a topic.
        let _reshaping = log.reshaping.lock().await;
        let bytes = self.buffer.len() as u64;
        {
            let state = &mut *log.state.lock();
            // Once its inputs are gone, nothing would remove what a crash leaves of this file.
            if self.lease.partition(state)?.stored.segments[0].name.base > self.segment.name.base {
                return Err(Halt::Overtaken);
            }
            // It may go on after clients are refused, since it frees space, but it stops before
            // internal topics would be.
            if state.room(&log.options) < bytes + log.options.limits.reserve_bytes {
                return Err(Halt::NoRoom);
            }
            state.space.take(bytes);
        }
        let write = Op::write(self.file.clone(), self.written, take(&mut self.buffer));
        self.written += bytes;
        Ok(log.disk.run([write].into_iter().chain(after).collect()).await?)
    }

    /// Returns the cached batches that it made obsolete, to be dropped without the lock.
    fn swap(&mut self) -> Result<Vec<Batch>, Halt> {
        let state = &mut *self.lease.log.state.lock();
        let partition = self.lease.partition(state)?;
        let stored = &mut partition.stored;
        // Retention takes segments from the front, so if the first is there, all are.
        let first = stored.segments.iter().position(|segment| segment.name == self.inputs[0].name);
        let first = first.ok_or(Halt::Overtaken)?;
        let mut segment =
            Segment { first_stored: self.inputs[0].first_stored, ..self.segment.clone() };
        let mut freed = 0;
        for input in stored.segments.drain(first..first + self.inputs.len()) {
            segment.last_stored = segment.last_stored.max(input.last_stored);
            freed += u64::from(input.size);
            stored.garbage.push(input.name);
        }
        stored.segments.insert(first, segment);
        self.installed = true;

        let mut evicted = Vec::new();
        if partition.tail.batches_from(self.segment.end + -1).is_some() {
            partition.tail.evict(u64::MAX, &mut evicted);
        }
        state.space.release(freed);
        Ok(evicted)
    }
}
