//! Reading newest first. A log reads only forwards, so each partition is taken in stretches, from its
//! end down, and the partitions are merged by their messages' times.

use std::collections::{BinaryHeap, VecDeque};
use std::ops::ControlFlow;

use futures_util::future::join_all;
use millrace_broker::Page;
use millrace_wire::{Offset, PartitionIndex};

use super::Cursor;
use super::scan::{READ_BYTES, Scan, indexes, unreadable};
use crate::error::ApiError;
use crate::model::Message;
use crate::routes::Session;

/// How many partitions are read at once.
const PARALLEL_READS: usize = 16;

/// One partition's part in a scan.
struct Strand {
    index: PartitionIndex,
    earliest: Offset,
    /// Everything from here up to where the scan began has been examined.
    floor: Offset,
    /// How many offsets the next stretch has.
    stride: i64,
    /// What was found and is not yet in the answer, oldest first, each with its size.
    found: VecDeque<(Message, usize)>,
}

impl Strand {
    /// Whether its next message is unknown.
    fn needs_reading(&self) -> bool {
        self.found.is_empty() && self.floor > self.earliest
    }

    fn next_stretch(&self) -> Offset {
        Offset(self.floor.0.saturating_sub(self.stride)).max(self.earliest)
    }

    /// The offset above the newest that is not dealt with.
    fn position(&self) -> Offset {
        self.found.back().map_or(self.floor, |(message, _)| Offset(message.offset + 1))
    }
}

impl Scan<'_> {
    /// Says whether every partition was read to its start. If the scan's bounds keep it from looking
    /// at every partition, the answer is the newest of the others, and those move to the back of `cursors`.
    pub async fn read_backwards(&mut self, cursors: &mut [Cursor]) -> Result<bool, ApiError> {
        let Session { broker, caller } = self.session;
        let extents = broker.extents(caller, self.topic, indexes(cursors)).await;
        let stride = self.limit.div_ceil(cursors.len().max(1)).min(READ_BYTES) as i64;
        let mut strands = Vec::new();
        for (&(index, end), extent) in cursors.iter().zip(extents) {
            let extent = extent?;
            let (earliest, floor) = (extent.earliest, end.min(extent.latest));
            strands.push(Strand { index, earliest, floor, stride, found: VecDeque::new() });
        }

        let mut unread: VecDeque<_> = (0..strands.len()).collect();
        self.fill(&mut strands, &mut unread).await?;
        let next = |strands: &[Strand], at: usize| Some((strands[at].found.back()?.0.time, at));
        let mut newest: BinaryHeap<_> =
            (0..strands.len()).filter_map(|at| next(&strands, at)).collect();
        while let Some((_, at)) = newest.pop() {
            self.messages.extend(strands[at].found.pop_back().map(|(message, _)| message));
            if self.messages.len() == self.limit {
                break;
            }
            self.fill(&mut strands, &mut VecDeque::from([at])).await?;
            if strands[at].needs_reading() {
                break;
            }
            newest.extend(next(&strands, at));
        }

        for (cursor, strand) in cursors.iter_mut().zip(&strands) {
            cursor.1 = strand.position();
        }
        cursors.rotate_left(unread.front().copied().unwrap_or(0));
        Ok(strands.iter().all(|strand| strand.position() <= strand.earliest))
    }

    /// Reads the strands in `queue` by turns, until each has found a message or the scan is at a bound.
    async fn fill(
        &mut self,
        strands: &mut [Strand],
        queue: &mut VecDeque<usize>,
    ) -> Result<(), ApiError> {
        let Session { broker, caller } = self.session;
        queue.retain(|at| strands[*at].needs_reading());
        while !queue.is_empty() && self.may_go_on() {
            let mut reads = Vec::new();
            for at in queue.iter().take(PARALLEL_READS) {
                let from = (strands[*at].index, strands[*at].next_stretch());
                reads.push(broker.read_page(caller, self.topic, from, READ_BYTES, self.isolation));
            }
            for page in join_all(reads).await {
                let Some(at) = queue.pop_front_if(|_| self.may_go_on()) else { break };
                self.take_stretch(&mut strands[at], &page?)?;
                if strands[at].needs_reading() {
                    queue.push_back(at);
                }
            }
            // Reads from memory never wait, and other requests share this thread.
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    fn may_go_on(&self) -> bool {
        self.scan_bytes_left > 0 && self.answer_bytes_left > 0
    }

    /// Lowers the floor to the page's start, or shortens the stride if the page does not reach the floor.
    fn take_stretch(&mut self, strand: &mut Strand, page: &Page) -> Result<(), ApiError> {
        if page.from > strand.next_stretch() {
            strand.earliest = page.from;
        }
        let (index, stretch) = (strand.index, page.from..strand.floor);
        let end = page.batches.last().map_or(stretch.end, |batch| batch.end_offset());
        if end < stretch.end {
            strand.stride = (end - stretch.start).min(stretch.end - end).max(1);
            return Ok(());
        }
        if page.batches.iter().all(|batch| batch.header().record_count == 0) {
            // An aborted transaction may be long, and this is all that passing over it costs.
            let cost = if page.batches.is_empty() { 0 } else { READ_BYTES };
            self.scan_bytes_left = self.scan_bytes_left.saturating_sub(cost);
        }
        strand.floor = stretch.start.min(stretch.end);
        strand.stride = strand.stride.saturating_mul(2);
        let mut held = 0;
        for batch in &page.batches {
            let read = batch.for_each_record(|record| {
                if record.offset >= stretch.end {
                    return ControlFlow::Break(());
                }
                if record.offset >= stretch.start
                    && let Some((message, bytes)) = self.examine(index, &record)
                {
                    // A compressed page can hold more than an answer may. Its oldest wait for another.
                    while held > self.answer_bytes_left
                        && let Some((oldest, bytes)) = strand.found.pop_front()
                    {
                        (held, strand.floor) = (held - bytes, Offset(oldest.offset + 1));
                    }
                    held += bytes;
                    strand.found.push_back((message, bytes));
                }
                ControlFlow::Continue(())
            });
            read.map_err(|why| unreadable(index, stretch.start, why))?;
        }
        self.answer_bytes_left = self.answer_bytes_left.saturating_sub(held);
        Ok(())
    }
}
