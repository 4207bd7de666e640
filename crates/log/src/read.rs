//! Reading: from the tail without waiting, or from a segment.

use std::fs::File;
use std::sync::Arc;

use millrace_disk::{Hint, Op};
use millrace_wire::{Batch, BatchHeader, Offset, PartitionId};

use crate::partition::Partition;
use crate::segment::Segment;
use crate::segment_reader::SegmentReader;
use crate::{Log, ReadError};

/// The most that one read takes from a segment, unless a single batch is larger.
const MAX_STORED_BYTES: usize = 4 << 20;
/// The most that empty batches add to a read's first batch.
const MAX_BARE_BYTES: usize = 4 << 10;
/// Below this, sending from the file saves less than it costs.
const MIN_FILE_RANGE_BYTES: usize = 32 << 10;
const MAX_BOOKMARKS: usize = 4096;

#[derive(Clone, Copy, Debug)]
pub struct Read {
    /// The batch that holds this offset comes first, whole.
    pub from: Offset,
    /// No batch reaches above this.
    pub up_to: Offset,
    pub max_bytes: usize,
    /// Whether the first batch comes even if it is over `max_bytes`.
    pub at_least_one: bool,
}

/// Batches that were read from a segment and checked.
#[derive(Debug, Default)]
pub struct Stored {
    pub batches: Vec<Batch>,
    /// The same bytes in their file, which the page cache now holds. A transport that sends these
    /// needs no memory while its client is slow.
    pub range: Option<FileRange>,
}

#[derive(Clone, Debug)]
pub struct FileRange {
    pub file: Arc<File>,
    pub position: u64,
    pub len: usize,
}

impl Read {
    /// Whether a batch may follow `taken` bytes.
    fn admits(&self, taken: usize, size: usize, end: Offset) -> bool {
        end <= self.up_to && (taken + size <= self.max_bytes || (taken == 0 && self.at_least_one))
    }
}

impl Partition {
    fn check_readable(&self, offset: Offset) -> Result<(), ReadError> {
        let (start, end) = (self.start, self.end());
        match &self.stored.damage {
            Some(damage) if offset >= end => Err(damage.clone().into()),
            _ if offset < start || offset > end => Err(ReadError::OutOfRange { start, end }),
            _ => Ok(()),
        }
    }

    /// Adds to `batches`, or else says `false`: the first is only on disk.
    #[inline]
    pub(crate) fn read_cached(
        &self,
        read: Read,
        batches: &mut Vec<Batch>,
    ) -> Result<bool, ReadError> {
        self.check_readable(read.from)?;
        if read.from < read.up_to.min(self.end()) {
            let Some(cached) = self.tail.batches_from(read.from) else { return Ok(false) };
            let mut taken = 0;
            for batch in cached {
                if !read.admits(taken, batch.size(), batch.end_offset()) {
                    break;
                }
                taken += batch.size();
                batches.push(batch.clone());
            }
        }
        Ok(true)
    }
}

impl Log {
    /// Adds to `batches` from memory, and returns the partition's start offset, and `false` if the
    /// first batch is only on disk.
    pub fn read_cached(
        &self,
        id: PartitionId,
        read: Read,
        batches: &mut Vec<Batch>,
    ) -> Result<(Offset, bool), ReadError> {
        let state = self.state.lock();
        let partition = state.partitions.get(&id).ok_or(ReadError::UnknownPartition)?;
        Ok((partition.start, partition.read_cached(read, batches)?))
    }

    /// Reads from wherever the batches are. It may return fewer than would fit.
    pub async fn read(&self, id: PartitionId, read: Read) -> Result<Stored, ReadError> {
        loop {
            // One lock covers the check of the offset and the choice of its segment. Were the start
            // to rise between them, a later segment would be chosen, and the reader would skip a gap.
            let (segment, on_disk) = {
                let (state, mut batches) = (self.state.lock(), Vec::new());
                let partition = state.partitions.get(&id).ok_or(ReadError::UnknownPartition)?;
                let is_cached = partition.read_cached(read, &mut batches)?;
                match partition.segment_from(read.from).filter(|_| !is_cached) {
                    Some(segment) => (segment.clone(), partition.on_disk(segment)),
                    None => return Ok(Stored { batches, range: None }),
                }
            };
            let name_now = || self.inspect(id, |it| Some(it.segment_from(read.from)?.name))?;
            match self.read_segment(id, &segment, on_disk, read).await {
                // Retention, compaction or a truncation took the file away meanwhile.
                Err(_) if name_now() != Some(segment.name) => {}
                Err(ReadError::Damaged(damage)) => {
                    self.found_damage(id, &damage);
                    return Err(damage.into());
                }
                result => return result,
            }
        }
    }

