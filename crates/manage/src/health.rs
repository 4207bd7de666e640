//! The probes under `/health`, which need no credentials.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde::Serialize;
use utoipa::ToSchema;

use crate::endpoints::{Endpoints, endpoints};
use crate::error::ApiError;
use crate::routes::Api;

pub(crate) fn router() -> Endpoints {
    endpoints![live, ready, safe_to_stop]
}

#[derive(Serialize, ToSchema)]
struct Health {
    status: &'static str,
}

/// Whether the process runs
#[utoipa::path(get, path = "/health/live", tag = "health", security(()), responses((status = OK, body = Health)))]
async fn live() -> Json<Health> {
    Json(Health { status: "live" })
}

/// Whether the node has recovered its data and serves clients
#[utoipa::path(get, path = "/health/ready", tag = "health", security(()), responses((status = OK, body = Health)))]
async fn ready(State(api): State<Arc<Api>>) -> Result<Json<Health>, ApiError> {
    api.ready()?.broker.check_ready().map_err(ApiError::unavailable)?;
    Ok(Json(Health { status: "ready" }))
}

/// Whether the quorum and every partition can do without this node now
#[utoipa::path(get, path = "/health/safe-to-stop", tag = "health", security(()), responses((status = OK, body = Health)))]
async fn safe_to_stop(State(api): State<Arc<Api>>) -> Result<Json<Health>, ApiError> {
    api.ready()?.broker.check_safe_to_stop().map_err(ApiError::unavailable)?;
    Ok(Json(Health { status: "safe-to-stop" }))
}
