//! The method: warm up, discard, then repeat and sum up.

use std::ops::ControlFlow;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use kafka_protocol::messages::MetadataRequest;
use millrace_harness::Process;
use millrace_load::{Limits, Load, Plan};

use crate::figures::{Figures, Metric, Rounded, Sample, summarize};
use crate::machine::Watched;
use crate::suite::Job;
use crate::system::{Running, System};
use crate::{Options, catch_up, cluster, inlet, reshaped, secured, settle, stock, transactions};

/// A round that beats the best so far by less than this has not improved on it.
const IMPROVEMENT: f64 = 1.03;
/// A JVM that compiles for more than this share of a round is still warming up.
const COMPILING_SHARE: f64 = 0.1;
/// From this many partitions on, a topic takes longer to create and warm than a round lasts.
const MANY_PARTITIONS: usize = 1000;
const PRIMING_TIME: Duration = Duration::from_millis(50);
const IDLE_TIME: Duration = Duration::from_millis(300);

/// One case on one system.
pub(crate) struct Trial<'a> {
    pub(crate) options: &'a Options,
    pub(crate) interrupted: &'a AtomicBool,
    pub(crate) system: System,
    /// The server has not yet run this row, so a JVM has code to compile.
    pub(crate) is_new_work: bool,
}

impl Trial<'_> {
    pub(crate) fn measure(&self, job: &Job, server: &mut Running) -> Result<Figures> {
        match job {
            Job::Start if self.options.nodes > 1 => cluster::time_start(self, server),
            Job::Failover(fault) => cluster::time_failover(self, *fault, server),
            Job::Start => self.repeat(&server.pids(), 0, || time_start(server)),
            Job::Idle => {
                let watched = Watched::new(&server.pids())?;
                self.repeat(&server.pids(), 0, || {
                    thread::sleep(IDLE_TIME);
                    Ok(vec![(Metric::ResidentMegabytes, watched.resident_megabytes()?)])
                })
            }
            Job::Load(shape, syncing) => {
                let topic_config = syncing.topic_config(self.system);
                self.load(
                    &Plan { topic_config, ..Plan::new(server.bootstrap(), shape.clone()) },
                    server,
                )
            }
            Job::Tls(shape) => secured::over_tls(self, shape),
            Job::Acls(shape, count) => secured::under_acls(self, shape, *count),
            Job::Inlet(shape) => inlet::measure(self, shape, server),
            Job::Migration(shape) => crate::migration::measure(self, shape, server),
            Job::Reshaped(past) => reshaped::measure(self, *past, server),
            Job::LargeSplit => reshaped::time_large_split(self, server),
            Job::CatchUp { consumers } => catch_up::measure(self, *consumers, server),
            Job::Settle(protocol) => settle::measure(self, *protocol, server),
            Job::Transactions { producers } => transactions::measure(self, *producers, server),
            Job::Stock(tool) => stock::measure(self, *tool, server),
        }
    }

    /// Discards a round, and on Kafka more, until `patience` in a row bring no improvement and its
    /// compilers rest. Then runs those that count. Each round's first value goes to standard error.
    pub(crate) fn repeat(
        &self,
        pids: &[u32],
        patience: u32,
        mut round: impl FnMut() -> Result<Sample>,
    ) -> Result<Figures> {
        let patience = if self.system == System::Kafka { patience } else { 0 };
        let (mut warming, watched) = (Warming::new(patience), Watched::new(pids)?);
        for _ in 0..self.options.warm_up {
            let (start, compiled) = (Instant::now(), watched.compiling_time());
            let has_levelled = warming.is_over_after(self.show(round()?)?[0]);
            let compiling = watched.compiling_time().saturating_sub(compiled);
            if patience == 0 || has_levelled && compiling < start.elapsed().mul_f64(COMPILING_SHARE)
            {
                break;
            }
        }
        self.count(pids, round)
    }

    /// Runs the rounds that count.
    pub(crate) fn count(
        &self,
        pids: &[u32],
        mut round: impl FnMut() -> Result<Sample>,
    ) -> Result<Figures> {
        eprint!(" |");
        let pid = pids.iter().map(u32::to_string).collect::<Vec<_>>().join(",");
        let companion = self.options.during.as_ref().map(|command| {
            let script = format!("exec {command} >&2");
            Process::spawn(Command::new("sh").args(["-c", &script]).env("PID", pid))
        });
        let samples =
            (0..self.options.rounds).map(|_| self.show(round()?)).collect::<Result<Vec<_>>>()?;
        eprint!(" {}", samples[0][0].0);
        if let Some(mut companion) = companion {
            companion.terminate();
        }
        Ok(summarize(samples))
    }

    fn show(&self, sample: Sample) -> Result<Sample> {
        ensure!(self.carry_on().is_continue(), "interrupted");
        eprint!(" {}", Rounded(sample[0].1));
        Ok(sample)
    }

    pub(crate) fn carry_on(&self) -> ControlFlow<()> {
        if self.interrupted.load(Relaxed) {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    }

    pub(crate) fn limits(&self) -> Limits {
        let replicas = if self.system == System::Limit { 1 } else { self.options.nodes as u64 };
        Limits { bytes: self.options.round_bytes / replicas, time: self.options.round_time }
    }

    fn prepare(&self, plan: &Plan) -> Result<Load> {
        let mut load = Load::prepare(plan)?;
        if self.options.nodes > 1 {
            // Kafka's followers take up to a second to start on a new topic. No round should hold that.
            load.round(Limits { time: PRIMING_TIME, ..self.limits() }, |_| self.carry_on())?;
        }
        Ok(load)
    }

    pub(crate) fn load(&self, plan: &Plan, server: &Running) -> Result<Figures> {
        let shape = &plan.shape;
        let (watched, limits) = (Watched::new(&server.pids())?, self.limits());
        // Replacing the topic bounds the disk, and lets Kafka's page cache use the same memory
        // again, which on a virtual machine is much faster than using it for the first time.
        let kept_bytes =
            if shape.partitions < MANY_PARTITIONS { limits.bytes / 2 } else { limits.bytes * 4 };
        let (mut current, mut stored) = (None::<Load>, 0);
        let figures = self.repeat(&server.pids(), if self.is_new_work { 2 } else { 1 }, || {
            if let Some(full) = current.take_if(|_| stored >= kept_bytes) {
                full.finish()?;
                stored = 0;
            }
            let load = match &mut current {
                Some(load) => load,
                None => current.insert(self.prepare(plan)?),
            };
            let before = watched.begin_round()?;
            let report = load.round(limits, |_| self.carry_on())?;
            stored += report.bytes;
            if shape.bytes_per_second.is_some() {
                let consumed = report.consumed;
                return Ok(vec![
                    (Metric::P50Millis, consumed.p50_ms),
                    (Metric::P99Millis, consumed.p99_ms),
                ]);
            }
            let rate = match report.shape.batch_bytes > report.shape.record_bytes {
                true => (Metric::MegabytesPerSecond, report.megabytes_per_second),
                false => (Metric::ThousandRecordsPerSecond, report.records_per_second / 1e3),
            };
            Ok([vec![rate], watched.end_round(before, report.records)?].concat())
        })?;
        current.map(Load::finish).transpose()?;
        Ok(figures)
    }
}

