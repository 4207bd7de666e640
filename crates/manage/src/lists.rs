//! The lists of topics and groups. Their figures come from one overview, not from a call for each row.

use std::cmp::Reverse;
use std::num::NonZeroUsize;

use axum::{Extension, Json};
use millrace_access::{Operation, Resource};
use millrace_broker::{Focus, Overview, Rates};
use millrace_metadata::{self as metadata, TagFilter, Tags};

use crate::error::ApiError;
use crate::extract::{Params, Segments};
use crate::lag::Extents;
use crate::model::{
    GroupOrder, GroupPage, GroupQuery, GroupSummary, PageQuery, TopicPage, TopicSummary, Usage,
};
use crate::routes::Session;

const DEFAULT_PAGE: usize = 1000;

/// List the topics, with their sizes and traffic
#[utoipa::path(get, path = "/api/v1/topics", tag = "topics", params(PageQuery), responses((status = OK, body = TopicPage)))]
pub(crate) async fn list_topics(
    Extension(session): Extension<Session>,
    Params(query): Params<PageQuery>,
) -> Result<Json<TopicPage>, ApiError> {
    session.list_topics(&query).await.map(Json)
}

/// List the groups, with their lag
#[utoipa::path(get, path = "/api/v1/groups", tag = "groups", params(GroupQuery), responses((status = OK, body = GroupPage)))]
pub(crate) async fn list_groups(
    Extension(session): Extension<Session>,
    Params(query): Params<GroupQuery>,
) -> Result<Json<GroupPage>, ApiError> {
    session.list_groups(&query, None).await.map(Json)
}

/// List the groups that read a topic, connected or not
#[utoipa::path(get, path = "/api/v1/topics/{topic}/groups", tag = "groups",
    params(("topic" = String, Path), GroupQuery), responses((status = OK, body = GroupPage)))]
pub(crate) async fn list_groups_of_topic(
    Extension(session): Extension<Session>,
    Segments(topic): Segments<String>,
    Params(query): Params<GroupQuery>,
) -> Result<Json<GroupPage>, ApiError> {
    session.list_groups(&query, Some(&topic)).await.map(Json)
}

impl Session {
    pub async fn list_topics(&self, query: &PageQuery) -> Result<TopicPage, ApiError> {
        let (image, sieve) = (self.broker.image(), Sieve::new(&query.tag, &query.search)?);
        // A token is the name that its page starts at, so pages stay in step while topics come and go.
        let (topics, next) = page(
            image.listed_topics_from(query.page_token.as_deref().unwrap_or_default()).filter(
                |it| {
                    sieve.passes_name(&it.name)
                        && sieve.passes_tags(image.topic_tags(&it.name))
                        && self.sees(Resource::Topic(&it.name))
                },
            ),
            query.limit,
        );
        let ids = Vec::from_iter(topics.iter().map(|topic| topic.id));
        let overview = self.broker.overview(&self.caller, Focus::Topics(ids)).await;
        let summaries = topics.into_iter().map(|topic| {
            let count = |wanted: fn(&&metadata::Partition) -> bool| {
                topic.partitions.iter().filter(wanted).count()
            };
            TopicSummary {
                name: topic.name.to_string(),
                partition_count: topic.partitions.len(),
                replication_factor: topic.replication_factor(),
                internal: topic.is_internal(),
                protected: topic.is_protected(),
                tags: image.topic_tags(&topic.name).clone(),
                usage: usage(&overview, [&**topic]),
                under_replicated_partitions: count(|it| it.isr.len() < it.replicas.len()),
                offline_partitions: count(|it| it.leader.is_none() && !it.replicas.is_empty()),
            }
        });
        Ok(TopicPage {
            topics: summaries.collect(),
            silent_nodes: silent(&overview),
            next_page_token: next.map(|it| it.name.to_string()),
        })
    }

