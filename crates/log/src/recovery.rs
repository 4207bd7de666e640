//! Opening a log: replay the journal into the segments, then read the segments from the checkpoint on.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use millrace_disk::{Disk, FilePath, Op, path};
use millrace_wire::{Offset, PartitionId, Timestamp};

use crate::catalog::{Head, Loaded, Records};
use crate::journal::{JOURNAL, Ring, Scanned, copies, scan};
use crate::log::{Partitions, State};
use crate::partition::{Partition, Record};
use crate::segment::{SEGMENTS, SegmentName, topic_directory};
use crate::segment_reader::SegmentReader;
use crate::{Damage, Log, LogConfig, LogError, Options, ReadError};

/// Replayed bytes that are gathered before they are written.
const REPLAY_BUFFER_BYTES: usize = 16 << 20;

/// What opening found. All of it is logged too.
#[derive(Debug, Default)]
pub struct Recovered {
    /// Whether the last run ended without closing the log.
    pub unclean: bool,
    /// Whether an unfinished round was cut from the journal.
    pub torn: bool,
    pub damaged: Vec<(PartitionId, Damage)>,
}

/// What the journal says of one segment.
struct Redo {
    name: SegmentName,
    /// The file is whole below this; writing there again could only tear it.
    synced_to: u32,
    whole_to: u32,
    first_stored: Timestamp,
    last_stored: Timestamp,
}

type Redos = BTreeMap<(PartitionId, Offset), Redo>;

/// For each segment, bytes to write and their positions.
type Runs = BTreeMap<(PartitionId, Offset), Vec<(u64, Vec<u8>)>>;

impl Log {
    pub async fn open(
        disk: Arc<dyn Disk>,
        options: Options,
    ) -> Result<(Arc<Self>, Recovered), LogError> {
        let loaded = Loaded::read(&*disk).await?;
        let journal_files = disk.list(&path(JOURNAL)).await?;
        if loaded.is_new()
            && !(journal_files.is_empty() && disk.list(&path(SEGMENTS)).await?.is_empty())
        {
            return Err(LogError::CatalogLost(disk.root().to_owned()));
        }
        let log = Arc::new(Self {
            state: State {
                journal: Ring::new(options.limits.journal_file_bytes, &journal_files),
                replay_from: 1,
                ..State::default()
            }
            .into(),
            disk,
            options,
            reshaping: Default::default(),
            catalog: Default::default(),
            sweeping: Default::default(),
            wake: Default::default(),
            ended: Default::default(),
            writers: Default::default(),
        });

        // First of all free what can be freed, since recovery may need the space.
        log.give_up_reserve().await?;
        for &topic in &log.options.removed_topics {
            log.remove_topic_files(topic).await?;
        }
        let (mut catalog, records) = log.watch(loaded.secure(&*log.disk)).await?;
        let mut partitions = log.load_partitions(records).await?;
        log.restore_directories(&partitions).await?;
        let mut recovered =
            Recovered { unclean: catalog.head.replay_from.is_some(), ..Recovered::default() };
        let cache_id = log.disk.cache_id();
        if let Some(from) = catalog.head.replay_from {
            let mut scan = scan(&*log.disk, &journal_files, catalog.head.salt, from).await?;
            // The directory is made before the catalog calls for a replay, and is never removed.
            if !log.disk.list(&path("")).await?.iter().any(|name| name == JOURNAL) {
                scan.unknown_loss_at = Some(0);
            }
            if let Some(round) = scan.torn {
                tracing::warn!(
                    "cut the unfinished round {round} from the journal in {}",
                    log.root().display()
                );
                recovered.torn = true;
                // A damaged last round looks the same, and may have been confirmed to a leader.
                partitions.values_mut().for_each(|partition| partition.stored.may_have_lost = true);
            }
            if cache_id.is_none() || cache_id != catalog.head.cache_id {
                for partition in partitions.values_mut() {
                    partition.stored.may_have_lost |= partition.stored.buffered;
                }
            }
            // Past a loss that cannot be placed, no partition's end can be trusted.
            let known = &scan.entries[..scan.unknown_loss_at.unwrap_or(scan.entries.len())];
            log.replay(&mut partitions, &scan.entries, known.len()).await?;
            log.remove_unrecorded_pages(&partitions).await?;
            if scan.unknown_loss_at.is_some() {
                let file = log.root().join(JOURNAL).display().to_string();
                for partition in partitions.values_mut() {
                    let damage =
                        Damage { file: file.clone(), position: 0, offset: partition.end() };
                    partition.stored.damage.get_or_insert(damage);
                }
            }
        }

        let last_generation = catalog.head.last_generation;
        catalog.head =
            Head { salt: log.options.salt, replay_from: Some(1), last_generation, cache_id };
        let records =
            partitions.values().map(|partition| (partition.id, partition.encode())).collect();
        log.write(vec![
            Op::CreateDir(path(JOURNAL)),
            Op::CreateDir(path(SEGMENTS)),
            Op::SyncDir(path("")),
            // A killed process may have created a journal file, which this run will use.
            Op::SyncDir(path(JOURNAL)),
        ])
        .await?;
        log.watch(catalog.rewrite(&*log.disk, records)).await?;
        log.trim_journal().await?;
        {
            let state = &mut *log.state.lock();
            state.next_generation = last_generation;
            state.space.catalog_bytes = catalog.bytes();
            for (id, partition) in partitions {
                if let Some(damage) = &partition.stored.damage {
                    tracing::error!("partition {id} takes no writes: {damage}");
                    recovered.damaged.push((id, damage.clone()));
                }
                state.space.take(partition.bytes());
                state.producers += partition.stored.census();
                state.partitions.insert(
                    id,
                    Box::new(Partition::at_rest(id, partition.stored, partition.config)),
                );
            }
        }
        *log.catalog.lock().await = catalog;
        log.measure_space().await?;
        Ok((log, recovered))
    }

