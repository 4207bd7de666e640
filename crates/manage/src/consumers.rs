//! A group's HTTP consumers: joining, heartbeats, cursors and leaving.

use axum::http::StatusCode;
use axum::{Extension, Json};
use millrace_coordinator::{Consumer, TopicPartition};
use millrace_wire::{Offset, PartitionId, PartitionIndex};

use crate::error::ApiError;
use crate::extract::{Body, NoParams, Params, Segments};
use crate::model::{
    ConsumerSession, Cursor, CursorUpdate, Cursors, Heartbeat, LeaveQuery, NewConsumer,
};
use crate::routes::Session;

/// Join a group, which is created if need be
#[utoipa::path(post, path = "/api/v1/groups/{group}/consumers", tag = "consumers",
    params(("group" = String, Path)), request_body = NewConsumer, responses((status = CREATED, body = ConsumerSession)))]
pub(crate) async fn add_consumer(
    Extension(session): Extension<Session>,
    Segments(group): Segments<String>,
    _: Params<NoParams>,
    body: Body<NewConsumer>,
) -> Result<(StatusCode, Json<ConsumerSession>), ApiError> {
    let (Session { broker, caller }, NewConsumer { name, mut topics }) = (&session, body.json);
    if topics.is_empty() {
        return Err(ApiError::bad_request("A consumer needs at least one topic."));
    }
    if millrace_broker::is_sink_group(&group) {
        let why = "The group is a connector's, which would miss what another consumer reads.";
        return Err(ApiError::new(StatusCode::FORBIDDEN, why));
    }
    topics.sort_unstable();
    topics.dedup();
    for topic in &topics {
        session.readable_topic(topic).await?;
    }
    let id = format!("{:032x}", rand::random::<u128>());
    let consumer = Consumer { name: name.into(), session: id.as_str().into() };
    let policy = broker.add_consumer(caller, &group, consumer, topics).await?;
    let timeout_seconds = policy.timeout_ms.unsigned_abs() / 1000;
    Ok((StatusCode::CREATED, Json(ConsumerSession { session: id, timeout_seconds })))
}

/// Stay in a group, and learn what to read
///
/// A partition that is no longer listed moves on once a heartbeat no longer holds it.
#[utoipa::path(post, path = "/api/v1/groups/{group}/consumers/{name}/heartbeat", tag = "consumers",
    params(("group" = String, Path), ("name" = String, Path)), request_body = Heartbeat,
    responses((status = OK, body = Cursors)))]
pub(crate) async fn send_heartbeat(
    Extension(Session { broker, caller }): Extension<Session>,
    Segments((group, name)): Segments<(String, String)>,
    _: Params<NoParams>,
    body: Body<Heartbeat>,
) -> Result<Json<Cursors>, ApiError> {
    let consumer = Consumer { name: name.into(), session: body.json.session.into() };
    let holding = (body.json.holding.into_iter())
        .map(|it| TopicPartition { topic: it.topic.into(), index: PartitionIndex(it.partition) });
    let assigned = broker.keep_consumer(&caller, &group, consumer, holding.collect()).await?;
    let partitions = assigned.into_iter().map(|(partition, offset)| Cursor {
        topic: partition.topic.to_string(),
        partition: partition.index.0,
        cursor: offset.0,
    });
    Ok(Json(Cursors { partitions: partitions.collect() }))
}

/// Move the cursors of partitions that a consumer owns
#[utoipa::path(put, path = "/api/v1/groups/{group}/cursors", tag = "consumers",
    params(("group" = String, Path)), request_body = CursorUpdate, responses((status = NO_CONTENT)))]
pub(crate) async fn put_cursors(
    Extension(session): Extension<Session>,
    Segments(group): Segments<String>,
    _: Params<NoParams>,
    body: Body<CursorUpdate>,
) -> Result<StatusCode, ApiError> {
    let consumer = Consumer { name: body.json.consumer.into(), session: body.json.session.into() };
    let mut cursors = Vec::new();
    for Cursor { topic, partition, cursor } in body.json.cursors {
        let (topic, index) = (session.topic(&topic).await?, PartitionIndex(partition));
        if cursor < 0 {
            return Err(ApiError::bad_request("A cursor cannot be negative."));
        } else if topic.partition(index).is_none() {
            // The coordinator may have heard of a new partition first.
            session.broker.catch_up().await;
            if session.topic(&topic.name).await?.partition(index).is_none() {
                return Err(ApiError::no_partition(StatusCode::CONFLICT, &topic, index));
            }
        }
        cursors.push((PartitionId { topic: topic.id, index }, Offset(cursor)));
    }
    session.broker.move_cursors(&session.caller, &group, consumer, cursors).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Leave a group, which frees the consumer's partitions at once
#[utoipa::path(delete, path = "/api/v1/groups/{group}/consumers/{name}", tag = "consumers",
    params(("group" = String, Path), ("name" = String, Path), LeaveQuery), responses((status = NO_CONTENT)))]
pub(crate) async fn remove_consumer(
    Extension(Session { broker, caller }): Extension<Session>,
    Segments((group, name)): Segments<(String, String)>,
    Params(query): Params<LeaveQuery>,
) -> Result<StatusCode, ApiError> {
    broker.remove_consumer(&caller, &group, name, query.session).await?;
    Ok(StatusCode::NO_CONTENT)
}
