//! Cuts a connection's bytes into frames, within the memory budget.
//!
//! A connection between frames has no buffer. A frame's buffer grows with the bytes that arrive,
//! not with the length that it declares, and is the one that the log later keeps.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Poll, ready};

use bytes::{Buf, Bytes};
use millrace_budget::{Budget, Charge};
use tokio::io::{AsyncRead, AsyncReadExt, ReadBuf};

use super::Close;

const LENGTH_BYTES: usize = 4;
/// One read takes this many bytes of small frames.
const SCRATCH_BYTES: usize = 16 << 10;
/// Room after a large frame for the start of the next, which saves a read for its length.
const LOOKAHEAD_BYTES: usize = 64;
/// What the allocations around a buffer cost.
const BUFFER_OVERHEAD: usize = 96;

thread_local! {
    static SCRATCH: RefCell<Box<[u8]>> = RefCell::new(vec![0; SCRATCH_BYTES].into());
}

pub(super) struct Frames {
    budget: Budget,
    /// The largest frame of an API.
    limit: Box<dyn Fn(Option<i16>) -> usize + Send + Sync>,
    /// The largest frame of any, which is lower during a login.
    pub ceiling: usize,
    /// Whole frames, each after its length.
    whole: Bytes,
    /// The start of the next one, and what pays for its capacity.
    partial: Vec<u8>,
    charge: Charge,
    /// A client that has really sent this much at once is trusted with such a buffer again.
    last_size: usize,
    pub received: u64,
    /// Whether it is we who keep the client waiting, for memory.
    pub is_held_back: bool,
}

impl Frames {
    pub fn new(
        budget: Budget,
        limit: impl Fn(Option<i16>) -> usize + Send + Sync + 'static,
    ) -> Self {
        let (charge, limit) = (budget.charge(0), Box::new(limit));
        Self {
            budget,
            limit,
            ceiling: usize::MAX,
            whole: Bytes::new(),
            partial: Vec::new(),
            charge,
            last_size: 0,
            received: 0,
            is_held_back: false,
        }
    }

    pub fn has_whole(&self) -> bool {
        !self.whole.is_empty()
    }

    pub fn has_partial(&self) -> bool {
        !self.partial.is_empty()
    }

    pub fn next(&mut self) -> Option<Bytes> {
        let len = self.whole.try_get_u32().ok()? as usize;
        // An empty rest would still pin the buffer.
        Some(if len == self.whole.len() {
            std::mem::take(&mut self.whole)
        } else {
            self.whole.split_to(len)
        })
    }

    /// Reads once. Call it only when no whole frame is left. It may be cancelled.
    pub async fn fill(&mut self, stream: &mut (impl AsyncRead + Unpin)) -> Result<(), Close> {
        let read = match self.frame_size(&self.partial)? {
            Some(size) => {
                if self.partial.len() == self.partial.capacity() {
                    let trusted =
                        (2 * self.last_size.max(self.partial.len())).max(SCRATCH_BYTES / 2);
                    self.grow_to((size + LOOKAHEAD_BYTES).min(trusted)).await;
                }
                stream.read_buf(&mut self.partial).await?
            }
            None => self.read_start(stream).await?,
        };
        if read == 0 {
            return Err(Close::Left);
        }
        self.received += read as u64;
        self.split_whole();
        Ok(())
    }

    /// Reads into the thread's scratch space, so that waiting for a frame costs no memory.
    async fn read_start(&mut self, stream: &mut (impl AsyncRead + Unpin)) -> Result<usize, Close> {
        if self.budget.is_exhausted() {
            self.is_held_back = true;
            self.charge.grow(BUFFER_OVERHEAD).await;
        }
        self.is_held_back = false;
        let len = if self.last_size > SCRATCH_BYTES { LOOKAHEAD_BYTES } else { SCRATCH_BYTES };
        poll_fn(|context| {
            SCRATCH.with_borrow_mut(|scratch| {
                let mut buffer = ReadBuf::new(&mut scratch[..len]);
                ready!(Pin::new(&mut *stream).poll_read(context, &mut buffer))?;
                self.keep(buffer.filled());
                Poll::Ready(Ok(buffer.filled().len()))
            })
        })
        .await
    }

    fn keep(&mut self, bytes: &[u8]) {
        let before = self.partial.capacity();
        self.partial.reserve_exact(bytes.len());
        self.partial.extend_from_slice(bytes);
        self.charge.add(self.partial.capacity() - before);
    }

    async fn grow_to(&mut self, capacity: usize) {
        self.is_held_back = true;
        self.charge.grow(capacity - self.partial.capacity()).await;
        self.is_held_back = false;
        self.partial.reserve_exact(capacity - self.partial.len());
    }

    fn split_whole(&mut self) {
        let mut end = 0;
        // A frame that is over the limit is reported by the next `fill`, after those before it were served.
        while let Ok(Some(size)) = self.frame_size(&self.partial[end..])
            && end + size <= self.partial.len()
        {
            end += size;
            self.last_size = size;
        }
        if end > 0 {
            let buffer = std::mem::take(&mut self.partial);
            let mut charge = std::mem::replace(&mut self.charge, self.budget.charge(0));
            self.keep(&buffer[end..]);
            charge.add(BUFFER_OVERHEAD);
            self.whole = charge.pin(buffer);
            self.whole.truncate(end);
        }
    }

    /// The size, with its length, of the frame that starts `bytes`, once that is known.
    fn frame_size(&self, mut bytes: &[u8]) -> Result<Option<usize>, Close> {
        let Ok(len) = bytes.try_get_i32() else { return Ok(None) };
        let limit = (self.limit)(bytes.try_get_i16().ok()).min(self.ceiling);
        let size = usize::try_from(len).ok().filter(|len| (1..=limit).contains(len));
        size.map(|len| Some(LENGTH_BYTES + len)).ok_or(Close::FrameSize { len, limit })
    }
}
