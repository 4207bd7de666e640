//! `/groups/G`.

use std::collections::BTreeMap;

use axum::http::StatusCode;
use axum::{Extension, Json};
use futures_util::future::join_all;
use millrace_broker::FaultKind;
use millrace_coordinator::{Activity, ConsumerReport, GroupPolicy, Start};
use millrace_metadata::Image;
use millrace_wire::PartitionId;

use crate::error::ApiError;
use crate::extract::{Body, NoParams, Params, Segments};
use crate::model::{End, Group, GroupConsumer, GroupPartition, GroupSettings, TopicPartition};
use crate::routes::Session;
use crate::time::to_the_second;
use crate::{diagnosis, lag};

pub(crate) const MAX_TIMEOUT_SECONDS: u32 = 3600;
/// How many of a group's topics are asked about at once.
const PARALLEL_TOPICS: usize = 32;

/// Create a group, or replace its settings
#[utoipa::path(put, path = "/api/v1/groups/{group}", tag = "groups",
    params(("group" = String, Path)), request_body = GroupSettings, responses((status = OK, body = Group)))]
pub(crate) async fn put_group(
    Extension(session): Extension<Session>,
    Segments(name): Segments<String>,
    _: Params<NoParams>,
    body: Body<GroupSettings>,
) -> Result<Json<Group>, ApiError> {
    session.put_group(&name, body.json).await.map(Json)
}

/// Describe a group, with its consumers, its lag, why it is behind, and its rebalances
#[utoipa::path(get, path = "/api/v1/groups/{group}", tag = "groups",
    params(("group" = String, Path)), responses((status = OK, body = Group)))]
pub(crate) async fn describe_group(
    Extension(session): Extension<Session>,
    Segments(name): Segments<String>,
    _: Params<NoParams>,
) -> Result<Json<Group>, ApiError> {
    session.describe_group(&name).await.map(Json)
}

/// Delete a group that has no consumers, with its cursors
#[utoipa::path(delete, path = "/api/v1/groups/{group}", tag = "groups",
    params(("group" = String, Path)), responses((status = NO_CONTENT)))]
pub(crate) async fn delete_group(
    Extension(session): Extension<Session>,
    Segments(name): Segments<String>,
    _: Params<NoParams>,
) -> Result<StatusCode, ApiError> {
    session.delete_group(&name).await?;
    Ok(StatusCode::NO_CONTENT)
}

impl Session {
    pub async fn put_group(&self, name: &str, settings: GroupSettings) -> Result<Group, ApiError> {
        let GroupSettings { order, timeout_seconds, start, ephemeral, tags } = settings;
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
        self.broker.put_group(&self.caller, name, policy, tags).await?;
        self.describe_group(name).await
    }

    pub async fn describe_group(&self, name: &str) -> Result<Group, ApiError> {
        let Self { broker, caller } = self;
        let report = broker.report_group(caller, name).await?;
        let activity = match broker.group_activity(caller, name).await {
            // During an upgrade, the coordinator may not keep any.
            Err(fault) if fault.kind == FaultKind::Conflict => None,
            activity => Some(activity?),
        };
        let (image, policy) = (broker.image(), report.policy);
        let mut partitions = Vec::new();
        for places in report.topics.chunks(PARALLEL_TOPICS) {
            let mut rows = Vec::new();
            for place in places {
                if let Some(topic) = image.topic_by_id(place.id) {
                    rows.push(lag::partitions(self, topic, place, policy.order));
                }
            }
            partitions.extend(join_all(rows).await.into_iter().flatten());
        }
        let (mut diagnoses, mut rebalances) = (Vec::new(), Vec::new());
        if let Some(activity) = &activity {
            settle_shares(&image, activity, &mut partitions);
            diagnoses = self.diagnose(&report, activity, &partitions).await;
            rebalances = activity.rebalances.iter().map(diagnosis::explained).collect();
        }
        Ok(Group {
            name: name.to_owned(),
            r#type: report.summary.kind.name().to_owned(),
            state: report.summary.state.name().to_owned(),
            order: policy.order,
            timeout_seconds: policy.timeout_ms.unsigned_abs() / 1000,
            start: if policy.start == Start::Latest { End::Latest } else { End::Earliest },
            ephemeral: policy.ephemeral,
            tags: image.group_tags(name).clone(),
            lag: partitions.iter().filter_map(|partition| partition.lag).sum(),
            lag_seconds: partitions.iter().filter_map(|it| it.lag_seconds).max().unwrap_or(0),
            diagnoses,
            rebalances,
            rebalances_since: activity.map(|it| to_the_second(it.rebalances_since)),
            consumers: report.consumers.iter().map(|it| consumer(&image, it)).collect(),
            partitions,
        })
    }

    pub async fn delete_group(&self, name: &str) -> Result<(), ApiError> {
        Ok(self.broker.delete_group(&self.caller, name).await?)
    }
}

/// Takes out of a share group's lag what it has finished out of order. It waits at no gate.
fn settle_shares(image: &Image, activity: &Activity, partitions: &mut [GroupPartition]) {
    let named = activity
        .shares
        .iter()
        .filter_map(|(id, done)| Some(((&*image.topic_by_id(id.topic)?.name, id.index.0), *done)));
    let done: BTreeMap<_, _> = named.collect();
    for row in partitions.iter_mut().filter(|_| !done.is_empty()) {
        let done = done.get(&(&*row.topic, row.partition)).copied().unwrap_or(0);
        row.lag = row.lag.map(|lag| (lag - done).max(0));
        row.blocked_by.clear();
    }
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
