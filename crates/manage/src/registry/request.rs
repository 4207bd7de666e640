//! The parts of a request to the registry.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use millrace_broker::Caller;
use millrace_registry::{Error, Proposal, Registry, Schema, Showing, View, Which, is_blank};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::Reply;
use crate::error::ApiError;
use crate::extract::{Params, Segments};
use crate::routes::{Api, Session};

/// Any other could be meant to hold a change back, as `dry_run` would.
const PARAMETERS_OF_CHANGES: [&str; 6] =
    ["deleted", "force", "format", "normalize", "permanent", "verbose"];

/// An admitted request, but for its body.
pub(super) struct Call {
    pub registry: Registry,
    pub caller: Caller,
    path: BTreeMap<String, String>,
    query: BTreeMap<String, String>,
}

impl FromRequestParts<Arc<Api>> for Call {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self, ApiError> {
        let session = parts.extensions.get::<Session>().ok_or_else(ApiError::not_ready)?;
        let (registry, caller) = (api.ready()?.registry.clone(), session.caller.clone());
        let Segments(path) =
            Segments::<BTreeMap<String, String>>::from_request_parts(parts, api).await?;
        let Params(query) =
            Params::<BTreeMap<String, String>>::from_request_parts(parts, api).await?;
        let call = Self { registry, caller, path, query };
        let unknown = call.query.keys().find(|it| !PARAMETERS_OF_CHANGES.contains(&it.as_str()));
        let feature = match (unknown, call.text("format")) {
            (Some(name), _) if parts.method != Method::GET => format!("the parameter {name}"),
            _ if ["subject", "subjectPrefix"].iter().any(|it| call.text(it).starts_with(":.")) => {
                "contexts".to_owned()
            }
            (_, "" | "serialized") => return Ok(call),
            (_, format) => format!("the format {format}"),
        };
        Err(Error::Unsupported(feature).into())
    }
}

impl Call {
    pub async fn view(&self) -> Result<View, Error> {
        self.registry.view(&self.caller).await
    }

    /// `None` on a route that is about the whole registry.
    pub fn scope(&self) -> Option<&str> {
        self.path.get("subject").map(String::as_str)
    }

    pub fn subject(&self) -> &str {
        self.scope().unwrap_or_default()
    }

    /// `None` on a route that is about all versions.
    pub fn version(&self) -> Result<Option<Which>, Error> {
        self.path.get("version").map(|text| text.parse()).transpose()
    }

    pub fn id(&self) -> Result<u32, Error> {
        self.path.get("schema").and_then(|text| text.parse().ok()).ok_or(Error::NoSchema)
    }

    fn text(&self, name: &str) -> &str {
        self.query.get(name).map_or("", String::as_str)
    }

    /// Python's client spells it `True`.
    pub fn flag(&self, name: &str) -> bool {
        self.text(name).eq_ignore_ascii_case("true")
    }

    /// `:*:` stands for every context, and there is one.
    pub fn prefix(&self) -> &str {
        self.text("subjectPrefix").trim_start_matches(":*:")
    }

    pub fn showing(&self) -> Showing {
        match (self.flag("deletedOnly"), self.flag("deleted")) {
            (true, _) => Showing::Deleted,
            (_, true) => Showing::All,
            _ => Showing::Live,
        }
    }

    /// The text of schema `id` in the format that is asked for.
    pub async fn formatted(&self, view: &View, id: u32, text: String) -> Result<String, Error> {
        if self.text("format") == "serialized" { view.serialized(id).await } else { Ok(text) }
    }

    /// What `offset` and `limit` leave of a list. A negative limit is none.
    pub fn page<T>(&self, all: Vec<T>) -> Result<Vec<T>, ApiError> {
        let number = |name: &str| match self.text(name) {
            "" => Ok(None),
            text => text.parse::<i64>().map(|it| usize::try_from(it).ok()).map_err(|_| {
                ApiError::new(StatusCode::BAD_REQUEST, format!("{name} must be a number."))
            }),
        };
        let (offset, limit) =
            (number("offset")?.unwrap_or(0), number("limit")?.unwrap_or(usize::MAX));
        Ok(all.into_iter().skip(offset).take(limit).collect())
    }
}

pub(super) fn reply(answer: impl Serialize) -> Reply {
    Ok(axum::Json(json!(answer)))
}

pub(super) fn refuse_others(others: &Map<String, Value>) -> Result<(), Error> {
    match others.iter().find(|(_, value)| !is_blank(value)) {
        Some((name, _)) => Err(Error::Unsupported(format!("the field {name}"))),
        None => Ok(()),
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct SchemaBody {
    schema: Option<String>,
    schema_type: Option<String>,
    references: Option<Vec<millrace_registry::Reference>>,
    id: Option<i32>,
    version: Option<i32>,
    #[serde(flatten)]
    others: Map<String, Value>,
}

impl SchemaBody {
    /// An id or version below 1 is none.
    pub fn proposal(&self, normalize: bool) -> Result<Proposal, Error> {
        let mut others = self.others.clone();
        // The path names it, and an answer that is sent back has it too.
        others.remove("subject");
        refuse_others(&others)?;
        let schema = Schema {
            schema_type: self
                .schema_type
                .as_deref()
                .map(str::parse)
                .transpose()?
                .unwrap_or_default(),
            schema: self.schema.clone().unwrap_or_default(),
            references: self.references.clone().unwrap_or_default(),
        };
        let [id, version] =
            [self.id, self.version].map(|it| it.filter(|it| *it > 0).map(i32::cast_unsigned));
        Ok(Proposal { schema, id, version, normalize })
    }
}
