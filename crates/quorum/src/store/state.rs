//! What the stored events fold into.

use std::collections::BTreeMap;

use millrace_metadata::{FormatError, Image, decode};
use millrace_peer::Lineage;
use openraft::type_config::alias::{EntryOf, LogIdOf, VoteOf};
use openraft::{Entry, EntryPayload, SnapshotMeta, StoredMembership, Vote};

use super::Outline;
use super::event::Event;
use crate::raft::{Snapshot, Types};

#[derive(Default)]
pub(super) struct State {
    pub lineage: Lineage,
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
            Event::Began(lineage) => *self = Self { lineage, ..Self::default() },
        }
        Ok(())
    }

    pub fn purge(&mut self, last: LogIdOf<Types>) {
        self.entries = self.entries.split_off(&(last.index + 1));
        self.purged = self.purged.max(Some(last));
    }

    pub fn outline(&self) -> Outline {
        let members = self.entries.values().rev().find_map(|entry| match &entry.payload {
            EntryPayload::Membership(members) => Some(members),
            _ => None,
        });
        let members =
            members.or(self.snapshot.as_ref().map(|it| it.meta.last_membership.membership()));
        let last = self.entries.last_key_value().map(|(_, entry)| entry.log_id).or(self.purged);
        Outline {
            lineage: self.lineage,
            members: members.map_or(0, |members| members.nodes().count()),
            log_end: last.map(|id| (id.leader_id.into(), id.index)),
        }
    }

    /// The image after every entry, whether committed or not.
    pub fn projected(&self) -> Result<Image, FormatError> {
        let snapshot = self.snapshot.as_ref();
        let mut image = snapshot.map(|it| it.snapshot.clone()).unwrap_or_default();
        let covered = snapshot.and_then(|it| it.meta.last_log_id).map_or(0, |id| id.index + 1);
        for (_, entry) in self.entries.range(covered..) {
            if let EntryPayload::Normal(change) = &entry.payload {
                image.extend(&decode(&change.records)?);
            }
        }
        Ok(image)
    }

    /// The events that fold into this state.
    pub fn checkpoint(&self) -> Vec<Event> {
        let mut events = vec![Event::Began(self.lineage)];
        events.extend(self.vote.as_ref().map(Event::from));
        events.extend(self.snapshot.as_ref().map(Event::from));
        events.extend(self.purged.map(|last| Event::Purged(last.into())));
        events.extend(self.entries.values().map(Event::from));
        events
    }
}
