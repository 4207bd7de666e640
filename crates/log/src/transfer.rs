//! Moving a partition to another log of the same node, file by file.
//!
//! No commit spans two catalogs, so each copy's record says where it stands:
//!
//! | step | source | target |
//! |---|---|---|
//! | [`Transfer::begin`], then copying | in use | `Hollow` |
//! | [`Transfer::finish`] | `Whole` | `Hollow`, then `Whole` |
//! | [`Log::hollow`] | `Hollow` | `Whole` |
//! | [`Log::keep`] | `Hollow` | in use |
//! | [`Log::clear`] | gone | in use |
//!
//! A copy in transit is never written, so two whole ones are equal. After a crash at any point the
//! owner keeps either, once it has seen every log and hollowed the other.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use millrace_disk::{FilePath, Op, path};
use millrace_wire::PartitionId;
use serde::{Deserialize, Serialize};

use crate::partition::{Partition, Record};
use crate::segment::{SEGMENTS, owner_of, topic_directory};
use crate::{Log, LogError};

const STEP_BYTES: u64 = 4 << 20;

/// Part of the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Transit {
    /// The record is empty, and stands only for files that must be removed if nothing comes of them.
    Hollow,
    /// It has every message, and so may a copy in another log.
    Whole,
}

#[derive(Debug, thiserror::Error)]
pub enum TransferError {
    #[error("the replica is damaged, or was removed meanwhile")]
    Overtaken,
    #[error("the directory has no room for it")]
    NoRoom,
    #[error(transparent)]
    Log(#[from] LogError),
}

pub struct Transfer {
    from: Arc<Log>,
    to: Arc<Log>,
    id: PartitionId,
    /// How much of each file the target has. A segment's bytes never change, and its name is its own.
    copied: BTreeMap<FilePath, u64>,
    /// What it has taken of the target's space.
    bytes: u64,
}

impl Transfer {
    /// `to` must have nothing of the partition.
    pub async fn begin(
        from: Arc<Log>,
        to: Arc<Log>,
        id: PartitionId,
    ) -> Result<Self, TransferError> {
        let extent = from.extent(id).filter(|it| it.damage.is_none() && to.extent(id).is_none());
        if to.free_bytes() < extent.ok_or(TransferError::Overtaken)?.bytes + to.room_to_leave(false)
        {
            return Err(TransferError::NoRoom);
        }
        // What only the journal has would be left for `finish`, which nothing paces.
        from.detach(|log| async move { log.record(&mut *log.catalog.lock().await, &[id]).await })
            .await?;
        to.hollow(id).await?;
        Ok(Self { from, to, id, copied: BTreeMap::new(), bytes: 0 })
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Copies a little while the partition is in use. Says whether more than that was left.
    pub async fn advance(&mut self) -> Result<bool, TransferError> {
        let lacking = self.lacking()?;
        let left: u64 = lacking.iter().map(|(file, len)| len - self.copied_of(file)).sum();
        let Some((file, len)) = lacking.first() else { return Ok(false) };
        match self.copy_step(file, *len).await {
            // Retention or compaction has taken it.
            Err(TransferError::Overtaken) if self.lacking()?.iter().all(|it| it.0 != *file) => {}
            copied => copied?,
        }
        Ok(left > STEP_BYTES)
    }

    /// Leaves the partition whole in both logs. Its owner must have stopped using it.
    pub async fn finish(mut self) -> Result<(), TransferError> {
        let id = self.id;
        self.from.set_transit(id, Some(Transit::Whole)).await?;
        let copy = self.from.inspect(id, |it| {
            let stored = Record::decode(&it.encode()).filter(|it| it.damage.is_none())?;
            Some(Partition::at_rest(id, stored, Arc::clone(&it.config)))
        });
        let copy = Box::new(copy.flatten().ok_or(TransferError::Overtaken)?);
        let mut unwanted = self.copied.clone();
        for segment in &copy.stored.segments {
            let (file, len) = (copy.path(segment), u64::from(segment.size));
            while self.copied_of(&file) < len {
                self.copy_step(&file, len).await?;
            }
            if len > 0 {
                unwanted.remove(&file);
            }
        }
        self.copy_derived_files().await?;
        let mut ops = Vec::from_iter(unwanted.into_keys().map(Op::Remove));
        ops.push(Op::SyncDir(topic_directory(id.topic)));
        self.write(ops).await?;
        self.to.detach(|log| async move { log.adopt(copy).await }).await
    }

    /// The segments of which the source has more in their files, with how much that is.
    fn lacking(&self) -> Result<Vec<(FilePath, u64)>, TransferError> {
        let lacking = self.from.inspect(self.id, |partition| {
            let segments = partition.stored.segments.iter();
            let files = segments.map(|it| (partition.path(it), partition.on_disk(it)));
            files.filter(|(file, len)| self.copied_of(file) < *len).collect()
        });
        lacking.ok_or(TransferError::Overtaken)
    }

    fn copied_of(&self, file: &FilePath) -> u64 {
        self.copied.get(file).copied().unwrap_or(0)
    }

    async fn copy_step(&mut self, file: &FilePath, up_to: u64) -> Result<(), TransferError> {
        let position = self.copied_of(file);
        let len = (up_to - position).min(STEP_BYTES) as usize;
        let _charge = self.from.options.budget.charge(len);
        let bytes = self.from.watch(self.from.disk.read_or_empty(file, position, len)).await?;
        if bytes.len() < len {
            return Err(TransferError::Overtaken);
        }
        self.append(file, bytes).await
    }

    /// Indexes, and lists of aborted transactions.
    async fn copy_derived_files(&mut self) -> Result<(), TransferError> {
        let (from, directory) = (Arc::clone(&self.from), topic_directory(self.id.topic));
        for name in from.watch(from.disk.list(&directory)).await? {
            if owner_of(&name) == Some(self.id.index) && !name.ends_with(".log") {
                let file = path(directory.join(name));
                let bytes = from.watch(from.disk.read_or_empty(&file, 0, usize::MAX)).await?;
                self.append(&file, bytes).await?;
            }
        }
        Ok(())
    }

    async fn append(&mut self, file: &FilePath, bytes: Bytes) -> Result<(), TransferError> {
        let (position, len) = (self.copied_of(file), bytes.len() as u64);
        if self.to.free_bytes() < len + self.to.room_to_leave(false) {
            return Err(TransferError::NoRoom);
        }
        self.to.state.lock().space.take(len);
        self.bytes += len;
        let write = Op::write(file.clone(), position, bytes);
        self.write(vec![write, Op::Sync(file.clone()), Op::Close(file.clone())]).await?;
        self.copied.insert(file.clone(), position + len);
        Ok(())
    }

    async fn write(&self, ops: Vec<Op>) -> Result<(), TransferError> {
        let id = self.id;
        let write = |log: Arc<Log>| async move {
            // Once its record is gone, nothing would remove the file.
            let _reshaping = log.reshaping.lock().await;
            log.check_hollow(id)?;
            log.write(ops).await.map_err(TransferError::from)
        };
        self.to.detach(write).await
    }
}

impl Drop for Transfer {
    fn drop(&mut self) {
        self.to.state.lock().space.release(self.bytes);
    }
}

impl Log {
    pub fn transit(&self, id: PartitionId) -> Option<Transit> {
        self.inspect(id, |partition| partition.stored.transit)?
    }

