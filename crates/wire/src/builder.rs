//! Writes batches.

use bytes::Bytes;

use crate::codec::Deflater;
use crate::varint::Varint;
use crate::{Batch, BatchHeader, Codec, Header, Headers, Offset, ProducerStamp, Record, Timestamp};

/// Builds a batch as a producer would send it.
pub struct BatchBuilder {
    writer: Writer,
    encoded_headers: Vec<u8>,
}

impl BatchBuilder {
    pub fn new(codec: Codec) -> Self {
        let header = BatchHeader { codec, ..BatchHeader::EMPTY };
        Self { writer: Writer::new(header), encoded_headers: Vec::new() }
    }

    /// Marks the batch as an idempotent producer's. Its last sequence follows from its records.
    pub fn producer(&mut self, stamp: ProducerStamp) {
        self.writer.header.producer = Some(stamp);
    }

    /// Like [`Self::producer`], for a batch in that producer's transaction.
    pub fn transactional(&mut self, stamp: ProducerStamp) {
        self.producer(stamp);
        self.writer.header.transactional = true;
    }

    pub fn push(
        &mut self,
        timestamp: Timestamp,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[Header<'_>],
    ) {
        self.encoded_headers.clear();
        for field in headers.iter().flat_map(|&(name, value)| [Some(name), value]) {
            self.encoded_headers.extend_from_slice(Varint::length_of(field).bytes());
            self.encoded_headers.extend_from_slice(field.unwrap_or_default());
        }
        let headers = Headers { count: headers.len(), encoded: &self.encoded_headers };
        let header = &mut self.writer.header;
        if header.record_count == 0 {
            header.base_timestamp = timestamp;
        }
        header.last_offset_delta = header.record_count;
        let offset = Offset(header.record_count.into());
        self.writer.push(&Record { offset, timestamp, key, value, headers });
    }

    pub fn record_count(&self) -> i32 {
        self.writer.header.record_count
    }

    /// The size of the batch so far, without what a compressor still holds back.
    pub fn size(&self) -> usize {
        self.writer.size()
    }

    pub fn finish(self) -> Bytes {
        self.writer.finish().into_original()
    }
}

/// Compresses records as they come, under a header whose count and max timestamp it keeps true.
pub(crate) struct Writer {
    pub(crate) header: BatchHeader,
    pub(crate) deflater: Deflater,
}

impl Writer {
    pub(crate) fn new(header: BatchHeader) -> Self {
        Self::at_level(header, None)
    }

    pub(crate) fn at_level(header: BatchHeader, level: Option<i32>) -> Self {
        Self {
            header: BatchHeader { record_count: 0, max_timestamp: Timestamp::NONE, ..header },
            deflater: Deflater::new(header.codec, level, vec![0; BatchHeader::BYTES]),
        }
    }

    pub(crate) fn push(&mut self, record: &Record<'_>) {
        let header = &mut self.header;
        header.record_count += 1;
        header.max_timestamp = header.max_timestamp.max(record.timestamp);
        let timestamp = Varint::new(record.timestamp.0.wrapping_sub(header.base_timestamp.0));
        let offset = Varint::new(record.offset - header.base_offset);
        let (key, value) = (Varint::length_of(record.key), Varint::length_of(record.value));
        let headers = Varint::new(record.headers.count as i64);
        let attributes = &[0];
        let parts = [
            attributes,
            timestamp.bytes(),
            offset.bytes(),
            key.bytes(),
            record.key.unwrap_or_default(),
            value.bytes(),
            record.value.unwrap_or_default(),
            headers.bytes(),
            record.headers.encoded,
        ];
        let size: usize = parts.iter().map(|part| part.len()).sum();
        self.deflater.write(Varint::new(size as i64).bytes());
        for part in parts {
            self.deflater.write(part);
        }
    }

    pub(crate) fn size(&self) -> usize {
        self.deflater.size()
    }

    pub(crate) fn finish(self) -> Batch {
        Batch::sealed(self.deflater.finish(), &self.header)
    }
}
