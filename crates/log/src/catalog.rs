//! The catalog: each partition's record as of its last checkpoint, and where replay starts.
//!
//! It is a file of block-aligned frames, `length | checksum | commit`, of which later ones override
//! earlier ones. There are two copies. One is written only while the other is synced, so a torn
//! write or a damaged block leaves the other whole. Every commit goes to the first, then the second.

use std::collections::BTreeMap;

use bytes::{Buf, Bytes};
use millrace_disk::{BLOCK, Disk, DiskError, Op, path};
use millrace_wire::{PartitionId, crc32c};
use serde::{Deserialize, Serialize};

use crate::LogError;

const COPIES: [&str; 2] = ["catalog.a", "catalog.b"];
const FRAME_HEADER_BYTES: usize = 12;

/// Encoded partition records. `None` removes the partition.
pub(crate) type Changes = Vec<(PartitionId, Option<Bytes>)>;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Head {
    /// The run whose rounds are in the journal.
    pub salt: u64,
    /// The first round to replay; `None` after a clean stop.
    pub replay_from: Option<u64>,
    pub last_generation: u32,
    /// Part of the stored form, and no longer used.
    pub retired: Option<u128>,
}

#[derive(Serialize, Deserialize)]
struct Commit {
    sequence: u64,
    head: Head,
    changes: Changes,
}

#[derive(Default)]
pub(crate) struct Catalog {
    pub head: Head,
    sequence: u64,
    len: u64,
    /// About the length that a rewrite would give it.
    compact_len: u64,
}

/// The catalog as it was read. A killed process or a failed sync may have left one copy in the
/// page cache only, so nothing may be done on its word before [`Loaded::secure`].
pub(crate) struct Loaded {
    contents: Contents,
    /// The sequence of each copy that is whole.
    sequences: [Option<u64>; 2],
    first_copy: Bytes,
}

pub(crate) type Records = BTreeMap<PartitionId, Bytes>;

/// What one whole copy says.
#[derive(Default)]
struct Contents {
    sequence: u64,
    head: Head,
    records: Records,
}

impl Loaded {
    pub async fn read(disk: &dyn Disk) -> Result<Self, LogError> {
        let first_copy = disk.read_or_empty(&path(COPIES[0]), 0, usize::MAX).await?;
        let second_copy = disk.read_or_empty(&path(COPIES[1]), 0, usize::MAX).await?;
        let copies = [first_copy.clone(), second_copy].map(Contents::parse);
        let sequences = copies.each_ref().map(|copy| copy.as_ref().map(|copy| copy.sequence));
        let newest = copies.into_iter().flatten().max_by_key(|copy| copy.sequence);
        let contents = newest.ok_or_else(|| LogError::CatalogLost(disk.root().to_owned()))?;
        Ok(Self { contents, sequences, first_copy })
    }

    pub fn is_new(&self) -> bool {
        self.contents.sequence == 0
    }

    /// Makes both copies safe and equal, beginning with the one that was written last. Even one that
    /// reads well must be written again: no sync saves what a failed one left in the page cache.
    pub async fn secure(self, disk: &dyn Disk) -> Result<(Catalog, Records), DiskError> {
        let [first, second] = self.sequences;
        if first != second && !self.is_new() {
            let root = disk.root().display();
            tracing::warn!("restoring a copy of the catalog in {root} from the other");
        }
        let Contents { sequence, head, records } = self.contents;
        let mut catalog = Catalog { head, sequence, ..Catalog::default() };
        let first_was_last = first < second || first == second.map(|behind| behind + 1);
        if !first_was_last {
            disk.run(replace(COPIES[1], &self.first_copy)).await?;
            catalog.len = self.first_copy.len() as u64;
            catalog.compact_len = records.values().map(|record| record.len() as u64).sum();
        } else if sequence > 0 {
            catalog.rewrite(disk, records.clone()).await?;
        }
        Ok((catalog, records))
    }
}

impl Catalog {
    pub fn bytes(&self) -> u64 {
        self.len * COPIES.len() as u64
    }

