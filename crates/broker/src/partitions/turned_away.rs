//! Idempotent batches that were refused while their partition's log could not take note of it.
//!
//! A log takes any first sequence from a producer that it does not know. So it must hear of such a
//! batch before it sees those that were pipelined behind it, or they would overtake its retry.

use std::collections::{BTreeMap, VecDeque};

use millrace_wire::{PartitionId, ProducerId, ProducerStamp, Timestamp};

const MAX_BATCHES: usize = 16_384;
/// What was on its way behind a batch has arrived by then, or its producer has given up on it.
const MAX_AGE_MS: i64 = 60_000;

type Key = (PartitionId, ProducerId);

#[derive(Default)]
pub(super) struct TurnedAway {
    /// Each producer's first.
    stamps: BTreeMap<Key, ProducerStamp>,
    by_age: VecDeque<(Timestamp, Key)>,
}

impl TurnedAway {
    pub fn note(&mut self, id: PartitionId, stamp: Option<ProducerStamp>, now: Timestamp) {
        if let Some(stamp) = stamp.filter(|stamp| !self.stamps.contains_key(&(id, stamp.id))) {
            self.stamps.insert((id, stamp.id), stamp);
            self.by_age.push_back((now, (id, stamp.id)));
            self.forget_old(now);
        }
    }

    /// The batch of the same producer that `stamp` may be about to overtake.
    pub fn ahead_of(
        &mut self,
        id: PartitionId,
        stamp: Option<ProducerStamp>,
        now: Timestamp,
    ) -> Option<ProducerStamp> {
        self.forget_old(now);
        self.stamps.get(&(id, stamp?.id)).copied()
    }

    fn forget_old(&mut self, now: Timestamp) {
        while let Some(&(since, key)) = self.by_age.front()
            && (self.by_age.len() > MAX_BATCHES || now.ms_since(since) > MAX_AGE_MS)
        {
            self.by_age.pop_front();
            self.stamps.remove(&key);
        }
    }
}
