//! Transactions, as fast as the cluster ends them: each producer writes, commits, and begins again.
//!
//! They speak the second protocol (KIP-890), which takes the fewest requests. A transaction counts
//! once a `read_committed` consumer has fetched its records.

mod exchange;
mod reader;
mod writer;

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use mio::{Events, Poll};

use self::exchange::Exchanges;
use self::reader::Reader;
use self::writer::Writer;
use crate::round::{MAX_EVENTS, TICK, wait};
use crate::{LoadError, Plan, READ_BYTES, Topic};

/// A topic, and a transactional producer for each of the plan's `connections`. A transaction has one
/// record in each of `batches_per_request` partitions.
pub struct TransactionLoad {
    poll: Poll,
    exchanges: Exchanges<Owner>,
    writers: Vec<Writer>,
    readers: Vec<Reader>,
    topic: Topic,
}

/// Whose a connection is.
#[derive(Clone, Copy)]
enum Owner {
    Writer(usize),
    Reader(usize),
}

#[derive(Clone, Copy, Debug)]
pub struct TransactionReport {
    pub transactions: u64,
    pub records: u64,
    /// From the first write until the last record was fetched.
    pub elapsed: Duration,
}

impl TransactionLoad {
    pub fn prepare(plan: &Plan) -> Result<Self, LoadError> {
        let (topic, poll) = (Topic::create(plan)?, Poll::new()?);
        let mut exchanges = Exchanges::default();
        let (mut writers, mut readers) = (Vec::new(), Vec::new());
        let mut connect = |owner, address: &str| {
            Ok(exchanges.add(owner, topic.connect(address)?.stream, poll.registry())?)
        };
        for number in 0..plan.shape.connections {
            writers.push(Writer::start(&topic, number, |to| connect(Owner::Writer(number), to))?);
        }
        for (number, leader) in topic.leaders.iter().enumerate() {
            readers.push(Reader::new(
                &topic,
                leader,
                connect(Owner::Reader(number), &leader.address)?,
            ));
        }
        readers.iter().try_for_each(|reader| reader.fetch(&mut exchanges))?;
        Ok(Self { poll, exchanges, writers, readers, topic })
    }

    /// Begins transactions for `time`, or until `carry_on` breaks, and sees all of them through.
    pub fn round(
        &mut self,
        time: Duration,
        carry_on: impl Fn() -> ControlFlow<()>,
    ) -> Result<TransactionReport, LoadError> {
        let Self { poll, exchanges, writers, readers, topic } = self;
        let (mut events, mut buffer) = (Events::with_capacity(MAX_EVENTS), vec![0; READ_BYTES]);
        let (start, each) = (Instant::now(), topic.plan.shape.batches_per_request as u64);
        let (mut open, mut transactions, mut fetched) = (writers.len() as u64, 0, 0);
        let (mut answers, mut last_progress) = (Vec::new(), start);
        writers.iter_mut().try_for_each(|writer| writer.begin(exchanges))?;
        while open > 0 || fetched < transactions * each {
            wait(poll, &mut events, TICK)?;
            events
                .iter()
                .try_for_each(|event| exchanges.receive(event, &mut buffer, &mut answers))?;
            let (now, before) = (Instant::now(), (transactions, fetched));
            let goes_on = now - start < time && carry_on().is_continue();
            for (owner, answer) in answers.drain(..) {
                match owner {
                    Owner::Reader(number) => {
                        fetched += readers[number].handle(answer, exchanges)?
                    }
                    Owner::Writer(number) if writers[number].handle(answer, exchanges)? => {
                        transactions += 1;
                        if goes_on { writers[number].begin(exchanges)? } else { open -= 1 }
                    }
                    Owner::Writer(_) => {}
                }
            }
            if (transactions, fetched) != before {
                last_progress = now;
            } else if now - last_progress > topic.plan.timeout {
                let unfetched = (transactions * each).saturating_sub(fetched);
                let waited = now - last_progress;
                return Err(LoadError::Stalled { waited, unacknowledged: open * each, unfetched });
            }
        }
        if fetched > transactions * each {
            return Err(LoadError::Uncommitted(fetched - transactions * each));
        }
        Ok(TransactionReport { transactions, records: fetched, elapsed: start.elapsed() })
    }

    /// Deletes the topic.
    pub fn finish(mut self) -> Result<(), LoadError> {
        self.topic.delete()
    }
}
