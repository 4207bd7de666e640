//! The faults, and the order in which they come.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use anyhow::{Result, ensure};
use millrace_harness::Cluster;

use self::Fault::{Freeze, Kill, KillAll, KillAllAtRest, Stop, Wipe};

/// The part of the run in which node 1 keeps one process, so that its leaks add up.
pub(super) const SPARED: Range<f64> = 0.1..0.9;

const SPARING: &[Fault] =
    &[Kill(2), Freeze(1), Stop(3), Wipe(2), Freeze(3), Kill(3), Stop(2), Wipe(3), Freeze(2)];
const UNSPARING: &[Fault] = &[KillAll, KillAllAtRest, Wipe(1), KillAll, Kill(1), Stop(1)];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    Kill(i32),
    Stop(i32),
    Freeze(i32),
    Wipe(i32),
    KillAll,
    /// While no client writes.
    KillAllAtRest,
}

impl Fault {
    /// Leaves enough nodes running for all work to go on.
    pub(super) fn bring(self, cluster: &mut Cluster) -> Result<()> {
        match self {
            Kill(id) => cluster[id].kill(),
            Stop(id) => {
                let status = cluster[id].stop();
                ensure!(status.success(), "node {id} ended with {status}");
            }
            Freeze(id) => cluster[id].freeze(),
            Wipe(id) => cluster[id].wipe(),
            KillAll | KillAllAtRest => {
                // So that none sees another die.
                cluster.servers_mut().for_each(|server| server.freeze());
                cluster.servers_mut().for_each(|server| server.kill());
                cluster.start_all();
            }
        }
        Ok(())
    }

    pub(super) fn heal(self, cluster: &mut Cluster) {
        match self {
            Freeze(id) => cluster[id].thaw(),
            _ => cluster.start_all(),
        }
    }

    fn kind(self) -> &'static str {
        match self {
            Kill(_) => "kill -9",
            Stop(_) => "SIGTERM",
            Freeze(_) => "SIGSTOP",
            Wipe(_) => "wipe",
            KillAll => "kill -9 of all",
            KillAllAtRest => "kill -9 of all at rest",
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Kill(id) | Stop(id) | Freeze(id) | Wipe(id) => write!(f, "{} of {id}", self.kind()),
            KillAll | KillAllAtRest => f.write_str(self.kind()),
        }
    }
}

#[derive(Default)]
pub(super) struct Schedule {
    sparing: usize,
    unsparing: usize,
    counts: BTreeMap<&'static str, u32>,
}

impl Schedule {
    /// `part` is how much of the run is over, from 0 to 1.
    pub(super) fn next(&mut self, part: f64) -> Fault {
        let (faults, turn) = match SPARED.contains(&part) {
            true => (SPARING, &mut self.sparing),
            false => (UNSPARING, &mut self.unsparing),
        };
        let fault = faults[*turn % faults.len()];
        *turn += 1;
        *self.counts.entry(fault.kind()).or_default() += 1;
        fault
    }

    pub(super) fn count(&self) -> u32 {
        self.counts.values().sum()
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kinds =
            Vec::from_iter(self.counts.iter().map(|(kind, count)| format!("{count} {kind}")));
        write!(f, "{} faults ({})", self.count(), kinds.join(", "))
    }
}
