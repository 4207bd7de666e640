//! `scripts/bench` builds and runs this.

use std::process::ExitCode;

#[cfg(target_os = "linux")]
fn main() -> ExitCode {
    millrace_bench::run(clap::Parser::parse()).map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

#[cfg(not(target_os = "linux"))]
fn main() -> ExitCode {
    eprintln!(
        "error: these benchmarks read /proc, so they need Linux; `millrace bench` runs anywhere"
    );
    ExitCode::FAILURE
}
