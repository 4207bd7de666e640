//! One partition: what the catalog keeps of it, and where its bytes are on their way to the disk.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use millrace_disk::FilePath;
use millrace_wire::{Batch, BatchHeader, Offset, PartitionId, Timestamp};
use serde::{Deserialize, Serialize};

use crate::compaction::Compacted;
use crate::epochs::Epochs;
use crate::extension::{self, Extension};
use crate::marks::LaneMarks;
use crate::producers::Producers;
use crate::segment::{Segment, SegmentName};
use crate::tail::Tail;
use crate::timeline::Timeline;
use crate::transactions::{OpenSet, Transactions};
use crate::{Damage, LogConfig, Transit};

/// A partition's record in the catalog. Its encoding is part of the stored format.
#[derive(Serialize, Deserialize)]
pub(crate) struct Record {
    /// Names the partition in the journal. It is new after each creation and truncation, so that
    /// replay ignores what was written before.
    pub generation: u32,
    /// Records below this are deleted. Readers learn of it once it is stored.
    pub start: Offset,
    /// Never empty. Only the last one, the active segment, grows.
    pub segments: VecDeque<Segment>,
    /// Segments that were replaced or cut off. Their files go once this record is stored.
    pub garbage: Vec<SegmentName>,
    pub epochs: Epochs,
    pub producers: Producers,
    pub compacted: Compacted,
    pub damage: Option<Damage>,
    /// Files that recovery could not place behind the damage. They stay until it is repaired.
    pub stranded: Vec<SegmentName>,
    /// The owner's high watermark at the last checkpoint.
    pub committed: Offset,
    /// Whether its records may be acknowledged before they are synced.
    pub buffered: bool,
    /// Whether a recovery may have lost acknowledged records, and the owner has yet to report that.
    pub may_have_lost: bool,
    /// `None` until the first transactional batch. Stored as an [`Extension`].
    #[serde(skip)]
    pub transactions: Option<Box<Transactions>>,
    /// Stored as an [`Extension`].
    #[serde(skip)]
    pub marks: LaneMarks,
    /// Set while it moves between logs. Stored as an [`Extension`].
    #[serde(skip)]
    pub transit: Option<Transit>,
}

pub(crate) struct Partition {
    pub id: PartitionId,
    pub stored: Record,
    pub config: Arc<LogConfig>,
    /// The first offset that readers see.
    pub start: Offset,
    pub tail: Tail,
    pub timeline: Timeline,
    pub listed: Listed,
    /// The last round that holds its bytes, and the last such round that is synced.
    pub last_round: u64,
    pub last_synced_round: u64,
    /// Whether a sweep or a round is writing to its segments.
    pub writing: bool,
    /// Whether a checkpoint is syncing its segments, which no round may do meanwhile.
    pub syncing: bool,
    /// Whether it is being truncated, moved or removed, and so takes no appends.
    pub frozen: bool,
    /// Whether compaction or mending has the lease on its sealed segments.
    pub leased: bool,
}

/// Which of the log's work lists name a partition.
#[derive(Default)]
pub(crate) struct Listed {
    pub pending: bool,
    pub unswept: bool,
    pub cached: bool,
    pub changed: bool,
}

/// The part of a stretch of the stream that lies in one segment.
pub(crate) struct Span<'a> {
    pub segment: &'a Segment,
    pub stream: Range<u64>,
}

impl Span<'_> {
    /// Where it starts in the segment's file.
    pub fn position(&self) -> u64 {
        self.stream.start - self.segment.origin
    }
}

impl Record {
    pub fn new(generation: u32, buffered: bool) -> Self {
        Self {
            generation,
            start: Offset(0),
            segments: VecDeque::from([Segment::new(SegmentName::new(Offset(0), generation), 0)]),
            garbage: Vec::new(),
            epochs: Epochs::default(),
            producers: Producers::default(),
            compacted: Compacted::default(),
            damage: None,
            stranded: Vec::new(),
            committed: Offset(0),
            buffered,
            may_have_lost: false,
            transactions: None,
            marks: LaneMarks::default(),
            transit: None,
        }
    }

    /// Takes the next batch into what it knows of producers, lanes and transactions.
    #[inline]
    pub fn derive_from(&mut self, header: &BatchHeader, batch: &Batch, now: Timestamp) {
        let marker = if header.control { batch.marker() } else { None };
        self.producers.note(header, marker, now);
        self.marks.note(header);
        if header.transactional {
            self.transactions.get_or_insert_default().note(header, marker);
        }
    }