    /// Decodes the catalog's records, and deletes the files that they gave up.
    async fn load_partitions(&self, records: Records) -> Result<Partitions, LogError> {
        let removed: BTreeSet<_> = self.options.removed_topics.iter().copied().collect();
        let (mut partitions, mut doomed) = (Partitions::default(), Vec::new());
        let config = Arc::new(LogConfig::default());
        for (id, record) in records.into_iter().filter(|(id, _)| !removed.contains(&id.topic)) {
            let stored = Record::decode(&record)
                .ok_or_else(|| LogError::CatalogLost(self.root().to_owned()))?;
            let mut partition = Partition::at_rest(id, stored, Arc::clone(&config));
            let (removals, _) = partition.take_doomed(&partition.cut());
            doomed.push((id, removals));
            partitions.insert(id, Box::new(partition));
        }
        self.remove_files(doomed).await?;
        Ok(partitions)
    }

    /// Makes anew the topic directories that somebody removed. Their old records read as damage,
    /// but new ones need a place, or the whole log would fail with them.
    async fn restore_directories(&self, partitions: &Partitions) -> Result<(), LogError> {
        let present: BTreeSet<_> = self.disk.list(&path(SEGMENTS)).await?.into_iter().collect();
        let topics: BTreeSet<_> = partitions.keys().map(|id| id.topic).collect();
        for topic in topics.into_iter().filter(|topic| !present.contains(&topic.to_string())) {
            let directory = topic_directory(topic);
            tracing::error!("{} is missing", self.root().join(&directory).display());
            self.write(vec![
                Op::CreateDir(path(SEGMENTS)),
                Op::SyncDir(path("")),
                Op::CreateDir(directory),
                Op::SyncDir(path(SEGMENTS)),
            ])
            .await?;
        }
        Ok(())
    }

    /// Once nothing in the journal is needed: removes recovery's copies, and shortens the files of
    /// a run that had more space, since each is counted at the present size.
    async fn trim_journal(&self) -> Result<(), LogError> {
        let names = self.disk.list(&path(JOURNAL)).await?;
        let mut ops: Vec<_> = copies(&names).map(Op::Remove).collect();
        let len = self.options.limits.journal_file_bytes;
        for file in names.iter().filter_map(|name| name.parse().ok()).map(Ring::file) {
            if !self.disk.read(&file, len, 1).await?.is_empty() {
                let shorten = Op::Truncate { file: file.clone(), len };
                ops.extend([shorten, Op::Sync(file.clone()), Op::Close(file)]);
            }
        }
        self.write(ops).await
    }

