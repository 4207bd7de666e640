//! One producer connection: it writes to its broker's partitions in turn.

use std::collections::VecDeque;
use std::time::Instant;

use bytes::{Buf, BufMut};
use kafka_protocol::messages::ApiKey;
use millrace_wire::Timestamp;
use mio::event::Event;
use mio::{Registry, Token};

use crate::LoadError;
use crate::broker::{frame_start, seal_frame};
use crate::consumer::place_of;
use crate::error::accepted;
use crate::ledger::{Ledger, Sighting};
use crate::link::{Link, READ_BYTES};
use crate::payload::{Fingerprint, Payload, Stamp};
use crate::topic::{Leader, Topic, put_as_only_topic};

const MALFORMED: LoadError = LoadError::Malformed(ApiKey::Produce);
const ACKS_ALL: i16 = -1;
/// A partition's index, and the size of its batch.
const ENTRY_BYTES: usize = 8;
/// A partition's index, error, base offset, append time and log start.
const ANSWER_ENTRY_BYTES: usize = 30;

pub(crate) struct Producer {
    pub(crate) link: Link,
    /// A request, up to its first partition.
    head: Vec<u8>,
    /// `None` without idempotence.
    identity: Option<(i64, i16)>,
    records_per_batch: usize,
    in_flight: usize,
    next_correlation: i32,
    window: Window,
}

/// The batches of a connection are numbered. Batch `n` goes to `partitions[(first + n) % len]`, so its
/// partition and its sequence both follow from its number.
struct Window {
    partitions: Vec<usize>,
    first: usize,
    batches_per_request: usize,
    next_answer: i32,
    answered: usize,
    /// From batch `answered` on.
    unanswered: VecDeque<Sighting>,
}

impl Producer {
    /// `first` says where among the leader's partitions to begin.
    pub(crate) fn connect(
        topic: &Topic,
        leader: &Leader,
        first: usize,
        registry: &Registry,
        token: Token,
    ) -> Result<Self, LoadError> {
        let shape = &topic.plan.shape;
        let mut broker = topic.connect(&leader.address)?;
        let identity = shape.idempotent.then(|| broker.new_producer()).transpose()?;
        let batches_per_request = shape.batches_per_request.min(leader.partitions.len());

        let (mut head, _) = frame_start(ApiKey::Produce);
        head.put_i16(-1); // No transaction.
        head.put_i16(ACKS_ALL);
        head.put_i32(topic.timeout_ms());
        put_as_only_topic(&topic.entrance.0, &mut head);
        head.put_i32(batches_per_request as i32);
        Ok(Self {
            link: Link::new(broker.stream, registry, token)?,
            head,
            identity,
            records_per_batch: shape.records_per_batch(),
            in_flight: shape.in_flight,
            next_correlation: 0,
            window: Window {
                partitions: leader.partitions.clone(),
                first,
                batches_per_request,
                next_answer: 0,
                answered: 0,
                unanswered: VecDeque::new(),
            },
        })
    }

    pub(crate) fn has_room(&self) -> bool {
        self.window.unanswered.len() < self.in_flight * self.window.batches_per_request
    }

    /// Queues one request on the link.
    pub(crate) fn send(
        &mut self,
        payload: &Payload,
        ledger: &mut Ledger,
        due: Instant,
        time: Timestamp,
    ) {
        let window = &mut self.window;
        let next = window.answered + window.unanswered.len();
        let batches = next..next + window.batches_per_request;
        let template = |batch| payload.template(window.first + batch);
        let entries: usize =
            batches.clone().map(|batch| ENTRY_BYTES + template(batch).size()).sum();
        let len = self.head.len() + entries;
        seal_frame(&mut self.head, len, self.next_correlation);
        self.next_correlation = self.next_correlation.wrapping_add(1);
        self.link.out().extend_from_slice(&self.head);

        for batch in batches {
            let partition = window.partitions[(window.first + batch) % window.partitions.len()];
            let records_before = batch / window.partitions.len() * self.records_per_batch;
            let (producer, epoch, sequence) = self
                .identity
                .map_or((-1, -1, -1), |(id, epoch)| (id, epoch, records_before as i32 & i32::MAX));
            let template = template(batch);
            let header = template.header(Stamp { time, producer, epoch, sequence });
            let out = self.link.out();
            out.put_i32(partition as i32);
            out.put_i32(template.size() as i32);
            out.extend_from_slice(&header);
            self.link.push_shared(&payload.bytes, template.records.clone());
            window
                .unanswered
                .push_back(Sighting { fingerprint: Fingerprint::of(&header), at: due });
            ledger.sent(partition);
        }
    }

    /// Enters the acknowledgements that have arrived in the ledger.
    pub(crate) fn on_event(
        &mut self,
        event: &Event,
        buffer: &mut [u8],
        ledger: &mut Ledger,
    ) -> Result<(), LoadError> {
        self.link.on_event(event, buffer, |bytes| {
            let now = Instant::now();
            while let Some((size, rest)) = bytes.split_first_chunk() {
                let size = u32::from_be_bytes(*size) as usize;
                if size > READ_BYTES - 4 {
                    return Err(MALFORMED);
                }
                let Some((answer, rest)) = rest.split_at_checked(size) else { break };
                self.window.take_answer(answer, ledger, now)?;
                *bytes = rest;
            }
            Ok(())
        })
    }
}

impl Window {
    fn take_answer(
        &mut self,
        answer: &[u8],
        ledger: &mut Ledger,
        now: Instant,
    ) -> Result<(), LoadError> {
        for mut entry in self.entries(answer).ok_or(MALFORMED)?.chunks_exact(ANSWER_ENTRY_BYTES) {
            let (partition, error, offset) = (entry.get_i32(), entry.get_i16(), entry.get_i64());
            accepted(ApiKey::Produce, error)?;
            let due = self.batch_for(partition as usize).ok_or(MALFORMED)?;
            ledger.acknowledged(partition as usize, offset, due, now)?;
        }
        self.unanswered.drain(..self.batches_per_request);
        self.answered += self.batches_per_request;
        self.next_answer = self.next_answer.wrapping_add(1);
        Ok(())
    }

    /// The entries of `answer`, if it answers the oldest request.
    fn entries<'a>(&self, mut answer: &'a [u8]) -> Option<&'a [u8]> {
        let correlation = answer.try_get_i32().ok()?;
        let topics = answer.try_get_i32().ok()?;
        let name_len = answer.try_get_u16().ok()?;
        answer = answer.get(name_len.into()..)?;
        let partitions = answer.try_get_u32().ok()? as usize;
        let expected = (self.next_answer, 1, self.batches_per_request);
        (!self.unanswered.is_empty() && (correlation, topics, partitions) == expected)
            .then(|| answer.get(..partitions * ANSWER_ENTRY_BYTES))?
    }

    /// What the oldest request sent to `partition`. Brokers answer partitions in any order.
    fn batch_for(&self, partition: usize) -> Option<Sighting> {
        let len = self.partitions.len();
        let place = place_of(&self.partitions, partition, |partition| *partition)?;
        let batch = (place + len - (self.first + self.answered) % len) % len;
        (batch < self.batches_per_request).then(|| self.unanswered[batch])
    }
}
