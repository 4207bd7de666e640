//! Three nodes under mixed work and a fault at every interval, for a long time.
//!
//! Each kind of [`work`] runs on a thread of its own and checks what it sees. A round brings one of the
//! [`faults`], waits for progress in spite of it, heals it, and audits every replica. At the end the
//! [`gauges`] must be flat.

mod cold;
mod faults;
mod flood;
mod gauges;
mod ledger;
mod link;
mod programs;
mod ranges;
mod transfers;
mod work;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use millrace_harness::{BRISK, Cluster, PATIENCE};
use tempfile::TempDir;

use self::faults::{Fault, Schedule};
use self::gauges::Gauges;
use self::work::Worker;
use crate::system::{binary, borrowed};
use crate::web::{TOKEN, Web};
use crate::{Options, machine};

const POLL: Duration = Duration::from_millis(200);
const SAMPLE_EVERY: Duration = Duration::from_secs(3);

/// Whatever grows to a bound reaches it within minutes, and the flood is larger than the budget.
const SETTINGS: &[(&str, &str)] = &[
    ("http.admin.token", TOKEN),
    ("memory.max.bytes", "67108864"),
    ("log.retention.check.interval.ms", "2000"),
    ("offsets.topic.segment.bytes", "1048576"),
    ("transaction.state.log.segment.bytes", "1048576"),
    ("transaction.state.log.num.partitions", "3"),
];

pub(crate) fn run(options: &Options, time: Duration) -> Result<()> {
    machine::prepare(gauges::MOST_DISK_BYTES / machine::ROUNDS_ON_DISK)?;
    let binary = binary(options)?;
    // It outlasts a panic too.
    let logs = TempDir::with_prefix("soak-logs-")?.keep();
    eprintln!("The logs of nodes and clients are in {}, and stay if this fails.", logs.display());
    soak(options, time, &binary, &logs)
        .with_context(|| format!("the soak failed; its logs are in {}", logs.display()))?;
    Ok(fs::remove_dir_all(logs)?)
}

fn soak(options: &Options, time: Duration, binary: &Path, logs: &Path) -> Result<()> {
    let store = TempDir::with_prefix("soak-store-")?;
    let url = format!("file://{}", store.path().display());
    let settings = [BRISK, SETTINGS, &[("cloud.url", url.as_str())], &borrowed(&options.set)];
    let mut soak = Soak::start(Cluster::start(binary, 3, &settings.concat()), logs)?;
    soak.progress(false).context("at the start")?;

    let (start, mut schedule) = (Instant::now(), Schedule::default());
    let (mut gauges, mut longest) = (Gauges::new(store.path(), time), Duration::ZERO);
    while start.elapsed() < time {
        let began = start.elapsed();
        let fault = schedule.next(began.div_duration_f64(time));
        let (waited, last) =
            soak.round(fault).with_context(|| format!("at {} s, {fault}", began.as_secs()))?;
        longest = longest.max(waited);
        println!(
            "[{:4} s] {fault}: progress after {waited:.1?} ({last}); {}",
            began.as_secs(),
            gauges.sample(&soak.cluster, start.elapsed())?
        );
        // A slow round is made up for by the next ones.
        let due = time.min(options.fault_every * schedule.count());
        while let Some(left) = due.checked_sub(start.elapsed()) {
            thread::sleep(left.min(SAMPLE_EVERY));
            soak.watch()?;
            gauges.sample(&soak.cluster, start.elapsed())?;
        }
    }
    soak.audit().context("at the end")?;

    println!(
        "{}. In {:.0?} with {schedule}, the checker found nothing. The longest wait for progress was {longest:.1?}.",
        machine::describe()?,
        start.elapsed()
    );
    for worker in &soak.workers {
        println!("{}: {}", worker.name, worker.pause().tally());
    }
    gauges.judge()
}

struct Soak {
    workers: Vec<Worker>,
    webs: Vec<Web>,
    cluster: Cluster,
    interrupted: Arc<AtomicBool>,
}

impl Soak {
    fn start(cluster: Cluster, logs: &Path) -> Result<Self> {
        for id in cluster.ids() {
            fs::hard_link(cluster[id].log_path(), logs.join(format!("node-{id}.log")))?;
        }
        let webs = || cluster.ids().map(|id| Web::log_in(&cluster[id])).collect::<Result<Vec<_>>>();
        let workers = vec![
            Worker::start("ledger", ledger::Ledger::start(&cluster, logs)?),
            Worker::start("transactions", transfers::Transfers::start(&cluster)),
            Worker::start("range groups", ranges::Ranges::start(&cluster, logs)?),
            Worker::start("splits and merges", ranges::Reshaper::new(webs()?)),
            Worker::start("cloud", cold::Cold::start(&cluster)?),
            Worker::start("flood", flood::Flood::start(&cluster)),
        ];
        let (webs, interrupted) = (webs()?, millrace_load::catch_first_interrupt()?);
        Ok(Self { workers, webs, cluster, interrupted })
    }

    /// Gives the wait for progress after the fault, and the work that took longest.
    fn round(&mut self, fault: Fault) -> Result<(Duration, &'static str)> {
        self.wait_until_whole()?;
        let began = Instant::now();
        if fault == Fault::KillAllAtRest {
            // No later write may help the replicas to serve all that they had.
            let mut paused = Vec::from_iter(self.workers.iter().map(Worker::pause));
            paused.iter_mut().try_for_each(|work| work.audit()).context("before the kill")?;
            fault.bring(&mut self.cluster)?;
            paused.iter_mut().try_for_each(|work| work.audit())?;
        } else {
            fault.bring(&mut self.cluster)?;
        }
        let last = self.progress(true).context("during the fault")?;
        let waited = began.elapsed();
        fault.heal(&mut self.cluster);
        self.wait_until_whole()?;
        self.progress(false).context("after the fault")?;
        self.audit()?;
        Ok((waited, last))
    }

    /// Waits until each kind of work has completed something that it began after this call.
    fn progress(&mut self, is_amid_fault: bool) -> Result<&'static str> {
        let (start, mut last) = (Instant::now(), "");
        self.workers.iter_mut().for_each(Worker::mark);
        loop {
            self.watch()?;
            let due = self.workers.iter().filter(|it| !is_amid_fault || it.outlasts_faults);
            let mut behind = due.filter_map(|it| Some((it.name, it.hindrance()?)));
            let Some((name, hindrance)) = behind.next() else { return Ok(last) };
            ensure!(start.elapsed() < PATIENCE, "no progress in {name}: {hindrance}");
            last = name;
            thread::sleep(POLL);
        }
    }

    /// Every node can be spared only if all replicas are in sync and all nodes vote.
    fn wait_until_whole(&mut self) -> Result<()> {
        let start = Instant::now();
        while let Some(error) = self.webs.iter().find_map(|it| it.get("/health/safe-to-stop").err())
        {
            self.watch()?;
            ensure!(start.elapsed() < PATIENCE, "the cluster does not become whole: {error}");
            thread::sleep(POLL);
        }
        Ok(())
    }

    fn audit(&self) -> Result<()> {
        self.workers.iter().try_for_each(|worker| worker.pause().audit().context(worker.name))
    }

    fn watch(&mut self) -> Result<()> {
        ensure!(!self.interrupted.load(Relaxed), "interrupted");
        for id in self.cluster.ids() {
            let node = &mut self.cluster[id];
            ensure!(!node.should_answer() || node.is_running(), "node {id} has ended by itself");
        }
        self.workers.iter_mut().try_for_each(Worker::check)
    }
}
