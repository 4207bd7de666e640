//! `/groups`, `/groups/G`, its reset, and `/topics/T/groups`.

use std::num::NonZeroUsize;

use axum::http::StatusCode;
use axum::{Extension, Json};
use millrace_coordinator::{ConsumerReport, GroupListing, GroupPolicy, Start};
use millrace_metadata::{Image, Topic};
use millrace_wire::{Offset, PartitionId, PartitionIndex, Timestamp};

use crate::error::ApiError;
use crate::extract::{Body, NoParams, Params, Segments};
use crate::lag::{self, Extents};
use crate::model::{
    Cursor, Cursors, End, Group, GroupConsumer, GroupPage, GroupSettings, GroupSummary, PageQuery,
    Reset, ResetTarget, TopicPartition,
};
use crate::routes::Session;
use crate::topics::DEFAULT_PAGE;

const MAX_TIMEOUT_SECONDS: u32 = 3600;

/// List the groups
#[utoipa::path(get, path = "/api/v1/groups", tag = "groups", params(PageQuery), responses((status = OK, body = GroupPage)))]
pub(crate) async fn list_groups(
    Extension(session): Extension<Session>,
    Params(query): Params<PageQuery>,
) -> Result<Json<GroupPage>, ApiError> {
    list(&session, query, None).await
}

/// List the groups that read a topic
#[utoipa::path(get, path = "/api/v1/topics/{topic}/groups", tag = "groups",
    params(("topic" = String, Path), PageQuery), responses((status = OK, body = GroupPage)))]
pub(crate) async fn list_groups_of_topic(
    Extension(session): Extension<Session>,
    Segments(topic): Segments<String>,
    Params(query): Params<PageQuery>,
) -> Result<Json<GroupPage>, ApiError> {
    let topic = session.topic(&topic).await?;
    list(&session, query, Some(&topic)).await
}

async fn list(
    session: &Session,
    query: PageQuery,
    topic: Option<&Topic>,
) -> Result<Json<GroupPage>, ApiError> {
    if query.tag.is_some() {
        return Err(ApiError::no_tags());
    }
    let Session { broker, caller } = session;
    let limit = query.limit.map_or(DEFAULT_PAGE, NonZeroUsize::get);
    let page = (query.page_token.as_deref().unwrap_or_default(), limit.saturating_add(1));
    let mut listed = broker.list_all_groups(caller, page, topic.map(|it| it.id)).await?.into_iter();
    let extents = match topic {
        Some(topic) => Some(Extents::of(session, topic).await),
        None => None,
    };
    let summary = |GroupListing { summary, consumers, place, is_connected }| GroupSummary {
        name: summary.id.to_string(),
        r#type: summary.kind.name().to_owned(),
        state: summary.state.name().to_owned(),
        consumers,
        connected: topic.map(|_| is_connected),
        lag: extents.as_ref().zip(place).map(|(extents, place)| extents.total_lag(&place)),
    };
    let groups = listed.by_ref().take(limit).map(summary).collect();
    Ok(Json(GroupPage {
        groups,
        next_page_token: listed.next().map(|it| it.summary.id.to_string()),
    }))
}

/// Create a group, or replace its settings
#[utoipa::path(put, path = "/api/v1/groups/{group}", tag = "groups",
    params(("group" = String, Path)), request_body = GroupSettings, responses((status = OK, body = Group)))]
pub(crate) async fn put_group(
    Extension(session): Extension<Session>,
    Segments(name): Segments<String>,
    _: Params<NoParams>,
    body: Body<GroupSettings>,
) -> Result<Json<Group>, ApiError> {
    let GroupSettings { order, timeout_seconds, start, ephemeral, tags } = body.json;
    if !tags.is_empty() {
        return Err(ApiError::no_tags());
    }
    if timeout_seconds.is_some_and(|seconds| !(1..=MAX_TIMEOUT_SECONDS).contains(&seconds)) {
        let detail = format!("timeout_seconds must be 1 to {MAX_TIMEOUT_SECONDS}.");
        return Err(ApiError::bad_request(detail));
    }
    let default = GroupPolicy::default();
    let policy = GroupPolicy {
        order: order.unwrap_or(default.order),
        timeout_ms: timeout_seconds.map_or(default.timeout_ms, |seconds| seconds as i32 * 1000),
        start: if start == Some(End::Latest) { Start::Latest } else { Start::Earliest },
        ephemeral: ephemeral.unwrap_or(default.ephemeral),
    };
    session.broker.set_group_policy(&session.caller, &name, policy).await?;
    describe(&session, name).await
}

/// Describe a group, with its consumers and its lag
#[utoipa::path(get, path = "/api/v1/groups/{group}", tag = "groups",
    params(("group" = String, Path)), responses((status = OK, body = Group)))]
