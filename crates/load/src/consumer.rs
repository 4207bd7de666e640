//! One consumer connection: it tails its partitions through a fetch session, and allows no gap or repeat.

use std::cmp::Ordering;
use std::ops::Range;
use std::time::Instant;

use bytes::BufMut;
use kafka_protocol::messages::ApiKey;
use millrace_wire::Routed;
use mio::event::Event;
use mio::{Registry, Token};

use crate::broker::{frame_start, seal_frame};
use crate::fetched::{Item, MALFORMED, Walk};
use crate::ledger::{Ledger, Sighting};
use crate::link::Link;
use crate::topic::{Leader, Topic, put_as_only_topic};
use crate::{LoadError, Violation};

const MAX_WAIT_MS: i32 = 500;
/// These two are large, so that one fetch takes all that producers have added since the last.
const MAX_BYTES: i32 = 50 << 20;
const PARTITION_MAX_BYTES: i32 = 16 << 20;

/// Takes what a consumer has fetched.
pub(crate) trait Sink {
    /// The offset that no honest partition has gone beyond.
    fn end_offset(&self, partition: usize) -> i64;
    fn take(
        &mut self,
        partition: usize,
        offsets: Range<i64>,
        batch: Sighting,
        routed: Option<Routed>,
    ) -> Result<(), LoadError>;
}

impl Sink for Ledger {
    fn end_offset(&self, partition: usize) -> i64 {
        self.end_offset(partition)
    }

    fn take(
        &mut self,
        partition: usize,
        offsets: Range<i64>,
        batch: Sighting,
        routed: Option<Routed>,
    ) -> Result<(), LoadError> {
        match routed {
            Some(routed) => self.fetched_routed(routed, offsets.end - offsets.start, batch),
            None => self.fetched(partition, offsets, batch),
        }
    }
}

pub(crate) struct Consumer {
    link: Link,
    walk: Walk,
    session: Session,
}

struct Session {
    /// A request, up to its session id.
    head: Vec<u8>,
    topic: Vec<u8>,
    /// Zero until the broker grants a session.
    id: i32,
    epoch: i32,
    correlation: i32,
    /// In rising order of partition.
    cursors: Vec<Cursor>,
    /// The cursors that the next request must name.
    moved: Vec<usize>,
    /// The cursor whose batches are arriving.
    current: usize,
    answered: bool,
}

struct Cursor {
    partition: usize,
    next_offset: i64,
}

impl Consumer {
    /// Connects the consumers of all partitions, from offset zero, and sends their first requests.
    /// Their tokens count up from zero.
    pub(crate) fn connect_all(topic: &Topic, registry: &Registry) -> Result<Vec<Self>, LoadError> {
        let mut consumers = Vec::new();
        for Leader { address, partitions } in &topic.leaders {
            let count = topic.plan.shape.consumers.min(partitions.len());
            for first in 0..count {
                let link =
                    Link::new(topic.connect(address)?.stream, registry, Token(consumers.len()))?;
                let session =
                    Session::new(topic, partitions[first..].iter().copied().step_by(count));
                let mut consumer = Self { link, walk: Walk::default(), session };
                consumer.session.put_request(consumer.link.out());
                consumer.link.flush(&[])?;
                consumers.push(consumer);
            }
        }
        Ok(consumers)
    }

    /// Reads what has arrived, and fetches again as soon as an answer ends.
    pub(crate) fn on_event(
        &mut self,
        event: &Event,
        buffer: &mut [u8],
        sink: &mut impl Sink,
    ) -> Result<(), LoadError> {
        let Self { link, walk, session } = self;
        link.on_event(event, buffer, |bytes| {
            let now = Instant::now();
            while let Some(item) = walk.next(bytes)? {
                session.take(item, sink, now)?;
            }
            Ok::<_, LoadError>(())
        })?;
        if session.answered {
            session.put_request(link.out());
        }
        Ok(link.flush(&[])?)
    }
}

