//! The table as cloud storage sees it. A log starts where its local copy does, and clients see the tier's start.

use std::sync::Arc;

use millrace_log::{Isolation, Read, ReadError, Visible};
use millrace_metadata::{Image, Tier};
use millrace_replica::History;
use millrace_wire::{Batch, LeaderEpoch, Offset, PartitionId};

use super::agenda::Agenda;
use super::hosted::{Hosted, Records};
use super::{Partitions, Watch};
use crate::Error;

/// A leader's log, with what it has uploaded.
pub(super) struct BothTiers<'a> {
    pub local: Records<'a>,
    pub uploaded: Offset,
}

impl Partitions {
    /// Call it before `host`, or a new leader would take what is uploaded for deleted.
    pub fn note_tiers(&self, image: &Image) {
        self.table.lock().agenda.tiers = image.tiers().clone();
    }

    /// An empty one for a partition that has uploaded nothing.
    pub fn tier(&self, id: PartitionId) -> Tier {
        self.table.lock().agenda.tiers.of(id).copied().unwrap_or_default()
    }

    /// The start that clients see, of a partition whose log starts at `local`.
    pub fn start(&self, id: PartitionId, local: Offset) -> Offset {
        self.table.lock().agenda.start(id, local)
    }

    /// `watch` is told of the partition's next change.
    pub fn watch(&self, id: PartitionId, watch: &Arc<Watch>) {
        if let Ok(hosted) = self.table.lock().topics.hosted(id) {
            hosted.watchers.add(watch, 0);
        }
    }
}

impl Agenda {
    #[inline]
    pub fn start(&self, id: PartitionId, local: Offset) -> Offset {
        self.tiers.of(id).map_or(local, |tier| tier.start_with(local))
    }

    #[inline]
    pub fn uploaded(&self, id: PartitionId) -> Offset {
        self.tiers.of(id).map_or(Offset(0), |tier| tier.end)
    }
}

impl Hosted {
    /// `Log::read_visible` over both tiers. Also says whether only the store has the batches.
    pub(super) fn read_tiered(
        &self,
        tier: &Tier,
        read: Read,
        isolation: Isolation,
        batches: &mut Vec<Batch>,
    ) -> Result<(Visible, bool), Error> {
        if read.from < tier.start {
            return Err(Error::OutOfRange { start: tier.start, end: read.up_to.max(tier.start) });
        }
        let (local, end) = match self.log.read_visible(self.id, read, isolation, batches) {
            Ok(visible) => {
                return Ok((Visible { start: tier.start_with(visible.start), ..visible }, false));
            }
            Err(ReadError::OutOfRange { start, end }) => (start, end),
            Err(error) => return Err(error.into()),
        };
        if read.from < local {
            // A follower may hear of its leader's new start before it hears of the upload.
            self.replica.leads(None)?;
        }
        let start = tier.start_with(local);
        if !(start..local).contains(&read.from) {
            return Err(Error::OutOfRange { start, end });
        }
        let stable = self.log.stable(self.id, read.up_to).ok_or(Error::UnknownPartition)?;
        let stored = Some(Read { up_to: isolation.end(read.up_to, stable), ..read });
        Ok((Visible { start, stable, aborted: Vec::new(), stored }, true))
    }
}

impl History for BothTiers<'_> {
    fn start(&self) -> Offset {
        self.local.start()
    }

    fn uploaded(&self) -> Offset {
        self.uploaded
    }

    fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.local.epoch_at(offset)
    }

    fn end_of_epoch(&self, epoch: LeaderEpoch) -> (LeaderEpoch, Offset) {
        self.local.end_of_epoch(epoch)
    }
}
