//! What a partition has in the store. These types are stored, and their encoding is positional.

use std::ops::Range;

use bytes::Bytes;
use millrace_metadata::{ObjectName, Overrides, Tier};
use millrace_wire::{LeaderEpoch, Offset, Timestamp, crc32c};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const FORMAT: u8 = 1;

/// The segments that one page lists.
pub(crate) const PAGE_SPANS: usize = 64;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    /// With the next, what a restore needs to know of the topic.
    pub partition_count: usize,
    pub overrides: Overrides,
    /// The spans cover these without a gap. The first may begin earlier.
    pub offsets: Range<Offset>,
    /// Where each leader epoch begins.
    pub epochs: Vec<(LeaderEpoch, Offset)>,
    /// The log's snapshot at the end of `offsets`: producers, open transactions and lane marks. Or empty.
    pub snapshot: Vec<u8>,
    /// No message's age counts from before this.
    pub restored_at: Timestamp,
    /// Each sums up those of its page's segments that end above the start. The others are deleted.
    pub(crate) pages: Vec<Span>,
    pub(crate) recent: Vec<Span>,
}

/// A segment, or all of those that a page lists.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub name: ObjectName,
    pub offsets: Range<Offset>,
    /// Of its batches. A segment's index follows them.
    pub bytes: u64,
    /// The greatest of its records' own timestamps.
    pub max_timestamp: Timestamp,
    pub first_stored: Timestamp,
    pub last_stored: Timestamp,
}

/// Goes through a partition from its oldest message on, and says what has expired.
#[derive(Clone, Copy, Debug)]
pub struct Retention {
    /// What was stored before this is too old.
    pub oldest: Timestamp,
    /// How much more the partition holds than it must.
    pub excess_bytes: u64,
}

impl Retention {
    /// Whether the next stretch goes.
    pub fn takes(&mut self, bytes: u64, last_stored: Timestamp) -> bool {
        let goes = last_stored < self.oldest || bytes <= self.excess_bytes;
        if goes {
            self.excess_bytes = self.excess_bytes.saturating_sub(bytes);
        }
        goes
    }
}

impl Span {
    /// `None` for no spans.
    pub(crate) fn sum(name: ObjectName, spans: &[Self]) -> Option<Self> {
        Some(Self {
            name,
            offsets: spans.first()?.offsets.start..spans.last()?.offsets.end,
            bytes: spans.iter().fold(0, |sum, it| it.bytes.saturating_add(sum)),
            max_timestamp: spans.iter().map(|it| it.max_timestamp).max()?,
            first_stored: spans.iter().map(|it| it.first_stored).min()?,
            last_stored: spans.iter().map(|it| it.last_stored).max()?,
        })
    }
}

/// Those of `spans` that end above `offset`.
pub(crate) fn spans_from(spans: &[Span], offset: Offset) -> &[Span] {
    &spans[spans.partition_point(|span| span.offsets.end <= offset)..]
}

impl Manifest {
    fn spans(&self) -> impl Iterator<Item = &Span> {
        self.pages.iter().chain(&self.recent)
    }

    pub fn bytes(&self) -> u64 {
        self.spans().fold(0, |sum, it| it.bytes.saturating_add(sum))
    }

    pub fn last_stored(&self) -> Option<Timestamp> {
        self.spans().last().map(|it| it.last_stored)
    }

    /// What the quorum is to record of it.
    pub fn tier(&self, name: ObjectName) -> Tier {
        Tier {
            start: self.offsets.start,
            end: self.offsets.end,
            last_epoch: self.epochs.last().map(|(epoch, _)| *epoch),
            manifest: Some(name),
            bytes: self.bytes(),
            max_timestamp: self.spans().map(|it| it.max_timestamp).max().unwrap_or(Timestamp::NONE),
        }
    }

    /// Adds a segment that begins at its end, with the epochs of its batches.
    pub fn push(&mut self, segment: Span, epochs: &[(LeaderEpoch, Offset)]) {
        assert_eq!(segment.offsets.start, self.offsets.end, "a manifest has no gap");
        self.offsets.end = segment.offsets.end;
        self.recent.push(segment);
        for &(epoch, start) in epochs {
            if self.epochs.last().is_none_or(|&(last, _)| epoch > last) {
                self.epochs.push((epoch, start));
            }
        }
    }

    /// The newest epoch up to `epoch` and where it ends, if a later one begins here.
    pub fn end_of_epoch(&self, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        let (up_to, later) = self.epochs.split_at(self.epochs.partition_point(|it| it.0 <= epoch));
        let (_, end) = later.first()?;
        Some((up_to.last().map_or(epoch, |it| it.0), self.offsets.start.max(*end)))
    }

    /// The part of raising its start that concerns no object.
    pub(crate) fn start_at(&mut self, start: Offset) {
        if start > self.offsets.end {
            (self.offsets.end, self.epochs, self.snapshot) = (start, Vec::new(), Vec::new());
        }
        self.offsets.start = start;
        let ended = self.epochs.iter().skip(1).take_while(|(_, next)| *next <= start).count();
        self.epochs.drain(..ended);
    }
}

/// A format, the value and a checksum of both.
pub(crate) fn encode(value: &impl Serialize) -> Bytes {
    let mut bytes = postcard::to_extend(value, vec![FORMAT]).expect("plain data always encodes");
    bytes.extend(crc32c(&bytes).to_le_bytes());
    bytes.into()
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    let (body, crc) = bytes.split_last_chunk()?;
    let value = body.strip_prefix(&[FORMAT]).filter(|_| crc32c(body).to_le_bytes() == *crc)?;
    postcard::from_bytes(value).ok()
}