/// From starting the process, on a directory that has been formatted, to its first Metadata answer.
fn time_start(server: &mut Running) -> Result<Sample> {
    let broker = server.brokers().pop().context("this server cannot restart")?;
    broker.stop();
    let start = Instant::now();
    broker.restart();
    let answer = broker.client().try_call(1, &MetadataRequest::default())?;
    ensure!(!answer.brokers.is_empty(), "the first answer names no broker");
    Ok(vec![(Metric::StartMillis, start.elapsed().as_secs_f64() * 1e3)])
}

struct Warming {
    patience: u32,
    best: Option<f64>,
    rounds_since_best: u32,
}

impl Warming {
    fn new(patience: u32) -> Self {
        Self { patience, best: None, rounds_since_best: 0 }
    }

    fn is_over_after(&mut self, (metric, value): (Metric, f64)) -> bool {
        if self.best.is_none_or(|best| metric.advantage(value, best) > IMPROVEMENT) {
            (self.best, self.rounds_since_best) = (Some(value), 0);
        } else {
            self.rounds_since_best += 1;
        }
        self.rounds_since_best >= self.patience
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn discarded(patience: u32, metric: Metric, values: &[f64]) -> Option<usize> {
        let mut warming = Warming::new(patience);
        values.iter().position(|&value| warming.is_over_after((metric, value))).map(|last| last + 1)
    }

    #[test]
    fn warming_up_outlasts_a_dip_and_ends_on_a_plateau() {
        let rates = [10.0, 20.0, 19.0, 30.0, 30.5, 29.0, 50.0];
        assert_eq!(discarded(2, Metric::MegabytesPerSecond, &rates), Some(6));
        assert_eq!(discarded(1, Metric::P50Millis, &[9.0, 4.0, 2.0, 2.0]), Some(4));
    }
}
