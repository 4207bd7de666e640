//! Creating, configuring, trimming and removing partitions. Each is durable when it returns.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use millrace_disk::{Op, path};
use millrace_wire::{Offset, PartitionId, TopicId};

use crate::catalog::Catalog;
use crate::log::{LANES, State};
use crate::partition::{Partition, Record};
use crate::segment::{SEGMENTS, owner_of, topic_directory};
use crate::table::Partitions;
use crate::{Log, LogConfig, LogError};

impl Log {
    /// Gives each partition its settings, first creating those that are not stored here.
    pub async fn ensure(
        self: &Arc<Self>,
        partitions: Vec<(PartitionId, Arc<LogConfig>)>,
    ) -> Result<(), LogError> {
        let (mut missing, mut now_buffered) = (Vec::new(), Vec::new());
        {
            let mut state = self.state.lock();
            for (id, config) in partitions {
                let Some(partition) = state.partitions.get_mut(&id) else {
                    missing.push((id, config));
                    continue;
                };
                let buffered = !config.sync;
                partition.config = config;
                if std::mem::replace(&mut partition.stored.buffered, buffered) != buffered {
                    state.change(id);
                    now_buffered.extend(buffered.then_some(id));
                }
            }
        }
        if missing.is_empty() && now_buffered.is_empty() {
            return Ok(());
        }
        self.detach(|log| async move {
            // Recovery must know of it before the owner acknowledges a record that is not synced.
            if !now_buffered.is_empty() {
                log.record(&mut *log.catalog.lock().await, &now_buffered).await?;
            }
            if missing.is_empty() { Ok(()) } else { log.create(missing).await }
        })
        .await
    }

    async fn create(
        &self,
        mut missing: Vec<(PartitionId, Arc<LogConfig>)>,
    ) -> Result<(), LogError> {
        let catalog = &mut *self.catalog.lock().await;
        let created: Vec<_> = {
            let mut state = self.state.lock();
            missing.retain(|(id, _)| !state.partitions.contains_key(id));
            let new = |(id, config): (_, Arc<LogConfig>)| {
                let record = Record::new(state.new_generation(), !config.sync);
                Box::new(Partition::at_rest(id, record, config))
            };
            missing.into_iter().map(new).collect()
        };
        let topics: BTreeSet<_> = created.iter().map(|partition| partition.id.topic).collect();
        self.write_side_by_side(
            topics.into_iter().map(|topic| vec![Op::CreateDir(topic_directory(topic))]),
        )
        .await?;
        self.write(vec![Op::SyncDir(path(SEGMENTS))]).await?;
        self.commit_catalog(
            catalog,
            created.iter().map(|new| (new.id, Some(new.encode()))).collect(),
        )
        .await?;
        let partitions = &mut self.state.lock().partitions;
        created.into_iter().for_each(|partition| partitions.insert(partition));
        Ok(())
    }

    /// Deletes each partition's records below the given offset, which must be committed.
    pub async fn delete_before(
        self: &Arc<Self>,
        starts: Vec<(PartitionId, Offset)>,
    ) -> Result<(), LogError> {
        self.detach(|log| async move { log.advance_starts(starts).await }).await
    }

    pub(crate) async fn advance_starts(
        &self,
        starts: Vec<(PartitionId, Offset)>,
    ) -> Result<(), LogError> {
        let _reshaping = self.reshaping.lock().await;
        let catalog = &mut *self.catalog.lock().await;
        let mut moved = Vec::new();
        for (id, start) in starts {
            let mut state = self.state.lock();
            let Some(partition) = state.partitions.get_mut(&id) else { continue };
            let start = start.min(partition.end());
            if start > partition.stored.start {
                partition.stored.start = start;
                if start == partition.end() && partition.stored.damage.is_none() {
                    partition.roll();
                }
                moved.push(id);
            }
        }
        if moved.is_empty() { Ok(()) } else { self.record(catalog, &moved).await }
    }

    /// Removes the topics' partitions and files.
    pub async fn remove_topics(
        self: &Arc<Self>,
        topics: BTreeSet<TopicId>,
    ) -> Result<(), LogError> {
        if let Some(overlay) = &self.overlay {
            let is_here = topics.iter().any(|topic| self.has_topic(*topic));
            return if is_here { Err(self.fail(overlay.cause.clone().into())) } else { Ok(()) };
        }
        self.detach(|log| async move {
            let ids =
                log.freeze(|all| topics.iter().flat_map(|topic| all.of_topic(*topic)).collect());
            {
                let _reshaping = log.reshaping.lock().await;
                log.discard(&mut *log.catalog.lock().await, &ids).await?;
            }
            // A topic's id never returns, so checkpoints, cuts and new topics need not wait for this.
            log.remove_topic_files(topics).await?;
            log.measure_space().await
        })
        .await
    }

