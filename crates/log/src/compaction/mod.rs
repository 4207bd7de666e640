//! Compaction: of the records that share a key, only the newest stays.
//!
//! A *pass* maps the keys of the dirty records, those that no pass has covered yet, for as far as
//! the map has room. Then it rewrites all segments up to there, a group at a time. Each group
//! replaces its inputs in one catalog record, so a crash leaves either them or it.
//!
//! Invariants:
//!
//! - Only sealed segments that are stable and checkpointed are read or replaced.
//! - A batch keeps its offset range, and a segment its last batch, if only as a bare header. So a
//!   consumer at any offset below the end is given a batch that takes it further.
//! - Gaps are filled with empty batches. No checksum covers a batch's offset, so only a segment
//!   without gaps shows when one is damaged.
//! - A tombstone goes only after an earlier pass, complete and recorded, has covered it. By then no
//!   older record of its key is left to come back. The same must hold on every other replica, which
//!   might otherwise never see the tombstone and keep the key.
//! - The first pass over an aborted record removes it, and it makes no other record obsolete.
//! - A marker goes as a tombstone does, and only once its transaction has no record left here and
//!   every replica has compacted past it. So no replica has an aborted record below it any more.
//! - Another replica may still have a committed one, since each drops tombstones and segments at its
//!   own pace, and may then copy from this one. So the filler in a marker's place says what it hides.
//!
//! `plan` decides what a pass covers, `pass` reads, `sieve` judges, and `output` writes.

mod key_map;
mod lease;
mod output;
mod pass;
mod plan;
mod progress;
mod sieve;

use std::collections::BTreeMap;
use std::time::Duration;

use millrace_disk::DiskError;
use millrace_wire::PartitionId;
use tokio::time::Instant;

pub(crate) use lease::Lease;
pub(crate) use output::Output;
pub(crate) use progress::Compacted;

use self::pass::Pass;
use crate::{Damage, Log, LogError, ReadError, Replicas};

/// Finding damage again, if it was not mended, may take a read of the whole partition.
const PAUSE_AFTER_DAMAGE: Duration = Duration::from_secs(600);

/// Why a pass was given up. What it had finished stays, and nothing else has changed.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Halt {
    #[error("the partition was cut, trimmed, removed or closed meanwhile")]
    Overtaken,
    #[error("there is no room for the new segment")]
    NoRoom,
    #[error(transparent)]
    Damaged(#[from] Damage),
    #[error(transparent)]
    Disk(#[from] DiskError),
}

impl From<LogError> for Halt {
    fn from(error: LogError) -> Self {
        match error {
            LogError::Disk(error) => Self::Disk(error),
            _ => Self::Overtaken,
        }
    }
}

impl From<ReadError> for Halt {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::Damaged(damage) => Self::Damaged(damage),
            ReadError::Log(error) => error.into(),
            _ => Self::Overtaken,
        }
    }
}

impl Log {
    pub(crate) async fn run_compaction(&self, replicas: &dyn Replicas) -> Result<(), LogError> {
        let mut damaged = BTreeMap::new();
        loop {
            self.until(tokio::time::sleep(self.options.compaction_interval)).await?;
            damaged.retain(|_, since: &mut Instant| since.elapsed() < PAUSE_AFTER_DAMAGE);
            damaged.retain(|id, _| self.extent(*id).is_some_and(|extent| extent.needs_mending));
            for id in self.compacted_partitions() {
                if damaged.contains_key(&id) {
                    continue;
                }
                match self.compact(id, replicas).await {
                    Ok(()) | Err(Halt::Overtaken) => {}
                    Err(halt) => {
                        tracing::warn!("cannot compact partition {id}: {halt}");
                        if let Halt::Damaged(damage) = halt {
                            self.found_damage(id, &damage);
                            damaged.insert(id, Instant::now());
                        }
                    }
                }
            }
        }
    }

    fn compacted_partitions(&self) -> Vec<PartitionId> {
        let state = self.state.lock();
        let compacted = state.partitions.values().filter(|p| p.config.compaction.is_some());
        compacted.map(|partition| partition.id).collect()
    }

    /// If the partition is due, runs as many passes as its dirty keys need.
    async fn compact(&self, id: PartitionId, replicas: &dyn Replicas) -> Result<(), Halt> {
        let lease = Lease::take(self, id, |partition| partition.config.compaction.is_some())?;
        let (committed, everywhere) = (replicas.committed(id), replicas.compacted_everywhere(id));
        let stable = self.stable(id, committed).ok_or(Halt::Overtaken)?;
        let plan_up_to =
            |limit| self.inspect(id, |p| p.plan(limit, everywhere, self.options.clock.now()))?;
        self.roll_if_lagging(id);
        let Some(mut plan) = plan_up_to(stable).filter(|plan| plan.due) else { return Ok(()) };
        let goal = plan.dirty.end;
        lease.checkpoint_sealed().await?;
        while Pass::new(&lease, plan).run().await? < goal {
            plan = plan_up_to(goal).filter(|plan| plan.dirty.end == goal).ok_or(Halt::Overtaken)?;
        }
        replicas.compacted(id, goal);
        Ok(())
    }

    fn roll_if_lagging(&self, id: PartitionId) {
        let now = self.options.clock.now();
        let mut state = self.state.lock();
        if state.partitions.get(&id).is_some_and(|partition| partition.must_roll(now))
            && let Some(partition) = state.change(id)
        {
            partition.roll();
        }
    }
}