    async fn read_segment(
        &self,
        id: PartitionId,
        segment: &Segment,
        on_disk: u64,
        read: Read,
    ) -> Result<Stored, ReadError> {
        let (offset, position) = self.start_of_read(id, segment, read.from).await?;
        let read = Read { max_bytes: read.max_bytes.min(MAX_STORED_BYTES), ..read };
        let lead =
            if offset == read.from { 0 } else { self.options.limits.index_interval_bytes as usize };
        let chunk_bytes = lead + read.max_bytes + BatchHeader::BYTES;
        let mut reader = SegmentReader::new(self, id, segment.name, position..on_disk, offset)
            .with_chunks_of(chunk_bytes);

        let is_inside = |header: &BatchHeader| header.end_offset() <= segment.end;
        let mut header = loop {
            // The segment has a batch that ends above `from`, and all of that batch is on disk.
            let header = reader.peek().await?.filter(is_inside).ok_or_else(|| reader.damage())?;
            if header.end_offset() > read.from {
                break header;
            }
            reader.skip(&header);
        };
        let (position, mut len, mut batches) = (reader.position(), 0, Vec::new());
        // Some consumers never get past an answer of empty batches alone, so those do not count as the one.
        let mut is_bare = read.at_least_one;
        while read.admits(if is_bare { 0 } else { len }, header.size, header.end_offset()) {
            match reader.take(&header).await {
                Ok(batch) => batches.push(batch),
                // What comes before damage is still good. The next read reports it.
                Err(_) if len > 0 => break,
                Err(error) => return Err(error),
            }
            len += header.size;
            is_bare &= header.record_count == 0 && len < MAX_BARE_BYTES;
            if !is_bare && !reader.has_buffered(BatchHeader::BYTES) {
                break;
            }
            let Some(next) = reader.peek().await.ok().flatten().filter(is_inside) else { break };
            header = next;
        }

        // A reader that this could not satisfy comes back for what follows.
        let next = position + len as u64;
        if let Some(last) = batches.last() {
            let bookmarks = &mut self.state.lock().bookmarks;
            if bookmarks.len() >= MAX_BOOKMARKS {
                bookmarks.clear();
            }
            bookmarks.insert((id, last.end_offset()), (segment.name, next));
        }
        if len >= MIN_FILE_RANGE_BYTES && next < on_disk {
            let (file, len) = (segment.name.log_path(id), chunk_bytes as u64);
            drop(self.disk.submit(vec![Op::Hint(Hint::WillRead { file, position: next, len })]));
        }

        let is_as_stored = !self.repair_epochs(id, segment, &mut batches);
        let file = reader.into_file().filter(|_| is_as_stored && len >= MIN_FILE_RANGE_BYTES);
        let range = file.map(|file| FileRange { file, position, len });
        Ok(Stored { batches, range })
    }

    /// The offset and position of a batch that starts at or shortly before `from`.
    async fn start_of_read(
        &self,
        id: PartitionId,
        segment: &Segment,
        from: Offset,
    ) -> Result<(Offset, u64), ReadError> {
        let bookmark = self.state.lock().bookmarks.remove(&(id, from));
        if let Some((_, position)) = bookmark.filter(|(name, _)| *name == segment.name) {
            return Ok((from, position));
        }
        let entry = self.seek(id, segment, |entry| entry.offset <= from).await?;
        Ok((entry.offset, u64::from(entry.position)))
    }

    /// A batch's checksum does not cover its leader epoch, but the catalog's does. Says whether
    /// any epoch was wrong.
    fn repair_epochs(&self, id: PartitionId, segment: &Segment, batches: &mut [Batch]) -> bool {
        let mut repaired = false;
        self.inspect(id, |partition| {
            // After a truncation the epochs may be those of other batches.
            let first = batches.first().and_then(|it| partition.segment_from(it.base_offset()));
            let Some(now) = first.filter(|now| now.name == segment.name) else { return };
            for batch in batches.iter_mut().take_while(|batch| batch.base_offset() < now.end) {
                let known = partition.stored.epochs.at(batch.base_offset());
                if let Some(epoch) = known.filter(|epoch| *epoch != batch.header().leader_epoch) {
                    batch.assign(batch.base_offset(), epoch);
                    repaired = true;
                }
            }
        });
        if repaired {
            let file = self.root().join(segment.name.log_path(id));
            tracing::warn!(
                "corrected a damaged leader epoch that was read from {}",
                file.display()
            );
        }
        repaired
    }
}
