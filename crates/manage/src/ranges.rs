//! Splitting, merging and converting, and what a description says of a range topic.

use axum::extract::Path;
use axum::extract::rejection::PathRejection;
use axum::{Extension, Json};
use millrace_metadata::{self as metadata, Topic};
use millrace_range::{Cause, Reshape, inlet_name};
use millrace_wire::PartitionIndex;

use crate::error::ApiError;
use crate::extract::{Body, NoParams, Params, TopicName};
use crate::model::{
    Children, Conversion, Converted, HotKey, Merge, Overload, Payload, Producer, Routing, Split,
};
use crate::routes::Session;

type PartitionPath = Result<Path<(String, i32)>, PathRejection>;

/// Split a partition of a range topic
///
/// It is sealed, and two new partitions take its keys. No data is copied.
#[utoipa::path(post, path = "/api/v1/topics/{topic}/partitions/{partition}/split", tag = "topics",
    params(("topic" = String, Path), ("partition" = i32, Path)),
    request_body = Split, responses((status = OK, body = Children)))]
pub(crate) async fn split_partition(
    Extension(session): Extension<Session>,
    path: PartitionPath,
    _: Params<NoParams>,
    body: Body<Split>,
) -> Result<Json<Children>, ApiError> {
    let at = body.json.at.as_deref().map(str::parse).transpose();
    let at = at.map_err(|error| ApiError::bad_request(format!("at: {error}")))?;
    reshape(&session, path, |partition| Reshape::Split { partition, at }).await
}

/// Merge two neighbouring partitions of a range topic
///
/// Both are sealed, and one new partition takes their keys. No data is copied.
#[utoipa::path(post, path = "/api/v1/topics/{topic}/partitions/{partition}/merge", tag = "topics",
    params(("topic" = String, Path), ("partition" = i32, Path)),
    request_body = Merge, responses((status = OK, body = Children)))]
pub(crate) async fn merge_partitions(
    Extension(session): Extension<Session>,
    path: PartitionPath,
    _: Params<NoParams>,
    body: Body<Merge>,
) -> Result<Json<Children>, ApiError> {
    let other = PartitionIndex(body.json.with);
    reshape(&session, path, |partition| Reshape::Merge(partition, other)).await
}

async fn reshape(
    Session { broker, caller }: &Session,
    path: PartitionPath,
    how: impl FnOnce(PartitionIndex) -> Reshape,
) -> Result<Json<Children>, ApiError> {
    let Path((name, partition)) = path.map_err(|it| ApiError::bad_request(it.body_text()))?;
    let children = broker.reshape(caller, &name, how(PartitionIndex(partition))).await?;
    Ok(Json(Children { partition_ids: children.into_iter().map(|child| child.0).collect() }))
}

/// Make an ordinary topic a range topic, or preview that
///
/// Its messages and groups stay. Kafka producers are refused until they write to its inlet.
#[utoipa::path(post, path = "/api/v1/topics/{topic}/convert", tag = "topics",
    params(("topic" = String, Path)),
    request_body = Conversion, responses((status = OK, body = Converted)))]
pub(crate) async fn convert_topic(
    Extension(session): Extension<Session>,
    TopicName(name): TopicName,
    _: Params<NoParams>,
    body: Body<Conversion>,
) -> Result<Json<Converted>, ApiError> {
    let Conversion { confirm, partition_count, lanes } = body.json;
    let (converted, inlet) = (confirm.unwrap_or(false), inlet_name(&name));
    session.topic(&name).await?;
    let conversion = metadata::Conversion { name, partition_count, lanes };
    let preview = session.broker.convert(&session.caller, conversion, converted).await?;
    let producers = preview.writers.into_iter().map(|writer| Producer {
        client_id: writer.client_id,
        host: writer.host.to_string(),
        last_write: jiff::Timestamp::from_millisecond(writer.last_write.0).unwrap_or_default(),
    });
    Ok(Json(Converted {
        converted,
        inlet,
        partition_ids: preview.children.into_iter().map(|child| child.0).collect(),
        producers: producers.collect(),
        silent_nodes: preview.silent_nodes.into_iter().map(|node| node.0).collect(),
    }))
}

/// `None` unless `topic` is a range topic.
pub(crate) async fn routing(
    Session { broker, caller }: &Session,
    topic: &Topic,
) -> Option<Routing> {
    let routing = broker.routing(caller, topic).await?;
    let overloads = routing.overloads.into_iter().map(|overload| Overload {
        partition: overload.partition.0,
        bytes_per_second: overload.bytes_per_second,
        hot_key: match overload.cause {
            Cause::HotKey { hash, key, percent } => Some(HotKey {
                key: key.as_deref().map(Payload::from),
                hash: hash.to_string(),
                percent,
            }),
            Cause::MaxPartitions => None,
        },
    });
    Some(Routing {
        inlet: inlet_name(&topic.name),
        lag: routing.lag,
        error: routing.fault,
        overloads: overloads.collect(),
    })
}
