//! Direct I/O: memory that is aligned for it, and files that use it.
#![allow(unsafe_code)]

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::time::Instant;
use std::{io, ptr, slice, thread};

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rustix::fs::{OFlags, fcntl_setfl};
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous, munmap};

const CHUNK_BYTES: usize = 4 << 20;

/// Aligned memory, in huge pages where the system has them: a disk takes those in fewer pieces.
pub(crate) struct Pages {
    start: *mut u8,
    len: usize,
}

// SAFETY: it owns plain memory, and callers of `part_mut` answer for keeping accesses apart.
unsafe impl Send for Pages {}
// SAFETY: as above.
unsafe impl Sync for Pages {}

impl Pages {
    pub(crate) fn new(len: usize) -> io::Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks the address, so nothing that exists is mapped over.
        let start = unsafe { mmap_anonymous(ptr::null_mut(), len, access, MapFlags::PRIVATE)? };
        // SAFETY: this advice does not change the contents. A system without huge pages refuses it.
        let _ = unsafe { madvise(start, len, Advice::LinuxHugepage) };
        let mut pages = Self { start: start.cast(), len };
        pages.all_mut().fill(1);
        Ok(pages)
    }

    pub(crate) fn all_mut(&mut self) -> &mut [u8] {
        // SAFETY: the mapping is this long, and `self` is borrowed exclusively.
        unsafe { slice::from_raw_parts_mut(self.start, self.len) }
    }

    pub(crate) fn part(&self, range: Range<usize>) -> &[u8] {
        assert!(range.start <= range.end && range.end <= self.len);
        // SAFETY: the range lies within the mapping.
        unsafe { slice::from_raw_parts(self.start.add(range.start), range.len()) }
    }

    /// # Safety
    /// No other slice of `range` may exist while this one does.
    #[allow(clippy::mut_from_ref)]
    pub(crate) unsafe fn part_mut(&self, range: Range<usize>) -> &mut [u8] {
        assert!(range.start <= range.end && range.end <= self.len);
        // SAFETY: the range lies within the mapping, and the caller has it to itself.
        unsafe { slice::from_raw_parts_mut(self.start.add(range.start), range.len()) }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and no slice of it outlives `self`.
        let _ = unsafe { munmap(self.start.cast(), self.len) };
    }
}

/// A file that bypasses the page cache. It has no name, so it vanishes however its process ends.
pub(crate) struct DirectFile {
    pub(crate) file: File,
    chunks: usize,
}

impl DirectFile {
    /// Writes and syncs at least `bytes` of noise, so that every block really exists.
    pub(crate) fn filled(bytes: u64) -> io::Result<Self> {
        let file = tempfile::tempfile()?;
        fcntl_setfl(&file, OFlags::DIRECT)?;
        let mut chunk = Pages::new(CHUNK_BYTES)?;
        SmallRng::seed_from_u64(0).fill_bytes(chunk.all_mut());
        let chunks = (bytes as usize).div_ceil(CHUNK_BYTES);
        for index in 0..chunks {
            file.write_all_at(chunk.all_mut(), (index * CHUNK_BYTES) as u64)?;
        }
        file.sync_all()?;
        Ok(Self { file, chunks })
    }

    /// Reads the whole file, with `streams` reads at once, and returns the bytes per second.
    pub(crate) fn read_speed(&self, streams: usize) -> io::Result<f64> {
        let mut buffers = Pages::new(streams * CHUNK_BYTES)?;
        let start = Instant::now();
        thread::scope(|scope| {
            let readers =
                buffers.all_mut().chunks_mut(CHUNK_BYTES).enumerate().map(|(first, buffer)| {
                    let mut offsets =
                        (first..self.chunks).step_by(streams).map(|it| it * CHUNK_BYTES);
                    scope.spawn(move || {
                        offsets.try_for_each(|at| self.file.read_exact_at(buffer, at as u64))
                    })
                });
            let readers: Vec<_> = readers.collect();
            readers
                .into_iter()
                .try_for_each(|reader| reader.join().expect("a reader does not panic"))
        })?;
        Ok((self.chunks * CHUNK_BYTES) as f64 / start.elapsed().as_secs_f64())
    }
}
