//! Mending: a damaged segment is written anew, with another replica's batches in place of the bad ones.
//!
//! Nothing that can be read is given up, so replicas that are damaged in different places mend each
//! other.

use std::ops::Range;
use std::sync::Arc;

use millrace_wire::{Batch, LeaderEpoch, Offset, PartitionId};

use crate::compaction::{Halt, Lease, Output};
use crate::partition::{Partition, Record};
use crate::salvage::{Piece, Salvage};
use crate::segment::Segment;
use crate::transactions::OpenSet;
use crate::{Log, LogError, ReadError, Want};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mended {
    /// No damage is known any more.
    Whole,
    /// Something was not lent.
    Wanting,
    /// What was lent could not be stored.
    Unstored,
    /// The partition is being cut or compacted.
    Busy,
}

impl Log {
    /// Mends the segments that are known to be damaged. `borrow` gives what a replica has
    /// [lent](Self::lend), or nothing. An empty batch in its place gives those offsets up.
    pub async fn mend<F: Future<Output = Vec<Batch>> + Send + 'static>(
        self: &Arc<Self>,
        id: PartitionId,
        borrow: impl Fn(Want) -> F + Send + Sync + 'static,
    ) -> Mended {
        let outcome = self.detach(|log| async move {
            Ok::<_, LogError>(match log.mend_segments(id, &borrow).await {
                Ok(true) => Mended::Whole,
                Ok(false) => Mended::Wanting,
                Err(Halt::Overtaken) => Mended::Busy,
                Err(halt) => {
                    tracing::warn!("cannot mend partition {id}: {halt}");
                    Mended::Unstored
                }
            })
        });
        outcome.await.unwrap_or(Mended::Unstored)
    }

    /// What a partition derives from its batches left out those that recovery could not read. This
    /// derives it again from there on, with whatever was mended since.
    pub(crate) async fn retake(&self, id: PartitionId) -> Result<(), ReadError> {
        let behind = self.inspect(id, |partition| {
            let from = partition.stored.damage.as_ref()?.offset;
            let segments = partition.stored.segments.iter().filter(|it| it.end > from);
            Some((from, segments.cloned().collect::<Vec<_>>()))
        });
        let Some((from, segments)) = behind.flatten() else { return Ok(()) };
        // No marker behind the damage was settled, so none that this reopens is forgotten.
        self.rederive(id, |stored| stored.underive(from, OpenSet::default()));
        for segment in segments {
            let mut pieces = Salvage::new(self, id, &segment, from).await?;
            while let Some(piece) = pieces.next().await? {
                if let Piece::Sound(batch) = piece
                    && batch.base_offset() >= from
                {
                    let now = segment.last_stored;
                    self.rederive(id, |stored| stored.derive_from(&batch.header(), &batch, now));
                }
            }
        }
        Ok(())
    }

    fn rederive(&self, id: PartitionId, change: impl FnOnce(&mut Record)) {
        let state = &mut *self.state.lock();
        if let Some(partition) = state.partitions.get_mut(&id) {
            state.producers -= partition.stored.census();
            change(&mut partition.stored);
            state.producers += partition.stored.census();
        }
    }

    /// Says whether all that they needed was lent.
    async fn mend_segments<F: Future<Output = Vec<Batch>>>(
        &self,
        id: PartitionId,
        borrow: &impl Fn(Want) -> F,
    ) -> Result<bool, Halt> {
        let lease = Lease::take(self, id, |_| true)?;
        let suspects: Vec<_> = {
            let state = &mut *self.state.lock();
            let partition = lease.partition(state)?;
            if partition.active().is_suspect {
                partition.roll();
            }
            let suspects = partition.stored.segments.iter().filter(|it| it.is_suspect);
            suspects.cloned().collect()
        };
        lease.checkpoint_sealed().await?;
        let (mending, mut is_whole) = (Mending { lease: &lease, borrow }, true);
        for segment in suspects {
            is_whole &= mending.run(segment).await?;
        }
        Ok(is_whole)
    }
}

struct Mending<'a, B> {
    lease: &'a Lease<'a>,
    borrow: &'a B,
}

