//! `millrace bench`: one round, with a progress bar and a report.

use std::io::{self, Write};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use indicatif::{ProgressBar, ProgressStyle};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

use crate::{Args, Load, LoadError};

const BAR_STEPS: u64 = 1000;

/// Runs the load that `args` describe and prints the result. It blocks until then.
pub fn run(args: &Args) -> Result<(), LoadError> {
    let interrupted = catch_first_interrupt()?;
    // Each connection is a descriptor. If this is refused, running out of them is reported later.
    let most = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });

    let limits = args.limits();
    let mut load = Load::prepare(&args.plan()?)?;
    let style = ProgressStyle::with_template("{wide_bar} {percent:>3}% {msg}");
    let bar = ProgressBar::new(BAR_STEPS).with_style(style.map_err(io::Error::other)?);
    let outcome = load.round(limits, |progress| {
        let by_time = progress.elapsed.div_duration_f64(limits.time);
        let by_size = progress.bytes as f64 / limits.bytes as f64;
        bar.set_position((by_time.max(by_size) * BAR_STEPS as f64) as u64);
        bar.set_message(format!("{} records", progress.records));
        if interrupted.load(Relaxed) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    bar.finish_and_clear();

    let deleted = load.finish();
    if let (Err(_), Err(left_behind)) = (&outcome, &deleted) {
        writeln!(io::stderr(), "{left_behind}")?;
    }
    let report = outcome?;
    let text = match args.json {
        true => serde_json::to_string_pretty(&report).map_err(io::Error::from)?,
        false => report.to_string(),
    };
    writeln!(io::stdout(), "{text}")?;
    deleted
}

/// The first SIGINT or SIGTERM sets the flag, so that the run can clean up. The second ends the process.
pub fn catch_first_interrupt() -> io::Result<Arc<AtomicBool>> {
    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        flag::register_conditional_default(signal, Arc::clone(&interrupted))?;
        flag::register(signal, Arc::clone(&interrupted))?;
    }
    Ok(interrupted)
}
