//! The log's shared state, and its start and end.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;

use foldhash::fast::FixedState;
use futures_util::future::join_all;
use millrace_disk::{Disk, Op};
use millrace_wire::{LeaderEpoch, Offset, PartitionId};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::catalog::Catalog;
use crate::journal::Ring;
use crate::overlay::Overlay;
use crate::partition::Partition;
use crate::producers::Census;
use crate::segment::SegmentName;
use crate::space::Space;
use crate::sweep::EarlySweep;
use crate::table::Partitions;
use crate::{Damage, LogError, Options, Transit};

/// Lists of operations that one job keeps on the disk at once.
pub(crate) const LANES: usize = 4;

pub struct Log {
    pub(crate) disk: Arc<dyn Disk>,
    /// The same disk, if the log serves only reads.
    pub(crate) overlay: Option<Overlay>,
    pub(crate) options: Options,
    /// Never held across an await, nor while calling [`Replicas`].
    pub(crate) state: Mutex<State>,
    // The asynchronous locks, in the order in which they are taken.
    /// Held while segments that are sealed are rewritten, cut or removed.
    pub(crate) reshaping: tokio::sync::Mutex<()>,
    pub(crate) catalog: tokio::sync::Mutex<Catalog>,
    pub(crate) sweeping: tokio::sync::Mutex<()>,
    pub(crate) wake: Wakeups,
    /// Cancelled when the log has failed or closed.
    pub(crate) ended: CancellationToken,
    /// Everything that may still write.
    pub(crate) writers: TaskTracker,
}

#[derive(Default)]
pub(crate) struct Wakeups {
    pub commit: Notify,
    pub sweep: Notify,
    pub sweep_step: Notify,
    pub early_sweep: Notify,
    pub checkpoint: Notify,
    pub space: Notify,
    pub round_done: Notify,
    pub damage: Notify,
}

#[derive(Default)]
pub(crate) struct State {
    pub partitions: Partitions,
    // The partitions that have work at each stage. `Partition::listed` mirrors these.
    pub pending: VecDeque<PartitionId>,
    pub unswept: Vec<PartitionId>,
    pub cached: Vec<PartitionId>,
    pub changed: Vec<PartitionId>,

    pub journal: Ring,
    /// Rounds below this number have ended.
    pub rounds_done: u64,
    /// The first round that recovery replays once the newest checkpoint, begun or done, is stored.
    pub replay_from: u64,
    pub sync_wanted: bool,
    pub written_notice_wanted: bool,

    /// The memory that all batches so far took in their tails. It dates a batch for eviction.
    pub weight_appended: u64,
    pub weight_at_eviction: u64,
    pub unswept_bytes: u64,
    pub is_sweeping: bool,
    pub early_sweep: EarlySweep,
    pub bytes_since_checkpoint: u64,
    pub producers: Census,
    pub space: Space,
    /// Where reads from segments ended, which saves the next ones a search of the index.
    pub bookmarks: HashMap<(PartitionId, Offset), (SegmentName, u64), FixedState>,
    pub next_generation: u32,
    /// Damage that the owner has not been told of yet.
    pub damage_found: BTreeMap<PartitionId, Offset>,
    /// Why appends are refused, if they are.
    pub ended: Option<LogError>,
}

/// The owner of the partitions, as the log sees it.
pub trait Replicas: Send + Sync {
    fn advanced(&self, progress: &[Progress]);

    /// The offset below which records may be expired and compacted.
    fn committed(&self, partition: PartitionId) -> Offset;

    /// The offset below which an object store has the records of a tiered partition.
    fn uploaded(&self, _partition: PartitionId) -> Offset {
        Offset(0)
    }

    /// Retention has raised [`Extent::start`].
    fn expired(&self, _partition: PartitionId) {}

    /// The partition cannot be read at `offset`. [`Log::mend`] may put that right.
    fn damaged(&self, _partition: PartitionId, _offset: Offset) {}

    /// [`Extent::compacted`] has risen.
    fn compacted(&self, _partition: PartitionId, _up_to: Offset) {}

    /// The lowest [`Extent::compacted`] of the other replicas. No tombstone above it is dropped.
    fn compacted_everywhere(&self, _partition: PartitionId) -> Offset {
        Offset(i64::MAX)
    }
}

