//! Whether a partition's copy still agrees with its source.

use std::collections::{BTreeMap, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::{ControlFlow, Range};

use millrace_broker::{Broker, Caller, Extent, Isolation, Stretch};
use millrace_wire::{Batch, Offset};

use super::link::accepted;
use super::remote::{Pair, Remote, Span};
use super::stretch::stretch_of;
use crate::Failure;

/// How many of a copy's last offsets are compared before it is continued.
const TAIL: i64 = 32;
const STEP_BYTES: i32 = 256 << 10;
/// Keys whose fate is open during a comparison. Each takes 10 to 20 bytes.
const MAX_DOUBTED_KEYS: usize = 2_000_000;

/// Hashes that stand for a record.
struct Print {
    key: Option<u64>,
    whole: u64,
    is_tombstone: bool,
}

/// Fails for good if the source has lost or replaced the last records that were copied.
pub async fn check_tail(
    broker: &Broker,
    remote: &mut Remote,
    pair: &Pair,
    there: Span,
    here: &Extent,
) -> Result<(), Failure> {
    if here.latest > there.latest {
        let (theirs, ours) = (there.latest, here.latest);
        return Err(parted(pair, format!("it ends at {theirs} there, and at {ours} here")));
    }
    let from = (here.latest + -TAIL).max(here.earliest).max(there.earliest);
    compare(broker, remote, pair, from..here.latest).await.map(drop)
}

/// Compares the records at `offsets`, and counts the keys whose last value here is gone at the source.
/// Over a whole partition that is level with its source, those are the keys whose tombstones were missed.
pub async fn compare(
    broker: &Broker,
    remote: &mut Remote,
    pair: &Pair,
    offsets: Range<Offset>,
) -> Result<usize, Failure> {
    let (mut next, mut doubted) = (offsets.start, HashSet::new());
    let differs = |offset: Offset| parted(pair, format!("offset {offset} is not the same there"));
    while next < offsets.end {
        let stretch = read_there(remote, pair, next).await?;
        let end = stretch.offsets.end.min(offsets.end);
        let mut theirs = prints(&stretch.batches, next..end)?;
        while next < end {
            let (caller, place) = (Caller::node(), (pair.here.index, next));
            let (topic, bytes) = (pair.here.topic, STEP_BYTES as usize);
            let page =
                broker.read_page(&caller, topic, place, bytes, Isolation::Uncommitted).await?;
            let last = page.batches.last().filter(|_| page.from == next);
            let last = last.ok_or_else(|| Failure::retry("it changed while it was compared"))?;
            for (offset, ours) in prints(&page.batches, next..end)? {
                let is_gone = match theirs.remove(&offset) {
                    Some(theirs) if theirs.whole == ours.whole => false,
                    None if pair.compacted => true,
                    _ => return Err(differs(offset)),
                };
                match ours.key {
                    Some(key) if is_gone && !ours.is_tombstone => _ = doubted.insert(key),
                    Some(key) => _ = doubted.remove(&key),
                    None => {}
                }
            }
            next = last.end_offset().min(end);
        }
        if let Some(&offset) = theirs.keys().next().filter(|_| !pair.compacted) {
            return Err(differs(offset));
        }
        if doubted.len() > MAX_DOUBTED_KEYS {
            return Err(Failure::retry(
                "it has too many replaced keys to compare; let it be compacted",
            ));
        }
    }
    Ok(doubted.len())
}

async fn read_there(remote: &mut Remote, pair: &Pair, from: Offset) -> Result<Stretch, Failure> {
    let fetched = remote.fetch(&[(pair.clone(), from)], STEP_BYTES, 0).await?.pop();
    let nothing = || Failure::retry(format!("the source gives nothing at offset {from}"));
    let (_, data) = fetched.ok_or_else(nothing)?;
    accepted(data.error_code, "to be read")?;
    let stretch = stretch_of(data, from, from).map_err(|why| unreadable(pair, from, why))?;
    if stretch.offsets.is_empty() { Err(nothing()) } else { Ok(stretch) }
}

fn prints(batches: &[Batch], offsets: Range<Offset>) -> Result<BTreeMap<Offset, Print>, Failure> {
    let (hasher, mut prints) = (BuildHasherDefault::<DefaultHasher>::default(), BTreeMap::new());
    for batch in batches {
        let read = batch.for_each_record(|record| {
            if offsets.contains(&record.offset) {
                let headers = Vec::from_iter(record.headers);
                let print = Print {
                    key: record.key.map(|key| hasher.hash_one(key)),
                    whole: hasher.hash_one((record.timestamp, record.key, record.value, headers)),
                    is_tombstone: record.value.is_none(),
                };
                prints.insert(record.offset, print);
            }
            ControlFlow::Continue(())
        });
        read.map_err(Failure::fatal)?;
    }
    Ok(prints)
}

pub fn unreadable(pair: &Pair, from: Offset, why: millrace_wire::BatchError) -> Failure {
    Failure::fatal(format!("a batch of {pair} from offset {from} on cannot be copied: {why}"))
}

fn parted(pair: &Pair, how: String) -> Failure {
    Failure::fatal(format!(
        "{pair} was truncated or replaced at the source: {how}. Delete the topic here and resume, \
         to copy it anew"
    ))
}