    /// Puts the bytes of all `entries` in their segments, and takes the first `known` into the partitions.
    async fn replay(
        &self,
        partitions: &mut Partitions,
        entries: &[Scanned],
        known: usize,
    ) -> Result<(), LogError> {
        let live: BTreeMap<u32, PartitionId> =
            partitions.values().map(|p| (p.stored.generation, p.id)).collect();
        // Segments before the active one were synced whole by the checkpoint, and may be gone since.
        let segment_of = |scanned: &Scanned| {
            let id = *live.get(&scanned.entry.generation)?;
            (scanned.entry.segment >= partitions[&id].active().name.base)
                .then_some((id, scanned.entry.segment))
        };
        let entries: Vec<_> =
            entries.iter().map(|scanned| (segment_of(scanned), scanned)).collect();

        let mut redos = Redos::new();
        for (number, (key, Scanned { entry, time, .. })) in entries.iter().enumerate() {
            let Some(key) = key else { continue };
            let name = SegmentName::new(entry.segment, entry.generation);
            let new =
                Redo { name, synced_to: 0, whole_to: 0, first_stored: *time, last_stored: *time };
            let redo = redos.entry(*key).or_insert(new);
            if entry.follows_synced {
                redo.synced_to = entry.position;
            }
            if number < known {
                (redo.whole_to, redo.last_stored) = (entry.whole_to, *time);
            }
        }
        self.rewrite_segments(&entries, &redos).await?;

        let mut syncs = Vec::new();
        for ((id, _), redo) in &redos {
            let Some(partition) = partitions.get_mut(id) else { continue };
            if partition.stored.damage.is_none() && redo.whole_to > 0 {
                match self.reread(partition, redo).await {
                    Err(ReadError::Damaged(damage)) => partition.stored.damage = Some(damage),
                    Err(ReadError::Log(error)) => return Err(error),
                    _ => {}
                }
            }
            let file = redo.name.log_path(*id);
            let is_sound = partition.stored.damage.is_none() && known == entries.len();
            let resize = if is_sound && redo.name == partition.active().name {
                // Batches that lie beyond its end could one day pass for those that take their place.
                Op::Truncate { file: file.clone(), len: partition.active().size.into() }
            } else if is_sound && redo.whole_to == 0 {
                // It holds only the start of a batch, and no record will ever name it.
                syncs.push(vec![Op::Remove(file)]);
                continue;
            } else {
                if !is_sound && redo.name != partition.active().name {
                    partition.stored.stranded.push(redo.name);
                }
                // Nothing is cut. The file is missing if all its journalled bytes were damaged.
                Op::Allocate { file: file.clone(), len: 1 }
            };
            syncs.push(vec![resize, Op::Sync(file.clone()), Op::Close(file)]);
        }
        let topics: BTreeSet<_> = redos.keys().map(|(id, _)| id.topic).collect();
        self.prepare_to_sync(syncs.len()).await;
        self.write_side_by_side(syncs).await?;
        self.sync_topic_directories(topics).await
    }

    async fn rewrite_segments(
        &self,
        entries: &[(Option<(PartitionId, Offset)>, &Scanned)],
        redos: &Redos,
    ) -> Result<(), LogError> {
        let mut loaded: Option<(FilePath, Bytes)> = None;
        let mut runs = Runs::new();
        let mut gathered = 0;
        for (number, (key, Scanned { entry, source, .. })) in entries.iter().enumerate() {
            if let (Some(key), Some((file, at))) = (key, source)
                && entry.position >= redos[key].synced_to
            {
                let (_, journal) = match loaded.take().filter(|(name, _)| name == file) {
                    Some(same) => loaded.insert(same),
                    None => {
                        loaded.insert((file.clone(), self.disk.read(file, 0, usize::MAX).await?))
                    }
                };
                let bytes = journal.get(*at..at + entry.len as usize).unwrap_or_default();
                let (position, runs) = (u64::from(entry.position), runs.entry(*key).or_default());
                match runs.last_mut() {
                    Some((start, run)) if *start + run.len() as u64 == position => {
                        run.extend_from_slice(bytes)
                    }
                    _ => runs.push((position, bytes.to_vec())),
                }
                gathered += bytes.len();
            }
            if gathered >= REPLAY_BUFFER_BYTES || number + 1 == entries.len() {
                gathered = 0;
                let writes = std::mem::take(&mut runs).into_iter().map(|(key, runs)| {
                    let file = redos[&key].name.log_path(key.0);
                    runs.into_iter()
                        .map(|(position, run)| Op::write(file.clone(), position, run))
                        .collect()
                });
                self.write_side_by_side(writes).await?;
            }
        }
        Ok(())
    }

    /// Takes note of the batches that the segment gained after the checkpoint.
    async fn reread(&self, partition: &mut Partition, redo: &Redo) -> Result<(), ReadError> {
        let is_active = redo.name == partition.active().name;
        let from = if is_active { partition.active().size } else { 0 };
        let bytes = u64::from(from)..u64::from(redo.whole_to.max(from));
        let mut reader = SegmentReader::new(self, partition.id, redo.name, bytes, partition.end());
        if !is_active {
            if redo.name.base != partition.end() {
                return Err(reader.damage().into());
            }
            partition.roll();
        }
        while let Some(batch) = reader.next().await? {
            // The batch's checksum does not cover its epoch, but epochs never fall.
            let (offset, position) = (batch.base_offset(), reader.position() - batch.size() as u64);
            if Some(batch.header().leader_epoch) < partition.stored.epochs.at(offset) {
                return Err(Damage { position, offset, ..reader.damage() }.into());
            }
            let stored =
                if partition.active().size == 0 { redo.first_stored } else { redo.last_stored };
            partition.note(
                &batch.header(),
                &batch,
                stored,
                self.options.limits.index_interval_bytes,
            );
            partition.active_mut().last_stored =
                partition.active().last_stored.max(redo.last_stored);
        }
        Ok(())
    }
}
