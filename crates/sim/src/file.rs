//! One file: what the page cache shows, what the platter holds, and what lies between.

use std::collections::BTreeMap;
use std::mem;
use std::ops::Range;

use bytes::Bytes;
use millrace_disk::BLOCK;

use crate::wreck::Wreck;

const ZEROS: Bytes = Bytes::from_static(&[0; BLOCK]);

/// Blocks by number. A missing one is zeros.
#[derive(Clone, Default)]
struct Blocks(BTreeMap<u64, Bytes>);

impl Blocks {
    fn get(&self, number: u64) -> Bytes {
        self.0.get(&number).cloned().unwrap_or(ZEROS)
    }

    fn edit(&mut self, number: u64, change: impl FnOnce(&mut [u8])) {
        let mut block = self.get(number).to_vec();
        change(&mut block);
        self.0.insert(number, block.into());
    }

    /// Zeroes everything from `len` on, and returns the numbers of the blocks that this concerns.
    fn cut(&mut self, len: u64) -> Vec<u64> {
        let (last, kept) = locate(len);
        let numbers: Vec<u64> = self.0.range(last..).map(|(number, _)| *number).collect();
        self.0.retain(|number, _| *number <= last);
        if self.0.contains_key(&last) {
            self.edit(last, |block| block[kept..].fill(0));
        }
        numbers
    }
}

#[derive(Clone)]
struct Dirty {
    /// What the platter holds, then each thing that the cache has shown since.
    versions: Vec<Bytes>,
    written: bool,
}

#[derive(Clone)]
pub(crate) struct File {
    cache: Blocks,
    platter: Blocks,
    dirty: BTreeMap<u64, Dirty>,
    /// The synced length, then each one since.
    lengths: Vec<u64>,
}

impl File {
    pub(crate) fn new() -> Self {
        Self::holding(Blocks::default(), 0)
    }

    fn holding(mut platter: Blocks, len: u64) -> Self {
        platter.cut(len);
        Self { cache: platter.clone(), platter, dirty: BTreeMap::new(), lengths: vec![len] }
    }

    pub(crate) fn len(&self) -> u64 {
        self.lengths[self.lengths.len() - 1]
    }

    pub(crate) fn read(&self, position: u64, len: usize) -> Vec<u8> {
        let len = self.len().saturating_sub(position).min(len as u64) as usize;
        let mut bytes = Vec::with_capacity(len);
        for (number, within) in pieces(position, len) {
            bytes.extend_from_slice(&self.cache.get(number)[within]);
        }
        bytes
    }

    pub(crate) fn write(&mut self, position: u64, mut bytes: &[u8]) {
        let end = position + bytes.len() as u64;
        if !bytes.is_empty() && end > self.len() {
            self.lengths.push(end);
        }
        for (number, within) in pieces(position, bytes.len()) {
            let (piece, rest) = bytes.split_at(within.len());
            self.cache.edit(number, |block| block[within].copy_from_slice(piece));
            self.soil(number).written = true;
            bytes = rest;
        }
    }

    pub(crate) fn set_len(&mut self, len: u64) {
        if len < self.len() {
            for number in self.cache.cut(len) {
                self.soil(number);
            }
        }
        self.lengths.push(len);
    }

    fn soil(&mut self, number: u64) -> &mut Dirty {
        let clean = || Dirty { versions: vec![self.platter.get(number)], written: false };
        let dirty = self.dirty.entry(number).or_insert_with(clean);
        dirty.versions.push(self.cache.get(number));
        dirty
    }

    pub(crate) fn sync(&mut self) {
        for number in mem::take(&mut self.dirty).into_keys() {
            self.platter.0.insert(number, self.cache.get(number));
        }
        self.lengths = vec![self.len()];
    }

    /// As Linux does, this marks the blocks clean although they may not have been written. The
    /// cache goes on showing them, and no later sync saves them.
    pub(crate) fn fail_sync(&mut self, wreck: &mut Wreck) {
        for (number, dirty) in mem::take(&mut self.dirty) {
            self.platter.0.insert(number, wreck.block(&dirty.versions, dirty.written));
        }
    }

    pub(crate) fn after_power_cut(&self, wreck: &mut Wreck) -> Self {
        let mut file = self.clone();
        file.fail_sync(wreck);
        Self::holding(file.platter, wreck.length(&self.lengths))
    }

    pub(crate) fn flip(&mut self, position: u64, bit: u8) {
        let (number, at) = locate(position);
        for blocks in [&mut self.cache, &mut self.platter] {
            blocks.edit(number, |block| block[at] ^= 1 << bit);
        }
    }
}

fn locate(position: u64) -> (u64, usize) {
    (position / BLOCK as u64, (position % BLOCK as u64) as usize)
}

/// The blocks that `len` bytes at `position` lie in, each with the part of it that they take.
fn pieces(position: u64, mut len: usize) -> impl Iterator<Item = (u64, Range<usize>)> {
    let (first, mut start) = locate(position);
    (first..).map_while(move |number| {
        let within = start..BLOCK.min(start + len);
        (start, len) = (0, len - within.len());
        (!within.is_empty()).then_some((number, within))
    })
}
