//! Range topics in a classic group.
//!
//! A leader plans from partition counts that are stale and include sealed partitions. So its plan for
//! these topics is replaced, and the group rebalances whenever other partitions become readable.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use millrace_metadata::{Image, Topic};
use millrace_wire::{PartitionId, TopicId};

use super::Classic;
use crate::assignor::{Candidate, Offered};
use crate::consumer_protocol::{Grant, Named, Wish};
use crate::progress::Progress;
use crate::turn::Turn;
use crate::{Assignor, MemberRecord};

/// Kafka Streams assigns tasks, which it would not find again in a plan that was changed.
const STREAMS_PROTOCOL: &str = "stream";
/// This eager assignor lists what a member had in its user data.
const STICKY_PROTOCOL: &str = "sticky";

/// An inlet has nothing readable, so replacing its plan keeps it from a member's pattern.
pub(super) fn is_gated(topic: &Topic) -> bool {
    topic.lineage().is_some() || topic.is_inlet()
}

/// One member's part in the gated topics.
struct Stake {
    topics: BTreeSet<TopicId>,
    /// What it went on reading when it last joined.
    owned: BTreeSet<PartitionId>,
    assigned: BTreeSet<PartitionId>,
}

impl Classic {
    pub fn has_gates(&self) -> bool {
        self.is_of_consumers() && self.protocol.as_deref() != Some(STREAMS_PROTOCOL)
    }

    /// A member's subscription as the leader gets it: without what it has of the gated topics.
    ///
    /// Those may be partitions that the leader has not heard of, on which Java's sticky assignors throw.
    pub(super) fn for_leader(&self, image: &Image, subscription: Bytes) -> Bytes {
        let is_hidden = |name: &str| image.topic(name).is_some_and(|topic| is_gated(topic));
        let is_concerned = self.has_gates()
            && Wish::read(&subscription).is_ok_and(|wish| {
                let owned = wish.owned.0.iter().map(|(name, _)| *name);
                wish.topics.iter().copied().chain(owned).any(is_hidden)
            });
        if !is_concerned {
            return subscription;
        }
        let keeps_user_data = self.protocol.as_deref() != Some(STICKY_PROTOCOL);
        Wish::disowning(&subscription, is_hidden, keeps_user_data).unwrap_or(subscription)
    }

    /// Replaces the gated topics in the assignments of `members`, who are in the roster's order.
    ///
    /// A partition that another member still reads goes to nobody. Its owner then gives it up and joins
    /// again, as cooperative members do.
    pub(super) fn gate_plan(
        &self,
        image: &Image,
        progress: Progress,
        members: &mut [MemberRecord],
    ) {
        let Some((stakes, offered)) = self.stakes(image, progress) else { return };
        let mut interests = BTreeMap::new();
        for stake in &stakes {
            let next = interests.len();
            interests.entry(&stake.topics).or_insert(next);
        }
        let had: Vec<Vec<_>> =
            stakes.iter().map(|it| it.owned.union(&it.assigned).copied().collect()).collect();
        let candidates: Vec<_> = (stakes.iter().zip(&had))
            .map(|(stake, has)| Candidate { interest: interests[&stake.topics], has })
            .collect();
        let mut topics: Vec<_> = interests.keys().copied().collect();
        topics.sort_by_key(|topics| interests[topics]);
        let plan = Assignor::Uniform.assign(&offered, &topics, &candidates);

        let mut readers = BTreeMap::<PartitionId, usize>::new();
        for partition in stakes.iter().flat_map(|stake| &stake.owned) {
            *readers.entry(*partition).or_default() += 1;
        }
        for ((member, stake), target) in members.iter_mut().zip(&stakes).zip(plan) {
            let is_free = |it: &PartitionId| {
                readers.get(it).copied().unwrap_or(0) == usize::from(stake.owned.contains(it))
            };
            let mut grant = Grant::read(&member.assignment).unwrap_or_default();
            let Named(topics) = &mut grant.partitions;
            topics.retain(|(name, _)| image.topic(name).is_none_or(|topic| !is_gated(topic)));
            topics.extend(Named::of(image, target.into_iter().filter(is_free)).0);
            member.assignment = grant.encode();
        }
    }

    /// Whether the members of a stable group have other partitions than the readable ones.
    pub(super) fn has_outdated_plan(&mut self, turn: &Turn, progress: Progress) -> bool {
        let (image, version) = (turn.image, progress.version);
        let is_as_it_was = self.checked.take().is_some_and(|(seen, seen_version)| {
            seen_version == version
                && (Arc::ptr_eq(&seen, image)
                    || !image.topics_changed_since(&seen).any(|topic| is_gated(topic)))
        });
        let is_outdated = !is_as_it_was
            && self.stakes(image, progress).is_some_and(|(stakes, offered)| {
                let assigned = stakes.iter().flat_map(|stake| &stake.assigned).copied();
                let readable = offered.iter().flat_map(|(&topic, indexes)| {
                    indexes.iter().map(move |&index| PartitionId { topic, index })
                });
                !BTreeSet::from_iter(assigned).into_iter().eq(readable)
            });
        self.checked = (!is_outdated).then(|| (Arc::clone(image), version));
        // A member that has yet to hear the last plan could not act on it before the next.
        is_outdated && !self.roster.members().iter().any(|member| member.state.owes_sync)
    }

    /// Each member's stake, and what is readable. `None` if no member wants a gated topic.
    fn stakes(&self, image: &Image, progress: Progress) -> Option<(Vec<Stake>, Offered)> {
        let protocol = self.protocol.as_deref().filter(|_| self.has_gates())?;
        let members = self.roster.members().iter();
        let wishes = members.map(|it| Wish::read(it.state.protocols.metadata(protocol)?).ok());
        let wishes: Vec<_> = wishes.collect::<Option<_>>()?;
        let wanted = |wish: &Wish| -> Vec<_> {
            wish.topics
                .iter()
                .filter_map(|name| image.topic(name))
                .filter(|it| is_gated(it))
                .collect()
        };
        let mut offered = Offered::new();
        for topic in wishes.iter().flat_map(wanted) {
            offered.entry(topic.id).or_insert_with(|| progress.readable(topic));
        }
        offered.first_key_value()?;
        let gated = |named: &Named| {
            named.ids(image).into_iter().filter(|it| offered.contains_key(&it.topic)).collect()
        };
        let stakes = self.roster.members().iter().zip(&wishes).map(|(member, wish)| Stake {
            topics: wanted(wish).iter().map(|topic| topic.id).collect(),
            owned: gated(&wish.owned),
            assigned: gated(&Grant::read(&member.state.assignment).unwrap_or_default().partitions),
        });
        Some((stakes.collect(), offered))
    }
}
