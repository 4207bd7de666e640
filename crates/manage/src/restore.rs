//! Restoring a topic from an object store.

use axum::http::StatusCode;
use axum::{Extension, Json};

use crate::error::ApiError;
use crate::extract::{Body, NoParams, Params, TopicName};
use crate::model::{Started, TopicRestore};
use crate::routes::Session;

/// Restore a cloud topic from an object store
///
/// Its uploaded messages are copied with their offsets. The topic appears when the task is done.
#[utoipa::path(post, path = "/api/v1/topics/{topic}/restore", tag = "topics",
    params(("topic" = String, Path)),
    request_body = TopicRestore, responses((status = ACCEPTED, body = Started)))]
pub(crate) async fn restore_topic(
    Extension(session): Extension<Session>,
    TopicName(name): TopicName,
    _: Params<NoParams>,
    body: Body<TopicRestore>,
) -> Result<(StatusCode, Json<Started>), ApiError> {
    Ok((StatusCode::ACCEPTED, Json(session.restore_topic(&name, body.json).await?)))
}

impl Session {
    pub async fn restore_topic(
        &self,
        name: &str,
        restore: TopicRestore,
    ) -> Result<Started, ApiError> {
        let task = self.broker.restore_topic(&self.caller, name, &restore.url).await?;
        Ok(Started { task_id: task.to_string() })
    }
}