/// How far a partition has reached the disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    pub partition: PartitionId,
    /// The operating system has every record below this offset.
    pub end: Offset,
    /// Whether they also survive a power cut.
    pub synced: bool,
}

/// What a partition holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Extent {
    pub start: Offset,
    /// The next offset to be given.
    pub end: Offset,
    pub bytes: u64,
    /// The epoch of the record before `end`. An empty partition may not know it.
    pub last_epoch: Option<LeaderEpoch>,
    /// What [`Replicas::committed`] said at the last checkpoint.
    pub committed: Offset,
    /// No two records below this share a key.
    pub compacted: Offset,
    /// Whether acknowledged records may be gone: they were not synced, or a torn round was cut.
    /// It stays set until [`Log::loss_reported`].
    pub may_have_lost: bool,
    /// The first damage that recovery found. The partition takes no appends until it is truncated,
    /// if only at its end.
    pub damage: Option<Damage>,
    /// Whether there is work for [`Log::mend`].
    pub needs_mending: bool,
}

impl Log {
    pub fn root(&self) -> &Path {
        self.disk.root()
    }

    pub fn partitions(&self) -> Vec<PartitionId> {
        self.state.lock().partitions.keys().copied().collect()
    }

    pub fn partition_count(&self) -> usize {
        self.state.lock().partitions.len()
    }

    pub fn holds(&self, partition: PartitionId) -> bool {
        self.inspect(partition, |it| it.stored.transit != Some(Transit::Hollow)) == Some(true)
    }

    pub fn extent(&self, partition: PartitionId) -> Option<Extent> {
        self.inspect(partition, |partition| Extent {
            start: partition.start,
            end: partition.end(),
            bytes: partition.bytes(),
            last_epoch: partition.stored.epochs.last().map(|(epoch, _)| epoch),
            committed: partition.stored.committed.max(partition.start).min(partition.end()),
            compacted: partition.stored.compacted.clean_below.max(partition.start),
            may_have_lost: partition.stored.may_have_lost,
            damage: partition.stored.damage.clone(),
            needs_mending: partition.stored.segments.iter().any(|segment| segment.is_suspect),
        })
    }

    /// The newest epoch up to `epoch` that has records, and the offset at which it ends.
    pub fn end_of_epoch(
        &self,
        partition: PartitionId,
        epoch: LeaderEpoch,
    ) -> Option<(LeaderEpoch, Offset)> {
        self.inspect(partition, |partition| {
            let (epoch, end) = partition.stored.epochs.end_of(epoch, partition.end());
            (epoch, end.max(partition.start))
        })
    }

    /// The epoch in which `offset` was given, if it was.
    pub fn epoch_at(&self, partition: PartitionId, offset: Offset) -> Option<LeaderEpoch> {
        self.inspect(partition, |partition| {
            partition.stored.epochs.at(offset).filter(|_| offset < partition.end())
        })?
    }

    /// The bytes of segments and journal.
    pub fn used_bytes(&self) -> u64 {
        self.state.lock().used_bytes()
    }

    /// The bytes that the directory may still grow by.
    pub fn free_bytes(&self) -> u64 {
        self.state.lock().room(&self.options)
    }

    /// Sweeps, takes checkpoints, watches the space, expires and compacts, until the log ends.
    pub async fn run_upkeep(&self, replicas: &dyn Replicas) {
        if let Some(overlay) = &self.overlay {
            return self.writers.track_future(self.end_when_there_is_room(overlay)).await;
        }
        // Each job ends only with the log, whose error `ended` reports.
        let jobs = async {
            let _ = tokio::join!(
                self.run_sweeps(),
                self.run_checkpoints(replicas),
                self.run_damage_reports(replicas),
                self.run_space(replicas),
                self.run_retention(replicas),
                self.run_compaction(replicas),
            );
        };
        self.writers.track_future(jobs).await;
    }

    pub fn has_ended(&self) -> bool {
        self.ended.is_cancelled()
    }

    /// Returns when the log has failed or closed, and says why.
    pub async fn ended(&self) -> LogError {
        self.ended.cancelled().await;
        self.state.lock().ended.clone().unwrap_or(LogError::Closed)
    }

