//! How long writes stall when a broker fails.
//!
//! Each partition has one idempotent writer, which sends a record at a time with `acks=all`. It gives
//! up on a broker quickly and asks for the leader again, so the stall is the cluster's and not a
//! client's timeout. Record `n` must be acknowledged at offset `n`, so a loss or a repeat fails the run.

use std::cmp::Ordering;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};
use std::{panic, thread};

use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{ApiKey, ProduceRequest};
use millrace_wire::{BatchBuilder, Codec, ProducerId, ProducerStamp, Timestamp};

use crate::broker::Broker;
use crate::error::accepted;
use crate::topic::address_of;
use crate::{LoadError, Topic, Violation};

/// How long a writer waits for any one answer. A stall can be overstated by about twice this.
const GIVE_UP: Duration = Duration::from_millis(100);
/// Between two writes, and between two attempts.
const PAUSE: Duration = Duration::from_millis(10);
const BEFORE_FAULT: Duration = Duration::from_millis(200);
/// Enough to meet a second stall that follows the first.
const WRITES_AFTER_FAULT: usize = 50;

impl Topic {
    /// Writes to every partition of this empty topic, calls `fault` meanwhile, and returns the
    /// longest time from a record's first attempt to its acknowledgement.
    pub fn longest_stall(&self, fault: impl FnOnce()) -> Result<Duration, LoadError> {
        let mut first = self.connect(&self.plan.bootstrap)?;
        let mut writers = Vec::new();
        for partition in 0..self.plan.shape.partitions {
            let producer = first.new_producer()?;
            let mut writer =
                Writer { topic: self, partition, producer, next: 0, leader: None, informant: 0 };
            // The first write waits for followers to start, which is no stall.
            writer.write()?;
            writers.push(writer);
        }
        let struck = &AtomicBool::new(false);
        thread::scope(|scope| {
            let running: Vec<_> =
                writers.into_iter().map(|writer| scope.spawn(move || writer.run(struck))).collect();
            thread::sleep(BEFORE_FAULT);
            fault();
            struck.store(true, Relaxed);
            running.into_iter().try_fold(Duration::ZERO, |longest, writer| {
                Ok(longest.max(writer.join().unwrap_or_else(|it| panic::resume_unwind(it))?))
            })
        })
    }
}

struct Writer<'a> {
    topic: &'a Topic,
    partition: usize,
    producer: (i64, i16),
    /// The sequence, and so the offset, of the next record.
    next: i32,
    leader: Option<Broker>,
    /// Which of the brokers that led at first is asked for the leader. It moves on after each failure.
    informant: usize,
}

impl Writer<'_> {
    fn run(mut self, struck: &AtomicBool) -> Result<Duration, LoadError> {
        let (mut longest, mut left) = (Duration::ZERO, WRITES_AFTER_FAULT);
        while left > 0 {
            left -= usize::from(struck.load(Relaxed));
            longest = longest.max(self.write()?);
            thread::sleep(PAUSE);
        }
        Ok(longest)
    }

    /// Writes the next record, and returns how long that took.
    fn write(&mut self) -> Result<Duration, LoadError> {
        let (start, request) = (Instant::now(), self.request());
        let found = loop {
            match self.attempt(&request) {
                Ok(offset) => break offset,
                Err(error) if may_pass(&error) && start.elapsed() < self.topic.plan.timeout => {
                    thread::sleep(PAUSE)
                }
                Err(error) => return Err(error),
            }
        };
        let expected = i64::from(self.next);
        self.next += 1;
        match found.cmp(&expected) {
            Ordering::Equal => Ok(start.elapsed()),
            Ordering::Less => Err(Violation::AcknowledgedTwice(found).on(self.partition)),
            Ordering::Greater => Err(Violation::NeverSent(found).on(self.partition)),
        }
    }

    fn attempt(&mut self, request: &ProduceRequest) -> Result<i64, LoadError> {
        let mut leader = self.leader.take().map_or_else(|| self.find_leader(), Ok)?;
        let answer = leader.call(request)?;
        let entry = answer.responses.first().and_then(|topic| topic.partition_responses.first());
        let entry = entry.ok_or(LoadError::Malformed(ApiKey::Produce))?;
        accepted(ApiKey::Produce, entry.error_code)?;
        self.leader = Some(leader);
        Ok(entry.base_offset)
    }

    fn find_leader(&mut self) -> Result<Broker, LoadError> {
        let informant = &self.topic.leaders[self.informant % self.topic.leaders.len()].address;
        let metadata = Broker::connect(informant, &self.topic.plan.security, GIVE_UP)
            .and_then(|mut broker| broker.metadata(Some(&self.topic.name)))
            .inspect_err(|_| self.informant += 1)?;
        let mut partitions = metadata.topics.iter().flat_map(|topic| &topic.partitions);
        let own = partitions.find(|it| it.partition_index as usize == self.partition);
        let address = own.and_then(|it| address_of(&metadata, it.leader_id));
        let address = address.ok_or_else(|| LoadError::no_leader(self.partition))?;
        Broker::connect(&address, &self.topic.plan.security, GIVE_UP)
    }

    fn request(&self) -> ProduceRequest {
        let (id, epoch) = (ProducerId(self.producer.0), self.producer.1);
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64;
        let mut batch = BatchBuilder::new(Codec::None);
        batch.producer(ProducerStamp {
            id,
            epoch,
            first_sequence: self.next,
            last_sequence: self.next,
        });
        batch.push(Timestamp(now), None, Some(&self.next.to_be_bytes()), &[]);
        let partition = PartitionProduceData::default()
            .with_index(self.partition as i32)
            .with_records(Some(batch.finish()));
        let topic = TopicProduceData::default()
            .with_name(self.topic.name.clone())
            .with_partition_data(vec![partition]);
        ProduceRequest::default()
            .with_acks(-1)
            .with_timeout_ms(GIVE_UP.as_millis() as i32)
            .with_topic_data(vec![topic])
    }
}

fn may_pass(error: &LoadError) -> bool {
    match error {
        LoadError::Refused { error, .. } => error.is_retriable(),
        _ => matches!(error, LoadError::Io(_) | LoadError::Unreachable { .. }),
    }
}
