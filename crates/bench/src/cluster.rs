//! What only a cluster needs: its warm-up, its start and its failover.

use std::time::{Duration, Instant};

use anyhow::Result;
use millrace_load::{Limits, Load, Plan, Shape, Topic, Workload};
use serde::Serialize;

use crate::figures::{Figures, Metric};
use crate::rounds::Trial;
use crate::system::{Running, System};

/// The warm-up changes its workload this often.
const TURN: Duration = Duration::from_secs(5);
/// Each node leads two, and follows the rest.
const FAILOVER_PARTITIONS: usize = 6;

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Fault {
    /// `kill -9`.
    Kill,
    /// SIGSTOP.
    Freeze,
}

/// JVMs that share their cores with each other's compilers run at half speed for over a minute.
pub(crate) fn warm_up(trial: &Trial, server: &Running) -> Result<()> {
    if trial.system != System::Kafka || trial.options.nodes == 1 {
        return Ok(());
    }
    let end = Instant::now() + trial.options.cluster_warm_up;
    for workload in [Workload::Small, Workload::Typical].into_iter().cycle() {
        let time = end.saturating_duration_since(Instant::now()).min(TURN);
        if time.is_zero() || trial.carry_on().is_break() {
            break;
        }
        let mut load = Load::prepare(&Plan::new(server.bootstrap(), workload.shape()))?;
        load.round(Limits { time, ..trial.limits() }, |_| trial.carry_on())?;
        load.finish()?;
        eprint!(".");
    }
    Ok(())
}

/// From starting all processes of a new cluster until each names all in a Metadata answer. The
/// start of `server` was the round to discard.
pub(crate) fn time_start(trial: &Trial, server: &mut Running) -> Result<Figures> {
    trial.count(&server.pids(), || {
        server.brokers().into_iter().for_each(|broker| broker.kill());
        *server = Running::prepare(trial.system, trial.options)?;
        let start = Instant::now();
        server.start_all();
        Ok(vec![(Metric::StartMillis, start.elapsed().as_secs_f64() * 1e3)])
    })
}

/// Each round strikes the next node, so three rounds are likely to meet the controller too. Timeouts
/// decide the figure and compilers do not, so no round is discarded.
pub(crate) fn time_failover(trial: &Trial, fault: Fault, server: &mut Running) -> Result<Figures> {
    let shape = Shape { partitions: FAILOVER_PARTITIONS, ..Workload::Latency.shape() };
    let plan = Plan::new(server.bootstrap(), shape);
    let mut next = 0;
    trial.count(&server.pids(), || {
        let mut topic = Topic::create(&plan)?;
        let victim = server.brokers().remove(next % trial.options.nodes);
        next += 1;
        let stall = topic.longest_stall(|| match fault {
            Fault::Kill => victim.kill(),
            Fault::Freeze => victim.freeze(),
        });
        if let Fault::Freeze = fault {
            victim.thaw();
        }
        server.start_all();
        let stall = stall?;
        topic.delete()?;
        Ok(vec![(Metric::StallMillis, stall.as_secs_f64() * 1e3)])
    })
}
