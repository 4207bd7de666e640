//! Batches that are built once, and whose headers are rewritten for each use.

use std::io::Write;
use std::ops::Range;

use bytes::BufMut;
use crc_fast::{CrcAlgorithm, checksum_combine};
use millrace_wire::{BatchBuilder, BatchHeader, Codec, Timestamp, crc32c};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::{Compression, Shape};

/// Where a batch's checksum lies. It covers everything after it.
pub(crate) const CRC: Range<usize> = 17..21;
pub(crate) const ATTRIBUTES: Range<usize> = 21..23;
/// Both timestamps, then the producer's id, epoch and sequence.
const STAMP: Range<usize> = 27..57;

/// Batches differ, up to about this much in all, which a processor's cache still holds.
const POOL_BYTES: u64 = 256 << 10;
const MAX_TEMPLATES: u64 = 64;

/// What changes from one use of a batch to the next.
#[derive(Clone, Copy)]
pub(crate) struct Stamp {
    pub(crate) time: Timestamp,
    pub(crate) producer: i64,
    pub(crate) epoch: i16,
    pub(crate) sequence: i32,
}

/// Tells one batch from another.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Fingerprint {
    pub(crate) crc: u32,
    pub(crate) attributes: [u8; 2],
}

impl Fingerprint {
    pub(crate) fn of(header: &[u8; BatchHeader::BYTES]) -> Self {
        let crc = u32::from_be_bytes(std::array::from_fn(|at| header[CRC.start + at]));
        Self { crc, attributes: std::array::from_fn(|at| header[ATTRIBUTES.start + at]) }
    }

    /// A topic may be set to recompress batches or to stamp its own time. That changes the
    /// attributes, and leaves no checksum to compare.
    pub(crate) fn may_be(self, other: Self) -> bool {
        self.crc == other.crc || self.attributes != other.attributes
    }
}

pub(crate) struct Payload {
    /// All batches, end to end.
    pub(crate) bytes: Vec<u8>,
    templates: Vec<Template>,
}

pub(crate) struct Template {
    header: [u8; BatchHeader::BYTES],
    /// Where the records lie in the payload.
    pub(crate) records: Range<usize>,
    records_crc: u32,
    /// A checksum is linear, so a new header needs no pass over the records: entry `n` is what bit
    /// `n` of the header's own checksum adds to the batch's.
    header_bits: [u32; 32],
}

impl Payload {
    pub(crate) fn new(shape: &Shape, has_keys: bool) -> Self {
        let mut random = SmallRng::seed_from_u64(0);
        let mut payload = Self { bytes: Vec::new(), templates: Vec::new() };
        let mut value = Vec::new();
        for _ in 0..(POOL_BYTES / shape.values_per_batch()).clamp(1, MAX_TEMPLATES) {
            let mut batch = BatchBuilder::new(shape.compression.into());
            for _ in 0..shape.records_per_batch() {
                value.clear();
                while value.len() < shape.record_bytes {
                    write_event(&mut value, &mut random);
                }
                let key = has_keys.then(|| format!("{:016x}", random.random::<u64>()));
                batch.push(
                    Timestamp(0),
                    key.as_deref().map(str::as_bytes),
                    Some(&value[..shape.record_bytes]),
                    &[],
                );
            }
            payload.add(&batch.finish());
        }
        payload
    }

    fn add(&mut self, batch: &[u8]) {
        let (header, records) = batch.split_first_chunk().expect("a whole batch");
        // Appending bytes multiplies a checksum by a power of x; bit 31 stands for x^0.
        let len = records.len() as u64;
        let mut power = checksum_combine(CrcAlgorithm::Crc32Iscsi, 1 << 31, 0, len) as u32;
        let mut header_bits = [0; 32];
        for bit in header_bits.iter_mut().rev() {
            const POLYNOMIAL: u32 = 0x82F6_3B78;
            *bit = power;
            power = (power >> 1) ^ (POLYNOMIAL * (power & 1));
        }
        let start = self.bytes.len();
        self.bytes.extend_from_slice(records);
        self.templates.push(Template {
            header: *header,
            records: start..self.bytes.len(),
            records_crc: crc32c(records),
            header_bits,
        });
    }

