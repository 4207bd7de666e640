//! Which journal file each round goes to, and which files may be used again.

use std::collections::VecDeque;

use millrace_disk::{FilePath, Op, path};

pub(crate) const JOURNAL: &str = "journal";

#[derive(Default)]
pub(crate) struct Ring {
    file_bytes: u64,
    /// Files with rounds that recovery may need, each with the number of its last round.
    live: VecDeque<(FilePath, u64)>,
    free: Vec<FilePath>,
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
        let numbers: Vec<u64> = names.iter().filter_map(|name| name.parse().ok()).collect();
        let free = numbers.iter().map(|&number| Self::file(number)).collect();
        let next_file = numbers.iter().max().map_or(0, |last| last + 1);
        Self { file_bytes, live: VecDeque::new(), free, position: 0, next_file, next_round: 1 }
    }

    pub fn file(number: u64) -> FilePath {
        path(format!("{JOURNAL}/{number:08}"))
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
                    let file = Self::file(self.next_file);
                    self.next_file += 1;
                    let allocate = Op::Allocate { file: file.clone(), len: self.file_bytes };
                    preparation =
                        vec![allocate, Op::Sync(file.clone()), Op::SyncDir(path(JOURNAL))];
                    file
                })
            }
        };
        self.live.push_back((file.clone(), number));
        self.position += len;
        Place { file, position: self.position - len, preparation }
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
        self.free.drain(keep.min(self.free.len())..).map(Op::Remove).collect()
    }
}
