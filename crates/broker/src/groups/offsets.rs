//! Committing, fetching and deleting a group's offsets. Topics are looked up here, since a
//! coordinator knows nothing of them but the names and ids that it is given.

use std::sync::Arc;

use millrace_access::Operation;
use millrace_coordinator::{
    Claim, Commit, Coordinator, Cursor, GroupError, NewCursor, TopicPartition,
};
use millrace_metadata::{Topic, TopicRef};
use millrace_wire::{LeaderEpoch, Offset, PartitionIndex, TopicId};

use super::AnswerRoom;
use super::topics::Topics;
use crate::audit::Change;
use crate::topics::{merge, sift};
use crate::{Broker, Caller};

/// What a fetched offset weighs on its way to the client, apart from its metadata.
const FETCHED_BYTES: usize = 192;

/// One partition of a commit.
#[derive(Clone, Copy, Debug)]
pub struct OffsetToCommit<'a> {
    pub topic: &'a TopicRef,
    pub index: PartitionIndex,
    pub offset: Offset,
    pub leader_epoch: LeaderEpoch,
    pub metadata: &'a str,
}

/// Which offsets of a group to fetch.
#[derive(Clone, Debug)]
pub struct OffsetQuery<'a> {
    pub group: &'a str,
    pub claim: Claim<'a>,
    /// `None` asks for all that are committed.
    pub topics: Option<Vec<(TopicRef, &'a [i32])>>,
    /// Refuses the offsets that an open transaction may move.
    pub stable: bool,
}

/// A group's offsets on one topic.
#[derive(Clone, Debug)]
pub struct FetchedTopic {
    /// Empty if the topic was asked for by an id that is unknown.
    pub name: Arc<str>,
    /// Nil if it was asked for by a name that is unknown.
    pub id: TopicId,
    pub partitions: Vec<FetchedOffset>,
}

/// A partition, and its cursor if one is committed.
pub type FetchedOffset = (PartitionIndex, Result<Option<Cursor>, GroupError>);

