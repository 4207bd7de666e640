//! Kafka's classic group protocol, in which one of the members plans the assignment.
//!
//! ```text
//! Empty ─▶ Gathering ─▶ Syncing ─▶ Stable
//!   ▲                    ▲   │       │
//!   └────── Joining ─────┘◀──┴───────┘
//! ```
//!
//! Only `Empty` and `Stable` are stored. A rebalance lives in memory: after a restart the group is
//! as it last rested, and members that had moved on are told to join again.
//!
//! Subscriptions and assignments are opaque here, so eager and cooperative consumers and Kafka
//! Connect's workers all take the same path. Only `gates` looks into them, for range topics.

mod gates;
mod handover;
mod join;
mod liveness;
mod rebalance;
mod roster;
mod stored;
mod sync;

use std::collections::BTreeSet;
use std::sync::Arc;

use kafka_protocol::protocol::StrBytes;
use millrace_metadata::Image;
use millrace_wire::Timestamp;

pub(crate) use self::handover::Handover;
pub use self::join::Joiner;
use self::roster::{Roster, Seat};
use crate::consumer_protocol::{Grant, PROTOCOL_TYPE, Wish};
use crate::deadlines::earliest;
use crate::front::Subscribed;
use crate::members::Member;
use crate::{Claim, ConsumerReport, GroupError, GroupState};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Empty,
    /// The first rebalance of an empty group. It goes on while members keep coming, up to `limit`.
    Gathering {
        limit: Timestamp,
        grew: bool,
    },
    /// Waiting for every member's JoinGroup.
    Joining,
    /// Waiting for the leader's assignment.
    Syncing,
    Stable,
}

/// The members of a classic group and the state of their rebalance.
#[derive(Debug, Default)]
pub(crate) struct Classic {
    phase: Phase,
    /// When to stop waiting for JoinGroups or, once they are answered, for SyncGroups.
    deadline: Option<Timestamp>,
    /// No join ends before this.
    paused_until: Option<Timestamp>,
    /// No leader has planned since the group was empty.
    is_new: bool,
    /// When the group last came to rest.
    since: Timestamp,
    generation: i32,
    protocol_type: Arc<str>,
    protocol: Option<Arc<str>>,
    leader: Option<Arc<str>>,
    roster: Roster,
    /// The image and the version of the gates by which the plan was last found right.
    checked: Option<(Arc<Image>, u64)>,
}

impl Classic {
    pub fn state(&self) -> GroupState {
        match self.phase {
            Phase::Empty => GroupState::Empty,
            Phase::Gathering { .. } | Phase::Joining => GroupState::PreparingRebalance,
            Phase::Syncing => GroupState::CompletingRebalance,
            Phase::Stable => GroupState::Stable,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.phase == Phase::Empty
    }

    pub fn len(&self) -> usize {
        self.roster.members().len()
    }

    pub fn consumers(&self, image: &Image) -> Vec<ConsumerReport> {
        let report = |member: &Member<Seat>| {
            let grant =
                Grant::read(&member.state.assignment).ok().filter(|_| self.is_of_consumers());
            let partitions = grant.unwrap_or_default().partitions.ids(image);
            ConsumerReport::new(&member.id, &member.profile, partitions.into_iter().collect())
        };
        self.roster.members().iter().map(report).collect()
    }

    /// Whether someone was given a member id and has yet to join with it.
    pub fn expects_members(&self) -> bool {
        self.roster.has_pending()
    }

    fn is_of_consumers(&self) -> bool {
        &*self.protocol_type == PROTOCOL_TYPE
    }

    pub fn protocol_type(&self) -> Arc<str> {
        Arc::clone(&self.protocol_type)
    }

    pub fn settled_protocol(&self) -> Option<Arc<str>> {
        self.protocol.clone().filter(|_| self.phase == Phase::Stable)
    }

    pub fn weight(&self) -> usize {
        self.protocol_type.len() + self.roster.weight()
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        earliest([self.deadline, self.paused_until, self.roster.next_timeout()])
    }

    /// The earliest time from which a cursor's retention counts; `None` while none may expire.
    pub fn retention_starts(&self) -> Option<Timestamp> {
        match self.phase {
            Phase::Empty => Some(self.since),
            Phase::Stable => Some(Timestamp::NONE),
            _ => None,
        }
    }

    pub fn subscribed(&self) -> Subscribed<'_> {
        let mut topics = BTreeSet::new();
        for member in self.roster.members().iter() {
            let protocol = self.protocol.as_deref().filter(|_| self.is_of_consumers());
            let subscription = protocol.and_then(|name| member.state.protocols.metadata(name));
            match subscription.map(|bytes| Wish::read(bytes)) {
                Some(Ok(wish)) => topics.extend(wish.topics),
                _ => return Subscribed::Unknown,
            }
        }
        Subscribed::Topics(topics)
    }

    /// Lets through a commit from a member of this generation, which counts as its heartbeat, or
    /// from anyone while the group is empty.
    pub fn admit_commit(&mut self, now: Timestamp, claim: Claim) -> Result<(), GroupError> {
        if claim.generation < 0 && self.is_empty() {
            return Ok(());
        }
        self.current_member(claim)?;
        if self.phase == Phase::Syncing {
            return Err(GroupError::Rebalancing);
        }
        self.roster.renew(claim.member_id, now);
        Ok(())
    }

    fn current_member(&self, claim: Claim) -> Result<&Member<Seat>, GroupError> {
        let member = self.roster.members().identify(claim.member_id, claim.instance_id)?;
        if claim.generation == self.generation {
            Ok(member)
        } else {
            Err(GroupError::IllegalGeneration)
        }
    }

    fn is_leader(&self, id: &str) -> bool {
        self.leader.as_deref() == Some(id)
    }

    fn is_joining(&self) -> bool {
        self.state() == GroupState::PreparingRebalance
    }
}

pub(crate) fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}
