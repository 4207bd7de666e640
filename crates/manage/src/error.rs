//! Every failure as an HTTP status and a problem document.

use axum::Json;
use axum::http::header::{CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use millrace_broker::{Error, Fault, FaultKind};
use millrace_metadata::Topic;
use millrace_wire::PartitionIndex;

use crate::model::{Position, Problem};

#[derive(Clone, Debug)]
pub(crate) struct ApiError {
    status: StatusCode,
    detail: String,
    messages: Vec<Option<Position>>,
    /// Confluent's, if the registry refused.
    code: Option<u32>,
}

impl ApiError {
    pub fn new(status: StatusCode, detail: impl Into<String>) -> Self {
        Self { status, detail: detail.into(), messages: Vec::new(), code: None }
    }

    pub fn status(&self) -> StatusCode {
        self.status
    }

    pub fn detail(&self) -> &str {
        &self.detail
    }

    pub fn registry_code(&self) -> u32 {
        self.code.unwrap_or(self.status.as_u16().into())
    }

    pub fn bad_request(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, detail)
    }

    pub fn unavailable(reason: impl ToString) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, reason.to_string())
    }

    pub fn bad_page_token() -> Self {
        Self::bad_request("page_token must be the next_page_token of the page before.")
    }

    pub fn not_ready() -> Self {
        Self::unavailable("The node is starting or stopping. Try again soon.")
    }

    pub fn no_partition(status: StatusCode, topic: &Topic, index: PartitionIndex) -> Self {
        let (name, last) = (&topic.name, topic.partitions.len().saturating_sub(1));
        Self::new(
            status,
            format!("Topic '{name}' has no partition {index}; its partitions are 0 to {last}."),
        )
    }

    /// Says which messages of a failed write were acknowledged all the same.
    pub fn with_stored(mut self, messages: Vec<Option<Position>>, inlet: Option<&str>) -> Self {
        let stored = messages.iter().flatten().count();
        if stored > 0 {
            let count = messages.len();
            let place =
                inlet.map(|name| format!(", at these places in '{name}'")).unwrap_or_default();
            self.detail +=
                &format!(" ({stored} of the request's {count} messages were stored{place})");
            self.messages = messages;
        }
        self
    }
}

impl From<Fault> for ApiError {
    fn from(fault: Fault) -> Self {
        let status = match fault.kind {
            FaultKind::Invalid => StatusCode::BAD_REQUEST,
            FaultKind::NotFound => StatusCode::NOT_FOUND,
            FaultKind::Conflict => StatusCode::CONFLICT,
            FaultKind::Forbidden => StatusCode::FORBIDDEN,
            FaultKind::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            FaultKind::DiskFull => StatusCode::INSUFFICIENT_STORAGE,
            FaultKind::Damaged => StatusCode::INTERNAL_SERVER_ERROR,
            FaultKind::Moving | FaultKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, fault.to_string())
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        Fault::from(error).into()
    }
}

impl From<millrace_registry::Error> for ApiError {
    fn from(error: millrace_registry::Error) -> Self {
        let status = StatusCode::from_u16(error.status()).unwrap_or(StatusCode::BAD_REQUEST);
        Self { code: Some(error.code()), ..Self::new(status, error.to_string()) }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let Self { status, detail, messages, .. } = self.clone();
        let title = status.canonical_reason().unwrap_or_default().to_owned();
        let problem = Problem {
            r#type: "about:blank".to_owned(),
            title,
            status: status.as_u16(),
            detail,
            messages,
        };
        let mut response = (status, [(CONTENT_TYPE, PROBLEM_JSON)], Json(problem)).into_response();
        if status == StatusCode::UNAUTHORIZED {
            let challenge =
                HeaderValue::from_static(r#"Bearer realm="millrace", Basic realm="millrace""#);
            response.headers_mut().insert(WWW_AUTHENTICATE, challenge);
        }
        // The console makes a page of it.
        response.extensions_mut().insert(self);
        response
    }
}

pub(crate) const PROBLEM_JSON: &str = "application/problem+json";
