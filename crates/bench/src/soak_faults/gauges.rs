//! Memory, open files and disk over the run, and whether they stay flat.

use std::fs;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use millrace_harness::Cluster;
use procfs::process::Process;

use super::faults::SPARED;
use super::work::RETENTION;
use crate::machine::Watched;

pub(super) const MOST_DISK_BYTES: u64 = 5_000_000_000;

/// The parts of the run whose medians are compared. Node 1 is one process through both.
const EARLY: Range<f64> = 0.25..0.45;
const LATE: Range<f64> = 0.7..SPARED.end;
/// The late median may be this many times the early one, plus the gauge's slack.
const TOLERANCE: f64 = 1.1;

struct Gauge {
    name: &'static str,
    slack: f64,
    /// How many nodes are judged. A process's own figures depend on how long ago it started.
    judged: usize,
    /// The part of the run that was over, and a value for each node.
    samples: Vec<(f64, Vec<f64>)>,
}

pub(super) struct Gauges {
    store: PathBuf,
    time: Duration,
    all: [Gauge; 4],
}

impl Gauges {
    pub(super) fn new(store: &Path, time: Duration) -> Self {
        // The journal grows by files of 34 MB.
        let all = [
            ("resident MB", 4.0, 1),
            ("open files", 8.0, 1),
            ("disk MB", 34.0, 3),
            ("store MB", 2.0, 1),
        ];
        let all =
            all.map(|(name, slack, judged)| Gauge { name, slack, judged, samples: Vec::new() });
        Self { store: store.to_owned(), time, all }
    }

    /// Gives the values as text. All nodes must run.
    pub(super) fn sample(&mut self, cluster: &Cluster, elapsed: Duration) -> Result<String> {
        let (mut resident, mut files, mut disk) = (Vec::new(), Vec::new(), Vec::new());
        for node in cluster.servers() {
            resident.push(Watched::new(&[node.pid()])?.resident_megabytes()?);
            files.push(Process::new(node.pid() as i32)?.fd_count()? as f64);
            disk.push(bytes_under(&node.data_dir()) as f64 / 1e6);
        }
        let store = bytes_under(&self.store) as f64 / 1e6;
        let total = disk.iter().sum::<f64>() + store;
        ensure!(total < MOST_DISK_BYTES as f64 / 1e6, "the nodes take {total:.0} MB of disk");
        let mut shown = Vec::new();
        for (gauge, values) in self.all.iter_mut().zip([resident, files, disk, vec![store]]) {
            shown.push(format!("{} {}", gauge.name, listed(&values)));
            gauge.samples.push((elapsed.div_duration_f64(self.time), values));
        }
        Ok(shown.join(", "))
    }

    /// Prints the medians, and fails if one has grown.
    pub(super) fn judge(&self) -> Result<()> {
        if self.time.mul_f64(EARLY.start) < RETENTION {
            let least = RETENTION.div_f64(EARLY.start).as_secs();
            println!("Growth is not judged: that takes a run of {least} s.");
            return Ok(());
        }
        let mut grown = Vec::new();
        for gauge in &self.all {
            let (early, late) = (gauge.medians(EARLY), gauge.medians(LATE));
            ensure!(!early.is_empty() && !late.is_empty(), "faults are too rare to judge growth");
            println!("{}: early {}, late {}", gauge.name, listed(&early), listed(&late));
            let mut judged = early.iter().zip(&late).take(gauge.judged);
            if judged.any(|(early, late)| *late > early * TOLERANCE + gauge.slack) {
                grown.push(gauge.name);
            }
        }
        ensure!(grown.is_empty(), "not flat: {}", grown.join(", "));
        Ok(())
    }
}

impl Gauge {
    fn medians(&self, window: Range<f64>) -> Vec<f64> {
        let samples = Vec::from_iter(self.samples.iter().filter(|it| window.contains(&it.0)));
        let median = |node: usize| {
            let mut values = Vec::from_iter(samples.iter().map(|it| it.1[node]));
            values.sort_by(f64::total_cmp);
            values[values.len() / 2]
        };
        (0..samples.first().map_or(0, |it| it.1.len())).map(median).collect()
    }
}

fn listed(values: &[f64]) -> String {
    Vec::from_iter(values.iter().map(|value| format!("{value:.0}"))).join("/")
}

/// Allocated bytes. Files come and go meanwhile.
fn bytes_under(directory: &Path) -> u64 {
    let size = |entry: fs::DirEntry| match entry.metadata() {
        Ok(it) if it.is_dir() => it.blocks() * 512 + bytes_under(&entry.path()),
        Ok(it) => it.blocks() * 512,
        Err(_) => 0,
    };
    fs::read_dir(directory).into_iter().flatten().flatten().map(size).sum()
}
