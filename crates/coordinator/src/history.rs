//! A group's latest rebalances, each with who caused it and why.
//!
//! The history lives in its coordinator's memory, and so begins anew when the group moves to another.

use std::collections::VecDeque;
use std::sync::Arc;

use millrace_wire::Timestamp;
use serde::{Deserialize, Serialize};

use crate::Allowance;
use crate::members::Member;
use crate::turn::Turn;

/// How many of a group's rebalances are remembered.
pub const MAX_REBALANCES: usize = 50;
/// Clients choose names and reasons, of up to 32 kB each.
const MAX_TEXT_BYTES: usize = 200;

/// It travels between nodes: add variants at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Trigger {
    Joined,
    /// A member joined again, or changed what it subscribes to.
    Asked,
    Left,
    SessionTimeout,
    /// A member took too long over its part in an earlier rebalance.
    RebalanceTimeout,
    /// Topics or gates changed what there is to assign.
    PartitionsChanged,
    /// The leader's assignment was empty or too large.
    PlanRefused,
    ProtocolChanged,
    /// The group is larger than a lowered limit allows.
    Oversize,
    Reset,
    Skip,
}

/// An event that started a rebalance, or changed the one under way.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rebalance {
    pub at: Timestamp,
    pub trigger: Trigger,
    pub by: Option<Instigator>,
    /// In the client's own words.
    pub reason: Option<Arc<str>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Instigator {
    /// Its instance id, or else its member id.
    pub name: Arc<str>,
    pub client_id: Arc<str>,
    pub host: Arc<str>,
}

impl Rebalance {
    fn weight(&self) -> usize {
        let names = self.by.iter().flat_map(|by| [&by.name, &by.client_id, &by.host]);
        size_of::<Self>() + names.chain(&self.reason).map(|text| text.len()).sum::<usize>()
    }
}

fn shortened(text: &str) -> Arc<str> {
    text[..text.floor_char_boundary(MAX_TEXT_BYTES)].into()
}

impl Turn<'_> {
    /// Notes a rebalance that no member caused.
    pub fn note(&mut self, trigger: Trigger) {
        self.rebalances.push(Rebalance { at: self.now, trigger, by: None, reason: None });
    }

    /// Notes a rebalance, unless the member that would have caused it does not exist.
    pub fn blame<S>(&mut self, trigger: Trigger, member: Option<&Member<S>>) {
        let Some(Member { id, profile, .. }) = member else { return };
        let by = Some(Instigator {
            name: shortened(profile.instance_id.as_ref().unwrap_or(id)),
            client_id: shortened(&profile.client_id),
            host: shortened(profile.client_host.trim_start_matches('/')),
        });
        self.rebalances.push(Rebalance { at: self.now, trigger, by, reason: None });
    }

    /// Adds the reason that a request gave to the rebalances that it asked for.
    pub fn explain(&mut self, reason: Option<&str>) {
        let is_asked_for = |it: &&mut Rebalance| {
            matches!(it.trigger, Trigger::Joined | Trigger::Asked | Trigger::Left)
        };
        for rebalance in self.rebalances.iter_mut().filter(is_asked_for) {
            rebalance.reason = reason.filter(|reason| !reason.is_empty()).map(shortened);
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct History {
    oldest_first: VecDeque<Rebalance>,
    weight: usize,
}

impl History {
    pub fn weight(&self) -> usize {
        self.weight
    }

    pub fn newest_first(&self) -> Vec<Rebalance> {
        self.oldest_first.iter().rev().cloned().collect()
    }

    /// It grows only while newcomers would be admitted too, and so never takes a commit's room.
    pub fn record(&mut self, rebalances: Vec<Rebalance>, allowance: &Allowance) {
        let before = self.weight;
        for rebalance in rebalances {
            self.weight += rebalance.weight();
            self.oldest_first.push_back(rebalance);
        }
        while self.oldest_first.len() > MAX_REBALANCES
            || self.weight > before && !allowance.admits_newcomer(self.weight - before)
        {
            self.weight -= self.oldest_first.pop_front().map_or(0, |it| it.weight());
        }
    }
}
