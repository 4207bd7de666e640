//! Waiting for a condition, never for a fixed time.

use std::thread;
use std::time::{Duration, Instant};

/// How long anything may take before it counts as hung. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(180);

/// Polls until `condition` holds.
#[track_caller]
pub fn wait_for(mut condition: impl FnMut() -> bool) {
    wait_for_some(|| condition().then_some(()));
}

/// Polls until `probe` finds something, and returns it.
#[track_caller]
pub fn wait_for_some<T>(mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        let waited = start.elapsed();
        assert!(waited < PATIENCE, "the condition still does not hold after {waited:.0?}");
        // Pauses grow with the wait: a long one is cheap, and a short one can still be timed.
        thread::sleep((waited / 16).clamp(Duration::from_millis(1), Duration::from_millis(100)));
    }
}
