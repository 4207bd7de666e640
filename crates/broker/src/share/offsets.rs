//! A share group's progress at its coordinator: leaders post to it, and administrators read and reset it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::future::join_all;
use millrace_access::Operation;
use millrace_coordinator::share::{Account, Declined, Posting};
use millrace_coordinator::{Coordinator, GroupError};
use millrace_metadata::Image;
use millrace_wire::{LeaderEpoch, Offset, PartitionId, PartitionIndex, TopicId};

use crate::audit::Change;
use crate::features::GROUP_VERSION;
use crate::groups::AnswerRoom;
use crate::topics::{merge, sift};
use crate::{Broker, Caller, Fault, TopicKey};

/// What a partition takes in an answer.
const OFFSET_BYTES: usize = 128;

/// The partitions of a group to describe, by the name of their topic. `None` is all that it has read.
pub struct ShareQuery<'a> {
    pub group: &'a str,
    pub topics: Option<Vec<(&'a str, &'a [i32])>>,
}

#[derive(Debug)]
pub struct ShareTopic {
    pub name: Arc<str>,
    /// `None` if there is no such topic.
    pub id: Option<TopicId>,
    /// The caller may not describe it, and so hears nothing of it.
    pub is_denied: bool,
    /// With no offset where the group has not begun.
    pub partitions: Vec<(PartitionIndex, Option<ShareOffset>)>,
}

#[derive(Clone, Copy, Debug)]
pub struct ShareOffset {
    /// The group is done with every record below this.
    pub start: Offset,
    /// That of the last leader that the group read from.
    pub epoch: LeaderEpoch,
    /// The offsets that the group is not done with. `None` if the partition's leader did not answer.
    pub lag: Option<i64>,
    done_ahead: i64,
}

impl Broker {
    /// Stores what a partition's leader has sent to this node, which must be the group's coordinator.
    pub(crate) async fn take_postings(
        &self,
        group: &str,
        postings: Vec<Posting>,
    ) -> Result<Vec<Result<Option<Account>, Declined>>, GroupError> {
        self.ask_group(group, |coordinator, now| {
            // An account in a topic that this node has yet to hear of would be taken for a deleted one's.
            let image = self.image();
            let post = |posting: Posting| match image.topic_by_id(posting.partition.topic) {
                Some(_) => coordinator.post(now, group, posting),
                None => Err(Declined::Unavailable),
            };
            Ok(postings.into_iter().map(post).collect())
        })
        .await
    }

