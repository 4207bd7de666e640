//! `/topics` and `/topics/T`.

use std::num::NonZeroUsize;
use std::sync::Arc;

use axum::http::StatusCode;
use axum::{Extension, Json};
use millrace_broker::{Extent, Fault, TopicResult};
use millrace_metadata::{self as metadata, ConfigChange, ConfigEdit, Growth, TopicRef};
use millrace_settings::topic_key_type;
use millrace_wire::{NodeId, PartitionId};

use crate::error::ApiError;
use crate::extract::{Body, NoParams, Params, TopicName};
use crate::model::{
    ConfigValue, KeyRange, NewTopic, PageQuery, Partition, PartitionState, Topic, TopicChange,
    TopicPage, TopicSummary,
};
use crate::ranges;
use crate::routes::Session;

pub(crate) const DEFAULT_PAGE: usize = 1000;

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

/// Create a topic
#[utoipa::path(post, path = "/api/v1/topics", tag = "topics",
    request_body = NewTopic, responses((status = CREATED, body = Topic)))]
pub(crate) async fn create_topic(
    Extension(session): Extension<Session>,
    _: Params<NoParams>,
    body: Body<NewTopic>,
) -> Result<(StatusCode, Json<Topic>), ApiError> {
    let NewTopic { name, partition_count, replication_factor, config, tags } = body.json;
    if !tags.is_empty() {
        return Err(ApiError::no_tags());
    }
    let overrides = config.into_iter().map(|(key, value)| (key, value.to_string())).collect();
    let new = metadata::NewTopic {
        name,
        partition_count,
        replication_factor,
        overrides,
        assignments: Vec::new(),
    };
    let topic = only(session.broker.create_topics(&session.caller, vec![new], false).await)?;
    Ok((StatusCode::CREATED, describe(&session, &topic).await))
}

/// Describe a topic
#[utoipa::path(get, path = "/api/v1/topics/{topic}", tag = "topics",
    params(("topic" = String, Path)), responses((status = OK, body = Topic)))]
pub(crate) async fn describe_topic(
    Extension(session): Extension<Session>,
    TopicName(name): TopicName,
    _: Params<NoParams>,
) -> Result<Json<Topic>, ApiError> {
    let topic = session.topic(&name).await?;
    Ok(describe(&session, &topic).await)
}

/// Add partitions or change settings
///
/// The whole change is checked before any of it is made.
#[utoipa::path(patch, path = "/api/v1/topics/{topic}", tag = "topics",
    params(("topic" = String, Path)), request_body = TopicChange, responses((status = OK, body = Topic)))]
pub(crate) async fn change_topic(
    Extension(session): Extension<Session>,
    TopicName(name): TopicName,
    _: Params<NoParams>,
    body: Body<TopicChange>,
) -> Result<Json<Topic>, ApiError> {
    let Session { broker, caller } = &session;
    let TopicChange { partition_count, replication_factor, config, tags } = body.json;
    let mut topic = session.topic(&name).await?;
    if !tags.is_empty() {
        return Err(ApiError::no_tags());
    }
    if replication_factor
        .is_some_and(|wanted| usize::try_from(wanted) != Ok(topic.replication_factor()))
    {
        return Err(ApiError::bad_request(
            "This version of Millrace cannot change a topic's replication_factor.",
        ));
    }
    // Kafka's API resets an unknown key without a word, which would hide a misspelling.
    if let Some((key, _)) =
        config.iter().find(|(key, value)| value.is_none() && topic_key_type(key).is_none())
    {
        return Err(ApiError::bad_request(format!("There is no topic setting {key} to reset.")));
    }

    let growth = partition_count
        .filter(|wanted| usize::try_from(*wanted) != Ok(topic.partitions.len()))
        .map(|partition_count| Growth { name: name.clone(), partition_count, assignments: None });
    if let Some(growth) = &growth {
        only(broker.grow_topics(caller, vec![growth.clone()], true).await)?;
    }
    if !config.is_empty() {
        let edit = |(key, value): (_, Option<_>)| {
            (
                key,
                value.map_or(ConfigEdit::Unset, |value: ConfigValue| {
                    ConfigEdit::Set(value.to_string())
                }),
            )
        };
        let change = ConfigChange::Edit(config.into_iter().map(edit).collect());
        topic = only(broker.configure_topics(caller, vec![(name, change)], false).await)?;
    }
    if let Some(growth) = growth {
        topic = only(broker.grow_topics(caller, vec![growth], false).await)?;
    }
    Ok(describe(&session, &topic).await)
}

/// Delete a topic and its messages
#[utoipa::path(delete, path = "/api/v1/topics/{topic}", tag = "topics",
    params(("topic" = String, Path)), responses((status = NO_CONTENT)))]
pub(crate) async fn delete_topic(
    Extension(session): Extension<Session>,
    TopicName(name): TopicName,
    _: Params<NoParams>,
) -> Result<StatusCode, ApiError> {
    only(session.broker.delete_topics(&session.caller, vec![TopicRef::Name(name)]).await)?;
    Ok(StatusCode::NO_CONTENT)
}

/// The result of an operation that was given one topic.
fn only(mut results: Vec<TopicResult>) -> Result<Arc<metadata::Topic>, ApiError> {
    Ok(results.pop().expect("an operation answers for each topic")?)
}

async fn describe(session: &Session, topic: &metadata::Topic) -> Json<Topic> {
    let Session { broker, caller } = session;
    // What the controller answers with has no lineage.
    let image = broker.image();
    let topic = image.topic_by_id(topic.id).map_or(topic, |known| known);
    let lineage = topic.lineage();
    // First, so that a lag of zero means that the offsets below count every message.
    let routing = ranges::routing(session, topic).await;
    let ids = |nodes: &[NodeId]| nodes.iter().map(|node| node.0).collect();
    let indexes: Vec<_> = topic.partitions_with_ids().map(|(id, _)| id.index).collect();
    let extents = broker.extents(caller, topic.id, indexes).await;
    let partition = |(id, placement): (PartitionId, &metadata::Partition),
                     offsets: Result<Extent, Fault>| {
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
                Ok(offsets) => offsets.damage.clone(),
                Err(error) => Some(error.to_string()),
            },
            state: match lineage {
                Some(lineage) if !lineage.is_open(id.index) => PartitionState::Sealed,
                _ => PartitionState::Open,
            },
            parents: lineage
                .into_iter()
                .flat_map(|it| it.parents(id.index))
                .map(|it| it.0)
                .collect(),
            range: lineage
                .and_then(|lineage| lineage.range(id.index))
                .map(|range| KeyRange { from: range.from.to_string(), to: range.to.to_string() }),
        }
    };
    let config = broker.settings_of(topic).into_iter();
    Json(Topic {
        name: topic.name.to_string(),
        config: config.map(|key| (key.name.to_owned(), key.value.unwrap_or_default())).collect(),
        overrides: topic.overrides.keys().cloned().collect(),
        tags: Default::default(),
        routing,
        partition_replicas: topic.partitions.iter().map(|partition| partition.replicas.len()).sum(),
        partitions: topic
            .partitions_with_ids()
            .zip(extents)
            .map(|(placed, extent)| partition(placed, extent))
            .collect(),
    })
}
