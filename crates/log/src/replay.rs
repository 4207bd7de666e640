//! Replays the journal into the segments, and then reads the segments from the checkpoint on.
//!
//! Reading steps over damage. What lies behind it may be the only good copy, so it stays part of the
//! log: it counts when logs are compared, and other replicas can borrow it.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use millrace_disk::{FilePath, Op};
use millrace_wire::{Offset, PartitionId, Timestamp};

use crate::journal::{JOURNAL, Scanned};
use crate::partition::Partition;
use crate::segment::SegmentName;
use crate::segment_reader::SegmentReader;
use crate::table::Partitions;
use crate::{Damage, Log, LogError, ReadError};

/// Replayed bytes that are gathered before they are written.
const REPLAY_BUFFER_BYTES: usize = 16 << 20;

/// What the journal says of one segment.
struct Redo {
    name: SegmentName,
    /// The file is whole below this; writing there again could only tear it.
    synced_to: u32,
    /// Where batches end. The segment has whole ones up to the last of these.
    boundaries: Vec<u32>,
    first_stored: Timestamp,
    last_stored: Timestamp,
}

type Redos = BTreeMap<(PartitionId, Offset), Redo>;

/// For each segment, bytes to write and their positions.
type Runs = BTreeMap<(PartitionId, Offset), Vec<(u64, Vec<u8>)>>;

impl Redo {
    fn whole_to(&self) -> u32 {
        self.boundaries.last().copied().unwrap_or(0)
    }
}

impl Log {
    /// Puts the bytes of `entries` in their segments, and takes them into the partitions.
    pub(crate) async fn replay(
        &self,
        partitions: &mut Partitions,
        entries: &[Scanned],
        has_unknown_loss: bool,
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
        for (key, Scanned { entry, time, .. }) in &entries {
            let Some(key) = key else { continue };
            let redo = redos.entry(*key).or_insert(Redo {
                name: SegmentName::new(entry.segment, entry.generation),
                synced_to: 0,
                boundaries: Vec::new(),
                first_stored: *time,
                last_stored: *time,
            });
            if entry.follows_synced {
                redo.synced_to = entry.position;
            }
            redo.boundaries.push(entry.whole_to);
            redo.last_stored = *time;
        }
        self.rewrite_segments(&entries, &redos).await?;

        let (mut syncs, mut sound_ends) = (Vec::new(), BTreeMap::new());
        for ((id, _), redo) in &redos {
            let Some(partition) = partitions.get_mut(id) else { continue };
            let sound_end = sound_ends.entry(*id).or_insert(partition.end());
            if redo.whole_to() > 0
                && let Err(ReadError::Log(error)) = self.reread(partition, redo, sound_end).await
            {
                return Err(error);
            }
            let file = redo.name.log_path(*id);
            let is_sound = partition.stored.damage.is_none() && !has_unknown_loss;
            let resize = if is_sound && redo.name == partition.active().name {
                // Batches that lie beyond its end could one day pass for those that take their place.
                Op::Truncate { file: file.clone(), len: partition.active().size.into() }
            } else if is_sound && redo.whole_to() == 0 {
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
        if has_unknown_loss {
            // No partition's end can be trusted.
            let file = self.root().join(JOURNAL).display().to_string();
            for partition in partitions.values_mut() {
                let damage = Damage { file: file.clone(), position: 0, offset: partition.end() };
                partition.stored.damage.get_or_insert(damage);
            }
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

    /// Takes note of the batches that the segment gained after the checkpoint, and of the first
    /// damage. `sound_end` is where the last batch that could be read ends.
    async fn reread(
        &self,
        partition: &mut Partition,
        redo: &Redo,
        sound_end: &mut Offset,
    ) -> Result<(), ReadError> {
        let is_active = redo.name == partition.active().name;
        let from = if is_active { partition.active().size } else { 0 };
        let bytes = u64::from(from)..u64::from(redo.whole_to().max(from));
        let first = if is_active { partition.end() } else { redo.name.base };
        let mut reader = SegmentReader::new(self, partition.id, redo.name, bytes, first);
        if first != partition.end() {
            let damage = Damage { offset: partition.end(), ..reader.damage() };
            partition.stored.damage.get_or_insert(damage);
            if first < partition.end() {
                return Ok(());
            }
            // The segment before has lost its end. Any byte will stand for that.
            let active = partition.active_mut();
            active.skip_to(active.size + 1, first, redo.first_stored);
        }
        if !is_active {
            partition.roll();
        }
        loop {
            // The batch's checksum does not cover its epoch, but epochs never fall.
            let lowest_epoch = partition.stored.epochs.last().map(|(epoch, _)| epoch);
            let batch = match reader.peek().await {
                Ok(Some(header)) if Some(header.leader_epoch) < lowest_epoch => {
                    Err(reader.damage().into())
                }
                Ok(_) => reader.next().await,
                Err(error) => Err(error),
            };
            let batch = match batch {
                Ok(Some(batch)) => batch,
                Err(ReadError::Damaged(damage)) => {
                    partition.stored.damage.get_or_insert(damage);
                    reader.pass_damage(&redo.boundaries).await?;
                    continue;
                }
                other => return other.map(drop),
            };
            let stored =
                if partition.active().size == 0 { redo.first_stored } else { redo.last_stored };
            if batch.base_offset() > partition.end() {
                let position = reader.position() as u32 - batch.size() as u32;
                partition.active_mut().skip_to(position, batch.base_offset(), stored);
            }
            // If its epoch began in the damage, too early a start makes others cut more, never less.
            partition.stored.epochs.note(batch.header().leader_epoch, *sound_end);
            partition.note(
                &batch.header(),
                &batch,
                stored,
                self.options.limits.index_interval_bytes,
            );
            partition.active_mut().last_stored =
                partition.active().last_stored.max(redo.last_stored);
            *sound_end = batch.end_offset();
        }
    }
}
