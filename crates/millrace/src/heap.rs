//! Keeps an idle node's heap small, and a busy one's fast.

use std::time::{Duration, Instant};

const TICK: Duration = Duration::from_millis(250);
const TICKS_BETWEEN_COLLECTIONS: u32 = 8;
/// A node whose stored bytes change by more than this in a tick is busy.
const BUSY_BYTES: u64 = 16 << 20;
/// A shorter burst gets no huge pages, since the parts of them that it never uses are not given back.
const BURST_BYTES: u64 = 256 << 20;
/// A shorter pause does not end a busy time, or each burst would start on small pages.
const LULL: Duration = Duration::from_secs(4);
/// Left to itself, the allocator keeps freed memory for four seconds.
const PURGE_DELAY_MS: std::ffi::c_long = 100;

/// It must come before any allocation, or that one gets a huge page.
pub fn start_small() {
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, PURGE_DELAY_MS);
    use_huge_pages(false);
}

/// Huge pages make bulk writes a fifth faster. But they nearly double what an idle node takes, and
/// clearing a new one holds up a request for as long as a dozen others take.
pub fn use_huge_pages(wanted: bool) {
    // Left to itself, the allocator gives back only whole huge pages, and the gaps between them add up.
    let least_kib = if wanted { 2048 } else { 64 };
    mimalloc::option_set(mimalloc::sys::mi_option_arena_purge_min_size, least_kib);
    // Where it is refused, the system's own choice stands.
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::disable_transparent_huge_pages(!wanted);
    #[cfg(not(target_os = "linux"))]
    let _ = wanted;
}

pub async fn follow_load(stored_bytes: impl Fn() -> u64) {
    let (mut before, mut load) = (stored_bytes(), Load::default());
    loop {
        for _ in 0..TICKS_BETWEEN_COLLECTIONS {
            tokio::time::sleep(TICK).await;
            let now = stored_bytes();
            let changed = now.abs_diff(std::mem::replace(&mut before, now));
            use_huge_pages(load.is_heavy(changed, Instant::now()));
        }
        // The allocator gives free memory back only as it works, so an idle node would stay at its peak.
        mimalloc::collect(false);
    }
}

#[derive(Default)]
struct Load {
    last_busy: Option<Instant>,
    /// Since the last lull.
    busy_bytes: u64,
}

impl Load {
    fn is_heavy(&mut self, changed_bytes: u64, now: Instant) -> bool {
        if changed_bytes > BUSY_BYTES {
            (self.last_busy, self.busy_bytes) = (Some(now), self.busy_bytes + changed_bytes);
        } else if self.last_busy.is_some_and(|at| now >= at + LULL) {
            *self = Self::default();
        }
        self.busy_bytes > BURST_BYTES
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bursts_are_light_and_a_heavy_load_lasts_through_a_pause() {
        let (mut load, start) = (Load::default(), Instant::now());
        let mut tick = |megabytes: u64, seconds| {
            load.is_heavy(megabytes << 20, start + Duration::from_secs(seconds))
        };
        assert_eq!([tick(200, 0), tick(0, 5), tick(200, 6)], [false; 3]);
        assert_eq!([tick(200, 7), tick(0, 10), tick(0, 11)], [true, true, false]);
    }
}
