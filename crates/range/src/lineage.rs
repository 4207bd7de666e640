//! Every partition that a range topic has had: its range, its parents, and how it ended.
//!
//! The metadata stores these types and replays [`Lineage::reshape`] and [`Lineage::seal`], so neither
//! their fields nor what those two do may change.

use std::sync::Arc;

use millrace_wire::{Mark, Offset, PartitionIndex};
use serde::{Deserialize, Serialize};

use crate::{KeyHash, KeyRange, MAX_LINEAGE};

/// The partitions that an error names as an alternative.
const MAX_SUGGESTIONS: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lineage {
    /// By index.
    pub(crate) members: Vec<Member>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Member {
    pub range: KeyRange,
    pub origin: Origin,
    pub state: State,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Origin {
    Created,
    /// It was a partition of the ordinary topic that was converted, and may hold any key.
    Fixed,
    /// The child of all the fixed partitions, which are this many.
    Converted(i32),
    Split(PartitionIndex),
    Merged(PartitionIndex, PartitionIndex),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    Open,
    /// It takes no more records, and its leader has yet to say where it ends.
    Sealing,
    Sealed(Seal),
}

/// How a partition ended.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seal {
    /// One above its last message.
    pub end: Offset,
    /// By lane. One that is missing sent it nothing.
    pub marks: Arc<[Mark]>,
    /// Whether none of its messages is left.
    pub is_expired: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reshape {
    /// `at` is the first hash of the upper child; by default the middle of the range.
    Split {
        partition: PartitionIndex,
        at: Option<KeyHash>,
    },
    Merge(PartitionIndex, PartitionIndex),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum ReshapeError {
    #[error("there is no partition {partition}; the open ones are {}", list(.open))]
    Unknown { partition: PartitionIndex, open: Vec<PartitionIndex> },
    #[error("partition {partition} is sealed; use what holds its keys now: {}", list(.heirs))]
    Sealed { partition: PartitionIndex, heirs: Vec<PartitionIndex> },
    #[error("partition {0} waits for its parents to be sealed; try again in a moment")]
    Opening(PartitionIndex),
    #[error("partition {partition} holds {range}; split it at a hash between those two")]
    Outside { partition: PartitionIndex, range: KeyRange },
    #[error("partition {0} is the only open one; there is nothing to merge it with")]
    Alone(PartitionIndex),
    #[error(
        "partitions {partition} and {other} are not neighbours; {partition} can be merged with {}",
        list(.neighbours)
    )]
    Strangers { partition: PartitionIndex, other: PartitionIndex, neighbours: Vec<PartitionIndex> },
    #[error(
        "a range topic has at most {MAX_LINEAGE} partitions, sealed ones included; \
         go on in a new topic"
    )]
    TooLong,
}

fn list(partitions: &[PartitionIndex]) -> String {
    let named = partitions.iter().take(MAX_SUGGESTIONS).map(ToString::to_string);
    let more = (partitions.len() > MAX_SUGGESTIONS).then(|| "and more".to_owned());
    named.chain(more).collect::<Vec<_>>().join(", ")
}

impl Lineage {
    /// `count` partitions with equal ranges.
    pub fn even(count: usize) -> Self {
        Self { members: Member::even(count, Origin::Created).collect() }
    }

    /// An ordinary topic's `fixed` partitions, sealing, as the parents of `count` equal ranges.
    pub fn converted(fixed: usize, count: usize) -> Self {
        let old = Member { range: KeyRange::ALL, origin: Origin::Fixed, state: State::Sealing };
        let mut members = vec![old; fixed];
        members.extend(Member::even(count, Origin::Converted(fixed as i32)));
        Self { members }
    }

    /// Of all partitions, sealed ones included.
    pub fn count(&self) -> usize {
        self.members.len()
    }

    pub fn range(&self, index: PartitionIndex) -> Option<KeyRange> {
        self.member(index).map(|member| member.range)
    }

    pub fn state(&self, index: PartitionIndex) -> Option<&State> {
        self.member(index).map(|member| &member.state)
    }

    pub fn is_open(&self, index: PartitionIndex) -> bool {
        self.state(index) == Some(&State::Open)
    }

    /// Where a sealed partition ends.
    pub fn end(&self, index: PartitionIndex) -> Option<Offset> {
        self.member(index)?.seal().map(|seal| seal.end)
    }

    /// Whether the partition is sealed, and none of its messages is left.
    pub fn is_expired(&self, index: PartitionIndex) -> bool {
        self.member(index).and_then(Member::seal).is_some_and(|seal| seal.is_expired)
    }

    pub fn parents(&self, index: PartitionIndex) -> impl Iterator<Item = PartitionIndex> + use<> {
        let (run, other) = match self.member(index).map(|member| member.origin) {
            None | Some(Origin::Created | Origin::Fixed) => (0..0, None),
            Some(Origin::Converted(fixed)) => (0..fixed, None),
            Some(Origin::Split(parent)) => (parent.0..parent.0 + 1, None),
            Some(Origin::Merged(lower, upper)) => (lower.0..lower.0 + 1, Some(upper)),
        };
        run.map(PartitionIndex).chain(other)
    }

    /// Whether the partition dates from before the topic was converted.
    pub fn is_fixed(&self, index: PartitionIndex) -> bool {
        self.member(index).is_some_and(|member| member.origin == Origin::Fixed)
    }

    /// Whether the partition is open, and its parents are sealed.
    pub fn takes_records(&self, index: PartitionIndex) -> bool {
        self.is_open(index) && self.parents(index).all(|parent| self.end(parent).is_some())
    }

