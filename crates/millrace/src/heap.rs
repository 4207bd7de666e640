//! Keeps an idle node's heap small, and a busy one's fast.

use std::time::{Duration, Instant};

const TICK: Duration = Duration::from_millis(250);
const TICKS_BETWEEN_COLLECTIONS: u32 = 8;
/// A node whose stored bytes change by more than this in a tick is busy.
const BUSY_BYTES: u64 = 16 << 20;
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
    // Where it is refused, the system's own choice stands.
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::disable_transparent_huge_pages(!wanted);
    #[cfg(not(target_os = "linux"))]
    let _ = wanted;
}

pub async fn follow_load(stored_bytes: impl Fn() -> u64) {
    let (mut before, mut last_busy) = (stored_bytes(), None);
    loop {
        for _ in 0..TICKS_BETWEEN_COLLECTIONS {
            tokio::time::sleep(TICK).await;
            let now = stored_bytes();
            if now.abs_diff(std::mem::replace(&mut before, now)) > BUSY_BYTES {
                last_busy = Some(Instant::now());
            }
            use_huge_pages(last_busy.is_some_and(|at| at.elapsed() < LULL));
        }
        // The allocator gives free memory back only as it works, so an idle node would stay at its peak.
        mimalloc::collect(false);
    }
}
