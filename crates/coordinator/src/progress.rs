//! Which partitions of a topic a group may read now: the gates of range topics.

use millrace_metadata::{Image, Topic};
use millrace_wire::{Offset, PartitionIndex};

use crate::cursors::Cursors;
use crate::front::Front;
use crate::group::Group;
use crate::turn::Turn;
use crate::{Cursor, GroupKind, TopicPartition};

/// How far a group has got, as its front end needs to know it.
#[derive(Clone, Copy)]
pub(crate) struct Progress<'a> {
    cursors: &'a Cursors,
    keeps_order: bool,
    /// With the same image and the same version, the same partitions are readable.
    pub version: u64,
}

impl Progress<'_> {
    /// In ascending order.
    pub fn readable(&self, topic: &Topic) -> Vec<PartitionIndex> {
        let Some(lineage) = topic.lineage() else {
            let all = topic.partitions_with_ids().map(|(id, _)| id.index);
            return all.filter(|_| !topic.is_inlet()).collect();
        };
        let gates = lineage.gates(|index| self.cursors.offset(topic, index));
        if self.keeps_order { gates.open().collect() } else { gates.unfinished().collect() }
    }

    /// Whether finishing one of the `readable` partitions may open a gate.
    pub fn nears_a_gate(&self, topic: &Topic, readable: &[PartitionIndex]) -> bool {
        let lineage = topic.lineage().filter(|_| self.keeps_order);
        lineage.is_some_and(|lineage| readable.iter().any(|index| !lineage.is_open(*index)))
    }
}

impl Group {
    /// The front end, for a request of a member's.
    pub fn hear(&mut self, turn: &Turn) -> (&mut Front, Progress<'_>) {
        self.note_life(turn);
        let keeps_order = self.policy().order && self.front.kind() != GroupKind::Share;
        let progress = Progress { cursors: &self.cursors, keeps_order, version: self.gate_moves };
        (&mut self.front, progress)
    }

    /// Whether a partition is finished with the new cursor and not with the old, or the reverse.
    pub fn moves_a_gate(&self, image: &Image, at: &TopicPartition, new: Option<&Cursor>) -> bool {
        let Some(topic) = image.topic(&at.topic) else { return false };
        topic.lineage().is_some_and(|lineage| {
            let is_finished = |cursor: Option<Offset>| lineage.is_finished(at.index, cursor);
            is_finished(self.cursors.offset(topic, at.index))
                != is_finished(new.map(|it| it.offset))
        })
    }
}
