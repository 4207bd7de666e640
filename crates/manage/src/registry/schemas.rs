//! `/schemas`.

use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use millrace_registry::{SchemaType, Which};
use serde_json::json;

use super::request::{Call, reply};
use super::{MEDIA_TYPE, Reply};
use crate::error::ApiError;

const MAX_LIST_BYTES: usize = 16 << 20;

pub(super) async fn list(call: Call) -> Reply {
    let (view, showing, mut all) = (call.view().await?, call.showing(), Vec::new());
    let subjects = view.subjects(call.prefix(), showing)?;
    for subject in &subjects {
        let versions = view.versions(subject, showing)?;
        let first = if call.flag("latestOnly") { versions.len().saturating_sub(1) } else { 0 };
        all.extend(versions[first..].iter().map(|version| (subject, Which::Number(*version))));
    }
    let (mut page, mut bytes) = (Vec::new(), 0);
    for (subject, which) in call.page(all)? {
        let version = view.version(subject, which, showing)?;
        // One schema is stored once, however many subjects have it.
        bytes += version.schema.len();
        if bytes > MAX_LIST_BYTES {
            return Err(ApiError::bad_request(
                "The answer would be too large. Use offset and limit.",
            ));
        }
        page.push(version);
    }
    reply(page)
}

pub(super) async fn describe(call: Call) -> Reply {
    let (view, id) = (call.view().await?, call.id()?);
    let mut schema = view.schema(id)?;
    schema.schema = call.formatted(&view, id, schema.schema).await?;
    let mut answer = json!(schema);
    if call.flag("fetchMaxId") {
        answer["maxId"] = view.last_id()?.into();
    }
    reply(answer)
}

pub(super) async fn text(call: Call) -> Result<Response, ApiError> {
    let (view, id) = (call.view().await?, call.id()?);
    let schema = view.schema(id)?;
    Ok(bare(schema.schema_type, call.formatted(&view, id, schema.schema).await?))
}

/// A schema's text, as the whole answer.
pub(super) fn bare(kind: SchemaType, text: String) -> Response {
    let media_type =
        if kind == SchemaType::Protobuf { "text/plain; charset=utf-8" } else { MEDIA_TYPE };
    ([(CONTENT_TYPE, media_type)], text).into_response()
}

pub(super) async fn subjects(call: Call) -> Reply {
    let uses = call.view().await?.uses(call.id()?, call.showing())?;
    let mut subjects = Vec::from_iter(uses.into_iter().map(|(subject, _)| subject));
    subjects.dedup();
    reply(call.page(subjects)?)
}

pub(super) async fn versions(call: Call) -> Reply {
    let uses = call.page(call.view().await?.uses(call.id()?, call.showing())?)?.into_iter();
    reply(Vec::from_iter(
        uses.map(|(subject, version)| json!({"subject": subject, "version": version})),
    ))
}
