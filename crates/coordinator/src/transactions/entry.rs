//! What is stored for a transactional id.

use std::sync::Arc;

use millrace_wire::{Outcome, PartitionId, ProducerId, Timestamp};
use serde::{Deserialize, Serialize};

use super::TransactionError;

/// What an id costs in the coordinator's maps, apart from its name and partitions.
pub(super) const ENTRY_BYTES: usize = 320;
/// What a partition costs, apart from its topic's name.
const PARTITION_BYTES: usize = 48;

/// Who writes under a transactional id. A later identity fences every earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Producer {
    pub id: ProducerId,
    pub epoch: i16,
}

impl Producer {
    pub(super) fn first(id: ProducerId) -> Self {
        Self { id, epoch: 0 }
    }

    pub(super) fn next(self) -> Self {
        Self { epoch: self.epoch.saturating_add(1), ..self }
    }

    /// The last epoch is given to no client, so that one is always left to fence it with.
    pub(super) fn is_spent(self) -> bool {
        self.epoch == i16::MAX
    }
}

/// Where an id's latest transaction stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// There has been none since the producer started.
    Empty,
    Ongoing,
    /// It is decided, and its markers are being written.
    Prepared(Outcome),
    Complete(Outcome),
}

impl State {
    /// In the order of the numbers that Kafka stores.
    pub(super) const ALL: [Self; 6] = [
        Self::Empty,
        Self::Ongoing,
        Self::Prepared(Outcome::Commit),
        Self::Prepared(Outcome::Abort),
        Self::Complete(Outcome::Commit),
        Self::Complete(Outcome::Abort),
    ];

    /// What Kafka calls it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Empty => "Empty",
            Self::Ongoing => "Ongoing",
            Self::Prepared(Outcome::Commit) => "PrepareCommit",
            Self::Prepared(Outcome::Abort) => "PrepareAbort",
            Self::Complete(Outcome::Commit) => "CompleteCommit",
            Self::Complete(Outcome::Abort) => "CompleteAbort",
        }
    }

    /// Whether Kafka has a state of this name. Two of its states pass too fast to be seen.
    pub fn is_name(name: &str) -> bool {
        Self::ALL.iter().any(|state| state.name() == name)
            || ["Dead", "PrepareEpochFence"].contains(&name)
    }
}

/// A partition in a transaction. Its id counts; the name is for those who ask.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Partition {
    pub topic: Arc<str>,
    pub id: PartitionId,
}

impl Partition {
    pub(super) fn weight(&self) -> usize {
        PARTITION_BYTES + self.topic.len()
    }
}

/// All that is known of a transactional id.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub producer: Producer,
    /// The identity that the same client had before, and has still if it missed an answer.
    pub replaced: Option<Producer>,
    pub timeout_ms: i32,
    pub state: State,
    /// Whether the latest end raised the epoch.
    pub bumped: bool,
    /// Sorted. There are none unless the transaction is ongoing or prepared.
    pub partitions: Vec<Partition>,
    /// When the latest transaction began, or -1 while the state is empty.
    pub started_at: Timestamp,
    pub updated_at: Timestamp,
}

impl Entry {
    /// An estimate of the memory that it takes under the name `id`.
    pub fn weight(&self, id: &str) -> usize {
        ENTRY_BYTES + id.len() + self.partitions.iter().map(Partition::weight).sum::<usize>()
    }

    pub(super) fn has(&self, partition: &Partition) -> bool {
        self.partitions.binary_search(partition).is_ok()
    }

    /// Checks that `producer` is the id's present owner.
    pub(super) fn check(&self, producer: Producer) -> Result<(), TransactionError> {
        if producer.id != self.producer.id {
            Err(TransactionError::UnknownProducer)
        } else if producer.epoch != self.producer.epoch || producer.is_spent() {
            Err(TransactionError::Fenced)
        } else {
            Ok(())
        }
    }

    /// The entry once its transaction is decided. One without partitions is complete at once.
    pub(super) fn ended(&self, now: Timestamp, outcome: Outcome, bump: bool) -> Self {
        let (state, started_at) = match self.state {
            State::Ongoing if !self.partitions.is_empty() => {
                (State::Prepared(outcome), self.started_at)
            }
            State::Ongoing => (State::Complete(outcome), self.started_at),
            _ => (State::Complete(outcome), now),
        };
        Self {
            producer: if bump { self.producer.next() } else { self.producer },
            replaced: if bump { Some(self.producer) } else { self.replaced },
            state,
            bumped: bump,
            started_at,
            ..self.clone()
        }
    }
}

/// One entry of `__transaction_state`. It holds the whole value of its id, and `None` deletes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub id: Arc<str>,
    pub entry: Option<Entry>,
}
