//! Keeps an idle node's heap small, and a busy one's fast.

use std::time::Duration;

const TICK: Duration = Duration::from_millis(250);
const TICKS_BETWEEN_COLLECTIONS: u32 = 8;
/// A node that holds more than this for requests and recent batches is busy.
const BUSY_BYTES: usize = 2 << 20;

/// Huge pages make bulk writes a fifth faster, but nearly double what an idle node takes.
pub fn use_huge_pages(wanted: bool) {
    // Where it is refused, the system's own choice stands.
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::disable_transparent_huge_pages(!wanted);
    #[cfg(not(target_os = "linux"))]
    let _ = wanted;
}

pub async fn follow_load(used_bytes: impl Fn() -> usize) {
    loop {
        for _ in 0..TICKS_BETWEEN_COLLECTIONS {
            tokio::time::sleep(TICK).await;
            use_huge_pages(used_bytes() > BUSY_BYTES);
        }
        // The allocator gives free memory back only as it works, so an idle node would stay at its peak.
        mimalloc::collect(false);
    }
}
