//! `/tags`: what has each tag, and what its topics store and carry.

use std::collections::{BTreeMap, BTreeSet};

use axum::{Extension, Json};
use millrace_access::Resource;
use millrace_broker::Focus;
use millrace_metadata::{Tagged, Topic};

use crate::error::ApiError;
use crate::extract::Params;
use crate::lists::{Sieve, page, silent, usage};
use crate::model::{PageQuery, TagPage, TagTotal};
use crate::routes::Session;

/// List the tags, each with the storage and traffic of its topics
///
/// With `tag`, only what has that tag is counted. `search` looks at `KEY:VALUE`.
#[utoipa::path(get, path = "/api/v1/tags", tag = "tags", params(PageQuery), responses((status = OK, body = TagPage)))]
pub(crate) async fn list_tags(
    Extension(session): Extension<Session>,
    Params(query): Params<PageQuery>,
) -> Result<Json<TagPage>, ApiError> {
    session.list_tags(&query).await.map(Json)
}

impl Session {
    pub async fn list_tags(&self, query: &PageQuery) -> Result<TagPage, ApiError> {
        let (image, sieve) = (self.broker.image(), Sieve::new(&query.tag, &query.search)?);
        let token = query.page_token.as_deref().unwrap_or_default();
        let first = token.split_once(':').unwrap_or((token, ""));
        let mut bearers = BTreeMap::<(&str, &str), Vec<&Tagged>>::new();
        for (tagged, tags) in image.tagged() {
            if sieve.passes_tags(tags) && self.sees(resource(tagged)) {
                for (key, value) in tags {
                    bearers.entry((key, value)).or_default().push(tagged);
                }
            }
        }
        let rows = bearers.range(first..);
        let rows = rows.filter(|((key, value), _)| sieve.passes_name(&format!("{key}:{value}")));
        let (rows, next) = page(rows, query.limit);
        let (mut totals, mut ids) = (Vec::new(), BTreeSet::new());
        for ((key, value), all) in rows {
            let mut total = TagTotal {
                key: (*key).to_owned(),
                value: (*value).to_owned(),
                ..TagTotal::default()
            };
            let mut topics = Vec::<&Topic>::new();
            for tagged in all {
                match tagged {
                    Tagged::Topic(name) => topics.extend(image.topic(name).map(|it| &**it)),
                    Tagged::Group(_) => total.groups += 1,
                    Tagged::Subject(_) => total.subjects += 1,
                    Tagged::Connector(_) => total.connectors += 1,
                    Tagged::Instance(_) => total.instances += 1,
                }
            }
            ids.extend(topics.iter().map(|topic| topic.id));
            totals.push((total, topics));
        }
        let overview = self.broker.overview(&self.caller, Focus::Topics(Vec::from_iter(ids))).await;
        let tags = totals.into_iter().map(|(total, topics)| TagTotal {
            topics: topics.len(),
            usage: usage(&overview, topics),
            ..total
        });
        let next_page_token = next.map(|((key, value), _)| format!("{key}:{value}"));
        Ok(TagPage { tags: tags.collect(), next_page_token, silent_nodes: silent(&overview) })
    }
}

fn resource(tagged: &Tagged) -> Resource<'_> {
    match tagged {
        Tagged::Topic(name) => Resource::Topic(name),
        Tagged::Group(name) => Resource::Group(name),
        Tagged::Subject(name) => Resource::Subject(name),
        Tagged::Connector(name) => Resource::Connector(name),
        Tagged::Instance(name) => Resource::Instance(name),
    }
}
