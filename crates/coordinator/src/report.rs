//! A group of any kind as the HTTP API shows it: who reads what, and how far they have got.

use std::collections::BTreeSet;
use std::ops::Bound;
use std::sync::Arc;

use millrace_metadata::Topic;
use millrace_wire::{Offset, PartitionId, PartitionIndex, Timestamp, TopicId};
use serde::{Deserialize, Serialize};

use crate::front::Subscribed;
use crate::group::Group;
use crate::history::MAX_REBALANCES;
use crate::{
    Coordinator, GroupError, GroupKind, GroupPolicy, GroupSummary, Profile, Rebalance, Start,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GroupReport {
    pub summary: GroupSummary,
    pub policy: GroupPolicy,
    pub consumers: Vec<ConsumerReport>,
    /// Those that it subscribes to or has cursors on, in order of name.
    pub topics: Vec<TopicReport>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ConsumerReport {
    /// Its instance id, or else its member id.
    pub name: Arc<str>,
    pub host: Arc<str>,
    pub partitions: Vec<PartitionId>,
}

/// A group's place in one topic.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TopicReport {
    pub id: TopicId,
    /// Where the partitions without a cursor would start.
    pub start: Start,
    /// In ascending order. A share group's are the first offsets that it is not done with.
    pub cursors: Vec<(PartitionIndex, Offset)>,
}

/// A group's line in a list.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GroupListing {
    pub summary: GroupSummary,
    pub consumers: usize,
    /// In the topic that was asked about.
    pub place: Option<TopicReport>,
    /// Whether a member subscribes to that topic.
    pub is_connected: bool,
}

/// What a group has been doing lately.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Activity {
    /// Newest first.
    pub rebalances: Vec<Rebalance>,
    /// Any before this time are forgotten.
    pub rebalances_since: Timestamp,
    pub movements: Vec<(PartitionId, Movement)>,
    /// How many offsets beyond its cursor a share group is done with.
    pub shares: Vec<(PartitionId, i64)>,
}

/// Of one cursor.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Movement {
    pub moved_at: Timestamp,
    pub offsets_per_second: Option<f64>,
}

impl TopicReport {
    pub fn cursor(&self, index: PartitionIndex) -> Option<Offset> {
        let found = self.cursors.binary_search_by_key(&index, |(index, _)| *index);
        found.ok().map(|at| self.cursors[at].1)
    }
}

impl ConsumerReport {
    pub(crate) fn new(id: &Arc<str>, profile: &Profile, partitions: Vec<PartitionId>) -> Self {
        let name = Arc::clone(profile.instance_id.as_ref().unwrap_or(id));
        Self { name, host: profile.client_host.trim_start_matches('/').into(), partitions }
    }
}

impl Coordinator {
    pub fn report(&self, id: &str) -> Result<GroupReport, GroupError> {
        let group = self.groups.get(id).ok_or(GroupError::GroupNotFound)?;
        let mut names = group.subscriptions();
        names.extend(group.cursors.iter().map(|(partition, _)| &*partition.topic));
        let accounted = self.accounted(id).into_iter();
        names.extend(accounted.filter_map(|it| Some(&*self.image.topic_by_id(it.topic)?.name)));
        let topics = names.into_iter().filter_map(|name| self.image.topic(name));
        Ok(GroupReport {
            summary: group.summary(),
            policy: group.policy(),
            consumers: group.front.consumers(&self.image),
            topics: topics.filter(|it| !it.is_inlet()).map(|topic| group.place_in(topic)).collect(),
        })
    }

    pub fn activity(&self, id: &str) -> Result<Activity, GroupError> {
        let group = self.groups.get(id).ok_or(GroupError::GroupNotFound)?;
        let movements = group.cursors.paced().map(|(partition, cursor, pace)| {
            let offsets_per_second = pace.rate(cursor.offset, cursor.committed_at);
            let id = PartitionId { topic: cursor.topic_id, index: partition.index };
            (id, Movement { moved_at: pace.moved_at, offsets_per_second })
        });
        let rebalances = group.history.newest_first();
        let oldest = rebalances.get(MAX_REBALANCES - 1);
        Ok(Activity {
            rebalances_since: oldest.map_or(self.loaded_at, |it| it.at),
            rebalances,
            movements: movements.collect(),
            shares: self.done_ahead(id),
        })
    }

    /// How many offsets beyond each cursor a share group is done with, in order of partition.
    pub fn done_ahead(&self, id: &str) -> Vec<(PartitionId, i64)> {
        let shares = self.accounted(id).into_iter().filter_map(|partition| {
            let progress = &self.account(id, partition)?.progress;
            Some((partition, progress.done_ahead()))
        });
        shares.collect()
    }

    /// The groups from the name `first` on, in order. With a topic, those that read it.
    pub fn listings<'a>(
        &'a self,
        first: &str,
        topic: Option<&'a Topic>,
    ) -> impl Iterator<Item = GroupListing> + use<'a> {
        let groups = self.groups.range::<str, _>((Bound::Included(first), Bound::Unbounded));
        groups.filter_map(move |(_, group)| {
            let place = topic.map(|topic| group.place_in(topic));
            let is_connected = topic.is_some_and(|it| group.subscriptions().contains(&*it.name));
            let reads = |place: &TopicReport| is_connected || !place.cursors.is_empty();
            let (summary, consumers) = (group.summary(), group.front.len());
            let is_wanted = place.as_ref().is_none_or(reads);
            is_wanted.then_some(GroupListing { summary, consumers, place, is_connected })
        })
    }
}

impl Group {
    fn subscriptions(&self) -> BTreeSet<&str> {
        match self.front.subscribed() {
            Subscribed::Topics(names) => names,
            Subscribed::Unknown => BTreeSet::new(),
        }
    }

    fn place_in(&self, topic: &Topic) -> TopicReport {
        if self.front.kind() == GroupKind::Share {
            let cursors = self.ledger.starts_in(topic.id);
            return TopicReport { id: topic.id, start: Start::Latest, cursors };
        }
        let cursors = self.cursors.of(topic).collect();
        TopicReport { id: topic.id, start: self.start_in(topic), cursors }
    }
}
