//! What a coordinator can tell of a transaction that a partition has long been waiting for.

use std::collections::BTreeMap;

use millrace_wire::{Outcome, PartitionId};
use serde::{Deserialize, Serialize};

use super::{Coordinator, Entry, Producer, State};

/// A partition does not know its producers' transactional ids, so it asks every coordinator. The
/// greatest answer counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Fate {
    /// No marker will come from here, and nothing here says that it was committed.
    Unknown,
    /// No marker will come, but it was committed.
    Committed,
    /// A marker will come.
    Owed,
}

impl Entry {
    fn fate(&self, producer: Producer, partition: PartitionId) -> Fate {
        // Only where each end raises the epoch does an epoch tell one transaction from the next.
        let was_last = self.bumped && self.replaced == Some(producer);
        if self.producer.id == producer.id && self.partitions.iter().any(|it| it.id == partition) {
            Fate::Owed
        } else if was_last && self.state == State::Complete(Outcome::Commit) {
            Fate::Committed
        } else {
            Fate::Unknown
        }
    }
}

impl Coordinator {
    /// For each producer, the fate of the transaction that it has open in that partition.
    pub fn fates(&self, open: &[(Producer, PartitionId)]) -> Vec<Fate> {
        let mut places = BTreeMap::<_, Vec<_>>::new();
        for (place, (producer, _)) in open.iter().enumerate() {
            places.entry(producer.id).or_default().push(place);
        }
        let mut fates = vec![Fate::Unknown; open.len()];
        for entry in self.slots.values().map(|slot| &slot.entry) {
            let ids = [Some(entry.producer), entry.replaced].into_iter().flatten().map(|it| it.id);
            for &place in ids.filter_map(|id| places.get(&id)).flatten() {
                let (producer, partition) = open[place];
                fates[place] = fates[place].max(entry.fate(producer, partition));
            }
        }
        fates
    }
}