    /// Undoes that for the batches from `end` on.
    pub fn underive(&mut self, end: Offset, reopened: OpenSet) {
        self.producers.truncate(end);
        self.marks.truncate(end);
        if let Some(transactions) = &mut self.transactions {
            transactions.truncate(end, reopened);
        }
    }

    pub fn encode(&self) -> Bytes {
        let transactions =
            Extension::of_transactions(self.transactions.as_deref(), &self.producers);
        let (marks, transit) =
            (Extension::of_marks(&self.marks), self.transit.map(Extension::Transit));
        extension::encode(self, [transactions, marks, transit].into_iter().flatten())
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (mut record, extensions) = extension::decode::<Self>(bytes)?;
        for extension in extensions {
            match extension {
                Extension::Transactions(transactions, markers) => {
                    record.transactions = Some(transactions);
                    record.producers.restore(markers);
                }
                Extension::Marks(marks) => record.marks = marks,
                Extension::Transit(transit) => record.transit = Some(transit),
            }
        }
        Some(record)
    }
}

impl Partition {
    /// A partition all of whose bytes are in synced segments.
    pub fn at_rest(id: PartitionId, mut stored: Record, config: Arc<LogConfig>) -> Self {
        let mut end = 0;
        for segment in &mut stored.segments {
            segment.origin = end;
            end += u64::from(segment.size);
        }
        Self {
            id,
            start: stored.start,
            stored,
            config,
            tail: Tail::at(end),
            timeline: Timeline::default(),
            listed: Listed::default(),
            last_round: 0,
            last_synced_round: 0,
            writing: false,
            syncing: false,
            frozen: false,
            leased: false,
        }
    }

    pub fn active(&self) -> &Segment {
        self.stored.segments.back().expect("a partition always has a segment")
    }

    pub fn active_mut(&mut self) -> &mut Segment {
        self.stored.segments.back_mut().expect("a partition always has a segment")
    }

    pub fn end(&self) -> Offset {
        self.active().end
    }

    pub fn bytes(&self) -> u64 {
        self.stored.segments.iter().map(|segment| u64::from(segment.size)).sum()
    }

    pub fn path(&self, segment: &Segment) -> FilePath {
        segment.name.log_path(self.id)
    }

    /// How many of the segment's bytes are in its file.
    pub fn on_disk(&self, segment: &Segment) -> u64 {
        // What compaction wrote was never part of the stream, and may be larger than what was.
        let swept = self.tail.swept.saturating_sub(segment.origin);
        if segment.name.rewrites > 0 { segment.size.into() } else { swept.min(segment.size.into()) }
    }

    /// Seals the active segment, unless it is empty.
    pub fn roll(&mut self) {
        let active = self.active();
        if active.size > 0 {
            let name = SegmentName::new(active.end, self.stored.generation);
            let next = Segment::new(name, active.origin + u64::from(active.size));
            self.stored.segments.push_back(next);
        }
    }

    /// Takes note of a batch at the end of the active segment. Appending and recovery share this.
    pub fn note(
        &mut self,
        header: &BatchHeader,
        batch: &Batch,
        now: Timestamp,
        index_interval: u32,
    ) {
        self.active_mut().note(header, now, index_interval);
        self.stored.epochs.note(header.leader_epoch, header.base_offset);
        self.stored.derive_from(header, batch, now);
    }

    /// The first segment that has records at or above `offset`.
    pub fn segment_from(&self, offset: Offset) -> Option<&Segment> {
        let segments = &self.stored.segments;
        let first =
            segments.partition_point(|segment| segment.name.base <= offset).saturating_sub(1);
        segments.range(first..).find(|segment| segment.size > 0 && segment.end > offset)
    }

    /// Divides a stretch of the stream, which no checkpoint has passed, among its segments.
    pub fn spans(&self, stream: Range<u64>) -> impl Iterator<Item = Span<'_>> {
        let segments = &self.stored.segments;
        let first =
            segments.iter().rposition(|segment| segment.origin <= stream.start).unwrap_or(0);
        segments.range(first..).filter_map(move |segment| {
            let end = segment.origin + u64::from(segment.size);
            let stream = stream.start.max(segment.origin)..stream.end.min(end);
            (!stream.is_empty()).then_some(Span { segment, stream })
        })
    }

    /// Shows readers the stored `start`, and takes out the sealed segments that lie wholly below it.
    pub fn advance_start(&mut self, start: Offset) -> Vec<Segment> {
        self.start = start;
        self.stored.epochs.forget_below(start);
        let segments = &mut self.stored.segments;
        let expired = segments.iter().skip(1).take_while(|next| next.name.base <= start).count();
        segments.drain(..expired).collect()
    }
}
