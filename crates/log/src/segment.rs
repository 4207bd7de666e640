//! A segment: a file of Kafka v2 batches, exactly as consumers get them.

use millrace_disk::{FilePath, Op, path};
use millrace_wire::{BatchHeader, Offset, PartitionId, PartitionIndex, Timestamp, TopicId};
use serde::{Deserialize, Serialize};

use crate::index::Index;

pub(crate) const SEGMENTS: &str = "segments";

pub(crate) fn topic_directory(topic: TopicId) -> FilePath {
    path(format!("{SEGMENTS}/{topic}"))
}

/// The partition that a file in a topic's directory belongs to.
pub(crate) fn owner_of(file_name: &str) -> Option<PartitionIndex> {
    file_name.split_once('-')?.0.parse().ok().map(PartitionIndex)
}

/// Tells apart all the files that a partition ever has, so that a name is never used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SegmentName {
    /// No record in it is below this, and none in the segment before is at or above it.
    pub base: Offset,
    pub generation: u32,
    /// How often compaction has rewritten it.
    pub rewrites: u32,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Segment {
    pub name: SegmentName,
    /// The offset after its last batch.
    pub end: Offset,
    /// Bytes of the file beyond this mean nothing. An empty segment may have no file.
    pub size: u32,
    /// The greatest of its records' own timestamps.
    pub max_timestamp: Timestamp,
    /// When its first and last batches were stored, by this node's clock. A replica that
    /// catches up dates them back, to when its leader stored them.
    pub first_stored: Timestamp,
    pub last_stored: Timestamp,
    pub index: Index,
    /// The position of its first byte in the partition's stream.
    #[serde(skip)]
    pub origin: u64,
    /// Whether its directory is known to have been synced since the file was created.
    #[serde(skip)]
    pub name_synced: bool,
    /// Whether damage was found in it, or may be, and is yet to be mended.
    #[serde(skip)]
    pub is_suspect: bool,
}

impl SegmentName {
    pub fn new(base: Offset, generation: u32) -> Self {
        Self { base, generation, rewrites: 0 }
    }

    /// The name of what compaction makes of it.
    pub fn rewritten(self) -> Self {
        Self { rewrites: self.rewrites + 1, ..self }
    }

    pub fn log_path(self, partition: PartitionId) -> FilePath {
        self.path(partition, "log")
    }

    pub fn index_path(self, partition: PartitionId) -> FilePath {
        self.path(partition, "index")
    }

    pub fn removal(self, partition: PartitionId) -> [Op; 2] {
        [Op::Remove(self.log_path(partition)), Op::Remove(self.index_path(partition))]
    }

    fn path(self, PartitionId { topic, index }: PartitionId, extension: &str) -> FilePath {
        let Self { base: Offset(base), generation, rewrites } = self;
        path(format!("{SEGMENTS}/{topic}/{index}-{base:020}-{generation}-{rewrites}.{extension}"))
    }
}

impl Segment {
    pub fn new(name: SegmentName, origin: u64) -> Self {
        Self {
            name,
            end: name.base,
            size: 0,
            max_timestamp: Timestamp::NONE,
            first_stored: Timestamp::NONE,
            last_stored: Timestamp::NONE,
            index: Index::default(),
            origin,
            name_synced: false,
            is_suspect: false,
        }
    }

    /// Takes note of damaged bytes up to `size`, which held the offsets below `end`.
    pub fn skip_to(&mut self, size: u32, end: Offset, now: Timestamp) {
        if self.size == 0 {
            self.first_stored = now;
        }
        (self.size, self.end, self.last_stored) = (size, end, self.last_stored.max(now));
        // Only by the index does a reader get past them.
        self.index.note(end, size, self.max_timestamp, 0);
    }

    /// Takes note of a batch at its end.
    pub fn note(&mut self, header: &BatchHeader, now: Timestamp, index_interval: u32) {
        if self.size == 0 {
            self.first_stored = now;
        }
        self.index.note(header.base_offset, self.size, self.max_timestamp, index_interval);
        self.end = header.end_offset();
        self.size += header.size as u32;
        // A lookup of the greatest timestamp must find a record that has it.
        if header.record_count > 0 {
            self.max_timestamp = self.max_timestamp.max(header.max_timestamp);
        }
        self.last_stored = self.last_stored.max(now);
    }
}
