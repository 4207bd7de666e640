//! What the stored events fold into.

use std::collections::BTreeMap;

use millrace_metadata::{FormatError, decode};
use openraft::type_config::alias::{EntryOf, LogIdOf, VoteOf};
use openraft::{Entry, SnapshotMeta, StoredMembership, Vote};

use super::event::Event;
use crate::raft::{Snapshot, Types};

#[derive(Default)]
pub(super) struct State {
    pub vote: Option<VoteOf<Types>>,
    pub snapshot: Option<Snapshot>,
    /// The last entry that was dropped because the snapshot covers it.
    pub purged: Option<LogIdOf<Types>>,
    pub entries: BTreeMap<u64, EntryOf<Types>>,
}

impl State {
    pub fn apply(&mut self, event: Event) -> Result<(), FormatError> {
        match event {
            Event::Voted { term, voter, committed } => {
                self.vote = Some(Vote { committed, ..Vote::new(term, voter) });
            }
            Event::Appended { id, payload } => {
                self.entries.insert(id.index, Entry { log_id: id.into(), payload: payload.into() });
            }
            Event::Truncated { from_index } => drop(self.entries.split_off(&from_index)),
            Event::Snapshotted { last, members_since, members, records } => {
                let meta = SnapshotMeta {
                    last_log_id: last.map(Into::into),
                    last_membership: StoredMembership::new(
                        members_since.map(Into::into),
                        members.into(),
                    ),
                };
                self.snapshot =
                    Some(Snapshot { meta, snapshot: decode(&records)?.iter().collect() });
            }
            Event::Purged(last) => self.purge(last.into()),
        }
        Ok(())
    }

    pub fn purge(&mut self, last: LogIdOf<Types>) {
        self.entries = self.entries.split_off(&(last.index + 1));
        self.purged = self.purged.max(Some(last));
    }

    /// The events that fold into this state.
    pub fn checkpoint(&self) -> Vec<Event> {
        let mut events = Vec::from_iter(self.vote.as_ref().map(Event::from));
        events.extend(self.snapshot.as_ref().map(Event::from));
        events.extend(self.purged.map(|last| Event::Purged(last.into())));
        events.extend(self.entries.values().map(Event::from));
        events
    }
}