impl Broker {
    /// Commits offsets, and gives an outcome for each.
    pub async fn commit_offsets(
        &self,
        caller: &Caller,
        commit: Commit<'_>,
        offsets: &[OffsetToCommit<'_>],
    ) -> Vec<Result<(), GroupError>> {
        if let Err(denial) = self.authorize_group(caller, Operation::Read, commit.group) {
            return vec![Err(denial); offsets.len()];
        }
        // Topics are looked up after the wait for a load, lest an offset on a topic deleted meanwhile
        // overwrite one on its successor.
        let shard = self.shard_of(commit.group).await;
        let (cursors, found) = new_cursors(&self.topics_for(caller, Operation::Read), offsets);
        if cursors.is_empty() {
            return found;
        }
        let committed = async {
            let held =
                shard?.ask(self, |coordinator, now| coordinator.commit(now, commit, &cursors))?;
            held.release(self, self.commit_deadline()).await?
        };
        merge(found, committed.await.unwrap_or_else(|error| vec![Err(error); cursors.len()]))
    }

    /// Fetches the offsets of several groups. Where a group reads a range topic, a partition without
    /// a cursor gets one first: left to `auto.offset.reset`, a consumer could skip a child's first messages.
    pub async fn fetch_offsets(
        &self,
        caller: &Caller,
        queries: &[OffsetQuery<'_>],
    ) -> Vec<Result<Vec<FetchedTopic>, GroupError>> {
        let mut answers = self.fetch_committed(caller, queries).await;
        for (query, answer) in queries.iter().zip(&mut answers) {
            let Ok(topics) = answer else { continue };
            match self.start_range_topics(caller, query.group, topics).await {
                Ok(false) => {}
                Ok(true) => {
                    *answer =
                        self.fetch_committed(caller, std::slice::from_ref(query)).await.remove(0)
                }
                Err(error) => *answer = Err(error),
            }
            let Ok(topics) = answer else { continue };
            let image = self.image();
            for FetchedTopic { id, partitions, .. } in topics {
                if let Some(topic) = image.topic_by_id(*id).filter(|it| it.lineage().is_some()) {
                    Box::pin(self.pass_deleted(caller, query.group, topic, partitions)).await;
                }
            }
        }
        answers
    }

    /// Raises the fetched cursors that lie before their partition's start, if the group reads the topic.
    /// `auto.offset.reset=latest` would skip what is left, and so never commit the end that opens a gate.
    async fn pass_deleted(
        &self,
        caller: &Caller,
        group: &str,
        topic: &Topic,
        fetched: &mut [FetchedOffset],
    ) {
        let start = self.ask_group(group, |it, _| Ok(it.start_in(group, topic))).await;
        let (Ok(Some(_)), Some(lineage)) = (start, topic.lineage()) else { return };
        let (mut indexes, mut cursors) = (Vec::new(), Vec::new());
        for (index, outcome) in fetched {
            if let Ok(Some(cursor)) = outcome
                && !lineage.is_finished(*index, Some(cursor.offset))
            {
                indexes.push(*index);
                cursors.push(cursor);
            }
        }
        let extents = self.extents(caller, topic.id, indexes).await;
        for (cursor, extent) in cursors.into_iter().zip(extents) {
            if let Ok(extent) = extent
                && cursor.offset < extent.earliest
            {
                (cursor.offset, cursor.leader_epoch) = (extent.earliest, LeaderEpoch(-1));
            }
        }
    }

    /// Returns whether there may be new cursors.
    async fn start_range_topics(
        &self,
        caller: &Caller,
        group: &str,
        fetched: &[FetchedTopic],
    ) -> Result<bool, GroupError> {
        let (image, mut has_started) = (self.image(), false);
        for FetchedTopic { name, id, partitions } in fetched {
            let Some(topic) = image.topic_by_id(*id).filter(|it| it.lineage().is_some()) else {
                continue;
            };
            let bare = partitions.iter().filter(|(_, cursor)| matches!(cursor, Ok(None)));
            let mut wanted: Vec<_> =
                bare.map(|(index, _)| *index).filter(|it| topic.partition(*it).is_some()).collect();
            wanted.sort_unstable();
            wanted.dedup();
            if !wanted.is_empty() {
                has_started |= Box::pin(self.start_cursors(caller, group, name, wanted)).await?;
            }
        }
        Ok(has_started)
    }

    async fn fetch_committed(
        &self,
        caller: &Caller,
        queries: &[OffsetQuery<'_>],
    ) -> Vec<Result<Vec<FetchedTopic>, GroupError>> {
        let mut room = AnswerRoom::new(self);
        self.ask_groups(
            caller,
            Operation::Describe,
            queries,
            |query| query.group,
            |coordinator, _, query| {
                coordinator.admit_fetch(query.group, query.claim)?;
                let mut fetch = Fetch {
                    coordinator,
                    topics: &self.topics_for(caller, Operation::Describe),
                    group: query.group,
                    stable: query.stable,
                    room: &mut room,
                };
                match &query.topics {
                    Some(topics) => {
                        topics.iter().map(|(topic, indexes)| fetch.topic(topic, indexes)).collect()
                    }
                    None => fetch.all(),
                }
            },
        )
        .await
    }

    /// Deletes a group's offsets on topics that it is not subscribed to, and gives an outcome for each.
    pub async fn delete_offsets(
        &self,
        caller: &Caller,
        group: &str,
        partitions: &[(&TopicRef, PartitionIndex)],
    ) -> Result<Vec<Result<(), GroupError>>, GroupError> {
        self.authorize_group(caller, Operation::Delete, group)?;
        self.ask_group(group, |coordinator, now| {
            let topics = self.topics_for(caller, Operation::Read);
            let located =
                partitions.iter().map(|(topic, index)| Ok(topics.locate(topic, *index)?.0));
            let (partitions, found) = sift(located);
            let outcomes = coordinator.delete_cursors(now, group, &partitions)?;
            self.record_change(caller, |_| {
                let deleted = partitions.iter().zip(&outcomes).filter(|(_, it)| it.is_ok());
                let deleted = deleted.map(|(it, _)| format!("{}-{}", it.topic, it.index));
                Change::of_group("DeleteOffsets", group, Vec::from_iter(deleted).join(", "))
            });
            Ok(merge(found, outcomes))
        })
        .await
    }
}

struct Fetch<'a> {
    coordinator: &'a Coordinator,
    topics: &'a Topics<'a>,
    group: &'a str,
    stable: bool,
    room: &'a mut AnswerRoom,
}

impl Fetch<'_> {
    fn topic(&mut self, which: &TopicRef, indexes: &[i32]) -> Result<FetchedTopic, GroupError> {
        let topic = self.topics.find(which);
        let (name, id) = match (topic, which) {
            (Ok(topic), _) => (Arc::clone(&topic.name), topic.id),
            (Err(_), TopicRef::Name(name)) => (name.as_str().into(), TopicId::default()),
            (Err(_), TopicRef::Id(id)) => (Arc::default(), *id),
        };
        let partitions = indexes.iter().copied().map(PartitionIndex).map(|index| {
            let partition = TopicPartition { topic: Arc::clone(&name), index };
            let cursor = self.coordinator.cursor(self.group, &partition, id);
            let cursor = self.copy(&partition, id, cursor)?;
            match topic {
                Ok(_) | Err(GroupError::UnknownPartition) => Ok((index, cursor)),
                Err(error) => Ok((index, Err(error))),
            }
        });
        let partitions = partitions.collect::<Result<_, GroupError>>()?;
        Ok(FetchedTopic { name, id, partitions })
    }

    fn all(&mut self) -> Result<Vec<FetchedTopic>, GroupError> {
        let (known, mut topics) = (self.topics, Vec::<FetchedTopic>::new());
        for (partition, cursor) in self.coordinator.cursors(self.group, |id| known.shows(id)) {
            let fetched = (partition.index, self.copy(partition, cursor.topic_id, Some(cursor))?);
            match topics.last_mut() {
                Some(topic) if topic.id == cursor.topic_id => topic.partitions.push(fetched),
                _ => topics.push(FetchedTopic {
                    name: Arc::clone(&partition.topic),
                    id: cursor.topic_id,
                    partitions: vec![fetched],
                }),
            }
        }
        Ok(topics)
    }

    /// The outer error is the whole group's, and the inner one the partition's.
    fn copy(
        &mut self,
        partition: &TopicPartition,
        topic_id: TopicId,
        cursor: Option<&Cursor>,
    ) -> Result<Result<Option<Cursor>, GroupError>, GroupError> {
        self.room.take(FETCHED_BYTES + cursor.map_or(0, |cursor| cursor.metadata.len()))?;
        let is_unstable =
            self.stable && self.coordinator.is_pending(self.group, partition, topic_id);
        Ok(if is_unstable { Err(GroupError::Unstable) } else { Ok(cursor.cloned()) })
    }
}

/// The offsets whose partitions exist, and every offset's outcome so far.
pub(super) fn new_cursors<'a>(
    topics: &Topics<'_>,
    offsets: &[OffsetToCommit<'a>],
) -> (Vec<NewCursor<'a>>, Vec<Result<(), GroupError>>) {
    sift(offsets.iter().map(|&OffsetToCommit { topic, index, offset, leader_epoch, metadata }| {
        let (partition, topic_id) = topics.locate(topic, index)?;
        Ok(NewCursor { partition, topic_id, offset, leader_epoch, metadata })
    }))
}
