//! Reading for a consumer, which may want only what transactions have committed.

use millrace_wire::{Batch, Offset, PartitionId};
use serde::{Deserialize, Serialize};

use super::Aborted;
use crate::partition::Partition;
use crate::{Log, Read, ReadError, Stored};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Isolation {
    /// All that is replicated, whatever becomes of its transaction.
    #[default]
    Uncommitted,
    /// Only what lies below the stable offset, with the aborted transactions among it.
    Committed,
}

/// What [`Log::read_visible`] found.
pub struct Visible {
    pub start: Offset,
    /// As [`Log::stable`] gives it.
    pub stable: Offset,
    /// With [`Isolation::Committed`], those that concern the batches.
    pub aborted: Vec<Aborted>,
    /// The read to pass to [`Log::read_isolated`], if it takes the disk.
    pub stored: Option<Read>,
}

impl Isolation {
    /// The offset at which such a reader stops.
    pub fn end(self, high_watermark: Offset, stable: Offset) -> Offset {
        match self {
            Self::Uncommitted => high_watermark,
            Self::Committed => stable,
        }
    }
}

impl Partition {
    pub(crate) fn stable(&mut self, committed: Offset) -> Offset {
        let Some(transactions) = &mut self.stored.transactions else { return committed };
        // The damage may hide a marker.
        let committed =
            self.stored.damage.as_ref().map_or(committed, |it| it.offset.min(committed));
        // Retention does not wait for a transaction to end.
        transactions.settle(committed).max(self.start.min(committed))
    }
}

impl Log {
    /// The last stable offset: every transaction with a batch below it has a marker below
    /// `committed`, the owner's high watermark.
    pub fn stable(&self, id: PartitionId, committed: Offset) -> Option<Offset> {
        Some(self.state.lock().partitions.get_mut(&id)?.stable(committed))
    }

    /// Like [`Self::read_cached`]. `read` must go up to the high watermark.
    pub fn read_visible(
        &self,
        id: PartitionId,
        mut read: Read,
        isolation: Isolation,
        batches: &mut Vec<Batch>,
    ) -> Result<Visible, ReadError> {
        let mut state = self.state.lock();
        let partition = state.partitions.get_mut(&id).ok_or(ReadError::UnknownPartition)?;
        let stable = partition.stable(read.up_to);
        read.up_to = isolation.end(read.up_to, stable);
        let (had, mut aborted) = (batches.len(), Vec::new());
        let mut is_cached = partition.read_cached(read, batches)?;
        if isolation == Isolation::Committed
            && let Some(transactions) = &partition.stored.transactions
            && let Some(last) = batches[had..].last()
        {
            let offsets = read.from..last.end_offset();
            is_cached = !transactions.aborted.needs_pages(&offsets);
            if is_cached {
                aborted.extend(transactions.aborted.recent(&offsets, transactions.longest));
            } else {
                batches.truncate(had);
            }
        }
        Ok(Visible {
            start: partition.start,
            stable,
            aborted,
            stored: (!is_cached).then_some(read),
        })
    }

    /// [`Self::read`], and with [`Isolation::Committed`] the aborted transactions that concern it.
    pub async fn read_isolated(
        &self,
        id: PartitionId,
        read: Read,
        isolation: Isolation,
    ) -> Result<(Stored, Vec<Aborted>), ReadError> {
        if isolation == Isolation::Uncommitted {
            return Ok((self.read(id, read).await?, Vec::new()));
        }
        let revision = || {
            let of = |it: &Partition| Some(it.stored.transactions.as_ref()?.aborted.revision);
            self.inspect(id, of).flatten()
        };
        loop {
            let before = revision();
            let stored = self.read(id, read).await?;
            let aborted = match stored.batches.last() {
                Some(last) => self.aborted(id, read.from..last.end_offset()).await,
                None => Ok(Vec::new()),
            };
            if revision() == before {
                return Ok((stored, aborted?));
            }
        }
    }
}
