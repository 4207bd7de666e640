//! The one topic: checksums and offsets on the way in, and its tail on the way out.

use std::collections::VecDeque;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use bytes::{Buf, BufMut, BytesMut};
use millrace_load::Link;
use millrace_wire::verify;

use super::journal::{Journal, in_ring};

/// The sizes of a partition's entry in the answers to Produce version 7 and Fetch version 11.
const ACK_ENTRY_BYTES: usize = 30;
const FETCH_ENTRY_BYTES: usize = 42;

#[derive(Default)]
pub(super) struct Topic {
    pub(super) name: String,
    pub(super) end_offsets: Vec<i64>,
    /// Requests that wait for the disk, oldest first, with their answers and their batches.
    waiting: VecDeque<Waiting>,
    answers: BytesMut,
    uncommitted: VecDeque<Stored>,
    /// The topic has one consumer, and this is all that it has not seen.
    unfetched: Vec<Stored>,
    /// That consumer's connection, and the correlation id of its fetch.
    pub(super) fetch: Option<(usize, i32)>,
}

struct Waiting {
    connection: usize,
    needs_durable: usize,
    answer_bytes: usize,
    batches: usize,
}

struct Stored {
    partition: u32,
    end_offset: i64,
    in_ring: Range<usize>,
}

impl Topic {
    pub(super) fn new(name: String, partitions: usize) -> Self {
        Self { name, end_offsets: vec![0; partitions], ..Self::default() }
    }

    pub(super) fn produce(
        &mut self,
        connection: usize,
        journal: &mut Journal,
        positions: Range<usize>,
    ) -> Result<()> {
        let request = journal.reserved_mut(positions.clone());
        let mut head = &request[..];
        let (_api_and_version, correlation) = (head.try_get_i32()?, head.try_get_i32()?);
        skip_string(&mut head)?; // The client id.
        let (_no_transaction, _acks) = (head.try_get_i16()?, head.try_get_i16()?);
        let (_timeout, _one_topic) = (head.try_get_i32()?, head.try_get_i32()?);
        skip_string(&mut head)?;
        let batches = head.try_get_u32()? as usize;
        let mut at = request.len() - head.len();

        let answer_bytes = 22 + self.name.len() + batches * ACK_ENTRY_BYTES;
        self.answers.put_u32(answer_bytes as u32 - 4);
        self.answers.put_i32(correlation);
        put_only_topic(&mut self.answers, &self.name, batches);
        for _ in 0..batches {
            let mut entry = &request[at..];
            let (partition, len) = (entry.try_get_u32()?, entry.try_get_u32()? as usize);
            let header = verify(entry)?;
            ensure!(header.size == len, "a partition has more than one batch");
            let end = self.end_offsets.get_mut(partition as usize).context("no such partition")?;
            at += 8;
            request[at..at + 8].copy_from_slice(&end.to_be_bytes());
            self.answers.put_u32(partition);
            self.answers.put_i16(0);
            self.answers.put_i64(*end);
            self.answers.put_i64(-1); // No append time.
            self.answers.put_i64(0); // The log's start.
            *end += i64::from(header.record_count);
            let in_ring = in_ring(positions.start + at..positions.start + at + len);
            self.uncommitted.push_back(Stored { partition, end_offset: *end, in_ring });
            at += len;
        }
        self.answers.put_i32(0); // No throttling.
        self.waiting.push_back(Waiting {
            connection,
            needs_durable: positions.end,
            answer_bytes,
            batches,
        });
        Ok(())
    }

    /// Passes on the answer to each request that is now on the disk.
    pub(super) fn commit(&mut self, durable: usize, mut answer: impl FnMut(usize, &[u8])) {
        while let Some(request) = self.waiting.pop_front_if(|it| it.needs_durable <= durable) {
            answer(request.connection, &self.answers[..request.answer_bytes]);
            self.answers.advance(request.answer_bytes);
            self.unfetched.extend(self.uncommitted.drain(..request.batches));
        }
    }

    /// The fetch that can be answered now, if there is one.
    pub(super) fn take_fetch(&mut self) -> Option<(usize, i32)> {
        self.fetch.take_if(|_| !self.unfetched.is_empty())
    }

    pub(super) fn answer_fetch(&mut self, correlation: i32, link: &mut Link, ring: &[u8]) {
        self.unfetched.sort_by_key(|batch| batch.partition);
        let runs = || self.unfetched.chunk_by(|a, b| a.partition == b.partition);
        let bytes = |batches: &[Stored]| batches.iter().map(|it| it.in_ring.len()).sum::<usize>();
        let partitions = runs().count();
        let size = 24 + self.name.len() + partitions * FETCH_ENTRY_BYTES + bytes(&self.unfetched);

        let out = link.out();
        out.put_u32(size as u32);
        out.put_i32(correlation);
        out.put_bytes(0, 6); // No throttling and no error.
        out.put_i32(1); // The session.
        put_only_topic(out, &self.name, partitions);
        for run in runs() {
            let (out, last) = (link.out(), &run[run.len() - 1]);
            out.put_u32(last.partition);
            out.put_i16(0);
            out.put_i64(last.end_offset); // The high watermark.
            out.put_i64(last.end_offset); // The last stable offset.
            out.put_bytes(0, 12); // The log's start, and no aborted transactions.
            out.put_i32(-1); // No preferred replica.
            out.put_u32(bytes(run) as u32);
            run.iter().for_each(|batch| link.push_shared(ring, batch.in_ring.clone()));
        }
        self.unfetched.clear();
    }
}

fn skip_string(bytes: &mut &[u8]) -> Result<()> {
    let len = bytes.try_get_u16()?;
    bytes.split_off(..len.into()).map(drop).context("a string runs past its request")
}

fn put_only_topic(out: &mut impl BufMut, name: &str, partitions: usize) {
    out.put_i32(1);
    out.put_u16(name.len() as u16);
    out.put_slice(name.as_bytes());
    out.put_u32(partitions as u32);
}