    /// Whether no partition is sealing.
    pub fn is_settled(&self) -> bool {
        self.members.iter().all(|member| member.state != State::Sealing)
    }

    /// The open partitions, lowest range first.
    pub fn open(&self) -> Vec<(PartitionIndex, KeyRange)> {
        let open = self.indexed().filter(|(_, member)| member.state == State::Open);
        let mut open: Vec<_> = open.map(|(index, member)| (index, member.range)).collect();
        open.sort_unstable_by_key(|(_, range)| range.from);
        open
    }

    /// Begins to seal the parents, and returns the children, lower range first.
    pub fn reshape(&mut self, reshape: Reshape) -> Result<Vec<PartitionIndex>, ReshapeError> {
        match reshape {
            Reshape::Split { partition, at } => self.split(partition, at),
            Reshape::Merge(partition, other) => self.merge(partition, other),
        }
    }

    pub fn split(
        &mut self,
        partition: PartitionIndex,
        at: Option<KeyHash>,
    ) -> Result<Vec<PartitionIndex>, ReshapeError> {
        let range = self.range_to_reshape(partition)?;
        let at = at.unwrap_or(range.middle());
        if at == range.from || !range.holds(at) {
            return Err(ReshapeError::Outside { partition, range });
        }
        let halves = [KeyRange { to: at, ..range }, KeyRange { from: at, ..range }];
        self.replace(&[partition], Origin::Split(partition), &halves)
    }

    pub fn merge(
        &mut self,
        partition: PartitionIndex,
        other: PartitionIndex,
    ) -> Result<Vec<PartitionIndex>, ReshapeError> {
        let (one, two) = (self.range_to_reshape(partition)?, self.range_to_reshape(other)?);
        if one == KeyRange::ALL {
            return Err(ReshapeError::Alone(partition));
        }
        if !one.adjoins(two) {
            let neighbours = self.open_where(|range| range.adjoins(one));
            return Err(ReshapeError::Strangers { partition, other, neighbours });
        }
        let (lower, upper) =
            if one.to == two.from { (partition, other) } else { (other, partition) };
        let whole = KeyRange { from: one.from.min(two.from), to: one.to.max(two.to) };
        self.replace(&[lower, upper], Origin::Merged(lower, upper), &[whole])
    }

    /// Whether [`Self::seal`] would change anything.
    pub fn awaits(&self, index: PartitionIndex, seal: &Seal) -> bool {
        match self.state(index) {
            None | Some(State::Open) => false,
            Some(State::Sealing) => true,
            Some(State::Sealed(known)) => {
                (known.end, known.is_expired) != (seal.end, seal.is_expired)
            }
        }
    }

    /// Records how a partition ended. A later call says that its data has expired, or was lost. Its
    /// marks stay as they first were, since its children have been filled by them.
    pub fn seal(&mut self, index: PartitionIndex, mut seal: Seal) {
        let Some(member) = self.members.get_mut(index.0 as usize) else { return };
        match &member.state {
            State::Open => return,
            // Clients wrote its batches, so what passes for a mark in them is none.
            State::Sealing if member.origin == Origin::Fixed => seal.marks = Arc::default(),
            State::Sealing => {}
            State::Sealed(known) => seal.marks = Arc::clone(&known.marks),
        }
        member.state = State::Sealed(seal);
    }

    pub(crate) fn member(&self, index: PartitionIndex) -> Option<&Member> {
        self.members.get(index.0 as usize)
    }

    pub(crate) fn indexed(&self) -> impl Iterator<Item = (PartitionIndex, &Member)> {
        (0..).map(PartitionIndex).zip(&self.members)
    }

    fn range_to_reshape(&self, partition: PartitionIndex) -> Result<KeyRange, ReshapeError> {
        let Some(range) = self.range(partition) else {
            return Err(ReshapeError::Unknown { partition, open: self.open_where(|_| true) });
        };
        if !self.is_open(partition) {
            let heirs = self.open_where(|heir| heir.overlaps(range));
            return Err(ReshapeError::Sealed { partition, heirs });
        }
        if self.takes_records(partition) {
            Ok(range)
        } else {
            Err(ReshapeError::Opening(partition))
        }
    }

    /// One more than an error names, so that it knows whether to say that there are more.
    fn open_where(&self, fits: impl Fn(KeyRange) -> bool) -> Vec<PartitionIndex> {
        let fitting = self.open().into_iter().filter(|(_, range)| fits(*range));
        fitting.map(|(index, _)| index).take(MAX_SUGGESTIONS + 1).collect()
    }

    fn replace(
        &mut self,
        parents: &[PartitionIndex],
        origin: Origin,
        ranges: &[KeyRange],
    ) -> Result<Vec<PartitionIndex>, ReshapeError> {
        let first = self.count();
        if first + ranges.len() > MAX_LINEAGE {
            return Err(ReshapeError::TooLong);
        }
        for parent in parents {
            self.members[parent.0 as usize].state = State::Sealing;
        }
        self.members.extend(ranges.iter().map(|&range| Member {
            range,
            origin,
            state: State::Open,
        }));
        Ok((first..self.count()).map(|index| PartitionIndex(index as i32)).collect())
    }
}

impl Member {
    fn even(count: usize, origin: Origin) -> impl Iterator<Item = Self> {
        let ranges = (0..count).map(move |place| KeyRange::share(place, count));
        ranges.map(move |range| Self { range, origin, state: State::Open })
    }

    pub fn seal(&self) -> Option<&Seal> {
        match &self.state {
            State::Sealed(seal) => Some(seal),
            State::Open | State::Sealing => None,
        }
    }
}
