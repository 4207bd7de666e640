//! Walks a Fetch answer as its bytes arrive, however they are cut, without holding on to any.

use std::ops::Range;

use bytes::Buf;
use crc_fast::{CrcAlgorithm, Digest};
use kafka_protocol::messages::ApiKey;
use millrace_wire::{BatchHeader, Routed, crc32c};

use crate::error::accepted;
use crate::payload::{CRC, Fingerprint};
use crate::{LoadError, Violation};

pub(crate) const MALFORMED: LoadError = LoadError::Malformed(ApiKey::Fetch);

/// The size, correlation id, throttle time, error, session id and number of topics.
const ANSWER_HEAD_BYTES: usize = 22;
/// The index, error, three offsets, number of aborted transactions, preferred replica and size.
const PARTITION_HEAD_BYTES: usize = 42;

pub(crate) enum Item {
    Start {
        correlation: i32,
        session: i32,
    },
    Partition {
        partition: usize,
        high_watermark: i64,
    },
    /// A whole batch with a good checksum, from the partition that came last.
    Batch {
        offsets: Range<i64>,
        fingerprint: Fingerprint,
        routed: Option<Routed>,
    },
    End,
}

/// Each count says what is left of the enclosing part. The innermost that is not zero comes next.
#[derive(Default)]
pub(crate) struct Walk {
    /// `None` between answers.
    answer_bytes: Option<usize>,
    topics: u32,
    partitions: u32,
    partition: usize,
    record_bytes: usize,
    /// The rest of this partition's bytes are a batch that the size limit cut short.
    cut_short: bool,
    batch: Option<Box<OpenBatch>>,
}

/// A batch that spans reads.
struct OpenBatch {
    header: BatchHeader,
    fingerprint: Fingerprint,
    digest: Digest,
    bytes_left: usize,
}

impl Walk {
    /// Advances `bytes` past the next item. `None` means that more of them are needed.
    pub(crate) fn next(&mut self, bytes: &mut &[u8]) -> Result<Option<Item>, LoadError> {
        loop {
            let Some(left) = self.answer_bytes else { return self.answer_head(bytes) };
            if (self.topics, self.partitions, self.record_bytes) == (0, 0, 0) {
                self.answer_bytes = None;
                return if left == 0 { Ok(Some(Item::End)) } else { Err(MALFORMED) };
            }
            let before = bytes.len();
            let item = if self.record_bytes > 0 {
                self.records(bytes)?
            } else if self.partitions > 0 {
                self.partition_head(bytes)?
            } else {
                self.topic_head(bytes);
                None
            };
            let used = before - bytes.len();
            if used > left || (used == 0 && before >= left) {
                return Err(MALFORMED);
            }
            self.answer_bytes = Some(left - used);
            if item.is_some() || used == 0 {
                return Ok(item);
            }
        }
    }

    fn answer_head(&mut self, bytes: &mut &[u8]) -> Result<Option<Item>, LoadError> {
        let Some(mut head) = bytes.split_off(..ANSWER_HEAD_BYTES) else { return Ok(None) };
        let size = head.get_u32() as usize;
        self.answer_bytes = Some(size.checked_sub(head.len()).ok_or(MALFORMED)?);
        let (correlation, _throttle_ms) = (head.get_i32(), head.get_i32());
        accepted(ApiKey::Fetch, head.get_i16())?;
        let session = head.get_i32();
        self.topics = head.get_u32();
        Ok(Some(Item::Start { correlation, session }))
    }

    fn topic_head(&mut self, bytes: &mut &[u8]) {
        if let Some(name_len) = bytes.first_chunk().map(|len| u16::from_be_bytes(*len) as usize)
            && let Some(head) = bytes.split_off(..2 + name_len + 4)
        {
            self.topics -= 1;
            self.partitions = (&head[2 + name_len..]).get_u32();
        }
    }

    fn partition_head(&mut self, bytes: &mut &[u8]) -> Result<Option<Item>, LoadError> {
        let Some(mut head) = bytes.split_off(..PARTITION_HEAD_BYTES) else { return Ok(None) };
        self.partitions -= 1;
        self.partition = head.get_u32() as usize;
        accepted(ApiKey::Fetch, head.get_i16())?;
        let (high_watermark, _stable, _start) = (head.get_i64(), head.get_i64(), head.get_i64());
        let (aborted_transactions, _preferred_replica) = (head.get_i32(), head.get_i32());
        if aborted_transactions > 0 {
            return Err(MALFORMED);
        }
        self.record_bytes = head.get_i32().max(0) as usize;
        self.cut_short = false;
        Ok(Some(Item::Partition { partition: self.partition, high_watermark }))
    }

