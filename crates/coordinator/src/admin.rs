//! Listing, describing and deleting groups.

use std::sync::Arc;

use millrace_wire::Timestamp;
use serde::{Deserialize, Serialize};

use crate::group::Group;
use crate::{Coordinator, GroupError, MemberRecord};

/// Where a group is in the life cycle that Kafka's tools show.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum GroupState {
    Empty,
    PreparingRebalance,
    CompletingRebalance,
    Assigning,
    Reconciling,
    Stable,
}

impl GroupState {
    const ALL: [Self; 6] = [
        Self::Empty,
        Self::PreparingRebalance,
        Self::CompletingRebalance,
        Self::Assigning,
        Self::Reconciling,
        Self::Stable,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Empty => "Empty",
            Self::PreparingRebalance => "PreparingRebalance",
            Self::CompletingRebalance => "CompletingRebalance",
            Self::Assigning => "Assigning",
            Self::Reconciling => "Reconciling",
            Self::Stable => "Stable",
        }
    }
}

/// The front end that a group's members speak.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum GroupKind {
    Classic,
    Consumer,
    Share,
}

impl GroupKind {
    const ALL: [Self; 3] = [Self::Classic, Self::Consumer, Self::Share];

    pub fn name(self) -> &'static str {
        match self {
            Self::Classic => "classic",
            Self::Consumer => "consumer",
            Self::Share => "share",
        }
    }
}

/// Which groups to list.
#[derive(Clone, Debug)]
pub struct GroupFilter {
    states: Vec<GroupState>,
    kinds: Vec<GroupKind>,
}

impl GroupFilter {
    /// Names match in any case. An empty list admits all; an unknown name matches nothing.
    pub fn named(states: &[&str], kinds: &[&str]) -> Self {
        let among = |names: &[&str], name: &str| {
            names.is_empty() || names.iter().any(|given| given.trim().eq_ignore_ascii_case(name))
        };
        Self {
            states: GroupState::ALL
                .into_iter()
                .filter(|state| among(states, state.name()))
                .collect(),
            kinds: GroupKind::ALL.into_iter().filter(|kind| among(kinds, kind.name())).collect(),
        }
    }
}

/// A group's line in a list.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupSummary {
    pub id: Arc<str>,
    pub kind: GroupKind,
    pub state: GroupState,
    /// Empty for a group that has only ever had cursors.
    pub protocol_type: Arc<str>,
}

/// A classic group with its members. The protocol and the subscriptions show only while it is stable.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupView {
    pub summary: GroupSummary,
    pub protocol: Option<Arc<str>>,
    pub members: Vec<MemberRecord>,
    /// About the memory that the view takes.
    pub weight: usize,
}

impl Group {
    pub(crate) fn summary(&self) -> GroupSummary {
        GroupSummary {
            id: Arc::clone(&self.id),
            kind: self.front.kind(),
            state: self.front.state(),
            protocol_type: self.front.protocol_type(),
        }
    }
}

impl Coordinator {
    pub fn list(&self, filter: &GroupFilter) -> Vec<GroupSummary> {
        let all = self.groups.values().map(|group| group.summary());
        all.filter(|group| {
            filter.states.contains(&group.state) && filter.kinds.contains(&group.kind)
        })
        .collect()
    }

    pub fn summary(&self, id: &str) -> Option<GroupSummary> {
        self.groups.get(id).map(|group| group.summary())
    }

    pub fn describe(&self, id: &str) -> Result<GroupView, GroupError> {
        let group = self.groups.get(id).ok_or(GroupError::GroupNotFound)?;
        if group.front.kind() != GroupKind::Classic {
            return Err(GroupError::OtherKind);
        }
        let protocol = group.front.classic.settled_protocol();
        let members = group.front.classic.member_records(protocol.as_deref());
        Ok(GroupView { summary: group.summary(), protocol, members, weight: group.front.weight() })
    }

    /// Deletes an empty group with its cursors.
    pub fn delete(&mut self, now: Timestamp, id: &str) -> Result<(), GroupError> {
        self.with_group(now, id, |group, turn| {
            if !group.front.is_empty() {
                return Err(GroupError::NotEmpty);
            }
            group.delete(turn);
            Ok(())
        })
        .ok_or(GroupError::GroupNotFound)?
    }
}