    /// Removes the partitions, and the files that an earlier attempt may have left of them. They may
    /// be created anew once this has succeeded.
    pub async fn remove_partitions(
        self: &Arc<Self>,
        doomed: BTreeSet<PartitionId>,
    ) -> Result<(), LogError> {
        self.detach(|log| async move {
            let ids = log
                .freeze(|all| doomed.iter().copied().filter(|id| all.contains_key(id)).collect());
            let _reshaping = log.reshaping.lock().await;
            let catalog = &mut *log.catalog.lock().await;
            log.discard(catalog, &ids).await?;
            let (kept, emptied) =
                doomed.iter().map(|id| id.topic).partition(|topic| log.has_topic(*topic));
            let is_doomed = |topic, name: &str| {
                owner_of(name).is_some_and(|index| doomed.contains(&PartitionId { topic, index }))
            };
            log.remove_files_of(kept, is_doomed).await?;
            log.remove_topic_files(emptied).await?;
            log.measure_space().await
        })
        .await
    }

    pub(crate) fn has_topic(&self, topic: TopicId) -> bool {
        self.state.lock().partitions.has_topic(topic)
    }

    /// Removes the topics' directories, of which some may be gone already.
    pub(crate) async fn remove_topic_files(
        &self,
        topics: BTreeSet<TopicId>,
    ) -> Result<(), LogError> {
        if topics.is_empty() {
            return Ok(());
        }
        let emptied = self.unlink(&topics, |_, _| true).await?;
        self.sync_removals(emptied).await?;
        let removals = topics.into_iter().map(|topic| vec![Op::Remove(topic_directory(topic))]);
        self.write_side_by_side(removals).await?;
        self.write(vec![Op::SyncDir(path(SEGMENTS))]).await
    }

    /// The directories are synced last, so that one commit of the file system serves them all.
    pub(crate) async fn remove_files_of(
        &self,
        topics: BTreeSet<TopicId>,
        is_doomed: impl Fn(TopicId, &str) -> bool,
    ) -> Result<(), LogError> {
        self.unlink(&topics, is_doomed).await?;
        self.sync_removals(topics).await
    }

    /// A topic may be deleted while one of its partitions leaves, so its directory may be gone.
    async fn sync_removals(&self, topics: BTreeSet<TopicId>) -> Result<(), LogError> {
        let sync = |topic| async move {
            match self.disk.run(vec![Op::SyncDir(topic_directory(topic))]).await {
                Err(error) if error.source.kind() == ErrorKind::NotFound => Ok(()),
                result => result,
            }
        };
        let topics = stream::iter(topics).map(Ok);
        topics.try_for_each_concurrent(LANES, |topic| self.watch(sync(topic))).await?;
        if self.ended.is_cancelled() { Err(self.ended().await) } else { Ok(()) }
    }

    /// Removes the chosen files without a sync, and returns the topics that had any.
    async fn unlink(
        &self,
        topics: &BTreeSet<TopicId>,
        is_doomed: impl Fn(TopicId, &str) -> bool,
    ) -> Result<BTreeSet<TopicId>, LogError> {
        let (mut removals, mut touched) = (Vec::new(), BTreeSet::new());
        for &topic in topics {
            let directory = topic_directory(topic);
            let names = self.watch(self.disk.list(&directory)).await?;
            for name in names.iter().filter(|name| is_doomed(topic, name)) {
                removals.push(vec![Op::Remove(path(directory.join(name)))]);
                touched.insert(topic);
            }
        }
        self.write_side_by_side(removals).await?;
        Ok(touched)
    }

    /// Stops appends to the chosen partitions, and returns those.
    fn freeze(&self, choose: impl FnOnce(&Partitions) -> Vec<PartitionId>) -> Vec<PartitionId> {
        let chosen = choose(&self.state.lock().partitions);
        self.set_frozen(&chosen, true);
        chosen
    }

    /// Takes frozen partitions out of the catalog and of memory. Nothing writes their files afterwards.
    pub(crate) async fn discard(
        &self,
        catalog: &mut Catalog,
        ids: &[PartitionId],
    ) -> Result<(), LogError> {
        if ids.is_empty() {
            return Ok(());
        }
        self.commit_catalog(catalog, ids.iter().map(|&id| (id, None)).collect()).await?;
        self.let_go(ids).await
    }

    /// The part of [`Self::discard`] that follows the catalog's commit.
    pub(crate) async fn let_go(&self, ids: &[PartitionId]) -> Result<(), LogError> {
        let _sweeping = self.sweeping.lock().await;
        self.forget(ids);
        // A round that is under way may still create one of their files.
        self.synced_round().await?;
        // A partition that is created anew must not find itself listed.
        let State { partitions, pending, unswept, cached, changed, damage_found, .. } =
            &mut *self.state.lock();
        pending.retain(|id| partitions.contains_key(id));
        damage_found.retain(|id, _| partitions.contains_key(id));
        for list in [unswept, cached, changed] {
            list.retain(|id| partitions.contains_key(id));
        }
        Ok(())
    }

    fn forget(&self, ids: &[PartitionId]) {
        let state = &mut *self.state.lock();
        for partition in ids.iter().filter_map(|id| state.partitions.remove(id)) {
            state.space.release(partition.bytes());
            state.unswept_bytes -= partition.tail.end - partition.tail.swept;
            state.producers -= partition.stored.census();
        }
    }
}
