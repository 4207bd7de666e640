//! The parts of a request, with a problem document for each way that they can be wrong.

use std::sync::Arc;
use std::time::Duration;

use axum::body::HttpBody;
use axum::extract::{self, FromRequest, FromRequestParts, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use futures_util::TryStreamExt;
use millrace_budget::{Budget, Charge};
use serde::de::DeserializeOwned;
use tokio::sync::OwnedSemaphorePermit;

use crate::error::ApiError;
use crate::model::MAX_BODY_BYTES;
use crate::routes::Api;

const BODY_TIMEOUT: Duration = Duration::from_secs(60);
/// Bodies up to this size never wait for room; the cap on connections bounds them.
const SMALL_BODY_BYTES: usize = 16 << 10;

/// The topic in a route's path.
pub(crate) struct TopicName(pub String);

impl<S: Send + Sync> FromRequestParts<S> for TopicName {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        Segments::from_request_parts(parts, state).await.map(|name| Self(name.0))
    }
}

/// The variables of a route's path, in order.
pub(crate) struct Segments<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for Segments<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        let path = extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0))
            .map_err(|rejection| ApiError::bad_request(rejection.body_text()))
    }
}

pub(crate) struct Params<T>(pub T);

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Params<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let query = extract::Query::try_from_uri(&parts.uri);
        query
            .map(|query| Self(query.0))
            .map_err(|rejection| ApiError::bad_request(rejection.body_text()))
    }
}

/// For a route without parameters: `DELETE ...?dry_run=true` must not delete.
#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct NoParams {}

/// A JSON body, whatever its content type says: the guard's `Origin` check is what keeps web forms out.
pub(crate) struct Body<T> {
    pub json: T,
    /// Its share of [`Api::body_room`], held for as long as the body is.
    _room: OwnedSemaphorePermit,
    _charge: Charge,
}

impl<T: DeserializeOwned> FromRequest<Arc<Api>> for Body<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, api: &Arc<Api>) -> Result<Self, ApiError> {
        Self::read(request, api, parse_json).await
    }
}

impl<T> Body<T> {
    pub async fn read(
        request: Request,
        api: &Api,
        parse: fn(&[u8]) -> Result<T, ApiError>,
    ) -> Result<Self, ApiError> {
        let declared = request.body().size_hint().exact().unwrap_or(MAX_BODY_BYTES as u64);
        let size = usize::try_from(declared)
            .ok()
            .filter(|size| *size <= MAX_BODY_BYTES)
            .ok_or_else(too_large)?;
        let share = if size > SMALL_BODY_BYTES { size as u32 } else { 0 };
        let room = api
            .body_room
            .clone()
            .acquire_many_owned(share)
            .await
            .map_err(|_| ApiError::not_ready())?;

        let budget = api.ready()?.broker.budget();
        let bytes = tokio::time::timeout(BODY_TIMEOUT, receive(request, budget)).await.map_err(
            |_| {
                ApiError::new(
                    StatusCode::REQUEST_TIMEOUT,
                    "The request's body took too long to arrive.",
                )
            },
        )??;
        let charge = budget.charge(bytes.len());
        Ok(Self { json: parse(&bytes)?, _room: room, _charge: charge })
    }
}

fn parse_json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, ApiError> {
    // Windows editors start a file with a byte order mark.
    let text = bytes.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(bytes);
    let text = if text.is_empty() { b"{}" } else { text };
    if !text.trim_ascii_start().starts_with(b"{") {
        return Err(ApiError::bad_request("The request's body must be a JSON object."));
    }
    let json = axum::Json::from_bytes(text)
        .map_err(|rejection| ApiError::bad_request(rejection.body_text()))?;
    Ok(json.0)
}

/// Takes memory as the bytes arrive, and waits when there is none. That charge ends here: it may hold
/// the budget's overdraft, which checking the request's messages can need.
async fn receive(request: Request, budget: &Budget) -> Result<Vec<u8>, ApiError> {
    let unreadable =
        |cause| ApiError::bad_request(format!("Cannot read the request's body: {cause}"));
    let (mut chunks, mut charge) = (request.into_body().into_data_stream(), budget.charge(0));
    let mut bytes = Vec::new();
    while let Some(chunk) = chunks.try_next().await.map_err(unreadable)? {
        if bytes.len() + chunk.len() > MAX_BODY_BYTES {
            return Err(too_large());
        }
        charge.grow(chunk.len()).await;
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes)
}

fn too_large() -> ApiError {
    let detail =
        format!("A request's body may have {MAX_BODY_BYTES} bytes. Send fewer messages at a time.");
    ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, detail)
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_large_body_waits_for_room_in_the_memory_budget() {
        let budget = Budget::new(1 << 20);
        let overdraft = budget.reserve(2 << 20).now_or_never();
        let mut receiving = pin!(receive(Request::new(vec![0; 100_000].into()), &budget));
        assert!((&mut receiving).now_or_never().is_none());
        drop(overdraft);
        assert_eq!(receiving.now_or_never().and_then(Result::ok).map(|it| it.len()), Some(100_000));
    }
}
