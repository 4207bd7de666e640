//! Whether a producer's batch or a coordinator's marker may come next in a partition.

use millrace_wire::{BatchHeader, Marker, Offset, PartitionId, ProducerId, Timestamp};

use crate::partition::{Partition, Record};
use crate::producers::{Census, Sent};
use crate::transactions::Open;
use crate::{AppendError, Log};

/// The moment before a coordinator was asked whether a producer may begin a transaction in a
/// partition. Its answer holds only if no marker has ended that transaction since. A marker with a
/// new epoch needs no guard: it fences the producer, or else it belongs to an earlier transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Guard(Offset);

/// What a partition knows of one producer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProducerState {
    pub id: ProducerId,
    pub epoch: i16,
    pub last_sequence: Option<i32>,
    pub last_timestamp: Timestamp,
    /// That of its last marker.
    pub coordinator_epoch: Option<i32>,
    /// Where its open transaction begins.
    pub transaction_start: Option<Offset>,
}

impl Record {
    pub fn open_of(&self, producer: ProducerId) -> Option<Open> {
        self.transactions.as_ref()?.open_of(producer)
    }

    pub fn census(&self) -> Census {
        let open = self.transactions.as_ref().map_or(0, |transactions| transactions.open().len());
        Census { remembered: self.producers.len(), open }
    }

    /// Forgets the producers for whose last use and id `is_stale` holds, unless they have a
    /// transaction open, and says how many they were.
    pub fn forget_producers(
        &mut self,
        is_stale: impl Fn((Timestamp, ProducerId)) -> bool,
    ) -> usize {
        let is_open = |id| self.transactions.as_ref().is_some_and(|it| it.open_of(id).is_some());
        self.producers.forget(|(last_used, id)| is_stale((last_used, id)) && !is_open(id))
    }
}

impl Partition {
    /// Passes a batch that comes next, and finds the original of one that is a retry.
    pub(crate) fn admit(
        &self,
        header: &BatchHeader,
        guard: Option<Guard>,
    ) -> Result<Option<&Sent>, AppendError> {
        let Some(stamp) = header.producer else { return Ok(None) };
        let producers = &self.stored.producers;
        let checked = match producers.check(stamp, self.end()) {
            Err(AppendError::OutOfOrder { .. }) if self.config.sequence_gaps => Ok(None),
            checked @ (Ok(Some(_)) | Err(AppendError::Fenced { .. })) => return checked,
            checked => checked,
        };
        let is_guarded = || guard.is_some_and(|it| !producers.may_be_ended_from(stamp.id, it.0));
        match self.stored.open_of(stamp.id) {
            Some(_) if !header.transactional => Err(AppendError::TransactionOpen),
            Some(open) if open.epoch == stamp.epoch => checked,
            _ if header.transactional && !is_guarded() => Err(AppendError::NotInTransaction),
            _ => checked,
        }
    }

    /// An open transaction is ended by any marker that can be its own, whatever else the producer's
    /// id has been used for: nothing else would ever end it.
    pub(crate) fn admit_marker(&self, marker: Marker, bumped: bool) -> Result<(), AppendError> {
        let Marker { producer, epoch: got, coordinator_epoch, .. } = marker;
        let (producers, open) = (&self.stored.producers, self.stored.open_of(producer));
        if let Some(current) = open.map(|open| open.epoch).or_else(|| producers.epoch_of(producer))
        {
            // The transaction that such a marker ends had a lower epoch, so this is the next one.
            let is_late = bumped && open.is_some() && got == current && got < i16::MAX;
            if got < current || is_late {
                return Err(AppendError::Fenced { current, got });
            }
        }
        match producers.coordinator_epoch_of(producer) {
            Some(current) if coordinator_epoch < current => {
                Err(AppendError::FencedCoordinator { current, got: coordinator_epoch })
            }
            _ => Ok(()),
        }
    }
}

impl Log {
    /// `None` if the producer has a transaction open in this epoch, and so needs no guard.
    pub fn guard(&self, id: PartitionId, producer: ProducerId, epoch: i16) -> Option<Guard> {
        self.inspect(id, |partition| {
            let is_open = partition.stored.open_of(producer).is_some_and(|it| it.epoch == epoch);
            (!is_open).then(|| Guard(partition.end()))
        })?
    }

    /// In the order of their ids.
    pub fn producers(&self, id: PartitionId) -> Option<Vec<ProducerState>> {
        self.inspect(id, |partition| {
            let mut states = Vec::from_iter(partition.stored.producers.states());
            let known = states.len();
            for (id, open) in partition.stored.transactions.iter().flat_map(|it| it.open()) {
                let transaction_start = Some(open.first);
                match states[..known].binary_search_by_key(&id, |state| state.id) {
                    Ok(place) => states[place].transaction_start = transaction_start,
                    // A cut has taken its sequence, and nothing of it has come since.
                    Err(_) => states.push(ProducerState {
                        id,
                        epoch: open.epoch,
                        last_sequence: None,
                        last_timestamp: Timestamp::NONE,
                        coordinator_epoch: None,
                        transaction_start,
                    }),
                }
            }
            states.sort_by_key(|state| state.id);
            states
        })
    }
}
