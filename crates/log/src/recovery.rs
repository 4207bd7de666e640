//! Opening a log: load the catalog, `replay` the journal, and judge what may have been lost.

use std::collections::BTreeSet;
use std::sync::Arc;

use millrace_disk::{Disk, Op, path};
use millrace_wire::{PartitionId, TopicId};

use crate::catalog::{Changes, Head, Loaded, Records};
use crate::journal::{Inventory, JOURNAL, Ring, copies, files, scan};
use crate::log::State;
use crate::overlay::Overlay;
use crate::partition::{Partition, Record};
use crate::segment::{SEGMENTS, topic_directory};
use crate::table::Partitions;
use crate::{Damage, Log, LogConfig, LogError, Options};

/// What opening found. All of it is logged too.
#[derive(Debug, Default)]
pub struct Recovered {
    /// Whether the last run ended without closing the log.
    pub unclean: bool,
    /// Whether an unfinished round was cut from the journal.
    pub torn: bool,
    pub damaged: Vec<(PartitionId, Damage)>,
}

impl Log {
    /// Without the space to store what it recovers, the log opens for reading only. It then ends by
    /// itself when opening it anew is worthwhile.
    pub async fn open(
        disk: Arc<dyn Disk>,
        options: Options,
    ) -> Result<(Arc<Self>, Recovered), LogError> {
        match Self::recover(Arc::clone(&disk), None, options.clone()).await {
            Err(LogError::Disk(error)) if error.is_full() => {
                tracing::error!("{error}; until there is room, the directory serves only reads");
                let overlay = Overlay::new(disk, error);
                Self::recover(Arc::new(overlay.clone()), Some(overlay), options).await
            }
            opened => opened,
        }
    }

