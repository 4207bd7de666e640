//! `/subjects` and `/compatibility`.

use axum::response::Response;
use millrace_registry::{Error, SchemaVersion, Which};
use serde_json::json;

use super::Reply;
use super::request::{Call, SchemaBody, reply};
use crate::error::ApiError;
use crate::extract::Body;

pub(super) async fn list(call: Call) -> Reply {
    reply(call.page(call.view().await?.subjects(call.prefix(), call.showing())?)?)
}

pub(super) async fn versions(call: Call) -> Reply {
    reply(call.page(call.view().await?.versions(call.subject(), call.showing())?)?)
}

async fn requested(call: &Call) -> Result<SchemaVersion, Error> {
    let (view, which) = (call.view().await?, call.version()?.unwrap_or(Which::Latest));
    let mut found = view.version(call.subject(), which, call.showing())?;
    found.schema = call.formatted(&view, found.id, found.schema).await?;
    Ok(found)
}

pub(super) async fn describe(call: Call) -> Reply {
    reply(requested(&call).await?)
}

pub(super) async fn text(call: Call) -> Result<Response, ApiError> {
    let found = requested(&call).await?;
    Ok(super::schemas::bare(found.schema_type, found.schema))
}

pub(super) async fn referrers(call: Call) -> Reply {
    let which = call.version()?.unwrap_or(Which::Latest);
    reply(call.page(call.view().await?.referrers(call.subject(), which)?)?)
}

/// Clients keep a schema that comes with the id in place of their own, whose format may differ. So none does.
pub(super) async fn register(call: Call, body: Body<SchemaBody>) -> Reply {
    let proposal = body.json.proposal(call.flag("normalize"))?;
    let stored = call.registry.register(&call.caller, call.subject(), proposal).await?;
    reply(json!({"id": stored.id, "version": stored.version}))
}

pub(super) async fn lookup(call: Call, body: Body<SchemaBody>) -> Reply {
    let (view, schema) = (call.view().await?, body.json.proposal(false)?.schema);
    let mut found = view.lookup(call.subject(), schema, call.showing()).await?;
    found.schema = call.formatted(&view, found.id, found.schema).await?;
    reply(found)
}

pub(super) async fn check(call: Call, body: Body<SchemaBody>) -> Reply {
    let (view, schema) = (call.view().await?, body.json.proposal(false)?.schema);
    let messages = view.objections(call.subject(), call.version()?, schema).await?;
    let mut answer = json!({"is_compatible": messages.is_empty()});
    if call.flag("verbose") {
        answer["messages"] = messages.into();
    }
    reply(answer)
}

pub(super) async fn delete(call: Call) -> Reply {
    let (which, permanent) = (call.version()?, call.flag("permanent"));
    let versions = call.registry.delete(&call.caller, (call.subject(), which), permanent).await?;
    if which.is_some() { reply(versions.first()) } else { reply(versions) }
}
