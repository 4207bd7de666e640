//! Finds the rounds that recovery must replay, and tells a torn write from damage.

use std::collections::BTreeMap;

use millrace_disk::{BLOCK, Disk, DiskError, FilePath, Op};
use millrace_wire::{Timestamp, crc32c};

use super::round::{Header, Round};
use super::{Entry, Ring};

/// An entry to replay.
pub(crate) struct Scanned {
    pub entry: Entry,
    pub time: Timestamp,
    /// The file and position of its bytes, unless they are damaged.
    pub source: Option<(FilePath, usize)>,
}

#[derive(Default)]
pub(crate) struct Scan {
    pub entries: Vec<Scanned>,
    /// The first round that was cut, since it was never known to be synced and is not whole.
    pub torn: Option<u64>,
    /// Where entries start that follow a synced round of which not even the list of entries is left.
    pub unknown_loss_at: Option<usize>,
}

struct Found {
    round: Round,
    sources: Vec<Option<(FilePath, usize)>>,
}

/// Reads the rounds of the run `salt` from number `from` on, and syncs what it read.
pub(crate) async fn scan(
    disk: &dyn Disk,
    names: &[String],
    salt: u64,
    from: u64,
) -> Result<Scan, DiskError> {
    let mut rounds = BTreeMap::new();
    for file in files_to_read(disk, names, salt, from).await? {
        disk.run(vec![Op::Sync(file.clone())]).await?;
        let bytes = disk.read(&file, 0, usize::MAX).await?;
        let mut position = 0;
        while position < bytes.len() {
            let round = Round::decode(&bytes[position..]);
            let Some(round) =
                round.filter(|round| round.header.salt == salt && round.header.number >= from)
            else {
                position += BLOCK;
                continue;
            };
            let mut next = position + round.payload_start();
            let sources = round.entries.iter().map(|entry| {
                let at = next;
                next += entry.len as usize;
                bytes
                    .get(at..next)
                    .filter(|bytes| crc32c(bytes) == entry.crc)
                    .map(|_| (file.clone(), at))
            });
            position += round.len();
            rounds.insert(round.header.number, Found { sources: sources.collect(), round });
        }
    }
    Ok(judge(rounds, from))
}

/// Leaves out the files whose first round shows that all their rounds are stale.
async fn files_to_read(
    disk: &dyn Disk,
    names: &[String],
    salt: u64,
    from: u64,
) -> Result<Vec<FilePath>, DiskError> {
    let mut wanted = Vec::new();
    let mut last_started_before: Option<(u64, FilePath)> = None;
    for file in names.iter().filter_map(|name| name.parse().ok()).map(Ring::file) {
        let lists_end = Header::peek(&disk.read(&file, 0, BLOCK).await?).map_or(0, |(_, end)| end);
        match Round::decode(&disk.read(&file, 0, lists_end).await?).map(|round| round.header) {
            Some(first) if first.salt != salt => {}
            Some(first) if first.number < from => {
                last_started_before = last_started_before.max(Some((first.number, file)));
            }
            _ => wanted.push(file),
        }
    }
    wanted.extend(last_started_before.map(|(_, file)| file));
    Ok(wanted)
}

fn judge(mut rounds: BTreeMap<u64, Found>, from: u64) -> Scan {
    let synced_through =
        rounds.values().map(|found| found.round.header.synced_through).max().unwrap_or(0);
    let mut scan = Scan::default();
    for number in from.. {
        let is_synced = number <= synced_through;
        match rounds.remove(&number) {
            Some(found) if is_synced || found.sources.iter().all(Option::is_some) => {
                let time = found.round.header.time;
                let entries = found.round.entries.into_iter().zip(found.sources);
                scan.entries.extend(entries.map(|(entry, source)| Scanned { entry, time, source }));
            }
            None if is_synced => match rounds.get(&(number + 1)) {
                Some(Found { round: next, .. }) => {
                    let time = next.header.time;
                    scan.entries.extend(next.previous.iter().map(|&entry| Scanned {
                        entry,
                        time,
                        source: None,
                    }));
                }
                None => _ = scan.unknown_loss_at.get_or_insert(scan.entries.len()),
            },
            last => {
                scan.torn = (last.is_some() || !rounds.is_empty()).then_some(number);
                break;
            }
        }
    }
    scan
}