    async fn recover(
        disk: Arc<dyn Disk>,
        overlay: Option<Overlay>,
        options: Options,
    ) -> Result<(Arc<Self>, Recovered), LogError> {
        let loaded = Loaded::read(&*disk).await?;
        let journal_files = disk.list(&path(JOURNAL)).await?;
        let topics = disk.list(&path(SEGMENTS)).await?;
        if loaded.is_new() && !(journal_files.is_empty() && topics.is_empty()) {
            return Err(LogError::CatalogLost(disk.root().to_owned()));
        }
        let is_here = |topic: &TopicId| topics.binary_search(&topic.to_string()).is_ok();
        let removed = options.removed_topics.iter().copied().filter(is_here).collect();
        let log = Arc::new(Self {
            state: State {
                journal: Ring::new(options.limits.journal_file_bytes, &journal_files),
                replay_from: 1,
                ..State::default()
            }
            .into(),
            disk,
            overlay,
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
        log.remove_topic_files(removed).await?;
        let (mut catalog, records) = log.watch(loaded.secure(&*log.disk)).await?;
        let mut partitions = log.load_partitions(records.clone()).await?;
        log.find_missing_segments(&mut partitions).await?;
        let inventory = Inventory::take(&*log.disk, &journal_files).await?;
        let Head { salt, replay_from, last_generation, .. } = catalog.head;
        let mut recovered = Recovered { unclean: replay_from.is_some(), ..Recovered::default() };
        let misses_files = recovered.unclean && inventory.misses_files();
        if let Some(from) = replay_from {
            let mut scan = scan(&*log.disk, &journal_files, salt, from).await?;
            // The directory is made before the catalog calls for a replay, and is never removed.
            let is_removed = !log.disk.list(&path("")).await?.iter().any(|name| name == JOURNAL);
            scan.has_unknown_loss |= misses_files || is_removed;
            if let Some(torn) = &scan.torn {
                let (round, root) = (torn.round, log.root().display());
                tracing::warn!("cut the unfinished round {round} from the journal in {root}");
                recovered.torn = true;
            }
            for stored in partitions.values_mut().map(|partition| &mut partition.stored) {
                // Nothing tells a mere crash from one that followed a failed sync.
                stored.may_have_lost |= stored.buffered;
                // A damaged last round looks torn, and may have been confirmed to a leader.
                stored.may_have_lost |=
                    scan.torn.as_ref().is_some_and(|torn| torn.may_have_held(stored.generation));
            }
            log.replay(&mut partitions, &scan.entries, scan.has_unknown_loss).await?;
            log.remove_unrecorded_pages(&partitions).await?;
        }

        // A killed process may have created a journal file, which this run will use.
        let mut ops = vec![Op::CreateDir(path(JOURNAL)), Op::SyncDir(path(JOURNAL))];
        // Missing files stay listed until the catalog has recorded what their loss means.
        ops.extend(if misses_files { Vec::new() } else { inventory.correction() });
        ops.extend([Op::CreateDir(path(SEGMENTS)), Op::SyncDir(path(""))]);
        log.write(ops).await?;
        catalog.head =
            Head { salt: log.options.salt, replay_from: Some(1), last_generation, retired: None };
        log.watch(catalog.commit(&*log.disk, changes(records, &partitions))).await?;
        if misses_files {
            log.write(inventory.correction()).await?;
        }
        log.trim_journal().await?;
        {
            let state = &mut *log.state.lock();
            state.next_generation = last_generation;
            state.space.catalog_bytes = catalog.bytes();
            for mut partition in partitions.into_values() {
                let id = partition.id;
                if let Some(damage) = &partition.stored.damage {
                    tracing::error!("partition {id} takes no writes: {damage}");
                    recovered.damaged.push((id, damage.clone()));
                    for segment in &mut partition.stored.segments {
                        segment.is_suspect |= segment.size > 0 && segment.end > damage.offset;
                    }
                }
                state.space.take(partition.bytes());
                state.producers += partition.stored.census();
                state.partitions.insert(Box::new(Partition::at_rest(
                    id,
                    partition.stored,
                    partition.config,
                )));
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
            partitions.insert(Box::new(partition));
        }
        self.remove_files(doomed).await?;
        Ok(partitions)
    }

    /// Marks the segments that somebody removed, and makes their topic's directory anew if that is
    /// gone too: new records need a place, or the whole log would fail with them.
    async fn find_missing_segments(&self, partitions: &mut Partitions) -> Result<(), LogError> {
        let directories: BTreeSet<_> = self.disk.list(&path(SEGMENTS)).await?.into_iter().collect();
        let mut partitions: Vec<_> = partitions.values_mut().collect();
        partitions.sort_unstable_by_key(|partition| partition.id);
        for of_topic in partitions.chunk_by_mut(|a, b| a.id.topic == b.id.topic) {
            let topic = of_topic[0].id.topic;
            let directory = topic_directory(topic);
            if !directories.contains(&topic.to_string()) {
                self.write(vec![
                    Op::CreateDir(path(SEGMENTS)),
                    Op::SyncDir(path("")),
                    Op::CreateDir(directory.clone()),
                    Op::SyncDir(path(SEGMENTS)),
                ])
                .await?;
            }
            let names = self.disk.list(&directory).await?;
            let present: BTreeSet<_> = names.iter().map(|name| directory.join(name)).collect();
            for Partition { id, stored, .. } in of_topic.iter_mut().map(|it| &mut ***it) {
                for segment in stored.segments.iter_mut().filter(|segment| segment.size > 0) {
                    let file = segment.name.log_path(*id);
                    if !present.contains(&*file) {
                        tracing::error!("{} is missing", self.root().join(file).display());
                        segment.is_suspect = true;
                    }
                }
            }
        }
        Ok(())
    }

    /// Once nothing in the journal is needed: removes recovery's copies, and shortens the files of
    /// a run that had more space, since each is counted at the present size.
    async fn trim_journal(&self) -> Result<(), LogError> {
        let names = self.disk.list(&path(JOURNAL)).await?;
        let mut ops: Vec<_> = copies(&names).map(Op::Remove).collect();
        let len = self.options.limits.journal_file_bytes;
        for file in files(&names) {
            if !self.disk.read(&file, len, 1).await?.is_empty() {
                let shorten = Op::Truncate { file: file.clone(), len };
                ops.extend([shorten, Op::Sync(file.clone()), Op::Close(file)]);
            }
        }
        self.write(ops).await
    }
}

/// What turns the catalog's `records` into those of `partitions`.
fn changes(records: Records, partitions: &Partitions) -> Changes {
    let change = |(id, stored)| {
        let now = partitions.get(&id).map(|partition| partition.encode());
        (now.as_ref() != Some(&stored)).then_some((id, now))
    };
    records.into_iter().filter_map(change).collect()
}
