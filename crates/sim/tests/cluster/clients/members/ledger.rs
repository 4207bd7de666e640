//! What the members of a group know between them, and the rule that a partition has one owner.
//!
//! Two members may read one partition for a while, if one of them was removed and has yet to hear it.
//! So an overlap is only a suspicion. It is proved once the coordinator has afterwards told both that
//! they still belong. A deposed coordinator may say so from the past, and its word does not count.

use std::collections::{BTreeMap, BTreeSet};

use millrace_wire::{LeaderEpoch, Offset, PartitionId};

/// Names a membership. One that has ended never resumes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Life(u32);

struct Overlap {
    partition: PartitionId,
    /// Those of the two that may have been removed.
    suspects: BTreeSet<Life>,
    /// That of the later of the coordinators that granted the partition.
    epoch: LeaderEpoch,
}

#[derive(Default)]
pub struct Ledger {
    lives: u32,
    /// With the epoch of the coordinator that granted it.
    readers: BTreeMap<(PartitionId, Life), LeaderEpoch>,
    overlaps: Vec<Overlap>,
    /// The highest offset that each coordinator has acknowledged.
    commits: BTreeMap<(PartitionId, LeaderEpoch), Offset>,
    committed_at_last: BTreeSet<PartitionId>,
}

impl Ledger {
    pub fn begin(&mut self) -> Life {
        self.lives += 1;
        Life(self.lives)
    }

    pub fn reads(
        &mut self,
        life: Life,
        partitions: impl Iterator<Item = PartitionId>,
        epoch: LeaderEpoch,
    ) {
        let partitions: BTreeSet<_> = partitions.collect();
        self.readers
            .retain(|(partition, reader), _| *reader != life || partitions.contains(partition));
        for partition in partitions {
            if self.readers.contains_key(&(partition, life)) {
                continue;
            }
            for ((_, other), since) in self.readers.iter().filter(|(it, _)| it.0 == partition) {
                let (suspects, epoch) = ([life, *other].into(), epoch.max(*since));
                self.overlaps.push(Overlap { partition, suspects, epoch });
            }
            self.readers.insert((partition, life), epoch);
        }
    }

    /// To take before a heartbeat is sent, for [`Self::belongs`].
    pub fn overlaps(&self) -> usize {
        self.overlaps.len()
    }

    /// The coordinator of this epoch has taken a heartbeat that was sent after that many overlaps.
    pub fn belongs(&mut self, life: Life, overlaps: usize, epoch: LeaderEpoch) {
        for overlap in self.overlaps[..overlaps].iter_mut().filter(|it| it.epoch <= epoch) {
            overlap.suspects.remove(&life);
            assert!(!overlap.suspects.is_empty(), "{} has had two owners", overlap.partition);
        }
    }

    pub fn commits(&mut self, id: PartitionId, offset: Offset, epoch: LeaderEpoch, is_last: bool) {
        let highest = self.commits.entry((id, epoch)).or_insert(offset);
        *highest = offset.max(*highest);
        self.committed_at_last.extend(is_last.then_some(id));
    }

    /// The highest acknowledged offset that the coordinator of this epoch must know.
    pub fn committed(&self, id: PartitionId, epoch: LeaderEpoch) -> Offset {
        let known = self.commits.range((id, LeaderEpoch(0))..=(id, epoch));
        known.map(|(_, offset)| *offset).max().unwrap_or(Offset(-1))
    }

    /// How many partitions have had a commit since the faults ended.
    pub fn last_commits(&self) -> usize {
        self.committed_at_last.len()
    }
}
