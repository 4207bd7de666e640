//! The protocols that members offer, and the vote that picks one.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::consumer_protocol::Wish;

/// What an offered protocol costs in a member's list and in the tally, apart from its bytes.
const PROTOCOL_BYTES: usize = 128;

/// One member's protocols with their metadata, the most wanted first. No name is there twice.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Protocols(Vec<(Arc<str>, Bytes)>);

impl Protocols {
    /// Copies, because a slice of a request would keep the whole of its buffer alive.
    pub fn copied<'a>(offers: impl IntoIterator<Item = (&'a str, &'a [u8])>) -> Self {
        let mut seen = BTreeSet::new();
        let distinct = offers.into_iter().filter(|(name, _)| seen.insert(*name));
        Self(
            distinct
                .map(|(name, metadata)| (name.into(), Bytes::copy_from_slice(metadata)))
                .collect(),
        )
    }

    pub fn weigh<'a>(offers: impl Iterator<Item = (&'a str, &'a [u8])>) -> usize {
        offers.map(|(name, metadata)| PROTOCOL_BYTES + name.len() + metadata.len()).sum()
    }

    pub fn weight(&self) -> usize {
        Self::weigh(self.0.iter().map(|(name, metadata)| (&**name, &**metadata)))
    }

    pub fn names(&self) -> impl Iterator<Item = &Arc<str>> {
        self.0.iter().map(|(name, _)| name)
    }

    /// What a consumer asks for under the protocol that it wants most.
    pub fn wish(&self) -> Option<Wish<'_>> {
        Wish::read(&self.0.first()?.1).ok()
    }

    pub fn metadata(&self, protocol: &str) -> Option<&Bytes> {
        self.0.iter().find(|(name, _)| **name == *protocol).map(|(_, metadata)| metadata)
    }
}

/// How many of a group's members offer each protocol.
#[derive(Debug, Default)]
pub(crate) struct Tally {
    members: usize,
    offers: BTreeMap<Arc<str>, usize>,
    weight: usize,
}

impl Tally {
    pub fn members(&self) -> usize {
        self.members
    }

    pub fn weight(&self) -> usize {
        self.weight
    }

    pub fn add(&mut self, protocols: &Protocols) {
        self.members += 1;
        self.weight += protocols.weight();
        for name in protocols.names() {
            *self.offers.entry(Arc::clone(name)).or_default() += 1;
        }
    }

    pub fn remove(&mut self, protocols: &Protocols) {
        self.members -= 1;
        self.weight -= protocols.weight();
        for name in protocols.names() {
            match self.offers.get_mut(name) {
                Some(count) if *count > 1 => *count -= 1,
                _ => drop(self.offers.remove(name)),
            }
        }
    }

    /// Whether every member offers this protocol.
    pub fn is_common(&self, name: &str) -> bool {
        self.offers.get(name).copied().unwrap_or(0) == self.members
    }

    /// Each member votes for its most wanted common protocol. A tie goes to the chair's choice.
    pub fn elect<'a>(
        &self,
        voters: impl Iterator<Item = &'a Protocols>,
        chair: &Protocols,
    ) -> Option<Arc<str>> {
        let mut votes = BTreeMap::<&str, usize>::new();
        for choice in voters.filter_map(|voter| voter.names().find(|name| self.is_common(name))) {
            *votes.entry(choice).or_default() += 1;
        }
        chair.names().min_by_key(|name| Reverse(votes.get(&***name))).cloned()
    }
}
