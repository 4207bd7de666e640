//! `/topics` and `/topics/T`.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::http::StatusCode;
use axum::{Extension, Json};
use millrace_access::{Operation, Resource};
use millrace_broker::{Extent, Fault, Focus, TopicResult};
use millrace_metadata::{self as metadata, ConfigChange, ConfigEdit, Goal, Growth, TopicRef};
use millrace_settings::topic_key_type;
use millrace_wire::{NodeId, PartitionId};

use crate::error::ApiError;
use crate::extract::{Body, NoParams, Params, TopicName};
use crate::message_size::client_settings;
use crate::model::{
    ConfigValue, KeyRange, NewTopic, Partition, PartitionState, Topic, TopicChange,
};
use crate::ranges;
use crate::routes::Session;

/// Create a topic
#[utoipa::path(post, path = "/api/v1/topics", tag = "topics",
    request_body = NewTopic, responses((status = CREATED, body = Topic)))]
pub(crate) async fn create_topic(
    Extension(session): Extension<Session>,
    _: Params<NoParams>,
    body: Body<NewTopic>,
) -> Result<(StatusCode, Json<Topic>), ApiError> {
    Ok((StatusCode::CREATED, Json(session.create_topic(body.json).await?)))
}

/// Describe a topic
#[utoipa::path(get, path = "/api/v1/topics/{topic}", tag = "topics",
    params(("topic" = String, Path)), responses((status = OK, body = Topic)))]
pub(crate) async fn describe_topic(
    Extension(session): Extension<Session>,
    TopicName(name): TopicName,
    _: Params<NoParams>,
) -> Result<Json<Topic>, ApiError> {
    session.describe_topic(&name).await.map(Json)
}

/// Add partitions, or change the replication factor, settings or tags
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
    session.change_topic(&name, body.json).await.map(Json)
}

/// Delete a topic and its messages
#[utoipa::path(delete, path = "/api/v1/topics/{topic}", tag = "topics",
    params(("topic" = String, Path)), responses((status = NO_CONTENT)))]
pub(crate) async fn delete_topic(
    Extension(session): Extension<Session>,
    TopicName(name): TopicName,
    _: Params<NoParams>,
) -> Result<StatusCode, ApiError> {
    session.delete_topic(name).await?;
    Ok(StatusCode::NO_CONTENT)
}

impl Session {
    pub async fn create_topic(&self, new: NewTopic) -> Result<Topic, ApiError> {
        let NewTopic { name, partition_count, replication_factor, config, tags } = new;
        let overrides = config.into_iter().map(|(key, value)| (key, value.to_string())).collect();
        let new = metadata::NewTopic {
            name,
            partition_count,
            replication_factor,
            overrides,
            assignments: Vec::new(),
        };
        let topic = self.broker.create_tagged_topic(&self.caller, new, tags).await?;
        Ok(describe(self, &topic).await)
    }

    pub async fn describe_topic(&self, name: &str) -> Result<Topic, ApiError> {
        self.broker.authorize(&self.caller, Operation::DescribeConfigs, Resource::Topic(name))?;
        let topic = self.topic(name).await?;
        Ok(describe(self, &topic).await)
    }