impl<B: Fn(Want) -> F, F: Future<Output = Vec<Batch>>> Mending<'_, B> {
    async fn run(&self, segment: Segment) -> Result<bool, Halt> {
        let (Lease { log, id, .. }, name) = (self.lease, segment.name);
        // A checkpoint may have moved its index to the file since.
        let find =
            |it: &Partition| it.stored.segments.iter().position(|segment| segment.name == name);
        let current = log.inspect(*id, |it| Some(it.stored.segments[find(it)?].clone()));
        let Some(segment) = current.flatten() else { return Ok(true) };
        let mut pieces = Salvage::new(log, *id, &segment, name.base).await?;
        let Some(first) = pieces.next_hole(name.base).await? else {
            let state = &mut *log.state.lock();
            let partition = self.lease.partition(state)?;
            find(partition).inspect(|&at| partition.stored.segments[at].is_suspect = false);
            return Ok(true);
        };
        // Nothing is copied in vain, for as long as nobody lends.
        if self.borrow(&segment, first.clone()).await?.is_empty() {
            return Ok(false);
        }
        let inputs = [segment];
        let mut output = Output::new(self.lease, &inputs);
        let outcome = self.copy(&inputs[0], &mut output).await;
        output.discard_unless_installed().await;
        if let Ok(true) = outcome {
            let file = log.root().join(name.log_path(*id));
            tracing::warn!("mended {} from offset {} on", file.display(), first.start);
        }
        outcome
    }

    async fn copy(&self, segment: &Segment, output: &mut Output<'_>) -> Result<bool, Halt> {
        let Lease { log, id, .. } = *self.lease;
        let mut pieces = Salvage::new(log, id, segment, segment.name.base).await?;
        while let Some(piece) = pieces.next().await? {
            let mut hole = match piece {
                Piece::Sound(batch) => {
                    output.keep(&batch).await?;
                    continue;
                }
                Piece::Hole(hole) => hole,
            };
            while !hole.is_empty() {
                let before = hole.start;
                for batch in self.borrow(segment, hole.clone()).await? {
                    let Some(batch) = fitted(batch, &hole) else { break };
                    self.note_lent(&batch)?;
                    output.keep(&batch).await?;
                    hole.start = batch.end_offset();
                }
                if hole.start == before {
                    return Ok(false);
                }
            }
        }
        output.fill_to(segment.end).await?;
        output.install().await.map(|()| true)
    }

    /// Deleted offsets need no lender.
    async fn borrow(&self, segment: &Segment, offsets: Range<Offset>) -> Result<Vec<Batch>, Halt> {
        let (want, start) = {
            let state = &mut *self.lease.log.state.lock();
            let partition = self.lease.partition(state)?;
            let epochs = &partition.stored.epochs;
            let epoch = epochs.at(offsets.start).unwrap_or(LeaderEpoch(0));
            let (_, epoch_end) = epochs.end_of(epoch, partition.end());
            let is_compacted = segment.name.rewrites > 0;
            (
                Want { partition: partition.id, offsets, epoch, epoch_end, is_compacted },
                partition.start,
            )
        };
        if want.offsets.start < start {
            return Ok(vec![Batch::filler(want.offsets.start..start, want.epoch)]);
        }
        Ok(self.lease.log.until((self.borrow)(want)).await?)
    }

    fn note_lent(&self, batch: &Batch) -> Result<(), Halt> {
        let state = &mut *self.lease.log.state.lock();
        let (stored, header) = (&mut self.lease.partition(state)?.stored, batch.header());
        // The lender may have compacted less, and a tombstone must not go before what it deletes.
        stored.compacted.truncate(header.base_offset);
        if stored.damage.as_ref().is_some_and(|damage| damage.offset <= header.base_offset)
            && Some(header.leader_epoch) < stored.epochs.at(header.base_offset)
        {
            stored.epochs.correct(header.leader_epoch, header.base_offset..header.end_offset());
        }
        Ok(())
    }
}

/// What `batch` puts in `hole`. Replicas compact and delete at their own pace, so their batches need
/// not line up.
fn fitted(batch: Batch, hole: &Range<Offset>) -> Option<Batch> {
    let header = batch.header();
    if hole.is_empty() || header.end_offset() <= hole.start {
        None
    } else if header.end_offset() > hole.end {
        let is_gap = header.record_count == 0 || header.base_offset >= hole.end;
        let filler = Batch::filler(hole.clone(), header.leader_epoch);
        is_gap.then(|| filler.standing_for_markers(header.stands_for_markers()))
    } else if header.base_offset < hole.start {
        batch.starting_at(hole.start).ok()
    } else {
        Some(batch)
    }
}
