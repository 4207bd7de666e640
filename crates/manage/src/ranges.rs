//! Splitting, merging and converting, and what a description says of a range topic.

use axum::{Extension, Json};
use millrace_metadata::{self as metadata, Topic};
use millrace_range::{Cause, Reshape, inlet_name};
use millrace_wire::PartitionIndex;

use crate::error::ApiError;
use crate::extract::{Body, NoParams, Params, Segments, TopicName};
use crate::model::{
    Children, Conversion, Converted, HotKey, Merge, Overload, Payload, Producer, Routing, Split,
};
use crate::routes::Session;
use crate::time::calendar;

/// Split a partition of a range topic
///
/// It is sealed, and two new partitions take its keys. No data is copied.
#[utoipa::path(post, path = "/api/v1/topics/{topic}/partitions/{partition}/split", tag = "topics",
    params(("topic" = String, Path), ("partition" = i32, Path)),
    request_body = Split, responses((status = OK, body = Children)))]
pub(crate) async fn split_partition(
    Extension(session): Extension<Session>,
    Segments((name, partition)): Segments<(String, i32)>,
    _: Params<NoParams>,
    body: Body<Split>,
) -> Result<Json<Children>, ApiError> {
    session.split_partition(&name, partition, body.json).await.map(Json)
}

/// Merge two neighbouring partitions of a range topic
///
/// Both are sealed, and one new partition takes their keys. No data is copied.
#[utoipa::path(post, path = "/api/v1/topics/{topic}/partitions/{partition}/merge", tag = "topics",
    params(("topic" = String, Path), ("partition" = i32, Path)),
    request_body = Merge, responses((status = OK, body = Children)))]
pub(crate) async fn merge_partitions(
    Extension(session): Extension<Session>,
    Segments((name, partition)): Segments<(String, i32)>,
    _: Params<NoParams>,
    body: Body<Merge>,
) -> Result<Json<Children>, ApiError> {
    session.merge_partitions(&name, partition, body.json).await.map(Json)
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
    session.convert_topic(name, body.json).await.map(Json)
}

impl Session {
    pub async fn split_partition(
        &self,
        name: &str,
        partition: i32,
        split: Split,
    ) -> Result<Children, ApiError> {
        let at = split.at.as_deref().map(str::parse).transpose();
        let at = at.map_err(|error| ApiError::bad_request(format!("at: {error}")))?;
        self.reshape(name, Reshape::Split { partition: PartitionIndex(partition), at }).await
    }

    pub async fn merge_partitions(
        &self,
        name: &str,
        partition: i32,
        merge: Merge,
    ) -> Result<Children, ApiError> {
        self.reshape(name, Reshape::Merge(PartitionIndex(partition), PartitionIndex(merge.with)))
            .await
    }

    async fn reshape(&self, name: &str, how: Reshape) -> Result<Children, ApiError> {
        // Policies must see the tags of a topic that another node has only just created.
        self.topic(name).await?;
        let children = self.broker.reshape(&self.caller, name, how).await?;
        Ok(Children { partition_ids: children.into_iter().map(|child| child.0).collect() })
    }

    pub async fn convert_topic(
        &self,
        name: String,
        conversion: Conversion,
    ) -> Result<Converted, ApiError> {
        let Conversion { confirm, partition_count, lanes } = conversion;
        let (converted, inlet) = (confirm.unwrap_or(false), inlet_name(&name));
        self.topic(&name).await?;
        let conversion = metadata::Conversion { name, partition_count, lanes };
        let preview = self.broker.convert(&self.caller, conversion, converted).await?;
        let producers = preview.writers.into_iter().map(|writer| Producer {
            client_id: writer.client_id,
            host: writer.host.to_string(),
            last_write: calendar(writer.last_write),
        });
        Ok(Converted {
            converted,
            inlet,
            partition_ids: preview.children.into_iter().map(|child| child.0).collect(),
            producers: producers.collect(),
            silent_nodes: preview.silent_nodes.into_iter().map(|node| node.0).collect(),
        })
    }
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
