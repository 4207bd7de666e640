//! The stored form of Raft's state, which owes nothing to how openraft lays out its own types.
//!
//! Every later release must read these bytes. The encoding is positional: never change or move a
//! variant or a field, and add variants only at the end.

use std::collections::BTreeSet;

use bytes::Bytes;
use millrace_metadata::FormatError;
use millrace_peer::Lineage;
use openraft::impls::leader_id_adv::LeaderId;
use openraft::type_config::alias::{EntryOf, LogIdOf, VoteOf};
use openraft::{EmptyNode, EntryPayload, LogId};
use serde::{Deserialize, Serialize};

use crate::raft::{Change, Snapshot, Types, VoterId};

type Membership = openraft::Membership<VoterId, EmptyNode>;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Event {
    Voted {
        term: u64,
        voter: VoterId,
        committed: bool,
    },
    Appended {
        id: EntryId,
        payload: Payload,
    },
    Truncated {
        from_index: u64,
    },
    Snapshotted {
        last: Option<EntryId>,
        members_since: Option<EntryId>,
        members: Members,
        records: Bytes,
    },
    Purged(EntryId),
    /// Voids all that came before.
    Began(Lineage),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct EntryId {
    term: u64,
    leader: VoterId,
    pub index: u64,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Payload {
    Blank,
    Records(Change),
    Members(Members),
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Members {
    /// Two sets while one is replacing the other.
    voters: Vec<BTreeSet<VoterId>>,
    learners: Vec<VoterId>,
}

pub(super) fn encode(events: &[Event]) -> Vec<u8> {
    postcard::to_stdvec(events).expect("events hold only sized, plain data")
}

pub(super) fn decode(bytes: &[u8]) -> Result<Vec<Event>, FormatError> {
    postcard::from_bytes(bytes).map_err(|_| FormatError::Malformed)
}

impl From<&VoteOf<Types>> for Event {
    fn from(vote: &VoteOf<Types>) -> Self {
        let LeaderId { term, node_id } = vote.leader_id;
        Self::Voted { term, voter: node_id, committed: vote.committed }
    }
}

impl From<&EntryOf<Types>> for Event {
    fn from(entry: &EntryOf<Types>) -> Self {
        let payload = match &entry.payload {
            EntryPayload::Blank => Payload::Blank,
            EntryPayload::Normal(change) => Payload::Records(change.clone()),
            EntryPayload::Membership(members) => Payload::Members(members.into()),
        };
        Self::Appended { id: entry.log_id.into(), payload }
    }
}

impl From<&Snapshot> for Event {
    fn from(Snapshot { meta, snapshot: image }: &Snapshot) -> Self {
        Self::Snapshotted {
            last: meta.last_log_id.map(Into::into),
            members_since: meta.last_membership.log_id().map(Into::into),
            members: meta.last_membership.membership().into(),
            records: millrace_metadata::encode(&image.to_records()).into(),
        }
    }
}

impl From<Payload> for EntryPayload<Change, Membership> {
    fn from(payload: Payload) -> Self {
        match payload {
            Payload::Blank => Self::Blank,
            Payload::Records(change) => Self::Normal(change),
            Payload::Members(members) => Self::Membership(members.into()),
        }
    }
}

impl From<LogIdOf<Types>> for EntryId {
    fn from(id: LogIdOf<Types>) -> Self {
        Self { term: id.leader_id.term, leader: id.leader_id.node_id, index: id.index }
    }
}

impl From<EntryId> for LogIdOf<Types> {
    fn from(id: EntryId) -> Self {
        LogId::new(LeaderId { term: id.term, node_id: id.leader }, id.index)
    }
}

impl From<&Membership> for Members {
    fn from(members: &Membership) -> Self {
        let learners = members.non_write_voter_ids().collect();
        Self { voters: members.get_joint_config().clone(), learners }
    }
}

impl From<Members> for Membership {
    fn from(members: Members) -> Self {
        Self::new_with_defaults(members.voters, members.learners)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Data directories hold these bytes. If this test fails, change the code, not the test.
    #[test]
    fn the_bytes_of_every_event_stay_as_they_are() {
        let id = EntryId { term: 7, leader: 8, index: 9 };
        let members = || Members { voters: vec![BTreeSet::from([8])], learners: vec![6] };
        let records = || Bytes::from_static(b"r");
        let ticket = Some(crate::raft::Ticket { session: 4, sequence: 5 });
        let lineage = Lineage { recoveries: 3, ..Lineage::default() };
        let began = [&[5, 3, 16][..], &[0; 16]].concat();
        let (last, members_since) = (Some(id), None);
        let cases: [(Event, &[u8]); 8] = [
            (Event::Voted { term: 7, voter: 8, committed: true }, &[0, 7, 8, 1]),
            (Event::Appended { id, payload: Payload::Blank }, &[1, 7, 8, 9, 0]),
            (
                Event::Appended {
                    id,
                    payload: Payload::Records(Change { ticket, records: records() }),
                },
                &[1, 7, 8, 9, 1, 1, 4, 5, 1, b'r'],
            ),
            (
                Event::Appended { id, payload: Payload::Members(members()) },
                &[1, 7, 8, 9, 2, 1, 1, 8, 1, 6],
            ),
            (Event::Truncated { from_index: 9 }, &[2, 9]),
            (
                Event::Snapshotted { last, members_since, members: members(), records: records() },
                &[3, 1, 7, 8, 9, 0, 1, 1, 8, 1, 6, 1, b'r'],
            ),
            (Event::Purged(id), &[4, 7, 8, 9]),
            (Event::Began(lineage), &began),
        ];
        for (event, bytes) in cases {
            let (events, stored) = (vec![event], [&[1], bytes].concat());
            assert_eq!(encode(&events), stored);
            assert_eq!(decode(&stored), Ok(events));
        }
    }
}
