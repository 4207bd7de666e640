//! What the owner of a log does as a follower, written down in the model.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use millrace_log::{Age, Snapshot};
use millrace_wire::{Batch, Offset, PartitionId};

use super::node::Node;

impl Node {
    /// Appends a leader's batch, before which compaction has removed `gap` offsets.
    pub fn replicate(&self, id: PartitionId, mut batch: Batch, gap: i64) -> Result<()> {
        let end = self.ledger(id).end();
        batch.assign(end + gap, self.epoch);
        let new_end =
            self.log.append_replicated(id, batch.clone(), self.clock.now(), Age::default())?;
        ensure!(new_end == batch.end_offset(), "{id} ends at {new_end}");
        let filler = (gap > 0).then(|| Batch::filler(end..end + gap, self.epoch));
        self.owner
            .update(|model| model.ledger(id).batches.extend(filler.into_iter().chain([batch])));
        Ok(())
    }

    pub async fn truncate_all(&self, cuts: Vec<(PartitionId, Offset)>) -> Result<()> {
        let announce = |&(id, offset): &(PartitionId, Offset)| {
            self.owner.update(|model| {
                let ledger = model.ledger(id);
                let first_cut = ledger.batches_from(offset).first();
                let end = first_cut.map_or(ledger.end(), Batch::base_offset);
                // A crash may undo this cut, but not what an earlier one has forgotten.
                ledger.retriable_from = ledger.retriable_from.max(end);
                ledger.cutting_to = Some(end);
                (id, end)
            })
        };
        let expected: Vec<_> = cuts.iter().map(announce).collect();
        for ((id, expected), end) in expected.into_iter().zip(self.log.truncate(cuts).await?) {
            ensure!(end == Some(expected), "{id} was cut to {end:?}, not {expected}");
            self.owner.update(|model| {
                let ledger = model.ledger(id);
                ledger.rest_at(expected);
                ledger.retriable_from = expected;
            });
        }
        Ok(())
    }

    /// Has `id` start afresh from the snapshot of `donor`, which stands in for its leader.
    pub async fn install(&self, id: PartitionId, donor: PartitionId) -> Result<()> {
        let sent = self.log.snapshot(donor).context("the donor is gone")?.encode();
        let snapshot = Snapshot::decode(&sent).context("the snapshot does not decode")?;
        let new = Arc::new(self.ledger(id).installed(&self.ledger(donor), snapshot.start()));
        self.owner.update(|model| model.ledger(id).installing = Some(Arc::clone(&new)));
        self.log.install(vec![(id, snapshot)]).await?;
        self.owner.update(|model| model.partitions.insert(id, new));
        Ok(())
    }
}
