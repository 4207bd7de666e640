//! Reads the audit log from its newest entry backwards.

use std::ops::ControlFlow;

use millrace_access::audit::{AuditEntry, Backlog};
use millrace_access::{Operation, Resource};
use millrace_metadata::AUDIT_TOPIC;
use millrace_wire::{Offset, PartitionIndex, Timestamp, TopicId};

use crate::{Broker, Caller, Error, Fault, Isolation};

/// How many entries of a partition are read at a time.
const STEP: i64 = 500;
const READ_BYTES: usize = 256 << 10;
/// The most that one call examines, and that it answers with.
const SCAN_BYTES: usize = 16 << 20;
const ANSWER_BYTES: usize = 2 << 20;

/// For each partition, the offset below which a reader has yet to look.
pub type AuditPosition = [i64; Backlog::SHELVES];

#[derive(Debug, Default)]
pub struct AuditPage {
    /// Newest first.
    pub entries: Vec<AuditEntry>,
    /// `None` at the log's start.
    pub next: Option<AuditPosition>,
}

struct Found {
    offset: i64,
    bytes: usize,
    entry: AuditEntry,
}

/// One partition, as it is read backwards.
struct Rewind {
    index: PartitionIndex,
    floor: i64,
    /// All from here on is in `read`, or has been taken.
    unread_below: i64,
    /// Oldest first.
    read: Vec<Found>,
}

impl Broker {
    /// Up to `limit` entries that are `wanted`. A page may be short or empty, and still have a next.
    pub async fn read_audit_log(
        &self,
        caller: &Caller,
        (position, limit): (Option<AuditPosition>, usize),
        since: Timestamp,
        wanted: impl Fn(&AuditEntry) -> bool,
    ) -> Result<AuditPage, Fault> {
        self.authorize(caller, Operation::Read, Resource::Cluster)?;
        self.drain_audit_backlog().await;
        let topic = self.image().topic(AUDIT_TOPIC).map(|topic| topic.id);
        let Some(topic) = topic else { return Ok(AuditPage::default()) };
        let caller = &caller.cleared();
        let indexes = Vec::from_iter((0..Backlog::SHELVES as i32).map(PartitionIndex));
        // An entry is stored after it happens, so none below these happened since.
        let floors = self.offsets_at(caller, topic, indexes.clone(), since).await;
        let extents = self.extents(caller, topic, indexes.clone()).await;
        let mut shelves = Vec::new();
        for ((index, floor), extent) in indexes.into_iter().zip(floors).zip(extents) {
            let unread_below =
                extent?.latest.0.min(position.map_or(i64::MAX, |it| it[shelves.len()]));
            shelves.push(Rewind { index, floor: floor?.0, unread_below, read: Vec::new() });
        }

        let (mut entries, mut scanned, mut answered) = (Vec::new(), 0, 0);
        loop {
            for shelf in &mut shelves {
                while shelf.read.is_empty() && shelf.unread_below > shelf.floor {
                    self.rewind(caller, topic, shelf).await?;
                }
            }
            if entries.len() >= limit || scanned >= SCAN_BYTES || answered >= ANSWER_BYTES {
                break;
            }
            let newest =
                shelves.iter_mut().max_by_key(|it| it.read.last().map(|it| it.entry.time_ms));
            let Some(found) = newest.and_then(|shelf| shelf.read.pop()) else { break };
            scanned += found.bytes;
            if found.entry.time_ms >= since.0 && wanted(&found.entry) {
                answered += found.bytes;
                entries.push(found.entry);
            }
        }
        let below = |place: usize| shelves[place].read.last().map_or(0, |it| it.offset + 1);
        let has_more = shelves.iter().any(|shelf| !shelf.read.is_empty());
        Ok(AuditPage { entries, next: has_more.then(|| std::array::from_fn(below)) })
    }

    async fn rewind(
        &self,
        caller: &Caller,
        topic: TopicId,
        shelf: &mut Rewind,
    ) -> Result<(), Fault> {
        let span = shelf.floor.max(shelf.unread_below - STEP)..shelf.unread_below;
        let mut next = Offset(span.start);
        while next.0 < span.end {
            let place = (shelf.index, next);
            let page =
                self.read_page(caller, topic, place, READ_BYTES, Isolation::Uncommitted).await?;
            for batch in &page.batches {
                let read = batch.for_each_record(|record| {
                    let (offset, json) = (record.offset.0, record.value.unwrap_or_default());
                    if (next.0..span.end).contains(&offset) {
                        let entry = AuditEntry::decode(json);
                        shelf.read.extend(entry.map(|entry| Found {
                            offset,
                            bytes: json.len(),
                            entry,
                        }));
                    }
                    ControlFlow::Continue(())
                });
                read.map_err(Error::from)?;
            }
            next = page.batches.last().map_or(Offset(span.end), |batch| batch.end_offset());
        }
        shelf.unread_below = span.start;
        // Reads from memory never wait, and other requests share this thread.
        tokio::task::yield_now().await;
        Ok(())
    }
}
