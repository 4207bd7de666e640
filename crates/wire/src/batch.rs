//! A whole, checked batch.

use std::ops::{ControlFlow, Range};

use bytes::{Buf, BufMut, Bytes};

use crate::builder::Writer;
use crate::codec::Limits;
use crate::header::whole_size;
use crate::record::{self, Record};
use crate::{
    BatchError, BatchHeader, Codec, LeaderEpoch, Offset, ProducerStamp, Timestamp, crc32c, verify,
};

/// The base offset, the length and the leader epoch: all that the checksum leaves out.
const PREFIX_BYTES: usize = 16;

/// A batch whose header and checksum are sound.
///
/// It holds the producer's bytes and never writes to them. The base offset and leader epoch that
/// a leader assigns are kept beside them, so the wire form is [`Self::prefix`], then
/// [`Self::body`].
#[derive(Clone, Debug)]
pub struct Batch {
    bytes: Bytes,
    base_offset: Offset,
    leader_epoch: LeaderEpoch,
}

impl Batch {
    /// Takes exactly one batch, from disk or from a fetch, and checks its checksum.
    pub fn stored(bytes: Bytes) -> Result<Self, BatchError> {
        let header = verify(&bytes)?;
        if header.size != bytes.len() {
            return Err(BatchError::Invalid("more bytes follow it"));
        }
        Ok(Self::checked(bytes, &header))
    }

    pub(crate) fn checked(bytes: Bytes, header: &BatchHeader) -> Self {
        Self { bytes, base_offset: header.base_offset, leader_epoch: header.leader_epoch }
    }

