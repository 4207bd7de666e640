//! Cold reads. Each call goes as far as the cache lets it, and starts the download that it lacks.

use std::ops::Range;
use std::sync::Arc;
use std::task::{Poll, Waker, ready};

use bytes::Bytes;
use millrace_log::{Aborted, Found, Read};
use millrace_metadata::ObjectName;
use millrace_wire::{Batch, Offset, Timestamp, split_unchanged};
use serde::de::DeserializeOwned;

use crate::cache::Part;
use crate::manifest::{decode, spans_from};
use crate::segment::{Chunk, Index};
use crate::shelf::Kind;
use crate::{Cache, CloudError, Manifest, Shelf, Span};

const CHUNKS_AHEAD: usize = 6;

/// A reader that asks for less is taken to want one message, and gets no read-ahead.
const STREAMING_BYTES: usize = 128 << 10;

/// What the batches without records may add to the first that has any.
const MAX_BARE_BYTES: usize = 4 << 10;

/// Lets every span pass.
const ANY_TIME: Timestamp = Timestamp(i64::MIN);

type Polled<T> = Poll<Result<T, CloudError>>;

/// What one manifest lists. `waker` hears when a call that was pending may go further.
pub struct Archive<'a> {
    pub cache: &'a Arc<Cache>,
    pub shelf: Shelf,
    pub manifest: ObjectName,
    pub waker: Option<&'a Waker>,
}

fn part_of(segment: &Span, chunk: &Chunk) -> Part {
    let len = chunk.bytes.end.saturating_sub(chunk.bytes.start) as usize;
    let weight = len.saturating_add(chunk.batches as usize * size_of::<Batch>());
    let object = (Kind::Segment, segment.name);
    Part { object, from: chunk.bytes.start, chunk: Some((chunk.bytes.end, weight)) }
}

impl Archive<'_> {
    /// Batches as the log would give them, and the aborted transactions among them.
    pub fn read(&self, read: Read) -> Polled<(Vec<Batch>, Vec<Aborted>)> {
        let gap = CloudError::Gap(read.from);
        let segment = ready!(self.segment_at(read.from))?;
        let index = ready!(self.index(&segment))?;
        let chunk = index.chunks_from(read.from).first().ok_or(gap)?;
        let polled = self.batches(&segment, chunk);
        if read.max_bytes >= STREAMING_BYTES {
            let (cache, shelf, manifest) = (self.cache, self.shelf.clone(), self.manifest);
            // Whatever fails there is reported to the read that needs it.
            let _ = Archive { cache, shelf, manifest, waker: None }.read_ahead(chunk.end);
        }
        let all = ready!(polled)?;
        let rest = &all[all.partition_point(|batch| batch.end_offset() <= read.from)..];
        // Some consumers never get past an answer of empty batches alone.
        let (mut bytes, mut is_bare) = (0, read.at_least_one);
        let fits = |batch: &&Batch| {
            bytes += batch.size();
            let fits = batch.end_offset() <= read.up_to && (is_bare || bytes <= read.max_bytes);
            is_bare &= batch.header().record_count == 0 && bytes < MAX_BARE_BYTES;
            fits
        };
        let batches: Vec<Batch> = rest.iter().take_while(fits).cloned().collect();
        if batches.len() == rest.len() {
            self.cache.spent(&self.shelf, part_of(&segment, chunk));
        }
        let Some(end) = batches.last().map(Batch::end_offset) else {
            return Poll::Ready(Ok(Default::default()));
        };
        let aborted = index.aborted.iter().filter(|it| it.marker >= read.from && it.first < end);
        Poll::Ready(Ok((batches, aborted.copied().collect())))
    }

    /// The first record whose timestamp is `time` or later, in the segments that have any of `offsets`.
    pub fn find_time(&self, time: Timestamp, offsets: Range<Offset>) -> Polled<Option<Found>> {
        let mut from = offsets.start;
        while let Some(segment) = ready!(self.next_segment(from, time))?
            && segment.offsets.start < offsets.end
        {
            let index = ready!(self.index(&segment))?;
            for chunk in index.chunks_from(from).iter().filter(|it| it.max_timestamp >= time) {
                for batch in ready!(self.batches(&segment, chunk))?.iter() {
                    let found = batch.first_at_or_after(time, from).map_err(|_| {
                        CloudError::Damaged(self.shelf.key((Kind::Segment, segment.name)))
                    })?;
                    if let Some((offset, timestamp)) = found {
                        let epoch = batch.header().leader_epoch;
                        return Poll::Ready(Ok(Some(Found { offset, timestamp, epoch })));
                    }
                }
            }
            from = segment.offsets.end;
        }
        Poll::Ready(Ok(None))
    }

    pub fn manifest(&self) -> Polled<Arc<Manifest>> {
        self.list(Kind::Manifest, self.manifest, 0)
    }

    pub fn segment_at(&self, offset: Offset) -> Polled<Span> {
        let next = ready!(self.next_segment(offset, ANY_TIME))?;
        Poll::Ready(next.filter(|it| it.offsets.start <= offset).ok_or(CloudError::Gap(offset)))
    }

    fn read_ahead(&self, mut from: Offset) -> Polled<()> {
        let mut left = CHUNKS_AHEAD;
        while left > 0
            && let Some(segment) = ready!(self.next_segment(from, ANY_TIME))?
        {
            for chunk in ready!(self.index(&segment))?.chunks_from(from).iter().take(left) {
                let _ = self.batches(&segment, chunk)?;
                left -= 1;
            }
            from = segment.offsets.end;
        }
        Poll::Ready(Ok(()))
    }

    /// The first that ends above `from` and has a timestamp of `time` or later.
    fn next_segment(&self, from: Offset, time: Timestamp) -> Polled<Option<Span>> {
        let manifest = ready!(self.manifest())?;
        let is_late = |span: &&Span| span.max_timestamp >= time;
        for page in spans_from(&manifest.pages, from).iter().filter(is_late) {
            let segments = ready!(self.list::<Vec<Span>>(Kind::Page, page.name, 0))?;
            let live = spans_from(&segments, from.max(page.offsets.start));
            if let Some(segment) = live.iter().find(is_late) {
                return Poll::Ready(Ok(Some(segment.clone())));
            }
        }
        Poll::Ready(Ok(spans_from(&manifest.recent, from).iter().find(is_late).cloned()))
    }

    fn index(&self, segment: &Span) -> Polled<Arc<Index>> {
        self.list(Kind::Segment, segment.name, segment.bytes)
    }

    fn list<T>(&self, kind: Kind, name: ObjectName, from: u64) -> Polled<Arc<T>>
    where
        T: DeserializeOwned + Send + Sync + 'static,
    {
        let part = Part { object: (kind, name), from, chunk: None };
        self.cache.poll(&self.shelf, part, self.waker, |bytes: Bytes| decode(&bytes))
    }

    fn batches(&self, segment: &Span, chunk: &Chunk) -> Polled<Arc<Vec<Batch>>> {
        let crc = chunk.crc;
        let split = move |bytes| split_unchanged(bytes, crc);
        self.cache.poll(&self.shelf, part_of(segment, chunk), self.waker, split)
    }
}
