//! A request for a page: who makes it, and the fields of its address and its form.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::num::NonZeroUsize;
use std::ops::Deref;
use std::str::FromStr;
use std::sync::Arc;

use axum::body::HttpBody;
use axum::extract::{FromRequest, Request};
use axum::http::header::ORIGIN;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use jiff::Timestamp;
use millrace_access::{Operation, Resource};

use super::link::Link;
use super::page::Page;
use crate::error::ApiError;
use crate::extract::Body;
use crate::model::PageQuery;
use crate::routes::{Api, Session};

/// The rows of a list on one page.
pub(super) const PAGE_ROWS: NonZeroUsize = NonZeroUsize::new(50).unwrap();
const MAX_FORM_BYTES: u64 = 4 << 20;
const MAX_LOGIN_BYTES: u64 = 16 << 10;
const MAX_FIELDS: usize = 100;

type Fields = BTreeMap<String, String>;

/// It stands for its [`Session`].
pub(super) struct Visit {
    session: Session,
    pub api: Arc<Api>,
    pub form: Form,
}

impl Deref for Visit {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.session
    }
}

impl Visit {
    /// Whether to offer something. The operation itself decides again.
    pub fn may(&self, operation: Operation, resource: Resource<'_>) -> bool {
        self.broker.may(&self.caller, operation, resource)
    }

    /// Refuses a form before it is filled in for nothing.
    pub fn require(&self, operation: Operation, resource: Resource<'_>) -> Result<(), ApiError> {
        Ok(self.broker.authorize(&self.caller, operation, resource)?)
    }

    /// Shows a form's page or, if it was posted, runs `action`. A refusal shows the page again.
    pub async fn answer<R: IntoResponse>(
        &self,
        page: Page,
        action: impl Future<Output = Result<R, ApiError>>,
    ) -> Result<Response, ApiError> {
        if !self.form.is_posted() {
            return Ok(page.into_response());
        }
        Ok(match action.await {
            Ok(next) => next.into_response(),
            Err(error) => page.refused(error).into_response(),
        })
    }
}

impl FromRequest<Arc<Api>> for Visit {
    type Rejection = ApiError;

    async fn from_request(request: Request, api: &Arc<Api>) -> Result<Self, ApiError> {
        let session = request.extensions().get::<Session>().cloned();
        let session = session.ok_or_else(ApiError::not_ready)?;
        Ok(Self {
            session,
            api: api.clone(),
            form: Form::read(request, api, MAX_FORM_BYTES).await?,
        })
    }
}

/// A form is posted to its page's own address, so what the query names needs no hidden field.
pub(super) struct Form {
    here: Link,
    posted: Option<Body<Fields>>,
    defaults: Fields,
}

impl Form {
    pub async fn of_stranger(request: Request, api: &Api) -> Result<Self, ApiError> {
        Self::read(request, api, MAX_LOGIN_BYTES).await
    }

