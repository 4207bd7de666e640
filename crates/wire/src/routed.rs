//! The batches that a range topic's routers write, which say where in which lane they came from.
//!
//! That travels in the header's producer fields, under an id below -1, which clients take for no
//! producer. So replication and recovery carry it along without knowing of it.

use serde::{Deserialize, Serialize};

use crate::builder::Writer;
use crate::codec::Deflater;
use crate::{Batch, BatchHeader, Codec, LeaderEpoch, Offset, Record};

/// The producer id of a mark at offset 0. Higher offsets count down from it.
const FIRST_ID: i64 = -2;

/// A place in a lane. Places rise along the lane, and keep rising if it loses its end and gives the
/// same offsets again, because it does that in a new epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Mark {
    pub epoch: LeaderEpoch,
    pub offset: Offset,
}

/// With this batch, a partition has all its records of `lane` that lie below `mark`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Routed {
    pub lane: u8,
    pub mark: Mark,
}

impl Routed {
    #[inline]
    pub(crate) fn from_fields(id: i64, epoch: i16, sequence: i32) -> Option<Self> {
        (id <= FIRST_ID).then(|| Self {
            lane: epoch as u8,
            mark: Mark { epoch: LeaderEpoch(sequence), offset: Offset(FIRST_ID - id) },
        })
    }

    /// The producer's id, epoch and first sequence.
    pub(crate) fn to_fields(self) -> (i64, i16, i32) {
        (FIRST_ID - self.mark.offset.0, self.lane.into(), self.mark.epoch.0)
    }
}

/// Gathers records of other batches. It compresses only when it finishes, so that many can be open at
/// once without a compressor each.
pub struct RoutedBuilder(Writer);

impl RoutedBuilder {
    pub fn with_capacity(record_bytes: usize) -> Self {
        let mut bytes = Vec::with_capacity(BatchHeader::BYTES + record_bytes);
        bytes.resize(BatchHeader::BYTES, 0);
        Self(Writer {
            header: BatchHeader::EMPTY,
            deflater: Deflater::new(Codec::None, None, bytes),
        })
    }

    /// Copies all of `record` but its offset, and says how many bytes that took.
    #[inline]
    pub fn push(&mut self, record: &Record<'_>) -> usize {
        let (before, header) = (self.size(), &mut self.0.header);
        if header.record_count == 0 {
            header.base_timestamp = record.timestamp;
        }
        header.last_offset_delta = header.record_count;
        let offset = Offset(header.record_count.into());
        self.0.push(&Record { offset, ..*record });
        self.size() - before
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.0.size()
    }

    pub fn finish(self, routed: Routed, codec: Codec) -> Batch {
        let Writer { header, deflater } = self.0;
        let mut bytes = deflater.finish();
        if codec != Codec::None {
            let mut deflater = Deflater::new(codec, None, vec![0; BatchHeader::BYTES]);
            deflater.write(&bytes[BatchHeader::BYTES..]);
            bytes = deflater.finish();
        }
        Batch::sealed(bytes, &BatchHeader { codec, routed: Some(routed), ..header })
    }
}
