//! Which journal file each round goes to, and which files may be used again.

use std::collections::VecDeque;

use millrace_disk::{FilePath, Op, path};

use super::inventory;

pub(crate) const JOURNAL: &str = "journal";

pub(super) fn numbers(names: &[String]) -> impl Iterator<Item = u64> {
    names.iter().filter_map(|name| name.parse().ok())
}

/// The ring's files among the `names` in the journal's directory.
pub(crate) fn files(names: &[String]) -> impl Iterator<Item = FilePath> {
    numbers(names).map(file)
}

fn file(number: u64) -> FilePath {
    path(format!("{JOURNAL}/{number:08}"))
}

type Numbered = (u64, FilePath);

#[derive(Default)]
pub(crate) struct Ring {
    file_bytes: u64,
    /// Files with rounds that recovery may need, each with the number of its last round.
    live: VecDeque<(Numbered, u64)>,
    free: Vec<Numbered>,
    /// Where the next round goes in the last live file.
    position: u64,
    next_file: u64,
    pub next_round: u64,
}

pub(crate) struct Place {
    pub file: FilePath,
    pub position: u64,
    /// What must be done first, if the file is a new one.
    pub preparation: Vec<Op>,
}

impl Ring {
    /// A ring over the files `names`, none of which recovery needs any more. Rounds count from one.
    pub fn new(file_bytes: u64, names: &[String]) -> Self {
        let free = numbers(names).zip(files(names)).collect();
        let next_file = numbers(names).max().map_or(0, |last| last + 1);
        Self { file_bytes, live: VecDeque::new(), free, position: 0, next_file, next_round: 1 }
    }

    pub fn bytes(&self) -> u64 {
        (self.live.len() + self.free.len()) as u64 * self.file_bytes
    }

    /// Finds room for round `number`, of `len` bytes.
    pub fn place(&mut self, number: u64, len: u64) -> Place {
        let mut preparation = Vec::new();
        let file = match self.live.back() {
            Some((file, _)) if self.position + len <= self.file_bytes => {
                let file = file.clone();
                self.live.pop_back();
                file
            }
            _ => {
                self.position = 0;
                self.free.pop().unwrap_or_else(|| {
                    let (new, file) = (self.next_file, file(self.next_file));
                    self.next_file += 1;
                    let allocate = Op::Allocate { file: file.clone(), len: self.file_bytes };
                    preparation =
                        vec![allocate, Op::Sync(file.clone()), Op::SyncDir(path(JOURNAL))];
                    preparation.extend(inventory::list(new));
                    (new, file)
                })
            }
        };
        self.live.push_back((file.clone(), number));
        self.position += len;
        Place { file: file.1, position: self.position - len, preparation }
    }

    /// Frees the files that hold only rounds below `replay_from`.
    pub fn recycle(&mut self, replay_from: u64) {
        while self.live.len() > 1
            && let Some((file, _)) =
                self.live.pop_front_if(|(_, last_round)| *last_round < replay_from)
        {
            self.free.push(file);
        }
    }

    /// Gives up the free files beyond `keep_bytes`, for the caller to remove.
    pub fn shrink(&mut self, keep_bytes: u64) -> Vec<Op> {
        let keep = keep_bytes.div_ceil(self.file_bytes) as usize;
        if self.free.len() <= keep {
            return Vec::new();
        }
        let spare = self.free.split_off(keep);
        let struck_off = inventory::strike_off(spare.iter().map(|(number, _)| *number));
        struck_off.chain(spare.iter().map(|(_, file)| Op::Remove(file.clone()))).collect()
    }
}
