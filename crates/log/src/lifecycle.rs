//! Creating, configuring, trimming, truncating and removing partitions. Each is durable when it returns.

use std::collections::BTreeSet;
use std::sync::Arc;

use millrace_disk::{Op, path};
use millrace_wire::{Offset, PartitionId, Timestamp, TopicId};

use crate::partition::{Partition, Record};
use crate::segment::{SEGMENTS, Segment, SegmentName, topic_directory};
use crate::segment_reader::SegmentReader;
use crate::tail::Tail;
use crate::{Log, LogConfig, LogError, ReadError};

impl Log {
    /// Gives each partition its settings, first creating those that are not stored here.
    pub async fn ensure(
        self: &Arc<Self>,
        partitions: Vec<(PartitionId, Arc<LogConfig>)>,
    ) -> Result<(), LogError> {
        let mut missing = Vec::new();
        {
            let mut state = self.state.lock();
            for (id, config) in partitions {
                match state.partitions.get_mut(&id) {
                    Some(partition) => partition.config = config,
                    None => missing.push((id, config)),
                }
            }
        }
        if missing.is_empty() {
            Ok(())
        } else {
            self.detach(|log| async move { log.create(missing).await }).await
        }
    }

    async fn create(
        &self,
        mut missing: Vec<(PartitionId, Arc<LogConfig>)>,
    ) -> Result<(), LogError> {
        let catalog = &mut *self.catalog.lock().await;
        let created: Vec<_> = {
            let mut state = self.state.lock();
            missing.retain(|(id, _)| !state.partitions.contains_key(id));
            let new = |(id, config)| {
                Box::new(Partition::at_rest(id, Record::new(state.new_generation()), config))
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
        self.state
            .lock()
            .partitions
            .extend(created.into_iter().map(|partition| (partition.id, partition)));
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

    /// Removes the batch that holds `offset` and all after it, and returns the new end.
    pub async fn truncate(
        self: &Arc<Self>,
        id: PartitionId,
        offset: Offset,
    ) -> Result<Offset, ReadError> {
        self.detach(|log| async move {
            log.freeze(|partition| partition == id, true);
            let _reshaping = log.reshaping.lock().await;
            let end = log.cut(id, offset).await;
            log.freeze(|partition| partition == id, false);
            end
        })
        .await
    }

    async fn cut(&self, id: PartitionId, offset: Offset) -> Result<Offset, ReadError> {
        let catalog = &mut *self.catalog.lock().await;
        // What survives is synced first: replay will ignore the generation that journalled it.
        self.record(catalog, &[id]).await?;
        let found = self
            .inspect(id, |partition| (partition.segment_from(offset).cloned(), partition.end()));
        let (segment, end) = found.ok_or(ReadError::UnknownPartition)?;
        let Some(segment) = segment else { return Ok(end) };
        let kept = self.part_below(id, &segment, offset).await?;
        let end = kept.end;
        {
            let state = &mut *self.state.lock();
            let generation = state.new_generation();
            let partition = state.partitions.get_mut(&id).ok_or(ReadError::UnknownPartition)?;
            let (bytes, producers) = (partition.bytes(), partition.stored.producers.len());
            partition.end_with(kept, generation);
            state.space.release(bytes - partition.bytes());
            state.producers -= producers - partition.stored.producers.len();
        }
        self.record(catalog, &[id]).await?;
        Ok(end)
    }

    /// What `segment` is without the batches that reach `offset`.
    async fn part_below(
        &self,
        id: PartitionId,
        segment: &Segment,
        offset: Offset,
    ) -> Result<Segment, ReadError> {
        let mut kept = Segment::new(segment.name, segment.origin);
        let mut reader =
            SegmentReader::new(self, id, segment.name, 0..segment.size.into(), segment.name.base);
        while let Some(header) = reader.peek().await?.filter(|header| header.end_offset() <= offset)
        {
            kept.note(&header, Timestamp::NONE, self.options.limits.index_interval_bytes);
            reader.skip(&header);
        }
        Ok(Segment { first_stored: segment.first_stored, last_stored: segment.last_stored, ..kept })
    }

    /// Removes the topics' partitions and files.
    pub async fn remove_topics(
        self: &Arc<Self>,
        topics: BTreeSet<TopicId>,
    ) -> Result<(), LogError> {
        self.detach(|log| async move {
            let ids = log.freeze(|partition| topics.contains(&partition.topic), true);
            let _reshaping = log.reshaping.lock().await;
            let catalog = &mut *log.catalog.lock().await;
            if !ids.is_empty() {
                log.commit_catalog(catalog, ids.iter().map(|&id| (id, None)).collect()).await?;
                let _sweeping = log.sweeping.lock().await;
                log.forget(&ids);
                // A round that is under way may still create one of their files.
                log.synced_round().await?;
            }
            for topic in topics {
                log.remove_topic_files(topic).await?;
            }
            log.measure_space().await
        })
        .await
    }

    pub(crate) async fn remove_topic_files(&self, topic: TopicId) -> Result<(), LogError> {
        if !self.watch(self.disk.list(&path(SEGMENTS))).await?.contains(&topic.to_string()) {
            return Ok(());
        }
        let directory = topic_directory(topic);
        let names = self.watch(self.disk.list(&directory)).await?;
        self.write_side_by_side(
            names.iter().map(|name| vec![Op::Remove(path(directory.join(name)))]),
        )
        .await?;
        self.write(vec![
            Op::SyncDir(directory.clone()),
            Op::Remove(directory),
            Op::SyncDir(path(SEGMENTS)),
        ])
        .await
    }

    fn freeze(&self, which: impl Fn(PartitionId) -> bool, frozen: bool) -> Vec<PartitionId> {
        let mut state = self.state.lock();
        let chosen = state.partitions.values_mut().filter(|partition| which(partition.id));
        let freeze = |partition: &mut Box<Partition>| {
            partition.frozen = frozen;
            partition.id
        };
        chosen.map(freeze).collect()
    }

    fn forget(&self, ids: &[PartitionId]) {
        let state = &mut *self.state.lock();
        for partition in ids.iter().filter_map(|id| state.partitions.remove(id)) {
            state.space.release(partition.bytes());
            state.unswept_bytes -= partition.tail.end - partition.tail.swept;
            state.producers -= partition.stored.producers.len();
        }
    }
}

impl Partition {
    /// Makes `kept`, the first part of one of its segments, its last records. It must be at rest.
    fn end_with(&mut self, kept: Segment, generation: u32) {
        let (end, stored) = (kept.end, &mut self.stored);
        let first_cut =
            stored.segments.partition_point(|segment| segment.name.base < kept.name.base);
        let cut = stored.segments.drain(first_cut..).map(|segment| segment.name);
        stored.garbage.extend(cut.filter(|&name| name != kept.name || kept.size == 0));
        if kept.size > 0 {
            stored.segments.push_back(kept);
        }
        // A new file, so that nothing that was cut lies behind what comes next.
        stored.segments.push_back(Segment::new(SegmentName::new(end, generation), self.tail.end));
        stored.generation = generation;
        stored.start = stored.start.min(end);
        stored.epochs.truncate(end);
        stored.producers.truncate(end);
        stored.compacted.truncate(end);
        self.start = stored.start;
        self.tail = Tail::at(self.tail.end);
    }
}