    pub async fn share_offsets(
        &self,
        caller: &Caller,
        queries: &[ShareQuery<'_>],
    ) -> Vec<Result<Vec<ShareTopic>, GroupError>> {
        let (image, mut room) = (self.image(), AnswerRoom::new(self));
        let describe = |coordinator: &mut Coordinator, _, query: &ShareQuery| {
            room.take(0)?;
            let mut topics = describe(coordinator, &image, query);
            self.screen_share_topics(caller, query, &mut topics);
            let count: usize = topics.iter().map(|topic| 1 + topic.partitions.len()).sum();
            room.take(count * OFFSET_BYTES).map(|()| topics)
        };
        let mut groups = self
            .ask_groups(caller, Operation::Describe, queries, |query| query.group, describe)
            .await;
        let mut wanted = BTreeMap::<_, BTreeSet<_>>::new();
        for (id, _) in begun(&mut groups) {
            wanted.entry(id.topic).or_default().insert(id.index);
        }
        let ends = wanted.into_iter().map(|(topic, indexes)| async move {
            let extents = self.extents(caller, topic, indexes.iter().copied().collect()).await;
            indexes.into_iter().map(move |index| PartitionId { topic, index }).zip(extents)
        });
        let ends: BTreeMap<_, Result<_, Fault>> =
            join_all(ends).await.into_iter().flatten().collect();
        for (id, offset) in begun(&mut groups) {
            let end = ends.get(&id).and_then(|extent| Some(extent.as_ref().ok()?.latest));
            offset.lag = end.map(|end| (end - offset.start - offset.done_ahead).max(0));
        }
        groups
    }

    fn screen_share_topics(
        &self,
        caller: &Caller,
        query: &ShareQuery,
        topics: &mut Vec<ShareTopic>,
    ) {
        if query.topics.is_none() {
            return topics.retain(|topic| self.shows_topic(caller, TopicKey::Name(&topic.name)));
        }
        for topic in topics {
            if self.authorize_in_group(caller, Operation::Describe, &topic.name).is_err() {
                (topic.id, topic.is_denied) = (None, true);
                topic.partitions.iter_mut().for_each(|(_, offset)| *offset = None);
            }
        }
    }

    /// Has an empty share group begin afresh in some partitions, and creates it if need be. A negative
    /// offset leaves the start to `share.auto.offset.reset`. It gives an outcome for each partition.
    pub async fn set_share_offsets(
        &self,
        caller: &Caller,
        group: &str,
        starts: &[(&str, PartitionIndex, Offset)],
    ) -> Result<Vec<Result<(), GroupError>>, GroupError> {
        self.authorize_group(caller, Operation::Read, group)?;
        if !GROUP_VERSION.is_finalized(&self.image()) {
            return Err(GroupError::NeedsUpgrade);
        }
        self.ask_group(group, |coordinator, now| {
            let (image, mut known) = (self.image(), Vec::new());
            let check = |&(name, index, start): &(&str, PartitionIndex, Offset)| {
                self.authorize_in_group(caller, Operation::Read, name)?;
                let topic = image.topic(name).filter(|topic| topic.partition(index).is_some());
                let topic = topic.ok_or(GroupError::UnknownPartition)?.id;
                known.push((PartitionId { topic, index }, (start >= Offset(0)).then_some(start)));
                Ok(())
            };
            let outcomes = starts.iter().map(check).collect();
            coordinator.set_share_starts(now, group, &known)?;
            self.record_change(caller, |_| {
                Change::of_group("ResetGroup", group, format!("{} partitions", known.len()))
            });
            Ok(outcomes)
        })
        .await
    }

    /// Has an empty share group forget some topics. A topic that it has not read counts as unknown.
    pub async fn delete_share_offsets(
        &self,
        caller: &Caller,
        group: &str,
        topics: &[&str],
    ) -> Result<Vec<Result<TopicId, GroupError>>, GroupError> {
        self.authorize_group(caller, Operation::Delete, group)?;
        self.ask_group(group, |coordinator, now| {
            let image = self.image();
            let (ids, refusals) = sift(topics.iter().map(|name| {
                let id = image.topic(name).map(|topic| topic.id).unwrap_or_default();
                self.authorize_in_group(caller, Operation::Read, name).map(|()| id)
            }));
            let had = coordinator.delete_share_starts(now, group, &ids)?;
            self.record_change(caller, |_| {
                Change::of_group("DeleteOffsets", group, topics.join(", "))
            });
            let outcome =
                |(id, had): (_, bool)| had.then_some(id).ok_or(GroupError::UnknownPartition);
            Ok(merge(refusals, ids.into_iter().zip(had).map(outcome).collect()))
        })
        .await
    }
}

fn describe(coordinator: &Coordinator, image: &Image, query: &ShareQuery) -> Vec<ShareTopic> {
    let offset = |topic: Option<TopicId>, index| {
        let account =
            topic.and_then(|topic| coordinator.account(query.group, PartitionId { topic, index }));
        let offset = account.map(|Account { stamp, progress, .. }| ShareOffset {
            start: progress.start,
            epoch: stamp.epoch,
            lag: None,
            done_ahead: progress.done_ahead(),
        });
        (index, offset)
    };
    let Some(topics) = &query.topics else {
        let accounted = coordinator.accounted(query.group);
        let topics = accounted.chunk_by(|a, b| a.topic == b.topic).filter_map(|partitions| {
            let topic = image.topic_by_id(partitions[0].topic)?;
            let partitions = partitions.iter().map(|id| offset(Some(id.topic), id.index)).collect();
            Some(ShareTopic {
                name: Arc::clone(&topic.name),
                id: Some(topic.id),
                is_denied: false,
                partitions,
            })
        });
        return topics.collect();
    };
    let topics = topics.iter().map(|&(name, indexes)| {
        let id = image.topic(name).map(|topic| topic.id);
        let partitions = indexes.iter().map(|index| offset(id, PartitionIndex(*index))).collect();
        ShareTopic { name: name.into(), id, is_denied: false, partitions }
    });
    topics.collect()
}

/// The partitions in which the groups have an offset.
fn begun(
    groups: &mut [Result<Vec<ShareTopic>, GroupError>],
) -> impl Iterator<Item = (PartitionId, &mut ShareOffset)> {
    groups.iter_mut().flatten().flatten().flat_map(|ShareTopic { id, partitions, .. }| {
        partitions.iter_mut().filter_map(|(index, offset)| {
            Some((PartitionId { topic: (*id)?, index: *index }, offset.as_mut()?))
        })
    })
}
