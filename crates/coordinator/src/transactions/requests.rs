//! What producers ask: an identity, partitions for a transaction, and its end.
//!
//! Two refusals are for the driver. After [`TransactionError::Concurrent`] it may ask again when the
//! id's ending is done, and after [`TransactionError::NeedsProducerId`], with a `spare` id.

use millrace_wire::{Outcome, ProducerId, Timestamp};

use super::entry::ENTRY_BYTES;
use super::{Coordinator, Entry, Partition, Producer, State, TransactionError};
use crate::format::MAX_STRING_BYTES;

/// A producer's request for an identity under a transactional id.
#[derive(Clone, Copy, Debug)]
pub struct Init<'a> {
    pub id: &'a str,
    pub timeout_ms: i32,
    /// What it has, if it is recovering from an error and not starting (KIP-360).
    pub current: Option<Producer>,
}

/// A producer's request to end its transaction.
#[derive(Clone, Copy, Debug)]
pub struct End<'a> {
    pub id: &'a str,
    pub producer: Producer,
    pub outcome: Outcome,
    /// Whether it speaks the second protocol, and takes a new epoch from the answer.
    pub bump: bool,
}

impl Coordinator {
    /// Gives a producer an identity that fences all earlier ones. A transaction that one of those
    /// has open is aborted first.
    pub fn init(
        &mut self,
        now: Timestamp,
        Init { id, timeout_ms, current }: Init,
        spare: Option<ProducerId>,
    ) -> Result<Producer, TransactionError> {
        check_id(id)?;
        if !(1..=self.config.max_timeout_ms).contains(&timeout_ms) {
            return Err(TransactionError::InvalidTimeout);
        }
        let producer = match self.entry(id) {
            None if self.share.allowance.admits_newcomer(ENTRY_BYTES + id.len()) => afresh(spare)?,
            None => return Err(TransactionError::Full),
            Some(entry) => {
                let is_owner = current.is_none_or(|current| current == entry.producer);
                match entry.state {
                    State::Ongoing if is_owner => {
                        // A newcomer leaves the former owner no way back.
                        let aborted = entry.ended(now, Outcome::Abort, true);
                        self.write(now, id, Entry { replaced: current, ..aborted });
                        return Err(TransactionError::Concurrent);
                    }
                    State::Ongoing => return Err(TransactionError::Fenced),
                    _ if !is_owner && current != entry.replaced => {
                        return Err(TransactionError::Fenced);
                    }
                    State::Prepared(_) => return Err(TransactionError::Concurrent),
                    _ if is_owner => usable(entry.producer.next(), spare)?,
                    _ => usable(entry.producer, spare)?,
                }
            }
        };
        let entry = Entry {
            producer,
            replaced: current,
            timeout_ms,
            state: State::Empty,
            bumped: false,
            partitions: Vec::new(),
            started_at: Timestamp::NONE,
            updated_at: now,
        };
        self.write(now, id, entry);
        Ok(producer)
    }

    /// Adds partitions to the producer's transaction, and begins one if there is none.
    pub fn add(
        &mut self,
        now: Timestamp,
        id: &str,
        producer: Producer,
        partitions: &[Partition],
    ) -> Result<(), TransactionError> {
        let entry = self.open_to(id, producer)?;
        let is_ongoing = entry.state == State::Ongoing;
        if is_ongoing && partitions.iter().all(|partition| entry.has(partition)) {
            return Ok(());
        }
        let mut partitions = [&entry.partitions, partitions].concat();
        partitions.sort();
        partitions.dedup();
        partitions.shrink_to_fit();
        let started_at = if is_ongoing { entry.started_at } else { now };
        let grown = Entry { state: State::Ongoing, partitions, started_at, ..*entry };
        if grown.partitions.len() > self.config.max_partitions
            || !self.share.allowance.admits_change(entry.weight(id), grown.weight(id))
        {
            return Err(TransactionError::Full);
        }
        self.write(now, id, grown);
        Ok(())
    }

    /// Checks that partitions are in the producer's ongoing transaction.
    pub fn verify(
        &self,
        id: &str,
        producer: Producer,
        partitions: &[Partition],
    ) -> Result<(), TransactionError> {
        let entry = self.open_to(id, producer)?;
        let has_all = partitions.iter().all(|partition| entry.has(partition));
        if has_all { Ok(()) } else { Err(TransactionError::NotEnlisted) }
    }

    /// Decides a transaction, and gives the identity for the next. A repeat gets the same answer.
    pub fn end(
        &mut self,
        now: Timestamp,
        End { id, producer, outcome, bump }: End,
        spare: Option<ProducerId>,
    ) -> Result<Producer, TransactionError> {
        let entry = self.known(id)?;
        let has_ended = matches!(entry.state, State::Prepared(_) | State::Complete(_));
        if !(bump && has_ended && entry.replaced == Some(producer)) {
            entry.check(producer)?;
            match (entry.state, outcome) {
                (State::Ongoing, _) => self.write(now, id, entry.ended(now, outcome, bump)),
                // This looks like a repeat, but may end a later transaction of the same epoch, which
                // only a successor knows of. A deposed coordinator cannot commit the record.
                _ if !bump => self.restate(id),
                // The previous end was answered before its markers were written.
                (State::Prepared(_), _) => return Err(TransactionError::Concurrent),
                // Its writes may be on their way still, and the new epoch shuts them out.
                (_, Outcome::Abort) => self.write(now, id, entry.ended(now, outcome, bump)),
                (_, Outcome::Commit) => return Err(TransactionError::InvalidState),
            }
        }
        let entry = self.known(id)?;
        if ![State::Prepared(outcome), State::Complete(outcome)].contains(&entry.state) {
            return Err(TransactionError::InvalidState);
        }
        if !entry.producer.is_spent() {
            return Ok(entry.producer);
        }
        // The markers need the old producer id, so the new one waits until they are written.
        if entry.state == State::Prepared(outcome) {
            return Err(TransactionError::Concurrent);
        }
        let producer = afresh(spare)?;
        self.write(now, id, Entry { producer, ..entry.clone() });
        Ok(producer)
    }

    fn known(&self, id: &str) -> Result<&Entry, TransactionError> {
        check_id(id)?;
        self.entry(id).ok_or(TransactionError::UnknownProducer)
    }

    /// The entry of an id under which `producer` may write now.
    fn open_to(&self, id: &str, producer: Producer) -> Result<&Entry, TransactionError> {
        let entry = self.known(id)?;
        entry.check(producer)?;
        match entry.state {
            State::Prepared(_) => Err(TransactionError::Concurrent),
            _ => Ok(entry),
        }
    }
}

pub(super) fn check_id(id: &str) -> Result<(), TransactionError> {
    let is_valid = (1..=MAX_STRING_BYTES).contains(&id.len());
    if is_valid { Ok(()) } else { Err(TransactionError::InvalidId) }
}

fn usable(producer: Producer, spare: Option<ProducerId>) -> Result<Producer, TransactionError> {
    if producer.is_spent() { afresh(spare) } else { Ok(producer) }
}

fn afresh(spare: Option<ProducerId>) -> Result<Producer, TransactionError> {
    spare.map(Producer::first).ok_or(TransactionError::NeedsProducerId)
}