    pub fn in_transit(&self) -> Vec<PartitionId> {
        let state = self.state.lock();
        let moving = state.partitions.values().filter(|it| it.stored.transit.is_some());
        moving.map(|partition| partition.id).collect()
    }

    /// Puts an empty record in the place of what it has of the partition, if anything.
    pub async fn hollow(self: &Arc<Self>, id: PartitionId) -> Result<(), LogError> {
        self.detach(|log| async move {
            log.set_frozen(&[id], true);
            let _reshaping = log.reshaping.lock().await;
            let catalog = &mut *log.catalog.lock().await;
            log.write(vec![Op::CreateDir(topic_directory(id.topic)), Op::SyncDir(path(SEGMENTS))])
                .await?;
            let mut stored = Record::new(log.state.lock().new_generation(), false);
            stored.transit = Some(Transit::Hollow);
            let hollow = Box::new(Partition::at_rest(id, stored, Arc::default()));
            log.commit_catalog(catalog, vec![(id, Some(hollow.encode()))]).await?;
            log.let_go(&[id]).await?;
            log.state.lock().partitions.insert(hollow);
            Ok(())
        })
        .await
    }

    /// Puts a whole copy to use. No other log may have one.
    pub async fn keep(self: &Arc<Self>, id: PartitionId) -> Result<(), LogError> {
        self.set_transit(id, None).await
    }

    /// If the partition is hollow here, removes its files and then its record.
    pub async fn clear(self: &Arc<Self>, id: PartitionId) -> Result<(), LogError> {
        self.detach(|log| async move {
            let _reshaping = log.reshaping.lock().await;
            if log.check_hollow(id).is_err() {
                return Ok(());
            }
            log.remove_files_of([id.topic].into(), |_, name| owner_of(name) == Some(id.index))
                .await?;
            let catalog = &mut *log.catalog.lock().await;
            log.discard(catalog, &[id]).await?;
            if !log.has_topic(id.topic) {
                log.remove_topic_files([id.topic].into()).await?;
            }
            log.measure_space().await
        })
        .await
    }

    async fn set_transit(
        self: &Arc<Self>,
        id: PartitionId,
        transit: Option<Transit>,
    ) -> Result<(), LogError> {
        self.detach(|log| async move {
            let catalog = &mut *log.catalog.lock().await;
            if let Some(partition) = log.state.lock().partitions.get_mut(&id) {
                (partition.stored.transit, partition.frozen) = (transit, transit.is_some());
            }
            log.record(catalog, &[id]).await
        })
        .await
    }

    fn check_hollow(&self, id: PartitionId) -> Result<(), TransferError> {
        (self.transit(id) == Some(Transit::Hollow)).then_some(()).ok_or(TransferError::Overtaken)
    }

    /// Puts `copy`, whose files are synced, in the place of the hollow record.
    async fn adopt(&self, mut copy: Box<Partition>) -> Result<(), TransferError> {
        let _reshaping = self.reshaping.lock().await;
        let catalog = &mut *self.catalog.lock().await;
        self.check_hollow(copy.id)?;
        let generation = {
            // Its files are named by the other log's generations, and no name may be used again.
            let mut state = self.state.lock();
            state.next_generation = state.next_generation.max(copy.stored.generation);
            state.new_generation()
        };
        let end = copy.end();
        copy.stored.segments.pop_back_if(|active| active.size == 0);
        copy.continue_at(end, generation);
        self.commit_catalog(catalog, vec![(copy.id, Some(copy.encode()))]).await?;
        {
            let state = &mut *self.state.lock();
            state.space.take(copy.bytes());
            state.producers += copy.stored.census();
            state.partitions.insert(copy);
        }
        Ok(self.measure_space().await?)
    }
}
