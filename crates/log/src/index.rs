//! A segment's sparse index, by offset and by time.
//!
//! The newest entries are in memory and in the catalog. A checkpoint moves them to the segment's
//! index file once there are enough. Each has its own checksum there, and a bad one has the index
//! rebuilt from the segment.

use bytes::{Buf, BufMut};
use millrace_disk::Op;
use millrace_wire::{Offset, PartitionId, Timestamp, crc32c};
use serde::{Deserialize, Serialize};

use crate::segment::{Segment, SegmentName};
use crate::segment_reader::SegmentReader;
use crate::{Log, ReadError};

const ENTRY_BYTES: usize = 24;
/// Entries read at each step of a search.
const WINDOW: u32 = 512;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Index {
    /// The number of entries in the file, which come before `recent`.
    filed: u32,
    recent: Vec<Entry>,
    last_position: u32,
}

/// A batch's place in its segment.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub offset: Offset,
    pub position: u32,
    /// The greatest timestamp in the batches before it.
    pub max_timestamp_before: Timestamp,
}

/// Entries on their way to the file.
pub(crate) struct Filing {
    first: u32,
    count: usize,
}

impl Index {
    pub fn note(
        &mut self,
        offset: Offset,
        position: u32,
        max_timestamp_before: Timestamp,
        interval: u32,
    ) {
        if position - self.last_position >= interval {
            self.recent.push(Entry { offset, position, max_timestamp_before });
            self.last_position = position;
        }
    }

    /// The operations that move the recent entries to the file, if they are worth a write.
    pub fn start_filing(
        &self,
        partition: PartitionId,
        name: SegmentName,
        sealed: bool,
    ) -> Option<(Filing, Vec<Op>)> {
        if self.recent.len() < if sealed { 4 } else { 64 } {
            return None;
        }
        let mut bytes = Vec::with_capacity(self.recent.len() * ENTRY_BYTES);
        self.recent.iter().for_each(|entry| entry.encode(&mut bytes));
        let file = name.index_path(partition);
        let write = Op::write(file.clone(), u64::from(self.filed) * ENTRY_BYTES as u64, bytes);
        let filing = Filing { first: self.filed, count: self.recent.len() };
        Some((filing, vec![write, Op::Sync(file.clone()), Op::Close(file)]))
    }

    pub fn finish_filing(&mut self, filing: &Filing) {
        // Otherwise the index was rebuilt meanwhile.
        if self.filed == filing.first {
            self.filed += filing.count as u32;
            self.recent = self.recent.split_off(filing.count);
        }
    }

    /// Forgets the batches from `position` on. Their filed entries can stay: the segment is sealed,
    /// and they lie beyond every offset and time that is sought in it.
    pub fn truncate(&mut self, position: u32) {
        self.recent.retain(|entry| entry.position < position);
    }

    /// Puts `rebuilt`, which covers at least the filed entries, in their place.
    fn repair(&mut self, rebuilt: &Self) {
        let first_recent = self.recent.first().map_or(u32::MAX, |entry| entry.position);
        let lost = rebuilt.recent.iter().take_while(|entry| entry.position < first_recent);
        self.recent.splice(..0, lost.copied());
        self.filed = 0;
    }
}

impl Entry {
    fn encode(&self, out: &mut Vec<u8>) {
        let start = out.len();
        out.put_i64_le(self.offset.0);
        out.put_u32_le(self.position);
        out.put_i64_le(self.max_timestamp_before.0);
        out.put_u32_le(crc32c(&out[start..]));
    }

    fn decode(mut bytes: &[u8]) -> Option<Self> {
        let crc = crc32c(&bytes[..ENTRY_BYTES - 4]);
        let entry = Self {
            offset: Offset(bytes.get_i64_le()),
            position: bytes.get_u32_le(),
            max_timestamp_before: Timestamp(bytes.get_i64_le()),
        };
        (bytes.get_u32_le() == crc).then_some(entry)
    }
}

