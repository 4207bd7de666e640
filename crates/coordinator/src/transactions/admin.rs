//! Listing and describing transactional ids.

use std::collections::BTreeSet;
use std::sync::Arc;

use millrace_wire::{ProducerId, Timestamp};

use super::requests::check_id;
use super::{Coordinator, Entry, State, TransactionError};

/// Which ids to list. An empty set lets all pass.
#[derive(Clone, Debug, Default)]
pub struct Filter<'a> {
    /// By [`State::name`].
    pub states: BTreeSet<&'a str>,
    pub producers: BTreeSet<ProducerId>,
    /// Only ids whose latest transaction began longer ago than this, or that have had none.
    pub older_than_ms: Option<i64>,
}

/// One id of a list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Summary {
    pub id: Arc<str>,
    pub producer: ProducerId,
    pub state: State,
}

impl Filter<'_> {
    fn passes(&self, now: Timestamp, entry: &Entry) -> bool {
        (self.states.is_empty() || self.states.contains(entry.state.name()))
            && (self.producers.is_empty() || self.producers.contains(&entry.producer.id))
            && self.older_than_ms.is_none_or(|ms| now.ms_since(entry.started_at) > ms)
    }
}

impl Coordinator {
    pub fn list(&self, now: Timestamp, filter: &Filter) -> Vec<Summary> {
        let passed = self.slots.iter().filter(|(_, slot)| filter.passes(now, &slot.entry));
        passed
            .map(|(id, slot)| Summary {
                id: Arc::clone(id),
                producer: slot.entry.producer.id,
                state: slot.entry.state,
            })
            .collect()
    }

    pub fn describe(&self, id: &str) -> Result<&Entry, TransactionError> {
        check_id(id)?;
        self.entry(id).ok_or(TransactionError::NotFound)
    }
}
