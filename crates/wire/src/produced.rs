//! Decides whether a producer's batch may be stored.
//!
//! The checks run in Kafka's order, so that a batch with several faults gets the same error code.

use std::ops::ControlFlow;

use bytes::Bytes;

use crate::builder::Writer;
use crate::codec::{Deflater, Limits};
use crate::header::{check_crc, whole_size};
use crate::record::{self, Outline};
use crate::{
    Batch, BatchError, BatchHeader, Codec, Offset, Record, RecordError, RecordFault, Timestamp,
};

/// How many of a batch's bad records are reported.
const MAX_RECORD_ERRORS: usize = 1000;

/// What a topic demands of its batches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchRules {
    /// The largest batch, as sent and as stored.
    pub max_bytes: usize,
    /// The largest record of a compressed batch, once decompressed.
    pub max_decompressed_record_bytes: usize,
    pub needs_key: bool,
    /// Whether the broker's clock replaces the producer's timestamps.
    pub log_append_time: bool,
    pub timestamp_before_max_ms: i64,
    pub timestamp_after_max_ms: i64,
    /// The codec to store batches in. `None` keeps the producer's.
    pub codec: Option<Codec>,
    /// For batches that are compressed anew. `None` is the codec's default.
    pub compression_level: Option<i32>,
}

/// Checks one partition's `records` from a Produce request, and gives the batch to store.
///
/// The batch shares the bytes of `records` unless its timestamps, offsets or codec must change.
///
/// Records may decompress to 128 MiB, or 16 times `rules.max_bytes` if that is more. What cannot
/// be streamed (a snappy block, a zstd frame with a window over 8 MiB, a record that is to be
/// recompressed) may decompress to 16 MiB, or 4 times `rules.max_bytes` if that is more.
pub fn check_produced(
    records: Bytes,
    rules: &BatchRules,
    now: Timestamp,
) -> Result<Batch, BatchError> {
    let header = check_header(&records, rules)?;
    check_payload(records, header, rules, now, Limits::produced(rules))
}

/// [`check_produced`] for a thread that must not be held up.
///
/// It takes time in proportion to the size of `records`, and decompresses 2 MiB at most, into
/// a buffer that the thread keeps. A batch that needs more comes back as `Err`: reserve
/// [`check_memory_bytes`] for it, and call [`check_produced`] on another thread.
pub fn check_produced_if_light(
    records: Bytes,
    rules: &BatchRules,
    now: Timestamp,
) -> Result<Result<Batch, BatchError>, Bytes> {
    let header = match check_header(&records, rules) {
        Ok(header) => header,
        Err(error) => return Ok(Err(error)),
    };
    let limits = Limits::light(rules, header.size);
    if rules.codec.is_some_and(|codec| codec != header.codec) {
        return Err(records);
    }
    if header.codec == Codec::None {
        return Ok(check_payload(records, header, rules, now, limits));
    }
    match check_payload(records.clone(), header, rules, now, limits) {
        Err(BatchError::ExpandsTooFar { .. }) => Err(records),
        checked => Ok(checked),
    }
}

/// The most memory that [`check_produced`] can take for `records`, judged by the header alone.
pub fn check_memory_bytes(records: &[u8], rules: &BatchRules) -> usize {
    let Ok(header) = BatchHeader::parse(records) else { return 0 };
    let size = header.size.min(records.len());
    let limits = Limits::produced(rules);
    let expanded = size.saturating_mul(header.codec.max_ratio());
    let largest_part = expanded.min(limits.buffer_bytes);
    // A rewrite holds a block, a record, and output that overshoots its limit by one record.
    let rewrite = 3 * largest_part + expanded.min(rules.max_bytes);
    rewrite + header.codec.decoder_bytes() + Deflater::STATE_BYTES
}

#[inline]
fn check_header(records: &[u8], rules: &BatchRules) -> Result<BatchHeader, BatchError> {
    let (batch, rest) = records.split_at(whole_size(records)?);
    let header = BatchHeader::parse(batch)?;
    // Kafka drops the stump of a second batch without a word.
    match whole_size(rest) {
        Err(BatchError::Truncated) => {}
        Err(error) => return Err(error),
        Ok(_) => return Err(BatchError::Several),
    }
    if header.base_offset != Offset(0) {
        return Err(BatchError::Invalid("its base offset is not 0"));
    }
    check_size(header.size, rules)?;
    check_crc(batch)?;
    if header.record_count <= 0 || header.last_offset_delta != header.record_count - 1 {
        return Err(BatchError::Invalid("its record count does not match its offset range"));
    }
    if header.control {
        return Err(BatchError::Invalid("clients may not write control records"));
    }
    if header.producer.is_some_and(|stamp| stamp.first_sequence < 0) {
        return Err(BatchError::Invalid("it has a producer id and a negative sequence"));
    }
    if header.transactional && header.producer.is_none() {
        return Err(BatchError::Invalid("it is transactional and has no producer id"));
    }
    Ok(header)
}

