//! Logs in simulated time, and the panics that a runtime would keep to itself.

use std::cell::Cell;
use std::sync::Once;
use std::time::Duration;
use std::{env, fmt, panic};

use anyhow::{Result, bail};
use millrace_wire::NodeId;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::prelude::*;

/// Names the logs to print, as `RUST_LOG` does.
pub const LOG_VARIABLE: &str = "MILLRACE_SIM_LOG";

thread_local! {
    static PLACE: Cell<(Duration, Option<NodeId>)> = Cell::default();
    static PANIC: Cell<Option<String>> = Cell::default();
}

pub fn install() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            PANIC.set(Some(panic.to_string()));
            report(panic);
        }));
        if let Ok(targets) = env::var(LOG_VARIABLE) {
            let stamp: fn(&mut Writer<'_>) -> fmt::Result = |out| match PLACE.get() {
                (now, Some(node)) => write!(out, "{:7.3} node {node}", now.as_secs_f64()),
                (now, None) => write!(out, "{:7.3}       ", now.as_secs_f64()),
            };
            let lines = tracing_subscriber::fmt::layer().with_timer(stamp).with_ansi(false);
            let targets: Targets = targets.parse().expect("a list of log targets");
            tracing_subscriber::registry().with(lines.with_test_writer()).with(targets).init();
        }
    });
}

/// Says whose turn it is.
pub fn enter(now: Duration, node: Option<NodeId>) {
    PLACE.set((now, node));
}

pub fn check_panics() -> Result<()> {
    match PANIC.take() {
        Some(panic) => bail!("a task {panic}"),
        None => Ok(()),
    }
}
