//! Staging buffers whose blocks are aligned in memory, as direct I/O requires.

use std::io;
use std::mem::replace;
use std::time::{Duration, Instant};

use memmap2::MmapMut;
use parking_lot::Mutex;

use crate::BLOCK;

/// How long a buffer is kept for writes of its size.
const KEPT: Duration = Duration::from_secs(2);
/// A write needs a buffer that is at most this many times its size.
const OVERSIZE: usize = 8;
const HUGE_PAGE: usize = 2 << 20;
/// A disk takes a write in one piece for each page, so from this size on a huge page pays.
const LARGE_BYTES: usize = 128 << 10;

/// Reuses the buffer that was returned last, which is the likeliest to be in a processor cache.
#[derive(Default)]
pub(crate) struct Staging(Mutex<Vec<Buffer>>);

/// A mapping of its own, since the heap's memory stays on the pages that it was first used with.
struct Buffer {
    pages: MmapMut,
    /// The longest write that it takes.
    capacity: usize,
    is_huge: bool,
    /// Whether a write has needed it since the last trim.
    is_needed: bool,
    /// The last trim that found it needed.
    needed_at: Option<Instant>,
}

impl Staging {
    /// Lends `len` bytes that are aligned in memory as `position` is in a file.
    pub(crate) fn with(
        &self,
        position: u64,
        len: usize,
        use_it: impl FnOnce(&mut [u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        let wants_huge = len >= LARGE_BYTES && may_have_huge_pages();
        let last = self.0.lock().pop();
        let fit = last.filter(|it| it.capacity >= len && (it.is_huge || !wants_huge));
        let mut buffer = fit.map_or_else(|| Buffer::new(len, wants_huge), Ok)?;
        buffer.is_needed |= buffer.capacity <= len.max(BLOCK) * OVERSIZE;
        let start = buffer.pages.as_ptr().align_offset(alignment(buffer.is_huge))
            + (position % BLOCK as u64) as usize;
        let result = use_it(&mut buffer.pages[start..start + len]);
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

impl Buffer {
    fn new(len: usize, is_huge: bool) -> io::Result<Self> {
        let (capacity, alignment) = (len.next_power_of_two(), alignment(is_huge));
        // Pages that are never touched take no memory.
        let pages = MmapMut::map_anon((capacity + BLOCK).next_multiple_of(alignment) + alignment)?;
        #[cfg(target_os = "linux")]
        if is_huge {
            // A system without huge pages refuses.
            let _ = pages.advise(memmap2::Advice::HugePage);
        }
        Ok(Self { pages, capacity, is_huge, is_needed: false, needed_at: None })
    }
}

fn alignment(is_huge: bool) -> usize {
    if is_huge { HUGE_PAGE } else { BLOCK }
}

/// The process turns them on and off with its load.
#[cfg(target_os = "linux")]
fn may_have_huge_pages() -> bool {
    rustix::thread::transparent_huge_pages_are_disabled() == Ok(false)
}

#[cfg(not(target_os = "linux"))]
fn may_have_huge_pages() -> bool {
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_writes_do_not_keep_the_buffers_of_a_burst() {
        let (staging, start) = (Staging::default(), Instant::now());
        let held = || staging.0.lock().iter().map(|it| it.capacity).sum::<usize>() >> 20;
        let write = |len| staging.with(0, len, |_| Ok(()));
        staging.with(0, 4 << 20, |_| write(4 << 20)).unwrap();
        staging.trim(start);
        assert_eq!(held(), 8);
        write(3 << 20).unwrap();
        staging.trim(start + KEPT);
        assert_eq!(held(), 4);
        write(100).unwrap();
        staging.trim(start + 2 * KEPT);
        assert_eq!(held(), 0);
    }

    #[test]
    fn a_buffer_is_aligned_as_its_place_in_the_file_at_every_size() {
        let staging = Staging::default();
        for len in [0, 1, BLOCK, LARGE_BYTES - 1, LARGE_BYTES, HUGE_PAGE, HUGE_PAGE + 1, 7] {
            for position in [0, 1, 3 * BLOCK - 1] {
                let check = |bytes: &mut [u8]| {
                    bytes.fill(1);
                    assert_eq!(
                        (bytes.len(), bytes.as_ptr().addr() % BLOCK),
                        (len, position % BLOCK)
                    );
                    Ok(())
                };
                staging.with(position as u64, len, check).unwrap();
            }
        }
    }
}
