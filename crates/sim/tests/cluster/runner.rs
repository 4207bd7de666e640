//! Runs each seed in a process of its own, in which tokio's randomness repeats.
//!
//! tokio draws the order in which a `watch` wakes its receivers, and only its unstable API takes a
//! seed. It makes its own from the thread's hash keys and a count of the process's runtimes. So the
//! keys are fixed here, each runtime is built on a new thread, and each run gets a new process.

use std::num::NonZero;
use std::process::Command;
use std::{env, thread};

use anyhow::{Context, Result, bail};
use parking_lot::Mutex;
use tokio::runtime::Runtime;

use crate::observe::LOG_VARIABLE;

pub const DIGEST_LABEL: &str = "digest: ";

/// No more seeds are begun once this many have failed.
const MAX_FAILURES: usize = 12;

/// Takes the place of the C library's function, from which `std` gets its hash keys on Linux.
#[allow(unsafe_code)]
#[unsafe(no_mangle)]
unsafe extern "C" fn getrandom(buffer: *mut u8, len: usize, _flags: u32) -> isize {
    // SAFETY: the caller of `getrandom` passes `len` writable bytes.
    unsafe { buffer.write_bytes(0x5A, len) };
    len.cast_signed()
}

pub fn runtime() -> Runtime {
    thread::spawn(millrace_sim::runtime).join().unwrap()
}

/// Runs `test` with one seed, and returns the run's digest.
pub fn run_apart(test: &str, seed: u64) -> Result<String> {
    let mut child = Command::new(env::current_exe()?);
    child.args(["--exact", test, "--nocapture"]).env("MILLRACE_SIM_SEED", seed.to_string());
    let output = child.env("RUST_BACKTRACE", "0").env_remove(LOG_VARIABLE).output()?;
    if !output.status.success() {
        bail!(
            "seed {seed}: {}\nTo replay it:\nMILLRACE_SIM_SEED={seed} {LOG_VARIABLE}=info,openraft=off \
             cargo test -p millrace-sim --test cluster -- --exact {test} --nocapture",
            String::from_utf8_lossy(&output.stderr).trim()
        );
    }
    let said = String::from_utf8(output.stdout)?;
    let digest = said.lines().find_map(|line| Some(line.split_once(DIGEST_LABEL)?.1));
    Ok(digest.context("the run gave no digest")?.to_owned())
}

/// Runs the seeds on every core.
pub fn run_all(test: &str, seeds: impl Iterator<Item = u64> + Send) {
    let (seeds, failed) = (Mutex::new(seeds), Mutex::new(Vec::new()));
    let next = || seeds.lock().next().filter(|_| failed.lock().len() < MAX_FAILURES);
    let work = || {
        while let Some(seed) = next() {
            match run_apart(test, seed) {
                Ok(_) => println!("seed {seed} passed"),
                Err(error) => {
                    println!("{error:#}\n");
                    failed.lock().push(seed);
                }
            }
        }
    };
    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    thread::scope(|scope| (0..cores).for_each(|_| drop(scope.spawn(work))));
    let failed = failed.into_inner();
    assert!(failed.is_empty(), "the seeds {failed:?} failed");
}
