//! An empty file for each of the journal's, in a directory of its own.
//!
//! Nothing in the journal tells of its newest file, so without this its removal would look as if its
//! rounds had never been written. A file is listed once it exists, and before it gets a round. It is
//! struck off before it is removed.

use std::collections::BTreeSet;

use millrace_disk::{Disk, DiskError, FilePath, Op, path};

use super::ring::numbers;

const INVENTORY: &str = "inventory";

pub(crate) struct Inventory {
    listed: BTreeSet<u64>,
    present: BTreeSet<u64>,
}

impl Inventory {
    /// Compares the inventory with the `names` in the journal's directory.
    pub async fn take(disk: &dyn Disk, names: &[String]) -> Result<Self, DiskError> {
        let listed = numbers(&disk.list(&path(INVENTORY)).await?).collect();
        Ok(Self { listed, present: numbers(names).collect() })
    }

    pub fn misses_files(&self) -> bool {
        !self.listed.is_subset(&self.present)
    }

    /// Has it list exactly the files that are present, whose names must be synced.
    pub fn correction(&self) -> Vec<Op> {
        let mut ops = vec![Op::CreateDir(path(INVENTORY))];
        ops.extend(self.present.difference(&self.listed).flat_map(|&number| list(number)));
        ops.extend(strike_off(self.listed.difference(&self.present).copied()));
        ops
    }
}

fn entry(number: u64) -> FilePath {
    path(format!("{INVENTORY}/{number:08}"))
}

pub(super) fn list(number: u64) -> [Op; 3] {
    let create = Op::Truncate { file: entry(number), len: 0 };
    [create, Op::Close(entry(number)), Op::SyncDir(path(INVENTORY))]
}

pub(super) fn strike_off(numbers: impl Iterator<Item = u64>) -> impl Iterator<Item = Op> {
    numbers.map(|number| Op::Remove(entry(number))).chain([Op::SyncDir(path(INVENTORY))])
}
