//! What a node writes to standard error.

use std::io::{self, IsTerminal};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use tracing::level_filters::LevelFilter;
use tracing::{Event, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::Context;
use tracing_subscriber::prelude::*;

/// The target of lines that anybody who reaches a port can cause.
const REFUSALS: &str = "millrace::refusal";
const MAX_REFUSALS: (u32, Duration) = (300, Duration::from_secs(60));

pub fn start(level: LevelFilter, as_json: bool) {
    // Libraries narrate their normal work at `info`; only their trouble is an operator's business.
    let libraries = if level > LevelFilter::INFO { level } else { level.min(LevelFilter::WARN) };
    let targets = Targets::new()
        .with_target("millrace", level)
        // It reports every message to a node that is down. The quorum says what matters of that.
        .with_target("openraft", if level > LevelFilter::INFO { level } else { LevelFilter::OFF })
        .with_default(libraries);
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal() && !as_json)
        .with_target(false)
        .log_internal_errors(false);
    let lines = if as_json { lines.json().flatten_event(true).boxed() } else { lines.boxed() };
    tracing_subscriber::registry().with(lines).with(Ration::default()).with(targets).init();
}

/// Keeps strangers from filling the disk that the log goes to.
#[derive(Default)]
struct Ration(Mutex<Option<(Instant, u32)>>);

impl Ration {
    fn take(&self, now: Instant) -> bool {
        let mut window = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        window.take_if(|(since, _)| now - *since >= MAX_REFUSALS.1);
        let (_, taken) = window.get_or_insert((now, 0));
        *taken = taken.saturating_add(1);
        *taken <= MAX_REFUSALS.0
    }
}

impl<S: Subscriber> tracing_subscriber::Layer<S> for Ration {
    fn event_enabled(&self, event: &Event<'_>, _: Context<'_, S>) -> bool {
        event.metadata().target() != REFUSALS || self.take(Instant::now())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_gets_its_ration_in_each_minute() {
        let (ration, start) = (Ration::default(), Instant::now());
        let at = |tenths: u64| start + Duration::from_millis(tenths * 100);
        assert_eq!((0..1200).filter(|tenths| ration.take(at(*tenths))).count(), 600);
    }
}
