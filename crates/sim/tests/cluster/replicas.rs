//! Reads each replica from a copy of its node's disk.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use millrace_budget::Budget;
use millrace_log::{Aborts, Clock, FullPolicy, Isolation, Limits, Log, Options, Read};
use millrace_sim::SimDisk;
use millrace_wire::{Batch, NodeId, Offset, PartitionId, Timestamp};

use crate::clients::subject::Subject;
use crate::cluster::Cluster;
use crate::machine::CLAIMED_DISK_BYTES;

const MEMORY_BYTES: usize = 64 << 20;

/// Adds what each replica holds to the histories. The `damaged` node's may be unreadable.
pub fn inspect(
    cluster: &Cluster,
    subjects: &[Arc<Subject>],
    damaged: Option<NodeId>,
) -> Result<()> {
    let image = cluster.images().next().context("no node serves")?;
    for (&node, machine) in &cluster.machines {
        let held = subjects.iter().filter(|subject| {
            image.partition(subject.id).is_some_and(|it| it.replicas.contains(&node))
        });
        let files = machine.disk.files().into_keys().collect::<Vec<_>>();
        for (id, _) in image.partitions().filter(|(_, it)| !it.replicas.contains(&node)) {
            let start = format!("{}/{}-", id.topic, id.index);
            let left = files.iter().find(|file| file.to_string_lossy().contains(&start));
            ensure!(left.is_none(), "node {node} has kept {left:?} of a replica that has moved");
        }
        let outcome = millrace_sim::run(read(node, machine.disk.now().kill(0), held));
        if damaged != Some(node) {
            outcome.with_context(|| format!("node {node}"))?;
        }
    }
    Ok(())
}

/// The replica on `node` must have all that is acknowledged, even if its power fails now.
pub fn check_complete(cluster: &Cluster, subject: &Subject, node: NodeId) -> Result<()> {
    let log = millrace_sim::run(open(cluster.machines[&node].disk.now().power_cut(0)))?;
    let extent = log.extent(subject.id).with_context(|| format!("node {node} has no replica"))?;
    ensure!(extent.damage.is_none(), "node {node} is damaged: {:?}", extent.damage);
    let (end, last) = (extent.end, subject.history.lock().last_acknowledged());
    ensure!(last < Some(end.0), "node {node} may be elected, and lacks offset {end}");
    Ok(())
}

/// Whatever `disk` holds must be readable without the help of a peer.
pub fn check_sound(disk: SimDisk) -> Result<()> {
    millrace_sim::run(async {
        let log = open(disk).await?;
        for id in log.partitions() {
            read_all(&log, id).await?;
        }
        Ok(())
    })
}

/// Without markers and what they abort.
async fn read_all(log: &Log, id: PartitionId) -> Result<Vec<Batch>> {
    let (mut from, mut batches) = (log.extent(id).context("it is gone")?.start, Vec::new());
    loop {
        let read = Read { from, up_to: Offset(i64::MAX), max_bytes: 1 << 20, at_least_one: true };
        let (more, aborted) = log.read_isolated(id, read, Isolation::Committed).await?;
        let Some(last) = more.batches.last() else { return Ok(batches) };
        from = last.end_offset();
        let aborts = Aborts::from(aborted);
        let is_shown = |batch: &Batch| !batch.header().control && !aborts.cover(&batch.header());
        batches.extend(more.batches.into_iter().filter(is_shown));
    }
}

async fn open(disk: SimDisk) -> Result<Arc<Log>> {
    let options = Options {
        budget: Budget::new(MEMORY_BYTES),
        clock: Clock::new(|| Timestamp(1 << 40)),
        limits: Limits::new(MEMORY_BYTES, CLAIMED_DISK_BYTES),
        capacity_bytes: None,
        full_policy: FullPolicy::Reject,
        cache_watermark_percent: 85,
        retention_interval: Duration::MAX,
        compaction_interval: Duration::MAX,
        producer_expiry_ms: i64::MAX,
        salt: 0,
        removed_topics: Vec::new(),
    };
    Ok(Log::open(disk.handle(), options).await?.0)
}

async fn read(
    node: NodeId,
    disk: SimDisk,
    subjects: impl Iterator<Item = &Arc<Subject>>,
) -> Result<()> {
    let log = open(disk).await?;
    for subject in subjects {
        let extent = log.extent(subject.id).with_context(|| format!("{} is gone", subject.id))?;
        ensure!(extent.damage.is_none(), "{} is damaged: {:?}", subject.id, extent.damage);
        let promised = subject.promised_start();
        ensure!(extent.start >= promised, "{} is not deleted below {promised}", subject.id);
        let stable = log.stable(subject.id, extent.end).unwrap();
        ensure!(stable == extent.end, "{} has a transaction open at {stable}", subject.id);
        let found = subject.messages(read_all(&log, subject.id).await?.iter(), extent.start);
        let (holder, mut history) = (format!("node {node}"), subject.history.lock());
        if subject.kind.is_cloud() {
            // The last reader has read what only the store has.
            history.seek(&holder, extent.start.0);
            found.into_iter().for_each(|(offset, message)| history.read(&holder, offset, message));
        } else {
            history.remains(&holder, found);
        }
    }
    Ok(())
}
