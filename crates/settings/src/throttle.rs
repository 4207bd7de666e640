//! The keys that slow down the copying to replicas that are out of sync.

use std::collections::{BTreeMap, BTreeSet};

use crate::changes::{FOLLOWER_RATE, LEADER_RATE};
use crate::key::items;
use crate::topic_keys::{FOLLOWER_THROTTLED, LEADER_THROTTLED};

/// The end of a copy at which a throttle is set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ThrottleSide {
    Leader,
    Follower,
}

/// Some of a topic's replicas.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ThrottledReplicas {
    All,
    /// Pairs of partition and node.
    Listed(BTreeSet<(i32, i32)>),
}

impl ThrottleSide {
    /// The node key that holds the bytes per second.
    pub fn rate_key(self) -> &'static str {
        match self {
            Self::Leader => LEADER_RATE.name,
            Self::Follower => FOLLOWER_RATE.name,
        }
    }

    /// The replicas that the rate applies to, in a topic with these overrides.
    pub fn replicas(self, overrides: &BTreeMap<String, String>) -> Option<ThrottledReplicas> {
        let key = match self {
            Self::Leader => LEADER_THROTTLED,
            Self::Follower => FOLLOWER_THROTTLED,
        };
        let pair = |item: &str| {
            let (partition, node) = item.split_once(':')?;
            Some((partition.parse().ok()?, node.parse().ok()?))
        };
        let list = overrides.get(key.name)?;
        if items(list).any(|item| item == "*") {
            return Some(ThrottledReplicas::All);
        }
        Some(ThrottledReplicas::Listed(items(list).filter_map(pair).collect()))
    }
}

impl ThrottledReplicas {
    pub fn contains(&self, partition: i32, node: i32) -> bool {
        match self {
            Self::All => true,
            Self::Listed(pairs) => pairs.contains(&(partition, node)),
        }
    }
}
