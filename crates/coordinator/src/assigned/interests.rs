//! A group's subscriptions, and the partitions that they come to as topics change.
//!
//! Members with equal subscriptions share one, so the usual group resolves and weighs it once. A
//! pattern is matched against all topics when it is new, and from then on only against new topics.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use millrace_metadata::Image;
use millrace_wire::TopicId;

use super::PARTITION_BYTES;
use super::subscription::Subscription;
use crate::assignor::Offered;
use crate::front::Subscribed;
use crate::progress::Progress;
use crate::turn::Turn;

/// What a topic costs in a subscription's set.
const TOPIC_BYTES: usize = 32;

#[derive(Debug, Default)]
struct Interest {
    members: usize,
    /// The topics of the image that was last seen. `None` until they are first looked up.
    topics: Option<BTreeSet<TopicId>>,
}

impl Interest {
    fn weight(&self) -> usize {
        self.topics.as_ref().map_or(0, |topics| topics.len() * TOPIC_BYTES)
    }
}

#[derive(Debug, Default)]
pub(super) struct Interests {
    by_subscription: BTreeMap<Arc<Subscription>, Interest>,
    seen: Option<Arc<Image>>,
    /// The version of the gates by which `offered` is what the subscriptions come to in `seen`.
    current_for: Option<u64>,
    offered: Offered,
    nears_a_gate: bool,
    partition_count: usize,
    weight: usize,
}

impl Interests {
    pub fn offered(&self) -> &Offered {
        &self.offered
    }

    /// Whether any commit may make other partitions readable.
    pub fn nears_a_gate(&self) -> bool {
        self.nears_a_gate
    }

    pub fn partition_count(&self) -> usize {
        self.partition_count
    }

    pub fn weight(&self) -> usize {
        self.weight
    }

    /// Returns the copy to keep.
    pub fn add(&mut self, subscription: &Arc<Subscription>) -> Arc<Subscription> {
        let entry = self.by_subscription.entry(Arc::clone(subscription));
        let shared = Arc::clone(entry.key());
        let interest = entry.or_default();
        interest.members += 1;
        if interest.members == 1 {
            self.weight += shared.weight();
            self.current_for = None;
        }
        shared
    }

    pub fn remove(&mut self, subscription: &Subscription) {
        let Some(interest) = self.by_subscription.get_mut(subscription) else { return };
        interest.members -= 1;
        if interest.members == 0 {
            self.weight -= subscription.weight() + interest.weight();
            self.current_for = None;
            self.by_subscription.remove(subscription);
        }
        if self.by_subscription.is_empty() {
            *self = Self::default();
        }
    }

    /// What the group would gain in weight by this subscription, its new partitions included.
    pub fn cost_of(&self, subscription: &Subscription, image: &Image) -> usize {
        if self.by_subscription.contains_key(subscription) {
            return 0;
        }
        let topics = subscription.resolve(image);
        let new = topics.iter().filter(|id| !self.offered.contains_key(id));
        let partitions: usize =
            new.filter_map(|id| image.topic_by_id(*id)).map(|it| it.partitions.len()).sum();
        subscription.weight() + topics.len() * TOPIC_BYTES + partitions * PARTITION_BYTES
    }

    /// What a subscription came to at the last [`Self::refresh`].
    pub fn topics_of(&self, subscription: &Subscription) -> Option<&BTreeSet<TopicId>> {
        self.by_subscription.get(subscription)?.topics.as_ref()
    }

    /// A number for each subscription, and their topics in that order.
    pub fn numbered(&self) -> (BTreeMap<&Arc<Subscription>, usize>, Vec<&BTreeSet<TopicId>>) {
        static NONE: BTreeSet<TopicId> = BTreeSet::new();
        let topics = self.by_subscription.values().map(|it| it.topics.as_ref().unwrap_or(&NONE));
        (self.by_subscription.keys().zip(0..).collect(), topics.collect())
    }

    pub fn subscribed(&self) -> Subscribed<'_> {
        let mut names = BTreeSet::new();
        for (subscription, interest) in &self.by_subscription {
            names.extend(subscription.names.iter().map(|name| &**name));
            if subscription.pattern.is_some() {
                let Some((topics, seen)) = interest.topics.as_ref().zip(self.seen.as_ref()) else {
                    return Subscribed::Unknown;
                };
                names.extend(topics.iter().filter_map(|id| Some(&*seen.topic_by_id(*id)?.name)));
            }
        }
        Subscribed::Topics(names)
    }

    /// Catches up with the turn's image and the gates. Returns whether there are other partitions to assign. Those
    /// that memory has no room for are not taken on until the topics change again; `held` of them
    /// are paid for.
    pub fn refresh(&mut self, turn: &Turn, progress: Progress, held: usize) -> bool {
        let image = turn.image;
        if self.current_for == Some(progress.version)
            && self.seen.as_ref().is_some_and(|seen| Arc::ptr_eq(seen, image))
        {
            return false;
        }
        self.resolve(image);
        let all = self.by_subscription.values().flat_map(|it| it.topics.iter().flatten());
        let mut offered = Offered::new();
        for topic in all.filter_map(|id| image.topic_by_id(*id)) {
            offered.entry(topic.id).or_insert_with(|| progress.readable(topic));
        }
        self.nears_a_gate = offered.iter().any(|(id, readable)| {
            image.topic_by_id(*id).is_some_and(|topic| progress.nears_a_gate(topic, readable))
        });
        let count: usize = offered.values().map(Vec::len).sum();
        let paid = self.partition_count.max(held);
        self.current_for = Some(progress.version);
        if offered == self.offered
            || !turn.allowance.admits_change(paid * PARTITION_BYTES, count * PARTITION_BYTES)
        {
            return false;
        }
        (self.offered, self.partition_count) = (offered, count);
        true
    }

    fn resolve(&mut self, image: &Arc<Image>) {
        let seen = self.seen.replace(Arc::clone(image)).unwrap_or_else(|| Arc::clone(image));
        let changed = image.topics_changed_since(&seen);
        let created: Vec<_> = changed.filter(|it| seen.topic_by_id(it.id).is_none()).collect();
        let has_lost_any = image.topics_gone_since(&seen).next().is_some();
        for (subscription, interest) in &mut self.by_subscription {
            self.weight -= interest.weight();
            if let Some(topics) = &mut interest.topics {
                if has_lost_any {
                    topics.retain(|id| image.topic_by_id(*id).is_some());
                }
                if !created.is_empty() {
                    topics.extend(subscription.select(created.iter().copied()));
                }
            } else {
                interest.topics = Some(subscription.resolve(image));
            }
            self.weight += interest.weight();
        }
    }
}
