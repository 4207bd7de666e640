//! Finds the rounds that recovery must replay, and tells a torn write from damage.

use std::collections::{BTreeMap, BTreeSet};

use millrace_disk::{BLOCK, Disk, DiskError, FilePath, Op};
use millrace_wire::{Timestamp, crc32c};

use super::round::{Header, Round, witnessed};
use super::{Entry, copy, files};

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
    pub torn: Option<Torn>,
    /// Whether a synced round is gone of which not even the list of entries is left.
    pub has_unknown_loss: bool,
}

/// The rounds that were cut, since the first of them was never known to be synced and is not whole.
pub(crate) struct Torn {
    pub round: u64,
    /// Whose entries they had, unless that is lost too.
    generations: Option<BTreeSet<u32>>,
}

impl Torn {
    pub fn may_have_held(&self, generation: u32) -> bool {
        self.generations.as_ref().is_none_or(|known| known.contains(&generation))
    }
}

/// Where a round is stored.
#[derive(Clone)]
pub(super) struct Located {
    pub file: FilePath,
    pub position: usize,
    pub len: usize,
}

struct Found {
    round: Round,
    place: Located,
    /// Where each entry's bytes are within the round, unless they are damaged.
    starts: Vec<Option<usize>>,
}

impl Found {
    fn is_whole(&self) -> bool {
        self.starts.iter().all(Option::is_some)
    }
}

/// Reads the rounds of the run `salt` from number `from` on, and makes sure that they are on the disk.
pub(crate) async fn scan(
    disk: &dyn Disk,
    names: &[String],
    salt: u64,
    from: u64,
) -> Result<Scan, DiskError> {
    let (mut rounds, mut newest) = (BTreeMap::new(), 0);
    for file in files_to_read(disk, names, salt, from).await? {
        disk.run(vec![Op::Sync(file.clone())]).await?;
        let bytes = disk.read(&file, 0, usize::MAX).await?;
        let witnesses = bytes.chunks(BLOCK).filter_map(|block| witnessed(block, salt));
        newest = witnesses.fold(newest, u64::max);
        for found in rounds_in(&file, &bytes, salt, from) {
            let number = found.round.header.number;
            newest = newest.max(number);
            if !rounds.get(&number).is_some_and(Found::is_whole) {
                rounds.insert(number, found);
            }
        }
    }
    let synced_through =
        rounds.values().map(|found| found.round.header.synced_through).max().unwrap_or(0);
    let first_unproven = from.max(synced_through + 1);
    let unproven: Vec<_> = (first_unproven..)
        .map_while(|number| rounds.get(&number).filter(|found| found.is_whole()))
        .collect();
    if unproven.iter().any(|found| !found.starts.is_empty()) {
        let places: Vec<_> = unproven.iter().map(|found| found.place.clone()).collect();
        if let Some(file) = copy::make(disk, names, &places).await? {
            let mut position = 0;
            for (found, Located { len, .. }) in rounds.range_mut(first_unproven..).zip(places) {
                found.1.place = Located { file: file.clone(), position, len };
                position += len;
            }
        }
    }
    Ok(judge(rounds, from, synced_through, newest))
}

fn rounds_in(file: &FilePath, bytes: &[u8], salt: u64, from: u64) -> Vec<Found> {
    let (mut rounds, mut position) = (Vec::new(), 0);
    while let Some(rest) = bytes.get(position..) {
        let is_wanted = |round: &Round| round.header.salt == salt && round.header.number >= from;
        let Some(round) = Round::decode(rest).filter(is_wanted) else {
            position += BLOCK;
            continue;
        };
        let mut next = round.payload_start();
        let starts = round.entries.iter().map(|entry| {
            let start = next;
            next += entry.len as usize;
            rest.get(start..next).filter(|bytes| crc32c(bytes) == entry.crc).map(|_| start)
        });
        let place = Located { file: file.clone(), position, len: round.len() };
        position += place.len;
        rounds.push(Found { starts: starts.collect(), round, place });
    }
    rounds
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
    for file in files(names) {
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
    wanted.extend(copy::copies(names));
    Ok(wanted)
}

/// `newest` is the last round of which there is any trace.
fn judge(mut rounds: BTreeMap<u64, Found>, from: u64, synced_through: u64, newest: u64) -> Scan {
    let mut scan = Scan::default();
    for number in from..=newest {
        let is_synced = number <= synced_through;
        match rounds.remove(&number) {
            Some(found) if is_synced || found.is_whole() => {
                let (time, Located { file, position, .. }) = (found.round.header.time, found.place);
                for (entry, start) in found.round.entries.into_iter().zip(found.starts) {
                    let source = start.map(|start| (file.clone(), position + start));
                    scan.entries.push(Scanned { entry, time, source });
                }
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
                None => scan.has_unknown_loss = true,
            },
            bad => {
                let cut: Vec<_> = bad.iter().chain(rounds.values()).collect();
                let entries = cut.iter().flat_map(|found| &found.round.entries);
                let generations = (cut.len() as u64 > newest - number)
                    .then(|| entries.map(|entry| entry.generation).collect());
                scan.torn = Some(Torn { round: number, generations });
                break;
            }
        }
    }
    scan
}
