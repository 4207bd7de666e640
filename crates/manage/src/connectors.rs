//! `/connectors`.

use axum::http::StatusCode;
use axum::{Extension, Json};
use futures_util::future::join_all;
use millrace_access::Resource;
use millrace_broker::{FaultKind, Risk, RiskKind, Severity};
use millrace_connect::{Condition, Connectors, Health, State, Status};

use crate::endpoints::{Endpoints, endpoints};
use crate::error::ApiError;
use crate::extract::{Body, NoParams, Params, Segments};
use crate::lists::{Sieve, page};
use crate::model::{
    Connector, ConnectorChange, ConnectorPage, ConnectorState, ExpiredOffsets, NewConnector,
    PageQuery, Promotion,
};
use crate::routes::Session;

/// How many of a list's connectors are measured at once.
const MEASURED_TOGETHER: usize = 50;

pub(crate) fn router() -> Endpoints {
    endpoints![
        list_connectors,
        create_connector,
        describe_connector,
        change_connector,
        delete_connector,
        pause_connector,
        resume_connector,
        promote_connector
    ]
}

impl Session {
    pub fn connectors(&self) -> Connectors<'_> {
        Connectors { broker: &self.broker, caller: &self.caller }
    }

    pub async fn list_connectors(&self, query: PageQuery) -> Result<ConnectorPage, ApiError> {
        let (sieve, first) =
            (Sieve::new(&query.tag, &query.search)?, query.page_token.unwrap_or_default());
        let names = self.connectors().names().await?.into_iter().filter(|name| {
            *name >= first
                && sieve.passes_name(name)
                && sieve.passes_tags(&self.broker.tags_of(Resource::Connector(name)))
        });
        let ((names, next_page_token), mut connectors) = (page(names, query.limit), Vec::new());
        for names in names.chunks(MEASURED_TOGETHER) {
            let asked = Vec::from_iter(names.iter().map(|name| self.connectors().status(name)));
            for status in join_all(asked).await {
                match status {
                    Err(fault) if fault.kind == FaultKind::NotFound => {}
                    status => connectors.push(shown(status?)),
                }
            }
        }
        Ok(ConnectorPage { connectors, next_page_token })
    }

    pub async fn describe_connector(&self, name: &str) -> Result<Connector, ApiError> {
        Ok(shown(self.connectors().status(name).await?))
    }

    async fn changed_connector(&self, name: &str) -> Result<Json<Connector>, ApiError> {
        Ok(Json(shown(self.connectors().outcome(name).await?)))
    }
}

/// It leaves out the reason, which is not for all who may describe the connector.
pub(crate) fn risk_of(health: &Health) -> Option<Risk> {
    let (severity, state, advice) = match health.condition {
        Condition::Failed => (
            Severity::Critical,
            "has failed, and passes nothing on",
            "Its status says why. Fix that, and resume it.",
        ),
        Condition::Retrying => (
            Severity::Warning,
            "is retrying some of its work",
            "Its status says why. It goes on by itself once the cause is gone.",
        ),
        Condition::Running | Condition::Paused => return None,
    };
    let summary = format!("Connector {} {state}.", health.name);
    let risk = Risk::new(RiskKind::Connector, severity, summary, advice);
    Some(Risk { connectors: vec![health.name.clone()], ..risk })
}

fn shown(status: Status) -> Connector {
    let expired = status.expired.into_iter().map(|it| ExpiredOffsets {
        topic: it.topic,
        partition: it.partition,
        count: it.count,
        end_offset: it.end,
    });
    Connector {
        name: status.name,
        r#type: status.kind,
        config: status.config,
        tags: status.tags,
        state: match status.state {
            State::Running => ConnectorState::Running,
            State::Paused => ConnectorState::Paused,
            State::Failed(_) => ConnectorState::Failed,
        },
        lag: status.lag,
        error: status.error,
        group: status.group,
        nodes: status.nodes.into_iter().map(|id| id.0).collect(),
        expired: expired.collect(),
        progress: status.progress,
    }
}

