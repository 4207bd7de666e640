//! Runs Millrace's production code on a disk and a network that are as unkind as they may be.
//!
//! [`SimDisk`] lives in memory and on tokio's paused clock, and one seed gives one run. A crash
//! does not disturb it: a [`Moment`] is a copy of the disk, with all that was not synced, and yields
//! the disk that a power cut or a killed process would have left. So one run of a workload gives
//! every crash that it could have had.
//!
//! [`SimNetwork`] joins several nodes, each of which has a runtime and a clock of its own.
//!
//! Start reading at `disk.rs`. The checks of one node are in `tests/sim/`, and those of a cluster in
//! `tests/cluster/`.

mod disk;
mod file;
mod network;
mod tree;
mod wreck;

use std::ops::Range;

pub use disk::{Fault, Moment, SimDisk, Traced, Traffic};
pub use network::{Host, SimNetwork};

/// The generator behind every choice. Its sequence is the same on every platform.
pub type Random = rand::rngs::Xoshiro256PlusPlus;

/// Runs one life of a process, on a clock that jumps whenever every task waits. Tasks that are
/// left over end with it.
pub fn run<T>(life: impl Future<Output = T>) -> T {
    runtime().block_on(life)
}

/// The runtime of one process, whose clock moves only while it is driven.
pub fn runtime() -> tokio::runtime::Runtime {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build();
    runtime.expect("a runtime without I/O needs nothing of the system")
}

/// The seeds for a test that takes `quick` of them by default.
///
/// `MILLRACE_SIM_SCALE=N` takes N times as many, and `MILLRACE_SIM_SEED=S` starts at S.
pub fn seeds(quick: u64) -> Range<u64> {
    let number = |name, default| match std::env::var(name) {
        Ok(text) => text.parse().unwrap_or_else(|_| panic!("{name} is not a number: {text}")),
        Err(_) => default,
    };
    let first = number("MILLRACE_SIM_SEED", 0);
    first..first + quick * number("MILLRACE_SIM_SCALE", 1)
}
