//! The 61 bytes at the front of a batch in Kafka's record format v2.

use bytes::{Buf, BufMut};

use crate::{BatchError, Codec, LeaderEpoch, Offset, ProducerId, Routed, Timestamp};

const LENGTH_AT: usize = 8;
/// The length field counts the bytes from here on.
const COUNTED_FROM: usize = 12;
const MAGIC_AT: usize = 16;
const CRC_AT: usize = 17;
/// The checksum covers the bytes from here on.
const CHECKED_FROM: usize = 21;

const MAGIC: u8 = 2;
/// The least that the length field holds in any of Kafka's formats.
const MIN_LENGTH: usize = 14;

const CODEC_BITS: u16 = 0b111;
const LOG_APPEND_TIME: u16 = 1 << 3;
const TRANSACTIONAL: u16 = 1 << 4;
const CONTROL: u16 = 1 << 5;

/// Who wrote a batch, and where it stands among that producer's batches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProducerStamp {
    pub id: ProducerId,
    pub epoch: i16,
    pub first_sequence: i32,
    pub last_sequence: i32,
}

impl ProducerStamp {
    /// For a marker, which takes no place among its producer's batches.
    pub(crate) fn unsequenced(id: ProducerId, epoch: i16) -> Self {
        Self { id, epoch, first_sequence: -1, last_sequence: -1 }
    }
}

/// What a batch says of itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchHeader {
    pub base_offset: Offset,
    /// Of the whole batch, this header included.
    pub size: usize,
    pub leader_epoch: LeaderEpoch,
    pub last_offset_delta: i32,
    /// What the records' timestamps are relative to.
    pub base_timestamp: Timestamp,
    pub max_timestamp: Timestamp,
    pub record_count: i32,
    pub codec: Codec,
    pub producer: Option<ProducerStamp>,
    /// A batch has this or a producer, never both.
    pub routed: Option<Routed>,
    /// Whether `max_timestamp` is the broker's, and stands for every record's.
    pub log_append_time: bool,
    pub transactional: bool,
    pub control: bool,
}

impl BatchHeader {
    pub const BYTES: usize = 61;

    /// Covers no offset, and names no producer.
    pub(crate) const EMPTY: Self = Self {
        base_offset: Offset(0),
        size: 0,
        leader_epoch: LeaderEpoch(-1),
        last_offset_delta: -1,
        base_timestamp: Timestamp::NONE,
        max_timestamp: Timestamp::NONE,
        record_count: 0,
        codec: Codec::None,
        producer: None,
        routed: None,
        log_append_time: false,
        transactional: false,
        control: false,
    };

    /// Reads the header at the front of `bytes`. The rest of the batch need not be there, and
    /// the checksum is not checked.
    #[inline]
    pub fn parse(bytes: &[u8]) -> Result<Self, BatchError> {
        let size = declared_size(bytes)?;
        if *bytes.get(MAGIC_AT).ok_or(BatchError::Truncated)? != MAGIC {
            return Err(BatchError::OldFormat);
        }
        if size < Self::BYTES {
            return Err(BatchError::Corrupt("it is shorter than its header"));
        }
        let raw = bytes.first_chunk().ok_or(BatchError::Truncated)?;
        let header = Self::read(raw);
        match raw[CHECKED_FROM + 1] & CODEC_BITS as u8 {
            id if id == header.codec as u8 => Ok(header),
            id => Err(BatchError::UnknownCodec(id)),
        }
    }

    /// The offset after the last one that the batch covers.
    pub fn end_offset(&self) -> Offset {
        self.base_offset + (i64::from(self.last_offset_delta) + 1)
    }

    /// Whether it is a filler in place of transaction markers that compaction has dropped. Having no
    /// producer, it is part of no transaction, so consumers pass it like any other empty batch.
    pub fn stands_for_markers(&self) -> bool {
        self.transactional && self.producer.is_none()
    }

