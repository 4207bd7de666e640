//! A ring of memory that requests are read into, written to the disk from, and served from.
//!
//! Positions count bytes since the start. They fall into three runs: durable, then handed to the disk
//! thread, then reserved. Only reserved bytes are ever written to, and only by the network thread.
#![allow(unsafe_code)]

use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::thread::{self, JoinHandle};

use anyhow::{Result, anyhow, ensure};
use mio::Waker;

use crate::direct::{DirectFile, Pages};

/// More than the generator ever has in flight and unfetched together.
const RING_BYTES: usize = 128 << 20;
const BLOCK: usize = 4096;

struct Shared {
    ring: Pages,
    handed_over: AtomicUsize,
    durable: AtomicUsize,
}

pub(super) struct Journal {
    shared: Arc<Shared>,
    writer: Option<JoinHandle<io::Result<()>>>,
    handed_over: usize,
    reserved: usize,
    /// Where the requests start that have not arrived in full, in rising order.
    arriving: Vec<usize>,
}

/// Where the bytes at `positions` lie in the ring. No reservation wraps around.
pub(super) fn in_ring(positions: Range<usize>) -> Range<usize> {
    let start = positions.start % RING_BYTES;
    start..start + positions.len()
}

impl Journal {
    /// The file holds at least `bytes` before it is used again. It is written in full beforehand,
    /// so that a sync has no file system records to write. `waker` fires after each round.
    pub(super) fn start(bytes: u64, waker: Waker) -> Result<Self> {
        let file_bytes = (bytes as usize).next_multiple_of(RING_BYTES);
        let file = DirectFile::filled(file_bytes as u64)?.file;
        let ring = Pages::new(RING_BYTES)?;
        let shared = Arc::new(Shared { ring, handed_over: 0.into(), durable: 0.into() });
        let disk = Arc::clone(&shared);
        let writer = thread::spawn(move || {
            let mut written = 0;
            loop {
                let end = disk.handed_over.load(Acquire);
                if end == written {
                    thread::park();
                    continue;
                }
                while written < end {
                    let run = written..end.min((written + 1).next_multiple_of(RING_BYTES));
                    file.write_all_at(
                        disk.ring.part(in_ring(run.clone())),
                        (written % file_bytes) as u64,
                    )?;
                    written = run.end;
                }
                file.sync_data()?;
                disk.durable.store(end, Release);
                waker.wake()?;
            }
        });
        Ok(Self { shared, writer: Some(writer), handed_over: 0, reserved: 0, arriving: Vec::new() })
    }

    pub(super) fn durable(&self) -> usize {
        self.shared.durable.load(Acquire)
    }

    /// Makes room for a request, which holds back all after it until it has [`Self::arrived`].
    pub(super) fn reserve(&mut self, len: usize) -> Result<Range<usize>> {
        if self.reserved % RING_BYTES + len > RING_BYTES {
            self.reserved = self.reserved.next_multiple_of(RING_BYTES);
        }
        let positions = self.reserved..self.reserved + len;
        ensure!(positions.end + BLOCK - self.durable() <= RING_BYTES, "too much is in flight");
        self.reserved = positions.end;
        self.arriving.push(positions.start);
        Ok(positions)
    }

    pub(super) fn arrived(&mut self, start: usize) {
        self.arriving.retain(|other| *other != start);
    }

    pub(super) fn reserved_mut(&mut self, positions: Range<usize>) -> &mut [u8] {
        assert!(self.handed_over <= positions.start && positions.end <= self.reserved);
        // SAFETY: the disk thread reads only between `durable` and `handed_over`, which `reserve` keeps
        // from overlapping these in the ring. This thread's other slices all borrow `self`.
        unsafe { self.shared.ring.part_mut(in_ring(positions)) }
    }

    pub(super) fn ring(&self) -> &[u8] {
        self.shared.ring.part(0..RING_BYTES)
    }

    pub(super) fn waiting_bytes(&self) -> usize {
        self.reserved - self.handed_over
    }

    /// Hands whole blocks to the disk thread. The last block is padded only if that thread is idle.
    pub(super) fn hand_over(&mut self) -> Result<()> {
        if self.arriving.is_empty() && self.durable() == self.handed_over {
            self.reserved = self.reserved.next_multiple_of(BLOCK);
        }
        let end = self.arriving.first().unwrap_or(&self.reserved) / BLOCK * BLOCK;
        if let Some(stopped) = self.writer.take_if(|writer| writer.is_finished()) {
            stopped.join().map_err(|_| anyhow!("the disk thread panicked"))??;
        }
        if let Some(writer) = self.writer.as_ref().filter(|_| end > self.handed_over) {
            self.handed_over = end;
            self.shared.handed_over.store(end, Release);
            writer.thread().unpark();
        }
        Ok(())
    }
}
