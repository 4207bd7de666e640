//! Sorts one lane's committed records into batches for the open partitions, each record exactly once.
//!
//! A partition remembers, for each lane, the mark of the last batch that it took. It takes the next only
//! if the router names that mark, and answers with the mark that it has committed. So a router needs no
//! state of its own to be right: it starts at the lane's first record, knowing no marks, and is corrected.
//! Two routers of one lane may even run at once, as they do while a deposed leader lingers.

use std::ops::ControlFlow;

use millrace_wire::{
    Batch, BatchError, Codec, Mark, Offset, PartitionIndex, Record, Routed, RoutedBuilder,
};

use crate::traffic::Samples;
use crate::{KeyHash, KeyRange, Lineage};

/// A round ends with the lane's batch that takes one partition's share past this...
const PARCEL_BYTES: usize = 512 << 10;
/// ...or inside a batch that decompresses to more than this.
const ROUND_BYTES: usize = 8 << 20;
const SAMPLES_PER_ROUND: usize = 16;

pub struct Router {
    lane: u8,
    /// Every record below this is in its partition.
    next: Offset,
    /// Where the range of each target starts.
    bounds: Vec<KeyHash>,
    targets: Vec<Target>,
    /// The sealed partitions that have records which are still ahead.
    sealed: Vec<(KeyRange, Mark)>,
}

/// An open partition.
struct Target {
    partition: PartitionIndex,
    /// What it last said that it has committed.
    mark: Mark,
    /// What the round that is being sorted has for it.
    records: Option<RoutedBuilder>,
}

/// A stretch of the lane, sorted.
pub struct Round {
    pub parcels: Vec<Parcel>,
    end: Mark,
    pub(crate) samples: Samples,
}

/// One partition's share of a round.
pub struct Parcel {
    pub partition: PartitionIndex,
    /// The batch is to be taken only if this is the partition's mark for the lane.
    pub previous: Mark,
    pub batch: Batch,
    target: usize,
}

/// What a round has achieved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Routed,
    /// Some of it is to be sorted and sent again.
    Unfinished,
    /// A partition has less than it had. A new router may still find the rest in the lane.
    Regressed,
}

impl Router {
    /// A router for a lane that starts at `start`. `lineage` must be settled.
    pub fn new(lane: u8, start: Offset, lineage: &Lineage) -> Self {
        let mut router =
            Self { lane, next: start, bounds: Vec::new(), targets: Vec::new(), sealed: Vec::new() };
        router.adopt(lineage);
        router
    }

    /// The lane's first record that may not be routed yet.
    pub fn next(&self) -> Offset {
        self.next
    }

    /// Routes by a later lineage from now on, which must be settled. No round may be under way.
    pub fn adopt(&mut self, lineage: &Lineage) {
        let open = lineage.open();
        let target = |&(partition, range): &(PartitionIndex, KeyRange)| {
            let before = self.bounds.binary_search(&range.from).ok().map(|at| &self.targets[at]);
            let same = before.filter(|before| before.partition == partition);
            Target { partition, mark: same.map(|it| it.mark).unwrap_or_default(), records: None }
        };
        self.targets = open.iter().map(target).collect();
        self.bounds = open.iter().map(|(_, range)| range.from).collect();
        let marks = lineage.members.iter().filter_map(|member| {
            Some((member.range, *member.seal()?.marks.get(usize::from(self.lane))?))
        });
        self.sealed = marks.collect();
    }

    /// Sorts a first part of `batches`, which are the lane's from [`Self::next`] on.
    ///
    /// Parcels are compressed like the first compressed batch, if there is one.
    pub fn sort(&mut self, batches: &[Batch]) -> Result<Round, BatchError> {
        let bytes: usize = batches.iter().map(Batch::size).sum();
        let mut sorting = Sorting {
            // Growing a batch copies it, so each starts with somewhat more than an even share.
            capacity: (bytes / self.targets.len() * 5 / 4).min(bytes),
            touched: Vec::new(),
            bytes: 0,
            is_full: false,
            end: Mark { offset: self.next, ..Mark::default() },
            samples: Samples::new((bytes / SAMPLES_PER_ROUND) as u64, self.next.0.cast_unsigned()),
        };
        let sorted = self.sort_into(&mut sorting, batches);
        let Sorting { touched, end, samples, .. } = sorting;
        let shares =
            touched.into_iter().filter_map(|at| Some((at, self.targets[at].records.take()?)));
        let shares: Vec<_> = shares.collect();
        let (codec, routed) = (sorted?, Routed { lane: self.lane, mark: end });
        let parcel = |(target, records): (usize, RoutedBuilder)| {
            let Target { partition, mark, .. } = self.targets[target];
            Parcel { partition, previous: mark, batch: records.finish(routed, codec), target }
        };
        Ok(Round { parcels: shares.into_iter().map(parcel).collect(), end, samples })
    }

    /// Takes the mark with which each parcel's partition answered, or `None` if it did not.
    pub fn settle(&mut self, round: &Round, answers: &[Option<Mark>]) -> Progress {
        let mut progress = Progress::Routed;
        for (number, parcel) in round.parcels.iter().enumerate() {
            let mark = answers.get(number).copied().flatten().unwrap_or(parcel.previous);
            if mark < parcel.previous {
                return Progress::Regressed;
            }
            self.targets[parcel.target].mark = mark;
            if mark < round.end {
                progress = Progress::Unfinished;
            }
        }
        if progress == Progress::Routed {
            self.next = round.end.offset;
        }
        progress
    }

    fn sort_into(&mut self, sorting: &mut Sorting, batches: &[Batch]) -> Result<Codec, BatchError> {
        let mut codec = Codec::None;
        if let Some(first) = batches.first() {
            let here = Mark { epoch: first.header().leader_epoch, offset: self.next };
            self.sealed.retain(|(_, mark)| here < *mark);
        }
        for batch in batches {
            let header = batch.header();
            let mark = |offset| Mark { epoch: header.leader_epoch, offset };
            if codec == Codec::None {
                codec = header.codec;
            }
            sorting.end = mark(header.end_offset());
            batch.for_each_record(|record| {
                if record.offset >= self.next {
                    self.route(&record, mark(record.offset), sorting);
                }
                if sorting.bytes < ROUND_BYTES {
                    return ControlFlow::Continue(());
                }
                (sorting.end, sorting.is_full) = (mark(record.offset + 1), true);
                ControlFlow::Break(())
            })?;
            if sorting.is_full {
                break;
            }
        }
        Ok(codec)
    }

    #[inline]
    fn route(&mut self, record: &Record<'_>, place: Mark, sorting: &mut Sorting) {
        let hash =
            record.key.map_or_else(|| KeyHash::of_keyless(self.lane, record.offset), KeyHash::of);
        let at = self.bounds.partition_point(|from| *from <= hash) - 1;
        let target = &mut self.targets[at];
        if place < target.mark
            || self.sealed.iter().any(|(range, mark)| place < *mark && range.holds(hash))
        {
            return;
        }
        let records = target.records.get_or_insert_with(|| {
            sorting.touched.push(at);
            RoutedBuilder::with_capacity(sorting.capacity)
        });
        let bytes = records.push(record);
        sorting.bytes += bytes;
        sorting.is_full |= records.size() >= PARCEL_BYTES;
        sorting.samples.offer(hash, record.key, bytes as u64);
    }
}

/// A round in the making.
struct Sorting {
    capacity: usize,
    /// The targets that have records.
    touched: Vec<usize>,
    bytes: usize,
    is_full: bool,
    end: Mark,
    samples: Samples,
}
