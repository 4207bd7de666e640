//! Reads the batches of a segment file in order.

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use millrace_disk::FilePath;
use millrace_wire::{Batch, BatchHeader, Offset, PartitionId};

use crate::segment::SegmentName;
use crate::{Damage, Log, ReadError};

pub(crate) struct SegmentReader<'a> {
    log: &'a Log,
    file: FilePath,
    /// What `buffer` was last filled from.
    opened: Option<Arc<File>>,
    /// What is left to read. `buffer` holds the first of it.
    left: Range<u64>,
    buffer: Bytes,
    /// The next batch starts at this offset; or above it, where an older compaction left gaps.
    offset: Offset,
    gaps: bool,
    chunk_bytes: usize,
}

impl<'a> SegmentReader<'a> {
    /// `bytes` must start with a batch, at or above `offset`.
    pub fn new(
        log: &'a Log,
        partition: PartitionId,
        name: SegmentName,
        bytes: Range<u64>,
        offset: Offset,
    ) -> Self {
        let (file, gaps) = (name.log_path(partition), name.rewrites > 0);
        let (buffer, chunk_bytes) = (Bytes::new(), 1 << 20);
        Self { log, file, opened: None, left: bytes, buffer, offset, gaps, chunk_bytes }
    }

    pub fn with_chunks_of(self, chunk_bytes: usize) -> Self {
        Self { chunk_bytes, ..self }
    }

    /// The file that it read, if that is a real one.
    pub fn into_file(self) -> Option<Arc<File>> {
        self.opened
    }

    pub fn position(&self) -> u64 {
        self.left.start
    }

    pub fn offset(&self) -> Offset {
        self.offset
    }

    /// The next batch's header, or `None` if no whole batch is left.
    pub async fn peek(&mut self) -> Result<Option<BatchHeader>, ReadError> {
        if self.left.start + BatchHeader::BYTES as u64 > self.left.end {
            return Ok(None);
        }
        self.fill(BatchHeader::BYTES).await?;
        let header = BatchHeader::parse(&self.buffer).map_err(|_| self.damage())?;
        // The batch's checksum does not cover its base offset, and a skipped batch is not checked.
        let follows = header.base_offset == self.offset
            || (self.gaps
                && header.base_offset > self.offset
                && !self.overlaps_next(&header).await?);
        if !follows || header.last_offset_delta < 0 {
            return Err(self.damage().into());
        }
        Ok((self.left.start + header.size as u64 <= self.left.end).then_some(header))
    }

    /// Passes the batch whose header was just seen, without checking it.
    pub fn skip(&mut self, header: &BatchHeader) {
        self.buffer.advance(header.size.min(self.buffer.len()));
        self.left.start += header.size as u64;
        self.offset = header.end_offset();
    }

    /// Reads and checks the batch whose header was just seen.
    pub async fn take(&mut self, header: &BatchHeader) -> Result<Batch, ReadError> {
        self.fill(header.size).await?;
        let batch = Batch::stored(self.buffer.slice(..header.size)).map_err(|_| self.damage())?;
        self.skip(header);
        Ok(batch)
    }

    /// The next batch, checked. Anything left over that is not a whole batch is damage.
    pub async fn next(&mut self) -> Result<Option<Batch>, ReadError> {
        match self.peek().await? {
            Some(header) => self.take(&header).await.map(Some),
            None if self.left.is_empty() => Ok(None),
            None => Err(self.damage().into()),
        }
    }

    /// Goes from damage to the next batch that is sound, or to the end. It looks where the damaged
    /// batch says that it ends, and at the `landmarks`, which rise. Says whether it found one.
    pub async fn pass_damage(&mut self, landmarks: &[u32]) -> Result<bool, ReadError> {
        let (at, offset) = (self.left.start, self.offset);
        let claimed_end = self.header_at(at).await?.map(|header| at + header.size as u64);
        let later = landmarks.iter().map(|&place| u64::from(place)).filter(|&place| place > at);
        let mut places: Vec<_> = later.chain(claimed_end).collect();
        places.sort_unstable();
        for place in places {
            let next = self.header_at(place).await?;
            let fits = |it: &BatchHeader| place + it.size as u64 <= self.left.end;
            let Some(header) = next.filter(|it| it.base_offset > offset && fits(it)) else {
                continue;
            };
            let bytes = self.log.disk.read_or_empty(&self.file, place, header.size).await?;
            if Batch::stored(bytes.clone()).is_ok() {
                (self.left.start, self.offset, self.buffer) = (place, header.base_offset, bytes);
                return Ok(true);
            }
        }
        (self.left.start, self.buffer) = (self.left.end, Bytes::new());
        Ok(false)
    }

    /// Compaction fills its gaps. So a batch that follows one either dates from before it did, or
    /// has a damaged offset, which then reaches into the next batch.
    async fn overlaps_next(&self, header: &BatchHeader) -> Result<bool, ReadError> {
        let next = self.header_at(self.left.start + header.size as u64).await?;
        Ok(next.is_some_and(|next| next.base_offset < header.end_offset()))
    }

    /// The header at a `position` that is not yet passed, unchecked, if there is one.
    async fn header_at(&self, position: u64) -> Result<Option<BatchHeader>, ReadError> {
        if position + BatchHeader::BYTES as u64 > self.left.end {
            return Ok(None);
        }
        let ahead = (position - self.left.start) as usize;
        let bytes = if self.has_buffered(ahead + BatchHeader::BYTES) {
            self.buffer.slice(ahead..)
        } else {
            self.log.disk.read_or_empty(&self.file, position, BatchHeader::BYTES).await?
        };
        Ok(BatchHeader::parse(&bytes).ok())
    }

    /// Whether `bytes` more can be had without the disk.
    pub fn has_buffered(&self, bytes: usize) -> bool {
        self.buffer.len() >= bytes
    }

    /// Reports damage at the current position.
    pub fn damage(&self) -> Damage {
        let file = self.log.root().join(&self.file).display().to_string();
        Damage { file, position: self.left.start, offset: self.offset }
    }

    async fn fill(&mut self, bytes: usize) -> Result<(), ReadError> {
        if !self.has_buffered(bytes) {
            self.buffer = Bytes::new();
            let len = bytes.max(self.chunk_bytes).min((self.left.end - self.left.start) as usize);
            // Counted but not waited for: the caller may hold the very memory that it would wait for.
            // The owner bounds the number of readers instead.
            let charge = self.log.options.budget.charge(len);
            let excerpt = self.log.disk.excerpt(&self.file, self.left.start, len).await?;
            (self.buffer, self.opened) = (charge.pin(excerpt.bytes), excerpt.file);
        }
        if self.has_buffered(bytes) { Ok(()) } else { Err(self.damage().into()) }
    }
}
