//! `/config` and `/mode`, and a subject's tags, which Confluent's API does not have.

use millrace_metadata::Tags;
use millrace_registry::{Config, Mode};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::Reply;
use super::request::{Call, refuse_others, reply};
use crate::extract::Body;

#[derive(Deserialize)]
pub(super) struct ConfigBody {
    compatibility: Option<String>,
    normalize: Option<bool>,
    #[serde(flatten)]
    others: Map<String, Value>,
}

#[derive(Deserialize)]
pub(super) struct ModeBody {
    mode: String,
}

pub(super) async fn config(call: Call) -> Reply {
    reply(call.view().await?.config(call.scope(), call.flag("defaultToGlobal"))?)
}

pub(super) async fn put_config(call: Call, body: Body<ConfigBody>) -> Reply {
    let ConfigBody { compatibility, normalize, others } = &body.json;
    refuse_others(others)?;
    let level = compatibility.as_deref().map(str::parse).transpose()?;
    let config = Config { level, normalize: *normalize };
    call.registry.configure(&call.caller, call.scope(), Some(config)).await?;
    let given = [("compatibility", json!(level)), ("normalize", json!(normalize))].into_iter();
    reply(Value::from_iter(given.filter(|(_, value)| !value.is_null())))
}

/// Clients differ in the name under which they look for the level.
pub(super) async fn delete_config(call: Call) -> Reply {
    let before = call.registry.configure(&call.caller, call.scope(), None).await?;
    reply(json!({"compatibility": before.level, "compatibilityLevel": before.level}))
}

pub(super) async fn mode(call: Call) -> Reply {
    let mode = call.view().await?.mode(call.scope(), call.flag("defaultToGlobal"))?;
    reply(json!({"mode": mode}))
}

pub(super) async fn put_mode(call: Call, body: Body<ModeBody>) -> Reply {
    let mode: Mode = body.json.mode.parse()?;
    call.registry.set_mode(&call.caller, call.scope(), Some(mode), call.flag("force")).await?;
    reply(json!({"mode": mode}))
}

pub(super) async fn delete_mode(call: Call) -> Reply {
    let before = call.registry.set_mode(&call.caller, call.scope(), None, false).await?;
    reply(json!({"mode": before}))
}

pub(super) async fn tags(call: Call) -> Reply {
    reply(call.view().await?.tags(call.subject())?)
}

pub(super) async fn put_tags(call: Call, body: Body<Tags>) -> Reply {
    call.registry.set_tags(&call.caller, call.subject(), body.json.clone()).await?;
    reply(&body.json)
}