fn check_size(size: usize, rules: &BatchRules) -> Result<(), BatchError> {
    let limit = rules.max_bytes;
    if size > limit { Err(BatchError::TooLarge { size, limit }) } else { Ok(()) }
}

fn check_payload(
    mut records: Bytes,
    sent: BatchHeader,
    rules: &BatchRules,
    now: Timestamp,
    limits: Limits,
) -> Result<Batch, BatchError> {
    records.truncate(sent.size);
    let payload = &records[BatchHeader::BYTES..];
    let mut survey = Survey::new(&sent, rules, now);
    // A producer's claim of append time is never stored, so the records' own timestamps count.
    let created = BatchHeader { log_append_time: false, ..sent };
    record::skim(
        &created,
        payload,
        limits,
        #[inline(always)]
        |record| survey.add(&record),
    )?;
    if !survey.errors.is_empty() {
        return Err(BatchError::Records(survey.errors));
    }
    let stored = BatchHeader {
        max_timestamp: if rules.log_append_time { now } else { survey.max_timestamp },
        log_append_time: rules.log_append_time,
        codec: rules.codec.unwrap_or(sent.codec),
        ..sent
    };
    if stored.codec != sent.codec || survey.misnumbered {
        rewrite(&created, payload, stored, rules, limits)
    } else if stored != sent {
        Ok(Batch::sealed(records.to_vec(), &stored))
    } else {
        Ok(Batch::checked(records, &sent))
    }
}

/// Writes the records anew under `stored`, numbered from 0.
#[cold]
fn rewrite(
    sent: &BatchHeader,
    payload: &[u8],
    stored: BatchHeader,
    rules: &BatchRules,
    limits: Limits,
) -> Result<Batch, BatchError> {
    let mut writer = Writer::at_level(stored, rules.compression_level);
    record::read(sent, payload, limits, |record| {
        writer.push(&Record { offset: Offset(writer.header.record_count.into()), ..record });
        if writer.size() > rules.max_bytes {
            return ControlFlow::Break(());
        }
        ControlFlow::Continue(())
    })?;
    writer.header.max_timestamp = stored.max_timestamp;
    let batch = writer.finish();
    check_size(batch.size(), rules)?;
    Ok(batch)
}

/// What one pass over the records finds.
struct Survey {
    needs_key: bool,
    /// The timestamps that are allowed, or `None` when the broker's will replace them.
    window: Option<(Timestamp, Timestamp)>,
    claims_append_time: bool,
    index: i32,
    max_timestamp: Timestamp,
    misnumbered: bool,
    errors: Vec<RecordError>,
}

impl Survey {
    fn new(header: &BatchHeader, rules: &BatchRules, now: Timestamp) -> Self {
        let earliest = now.plus_ms(rules.timestamp_before_max_ms.saturating_neg());
        let latest = now.plus_ms(rules.timestamp_after_max_ms);
        Self {
            needs_key: rules.needs_key,
            window: (!rules.log_append_time).then_some((earliest, latest)),
            claims_append_time: header.log_append_time,
            index: 0,
            max_timestamp: Timestamp::NONE,
            misnumbered: false,
            errors: Vec::new(),
        }
    }

    #[inline(always)]
    fn add(&mut self, record: &Outline) -> ControlFlow<()> {
        if let Some(fault) = self.fault(record) {
            self.errors.push(RecordError { index: self.index, fault });
            if self.errors.len() == MAX_RECORD_ERRORS {
                return ControlFlow::Break(());
            }
        }
        self.max_timestamp = self.max_timestamp.max(record.timestamp);
        self.misnumbered |= record.offset != Offset(self.index.into());
        self.index += 1;
        ControlFlow::Continue(())
    }

    #[inline(always)]
    fn fault(&self, record: &Outline) -> Option<RecordFault> {
        let timestamp = record.timestamp;
        if self.needs_key && record.key.is_none() {
            return Some(RecordFault::NoKey);
        }
        match self.window {
            Some((earliest, latest)) if timestamp != Timestamp::NONE => (timestamp < earliest
                || timestamp > latest)
                .then_some(RecordFault::TimestampOutOfRange { timestamp, earliest, latest }),
            _ => self.claims_append_time.then_some(RecordFault::ClaimsAppendTime),
        }
    }
}