    /// With a topic, those that read it, and their lag in it.
    pub async fn list_groups(
        &self,
        query: &GroupQuery,
        topic: Option<&str>,
    ) -> Result<GroupPage, ApiError> {
        let Self { broker, caller } = self;
        let topic = match topic {
            Some(name) => Some(self.topic(name).await?),
            None => None,
        };
        let (sieve, by_lag) =
            (Sieve::new(&query.tag, &query.search)?, query.sort == Some(GroupOrder::Lag));
        let (most_lag, first) = match query.page_token.as_deref() {
            Some(token) if by_lag => (token.split_once(':'))
                .and_then(|(lag, name)| Some((lag.parse::<i64>().ok()?, name)))
                .ok_or_else(|| {
                    ApiError::bad_request("That is no page_token of a list sorted by lag.")
                })?,
            token => (i64::MAX, token.unwrap_or_default()),
        };
        let range = (if by_lag { "" } else { first }, usize::MAX);
        let mut listed =
            broker.list_all_groups(caller, range, topic.as_ref().map(|it| it.id)).await?;
        let image = broker.image();
        listed.retain(|it| {
            sieve.passes_name(&it.summary.id) && sieve.passes_tags(image.group_tags(&it.summary.id))
        });
        let mut silent_nodes = Vec::new();
        let lags: Vec<i64> = match &topic {
            Some(topic) => {
                let extents = Extents::of(self, topic).await;
                listed
                    .iter()
                    .map(|it| it.place.as_ref().map_or(0, |at| extents.total_lag(at)))
                    .collect()
            }
            None => {
                let overview = broker.overview(caller, Focus::Everything).await;
                silent_nodes = silent(&overview);
                let stats = listed.iter().map(|it| overview.groups.get(&it.summary.id));
                stats.map(|group| group.map_or(0, |group| overview.lag(group))).collect()
            }
        };
        let mut rows: Vec<_> = listed.into_iter().zip(lags).collect();
        if by_lag {
            rows.retain(|(it, lag)| (Reverse(*lag), &*it.summary.id) >= (Reverse(most_lag), first));
            rows.sort_by_key(|(_, lag)| Reverse(*lag));
        }
        let (rows, next) = page(rows.into_iter(), query.limit);
        let groups = rows.into_iter().map(|(it, lag)| GroupSummary {
            name: it.summary.id.to_string(),
            r#type: it.summary.kind.name().to_owned(),
            state: it.summary.state.name().to_owned(),
            consumers: it.consumers,
            connected: topic.as_ref().map(|_| it.is_connected),
            lag,
            tags: image.group_tags(&it.summary.id).clone(),
        });
        let next_page_token = next.map(|(it, lag)| match by_lag {
            true => format!("{lag}:{}", it.summary.id),
            false => it.summary.id.to_string(),
        });
        Ok(GroupPage { groups: groups.collect(), next_page_token, silent_nodes })
    }

    pub fn sees(&self, resource: Resource<'_>) -> bool {
        self.broker.may(&self.caller, Operation::Describe, resource)
    }
}

pub(crate) fn usage<'a>(
    overview: &Overview,
    topics: impl IntoIterator<Item = &'a metadata::Topic>,
) -> Usage {
    let (mut total, mut rates) = (Usage::default(), Rates::default());
    for topic in topics.into_iter().map(|topic| overview.topic(topic.id)) {
        total.messages += topic.messages;
        total.bytes += topic.bytes;
        total.replicated_bytes += topic.stored_bytes;
        rates += topic.rates;
    }
    Usage { traffic: rates.into(), ..total }
}

pub(crate) fn silent(overview: &Overview) -> Vec<i32> {
    overview.silent.iter().map(|node| node.0).collect()
}

/// A page of `rows`, and the row that the next starts with.
pub(crate) fn page<T>(
    mut rows: impl Iterator<Item = T>,
    limit: Option<NonZeroUsize>,
) -> (Vec<T>, Option<T>) {
    (rows.by_ref().take(limit.map_or(DEFAULT_PAGE, NonZeroUsize::get)).collect(), rows.next())
}

/// A list's `tag` and `search`.
pub(crate) struct Sieve {
    tag: Option<TagFilter>,
    /// In lower case.
    search: Option<String>,
}

impl Sieve {
    pub fn new(tag: &Option<String>, search: &Option<String>) -> Result<Self, ApiError> {
        let tag = tag.as_deref().map(str::parse::<TagFilter>).transpose();
        Ok(Self {
            tag: tag.map_err(|refusal| ApiError::bad_request(format!("tag: {refusal}")))?,
            search: search.as_ref().map(|text| text.trim().to_lowercase()),
        })
    }

    pub fn passes_name(&self, name: &str) -> bool {
        self.search.as_ref().is_none_or(|text| name.to_lowercase().contains(text))
    }

    pub fn passes_tags(&self, tags: &Tags) -> bool {
        self.tag.as_ref().is_none_or(|tag| tag.matches(tags))
    }
}