impl Session {
    fn new(topic: &Topic, partitions: impl Iterator<Item = usize>) -> Self {
        let (mut head, _) = frame_start(ApiKey::Fetch);
        head.put_i32(-1); // Not a replica.
        head.put_i32(MAX_WAIT_MS);
        head.put_i32(1); // The least bytes to wait for.
        head.put_i32(MAX_BYTES);
        head.put_i8(0); // Read uncommitted.
        let mut name = Vec::new();
        put_as_only_topic(&topic.name, &mut name);
        Self {
            head,
            topic: name,
            id: 0,
            epoch: 0,
            correlation: 0,
            cursors: partitions.map(|partition| Cursor { partition, next_offset: 0 }).collect(),
            moved: Vec::new(),
            current: 0,
            answered: false,
        }
    }

    fn put_request(&mut self, out: &mut Vec<u8>) {
        if self.id == 0 {
            self.epoch = 0;
            self.moved.clear();
            self.moved.extend(0..self.cursors.len());
        }
        let start = out.len();
        out.put_slice(&self.head);
        out.put_i32(self.id);
        out.put_i32(self.epoch);
        if self.moved.is_empty() {
            out.put_i32(0);
        } else {
            out.put_slice(&self.topic);
            out.put_i32(self.moved.len() as i32);
        }
        for Cursor { partition, next_offset } in self.moved.drain(..).map(|at| &self.cursors[at]) {
            out.put_i32(*partition as i32);
            out.put_i32(-1); // Any leader epoch.
            out.put_i64(*next_offset);
            out.put_i64(-1); // Only followers have a log start.
            out.put_i32(PARTITION_MAX_BYTES);
        }
        out.put_i32(0); // No topics to forget.
        out.put_i16(0); // No rack.

        self.correlation = self.correlation.wrapping_add(1);
        self.epoch = self.epoch.checked_add(1).unwrap_or(1);
        self.answered = false;
        let len = out.len() - start;
        seal_frame(&mut out[start..], len, self.correlation);
    }

    fn take(&mut self, item: Item, sink: &mut impl Sink, now: Instant) -> Result<(), LoadError> {
        match item {
            Item::Start { correlation, session } => {
                if correlation != self.correlation || self.answered {
                    return Err(MALFORMED);
                }
                self.id = session;
            }
            Item::Partition { partition, high_watermark } => {
                self.current = place_of(&self.cursors, partition, |cursor| cursor.partition)
                    .ok_or(MALFORMED)?;
                if high_watermark > sink.end_offset(partition) {
                    return Err(Violation::NeverSent(high_watermark).on(partition));
                }
            }
            Item::Batch { offsets, fingerprint, routed } => {
                let Cursor { partition, next_offset } = &mut self.cursors[self.current];
                let (expected, found) = (*next_offset, offsets.start);
                match found.cmp(&expected) {
                    Ordering::Greater => {
                        return Err(Violation::Gap { expected, found }.on(*partition));
                    }
                    Ordering::Less => {
                        return Err(Violation::Repeat { expected, found }.on(*partition));
                    }
                    Ordering::Equal => *next_offset = offsets.end,
                }
                if self.moved.last() != Some(&self.current) {
                    self.moved.push(self.current);
                }
                sink.take(*partition, offsets, Sighting { fingerprint, at: now }, routed)?;
            }
            Item::End => self.answered = true,
        }
        Ok(())
    }
}

/// Finds `partition` in a sorted list: at once where the list has all partitions, else by searching.
pub(crate) fn place_of<T>(
    sorted: &[T],
    partition: usize,
    key: impl Fn(&T) -> usize,
) -> Option<usize> {
    match sorted.get(partition) {
        Some(entry) if key(entry) == partition => Some(partition),
        _ => sorted.binary_search_by_key(&partition, key).ok(),
    }
}
