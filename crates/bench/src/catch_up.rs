//! Reading a backlog from the disk while live traffic goes on.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::ops::ControlFlow;
use std::path::Path;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use millrace_load::{Limits, Load, Plan, Shape, Workload};
use rustix::fs::{Advice, fadvise};

use crate::direct::DirectFile;
use crate::figures::{Figures, Metric};
use crate::machine::Watched;
use crate::rounds::Trial;
use crate::system::Running;

const UNTIL_STOPPED: Limits = Limits { bytes: u64::MAX, time: Duration::from_secs(600) };

pub(crate) fn measure(trial: &Trial, consumers: usize, server: &mut Running) -> Result<Figures> {
    let watched = Watched::new(&server.pids())?;
    let data = server.brokers().pop().context("this server keeps no backlog")?.data_dir();
    let prepare = |shape| Load::prepare(&Plan::new(server.bootstrap(), shape));
    let filled = |bytes| -> Result<Load> {
        let mut load = prepare(Shape { consumers, ..Workload::Bulk.shape() })?;
        load.round(Limits { bytes, ..UNTIL_STOPPED }, |_| trial.carry_on())?;
        Ok(load)
    };
    let limits = trial.limits();
    let backlog = filled(limits.bytes)?;
    // Newer data pushes the backlog out of any cache of the broker's own.
    let newer = filled(limits.bytes / 4)?;
    let yardstick = DirectFile::filled(limits.bytes)?;
    let mut live = prepare(Workload::Latency.shape())?;

    let figures = trial.repeat(&server.pids(), 0, || {
        watched.begin_round()?;
        evict(&data)?;
        let disk_speed = yardstick.read_speed(consumers)? / 1e6;
        let quiet = live.round(limits, |_| trial.carry_on())?.consumed.p99_ms;

        let read_before = watched.bytes_read_from_disk()?;
        let (replay, busy) = thread::scope(|scope| {
            let reader = scope.spawn(|| backlog.replay());
            let busy = live.round(UNTIL_STOPPED, |_| match reader.is_finished() {
                true => ControlFlow::Break(()),
                false => ControlFlow::Continue(()),
            });
            (reader.join().expect("the reader does not panic"), busy)
        });
        let (replay, busy) = (replay?, busy?.consumed.p99_ms);
        let read = watched.bytes_read_from_disk()? - read_before;
        let from_disk = read as f64 / replay.bytes as f64;
        let speed = replay.bytes as f64 / 1e6 / replay.elapsed.as_secs_f64();
        Ok(vec![
            (Metric::MegabytesPerSecond, speed),
            (Metric::DiskMegabytesPerSecond, disk_speed),
            // What the broker still had in memory earns it nothing.
            (Metric::PercentOfDiskSpeed, 100.0 * from_disk.min(1.0) * speed / disk_speed),
            (Metric::PercentReadFromDisk, 100.0 * from_disk),
            (Metric::QuietP99Millis, quiet),
            (Metric::P99Millis, busy),
            (Metric::P99Growth, busy / quiet),
        ])
    })?;
    [backlog, newer, live].into_iter().try_for_each(Load::finish)?;
    Ok(figures)
}

/// Drops the clean pages of all files under `path` from the page cache.
fn evict(path: &Path) -> io::Result<()> {
    let evicted = if path.is_dir() {
        fs::read_dir(path)
            .and_then(|mut entries| entries.try_for_each(|entry| evict(&entry?.path())))
    } else {
        File::open(path).and_then(|file| Ok(fadvise(file, 0, None, Advice::DontNeed)?))
    };
    // The broker is running, and may have removed the file.
    evicted.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
