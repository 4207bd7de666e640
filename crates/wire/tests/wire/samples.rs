//! Batches to test with, and ways to spoil them.

use std::ops::ControlFlow;

use bytes::Bytes;
use millrace_wire::{Batch, BatchBuilder, BatchHeader, BatchRules, Codec, Timestamp};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

pub use crate::targets::{NOW, RULES, reseal};

pub const MIB: usize = 1 << 20;

pub const BASE_OFFSET_AT: usize = 0;
pub const LENGTH_AT: usize = 8;
pub const MAGIC_AT: usize = 16;
pub const ATTRIBUTES_AT: usize = 22;
pub const LAST_OFFSET_DELTA_AT: usize = 23;
pub const MAX_TIMESTAMP_AT: usize = 35;
pub const PRODUCER_ID_AT: usize = 43;
pub const COUNT_AT: usize = 57;

pub const ROOMY: BatchRules = BatchRules { max_bytes: 11 * MIB, ..RULES };

#[derive(Clone, Debug, PartialEq)]
pub struct Owned {
    pub offset: i64,
    pub timestamp: Timestamp,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

/// `count` varied records, with null and empty fields and repeated header names among them.
pub fn records(count: i64) -> Vec<Owned> {
    let mut rng = StdRng::seed_from_u64(count as u64);
    let field = |rng: &mut StdRng, most: usize| {
        rng.random_ratio(9, 10).then(|| vec![rng.random(); rng.random_range(0..most)])
    };
    let record = |offset| Owned {
        offset,
        timestamp: NOW.plus_ms(rng.random_range(-5000..5000)),
        key: field(&mut rng, 10),
        value: field(&mut rng, 300),
        headers: (0..offset % 3).map(|_| (b"h".to_vec(), field(&mut rng, 20))).collect(),
    };
    (0..count).map(record).collect()
}

pub fn fill(mut builder: BatchBuilder, records: &[Owned]) -> Bytes {
    for Owned { timestamp, key, value, headers, .. } in records {
        let headers: Vec<_> = headers.iter().map(|(k, v)| (&k[..], v.as_deref())).collect();
        builder.push(*timestamp, key.as_deref(), value.as_deref(), &headers);
    }
    builder.finish()
}

pub fn build(codec: Codec, records: &[Owned]) -> Bytes {
    fill(BatchBuilder::new(codec), records)
}

/// A batch of `count` records whose values are `size` zeros.
pub fn zeros(codec: Codec, count: usize, size: usize) -> Bytes {
    let (mut builder, value) = (BatchBuilder::new(codec), vec![0; size]);
    for _ in 0..count {
        builder.push(NOW, None, Some(&value), &[]);
    }
    builder.finish()
}

pub fn contents(batch: &Batch) -> Vec<Owned> {
    let mut all = Vec::new();
    let visited = batch.for_each_record(|record| {
        all.push(Owned {
            offset: record.offset.0,
            timestamp: record.timestamp,
            key: record.key.map(Vec::from),
            value: record.value.map(Vec::from),
            headers: record.headers.map(|(k, v)| (k.to_vec(), v.map(Vec::from))).collect(),
        });
        ControlFlow::Continue(())
    });
    assert_eq!(visited, Ok(()));
    all
}

pub fn wire_form(batch: &Batch) -> Bytes {
    [&batch.prefix(), batch.body()].concat().into()
}

/// `batch` with `field` written at byte `at`, under a checksum that matches.
pub fn patched(batch: &[u8], at: usize, field: &[u8]) -> Bytes {
    let mut batch = batch.to_vec();
    batch[at..at + field.len()].copy_from_slice(field);
    reseal(batch)
}

/// The plain batch `plain`, with its records put through `compress` and labelled `codec`.
pub fn wrapped(plain: &[u8], codec: Codec, compress: impl FnOnce(&[u8]) -> Vec<u8>) -> Bytes {
    let (header, payload) = plain.split_at(BatchHeader::BYTES);
    patched(&[header, &compress(payload)].concat(), ATTRIBUTES_AT, &[codec as u8])
}
