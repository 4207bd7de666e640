//! A classic group as a record, and back.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::roster::Seat;
use super::{Classic, Phase};
use crate::members::Member;
use crate::protocols::Protocols;
use crate::turn::Turn;
use crate::{MemberRecord, Membership, Record};

impl Classic {
    /// The members, each with its subscription under `protocol`.
    pub fn member_records(&self, protocol: Option<&str>) -> Vec<MemberRecord> {
        let record = |member: &Member<Seat>| MemberRecord {
            id: Arc::clone(&member.id),
            profile: member.profile.clone(),
            subscription: protocol
                .and_then(|name| member.state.protocols.metadata(name))
                .cloned()
                .unwrap_or_default(),
            assignment: member.state.assignment.clone(),
        };
        self.roster.members().iter().map(record).collect()
    }

    /// Brings the group to rest with these members, by way of a record.
    pub(super) fn store(&mut self, turn: &mut Turn, members: Vec<MemberRecord>) {
        let membership = Membership {
            protocol_type: self.protocol_type(),
            generation: self.generation,
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            since: turn.now,
            members,
        };
        self.write(turn, membership);
    }

    pub(super) fn write(&mut self, turn: &mut Turn, membership: Membership) {
        self.replay(&membership);
        let group = Arc::clone(turn.group);
        turn.output.records.push(Record::Membership { group, membership: Some(membership) });
    }

    /// Makes the group what the record says. A member that already matches keeps what no record
    /// holds: its session, its waiting requests and the protocols that lost the vote.
    pub fn replay(&mut self, membership: &Membership) {
        let protocol = membership.protocol.as_deref().unwrap_or_default();
        let stored: BTreeMap<&str, &MemberRecord> =
            membership.members.iter().map(|member| (&*member.id, member)).collect();
        let matches = |member: &Member<Seat>| {
            stored.get(&*member.id).is_some_and(|stored| {
                stored.profile == member.profile
                    && member.state.protocols.metadata(protocol) == Some(&stored.subscription)
            })
        };
        for id in self.roster.members().ids_where(|member| !matches(member)) {
            self.roster.remove(&id);
        }
        for MemberRecord { id, profile, subscription, assignment } in &membership.members {
            if self.roster.members().get(id).is_some() {
                self.roster.assign(id, assignment.clone());
            } else {
                let state = Seat {
                    protocols: Protocols::copied([(protocol, &**subscription)]),
                    assignment: assignment.clone(),
                    ..Seat::default()
                };
                self.roster.insert(Member { id: Arc::clone(id), profile: profile.clone(), state });
            }
        }
        self.phase = if stored.is_empty() { Phase::Empty } else { Phase::Stable };
        self.checked = None;
        self.since = membership.since;
        self.generation = membership.generation;
        self.protocol_type = Arc::clone(&membership.protocol_type);
        self.protocol.clone_from(&membership.protocol);
        self.leader.clone_from(&membership.leader);
    }
}
