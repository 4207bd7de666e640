//! Greedy clients under quotas, beside a neighbour without one.
//!
//! The greedy ones ignore `throttle_time_ms`, so only the node's muting holds them back. The
//! neighbour runs alone both before and after them, so that a drift of the machine cancels out.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use millrace_harness::requests::{self, alter_quota};
use millrace_harness::{Client, Node, Topic, batch_of};

use crate::system::{binary, borrowed};
use crate::{Options, machine};

const QUOTA: f64 = 2e6;
const CONNECTIONS: usize = 4;
const BATCH_BYTES: usize = 16_000;
const TOLERANCE: f64 = 0.1;

/// A request, which gives the bytes that it moved.
type Step = fn(&mut Client, &Topic) -> usize;

pub(crate) fn run(options: &Options, time: Duration) -> Result<()> {
    let node = Node::start(binary(options)?, &borrowed(&options.set));
    let mut neighbour = node.client();
    let (shared, own) =
        (neighbour.create_topic("greedy", 1, &[]), neighbour.create_topic("neighbour", 1, &[]));
    (0..100).for_each(|_| _ = write(&mut neighbour, &shared));
    let limits = [("producer_byte_rate", Some(QUOTA)), ("consumer_byte_rate", Some(QUOTA))];
    let set = neighbour.call(1, &alter_quota(&[("client-id", Some("greedy"))], &limits));
    ensure!(set.entries[0].error_code == 0, "the quota was refused: {set:?}");

    let mut waits = latencies(&mut neighbour, &own, time / 2);
    let (mut beside, written, read) = thread::scope(|scope| {
        let start = |step: Step| {
            let clients = (0..CONNECTIONS).map(|_| node.client().named("greedy"));
            let shared = &shared;
            let threads = clients.map(|it| scope.spawn(move || repeat(it, shared, step, time)));
            threads.collect::<Vec<_>>()
        };
        let (writers, readers) = (start(write), start(read));
        let beside = latencies(&mut neighbour, &own, time);
        let share = |threads: Vec<thread::ScopedJoinHandle<'_, usize>>| {
            let moved =
                threads.into_iter().map(|it| it.join().map_err(|_| anyhow!("a client failed")));
            anyhow::Ok(moved.sum::<Result<usize>>()? as f64 / time.as_secs_f64() / QUOTA)
        };
        anyhow::Ok((beside, share(writers)?, share(readers)?))
    })?;
    waits.extend(latencies(&mut neighbour, &own, time / 2));

    let ([alone, alone_p99], [beside, beside_p99]) = (summary(&mut waits), summary(&mut beside));
    println!(
        "{}. Over {time:.0?}, {CONNECTIONS} producers got {:.1} % of their quota of {QUOTA} bytes a \
         second, and {CONNECTIONS} consumers {:.1} %. A neighbour's write took {alone:.3} ms alone \
         (p99 {alone_p99:.3}) and {beside:.3} ms beside them (p99 {beside_p99:.3}).",
        machine::describe()?,
        100.0 * written,
        100.0 * read,
    );
    ensure!([written, read].iter().all(|it| (it - 1.0).abs() <= TOLERANCE), "a quota was missed");
    ensure!(beside <= alone * (1.0 + TOLERANCE), "the neighbour was slowed");
    Ok(())
}

fn repeat(mut client: Client, topic: &Topic, step: Step, time: Duration) -> usize {
    let (end, mut moved) = (Instant::now() + time, 0);
    loop {
        let bytes = step(&mut client, topic);
        if Instant::now() > end {
            return moved;
        }
        moved += bytes;
    }
}

fn write(client: &mut Client, topic: &Topic) -> usize {
    let response = client.call(9, &requests::produce(topic, 0, batch_of(&[[0; BATCH_BYTES]])));
    if response.responses[0].partition_responses[0].error_code == 0 { BATCH_BYTES } else { 0 }
}

fn read(client: &mut Client, topic: &Topic) -> usize {
    let response = client.call(12, &requests::fetch(topic, 0, 0));
    response.responses[0].partitions[0].records.as_ref().map_or(0, |records| records.len())
}

/// Of small writes, one after another.
fn latencies(client: &mut Client, topic: &Topic, time: Duration) -> Vec<Duration> {
    let (request, end) =
        (requests::produce(topic, 0, batch_of(&[[0; 100]])), Instant::now() + time);
    let mut waits = Vec::new();
    while waits.is_empty() || Instant::now() < end {
        let start = Instant::now();
        client.call(9, &request);
        waits.push(start.elapsed());
    }
    waits
}

/// The median and the 99th percentile, in milliseconds.
fn summary(waits: &mut [Duration]) -> [f64; 2] {
    waits.sort_unstable();
    [50, 99].map(|percent| waits[waits.len() * percent / 100].as_secs_f64() * 1e3)
}
