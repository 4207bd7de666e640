//! What the kernel says about processor time, memory and the disk.

use std::iter::Sum;
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Result, ensure};
use procfs::process::{ClearRefs, Process};
use procfs::{CpuInfo, Current, CurrentSI, KernelStats, Meminfo};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::figures::{Metric, Sample};

/// The most rounds' worth of data that is on the disk at once, with room to spare.
pub(crate) const ROUNDS_ON_DISK: u64 = 6;
const TMPFS: u64 = 0x0102_1994;
const QUIET_WINDOW: Duration = Duration::from_millis(80);

/// Checks the disk, and lets this process and its children open as many files as they may.
pub(crate) fn prepare(round_bytes: u64) -> Result<()> {
    let directory = env::temp_dir();
    let stats = rustix::fs::statfs(&directory)?;
    let (free, needed) =
        (stats.f_bavail * stats.f_bsize as u64, round_bytes.saturating_mul(ROUNDS_ON_DISK));
    let name = directory.display();
    ensure!(
        stats.f_type as u64 != TMPFS,
        "{name} is in memory: set TMPDIR to a directory on a disk"
    );
    ensure!(
        free >= needed,
        "{name} has {} MB free and the run needs {}: set TMPDIR, or lower --round-bytes",
        free / 1_000_000,
        needed / 1_000_000
    );
    let most = getrlimit(Resource::Nofile).maximum;
    Ok(setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?)
}

pub(crate) fn describe() -> Result<String> {
    let (processors, version) = (CpuInfo::current()?, procfs::KernelVersion::current()?);
    Ok(format!(
        "{} cores of {}, {} GB of memory, Linux {}.{}",
        processors.num_cores(),
        processors.model_name(0).unwrap_or("an unnamed processor"),
        Meminfo::current()?.mem_total / 1_000_000_000,
        version.major,
        version.minor,
    ))
}

/// A system's processes, as the kernel sees them. Each figure is their sum.
pub(crate) struct Watched(Vec<Process>);

/// Processor time so far, in ticks.
pub(crate) struct Spent {
    machine: u64,
    server: u64,
    /// This process, and the children that it has waited for.
    generator: u64,
}

impl Watched {
    pub(crate) fn new(pids: &[u32]) -> Result<Self> {
        let open = |&pid: &u32| Ok(Process::new(pid.try_into()?)?);
        pids.iter().map(open).collect::<Result<_>>().map(Self)
    }

    fn sum<T: Sum>(&self, of: impl Fn(&Process) -> Result<T>) -> Result<T> {
        self.0.iter().map(of).sum()
    }

    /// Waits until what came before can no longer disturb a round, and starts counting.
    pub(crate) fn begin_round(&self) -> Result<Spent> {
        self.finish_work(Duration::from_secs(60))?;
        // The kernel gives the blocks of deleted files back to the disk in the background.
        wait_until_still(Duration::from_secs(1), 0, || {
            let disks = procfs::diskstats()?;
            Ok(disks.iter().filter_map(|disk| disk.discards).sum())
        })?;
        self.forget_peak()?;
        self.spent()
    }

    /// What each record cost, including the work that the server and the kernel had put off.
    pub(crate) fn end_round(&self, before: Spent, records: u64) -> Result<Sample> {
        self.finish_work(Duration::from_secs(5))?;
        let after = self.spent()?;
        let micros =
            |ticks: u64| ticks as f64 * 1e6 / procfs::ticks_per_second() as f64 / records as f64;
        let (server, generator) =
            (after.server - before.server, after.generator - before.generator);
        // The machine's count is sampled and a process's is exact, so in a short round the
        // difference can fall below what the server is known to have spent.
        let all_but_generator =
            (after.machine - before.machine).saturating_sub(generator).max(server);
        Ok(vec![
            (Metric::CpuMicros, micros(all_but_generator)),
            (Metric::ServerCpuMicros, micros(server)),
            (Metric::GeneratorCpuMicros, micros(generator)),
            (Metric::ResidentMegabytes, self.peak_megabytes()?),
        ])
    }

    pub(crate) fn forget_peak(&self) -> Result<()> {
        Ok(self.0.iter().try_for_each(|process| process.clear_refs(ClearRefs::PeakRSS))?)
    }

    pub(crate) fn peak_megabytes(&self) -> Result<f64> {
        self.sum(|it| Ok(megabytes(it.status()?.vmhwm)))
    }

    pub(crate) fn open_files(&self) -> Result<usize> {
        self.sum(|it| Ok(it.fd_count()?))
    }

    pub(crate) fn processor_time(&self) -> Result<Duration> {
        Ok(Duration::from_millis(self.ticks()? * 1000 / procfs::ticks_per_second()))
    }

    pub(crate) fn resident_megabytes(&self) -> Result<f64> {
        self.sum(|it| Ok(megabytes(it.status()?.vmrss)))
    }

    /// The time that a JVM's compiler threads have taken. Zero for any other process.
    pub(crate) fn compiling_time(&self) -> Duration {
        let tasks = self.0.iter().filter_map(|process| process.tasks().ok()).flatten();
        let threads = tasks.filter_map(|task| task.ok()?.stat().ok());
        let compilers = threads.filter(|thread| thread.comm.contains("CompilerThre"));
        let ticks: u64 = compilers.map(|thread| thread.utime + thread.stime).sum();
        Duration::from_secs_f64(ticks as f64 / procfs::ticks_per_second() as f64)
    }

    pub(crate) fn bytes_read_from_disk(&self) -> Result<u64> {
        self.sum(|it| Ok(it.io()?.read_bytes))
    }

    /// Waits until the server is idle, then until the kernel has written all that it holds.
    pub(crate) fn finish_work(&self, patience: Duration) -> Result<()> {
        wait_until_still(patience, self.0.len() as u64, || self.ticks())?;
        rustix::fs::sync();
        Ok(())
    }

    fn ticks(&self) -> Result<u64> {
        self.sum(|it| Ok(it.stat().map(|stat| stat.utime + stat.stime)?))
    }

    fn spent(&self) -> Result<Spent> {
        let (all, own) = (KernelStats::current()?.total, Process::myself()?.stat()?);
        Ok(Spent {
            machine: all.user
                + all.nice
                + all.system
                + all.irq.unwrap_or(0)
                + all.softirq.unwrap_or(0),
            server: self.ticks()?,
            generator: own.utime + own.stime + (own.cutime + own.cstime) as u64,
        })
    }
}

/// Waits until `counter` rises by at most `slack` in one window, or `patience` runs out.
fn wait_until_still(
    patience: Duration,
    slack: u64,
    counter: impl Fn() -> Result<u64>,
) -> Result<()> {
    let (start, mut last) = (Instant::now(), counter()?);
    loop {
        thread::sleep(QUIET_WINDOW);
        let now = counter()?;
        if now <= last + slack || start.elapsed() > patience {
            return Ok(());
        }
        last = now;
    }
}

fn megabytes(kibibytes: Option<u64>) -> f64 {
    kibibytes.map_or(f64::NAN, |kibibytes| kibibytes as f64 * 1024.0 / 1e6)
}
