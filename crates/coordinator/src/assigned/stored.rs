//! A server-assigned group as records, and back.
//!
//! These types are stored with postcard: add variants at the end, and change no field. Compaction
//! can leave a group's entries in any order, so none relies on another having come first.

use std::sync::Arc;

use millrace_wire::Timestamp;
use serde::{Deserialize, Serialize};

use super::holding::Holding;
use super::subscription::Subscription;
use super::{Assigned, Seat};
use crate::members::Member;
use crate::protocols::Protocols;
use crate::turn::Turn;
use crate::{Assignor, GroupKind, Profile, Record};

/// One key of a server-assigned group, with its whole value. `None` deletes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Entry {
    /// A group is server-assigned for as long as it has this.
    Header(Option<Header>),
    Member(Arc<str>, Option<(Profile, Terms)>),
    Holding(Arc<str>, Option<Holding>),
}

impl Entry {
    pub(crate) fn is_tombstone(&self) -> bool {
        matches!(self, Self::Header(None) | Self::Member(_, None) | Self::Holding(_, None))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Header {
    pub(super) is_shared: bool,
    pub(super) epoch: i32,
    /// When the epoch began.
    pub(super) since: Timestamp,
}

/// The requests that a member speaks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Dialect {
    /// ConsumerGroupHeartbeat.
    #[default]
    Consumer,
    /// JoinGroup, SyncGroup and Heartbeat, in a group that is migrating.
    Classic,
    /// ShareGroupHeartbeat.
    Share,
    Http,
}

impl Dialect {
    pub(crate) fn kind(self) -> GroupKind {
        if self == Self::Share { GroupKind::Share } else { GroupKind::Consumer }
    }
}

/// What a member asks of its group.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    pub(super) dialect: Dialect,
    pub(super) subscription: Arc<Subscription>,
    pub(super) assignor: Option<Assignor>,
    pub(super) rack_id: Option<Arc<str>>,
    /// A classic member's, kept for when the group becomes a classic one again.
    pub(super) protocols: Protocols,
}

impl Terms {
    pub(super) fn rack_weight(&self) -> usize {
        self.rack_id.as_deref().map_or(0, str::len)
    }
}

impl Assigned {
    pub(super) fn write(&mut self, turn: &mut Turn, entry: Entry) {
        self.replay(&entry);
        turn.output.records.push(Record::Assigned { group: Arc::clone(turn.group), entry });
    }

    pub(super) fn erase(&mut self, turn: &mut Turn, id: &Arc<str>) {
        self.write(turn, Entry::Holding(Arc::clone(id), None));
        self.write(turn, Entry::Member(Arc::clone(id), None));
    }

    /// A member's entry stops its session, for the caller to renew.
    pub fn replay(&mut self, entry: &Entry) {
        match entry {
            Entry::Header(header) => self.header = *header,
            Entry::Member(id, Some((profile, terms))) => self.seat(id, profile, terms),
            Entry::Member(id, None) => {
                self.hold(id, Holding::default());
                self.unseat(id);
                self.dues.cancel(id);
            }
            Entry::Holding(id, Some(holding)) => {
                if self.members.get(id).is_none() {
                    self.seat(id, &Profile::default(), &Terms::default());
                }
                self.hold(id, holding.clone());
            }
            Entry::Holding(id, None) => self.hold(id, Holding::default()),
        }
    }

    fn seat(&mut self, id: &Arc<str>, profile: &Profile, terms: &Terms) {
        // Added before the old one goes, so that a subscription which stays is not resolved again.
        let subscription = self.interests.add(&terms.subscription);
        let terms = Terms { subscription, ..terms.clone() };
        if terms.dialect == Dialect::Classic {
            self.tally.add(&terms.protocols);
        }
        self.racks_weight += terms.rack_weight();
        let state = Seat { terms, ..self.unseat(id).unwrap_or_default() };
        self.members.insert(Member { id: Arc::clone(id), profile: profile.clone(), state });
    }

    fn unseat(&mut self, id: &str) -> Option<Seat> {
        let seat = self.members.remove(id)?.state;
        self.interests.remove(&seat.terms.subscription);
        if seat.terms.dialect == Dialect::Classic {
            self.tally.remove(&seat.terms.protocols);
        }
        self.racks_weight -= seat.terms.rack_weight();
        Some(seat)
    }

    fn hold(&mut self, id: &Arc<str>, holding: Holding) {
        let Some(seat) = self.members.state_mut(id) else { return };
        for partition in seat.holding.held() {
            // In a compacted log, the next owner's entry may come before this one.
            if self.owners.get(&partition) == Some(id) {
                self.owners.remove(&partition);
            }
        }
        self.owners.extend(holding.held().map(|partition| (partition, Arc::clone(id))));
        seat.holding = holding;
    }
}
