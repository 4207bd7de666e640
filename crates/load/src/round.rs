//! The event loop of one round: when to send, and when to stop.

use std::io::{self, ErrorKind};
use std::ops::ControlFlow;
use std::time::{Duration, Instant, SystemTime};

use millrace_wire::Timestamp;
use mio::event::Event;
use mio::{Events, Poll};
use rustix::time::{ClockId, clock_gettime};

use crate::ledger::Tally;
use crate::link::READ_BYTES;
use crate::{Limits, Load, LoadError, Progress, Report, Shape};

pub(crate) const TICK: Duration = Duration::from_millis(50);
pub(crate) const MAX_EVENTS: usize = 1024;

pub(crate) struct Round<'a> {
    load: &'a mut Load,
    shape: Shape,
    limits: Limits,
    start: Instant,
    start_since_epoch: Duration,
    stopped: bool,
    /// A producer with room had to wait for the consumers, and no event of its own will wake it.
    held_back: bool,
    /// At a fixed rate, the producer that sends next.
    turn: usize,
}

impl<'a> Round<'a> {
    pub(crate) fn new(load: &'a mut Load, limits: Limits) -> Self {
        load.ledger.tally = Tally::new();
        Self {
            shape: load.topic.plan.shape.clone(),
            load,
            limits,
            start: Instant::now(),
            start_since_epoch: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
            stopped: false,
            held_back: true,
            turn: 0,
        }
    }

    pub(crate) fn run(
        mut self,
        mut watch: impl FnMut(Progress) -> ControlFlow<()>,
    ) -> Result<Report, LoadError> {
        let cpu_at_start = thread_cpu_seconds();
        let mut buffer = vec![0; READ_BYTES];
        let mut events = Events::with_capacity(MAX_EVENTS);
        let (mut last_tick, mut last_move, mut moves) = (self.start, self.start, 0);
        loop {
            let timeout = match self.shape.bytes_per_second {
                Some(rate) => self.send_what_is_due(rate)?.min(TICK),
                None => self.resume().map(|()| TICK)?,
            };
            let Tally { sent, acknowledged, settled, .. } = self.load.ledger.tally;
            if self.stopped && settled == sent {
                return Ok(self.report(thread_cpu_seconds() - cpu_at_start));
            }
            wait(&mut self.load.poll, &mut events, timeout)?;
            events.iter().try_for_each(|event| self.on_event(event, &mut buffer))?;

            let now = Instant::now();
            if now - last_tick >= TICK {
                last_tick = now;
                self.stopped |= watch(self.progress()).is_break();
                if acknowledged + settled > moves || settled == sent {
                    (last_move, moves) = (now, acknowledged + settled);
                } else if now - last_move > self.load.topic.plan.timeout {
                    return Err(self.stalled());
                }
            }
        }
    }

    fn on_event(&mut self, event: &Event, buffer: &mut [u8]) -> Result<(), LoadError> {
        let Load { consumers, producers, ledger, .. } = self.load;
        let Some(index) = event.token().0.checked_sub(consumers.len()) else {
            return consumers[event.token().0].on_event(event, buffer, ledger);
        };
        let Some(producer) = producers.get_mut(index) else { return Ok(()) }; // The alarm.
        producer.on_event(event, buffer, ledger)?;
        if self.shape.bytes_per_second.is_none() {
            self.fill(index);
        }
        Ok(self.flush(index)?)
    }

    fn resume(&mut self) -> io::Result<()> {
        if self.held_back && !self.consumers_lag() {
            self.held_back = false;
            for index in 0..self.load.producers.len() {
                self.fill(index);
                self.flush(index)?;
            }
        }
        Ok(())
    }

    fn fill(&mut self, index: usize) {
        let now = Instant::now();
        self.stopped |= now - self.start >= self.limits.time;
        self.held_back |= self.consumers_lag();
        while !self.stopped && !self.held_back && self.load.producers[index].has_room() {
            self.send(index, now);
        }
    }

    /// Sends each request when it is due, or as soon after as its producer has room. The schedule
    /// never slips, so a stall shows in the latency of all that fell due during it. Returns how long
    /// the next poll may wait.
    fn send_what_is_due(&mut self, rate: u64) -> io::Result<Duration> {
        loop {
            let now = Instant::now();
            let due = Duration::from_secs_f64(
                self.bytes(self.load.ledger.tally.sent) as f64 / rate as f64,
            );
            // A cluster that cannot keep up gets as long again to take what is overdue.
            self.stopped |= due >= self.limits.time || (now - self.start) / 2 >= self.limits.time;
            if self.stopped || self.consumers_lag() || !self.load.producers[self.turn].has_room() {
                return Ok(TICK);
            }
            let due = self.start + due;
            if due > now {
                return self.load.alarm.set(due - now);
            }
            self.send(self.turn, due);
            self.flush(self.turn)?;
            self.turn = (self.turn + 1) % self.load.producers.len();
        }
    }

    fn send(&mut self, index: usize, due: Instant) {
        let time = Timestamp((self.start_since_epoch + (due - self.start)).as_millis() as i64);
        let Load { producers, payload, ledger, .. } = self.load;
        producers[index].send(payload, ledger, due, time);
        self.stopped |= self.bytes(self.load.ledger.tally.sent) >= self.limits.bytes;
    }

    fn flush(&mut self, index: usize) -> io::Result<()> {
        self.load.producers[index].link.flush(&self.load.payload.bytes)
    }

    fn consumers_lag(&self) -> bool {
        let tally = &self.load.ledger.tally;
        self.bytes(tally.acknowledged - tally.settled) > self.shape.max_lag_bytes
    }

    fn records(&self, batches: u64) -> u64 {
        batches * self.shape.records_per_batch() as u64
    }

    fn bytes(&self, batches: u64) -> u64 {
        batches * self.shape.values_per_batch()
    }

    fn progress(&self) -> Progress {
        let settled = self.load.ledger.tally.settled;
        let elapsed = self.start.elapsed();
        Progress { records: self.records(settled), bytes: self.bytes(settled), elapsed }
    }

    fn stalled(&self) -> LoadError {
        let tally = &self.load.ledger.tally;
        LoadError::Stalled {
            waited: self.load.topic.plan.timeout,
            unacknowledged: self.records(tally.sent - tally.acknowledged),
            unfetched: self.records(tally.acknowledged - tally.settled),
        }
    }

    fn report(self, generator_cpu_seconds: f64) -> Report {
        let Progress { records, bytes, elapsed } = self.progress();
        let (seconds, tally) = (elapsed.as_secs_f64(), &self.load.ledger.tally);
        Report {
            records,
            bytes,
            seconds,
            records_per_second: records as f64 / seconds,
            megabytes_per_second: bytes as f64 / 1e6 / seconds,
            wire_ratio: self.load.payload.mean_batch_bytes() / self.bytes(1) as f64,
            acknowledged: tally.until_acknowledged.summary(),
            consumed: tally.until_consumed.summary(),
            generator_cpu_seconds,
            shape: self.shape,
        }
    }
}

/// Polls once. A signal only ends the wait early.
pub(crate) fn wait(poll: &mut Poll, events: &mut Events, timeout: Duration) -> io::Result<()> {
    match poll.poll(events, Some(timeout)) {
        Err(error) if error.kind() == ErrorKind::Interrupted => Ok(()),
        outcome => outcome,
    }
}

fn thread_cpu_seconds() -> f64 {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}