    /// Stores `changes` and the head.
    pub async fn commit(&mut self, disk: &dyn Disk, changes: Changes) -> Result<(), LogError> {
        let stored = self.sequence;
        if stored == 0 {
            let mut records = Records::new();
            apply(&mut records, changes);
            return Ok(self.rewrite(disk, records).await?);
        }
        if self.len <= 4 * self.compact_len + (64 * BLOCK) as u64 {
            match self.append(disk, changes.clone()).await {
                // A rewrite needs no more space as a rule, and only a commit can free any.
                Err(error) if error.is_full() && error.action == "write" => {}
                appended => return Ok(appended?),
            }
        }
        let loaded = Loaded::read(disk).await?;
        if !(stored..=self.sequence).contains(&loaded.contents.sequence) {
            return Err(LogError::CatalogLost(disk.root().to_owned()));
        }
        let (secured, mut records) = loaded.secure(disk).await?;
        self.sequence = secured.sequence;
        apply(&mut records, changes);
        Ok(self.rewrite(disk, records).await?)
    }

    async fn append(&mut self, disk: &dyn Disk, changes: Changes) -> Result<(), DiskError> {
        let frame = self.frame(changes);
        let position = self.len;
        self.len += frame.len() as u64;
        let append = |copy| [Op::write(path(copy), position, frame.clone()), Op::Sync(path(copy))];
        disk.run(COPIES.into_iter().flat_map(append).collect()).await
    }

    /// Replaces everything with `records` and the head.
    async fn rewrite(&mut self, disk: &dyn Disk, records: Records) -> Result<(), DiskError> {
        let frame =
            self.frame(records.into_iter().map(|(id, record)| (id, Some(record))).collect());
        (self.len, self.compact_len) = (frame.len() as u64, frame.len() as u64);
        disk.run(COPIES.into_iter().flat_map(|copy| replace(copy, &frame)).collect()).await
    }

    fn frame(&mut self, changes: Changes) -> Bytes {
        self.sequence += 1;
        let commit = Commit { sequence: self.sequence, head: self.head, changes };
        let mut frame = postcard::to_extend(&commit, vec![0; FRAME_HEADER_BYTES])
            .expect("a commit always encodes");
        let (header, body) = frame.split_at_mut(FRAME_HEADER_BYTES);
        header[..8].copy_from_slice(&(body.len() as u64).to_le_bytes());
        header[8..].copy_from_slice(&crc32c(body).to_le_bytes());
        frame.resize(frame.len().next_multiple_of(BLOCK), 0);
        frame.into()
    }
}

impl Contents {
    /// `None` unless every frame is whole and follows the one before.
    fn parse(mut bytes: Bytes) -> Option<Self> {
        let mut contents = Self::default();
        while !bytes.is_empty() {
            let (len, crc) =
                (usize::try_from(bytes.try_get_u64_le().ok()?).ok()?, bytes.try_get_u32_le().ok()?);
            let commit: Commit =
                postcard::from_bytes(bytes.get(..len).filter(|body| crc32c(body) == crc)?).ok()?;
            if contents.sequence != 0 && commit.sequence != contents.sequence + 1 {
                return None;
            }
            (contents.sequence, contents.head) = (commit.sequence, commit.head);
            apply(&mut contents.records, commit.changes);
            let padded = (FRAME_HEADER_BYTES + len).next_multiple_of(BLOCK) - FRAME_HEADER_BYTES;
            bytes.get(..padded)?;
            bytes.advance(padded);
        }
        Some(contents)
    }
}

/// In place, so that it needs no space on a full disk.
fn replace(copy: &str, bytes: &Bytes) -> Vec<Op> {
    let file = path(copy);
    vec![
        Op::write(file.clone(), 0, bytes.clone()),
        Op::Truncate { file: file.clone(), len: bytes.len() as u64 },
        Op::Sync(file),
        Op::SyncDir(path("")),
    ]
}

fn apply(records: &mut Records, changes: Changes) {
    for (id, change) in changes {
        match change {
            Some(record) => records.insert(id, record),
            None => records.remove(&id),
        };
    }
}
