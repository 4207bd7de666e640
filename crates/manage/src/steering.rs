//! Moving a group's cursors from outside: resets and skips.

use axum::http::StatusCode;
use axum::{Extension, Json};
use millrace_access::{Operation, Resource};
use millrace_coordinator::{GroupReport, TopicReport};
use millrace_metadata::Topic;
use millrace_wire::{Offset, PartitionId, PartitionIndex, Timestamp};

use crate::error::ApiError;
use crate::extract::{Body, NoParams, Params, Segments};
use crate::lag;
use crate::model::{Move, Moves, Reset, ResetTarget, Skip, Skipped};
use crate::routes::Session;

/// Move a group's cursors in a topic, or preview that
#[utoipa::path(post, path = "/api/v1/groups/{group}/reset", tag = "groups",
    params(("group" = String, Path)), request_body = Reset, responses((status = OK, body = Moves)))]
pub(crate) async fn reset_group(
    Extension(session): Extension<Session>,
    Segments(name): Segments<String>,
    _: Params<NoParams>,
    body: Body<Reset>,
) -> Result<Json<Moves>, ApiError> {
    session.reset_group(&name, body.json).await.map(Json)
}

/// Move a group past its next message in a partition, or preview that
///
/// The consumer that has the partition is evicted, and goes on after the message when it joins again.
#[utoipa::path(post, path = "/api/v1/groups/{group}/skip", tag = "groups",
    params(("group" = String, Path)), request_body = Skip, responses((status = OK, body = Skipped)))]
pub(crate) async fn skip_message(
    Extension(session): Extension<Session>,
    Segments(name): Segments<String>,
    _: Params<NoParams>,
    body: Body<Skip>,
) -> Result<Json<Skipped>, ApiError> {
    session.skip_message(&name, body.json).await.map(Json)
}

impl Session {
    pub async fn reset_group(&self, name: &str, reset: Reset) -> Result<Moves, ApiError> {
        let Self { broker, caller } = self;
        let report = broker.report_group(caller, name).await?;
        let topic = self.readable_topic(&reset.topic).await?;
        let indexes: Vec<_> = match reset.partition {
            Some(partition) => vec![index_in(&topic, partition)?],
            None => topic.placed().map(|(id, _)| id.index).collect(),
        };
        let wanted = self.offsets_of(&topic, indexes.clone(), reset.to).await?;
        let extents = broker.extents(caller, topic.id, indexes.clone()).await;
        let (place, mut cursors, mut moves) = (place_in(&report, &topic), Vec::new(), Vec::new());
        for ((index, wanted), extent) in indexes.into_iter().zip(wanted).zip(extents) {
            let extent = extent?;
            let cursor = wanted.min(extent.latest).max(extent.earliest);
            cursors.push((PartitionId { topic: topic.id, index }, cursor));
            moves.push(Move {
                topic: reset.topic.clone(),
                partition: index.0,
                previous: place.cursor(index).map(|offset| offset.0),
                cursor: cursor.0,
                lag: extent.latest - cursor,
            });
        }
        if reset.dry_run != Some(true) {
            broker.reset_group(caller, name, cursors, reset.force == Some(true)).await?;
        }
        Ok(Moves { partitions: moves })
    }

    pub async fn skip_message(&self, name: &str, skip: Skip) -> Result<Skipped, ApiError> {
        let Self { broker, caller } = self;
        broker.authorize(caller, Operation::Read, Resource::Topic(&skip.topic))?;
        let report = broker.report_group(caller, name).await?;
        let topic = self.readable_topic(&skip.topic).await?;
        let (index, place) = (index_in(&topic, skip.partition)?, place_in(&report, &topic));
        let extent = broker.extents(caller, topic.id, vec![index]).await.remove(0)?;
        let position = lag::position(&place, index, Some(&extent)).unwrap_or(extent.earliest);
        let conflict = |detail: String| ApiError::new(StatusCode::CONFLICT, detail);
        let message = self.next_message(&topic, (index, position), false).await?.map_err(|_| {
            conflict(format!("The group has no committed message to read in partition {index}."))
        })?;
        if let Some(offset) = skip.offset.filter(|offset| *offset != message.offset) {
            return Err(conflict(format!(
                "The group's next message is at offset {}, not {offset}. A reset moves it further.",
                message.offset
            )));
        }
        let (id, past) = (PartitionId { topic: topic.id, index }, Offset(message.offset + 1));
        if skip.dry_run != Some(true)
            && !broker.skip_message(caller, name, id, place.cursor(index), past).await?
        {
            return Err(conflict(
                "The group has moved on meanwhile. Nothing was skipped.".to_owned(),
            ));
        }
        Ok(Skipped { message, cursor: past.0 })
    }

    /// They may lie outside their partitions.
    async fn offsets_of(
        &self,
        topic: &Topic,
        indexes: Vec<PartitionIndex>,
        target: ResetTarget,
    ) -> Result<Vec<Offset>, ApiError> {
        let wanted = match target {
            ResetTarget::Time(time) => {
                let time = Timestamp(time.as_millisecond().max(0));
                let found = self.broker.offsets_at(&self.caller, topic.id, indexes, time).await;
                return Ok(found.into_iter().collect::<Result<_, _>>()?);
            }
            ResetTarget::Offset(..0) => {
                return Err(ApiError::bad_request("An offset cannot be negative."));
            }
            ResetTarget::Offset(offset) => Offset(offset),
            ResetTarget::Earliest => Offset(0),
            ResetTarget::Latest => Offset(i64::MAX),
        };
        Ok(vec![wanted; indexes.len()])
    }
}

fn index_in(topic: &Topic, partition: i32) -> Result<PartitionIndex, ApiError> {
    let index = PartitionIndex(partition);
    let known = topic.partition(index).map(|_| index);
    known.ok_or_else(|| ApiError::no_partition(StatusCode::NOT_FOUND, topic, index))
}

fn place_in(report: &GroupReport, topic: &Topic) -> TopicReport {
    let known = report.topics.iter().find(|place| place.id == topic.id).cloned();
    known.unwrap_or(TopicReport { id: topic.id, start: report.policy.start, cursors: Vec::new() })
}
