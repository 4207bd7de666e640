//! Transactions per second.

use anyhow::Result;
use millrace_load::{Plan, Shape, TransactionLoad, Workload};

use crate::figures::{Figures, Metric};
use crate::machine::Watched;
use crate::rounds::Trial;
use crate::system::Running;

/// Each transaction has a record of 1 kB in each of two partitions, out of ten.
pub(crate) fn measure(trial: &Trial, producers: usize, server: &Running) -> Result<Figures> {
    let shape = Shape {
        connections: producers,
        partitions: 10,
        batches_per_request: 2,
        record_bytes: 1000,
        ..Workload::Small.shape()
    };
    let mut load = TransactionLoad::prepare(&Plan::new(server.bootstrap(), shape))?;
    let watched = Watched::new(&server.pids())?;
    let figures = trial.repeat(&server.pids(), 2, || {
        let before = watched.begin_round()?;
        let report = load.round(trial.limits().time, || trial.carry_on())?;
        let rate = report.transactions as f64 / report.elapsed.as_secs_f64();
        let costs = watched.end_round(before, report.records)?;
        Ok([vec![(Metric::TransactionsPerSecond, rate)], costs].concat())
    })?;
    load.finish()?;
    Ok(figures)
}