    /// Stores everything, so that the next opening has nothing to recover, and ends the log. Even
    /// after a failure this waits for the writes under way: only then may the disk be opened again.
    pub async fn close(self: &Arc<Self>) -> Result<(), LogError> {
        self.state.lock().ended.get_or_insert(LogError::Closed);
        let result = self.detach(|log| async move { log.final_checkpoint().await }).await;
        self.ended.cancel();
        self.writers.close();
        self.writers.wait().await;
        result
    }

    pub(crate) fn inspect<T>(
        &self,
        partition: PartitionId,
        look: impl FnOnce(&Partition) -> T,
    ) -> Option<T> {
        self.state.lock().partitions.get(&partition).map(|partition| look(partition))
    }

    /// Runs `job` to its end even if the caller stops waiting, as a half-done change would be unsafe.
    pub(crate) async fn detach<T, E, F>(
        self: &Arc<Self>,
        job: impl FnOnce(Arc<Self>) -> F,
    ) -> Result<T, E>
    where
        T: Send + 'static,
        E: From<LogError> + Send + 'static,
        F: Future<Output = Result<T, E>> + Send + 'static,
    {
        if let Some(overlay) = &self.overlay {
            return Err(LogError::from(overlay.cause.clone()).into());
        }
        self.writers
            .spawn(job(Arc::clone(self)))
            .await
            .unwrap_or_else(|_| Err(LogError::Closed.into()))
    }

    /// Waits for `event`, unless the log ends first.
    pub(crate) async fn until<T>(&self, event: impl Future<Output = T>) -> Result<T, LogError> {
        tokio::select! {
            biased;
            error = self.ended() => Err(error),
            value = event => Ok(value),
        }
    }

    /// Performs operations on which acknowledged data depends. A failure or a stall ends the log.
    pub(crate) async fn write(&self, ops: Vec<Op>) -> Result<(), LogError> {
        if !self.ended.is_cancelled() {
            self.watch(self.disk.run(ops)).await?;
        }
        if self.ended.is_cancelled() { Err(self.ended().await) } else { Ok(()) }
    }

    /// Like `write`, for groups of operations that do not depend on each other.
    pub(crate) async fn write_side_by_side(
        &self,
        groups: impl IntoIterator<Item = Vec<Op>>,
    ) -> Result<(), LogError> {
        /// Few enough that a slow disk is not taken for a stalled one.
        const OPS_AT_ONCE: usize = 64;
        let mut lanes: [Vec<Op>; LANES] = Default::default();
        for (number, group) in groups.into_iter().enumerate() {
            lanes[number % LANES].extend(group);
        }
        let lanes = lanes.into_iter().map(|ops| async {
            let mut ops = ops.into_iter();
            while ops.len() > 0 {
                self.write(ops.by_ref().take(OPS_AT_ONCE).collect()).await?;
            }
            Ok(())
        });
        join_all(lanes).await.into_iter().collect()
    }

    /// Awaits `work` on the disk to its end, and ends the log if it fails or stalls.
    pub(crate) async fn watch<T, E: Into<LogError>>(
        &self,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T, LogError> {
        let waited = self.options.limits.stall;
        let mut work = pin!(work);
        let Ok(result) = tokio::time::timeout(waited, &mut work).await else {
            let error = self.fail(LogError::Stalled { root: self.root().to_owned(), waited });
            let _ = work.await;
            return Err(error);
        };
        result.map_err(|error| self.fail(error.into()))
    }

    pub(crate) fn fail(&self, error: LogError) -> LogError {
        if !self.ended.is_cancelled() {
            self.state.lock().ended = Some(error.clone());
            self.ended.cancel();
        }
        error
    }
}

impl State {
    /// Has the next checkpoint record the partition, and returns it.
    pub(crate) fn change(&mut self, id: PartitionId) -> Option<&mut Partition> {
        let partition = self.partitions.get_mut(&id)?;
        if !std::mem::replace(&mut partition.listed.changed, true) {
            self.changed.push(id);
        }
        Some(partition)
    }

    pub(crate) fn new_generation(&mut self) -> u32 {
        self.next_generation += 1;
        self.next_generation
    }
}
