//! Producers that each commit one small transaction after another, in the second protocol.

use std::ops::DerefMut;
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::FindCoordinatorRequest;
use millrace_harness::{Client, Cluster, PATIENCE, Server, Topic, Transactor, text, wait_for_some};

use crate::figures::{Figures, Metric};
use crate::machine::Watched;
use crate::rounds::Trial;
use crate::system::Running;

const PARTITIONS: i32 = 10;
const RECORD_BYTES: usize = 100;

pub(crate) fn measure(trial: &Trial, count: usize, server: &Running) -> Result<Figures> {
    let name = format!("transactions-{count}");
    let (topic, leaders) = match server {
        Running::Kafka(cluster) => stage(cluster, &name),
        Running::Millrace(cluster) => stage(cluster, &name),
        Running::Limit(..) => bail!("the least-work server has no transactions"),
    };
    let start = |n: usize| {
        let partition = n % leaders.len();
        Producer::start(&format!("{name}-{n}"), &leaders[partition], partition as i32)
    };
    let mut producers = (0..count).map(start).collect::<Result<Vec<_>>>()?;
    let (watched, mut total) = (Watched::new(&server.pids())?, 0);
    let figures = trial.repeat(&server.pids(), 2, || {
        let (before, start) = (watched.begin_round()?, Instant::now());
        let committed = thread::scope(|scope| {
            let (topic, end) = (&topic, start + trial.limits().time);
            let running = producers.iter_mut().map(|it| scope.spawn(move || it.run(topic, end)));
            let running: Vec<_> = running.collect();
            running
                .into_iter()
                .map(|it| it.join().ok().context("a producer failed")?)
                .sum::<Result<u64>>()
        })?;
        total += committed;
        let rate =
            (Metric::TransactionsPerSecond, committed as f64 / start.elapsed().as_secs_f64());
        Ok([vec![rate], watched.end_round(before, committed)?].concat())
    })?;
    let read = |(partition, leader): (i32, &String)| {
        Client::connect(leader).read_committed(&topic, partition).len() as u64
    };
    let read: u64 = (0..).zip(&leaders).map(read).sum();
    ensure!(read == total, "{read} of {total} committed records came back");
    Client::connect(&leaders[0]).delete_topic(&topic);
    Ok(figures)
}

/// A new topic, and the address of each partition's leader.
fn stage<N: DerefMut<Target = Server>>(cluster: &Cluster<N>, name: &str) -> (Topic, Vec<String>) {
    let topic = cluster.create_topic(name, PARTITIONS, &[]);
    let leaders = (0..PARTITIONS).map(|index| cluster[cluster.leader(&topic, index)].bootstrap());
    (topic.clone(), leaders.collect())
}

struct Producer {
    own: Transactor,
    coordinator: Client,
    leader: Client,
    partition: i32,
}

impl Producer {
    fn start(id: &str, leader: &str, partition: i32) -> Result<Self> {
        let (mut own, mut leader) = (Transactor::new(id), Client::connect(leader));
        let find = FindCoordinatorRequest::default().with_key_type(1).with_key(text(id));
        let found = wait_for_some(|| Some(leader.call(3, &find)).filter(|it| it.error_code == 0));
        let mut coordinator = Client::connect(&format!("{}:{}", found.host, found.port));
        let request = own.init();
        insist(|| {
            let given = coordinator.call(5, &request);
            (own.producer, own.epoch) = (given.producer_id.0, given.producer_epoch);
            given.error_code
        })?;
        Ok(Self { own, coordinator, leader, partition })
    }

    /// Returns how many transactions it has committed.
    fn run(&mut self, topic: &Topic, end: Instant) -> Result<u64> {
        let (value, mut committed) = ("x".repeat(RECORD_BYTES), 0);
        while Instant::now() < end {
            let (write, commit) =
                (self.own.produce(topic, self.partition, 0, &value), self.own.end(true));
            insist(|| self.leader.call(12, &write).responses[0].partition_responses[0].error_code)?;
            insist(|| {
                let next = self.coordinator.call(5, &commit);
                (self.own.producer, self.own.epoch) = (next.producer_id.0, next.producer_epoch);
                next.error_code
            })?;
            committed += 1;
        }
        Ok(committed)
    }
}

/// Repeats a request while its error passes. Unlike a stock client, it does not back off.
fn insist(mut ask: impl FnMut() -> i16) -> Result<()> {
    let start = Instant::now();
    while let Some(error) = ResponseError::try_from_code(ask()) {
        let passes = error.is_retriable() || error == ResponseError::ConcurrentTransactions;
        ensure!(passes && start.elapsed() < PATIENCE, "a transaction failed: {error}");
    }
    Ok(())
}
