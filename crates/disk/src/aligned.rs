//! Staging buffers whose blocks are aligned in memory, as direct I/O requires.

use std::mem::replace;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::BLOCK;

/// How long a buffer is kept for writes of its size.
const KEPT: Duration = Duration::from_secs(2);
/// A write needs a buffer that is at most this many times its size.
const OVERSIZE: usize = 8;

/// Reuses the buffer that was returned last, which is the likeliest to be in a processor cache.
#[derive(Default)]
pub(crate) struct Staging(Mutex<Vec<Buffer>>);

#[derive(Default)]
struct Buffer {
    bytes: Vec<u8>,
    /// Whether a write has needed it since the last trim.
    is_needed: bool,
    /// The last trim that found it needed.
    needed_at: Option<Instant>,
}

impl Staging {
    /// Lends `len` bytes that are aligned in memory as `position` is in a file.
    pub(crate) fn with<T>(
        &self,
        position: u64,
        len: usize,
        use_it: impl FnOnce(&mut [u8]) -> T,
    ) -> T {
        let (mut buffer, room) = (self.0.lock().pop().unwrap_or_default(), len + 2 * BLOCK);
        if buffer.bytes.len() < room {
            buffer.bytes = vec![0; len.next_power_of_two() + 2 * BLOCK];
        }
        buffer.is_needed |= buffer.bytes.len() <= room * OVERSIZE;
        let start = buffer.bytes.as_ptr().align_offset(BLOCK) + (position % BLOCK as u64) as usize;
        let result = use_it(&mut buffer.bytes[start..start + len]);
        self.0.lock().push(buffer);
        result
    }

    /// Frees what a burst has left, even while small writes go on.
    pub(crate) fn trim(&self, now: Instant) {
        self.0.lock().retain_mut(|buffer| {
            if replace(&mut buffer.is_needed, false) {
                buffer.needed_at = Some(now);
            }
            buffer.needed_at.is_some_and(|at| now < at + KEPT)
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_writes_do_not_keep_the_buffers_of_a_burst() {
        let (staging, start) = (Staging::default(), Instant::now());
        let held = || staging.0.lock().iter().map(|it| it.bytes.len()).sum::<usize>() >> 20;
        staging.with(0, 4 << 20, |_| staging.with(0, 4 << 20, |_| ()));
        staging.trim(start);
        assert_eq!(held(), 8);
        staging.with(0, 3 << 20, |_| ());
        staging.trim(start + KEPT);
        assert_eq!(held(), 4);
        staging.with(0, 100, |_| ());
        staging.trim(start + 2 * KEPT);
        assert_eq!(held(), 0);
    }
}
