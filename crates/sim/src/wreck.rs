//! Decides what becomes of each thing that was not synced.

use bytes::Bytes;
use millrace_disk::BLOCK;
use rand::RngExt;
use rand::seq::IndexedRandom;

use crate::Random;

const SECTOR: usize = 512;

/// One crash. Its severity is drawn once, because some bugs need everything lost, and others need
/// all but one block of a long write to survive.
pub(crate) struct Wreck<'a> {
    random: &'a mut Random,
    loss: f64,
    garbage: f64,
}

impl<'a> Wreck<'a> {
    pub(crate) fn new(random: &'a mut Random) -> Self {
        let loss = [1.0, 1.0, 0.5, 0.5, 0.5, 0.2, 0.05, 0.0][random.random_range(0..8)];
        let garbage = [0.0, 0.5, 1.0][random.random_range(0..3)];
        Self { random, loss, garbage }
    }

    pub(crate) fn keeps(&mut self) -> bool {
        !self.random.random_bool(self.loss)
    }

    /// Picks from all that a block has held since it was synced, oldest first. Only a block that
    /// was `written` can turn into garbage.
    pub(crate) fn block(&mut self, versions: &[Bytes], written: bool) -> Bytes {
        let (newest, older) = versions.split_last().expect("a block has a version");
        if self.keeps() {
            return newest.clone();
        }
        let old = older.choose(self.random).unwrap_or(newest);
        if !(written && self.random.random_bool(self.garbage)) {
            return old.clone();
        }
        let mut block = vec![0; BLOCK];
        match self.random.random_range(0..3) {
            0 => {}
            1 => self.random.fill(&mut block[..]),
            _ => {
                for (at, sector) in (0..).step_by(SECTOR).zip(block.chunks_mut(SECTOR)) {
                    let source = if self.random.random() { old } else { newest };
                    sector.copy_from_slice(&source[at..at + SECTOR]);
                }
            }
        }
        block.into()
    }

    /// Picks from the lengths that a file has had since it was synced, oldest first, or one that it
    /// passed while it grew.
    pub(crate) fn length(&mut self, lengths: &[u64]) -> u64 {
        let last = lengths.len() - 1;
        if last == 0 || self.keeps() {
            return lengths[last];
        }
        let at = self.random.random_range(0..last);
        let (before, after) = (lengths[at], lengths[at + 1]);
        if before < after && self.random.random_bool(0.3) {
            self.random.random_range(before..after)
        } else {
            before
        }
    }
}
