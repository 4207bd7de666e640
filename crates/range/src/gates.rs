//! Which partitions a group may read, so that it meets each key's messages in order.

use std::collections::BTreeSet;

use millrace_wire::{Offset, PartitionIndex};

use crate::Lineage;
use crate::lineage::Origin;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gate {
    Open,
    /// An ancestor is unfinished.
    Blocked,
    /// It is sealed, and has nothing left for the group.
    Finished,
}

/// Where one group stands in a lineage.
#[derive(Debug)]
pub struct Gates<'a> {
    lineage: &'a Lineage,
    /// By index.
    places: Vec<Place>,
}

#[derive(Clone, Copy, Debug)]
struct Place {
    is_finished: bool,
    /// Whether every ancestor is finished. Parents would not do: an empty one is finished at once.
    is_reached: bool,
    /// The partition that has the same unfinished ones nearest to it, itself included. It leads past a
    /// run of finished generations in one step.
    shortcut: PartitionIndex,
}

impl Lineage {
    /// Whether a group whose next offset in the partition is `cursor` will never get more from it.
    pub fn is_finished(&self, index: PartitionIndex, cursor: Option<Offset>) -> bool {
        let seal = self.member(index).and_then(|member| member.seal());
        seal.is_some_and(|seal| seal.is_expired || cursor.unwrap_or_default() >= seal.end)
    }

    pub fn gates(&self, cursor: impl Fn(PartitionIndex) -> Option<Offset>) -> Gates<'_> {
        let mut places = Vec::<Place>::with_capacity(self.count());
        let mut fixed_are_finished = true;
        for (index, member) in self.indexed() {
            let is_finished = member.seal().is_some()
                && (self.is_finished(index, None) || self.is_finished(index, cursor(index)));
            fixed_are_finished &= is_finished || member.origin != Origin::Fixed;
            let is_reached = match member.origin {
                Origin::Converted(_) => fixed_are_finished,
                _ => self.parents(index).all(|parent| places[parent.0 as usize].is_passed()),
            };
            let mut shortcut = index;
            if is_finished && !is_reached {
                let parents = self.parents(index).map(|parent| places[parent.0 as usize]);
                let mut ways = parents.filter(|it| !it.is_passed()).map(|it| it.shortcut);
                shortcut = ways.next().filter(|way| ways.all(|it| it == *way)).unwrap_or(index);
            }
            places.push(Place { is_finished, is_reached, shortcut });
        }
        Gates { lineage: self, places }
    }
}

impl Place {
    fn is_passed(self) -> bool {
        self.is_finished && self.is_reached
    }
}

impl Gates<'_> {
    /// A partition that does not exist yet is blocked.
    pub fn of(&self, index: PartitionIndex) -> Gate {
        match self.places.get(index.0 as usize) {
            Some(place) if place.is_finished => Gate::Finished,
            Some(place) if place.is_reached => Gate::Open,
            _ => Gate::Blocked,
        }
    }

    /// What a group that keeps order reads now.
    pub fn open(&self) -> impl Iterator<Item = PartitionIndex> {
        self.unfinished().filter(|index| self.of(*index) == Gate::Open)
    }

    /// What a group that keeps no order reads now.
    pub fn unfinished(&self) -> impl Iterator<Item = PartitionIndex> {
        let indexes = (0..self.places.len() as i32).map(PartitionIndex);
        indexes.filter(|index| self.of(*index) != Gate::Finished)
    }

    /// The nearest unfinished ancestors of a blocked partition, in ascending order.
    pub fn blocked_by(&self, index: PartitionIndex) -> Vec<PartitionIndex> {
        if self.of(index) != Gate::Blocked {
            return Vec::new();
        }
        // Parents have lower ids, so going down from the highest meets each ancestor once.
        let (mut blockers, mut ancestors) =
            (Vec::new(), BTreeSet::from_iter(self.lineage.parents(index)));
        while let Some(ancestor) = ancestors.pop_last() {
            let place = self.places[ancestor.0 as usize];
            if place.shortcut != ancestor {
                ancestors.insert(place.shortcut);
            } else if !place.is_finished {
                blockers.push(ancestor);
            } else if !place.is_reached {
                ancestors.extend(self.lineage.parents(ancestor));
            }
        }
        blockers.reverse();
        blockers
    }
}
