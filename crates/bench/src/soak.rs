//! Full load for a long time, under which a healthy cluster must elect nobody and change no ISR.

use std::ops::ControlFlow;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kafka_protocol::messages::MetadataRequest;
use millrace_harness::Cluster;
use millrace_load::{Limits, Load, Plan, Workload};

use crate::system::{binary, borrowed};
use crate::{Options, machine};

const NODES: usize = 3;
const WORKLOADS: [Workload; 4] =
    [Workload::Typical, Workload::Small, Workload::Bulk, Workload::Wide];
/// A turn also ends at `--round-bytes`, and its topic is deleted. That bounds the disk.
const TURN: Duration = Duration::from_secs(10);

/// Only the time under load counts, not that between turns.
pub(crate) fn run(options: &Options, time: Duration) -> Result<()> {
    machine::prepare(options.round_bytes)?;
    let interrupted = millrace_load::catch_first_interrupt()?;
    let cluster = Cluster::start(binary(options)?, NODES, &borrowed(&options.set));
    let founding = cluster.upheavals();
    let (mut loaded, mut records, mut bytes) = (Duration::ZERO, 0, 0);
    for workload in WORKLOADS.into_iter().cycle() {
        let Some(left) = time.checked_sub(loaded).filter(|left| !left.is_zero()) else { break };
        let turn = || {
            let mut load = Load::prepare(&Plan::new(cluster.bootstrap(), workload.shape()))?;
            let limits = Limits { bytes: options.round_bytes, time: left.min(TURN) };
            let report = load.round(limits, |_| match interrupted.load(Relaxed) {
                true => ControlFlow::Break(()),
                false => ControlFlow::Continue(()),
            })?;
            check_partitions(&cluster)?;
            load.finish()?;
            anyhow::Ok(report)
        };
        let report = turn();
        ensure!(!interrupted.load(Relaxed), "interrupted");
        // The logs say more about a failed turn than its error does.
        check_logs(&cluster, &founding)?;
        let report = report.with_context(|| format!("{workload:?} failed after {loaded:.0?}"))?;
        loaded += Duration::from_secs_f64(report.seconds);
        (records, bytes) = (records + report.records, bytes + report.bytes);
        eprintln!(
            "[{:3} s] {workload:?}: {:.0} records/s, {:.0} MB/s, slowest acknowledgement {:.0} ms",
            loaded.as_secs(),
            report.records_per_second,
            report.megabytes_per_second,
            report.acknowledged.max_ms
        );
    }
    println!(
        "{}. Three nodes took {records} records, {} MB, in {loaded:.0?} of full load, \
         with no election and no ISR change.",
        machine::describe()?,
        bytes / 1_000_000
    );
    Ok(())
}

fn check_partitions(cluster: &Cluster) -> Result<()> {
    let topics =
        cluster.client().try_call(12, &MetadataRequest::default().with_topics(None))?.topics;
    for partition in topics.iter().flat_map(|topic| &topic.partitions) {
        let is_as_created = partition.leader_epoch == 0 && partition.isr_nodes.len() == NODES;
        ensure!(is_as_created, "a partition changed its leader or its ISR: {partition:?}");
    }
    Ok(())
}

/// Only the logs show an election in the quorum, and an ISR that has shrunk and grown again.
fn check_logs(cluster: &Cluster, before: &[Vec<String>]) -> Result<()> {
    let mut news = String::new();
    for (id, (now, before)) in cluster.ids().zip(cluster.upheavals().iter().zip(before)) {
        news.extend(now.iter().skip(before.len()).map(|line| format!("\nnode {id}: {line}")));
    }
    ensure!(news.is_empty(), "the cluster did not stay calm:{news}");
    Ok(())
}
