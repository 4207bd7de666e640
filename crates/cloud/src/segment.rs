//! A segment object: Kafka v2 batches as consumers get them, and then their index.
//!
//! Replicas cut their files in different places, so it holds a range of offsets and not one of those files.

use std::ops::Range;

use bytes::Bytes;
use millrace_budget::{Budget, Charge};
use millrace_log::Aborted;
use millrace_metadata::ObjectName;
use millrace_wire::{Batch, LeaderEpoch, Offset, Timestamp, crc32c};
use serde::{Deserialize, Serialize};

use crate::Span;
use crate::manifest::encode;

/// It is stored, and its encoding is positional.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Index {
    pub chunks: Vec<Chunk>,
    /// Every aborted transaction that has a batch in the segment, in the order of their markers.
    pub aborted: Vec<Aborted>,
}

/// Whole batches that are downloaded together.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Chunk {
    pub end: Offset,
    pub bytes: Range<u64>,
    pub batches: u32,
    pub max_timestamp: Timestamp,
    /// Unlike the batches' own, it covers their offsets and epochs.
    pub crc: u32,
}

/// A segment in memory, which counts against the budget.
pub struct SegmentBuilder {
    span: Span,
    index: Index,
    epochs: Vec<(LeaderEpoch, Offset)>,
    parts: Vec<Bytes>,
    charge: Charge,
}

impl Index {
    pub fn chunks_from(&self, offset: Offset) -> &[Chunk] {
        &self.chunks[self.chunks.partition_point(|chunk| chunk.end <= offset)..]
    }
}

impl SegmentBuilder {
    /// For messages from `start` on, which were stored between the two times.
    pub fn new(
        name: ObjectName,
        start: Offset,
        (first_stored, last_stored): (Timestamp, Timestamp),
        budget: &Budget,
    ) -> Self {
        let (offsets, max_timestamp) = (start..start, Timestamp::NONE);
        Self {
            span: Span { name, offsets, bytes: 0, max_timestamp, first_stored, last_stored },
            index: Index::default(),
            epochs: Vec::new(),
            parts: Vec::new(),
            charge: budget.charge(0),
        }
    }

    pub fn span(&self) -> &Span {
        &self.span
    }

    pub fn epochs(&self) -> &[(LeaderEpoch, Offset)] {
        &self.epochs
    }

    /// Adds the log's next batches as one chunk, with the aborted transactions that concern them.
    pub fn push(&mut self, batches: &[Batch], aborted: Vec<Aborted>) {
        let Some(last) = batches.last() else { return };
        let mut bytes = Vec::with_capacity(batches.iter().map(Batch::size).sum());
        self.charge.add(bytes.capacity());
        let mut max_timestamp = Timestamp::NONE;
        for batch in batches {
            bytes.extend_from_slice(&batch.prefix());
            bytes.extend_from_slice(batch.body());
            let header = batch.header();
            if header.record_count > 0 {
                max_timestamp = max_timestamp.max(header.max_timestamp);
            }
            if self.epochs.last().is_none_or(|&(last, _)| header.leader_epoch > last) {
                self.epochs.push((header.leader_epoch, header.base_offset));
            }
        }
        let span = &mut self.span;
        self.index.chunks.push(Chunk {
            end: last.end_offset(),
            bytes: span.bytes..span.bytes + bytes.len() as u64,
            batches: batches.len() as u32,
            max_timestamp,
            crc: crc32c(&bytes),
        });
        self.index.aborted.extend(aborted);
        span.offsets.end = last.end_offset();
        span.bytes += bytes.len() as u64;
        span.max_timestamp = span.max_timestamp.max(max_timestamp);
        self.parts.push(bytes.into());
    }

    pub(crate) fn finish(mut self) -> (Vec<Bytes>, Charge) {
        self.index.aborted.sort_by_key(|it| it.marker);
        self.index.aborted.dedup_by_key(|it| it.marker);
        self.parts.push(encode(&self.index));
        (self.parts, self.charge)
    }
}
