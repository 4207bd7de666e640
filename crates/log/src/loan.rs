//! Lending batches to a replica that mends itself.
//!
//! Any replica may lend, whatever its role, but only where the two logs are known to agree.

use std::ops::Range;

use millrace_wire::{Batch, LeaderEpoch, Offset, PartitionId};
use serde::{Deserialize, Serialize};

use crate::salvage::Salvage;
use crate::{Aborts, Log, Read, ReadError};

/// The most that is lent at a time, unless a single batch is larger.
const LOAN_BYTES: usize = 1 << 20;

/// What one replica asks of another.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Want {
    pub partition: PartitionId,
    pub offsets: Range<Offset>,
    /// An epoch of the asker's, and where it ends. Two logs agree as far as both have one epoch.
    pub epoch: LeaderEpoch,
    pub(crate) epoch_end: Offset,
    /// Whether the asker may have removed the aborted records there, and forgotten which they were.
    pub(crate) is_compacted: bool,
}

#[derive(Debug)]
pub enum Loan {
    /// The first of what was wanted.
    Batches(Vec<Batch>),
    /// This log reaches there, but cannot give the first. Its own copy is damaged below that offset.
    DamagedUntil(Offset),
    /// This log is too short, has other records there, or has deleted them.
    Lacking,
}

impl Log {
    pub async fn lend(&self, want: &Want) -> Result<Loan, ReadError> {
        let (id, from) = (want.partition, want.offsets.start);
        let agreed = || match self.end_of_epoch(id, want.epoch) {
            Some((epoch, end)) if epoch == want.epoch => end.min(want.epoch_end),
            _ => from,
        };
        let before = agreed();
        if before <= from {
            return Ok(Loan::Lacking);
        }
        let read =
            Read { from, up_to: Offset(i64::MAX), max_bytes: LOAN_BYTES, at_least_one: true };
        match self.read(id, read).await {
            Ok(stored) => {
                // A cut may have come between.
                let until = before.min(agreed()).min(want.offsets.end);
                let mut batches = stored.batches;
                let wanted = batches.partition_point(|batch| batch.base_offset() < until);
                // A gap that compaction left is lent too, as the batch behind it.
                batches.truncate(wanted.max(usize::from(from < until)));
                match batches.last().map(Batch::end_offset) {
                    None => Ok(Loan::Lacking),
                    Some(end) if want.is_compacted => {
                        self.without_aborted(id, from..end, batches).await
                    }
                    Some(_) => Ok(Loan::Batches(batches)),
                }
            }
            Err(ReadError::Damaged(_)) => {
                let segment = self.inspect(id, |it| it.segment_from(from).cloned()).flatten();
                let Some(segment) = segment else { return Ok(Loan::Lacking) };
                let hole = Salvage::new(self, id, &segment, from).await?.next_hole(from).await?;
                let hole = hole.filter(|hole| hole.start <= from);
                Ok(Loan::DamagedUntil(hole.map_or(from, |hole| hole.end)))
            }
            Err(ReadError::OutOfRange { .. } | ReadError::UnknownPartition) => Ok(Loan::Lacking),
            Err(error) => Err(error),
        }
    }

    /// Empties the aborted batches, and stops at one whose transaction is still open here.
    async fn without_aborted(
        &self,
        id: PartitionId,
        offsets: Range<Offset>,
        mut batches: Vec<Batch>,
    ) -> Result<Loan, ReadError> {
        let first_open = self.inspect(id, |partition| {
            partition.stored.transactions.as_ref()?.open().map(|(_, open)| open.first).min()
        });
        let decided = first_open.flatten().unwrap_or(offsets.end);
        batches.retain(|batch| batch.base_offset() < decided);
        if batches.is_empty() {
            return Ok(Loan::DamagedUntil(offsets.start));
        }
        let aborts = Aborts::from(self.aborted(id, offsets).await?);
        for batch in batches.iter_mut().filter(|batch| !batch.header().control) {
            if aborts.cover(&batch.header()) {
                *batch = batch.emptied();
            }
        }
        Ok(Loan::Batches(batches))
    }
}
