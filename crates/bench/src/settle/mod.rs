//! The time that a group takes to settle after one more consumer joins.
//!
//! The consumers read nothing. They send the group requests that Java's consumer sends with its default
//! settings, at the times that it sends them.

mod assigned;
mod classic;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use kafka_protocol::messages::{FindCoordinatorRequest, OffsetFetchRequest};
use millrace_harness::{Client, Topic, text, wait_for};
use serde::Serialize;

use crate::figures::{Figures, Metric};
use crate::rounds::Trial;
use crate::system::Running;

const CONSUMERS: usize = 100;
const PARTITIONS: usize = 1000;
/// The consumers start over Kafka's heartbeat interval, so that their heartbeats are out of step.
const START_TIME: Duration = Duration::from_secs(5);
/// A rebalance puts classic consumers in step. Half of their interval later is the average case.
const REST: Duration = Duration::from_millis(1500);
const PATIENCE: Duration = Duration::from_secs(90);

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Protocol {
    Classic,
    Consumer,
}

/// What a consumer's thread shares with the one that measures.
struct Seat {
    /// Of the topic and of the group.
    topic: Topic,
    number: usize,
    reads: Mutex<Vec<i32>>,
    must_leave: AtomicBool,
}

impl Seat {
    fn read(&self, partitions: Vec<i32>) {
        *self.reads.lock().expect("no holder panics") = partitions;
    }

    /// Returns false at once when it is time to leave.
    fn wait_until(&self, time: Instant) -> bool {
        while !self.must_leave.load(Relaxed) && Instant::now() < time {
            thread::park_timeout(time.saturating_duration_since(Instant::now()));
        }
        !self.must_leave.load(Relaxed)
    }
}

struct Group {
    address: String,
    topic: Topic,
    protocol: Protocol,
    started: usize,
    consumers: Vec<(Arc<Seat>, JoinHandle<Result<()>>)>,
}

pub(crate) fn measure(trial: &Trial, protocol: Protocol, server: &Running) -> Result<Figures> {
    let (address, name) = (server.bootstrap(), format!("settle-{protocol:?}"));
    let mut client = Client::connect(&address);
    let topic = client.create_topic(&name, PARTITIONS as i32, &[]);
    wait_for(|| {
        client.call(3, &FindCoordinatorRequest::default().with_key(text(&name)));
        client.call(5, &OffsetFetchRequest::default().with_group_id(text(&name))).error_code == 0
    });
    let mut group = Group { address, topic, protocol, started: 0, consumers: Vec::new() };
    for _ in 0..CONSUMERS {
        group.add();
        thread::sleep(START_TIME / CONSUMERS as u32);
    }
    let figures = trial.repeat(&server.pids(), 0, || {
        group.await_balance()?;
        thread::sleep(REST);
        let start = Instant::now();
        group.add();
        group.await_balance()?;
        let settled = start.elapsed();
        group.remove(CONSUMERS)?;
        Ok(vec![(Metric::SettleMillis, settled.as_secs_f64() * 1e3)])
    });
    let left = group.remove(0);
    client.delete_topic(&group.topic);
    figures.and_then(|figures| left.map(|()| figures))
}

impl Group {
    fn add(&mut self) {
        self.started += 1;
        let (topic, number, (reads, must_leave)) =
            (self.topic.clone(), self.started, Default::default());
        let seat = Arc::new(Seat { topic, number, reads, must_leave });
        let (own, address, protocol) = (Arc::clone(&seat), self.address.clone(), self.protocol);
        let thread = thread::spawn(move || match protocol {
            Protocol::Classic => classic::consume(Client::try_connect(&address)?, &own),
            Protocol::Consumer => assigned::consume(Client::try_connect(&address)?, &own),
        });
        self.consumers.push((seat, thread));
    }

    /// Has all but the first `kept` consumers leave.
    fn remove(&mut self, kept: usize) -> Result<()> {
        for (seat, thread) in &self.consumers[kept..] {
            seat.must_leave.store(true, Relaxed);
            thread.thread().unpark();
        }
        let mut threads = self.consumers.drain(kept..);
        threads.try_for_each(|it| it.1.join().map_err(|_| anyhow!("a consumer panicked"))?)
    }

    /// Waits until each partition has one reader, and each consumer its share.
    fn await_balance(&self) -> Result<()> {
        let (deadline, share) = (Instant::now() + PATIENCE, PARTITIONS / self.consumers.len());
        loop {
            let reads = self
                .consumers
                .iter()
                .map(|it| it.0.reads.lock().expect("no holder panics").clone());
            let reads: Vec<_> = reads.collect();
            let mut all = reads.concat();
            all.sort_unstable();
            if all.into_iter().eq(0..PARTITIONS as i32)
                && reads.iter().all(|own| (share..=share + 1).contains(&own.len()))
            {
                return Ok(());
            }
            ensure!(!self.consumers.iter().any(|it| it.1.is_finished()), "a consumer was refused");
            ensure!(Instant::now() < deadline, "the group does not settle");
            thread::sleep(Duration::from_millis(5));
        }
    }
}
