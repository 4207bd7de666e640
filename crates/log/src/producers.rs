//! What a partition remembers of idempotent producers, to refuse gaps and recognize retries.

use std::collections::BTreeMap;
use std::ops::{AddAssign, SubAssign};

use millrace_wire::{
    BatchHeader, LeaderEpoch, Marker, Offset, ProducerId, ProducerStamp, Timestamp,
};
use serde::{Deserialize, Serialize};

use crate::{AppendError, Appended, ProducerState};

/// Kafka's producers keep at most this many batches in flight to one leader of a partition.
const REMEMBERED_BATCHES: usize = 5;
/// The Java producer writes on to a new leader while it still waits for the old one, and retries
/// those batches only when they time out. So the last batches of earlier leader epochs are kept too.
const REMEMBERED_IN_ALL: usize = 3 * REMEMBERED_BATCHES;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Producers {
    by_id: BTreeMap<ProducerId, Box<Producer>>,
    /// The newest marker of a producer that was forgotten in this run.
    #[serde(skip)]
    forgotten_marker: Option<Offset>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Producer {
    epoch: i16,
    next_sequence: i32,
    last_used: Timestamp,
    recent: smallvec::SmallVec<[Sent; REMEMBERED_BATCHES]>,
    /// Its batches that are not in `recent`, if it has any, start at or below this.
    forgotten: Option<Offset>,
    /// Stored apart, as [`LastMarkers`].
    #[serde(skip)]
    last_marker: Option<LastMarker>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct LastMarker {
    offset: Offset,
    coordinator_epoch: i32,
    /// The end of its last marker, of those appended in this run, that left its epoch as it was.
    #[serde(skip)]
    unbumped_end: Offset,
}

pub(crate) type LastMarkers = Vec<(ProducerId, LastMarker)>;

/// How many producers are remembered, and how many transactions are open.
#[derive(Clone, Copy, Default)]
pub(crate) struct Census {
    pub remembered: usize,
    pub open: usize,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Sent {
    first_sequence: i32,
    last_sequence: i32,
    base_offset: Offset,
    leader_epoch: LeaderEpoch,
    max_timestamp: Timestamp,
}

impl Producers {
    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    /// Passes a batch that comes next, and finds the original of one that is a retry.
    pub fn check(
        &self,
        stamp: ProducerStamp,
        log_end: Offset,
    ) -> Result<Option<&Sent>, AppendError> {
        let expected = match self.by_id.get(&stamp.id) {
            // Its earlier batches may have expired, unless there never were any.
            None if log_end > Offset(0) => stamp.first_sequence,
            None => 0,
            Some(producer) if stamp.epoch < producer.epoch => {
                return Err(AppendError::Fenced { current: producer.epoch, got: stamp.epoch });
            }
            Some(producer) if stamp.epoch > producer.epoch => 0,
            Some(producer) => {
                let sequences = (stamp.first_sequence, stamp.last_sequence);
                let mut recent = producer.recent.iter();
                if let Some(sent) =
                    recent.find(|sent| (sent.first_sequence, sent.last_sequence) == sequences)
                {
                    return Ok(Some(sent));
                }
                producer.next_sequence
            }
        };
        if stamp.first_sequence == expected {
            Ok(None)
        } else {
            Err(AppendError::OutOfOrder { expected, got: stamp.first_sequence })
        }
    }

    /// Keeps a refused batch's place, so that those behind it cannot overtake its retry.
    pub fn hold(&mut self, stamp: ProducerStamp, now: Timestamp) {
        self.entry(stamp, now);
    }

    pub fn note(&mut self, header: &BatchHeader, marker: Option<Marker>, now: Timestamp) {
        let Some(stamp) = header.producer else { return };
        if header.control {
            let producer = self.entry(ProducerStamp { first_sequence: 0, ..stamp }, now);
            return producer.note_marker(stamp.epoch, header.base_offset, marker, now);
        }
        let is_met_midway = stamp.first_sequence != 0;
        let producer = self.entry(stamp, now);
        if is_met_midway && producer.recent.is_empty() && producer.forgotten.is_none() {
            producer.forgotten = Some(header.base_offset + -1);
        }
        if producer.epoch != stamp.epoch {
            producer.epoch = stamp.epoch;
            producer.recent.clear();
        }
        producer.make_room(header.leader_epoch);
        producer.recent.push(Sent {
            first_sequence: stamp.first_sequence,
            last_sequence: stamp.last_sequence,
            base_offset: header.base_offset,
            leader_epoch: header.leader_epoch,
            max_timestamp: header.max_timestamp,
        });
        producer.next_sequence = stamp.last_sequence.wrapping_add(1) & i32::MAX;
        producer.last_used = now;
    }

    /// Whether this is the last batch or the last marker of a producer that is still remembered.
    pub fn is_newest(&self, header: &BatchHeader) -> bool {
        let Some(producer) = header.producer.and_then(|it| self.by_id.get(&it.id)) else {
            return false;
        };
        let batch = producer.recent.last().map(|sent| sent.base_offset);
        [batch, producer.last_marker.map(|it| it.offset)].contains(&Some(header.base_offset))
    }

    pub fn epoch_of(&self, id: ProducerId) -> Option<i16> {
        Some(self.by_id.get(&id)?.epoch)
    }

    pub fn last_batch_of(&self, id: ProducerId) -> Option<Offset> {
        Some(self.by_id.get(&id)?.recent.last()?.base_offset)
    }

    pub fn coordinator_epoch_of(&self, id: ProducerId) -> Option<i32> {
        Some(self.by_id.get(&id)?.last_marker?.coordinator_epoch)
    }

    /// Says that the producer's last marker does not fence it by its epoch.
    pub fn note_unbumped(&mut self, id: ProducerId) {
        if let Some(last) = self.by_id.get_mut(&id).and_then(|it| it.last_marker.as_mut()) {
            last.unbumped_end = last.offset + 1;
        }
    }

    /// Whether a marker from `offset` on may have ended its transaction without fencing it.
    pub fn may_be_ended_from(&self, id: ProducerId, offset: Offset) -> bool {
        match self.by_id.get(&id).and_then(|producer| producer.last_marker) {
            Some(last) => last.unbumped_end > offset,
            None => self.forgotten_marker >= Some(offset),
        }
    }

    pub fn last_markers(&self) -> LastMarkers {
        self.by_id.iter().filter_map(|(&id, it)| Some((id, it.last_marker?))).collect()
    }

    pub fn restore(&mut self, markers: LastMarkers) {
        for (id, marker) in markers {
            self.by_id.entry(id).and_modify(|producer| producer.last_marker = Some(marker));
        }
    }

    /// In the order of their ids, and without their transactions.
    pub fn states(&self) -> impl Iterator<Item = ProducerState> {
        self.by_id.iter().map(|(&id, producer)| {
            let (batch, marker) = (producer.recent.last(), producer.last_marker);
            let is_last = |sent: &&Sent| marker.is_none_or(|it| it.offset < sent.base_offset);
            ProducerState {
                id,
                epoch: producer.epoch,
                last_sequence: batch.map(|sent| sent.last_sequence),
                last_timestamp: batch
                    .filter(is_last)
                    .map_or(producer.last_used, |it| it.max_timestamp),
                coordinator_epoch: marker.map(|it| it.coordinator_epoch),
                transaction_start: None,
            }
        })
    }

    /// Forgets the batches from `end` on, and expects the first of them again.
    pub fn truncate(&mut self, end: Offset) {
        self.forgotten_marker = self.forgotten_marker.min(Some(end + -1));
        self.by_id.retain(|_, producer| {
            // Its epochs stay: the coordinator had decided, and will send the marker again.
            if let Some(last) = &mut producer.last_marker {
                last.offset = last.offset.min(end + -1);
                last.unbumped_end = last.unbumped_end.min(end);
            }
            if let Some(first_cut) = producer.recent.iter().position(|it| it.base_offset >= end) {
                producer.next_sequence = producer.recent[first_cut].first_sequence;
                producer.recent.truncate(first_cut);
            }
            // If a batch that we do not remember may be cut too, its place is unknown.
            producer.forgotten < Some(end)
        });
    }

    /// Forgets the producers for whose last use and id `is_stale` holds, and says how many they were.
    pub fn forget(&mut self, is_stale: impl Fn((Timestamp, ProducerId)) -> bool) -> usize {
        let before = self.len();
        for (_, stale) in self.by_id.extract_if(.., |&id, it| is_stale((it.last_used, id))) {
            let marker = stale.last_marker.map(|it| it.offset);
            self.forgotten_marker = self.forgotten_marker.max(marker);
        }
        before - self.len()
    }

    pub fn uses(&self) -> impl Iterator<Item = (Timestamp, ProducerId)> {
        self.by_id.iter().map(|(&id, producer)| (producer.last_used, id))
    }

    fn entry(&mut self, stamp: ProducerStamp, last_used: Timestamp) -> &mut Producer {
        let (epoch, next_sequence) = (stamp.epoch, stamp.first_sequence);
        let new = || {
            Box::new(Producer {
                epoch,
                next_sequence,
                last_used,
                recent: smallvec::SmallVec::new(),
                forgotten: None,
                last_marker: None,
            })
        };
        self.by_id.entry(stamp.id).or_insert_with(new)
    }
}

impl Producer {
    /// `marker` is `None` if compaction has emptied it.
    fn note_marker(&mut self, epoch: i16, offset: Offset, marker: Option<Marker>, now: Timestamp) {
        if self.epoch != epoch {
            (self.epoch, self.next_sequence) = (epoch, 0);
            self.recent.clear();
        }
        let first = LastMarker { offset, coordinator_epoch: -1, unbumped_end: Offset(0) };
        let last = self.last_marker.get_or_insert(first);
        last.coordinator_epoch = marker.map_or(last.coordinator_epoch, |it| it.coordinator_epoch);
        (last.offset, self.last_used) = (offset, now);
    }

    fn make_room(&mut self, leader_epoch: LeaderEpoch) {
        let fifth_last = self.recent.len().checked_sub(REMEMBERED_BATCHES);
        let displaced = fifth_last.filter(|&at| self.recent[at].leader_epoch == leader_epoch);
        if let Some(at) = displaced.or((self.recent.len() == REMEMBERED_IN_ALL).then_some(0)) {
            self.forgotten = self.forgotten.max(Some(self.recent.remove(at).base_offset));
        }
    }
}

impl AddAssign for Census {
    fn add_assign(&mut self, other: Self) {
        self.remembered += other.remembered;
        self.open += other.open;
    }
}

impl SubAssign for Census {
    fn sub_assign(&mut self, other: Self) {
        self.remembered -= other.remembered;
        self.open -= other.open;
    }
}

impl Sent {
    pub fn appended(&self, log_start: Offset) -> Appended {
        let last_offset_delta = self.last_sequence.wrapping_sub(self.first_sequence) & i32::MAX;
        let end = self.base_offset + (i64::from(last_offset_delta) + 1);
        Appended { base: self.base_offset, end, max_timestamp: self.max_timestamp, log_start }
    }
}

#[cfg(test)]
mod tests {
    use millrace_wire::{Batch, BatchBuilder, Codec};

    use super::*;

    fn stamp(sequence: i32) -> ProducerStamp {
        ProducerStamp {
            id: ProducerId(1),
            epoch: 0,
            first_sequence: sequence,
            last_sequence: sequence,
        }
    }

    /// One producer has written this many records in each leader epoch, one in a batch.
    fn after(counts: &[usize]) -> Producers {
        let mut producers = Producers::default();
        let epochs = (0..).zip(counts).flat_map(|(epoch, &count)| vec![LeaderEpoch(epoch); count]);
        for (sequence, epoch) in (0..).zip(epochs) {
            let mut builder = BatchBuilder::new(Codec::None);
            builder.producer(stamp(sequence));
            builder.push(Timestamp(0), None, None, &[]);
            let mut batch = Batch::stored(builder.finish()).unwrap();
            batch.assign(Offset(sequence.into()), epoch);
            producers.note(&batch.header(), None, Timestamp(0));
        }
        producers
    }

    fn recognized(producers: &Producers) -> Vec<i32> {
        (0..100)
            .filter(|&it| matches!(producers.check(stamp(it), Offset(1)), Ok(Some(_))))
            .collect()
    }

    #[test]
    fn the_last_batches_of_a_former_leader_outlast_those_of_the_next() {
        assert_eq!(recognized(&after(&[10])), [5, 6, 7, 8, 9]);
        assert_eq!(recognized(&after(&[10, 20])), [5, 6, 7, 8, 9, 25, 26, 27, 28, 29]);
        let last_three: Vec<_> = (15..20).chain(25..30).chain(35..40).collect();
        assert_eq!(recognized(&after(&[10, 10, 10, 10])), last_three);
    }

    #[test]
    fn a_cut_among_forgotten_batches_expects_no_wrong_sequence() {
        let mut producers = after(&[10, 20]);
        producers.truncate(Offset(15));
        assert!(matches!(producers.check(stamp(15), Offset(15)), Ok(None)));
    }
}