impl Log {
    /// The last indexed batch of `segment` that `is_before` the one sought, or else the segment's start.
    pub(crate) async fn seek(
        &self,
        partition: PartitionId,
        segment: &Segment,
        is_before: impl Fn(&Entry) -> bool,
    ) -> Result<Entry, ReadError> {
        let last_in =
            |entries: &[Entry]| entries[..entries.partition_point(&is_before)].last().copied();
        if let Some(entry) = last_in(&segment.index.recent) {
            return Ok(entry);
        }
        let mut best =
            Entry { offset: segment.name.base, position: 0, max_timestamp_before: Timestamp::NONE };
        let (mut low, mut high) = (0, segment.index.filed);
        while low < high {
            let first = low + (high - low).saturating_sub(WINDOW) / 2;
            let count = WINDOW.min(high - first);
            let Some(window) = self.read_entries(partition, segment.name, first, count).await?
            else {
                return Ok(
                    last_in(&self.rebuild_index(partition, segment).await?.recent).unwrap_or(best)
                );
            };
            match last_in(&window) {
                None => high = first,
                Some(entry) if window.last().is_some_and(&is_before) => {
                    (best, low) = (entry, first + count)
                }
                Some(entry) => return Ok(entry),
            }
        }
        Ok(best)
    }

    /// The positions of the indexed batches, as far as the index can be read.
    pub(crate) async fn landmarks(
        &self,
        partition: PartitionId,
        segment: &Segment,
    ) -> Result<Vec<u32>, ReadError> {
        let Index { filed, recent, .. } = &segment.index;
        let (file, len) = (segment.name.index_path(partition), *filed as usize * ENTRY_BYTES);
        let bytes = self.disk.read_or_empty(&file, 0, len).await?;
        let filed = bytes.chunks_exact(ENTRY_BYTES).filter_map(Entry::decode);
        Ok(filed.chain(recent.iter().copied()).map(|entry| entry.position).collect())
    }

    async fn read_entries(
        &self,
        partition: PartitionId,
        name: SegmentName,
        first: u32,
        count: u32,
    ) -> Result<Option<Vec<Entry>>, ReadError> {
        let (position, len) = (u64::from(first) * ENTRY_BYTES as u64, count as usize * ENTRY_BYTES);
        let bytes = self.disk.read_or_empty(&name.index_path(partition), position, len).await?;
        Ok(if bytes.len() == len {
            bytes.chunks(ENTRY_BYTES).map(Entry::decode).collect()
        } else {
            None
        })
    }

    /// Indexes the part of `segment` that is on disk, as far as its batches can be followed.
    async fn rebuild_index(&self, id: PartitionId, segment: &Segment) -> Result<Index, ReadError> {
        let on_disk = self.inspect(id, |partition| partition.on_disk(segment));
        let end = on_disk.ok_or(ReadError::UnknownPartition)?;
        let mut reader = SegmentReader::new(self, id, segment.name, 0..end, segment.name.base);
        let mut rebuilt = Segment::new(segment.name, 0);
        loop {
            match reader.peek().await {
                Ok(Some(header)) => {
                    rebuilt.note(
                        &header,
                        Timestamp::NONE,
                        self.options.limits.index_interval_bytes,
                    );
                    reader.skip(&header);
                }
                Ok(None) | Err(ReadError::Damaged(_)) => break,
                Err(error) => return Err(error),
            }
        }
        let mut state = self.state.lock();
        let mut segments =
            state.change(id).into_iter().flat_map(|partition| &mut partition.stored.segments);
        if let Some(current) = segments.find(|current| current.name == segment.name) {
            tracing::warn!(
                "rebuilt the damaged index {}",
                self.root().join(segment.name.index_path(id)).display()
            );
            current.index.repair(&rebuilt.index);
        }
        Ok(rebuilt.index)
    }
}
