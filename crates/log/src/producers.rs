//! What a partition remembers of idempotent producers, to refuse gaps and recognize retries.

use std::collections::BTreeMap;

use millrace_wire::{BatchHeader, LeaderEpoch, Offset, ProducerId, ProducerStamp, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{AppendError, Appended};

/// Kafka's producers keep at most this many batches in flight to one leader of a partition.
const REMEMBERED_BATCHES: usize = 5;
/// The Java producer writes on to a new leader while it still waits for the old one, and retries
/// those batches only when they time out. So the last batches of earlier leader epochs are kept too.
const REMEMBERED_IN_ALL: usize = 3 * REMEMBERED_BATCHES;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Producers(BTreeMap<ProducerId, Box<Producer>>);

#[derive(Clone, Serialize, Deserialize)]
struct Producer {
    epoch: i16,
    next_sequence: i32,
    last_used: Timestamp,
    recent: smallvec::SmallVec<[Sent; REMEMBERED_BATCHES]>,
    /// Its batches that are not in `recent`, if it has any, start at or below this.
    forgotten: Option<Offset>,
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
        self.0.len()
    }

    /// Passes a batch that comes next, and finds the original of one that is a retry.
    pub fn check(
        &self,
        stamp: ProducerStamp,
        log_end: Offset,
    ) -> Result<Option<&Sent>, AppendError> {
        let expected = match self.0.get(&stamp.id) {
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

    pub fn note(&mut self, header: &BatchHeader, now: Timestamp) {
        let Some(stamp) = header.producer else { return };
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

    /// Whether this is the last batch of a producer that is still remembered.
    pub fn is_newest(&self, header: &BatchHeader) -> bool {
        let newest = header.producer.and_then(|stamp| self.0.get(&stamp.id)?.recent.last());
        newest.is_some_and(|sent| sent.base_offset == header.base_offset)
    }

    /// Forgets the batches from `end` on, and expects the first of them again.
    pub fn truncate(&mut self, end: Offset) {
        self.0.retain(|_, producer| {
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
        self.0.extract_if(.., |&id, producer| is_stale((producer.last_used, id))).count()
    }

    pub fn uses(&self) -> impl Iterator<Item = (Timestamp, ProducerId)> {
        self.0.iter().map(|(&id, producer)| (producer.last_used, id))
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
            })
        };
        self.0.entry(stamp.id).or_insert_with(new)
    }
}

impl Producer {
    fn make_room(&mut self, leader_epoch: LeaderEpoch) {
        let fifth_last = self.recent.len().checked_sub(REMEMBERED_BATCHES);
        let displaced = fifth_last.filter(|&at| self.recent[at].leader_epoch == leader_epoch);
        if let Some(at) = displaced.or((self.recent.len() == REMEMBERED_IN_ALL).then_some(0)) {
            self.forgotten = self.forgotten.max(Some(self.recent.remove(at).base_offset));
        }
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
            producers.note(&batch.header(), Timestamp(0));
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
