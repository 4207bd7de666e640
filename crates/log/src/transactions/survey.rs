//! Finding transactions again in the batches themselves.

use std::ops::Range;

use millrace_wire::{Offset, PartitionId};

use super::{Aborted, OpenSet, Step};
use crate::{Log, Read, ReadError};

const STEP_BYTES: usize = 1 << 20;

impl Log {
    /// The transactions that a cut at `end` reopens, of those that the partition has let go of.
    /// It reads only for a cut that takes committed markers, as a repair may.
    pub(crate) async fn reopened_by_cut(
        &self,
        id: PartitionId,
        end: Offset,
    ) -> Result<OpenSet, ReadError> {
        let from = self.inspect(id, |it| it.stored.transactions.as_ref()?.survey_from(end));
        match from.flatten() {
            Some(from) => self.survey(id, from..end, drop).await,
            None => Ok(OpenSet::default()),
        }
    }

    /// Follows the transactions through what is left of `offsets`, as if none began earlier.
    /// Returns those that are open at the end.
    pub(super) async fn survey(
        &self,
        id: PartitionId,
        offsets: Range<Offset>,
        mut aborted: impl FnMut(Aborted),
    ) -> Result<OpenSet, ReadError> {
        let (mut open, mut from) = (OpenSet::default(), offsets.start);
        while from < offsets.end {
            let read = Read { from, up_to: offsets.end, max_bytes: STEP_BYTES, at_least_one: true };
            let batches = match self.read(id, read).await {
                Err(ReadError::OutOfRange { start, .. }) if from < start => {
                    from = start;
                    continue;
                }
                stored => stored?.batches,
            };
            let Some(last) = batches.last() else { break };
            from = last.end_offset();
            for batch in &batches {
                if let Some(Step::Ends(_, Some(it))) = open.note(&batch.header(), batch.marker()) {
                    aborted(it);
                }
            }
        }
        Ok(open)
    }
}
