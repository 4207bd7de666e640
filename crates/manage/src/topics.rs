//! `/topics` and `/topics/T`.

use std::num::NonZeroUsize;

use axum::{Extension, Json};
use millrace_broker::TopicKey;
use millrace_metadata as metadata;
use millrace_wire::{NodeId, PartitionId};

use crate::error::ApiError;
use crate::extract::{NoParams, Params, TopicName};
use crate::model::{PageQuery, Partition, PartitionState, Topic, TopicPage, TopicSummary};
use crate::routes::Session;

const DEFAULT_PAGE: usize = 1000;

/// List the topics
#[utoipa::path(get, path = "/api/v1/topics", tag = "topics", params(PageQuery), responses((status = OK, body = TopicPage)))]
pub(crate) async fn list_topics(
    Extension(session): Extension<Session>,
    Params(query): Params<PageQuery>,
) -> Result<Json<TopicPage>, ApiError> {
    if query.tag.is_some() {
        return Err(ApiError::no_tags());
    }
    let image = session.broker.image();
    // A token is the name that its page starts at, so pages stay in step while topics come and go.
    let mut rest =
        image.topics_from(query.page_token.as_deref().unwrap_or_default()).map(|topic| {
            TopicSummary {
                name: topic.name.to_string(),
                partition_count: topic.partitions.len(),
                replication_factor: topic.replication_factor(),
                internal: topic.is_internal(),
            }
        });
    let topics = rest.by_ref().take(query.limit.map_or(DEFAULT_PAGE, NonZeroUsize::get)).collect();
    Ok(Json(TopicPage { topics, next_page_token: rest.next().map(|topic| topic.name) }))
}

/// Describe a topic
#[utoipa::path(get, path = "/api/v1/topics/{topic}", tag = "topics",
    params(("topic" = String, Path)), responses((status = OK, body = Topic)))]
pub(crate) async fn describe_topic(
    Extension(session): Extension<Session>,
    TopicName(name): TopicName,
    _: Params<NoParams>,
) -> Result<Json<Topic>, ApiError> {
    Ok(describe(&session, &*session.topic(&name)?))
}

fn describe(Session { broker, caller }: &Session, topic: &metadata::Topic) -> Json<Topic> {
    let ids = |nodes: &[NodeId]| nodes.iter().map(|node| node.0).collect();
    let partition = |(id, placement): (PartitionId, &metadata::Partition)| {
        let offsets = broker.offsets(caller, TopicKey::Id(id.topic), id.index);
        let known = offsets.as_ref().ok();
        Partition {
            id: id.index.0,
            leader: placement.leader.map(|leader| leader.0),
            replicas: ids(&placement.replicas),
            isr: ids(&placement.isr),
            earliest_offset: known.map(|offsets| offsets.earliest.0),
            latest_offset: known.map(|offsets| offsets.latest.0),
            bytes: known.map(|offsets| offsets.bytes),
            error: match &offsets {
                Ok(offsets) => offsets.damage.as_ref().map(ToString::to_string),
                Err(error) => Some(error.to_string()),
            },
            state: PartitionState::Open,
            parents: Vec::new(),
            range: (),
        }
    };
    let config = broker.settings().describe_topic(&topic.overrides).into_iter();
    Json(Topic {
        name: topic.name.to_string(),
        config: config.map(|key| (key.name.to_owned(), key.value.unwrap_or_default())).collect(),
        overrides: topic.overrides.keys().cloned().collect(),
        tags: Default::default(),
        partition_replicas: topic.partitions.iter().map(|partition| partition.replicas.len()).sum(),
        partitions: topic.partitions_with_ids().map(partition).collect(),
    })
}