    /// Takes the fields as they are. [`Self::parse`] is what doubts them.
    #[inline]
    pub(crate) fn read(raw: &[u8; Self::BYTES]) -> Self {
        let mut fields = &raw[..];
        let base_offset = Offset(fields.get_i64());
        let size = COUNTED_FROM + fields.get_u32() as usize;
        let leader_epoch = LeaderEpoch(fields.get_i32());
        fields.advance(CHECKED_FROM - MAGIC_AT);
        let attributes = fields.get_u16();
        let last_offset_delta = fields.get_i32();
        let base_timestamp = Timestamp(fields.get_i64());
        let max_timestamp = Timestamp(fields.get_i64());
        let (id, epoch, first_sequence) = (fields.get_i64(), fields.get_i16(), fields.get_i32());
        // Sequences wrap from `i32::MAX` to 0.
        let last_sequence = first_sequence.wrapping_add(last_offset_delta) & i32::MAX;
        let stamp = ProducerStamp { id: ProducerId(id), epoch, first_sequence, last_sequence };
        Self {
            base_offset,
            size,
            leader_epoch,
            last_offset_delta,
            base_timestamp,
            max_timestamp,
            record_count: fields.get_i32(),
            codec: Codec::from_id(attributes & CODEC_BITS).unwrap_or(Codec::None),
            producer: (id >= 0).then_some(stamp),
            routed: Routed::from_fields(id, epoch, first_sequence),
            log_append_time: attributes & LOG_APPEND_TIME != 0,
            transactional: attributes & TRANSACTIONAL != 0,
            control: attributes & CONTROL != 0,
        }
    }

    /// Writes this header over the front of `batch`, with the length and checksum of `batch`.
    pub(crate) fn seal(&self, batch: &mut [u8]) {
        let flag = |set, bit| if set { bit } else { 0 };
        let length = batch.len() - COUNTED_FROM;
        let mut fields = &mut batch[..Self::BYTES];
        fields.put_i64(self.base_offset.0);
        fields.put_u32(length as u32);
        fields.put_i32(self.leader_epoch.0);
        fields.put_u8(MAGIC);
        fields.put_u32(0);
        fields.put_u16(
            self.codec as u16
                | flag(self.log_append_time, LOG_APPEND_TIME)
                | flag(self.transactional, TRANSACTIONAL)
                | flag(self.control, CONTROL),
        );
        fields.put_i32(self.last_offset_delta);
        fields.put_i64(self.base_timestamp.0);
        fields.put_i64(self.max_timestamp.0);
        let (id, epoch, first_sequence) = match self.producer {
            Some(stamp) => (stamp.id.0, stamp.epoch, stamp.first_sequence),
            None => self.routed.map_or((-1, -1, -1), Routed::to_fields),
        };
        fields.put_i64(id);
        fields.put_i16(epoch);
        fields.put_i32(first_sequence);
        fields.put_i32(self.record_count);
        let crc = crc32c(&batch[CHECKED_FROM..]);
        batch[CRC_AT..CHECKED_FROM].copy_from_slice(&crc.to_be_bytes());
    }
}

/// The header of the batch at the front of `bytes`, once its checksum has been checked.
pub fn verify(bytes: &[u8]) -> Result<BatchHeader, BatchError> {
    let header = BatchHeader::parse(bytes)?;
    check_crc(bytes.get(..header.size).ok_or(BatchError::Truncated)?)?;
    Ok(header)
}

/// The Castagnoli checksum, as batches carry it.
pub fn crc32c(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}

/// `batch` is exactly one batch whose header has been parsed.
pub(crate) fn check_crc(batch: &[u8]) -> Result<(), BatchError> {
    if batch[CRC_AT..CHECKED_FROM] != crc32c(&batch[CHECKED_FROM..]).to_be_bytes() {
        return Err(BatchError::Corrupt("its checksum does not match"));
    }
    Ok(())
}

/// The size of the batch, in any of Kafka's formats, that is at the front of `bytes` in full.
#[inline]
pub(crate) fn whole_size(bytes: &[u8]) -> Result<usize, BatchError> {
    let size = declared_size(bytes)?;
    if size <= bytes.len() { Ok(size) } else { Err(BatchError::Truncated) }
}

#[inline]
fn declared_size(bytes: &[u8]) -> Result<usize, BatchError> {
    let length = bytes.get(LENGTH_AT..COUNTED_FROM).ok_or(BatchError::Truncated)?.get_i32();
    let length = usize::try_from(length).unwrap_or(0);
    if length < MIN_LENGTH {
        return Err(BatchError::Corrupt("its length is too small"));
    }
    if bytes.get(MAGIC_AT).is_some_and(|&magic| magic > MAGIC) {
        return Err(BatchError::Corrupt("its format version does not exist"));
    }
    Ok(COUNTED_FROM + length)
}