    pub(crate) fn template(&self, turn: usize) -> &Template {
        &self.templates[turn % self.templates.len()]
    }

    pub(crate) fn mean_batch_bytes(&self) -> f64 {
        BatchHeader::BYTES as f64 + self.bytes.len() as f64 / self.templates.len() as f64
    }
}

impl Template {
    pub(crate) fn size(&self) -> usize {
        BatchHeader::BYTES + self.records.len()
    }

    pub(crate) fn header(&self, stamp: Stamp) -> [u8; BatchHeader::BYTES] {
        let mut header = self.header;
        let mut fields = &mut header[STAMP];
        fields.put_i64(stamp.time.0);
        fields.put_i64(stamp.time.0);
        fields.put_i64(stamp.producer);
        fields.put_i16(stamp.epoch);
        fields.put_i32(stamp.sequence);
        let own = crc32c(&header[CRC.end..]);
        let added = self.header_bits.iter().enumerate().map(|(n, adds)| adds * (own >> n & 1));
        let crc = added.fold(self.records_crc, |crc, adds| crc ^ adds);
        header[CRC].copy_from_slice(&crc.to_be_bytes());
        header
    }
}

/// One line of a service's log: repeated keys and words around ids and numbers that do not compress.
pub fn write_event(out: &mut Vec<u8>, random: &mut SmallRng) {
    const SERVICES: [&str; 6] =
        ["checkout", "search", "billing", "inventory", "accounts", "gateway"];
    const PATHS: [&str; 5] = ["orders", "carts", "products", "payments", "sessions"];
    const STATUSES: [u16; 6] = [200, 200, 200, 201, 404, 503];
    write!(
        out,
        r#"{{"trace":"{:016x}","service":"{}","user":{},"path":"/api/v2/{}/{}","status":{},"duration_ms":{},"region":"eu-west-{}","message":"request completed"}}"#,
        random.random::<u64>(),
        SERVICES[random.random_range(0..SERVICES.len())],
        random.random_range(0..1_000_000),
        PATHS[random.random_range(0..PATHS.len())],
        random.random_range(0..100_000),
        STATUSES[random.random_range(0..STATUSES.len())],
        random.random_range(1..500),
        random.random_range(1..4),
    )
    .expect("a vector takes any write");
}

impl From<Compression> for Codec {
    fn from(compression: Compression) -> Self {
        match compression {
            Compression::None => Self::None,
            Compression::Gzip => Self::Gzip,
            Compression::Snappy => Self::Snappy,
            Compression::Lz4 => Self::Lz4,
            Compression::Zstd => Self::Zstd,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Workload;

    #[test]
    fn a_restamped_batch_has_the_checksum_of_its_bytes() {
        for workload in [Workload::Small, Workload::Typical, Workload::Bulk] {
            let payload = Payload::new(&workload.shape(), false);
            let template = payload.template(3);
            let stamp = Stamp { time: Timestamp(1 << 40), producer: 7, epoch: 2, sequence: 90 };
            let batch =
                [&template.header(stamp), &payload.bytes[template.records.clone()]].concat();
            let header = millrace_wire::verify(&batch).unwrap();
            assert_eq!(header.max_timestamp, stamp.time);
            assert_eq!(header.producer.unwrap().first_sequence, 90);
        }
    }

    #[test]
    fn records_compress_about_as_well_as_logs_do() {
        for compression in [Compression::Lz4, Compression::Zstd] {
            let shape = Shape { compression, ..Workload::Typical.shape() };
            let ratio =
                shape.values_per_batch() as f64 / Payload::new(&shape, false).mean_batch_bytes();
            assert!((2.0..8.0).contains(&ratio), "{compression:?} gives {ratio}");
        }
    }
}
