//! What a range topic costs: the same load on an ordinary topic and through an inlet, in turns.
//!
//! Kafka has no inlets, so its figure is that of an ordinary topic.

use anyhow::Result;
use millrace_load::{Load, Plan, Report, Shape};

use crate::figures::{Figures, Metric};
use crate::rounds::Trial;
use crate::system::{Running, System};

pub(crate) fn measure(trial: &Trial, shape: &Shape, server: &Running) -> Result<Figures> {
    let round = |topic_config| -> Result<Report> {
        let plan = Plan { topic_config, ..Plan::new(server.bootstrap(), shape.clone()) };
        let mut load = Load::prepare(&plan)?;
        let report = load.round(trial.limits(), |_| trial.carry_on())?;
        load.finish()?;
        Ok(report)
    };
    let is_timed = shape.bytes_per_second.is_some();
    let figure = |report: Report| match is_timed {
        true => (Metric::P50Millis, report.consumed.p50_ms),
        false => (Metric::MegabytesPerSecond, report.megabytes_per_second),
    };
    trial.repeat(&server.pids(), 1, || {
        let ordinary = figure(round(Vec::new())?);
        if trial.system != System::Millrace {
            return Ok(vec![ordinary]);
        }
        let routed = figure(round(vec![("partitioning".into(), "range".into())])?);
        let cost = match is_timed {
            true => (Metric::AddedP50Millis, (routed.1 - ordinary.1).max(0.0)),
            false => (Metric::PercentOfOrdinary, routed.1 / ordinary.1 * 100.0),
        };
        Ok(vec![routed, cost])
    })
}
