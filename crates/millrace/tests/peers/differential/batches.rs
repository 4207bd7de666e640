//! Record batches, good and bad, that are the same byte for byte whichever broker gets them.

use std::ops::ControlFlow;
use std::sync::LazyLock;

use bytes::Bytes;
use millrace_harness::now;
use millrace_wire::{
    Batch, BatchBuilder, BatchHeader, Codec, ProducerId, ProducerStamp, Timestamp, crc32c,
    split_batches,
};

use crate::differential::answer::Normalizer;

/// Scripts pick producer ids from here up, far above those that a broker hands out.
pub const CHOSEN_PRODUCER_IDS: i64 = 1_000_000_000;

pub const CODECS: [Codec; 5] = [Codec::None, Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd];

/// Where the fields of a batch's header are.
pub mod at {
    pub const BASE_OFFSET: usize = 0;
    pub const LENGTH: usize = 8;
    pub const LEADER_EPOCH: usize = 12;
    pub const MAGIC: usize = 16;
    pub const CRC: usize = 17;
    pub const ATTRIBUTES: usize = 21;
    pub const LAST_OFFSET_DELTA: usize = 23;
    pub const BASE_TIMESTAMP: usize = 27;
    pub const MAX_TIMESTAMP: usize = 35;
    pub const PRODUCER_ID: usize = 43;
    pub const PRODUCER_EPOCH: usize = 51;
    pub const SEQUENCE: usize = 53;
    pub const RECORD_COUNT: usize = 57;
    pub const RECORDS: usize = 61;
}

/// `ms` after a round moment some hours ago: too recent to expire, too old to be a clock reading.
pub fn time(ms: i64) -> i64 {
    const ROUND: i64 = 10_000_000;
    static ORIGIN: LazyLock<i64> = LazyLock::new(|| (now().0 / ROUND - 1) * ROUND);
    *ORIGIN + ms
}

fn builder(codec: Codec, timestamps: &[i64]) -> BatchBuilder {
    let mut batch = BatchBuilder::new(codec);
    for &timestamp in timestamps {
        batch.push(Timestamp(timestamp), Some(b"k"), Some(b"value"), &[]);
    }
    batch
}

/// One small keyed record for each timestamp.
pub fn stamped(codec: Codec, timestamps: &[i64]) -> Bytes {
    builder(codec, timestamps).finish()
}

pub fn plain(records: usize) -> Bytes {
    stamped(Codec::None, &vec![time(0); records])
}

pub fn keyed(codec: Codec, keys: &[Option<&[u8]>]) -> Bytes {
    let mut batch = BatchBuilder::new(codec);
    keys.iter().for_each(|&key| batch.push(Timestamp(time(0)), key, Some(b"value"), &[]));
    batch.finish()
}

/// One record whose value is `bytes` zeros.
pub fn large(codec: Codec, bytes: usize) -> Bytes {
    let mut batch = BatchBuilder::new(codec);
    batch.push(Timestamp(time(0)), Some(b"k"), Some(&vec![0; bytes]), &[]);
    batch.finish()
}

/// A batch of the `producer`th idempotent producer.
pub fn sequenced(producer: i64, epoch: i16, first_sequence: i32, records: usize) -> Bytes {
    let mut batch = builder(Codec::None, &vec![time(0); records]);
    let id = ProducerId(CHOSEN_PRODUCER_IDS + producer);
    batch.producer(ProducerStamp { id, epoch, first_sequence, last_sequence: first_sequence });
    batch.finish()
}

/// `batch` with `bytes` written over it, and nothing else put right.
pub fn damaged(batch: &[u8], at: usize, bytes: &[u8]) -> Bytes {
    [&batch[..at], bytes, &batch[at + bytes.len()..]].concat().into()
}

/// `batch` with `bytes` written over it, under a true checksum.
pub fn forged(batch: &[u8], at: usize, bytes: &[u8]) -> Bytes {
    resealed(&damaged(batch, at, bytes))
}

/// `batch` under a true length and checksum.
pub fn resealed(batch: &[u8]) -> Bytes {
    let batch =
        damaged(batch, at::LENGTH, &((batch.len() - at::LEADER_EPOCH) as u32).to_be_bytes());
    damaged(&batch, at::CRC, &crc32c(&batch[at::ATTRIBUTES..]).to_be_bytes())
}

/// Says all that a consumer can tell about each whole batch. Clients skip a cut one at the end.
pub fn summary(records: Bytes, normalizer: &Normalizer) -> String {
    let batches = split_batches(records).map(|batch| match batch {
        Ok(batch) => describe(&batch, normalizer),
        Err(error) => error.to_string(),
    });
    batches.collect::<Vec<_>>().join(" | ")
}

fn describe(batch: &Batch, normalizer: &Normalizer) -> String {
    let header @ BatchHeader { base_offset, leader_epoch, codec, record_count, .. } =
        batch.header();
    let chosen = |stamp: ProducerStamp| ProducerStamp {
        id: stamp.id.max(ProducerId(CHOSEN_PRODUCER_IDS)),
        ..stamp
    };
    // Two compressors make different bytes of the same records, so the records are what is compared.
    let mut content = format!(
        "{:?}",
        (header.producer.map(chosen), header.log_append_time, header.transactional, header.control)
    );
    let read = batch.for_each_record(|record| {
        let (time, headers) =
            (normalizer.time(record.timestamp.0), record.headers.collect::<Vec<_>>());
        content += &format!(
            "{:?}",
            (record.offset, time, record.key.map(crc32c), record.value.map(crc32c), headers)
        );
        ControlFlow::Continue(())
    });
    let content = read
        .map_or_else(|error| error.to_string(), |()| format!("{:08x}", crc32c(content.as_bytes())));
    let (end, time) = (header.end_offset(), normalizer.time(header.max_timestamp.0));
    format!("{base_offset}..{end} x{record_count} {codec:?} e{leader_epoch} t{time} {content}")
}