pub(crate) async fn describe_group(
    Extension(session): Extension<Session>,
    Segments(name): Segments<String>,
    _: Params<NoParams>,
) -> Result<Json<Group>, ApiError> {
    describe(&session, name).await
}

async fn describe(session: &Session, name: String) -> Result<Json<Group>, ApiError> {
    let report = session.broker.report_group(&session.caller, &name).await?;
    let (image, policy, mut partitions) = (session.broker.image(), report.policy, Vec::new());
    for place in &report.topics {
        if let Some(topic) = image.topic_by_id(place.id) {
            partitions.extend(lag::partitions(session, topic, place, policy.order).await);
        }
    }
    Ok(Json(Group {
        name,
        r#type: report.summary.kind.name().to_owned(),
        state: report.summary.state.name().to_owned(),
        order: policy.order,
        timeout_seconds: policy.timeout_ms.unsigned_abs() / 1000,
        start: if policy.start == Start::Latest { End::Latest } else { End::Earliest },
        ephemeral: policy.ephemeral,
        lag: partitions.iter().filter_map(|partition| partition.lag).sum(),
        consumers: report.consumers.iter().map(|it| consumer(&image, it)).collect(),
        partitions,
    }))
}

fn consumer(image: &Image, consumer: &ConsumerReport) -> GroupConsumer {
    let named = |id: &PartitionId| {
        let topic = image.topic_by_id(id.topic)?.name.to_string();
        Some(TopicPartition { topic, partition: id.index.0 })
    };
    GroupConsumer {
        name: consumer.name.to_string(),
        host: consumer.host.to_string(),
        partitions: consumer.partitions.iter().filter_map(named).collect(),
    }
}

/// Delete a group that has no consumers, with its cursors
#[utoipa::path(delete, path = "/api/v1/groups/{group}", tag = "groups",
    params(("group" = String, Path)), responses((status = NO_CONTENT)))]
pub(crate) async fn delete_group(
    Extension(session): Extension<Session>,
    Segments(name): Segments<String>,
    _: Params<NoParams>,
) -> Result<StatusCode, ApiError> {
    session.broker.delete_group(&session.caller, &name).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Move a group's cursors in a topic
#[utoipa::path(post, path = "/api/v1/groups/{group}/reset", tag = "groups",
    params(("group" = String, Path)), request_body = Reset, responses((status = OK, body = Cursors)))]
pub(crate) async fn reset_group(
    Extension(session): Extension<Session>,
    Segments(name): Segments<String>,
    _: Params<NoParams>,
    body: Body<Reset>,
) -> Result<Json<Cursors>, ApiError> {
    let (Session { broker, caller }, reset) = (&session, body.json);
    let topic = session.readable_topic(&reset.topic).await?;
    let indexes: Vec<_> = match reset.partition.map(PartitionIndex) {
        Some(index) if topic.partition(index).is_none() => {
            return Err(ApiError::no_partition(StatusCode::NOT_FOUND, &topic, index));
        }
        Some(index) => vec![index],
        None => topic.placed().map(|(id, _)| id.index).collect(),
    };
    let offsets = offsets_at(&session, &topic, indexes.clone(), reset.to).await?;
    let ids = indexes.into_iter().map(|index| PartitionId { topic: topic.id, index });
    let cursors: Vec<_> = ids.zip(offsets).collect();
    if reset.dry_run == Some(true) {
        broker.report_group(caller, &name).await?;
    } else {
        broker.reset_group(caller, &name, cursors.clone(), reset.force == Some(true)).await?;
    }
    let shown = |(id, offset): (PartitionId, Offset)| Cursor {
        topic: reset.topic.clone(),
        partition: id.index.0,
        cursor: offset.0,
    };
    Ok(Json(Cursors { partitions: cursors.into_iter().map(shown).collect() }))
}

async fn offsets_at(
    Session { broker, caller }: &Session,
    topic: &Topic,
    indexes: Vec<PartitionIndex>,
    target: ResetTarget,
) -> Result<Vec<Offset>, ApiError> {
    let wanted = match target {
        ResetTarget::Time(time) => {
            let time = Timestamp(time.as_millisecond().max(0));
            let found = broker.offsets_at(caller, topic.id, indexes, time).await;
            return Ok(found.into_iter().collect::<Result<_, _>>()?);
        }
        ResetTarget::Offset(..0) => {
            return Err(ApiError::bad_request("An offset cannot be negative."));
        }
        ResetTarget::Offset(offset) => Offset(offset),
        ResetTarget::Earliest => Offset(0),
        ResetTarget::Latest => Offset(i64::MAX),
    };
    let extents = broker.extents(caller, topic.id, indexes).await.into_iter();
    extents.map(|it| Ok(it.map(|it| wanted.min(it.latest).max(it.earliest))?)).collect()
}
