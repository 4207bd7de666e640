//! Reads a topic again from its start, as a consumer that has fallen behind does.

use std::ops::Range;
use std::time::{Duration, Instant};

use millrace_wire::Routed;
use mio::{Events, Poll};

use crate::consumer::{Consumer, Sink};
use crate::ledger::{Ledger, Sighting};
use crate::link::READ_BYTES;
use crate::round::{MAX_EVENTS, TICK, wait};
use crate::{Load, LoadError, Violation};

#[derive(Clone, Copy, Debug)]
pub struct Replay {
    /// Of record values, before compression.
    pub bytes: u64,
    pub elapsed: Duration,
}

struct Countdown<'a> {
    ledger: &'a Ledger,
    records_left: u64,
    last_move: Instant,
}

impl Load {
    /// Fetches all that the rounds so far have written, on new connections.
    pub fn replay(&self) -> Result<Replay, LoadError> {
        let plan = &self.topic.plan;
        let records = (0..plan.shape.partitions).map(|it| self.ledger.end_offset(it) as u64).sum();
        let mut poll = Poll::new()?;
        let (mut events, mut buffer) = (Events::with_capacity(MAX_EVENTS), vec![0; READ_BYTES]);
        let start = Instant::now();
        let mut consumers = Consumer::connect_all(&self.topic, poll.registry())?;
        let mut sink = Countdown { ledger: &self.ledger, records_left: records, last_move: start };
        while sink.records_left > 0 {
            if sink.last_move.elapsed() > plan.timeout {
                let (waited, unfetched) = (plan.timeout, sink.records_left);
                return Err(LoadError::Stalled { waited, unacknowledged: 0, unfetched });
            }
            wait(&mut poll, &mut events, TICK)?;
            for event in &events {
                consumers[event.token().0].on_event(event, &mut buffer, &mut sink)?;
            }
        }
        Ok(Replay { bytes: records * plan.shape.record_bytes as u64, elapsed: start.elapsed() })
    }
}

impl Sink for Countdown<'_> {
    fn end_offset(&self, partition: usize) -> i64 {
        self.ledger.end_offset(partition)
    }

    fn take(
        &mut self,
        partition: usize,
        offsets: Range<i64>,
        batch: Sighting,
        _: Option<Routed>,
    ) -> Result<(), LoadError> {
        if offsets.is_empty() || offsets.end > self.end_offset(partition) {
            return Err(Violation::NeverSent(offsets.end).on(partition));
        }
        self.records_left -= (offsets.end - offsets.start) as u64;
        self.last_move = batch.at;
        Ok(())
    }
}