    pub async fn change_topic(&self, name: &str, change: TopicChange) -> Result<Topic, ApiError> {
        let Self { broker, caller } = self;
        let TopicChange { partition_count, replication_factor, config, tags } = change;
        let alters =
            partition_count.is_some() || replication_factor.is_some() || !config.is_empty();
        let needed = match (alters, tags.is_empty()) {
            (true, _) => Operation::Alter,
            (false, false) => Operation::Tag,
            // The answer is a description, even if nothing changes.
            (false, true) => Operation::DescribeConfigs,
        };
        broker.authorize(caller, needed, Resource::Topic(name))?;
        let mut topic = self.topic(name).await?;
        let resizing =
            replication_factor.map(|wanted| u16::try_from(wanted).unwrap_or(0)).filter(|wanted| {
                let differs =
                    topic.placed().any(|(_, it)| it.replicas.len() != usize::from(*wanted));
                differs || task_of(&broker.image(), name).is_some()
            });
        let resizing = resizing.map(|replicas| Goal::Resize { topic: name.to_owned(), replicas });
        if let Some(goal) = &resizing {
            broker.preview(caller, goal).await?;
        }
        let growth = partition_count
            .filter(|wanted| usize::try_from(*wanted) != Ok(topic.partitions.len()))
            .map(|partition_count| Growth {
                name: name.to_owned(),
                partition_count,
                assignments: None,
            });
        if let Some(growth) = &growth {
            only(broker.grow_topics(caller, vec![growth.clone()], true).await)?;
        }
        if !tags.is_empty() {
            broker.tag_topic(caller, name, tags.clone(), true).await?;
        }
        if !config.is_empty() {
            let change = config_change(config, |key| topic_key_type(key).is_some())?;
            topic = only(
                broker.configure_topics(caller, vec![(name.to_owned(), change)], false).await,
            )?;
        }
        if let Some(growth) = growth {
            topic = only(broker.grow_topics(caller, vec![growth], false).await)?;
        }
        let mut task = None;
        if let Some(goal) = resizing {
            task = Some(broker.start_task(caller, goal, None).await?.to_string());
        }
        // Last, since new tags may take away the right to the rest.
        if !tags.is_empty() {
            broker.tag_topic(caller, name, tags, false).await?;
        }
        let described = describe(self, &topic).await;
        // A short task may have ended by now.
        Ok(Topic { task_id: task.or(described.task_id.clone()), ..described })
    }

    pub async fn delete_topic(&self, name: String) -> Result<(), ApiError> {
        only(self.broker.delete_topics(&self.caller, vec![TopicRef::Name(name)]).await).map(drop)
    }
}

/// Kafka's API resets an unknown key without a word, which would hide a misspelling.
pub(crate) fn config_change(
    config: BTreeMap<String, Option<ConfigValue>>,
    is_known: impl Fn(&str) -> bool,
) -> Result<ConfigChange, ApiError> {
    let edits = config.into_iter().map(|(key, value)| match value {
        Some(value) => Ok((key, ConfigEdit::Set(value.to_string()))),
        None if is_known(&key) => Ok((key, ConfigEdit::Unset)),
        None => Err(ApiError::bad_request(format!("There is no setting {key} to reset."))),
    });
    Ok(ConfigChange::Edit(edits.collect::<Result<_, _>>()?))
}

/// The id of the last task that is to change the topic.
fn task_of(image: &metadata::Image, name: &str) -> Option<String> {
    let own = image.tasks().running().filter(|task| task.goal.topic() == Some(name));
    own.last().map(|task| task.id.to_string())
}

/// The result of an operation that was given one topic.
fn only(mut results: Vec<TopicResult>) -> Result<Arc<metadata::Topic>, ApiError> {
    Ok(results.pop().expect("an operation answers for each topic")?)
}

async fn describe(session: &Session, topic: &metadata::Topic) -> Topic {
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
    let overview = broker.overview(caller, Focus::Topics(vec![topic.id])).await;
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
            traffic: overview.partitions.get(&id).map(|it| it.rates.into()).unwrap_or_default(),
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
    let limit = broker.current_settings().topic_config(&topic.overrides).max_message_bytes;
    Topic {
        name: topic.name.to_string(),
        config: config.map(|key| (key.name.to_owned(), key.value.unwrap_or_default())).collect(),
        overrides: topic.overrides.keys().cloned().collect(),
        tags: image.topic_tags(&topic.name).clone(),
        protected: topic.is_protected(),
        client_settings: client_settings(limit, broker.settings()),
        task_id: task_of(&image, &topic.name),
        routing,
        partition_replicas: topic.partitions.iter().map(|partition| partition.replicas.len()).sum(),
        partitions: topic
            .partitions_with_ids()
            .zip(extents)
            .map(|(placed, extent)| partition(placed, extent))
            .collect(),
    }
}