/// List the connectors, with their states and lag
#[utoipa::path(get, path = "/api/v1/connectors", tag = "connectors", params(PageQuery), responses((status = OK, body = ConnectorPage)))]
async fn list_connectors(
    Extension(session): Extension<Session>,
    Params(query): Params<PageQuery>,
) -> Result<Json<ConnectorPage>, ApiError> {
    session.list_connectors(query).await.map(Json)
}

/// Create a connector
///
/// It needs the right to read or write its topics, and a sink starts at their earliest offsets.
#[utoipa::path(post, path = "/api/v1/connectors", tag = "connectors",
    request_body = NewConnector, responses((status = CREATED, body = Connector)))]
async fn create_connector(
    Extension(session): Extension<Session>,
    _: Params<NoParams>,
    body: Body<NewConnector>,
) -> Result<(StatusCode, Json<Connector>), ApiError> {
    let NewConnector { name, r#type, config, tags } = body.json;
    session.connectors().create(&name, &r#type, config, tags).await?;
    Ok((StatusCode::CREATED, session.changed_connector(&name).await?))
}

/// Show a connector's configuration, state and lag
#[utoipa::path(get, path = "/api/v1/connectors/{connector}", tag = "connectors",
    params(("connector" = String, Path)), responses((status = OK, body = Connector)))]
async fn describe_connector(
    Extension(session): Extension<Session>,
    Segments(name): Segments<String>,
    _: Params<NoParams>,
) -> Result<Json<Connector>, ApiError> {
    session.describe_connector(&name).await.map(Json)
}

/// Change a connector's configuration or tags
#[utoipa::path(patch, path = "/api/v1/connectors/{connector}", tag = "connectors",
    params(("connector" = String, Path)), request_body = ConnectorChange, responses((status = OK, body = Connector)))]
async fn change_connector(
    Extension(session): Extension<Session>,
    Segments(name): Segments<String>,
    _: Params<NoParams>,
    body: Body<ConnectorChange>,
) -> Result<Json<Connector>, ApiError> {
    let ConnectorChange { config, tags } = body.json;
    session.connectors().change(&name, &config, tags).await?;
    session.changed_connector(&name).await
}

/// Delete a connector, with its positions and credentials
#[utoipa::path(delete, path = "/api/v1/connectors/{connector}", tag = "connectors",
    params(("connector" = String, Path)), responses((status = NO_CONTENT)))]
async fn delete_connector(
    Extension(session): Extension<Session>,
    Segments(name): Segments<String>,
    _: Params<NoParams>,
) -> Result<StatusCode, ApiError> {
    session.connectors().delete(&name).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Pause a connector
#[utoipa::path(post, path = "/api/v1/connectors/{connector}/pause", tag = "connectors",
    params(("connector" = String, Path)), responses((status = OK, body = Connector)))]
async fn pause_connector(
    Extension(session): Extension<Session>,
    Segments(name): Segments<String>,
    _: Params<NoParams>,
) -> Result<Json<Connector>, ApiError> {
    session.connectors().pause(&name).await?;
    session.changed_connector(&name).await
}

/// Resume a paused or failed connector
#[utoipa::path(post, path = "/api/v1/connectors/{connector}/resume", tag = "connectors",
    params(("connector" = String, Path)), responses((status = OK, body = Connector)))]
async fn resume_connector(
    Extension(session): Extension<Session>,
    Segments(name): Segments<String>,
    _: Params<NoParams>,
) -> Result<Json<Connector>, ApiError> {
    session.connectors().resume(&name).await?;
    session.changed_connector(&name).await
}

/// End a kafka-source, and make its topics writable
#[utoipa::path(post, path = "/api/v1/connectors/{connector}/promote", tag = "connectors",
    params(("connector" = String, Path)), request_body = Option<Promotion>, responses((status = OK, body = Connector)))]
async fn promote_connector(
    Extension(session): Extension<Session>,
    Segments(name): Segments<String>,
    _: Params<NoParams>,
    body: Body<Promotion>,
) -> Result<Json<Connector>, ApiError> {
    session.connectors().promote(&name, body.json.force).await?;
    session.changed_connector(&name).await
}
