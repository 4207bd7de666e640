//! Staging buffers whose blocks are aligned in memory, as direct I/O requires.

use parking_lot::Mutex;

use crate::BLOCK;

/// Reuses the buffer that was returned last, which is the likeliest to be in a processor cache.
#[derive(Default)]
pub(crate) struct Staging(Mutex<Vec<Vec<u8>>>);

impl Staging {
    /// Lends `len` bytes that are aligned in memory as `position` is in a file.
    pub(crate) fn with<T>(
        &self,
        position: u64,
        len: usize,
        use_it: impl FnOnce(&mut [u8]) -> T,
    ) -> T {
        let mut buffer = self.0.lock().pop().unwrap_or_default();
        if buffer.len() < len + 2 * BLOCK {
            buffer = vec![0; len.next_power_of_two() + 2 * BLOCK];
        }
        let start = buffer.as_ptr().align_offset(BLOCK) + (position % BLOCK as u64) as usize;
        let result = use_it(&mut buffer[start..start + len]);
        self.0.lock().push(buffer);
        result
    }

    pub(crate) fn release(&self) {
        self.0.lock().clear();
    }
}
