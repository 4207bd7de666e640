//! Reads that leave the disk free for syncs.
//!
//! A write waits behind the reads that the disk has queued, and Linux may let later reads pass it too.
//! So long reads take turns to bring one step each into the page cache, and between steps a write gets in.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::{FairMutex, Mutex};
use rustix::buffer::spare_capacity;
use rustix::io::{pread, retry_on_intr};

use crate::FilePath;

/// A shorter read takes no turn: it holds nothing up, and a commit may be waiting for it.
const LONG_BYTES: u64 = 128 << 10;
const STEP_BYTES: u64 = 1 << 20;
/// The most that waits to be read ahead. Past that the oldest is dropped, since its reader is the nearest.
const AHEAD_BYTES: u64 = 64 << 20;

#[derive(Default)]
pub(crate) struct Reading {
    turn: FairMutex<()>,
    ahead: Mutex<Ahead>,
}

#[derive(Default)]
struct Ahead {
    queue: VecDeque<(FilePath, Range<u64>)>,
    bytes: u64,
    /// Whether a thread is working through the queue.
    is_served: bool,
}

impl Reading {
    /// Up to `len` bytes, and fewer at the end of the file.
    pub(crate) fn read(&self, file: &File, position: u64, len: usize) -> io::Result<Vec<u8>> {
        let len = file.metadata()?.len().saturating_sub(position).min(len as u64);
        // A direct write leaves its last part of a block in the page cache, so the end alone proves nothing.
        let is_cached = || [len - 1, len / 2].iter().all(|at| page_cache::has(file, position + at));
        if len >= LONG_BYTES && !is_cached() {
            self.load(file, position..position + len);
        }
        let mut bytes = Vec::with_capacity(len as usize);
        while (bytes.len() as u64) < len {
            let at = position + bytes.len() as u64;
            if retry_on_intr(|| pread(file, spare_capacity(&mut bytes), at))? == 0 {
                break;
            }
        }
        bytes.truncate(len as usize);
        Ok(bytes)
    }

    /// Has `range` brought into the page cache. The first caller does that for all who come meanwhile,
    /// so reading ahead takes one thread, however slow the disk is.
    pub(crate) fn ahead(
        &self,
        path: FilePath,
        range: Range<u64>,
        open: impl Fn(&FilePath) -> io::Result<Arc<File>>,
    ) {
        let mut ahead = self.ahead.lock();
        ahead.push(path, range);
        if std::mem::replace(&mut ahead.is_served, true) {
            return;
        }
        while let Some((path, range)) = ahead.pop() {
            drop(ahead);
            // Retention may have taken the file.
            if let Ok(file) = open(&path) {
                self.load(&file, range);
            }
            ahead = self.ahead.lock();
        }
        ahead.is_served = false;
    }

    /// An error is left for the read itself to meet.
    fn load(&self, file: &File, range: Range<u64>) {
        for from in range.clone().step_by(STEP_BYTES as usize) {
            let _turn = self.turn.lock();
            if page_cache::load(file, from..range.end.min(from + STEP_BYTES)).is_err() {
                return;
            }
        }
    }
}

impl Ahead {
    fn push(&mut self, path: FilePath, range: Range<u64>) {
        self.bytes += range.end - range.start;
        self.queue.push_back((path, range));
        while self.bytes > AHEAD_BYTES {
            self.pop();
        }
    }

    fn pop(&mut self) -> Option<(FilePath, Range<u64>)> {
        self.queue.pop_front().inspect(|(_, range)| self.bytes -= range.end - range.start)
    }
}

#[cfg(target_os = "linux")]
mod page_cache {
    use std::fs::File;
    use std::io::{self, IoSliceMut};
    use std::ops::Range;

    use rustix::fs::{Advice, fadvise, sendfile};
    use rustix::io::{ReadWriteFlags, preadv2};

    /// A file system that cannot tell says no.
    pub(super) fn has(file: &File, position: u64) -> bool {
        preadv2(file, &mut [IoSliceMut::new(&mut [0])], position, ReadWriteFlags::NOWAIT) == Ok(1)
    }

    /// Sending the bytes nowhere waits for them and copies nothing. Unlike `POSIX_FADV_WILLNEED`,
    /// it also lets the kernel cache them in large pieces, which halves the work.
    pub(super) fn load(file: &File, Range { mut start, end }: Range<u64>) -> io::Result<()> {
        let nowhere = File::options().write(true).open("/dev/null")?;
        fadvise(file, 0, None, Advice::Sequential)?;
        while start < end {
            let len = (end - start) as usize;
            if sendfile(&nowhere, file, Some(&mut start), len)? == 0 {
                break;
            }
        }
        Ok(())
    }
}

#[cfg(not(target_os = "linux"))]
mod page_cache {
    use std::fs::File;
    use std::io;
    use std::ops::Range;

    pub(super) fn has(_: &File, _: u64) -> bool {
        true
    }

    pub(super) fn load(_: &File, _: Range<u64>) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;
    use crate::path;

    #[test]
    fn a_read_of_several_steps_gives_the_bytes_up_to_the_end_of_the_file() {
        let content: Vec<u8> = (0..3 * STEP_BYTES + 5).map(|at| (at % 251) as u8).collect();
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&content).unwrap();
        file.sync_data().unwrap();
        #[cfg(target_os = "linux")]
        rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed).unwrap();
        let reading = Reading::default();
        assert_eq!(reading.read(&file, 7, usize::MAX).unwrap(), content[7..]);
        assert_eq!(reading.read(&file, 4 * STEP_BYTES, 1 << 20).unwrap(), []);
    }

    #[test]
    fn one_caller_reads_ahead_for_all_and_only_the_newest_hints_wait() {
        let (reading, opened) = (Reading::default(), Mutex::new(Vec::new()));
        let half = || 0..AHEAD_BYTES / 2;
        reading.ahead(path("first"), half(), |file| {
            if *file == path("first") {
                for name in ["dropped", "second", "third"] {
                    reading.ahead(path(name), half(), |_| unreachable!());
                }
            }
            opened.lock().push(file.clone());
            Err(io::ErrorKind::NotFound.into())
        });
        assert_eq!(opened.into_inner(), ["first", "second", "third"].map(path));
        assert!(!reading.ahead.lock().is_served);
    }
}