    #[inline]
    pub fn header(&self) -> BatchHeader {
        let raw = self.bytes.first_chunk().expect("a batch is made only from a parsed header");
        BatchHeader {
            base_offset: self.base_offset,
            leader_epoch: self.leader_epoch,
            ..BatchHeader::read(raw)
        }
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    pub fn base_offset(&self) -> Offset {
        self.base_offset
    }

    /// The offset after the last one that the batch covers.
    #[inline]
    pub fn end_offset(&self) -> Offset {
        self.header().end_offset()
    }

    /// Gives the batch its place in a partition.
    #[inline]
    pub fn assign(&mut self, base: Offset, epoch: LeaderEpoch) {
        self.base_offset = base;
        self.leader_epoch = epoch;
    }

    /// Puts the batch's bytes in the care of `keep`, which must give the same bytes back.
    #[must_use]
    pub fn kept_by(self, keep: impl FnOnce(Bytes) -> Bytes) -> Self {
        Self { bytes: keep(self.bytes), ..self }
    }

    /// The start of the wire form.
    #[inline]
    pub fn prefix(&self) -> [u8; PREFIX_BYTES] {
        let mut prefix = [0; PREFIX_BYTES];
        let mut fields = &mut prefix[..];
        fields.put_i64(self.base_offset.0);
        fields.put_slice(&self.bytes[8..12]);
        fields.put_i32(self.leader_epoch.0);
        prefix
    }

    /// The wire form after [`Self::prefix`].
    #[inline]
    pub fn body(&self) -> &[u8] {
        &self.bytes[PREFIX_BYTES..]
    }

    #[inline]
    pub fn into_body(mut self) -> Bytes {
        self.bytes.advance(PREFIX_BYTES);
        self.bytes
    }

    /// Fills `out` with the wire form from byte `from` on. That range must lie within the batch.
    #[inline]
    pub fn copy_to(&self, from: usize, out: &mut [u8]) {
        out.copy_from_slice(&self.bytes[from..from + out.len()]);
        if let Some(prefix) = self.prefix().get(from..) {
            let shared = prefix.len().min(out.len());
            out[..shared].copy_from_slice(&prefix[..shared]);
        }
    }

    /// Visits the records in order. Of a compressed batch, one block and one record are in memory
    /// at a time.
    pub fn for_each_record(
        &self,
        visit: impl FnMut(Record<'_>) -> ControlFlow<()>,
    ) -> Result<(), BatchError> {
        record::read(&self.header(), self.payload(), Limits::STORED, visit)
    }

    /// The first record, from offset `from` on, whose timestamp is `time` or later.
    pub fn first_at_or_after(
        &self,
        time: Timestamp,
        from: Offset,
    ) -> Result<Option<(Offset, Timestamp)>, BatchError> {
        let header = self.header();
        let mut found = None;
        if header.max_timestamp >= time {
            record::skim(&header, self.payload(), Limits::STORED, |record| {
                if record.timestamp < time || record.offset < from {
                    return ControlFlow::Continue(());
                }
                found = Some((record.offset, record.timestamp));
                ControlFlow::Break(())
            })?;
        }
        Ok(found)
    }

    /// A copy that holds only the records that `keep` picks.
    ///
    /// It covers the same offsets and has the same producer, leader epoch and codec. When no
    /// record is kept it is [`Self::emptied`].
    pub fn retain(&self, mut keep: impl FnMut(&Record<'_>) -> bool) -> Result<Self, BatchError> {
        let mut writer = Writer::new(self.header());
        self.for_each_record(|record| {
            if keep(&record) {
                writer.push(&record);
            }
            ControlFlow::Continue(())
        })?;
        Ok(if writer.header.record_count == 0 { self.emptied() } else { writer.finish() })
    }

    /// A bare header that covers the same offsets, so that consumers can step over them.
    pub fn emptied(&self) -> Self {
        let header = BatchHeader {
            record_count: 0,
            codec: Codec::None,
            base_timestamp: Timestamp::NONE,
            ..self.header()
        };
        Self::sealed(vec![0; BatchHeader::BYTES], &header)
    }

    /// A bare header that covers as many of `offsets`, which must not be empty, as one batch can.
    pub fn filler(offsets: Range<Offset>, leader_epoch: LeaderEpoch) -> Self {
        let header = BatchHeader {
            base_offset: offsets.start,
            last_offset_delta: (offsets.end - offsets.start).min(i32::MAX.into()) as i32 - 1,
            leader_epoch,
            ..BatchHeader::EMPTY
        };
        Self::sealed(vec![0; BatchHeader::BYTES], &header)
    }

    /// This filler as one that [stands for markers](BatchHeader::stands_for_markers), if `it_does`.
    pub fn standing_for_markers(self, it_does: bool) -> Self {
        Self::sealed(
            vec![0; BatchHeader::BYTES],
            &BatchHeader { transactional: it_does, ..self.header() },
        )
    }

    /// A copy that starts at `offset`, which it must cover. It names its producer only if it is
    /// part of a transaction, whose outcome must still apply to it.
    pub fn starting_at(&self, offset: Offset) -> Result<Self, BatchError> {
        let whole = self.header();
        let skipped = (offset - whole.base_offset) as i32;
        let producer = whole.producer.filter(|_| whole.transactional).map(|stamp| ProducerStamp {
            first_sequence: stamp.first_sequence.wrapping_add(skipped) & i32::MAX,
            ..stamp
        });
        let mut writer = Writer::new(BatchHeader {
            base_offset: offset,
            last_offset_delta: (whole.end_offset() - offset - 1) as i32,
            producer,
            ..whole
        });
        self.for_each_record(|record| {
            if record.offset >= offset {
                writer.push(&record);
            }
            ControlFlow::Continue(())
        })?;
        Ok(if writer.header.record_count == 0 {
            Self::filler(offset..whole.end_offset(), whole.leader_epoch)
                .standing_for_markers(whole.stands_for_markers())
        } else {
            writer.finish()
        })
    }

    /// A copy that names another producer.
    pub fn sent_by(&self, producer: ProducerStamp) -> Self {
        Self::sealed(
            self.bytes.to_vec(),
            &BatchHeader { producer: Some(producer), ..self.header() },
        )
    }

    /// A copy that belongs to no producer and no transaction. Its records are not touched.
    pub fn anonymous(&self) -> Self {
        let header =
            BatchHeader { producer: None, routed: None, transactional: false, ..self.header() };
        Self::sealed(self.bytes.to_vec(), &header)
    }

    /// Makes a batch of `bytes`, which begin with room for `header`.
    pub(crate) fn sealed(mut bytes: Vec<u8>, header: &BatchHeader) -> Self {
        header.seal(&mut bytes);
        // Holders count a batch by its size, so it must not pin spare capacity.
        Self::checked(bytes.into_boxed_slice().into(), header)
    }

    /// The bytes as they were given, without what [`Self::assign`] has changed.
    pub(crate) fn into_original(self) -> Bytes {
        self.bytes
    }

    fn payload(&self) -> &[u8] {
        &self.bytes[BatchHeader::BYTES..]
    }
}

/// The batches in `bytes`, up to and including the first bad one. A last batch that is cut short,
/// as a fetch may leave it, is ignored.
pub fn split_batches(mut bytes: Bytes) -> impl Iterator<Item = Result<Batch, BatchError>> {
    std::iter::from_fn(move || {
        let batch = match whole_size(&bytes) {
            Err(BatchError::Truncated) => return None,
            size => size.and_then(|size| Batch::stored(bytes.split_to(size))),
        };
        if batch.is_err() {
            bytes.clear();
        }
        Some(batch)
    })
}

/// The batches in `bytes`, if these still have the checksum `crc` that was taken when all were sound.
/// It covers more than their own do, so each byte is read once.
pub fn split_unchanged(mut bytes: Bytes, crc: u32) -> Option<Vec<Batch>> {
    (crc32c(&bytes) == crc).then_some(())?;
    let mut batches = Vec::new();
    while !bytes.is_empty() {
        let header = BatchHeader::parse(&bytes).ok().filter(|it| it.size <= bytes.len())?;
        batches.push(Batch::checked(bytes.split_to(header.size), &header));
    }
    Some(batches)
}