    async fn read(request: Request, api: &Api, max_bytes: u64) -> Result<Self, ApiError> {
        let here = Link::of(request.uri()).without("done");
        let mut form = Self { here, posted: None, defaults: Fields::new() };
        if request.method() != Method::POST {
            return Ok(form);
        }
        // The guard has refused every origin but ours.
        if !request.headers().contains_key(ORIGIN) {
            let detail = "A form must come with its Origin header. Programs use /api/v1.";
            return Err(ApiError::new(StatusCode::FORBIDDEN, detail));
        }
        if request.body().size_hint().exact().is_none_or(|size| size > max_bytes) {
            let detail = format!("This form must state its length, of at most {max_bytes} bytes.");
            return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, detail));
        }
        form.posted = Some(Body::read(request, api, parse_fields).await?);
        Ok(form)
    }

    pub fn is_posted(&self) -> bool {
        self.posted.is_some()
    }

    pub fn here(&self) -> Link {
        self.here.clone()
    }

    /// What a field shows until the form is posted.
    pub fn prefill(&mut self, name: &str, value: impl Display) {
        if !self.is_posted() {
            self.defaults.insert(name.to_owned(), value.to_string());
        }
    }

    pub fn prefill_tags(&mut self, tags: &BTreeMap<String, String>) {
        let lines = tags.iter().map(|(key, value)| format!("{key}:{value}\n"));
        self.prefill("tags", String::from_iter(lines));
    }

    /// Exactly as it was given, even if empty.
    pub fn raw(&self, name: &str) -> Option<&str> {
        let in_address = self.here.query().get(name).map(String::as_str);
        self.posted(name).or(self.default_of(name)).or(in_address)
    }

    /// Never from the address, which whoever made the link has chosen.
    pub fn posted(&self, name: &str) -> Option<&str> {
        self.posted.as_ref()?.json.get(name).map(String::as_str)
    }

    pub fn secret(&self, name: &str) -> Option<String> {
        self.posted(name).filter(|text| !text.is_empty()).map(str::to_owned)
    }

    /// Without the spaces around it. `None` if that leaves nothing.
    pub fn text(&self, name: &str) -> Option<String> {
        self.raw(name).map(str::trim).filter(|text| !text.is_empty()).map(str::to_owned)
    }

    /// With the spaces around it, as for a key. `None` if it is empty.
    pub fn exact(&self, name: &str) -> Option<String> {
        self.raw(name).filter(|text| !text.is_empty()).map(str::to_owned)
    }

    /// A text area's content. Browsers send each of its line breaks as CRLF.
    pub fn lines(&self, name: &str) -> String {
        self.raw(name).unwrap_or_default().replace("\r\n", "\n")
    }

    fn default_of(&self, name: &str) -> Option<&str> {
        self.defaults.get(name).map(String::as_str)
    }

    /// A box that is cleared is not sent at all, so the address must not speak for it.
    pub fn is_checked(&self, name: &str) -> bool {
        let state = if self.is_posted() { self.posted(name) } else { self.default_of(name) };
        state == Some("true")
    }

    pub fn parse<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>, ApiError> {
        let parsed = self.text(name).map(|text| text.parse::<T>()).transpose();
        parsed.map_err(|why| ApiError::bad_request(format!("{name}: {why}.")))
    }

    pub fn need<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T, ApiError> {
        self.parse(name)?.ok_or_else(|| missing(name))
    }

    /// In UTC, unless it names a zone.
    pub fn time(&self, name: &str) -> Result<Option<Timestamp>, ApiError> {
        let parse = |text: String| text.parse::<Timestamp>().or(format!("{text}Z").parse());
        self.text(name).map(parse).transpose().map_err(|_| {
            ApiError::bad_request(format!("{name}: expected a time such as 2027-01-31T08:00:00."))
        })
    }

    /// A text area with a key, `separator` and a value on each line.
    pub fn pairs(&self, name: &str, separator: char) -> Result<Vec<(String, String)>, ApiError> {
        let lines = self.raw(name).unwrap_or_default().trim_start_matches('\u{feff}').lines();
        let pairs =
            lines.zip(1..).filter(|(line, _)| !line.trim().is_empty()).map(|(line, number)| {
                let (key, value) = line.split_once(separator).ok_or_else(|| {
                    ApiError::bad_request(format!(
                        "{name}: line {number} is not KEY{separator}VALUE."
                    ))
                })?;
                Ok((key.trim().to_owned(), value.trim().to_owned()))
            });
        pairs.collect()
    }

    pub fn page_query(&self) -> PageQuery {
        PageQuery {
            limit: Some(PAGE_ROWS),
            page_token: self.exact("page"),
            tag: self.text("tag"),
            search: self.text("search"),
        }
    }
}

pub(super) fn missing(name: &str) -> ApiError {
    ApiError::bad_request(format!("{name}: a value is needed."))
}

fn parse_fields(body: &[u8]) -> Result<Fields, ApiError> {
    let mut pairs = form_urlencoded::parse(body).into_owned();
    let fields = pairs.by_ref().take(MAX_FIELDS).collect();
    match pairs.next() {
        None => Ok(fields),
        Some(_) => Err(ApiError::bad_request(format!("A form may have {MAX_FIELDS} fields."))),
    }
}
