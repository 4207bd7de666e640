//! What became of each transactional batch, by the model, and whether the log tells readers the same.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use millrace_log::{Isolation, Read, ReadError};
use millrace_wire::{Batch, Offset, Outcome, PartitionId, ProducerId};

use super::model::Ledger;
use super::node::Node;

/// By the offset of each batch of messages in a transaction: its marker's offset and outcome, if
/// it has one.
pub type Fates = BTreeMap<Offset, Option<(Offset, Outcome)>>;

impl Ledger {
    pub fn fates(&self) -> Fates {
        let (mut fates, mut next_markers) = (Fates::new(), BTreeMap::new());
        for batch in self.batches.iter().rev().filter(|batch| batch.header().transactional) {
            let (offset, producer) = (batch.base_offset(), producer_of(batch));
            match batch.marker() {
                Some(marker) => _ = next_markers.insert(producer, (offset, marker.outcome)),
                None => _ = fates.insert(offset, next_markers.get(&producer).copied()),
            }
        }
        fates
    }
}

pub fn is_aborted(fates: &Fates, batch: &Batch) -> bool {
    matches!(fates.get(&batch.base_offset()), Some(Some((_, Outcome::Abort))))
}

fn producer_of(batch: &Batch) -> ProducerId {
    batch.header().producer.unwrap().id
}

impl Node {
    /// Holds the stable offset and the aborted transactions to the model.
    pub async fn check_transactions(&self, id: PartitionId) -> Result<()> {
        let (ledger, start) = (self.ledger(id), self.log.extent(id).unwrap().start);
        let (fates, committed) = (ledger.fates(), ledger.committed().max(start));
        let stable = self.log.stable(id, committed).unwrap();
        let is_undecided = |offset: Offset| {
            fates.get(&offset).is_some_and(|fate| fate.is_none_or(|(at, _)| at >= committed))
        };
        let mut kept = ledger.batches_from(start).iter().map(Batch::base_offset);
        let first = kept.find(|&offset| is_undecided(offset));
        let expected = first.map_or(committed, |first| first.clamp(start, committed));
        // A transaction may still be open whose first batches are deleted.
        let began_earlier = ledger.inherited.iter().any(|batch| batch.header().transactional)
            || fates.range(..start).any(|(&offset, _)| is_undecided(offset));
        ensure!(
            stable == expected || (began_earlier && stable == start),
            "it is stable up to {stable}, not {expected}"
        );
        match self.consume_committed(id, start..stable).await {
            Err(ReadError::OutOfRange { start: moved, .. }) if moved > start => Ok(()),
            verdicts => verdicts?.iter().try_for_each(|(batch, is_skipped)| {
                let offset = batch.base_offset();
                ensure!(*is_skipped == is_aborted(&fates, batch), "{offset} skipped: {is_skipped}");
                Ok(())
            }),
        }
    }

    /// Each batch with messages, and whether a Kafka consumer with `read_committed` skips it.
    pub async fn consume_committed(
        &self,
        id: PartitionId,
        offsets: std::ops::Range<Offset>,
    ) -> Result<Vec<(Batch, bool)>, ReadError> {
        let (mut from, mut verdicts) = (offsets.start, Vec::new());
        loop {
            let read = Read { from, up_to: offsets.end, max_bytes: 500, at_least_one: true };
            let mut batches = Vec::new();
            let visible = self.log.read_visible(id, read, Isolation::Committed, &mut batches)?;
            let mut aborted = visible.aborted;
            if let Some(read) = visible.stored {
                let stored;
                (stored, aborted) = self.log.read_isolated(id, read, Isolation::Committed).await?;
                batches = stored.batches;
            }
            let Some(last) = batches.last() else { return Ok(verdicts) };
            from = last.end_offset();
            let mut aborting = BTreeSet::new();
            for batch in batches {
                let header = batch.header();
                let begun = aborted.extract_if(.., |it| it.first < header.end_offset());
                aborting.extend(begun.map(|it| it.producer));
                match batch.marker() {
                    Some(it) if it.outcome == Outcome::Abort => _ = aborting.remove(&it.producer),
                    None if header.record_count > 0 => {
                        let skips = header.transactional && aborting.contains(&producer_of(&batch));
                        verdicts.push((batch, skips));
                    }
                    _ => {}
                }
            }
        }
    }
}
