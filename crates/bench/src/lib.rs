//! Measures Millrace beside Apache Kafka, and beside a server that does the least work possible.
//!
//! `suite` lists the cases and their goals. One system at a time runs them all, in `rounds`, and `table`
//! compares the results. A case that fails is reported as failed, never left out.
#![cfg(target_os = "linux")]

mod catch_up;
mod chart;
mod cloud;
mod cluster;
mod direct;
mod figures;
mod goal;
mod inlet;
mod interfaces;
mod least_work;
mod machine;
mod many;
mod migration;
mod object_sink;
mod operating;
mod options;
mod reshaped;
mod rounds;
mod scale;
mod secured;
mod settle;
mod soak;
mod soak_faults;
mod stock;
mod suite;
mod system;
mod table;
mod throttled;
mod transactions;
mod web;

use std::fs;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};

pub use crate::options::Options;
use crate::rounds::Trial;
use crate::suite::Job;
use crate::system::{Running, System};
use crate::table::{Outcome, Results};

pub fn run(options: Options) -> Result<()> {
    if let Some(address) = options.least_work_server {
        return least_work::serve(address, options.round_bytes);
    }
    if let Some(time) = options.quotas {
        return throttled::run(&options, time);
    }
    if let Some(bytes) = options.cloud {
        return cloud::run(&options, bytes);
    }
    if let Some(bytes) = options.object_sink {
        return object_sink::run(&options, bytes);
    }
    if let Some(time) = options.soak_faults {
        return soak_faults::run(&options, time);
    }
    if let Some(time) = options.soak {
        return soak::run(&options, time);
    }
    if let Some(topics) = options.operating {
        return operating::run(&options, topics as usize);
    }
    if let Some(dimensions) = &options.scale {
        return scale::run(&options, dimensions);
    }
    if let Some(families) = &options.interfaces {
        return interfaces::run(&options, families);
    }
    let start = Instant::now();
    let mut outcomes: Vec<_> = suite::select(&options)?.into_iter().map(Outcome::new).collect();
    if options.systems.contains(&System::Millrace) {
        system::binary(&options)?;
    }
    machine::prepare(options.round_bytes)?;
    let interrupted = millrace_load::catch_first_interrupt()?;

    for &system in &options.systems {
        let mut server = None;
        let (mut last_row, mut is_warm) = (None, false);
        for outcome in outcomes.iter_mut().filter(|outcome| outcome.case.runs_on(system)) {
            let case = &outcome.case;
            let running = match &mut server {
                Some(running) => running,
                None => server.insert(Running::start(system, &options)?),
            };
            eprint!("[{:3} s] {system}, {} {}:", start.elapsed().as_secs(), case.row, case.point);
            let is_new_work = last_row.replace(case.row) != Some(case.row);
            let trial = Trial { options: &options, interrupted: &interrupted, system, is_new_work };
            let measure = || {
                if !is_warm
                    && matches!(
                        case.job,
                        Job::Load(..) | Job::Inlet(_) | Job::Stock(_) | Job::Transactions { .. }
                    )
                {
                    cluster::warm_up(&trial, running)?;
                    is_warm = true;
                }
                trial.measure(&case.job, running)
            };
            let measured = catching_panics(measure);
            eprintln!();
            ensure!(!interrupted.load(Relaxed), "interrupted");
            match measured {
                Ok(figures) => drop(outcome.figures.insert(system, figures)),
                Err(error) => {
                    eprintln!("{error:#}\n{}", running.log_tail());
                    outcome.failures.insert(system, format!("{error:#}"));
                    // The next case must not inherit a dead or wedged server.
                    (server, last_row, is_warm) = (None, None, false);
                }
            }
        }
    }

    let results = Results::new(&options, outcomes, start.elapsed())?;
    print!("{results}");
    let json = serde_json::to_string_pretty(&results)? + "\n";
    for (path, text) in [(&options.json, json), (&options.chart, results.chart())] {
        let Some(path) = path else { continue };
        fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))?;
    }
    ensure!(!results.has_failures(), "some cases failed");
    Ok(())
}

/// The harness panics when a server fails it, which must cost one case and not the whole run.
fn catching_panics<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|cause| {
        let text = cause.downcast_ref::<String>().map(String::as_str);
        Err(anyhow!("{}", text.or(cause.downcast_ref().copied()).unwrap_or("a panic")))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_is_a_failure_with_its_message() {
        let failure = |work: fn() -> Result<()>| catching_panics(work).unwrap_err().to_string();
        assert_eq!(failure(|| panic!("no answer")), "no answer");
        assert_eq!(
            failure(|| panic!("no answer in {}", "time".to_uppercase())),
            "no answer in TIME"
        );
        assert_eq!(catching_panics(|| Ok(7)).unwrap(), 7);
    }
}
