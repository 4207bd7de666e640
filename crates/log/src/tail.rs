//! A partition's newest batches, in memory.
//!
//! Positions here count the bytes of the partition's stream, across segments, within one run.

use std::collections::VecDeque;
use std::ops::Range;

use millrace_wire::{Batch, Offset};
use smallvec::SmallVec;

pub(crate) struct Tail {
    batches: VecDeque<Cached>,
    /// All that was appended.
    pub end: u64,
    /// Taken by a commit round.
    pub claimed: u64,
    /// Safe from a power cut.
    pub synced: u64,
    /// Written to the segments. Batches that reach above this cannot be evicted.
    pub swept: u64,
    /// In synced segments, and recorded in the catalog.
    pub checkpointed: u64,
}

struct Cached {
    batch: Batch,
    end: u64,
    /// The log's `weight_appended` when it came.
    stamp: u64,
}

/// A stretch of the stream, which need not start or end with a batch.
#[derive(Default)]
pub(crate) struct Run {
    batches: SmallVec<[Batch; 2]>,
    skip: usize,
}

impl Tail {
    pub fn at(end: u64) -> Self {
        Self {
            batches: VecDeque::new(),
            end,
            claimed: end,
            synced: end,
            swept: end,
            checkpointed: end,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    pub fn push(&mut self, batch: Batch, stamp: u64) {
        self.end += batch.size() as u64;
        self.batches.push_back(Cached { batch, end: self.end, stamp });
    }

    /// The batches from the one that holds `offset`, unless that one was evicted.
    pub fn batches_from(&self, offset: Offset) -> Option<impl Iterator<Item = &Batch>> {
        self.batches.front().filter(|first| first.batch.base_offset() <= offset)?;
        let first = self.search(|cached| cached.batch.base_offset() <= offset) - 1;
        Some(self.batches.range(first..).map(|cached| &cached.batch))
    }

    /// The bytes of `stream`, which must not be swept yet.
    pub fn run(&self, stream: Range<u64>) -> Run {
        if stream.is_empty() {
            return Run::default();
        }
        let first = self.search(|cached| cached.end <= stream.start);
        let batches = self.batches.range(first..).take_while(|cached| cached.start() < stream.end);
        Run {
            batches: batches.map(|cached| cached.batch.clone()).collect(),
            skip: (stream.start - self.batches[first].start()) as usize,
        }
    }

    /// The last boundary between batches at or before `position`, and the offset there. It is
    /// `None` at the end of the stream.
    pub fn boundary(&self, position: u64) -> Option<(u64, Offset)> {
        let cached = self.batches.get(self.search(|cached| cached.end <= position))?;
        Some((cached.start(), cached.batch.base_offset()))
    }

    /// Moves out the swept batches that came before `stamp`, for the caller to drop without the lock.
    pub fn evict(&mut self, stamp: u64, evicted: &mut Vec<Batch>) {
        while let Some(cached) =
            self.batches.pop_front_if(|cached| cached.stamp < stamp && cached.end <= self.swept)
        {
            evicted.push(cached.batch);
        }
        if self.batches.len() <= self.batches.capacity() / 8 {
            self.batches.shrink_to(self.batches.len() * 4);
        }
    }

    /// `partition_point`, galloping from the back, where nearly every search ends.
    fn search(&self, is_before: impl Fn(&Cached) -> bool) -> usize {
        let mut high = self.batches.len();
        let mut step = 1;
        while high >= step && !is_before(&self.batches[high - step]) {
            high -= step;
            step *= 2;
        }
        let mut low = (high + 1).saturating_sub(step);
        while low < high {
            let middle = low.midpoint(high);
            if is_before(&self.batches[middle]) { low = middle + 1 } else { high = middle }
        }
        low
    }
}

impl Cached {
    fn start(&self) -> u64 {
        self.end - self.batch.size() as u64
    }
}

impl Run {
    /// Fills `out`, which is as long as the run.
    pub fn copy_to(&self, mut out: &mut [u8]) {
        let mut skip = self.skip;
        for batch in &self.batches {
            let (part, rest) = out.split_at_mut((batch.size() - skip).min(out.len()));
            batch.copy_to(skip, part);
            (out, skip) = (rest, 0);
        }
    }
}
