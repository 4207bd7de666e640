//! Copying a partition from its leader.

use bytes::Bytes;
use millrace_wire::{Batch, Offset, PartitionId, Timestamp};
use serde::{Deserialize, Serialize};

use crate::epochs::Epochs;
use crate::extension::{self, Extension};
use crate::marks::LaneMarks;
use crate::producers::Producers;
use crate::transactions::Transactions;
use crate::{AppendError, Log};

/// What a partition knows of the records below its start.
#[derive(Clone, Serialize, Deserialize)]
pub struct Snapshot {
    pub(crate) start: Offset,
    pub(crate) epochs: Epochs,
    pub(crate) producers: Producers,
    /// Sent as an [`Extension`].
    #[serde(skip)]
    pub(crate) transactions: Option<Box<Transactions>>,
    /// Likewise.
    #[serde(skip)]
    pub(crate) marks: LaneMarks,
}

/// For how long a leader has had some records. A replica that copies them dates them back by it, or
/// each new replica would keep them anew. Unlike a time, it holds on a node whose clock is wrong.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Age {
    /// None of them is younger.
    ms: i64,
    /// How much earlier their segment began, if it is still open. The copy's is sealed as soon.
    span_ms: i64,
}

impl Snapshot {
    pub fn start(&self) -> Offset {
        self.start
    }

    pub fn encode(&self) -> Bytes {
        let transactions =
            Extension::of_transactions(self.transactions.as_deref(), &self.producers);
        extension::encode(self, transactions.into_iter().chain(Extension::of_marks(&self.marks)))
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (mut snapshot, extensions) = extension::decode::<Self>(bytes)?;
        for extension in extensions {
            match extension {
                Extension::Transactions(transactions, markers) => {
                    snapshot.transactions = Some(transactions);
                    snapshot.producers.restore(markers);
                }
                Extension::Marks(marks) => snapshot.marks = marks,
                Extension::Transit(_) => return None,
            }
        }
        (snapshot.start >= Offset(0)).then_some(snapshot)
    }
}

impl Log {
    /// What a replica must [install](Self::install) before it copies the partition from its start.
    pub fn snapshot(&self, id: PartitionId) -> Option<Snapshot> {
        self.snapshot_at(id, Offset(0))
    }

    /// The snapshot that the partition would have after deleting its records below the committed `offset`.
    pub fn snapshot_at(&self, id: PartitionId, offset: Offset) -> Option<Snapshot> {
        self.inspect(id, |partition| {
            let (start, stored) =
                (offset.min(partition.end()).max(partition.start), &partition.stored);
            let (mut epochs, mut producers) = (stored.epochs.clone(), stored.producers.clone());
            epochs.truncate(start);
            producers.truncate(start);
            let transactions = stored.transactions.as_ref().map(|it| Box::new(it.below(start)));
            let mut marks = stored.marks.clone();
            marks.truncate(start);
            Snapshot { start, epochs, producers, transactions, marks }
        })
    }

    /// The age of the records from `offset` on, and the offset up to which they share it.
    pub fn age(&self, id: PartitionId, offset: Offset) -> Option<(Age, Offset)> {
        let now = self.options.clock.now();
        self.inspect(id, |partition| {
            let segment = partition.segment_from(offset)?;
            let ms = now.ms_since(segment.last_stored).max(0);
            let is_open = segment.name == partition.active().name;
            let span_ms = segment.last_stored.ms_since(segment.first_stored);
            Some((Age { ms, span_ms: if is_open { span_ms } else { 0 } }, segment.end))
        })?
    }

    /// Appends a batch of the leader's, with its offsets and epoch, and returns the new end.
    ///
    /// A gap that compaction left before it is filled with empty batches, so that recovery can go on
    /// taking every gap for damage. They get this batch's epoch, which may have begun in the gap.
    pub fn append_replicated(
        &self,
        id: PartitionId,
        mut batch: Batch,
        now: Timestamp,
        age: Age,
    ) -> Result<Offset, AppendError> {
        let stored_at = now.plus_ms(age.ms.saturating_neg());
        let state = &mut *self.state.lock();
        let partition = state.appendable(id)?;
        let (start, mut end) = (partition.start, partition.end());
        let mut header = batch.header();
        let misplaced = AppendError::Misplaced { end };
        if header.end_offset() <= end || header.last_offset_delta < 0 {
            return Err(misplaced);
        }
        if header.base_offset < end {
            // The leader's start lies inside this batch, or this is a filler of the leader's.
            if start < end && header.record_count > 0 {
                return Err(misplaced);
            }
            let Ok(rest) = batch.starting_at(end) else { return Err(misplaced) };
            (header, batch) = (rest.header(), rest);
        }
        match partition.stored.epochs.last().filter(|&(last, _)| last > header.leader_epoch) {
            // The snapshot may have come from a replica where a filler began that epoch early.
            Some((last, since)) if since < start => header.leader_epoch = last,
            Some(_) => return Err(misplaced),
            None => {}
        }
        self.check_room(state, partition, &header)?;
        while end < header.base_offset {
            let filler = Batch::filler(end..header.base_offset, header.leader_epoch);
            end = filler.end_offset();
            self.store(state, id, &filler.header(), filler, stored_at);
        }
        batch.assign(header.base_offset, header.leader_epoch);
        self.store(state, id, &header, batch, stored_at);
        if age.span_ms > 0
            && let Some(partition) = state.partitions.get_mut(&id)
        {
            // Any longer, and each batch would seal a segment of its own.
            let began = stored_at.plus_ms(-age.span_ms.min(partition.config.segment_ms - 1));
            let active = partition.active_mut();
            active.first_stored = active.first_stored.min(began);
        }
        Ok(header.end_offset())
    }
}
