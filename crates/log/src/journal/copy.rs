//! Recovery's copy of the rounds that are not known to be synced.
//!
//! After a failed sync the page cache shows rounds that the disk does not hold, and syncing again
//! does not save them. Replaying such a round could tear a shared block that nothing protects.
//! Writing it again in place could tear it, and it may have been acknowledged. So it is copied.

use millrace_disk::{Disk, DiskError, FilePath, Op, path};

use super::JOURNAL;
use super::scan::Located;

const SUFFIX: &str = ".copy";

fn numbers(names: &[String]) -> impl Iterator<Item = u64> {
    names.iter().filter_map(|name| name.strip_suffix(SUFFIX)?.parse().ok())
}

fn file(number: u64) -> FilePath {
    path(format!("{JOURNAL}/{number}{SUFFIX}"))
}

/// The copies among the journal's files.
pub(crate) fn copies(names: &[String]) -> impl Iterator<Item = FilePath> {
    numbers(names).map(file)
}

/// Stores `rounds` in a new copy, which replaces those among `names`.
pub(super) async fn make(
    disk: &dyn Disk,
    names: &[String],
    rounds: &[Located],
) -> Result<Option<FilePath>, DiskError> {
    let copy = file(numbers(names).max().map_or(0, |last| last.saturating_add(1)));
    let mut bytes = Vec::new();
    for round in rounds {
        let end = bytes.len() + round.len;
        bytes.extend_from_slice(&disk.read(&round.file, round.position as u64, round.len).await?);
        bytes.resize(end, 0);
    }
    let mut ops = vec![
        Op::write(copy.clone(), 0, bytes),
        Op::Sync(copy.clone()),
        Op::Close(copy.clone()),
        Op::SyncDir(path(JOURNAL)),
    ];
    ops.extend(copies(names).map(Op::Remove));
    match disk.run(ops).await {
        // Starting on a full disk matters more than a third fault in a row.
        Err(error) if error.is_full() => disk.run(vec![Op::Remove(copy)]).await.map(|()| None),
        result => result.map(|()| Some(copy)),
    }
}