    fn records(&mut self, bytes: &mut &[u8]) -> Result<Option<Item>, LoadError> {
        if let Some(mut batch) = self.batch.take() {
            let part = self.take_records(bytes, batch.bytes_left);
            batch.digest.update(part);
            batch.bytes_left -= part.len();
            if batch.bytes_left == 0 {
                return self.close(batch.header, batch.fingerprint, batch.digest.finalize() as u32);
            }
            self.batch = Some(batch);
            return Ok(None);
        }
        if self.cut_short || self.record_bytes < BatchHeader::BYTES {
            self.take_records(bytes, self.record_bytes);
            return Ok(None);
        }
        let Some(head) = bytes.first_chunk() else { return Ok(None) };
        let fingerprint = Fingerprint::of(head);
        let header = BatchHeader::parse(head).map_err(|_| MALFORMED)?;
        self.cut_short = header.size > self.record_bytes;
        let part = self.take_records(bytes, header.size.min(self.record_bytes));
        if part.len() == header.size {
            return self.close(header, fingerprint, crc32c(&part[CRC.end..]));
        }
        if !self.cut_short {
            let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
            digest.update(&part[CRC.end..]);
            let bytes_left = header.size - part.len();
            self.batch = Some(Box::new(OpenBatch { header, fingerprint, digest, bytes_left }));
        }
        Ok(None)
    }

    fn take_records<'a>(&mut self, bytes: &mut &'a [u8], most: usize) -> &'a [u8] {
        let (part, rest) = bytes.split_at(most.min(bytes.len()));
        *bytes = rest;
        self.record_bytes -= part.len();
        part
    }

    fn close(
        &self,
        header: BatchHeader,
        fingerprint: Fingerprint,
        crc: u32,
    ) -> Result<Option<Item>, LoadError> {
        if crc != fingerprint.crc {
            return Err(Violation::Corrupt(header.base_offset.0).on(self.partition));
        }
        Ok(Some(Item::Batch {
            offsets: header.base_offset.0..header.end_offset().0,
            fingerprint,
            routed: header.routed,
        }))
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::FetchResponse;
    use kafka_protocol::messages::fetch_response::{FetchableTopicResponse, PartitionData};
    use kafka_protocol::protocol::Encodable;
    use millrace_wire::{BatchBuilder, Codec, Timestamp};

    use super::*;

    /// Three partitions with two, no and one whole batches; the first and last end in a cut one.
    fn answer() -> Vec<u8> {
        let mut builder = BatchBuilder::new(Codec::None);
        builder.push(Timestamp(0), None, Some(&[7; 100]), &[]);
        let batch = builder.finish();
        let records = [
            [&batch[..], &batch, &batch[..90]].concat(),
            Vec::new(),
            [&batch[..], &batch[..20]].concat(),
        ];
        let partitions = records.map(|it| PartitionData::default().with_records(Some(it.into())));
        let topic = FetchableTopicResponse::default().with_partitions(partitions.into());
        let mut body = vec![0; 4];
        FetchResponse::default().with_responses(vec![topic]).encode(&mut body, 11).unwrap();
        [&(body.len() as u32).to_be_bytes()[..], &body].concat()
    }

    fn outline(answer: &[u8], read_bytes: usize) -> Result<String, LoadError> {
        let (mut walk, mut unparsed, mut outline) = (Walk::default(), Vec::new(), String::new());
        for read in answer.chunks(read_bytes) {
            unparsed.extend_from_slice(read);
            let mut bytes = &unparsed[..];
            while let Some(item) = walk.next(&mut bytes)? {
                outline.push(match item {
                    Item::Start { .. } => '(',
                    Item::Partition { .. } => 'p',
                    Item::Batch { .. } => 'b',
                    Item::End => ')',
                });
            }
            unparsed = bytes.to_vec();
        }
        Ok(outline)
    }

    #[test]
    fn answers_read_the_same_however_they_are_cut() {
        let answers = answer().repeat(2);
        for read_bytes in 1..=answers.len() {
            assert_eq!(outline(&answers, read_bytes).unwrap(), "(pbbppb)(pbbppb)");
        }
    }

    #[test]
    fn a_damaged_answer_never_yields_more_batches() {
        for (at, flip) in (0..answer().len()).flat_map(|at| [(at, 1), (at, 0x80)]) {
            let mut damaged = answer();
            damaged[at] ^= flip;
            let batches = outline(&damaged, 64).map_or(0, |outline| outline.matches('b').count());
            assert!(batches <= 3, "byte {at}");
        }
    }
}
