//! The catalog: each partition's record as of its last checkpoint, and where replay starts.
//!
//! It is a file of block-aligned frames, `length | checksum | commit`, of which later ones override
//! earlier ones. There are two copies, and only one is written at a time, so a torn write or a
//! damaged block leaves the other whole.

use std::collections::BTreeMap;

use bytes::{Buf, Bytes};
use millrace_disk::{BLOCK, Disk, DiskError, FilePath, Op, path};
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
    /// The length just after it was last rewritten.
    compact_len: u64,
    /// The copy to write first: the one that can be spared.
    spare: usize,
}

/// What one whole copy says.
#[derive(Default)]
struct Contents {
    sequence: u64,
    head: Head,
    records: BTreeMap<PartitionId, Bytes>,
}

impl Catalog {
    /// Also says whether a copy was damaged or torn. The first write must be a `rewrite`.
    pub async fn load(
        disk: &dyn Disk,
    ) -> Result<(Self, BTreeMap<PartitionId, Bytes>, bool), LogError> {
        let mut copies = Vec::new();
        for name in COPIES {
            copies.push(Contents::parse(disk.read_or_empty(&path(name), 0, usize::MAX).await?));
        }
        let sequences: Vec<_> =
            copies.iter().map(|copy| copy.as_ref().map(|copy| copy.sequence)).collect();
        let best = usize::from(sequences[1] > sequences[0]);
        let contents = copies
            .swap_remove(best)
            .ok_or_else(|| LogError::CatalogLost(disk.root().to_owned()))?;
        let catalog = Self {
            head: contents.head,
            sequence: contents.sequence,
            spare: 1 - best,
            ..Self::default()
        };
        Ok((catalog, contents.records, sequences[0] != sequences[1]))
    }

    pub fn is_new(&self) -> bool {
        self.sequence == 0
    }

    pub fn bytes(&self) -> u64 {
        self.len * COPIES.len() as u64
    }

    /// Stores `changes` and the head.
    pub async fn commit(&mut self, disk: &dyn Disk, changes: Changes) -> Result<(), LogError> {
        if self.len > 4 * self.compact_len + (64 * BLOCK) as u64 {
            let (stored, mut records, _) = Self::load(disk).await?;
            if stored.sequence != self.sequence {
                return Err(LogError::CatalogLost(disk.root().to_owned()));
            }
            self.spare = stored.spare;
            apply(&mut records, changes);
            return Ok(self.rewrite(disk, records).await?);
        }
        let frame = self.frame(changes);
        let position = self.len;
        self.len += frame.len() as u64;
        Ok(self
            .on_each_copy(disk, |file| {
                vec![Op::write(file.clone(), position, frame.clone()), Op::Sync(file)]
            })
            .await?)
    }

    /// Replaces everything with `records` and the head.
    pub async fn rewrite(
        &mut self,
        disk: &dyn Disk,
        records: BTreeMap<PartitionId, Bytes>,
    ) -> Result<(), DiskError> {
        let frame =
            self.frame(records.into_iter().map(|(id, record)| (id, Some(record))).collect());
        (self.len, self.compact_len) = (frame.len() as u64, frame.len() as u64);
        let replace = |file: FilePath| {
            let cut = Op::Truncate { file: file.clone(), len: frame.len() as u64 };
            vec![
                Op::write(file.clone(), 0, frame.clone()),
                cut,
                Op::Sync(file),
                Op::SyncDir(path("")),
            ]
        };
        self.on_each_copy(disk, replace).await
    }

    async fn on_each_copy(
        &self,
        disk: &dyn Disk,
        ops: impl Fn(FilePath) -> Vec<Op>,
    ) -> Result<(), DiskError> {
        disk.run(
            [self.spare, 1 - self.spare]
                .into_iter()
                .flat_map(|copy| ops(path(COPIES[copy])))
                .collect(),
        )
        .await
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

fn apply(records: &mut BTreeMap<PartitionId, Bytes>, changes: Changes) {
    for (id, change) in changes {
        match change {
            Some(record) => records.insert(id, record),
            None => records.remove(&id),
        };
    }
}
