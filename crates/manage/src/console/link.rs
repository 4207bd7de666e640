//! Addresses of pages, and the names in them.

use std::collections::BTreeMap;
use std::fmt;

use axum::extract::FromRequestParts;
use axum::http::Uri;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Redirect, Response};

use crate::error::ApiError;
use crate::extract::Segments;

/// As a response, it sends the browser there.
#[derive(Clone, Debug)]
pub(super) struct Link {
    path: String,
    query: BTreeMap<String, String>,
}

/// What a form has achieved. An address names only one of these, so no link can put words on a page.
#[derive(Clone, Copy, Debug)]
pub(super) enum Done {
    Created,
    Saved,
    Deleted,
    Sent,
    Skipped,
    Reset,
}

impl Done {
    const ALL: [Self; 6] =
        [Self::Created, Self::Saved, Self::Deleted, Self::Sent, Self::Skipped, Self::Reset];

    pub fn words(self) -> &'static str {
        match self {
            Self::Created => "Created.",
            Self::Saved => "The change is saved.",
            Self::Deleted => "Deleted.",
            Self::Sent => "The message is stored.",
            Self::Skipped => "The message is skipped. The group goes on after it.",
            Self::Reset => "The group is reset.",
        }
    }

    fn key(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

impl Link {
    pub fn to(path: &'static str) -> Self {
        Self { path: path.to_owned(), query: BTreeMap::new() }
    }

    pub fn of(uri: &Uri) -> Self {
        let query = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
        Self { path: uri.path().to_owned(), query: query.into_owned().collect() }
    }

    pub fn topic(name: &str) -> Self {
        Self::to("/topics").join(name)
    }

    pub fn group(name: &str) -> Self {
        Self::to("/groups").join(name)
    }

    /// The page below this one, without the query.
    pub fn join(&self, name: impl fmt::Display) -> Self {
        let name = name.to_string();
        let mark = if needs_mark(&name) { "~" } else { "" };
        let escaped: String = form_urlencoded::byte_serialize(name.as_bytes()).collect();
        let path = format!("{}/{mark}{}", self.path, escaped.replace('+', "%20"));
        Self { path, query: BTreeMap::new() }
    }

    pub fn with(self, key: &str, value: impl fmt::Display) -> Self {
        self.with_some(key, Some(value))
    }

    pub fn with_some(mut self, key: &str, value: Option<impl fmt::Display>) -> Self {
        self.query.extend(value.map(|value| (key.to_owned(), value.to_string())));
        self
    }

    pub fn without(mut self, key: &str) -> Self {
        self.query.remove(key);
        self
    }

    pub fn after(self, done: Done) -> Self {
        self.with("done", done.key())
    }

    pub fn done(&self) -> Option<Done> {
        let key = self.query.get("done")?;
        Done::ALL.into_iter().find(|done| done.key() == *key)
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    pub fn query(&self) -> &BTreeMap<String, String> {
        &self.query
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.path)?;
        if self.query.is_empty() {
            return Ok(());
        }
        let mut query = form_urlencoded::Serializer::new(String::new());
        write!(f, "?{}", query.extend_pairs(&self.query).finish())
    }
}

impl IntoResponse for Link {
    fn into_response(self) -> Response {
        Redirect::to(&self.to_string()).into_response()
    }
}

/// A browser takes `.` and `..` out of a path however they are escaped, and an empty name leaves no trace.
/// These get a `~` in front, and so do the names that would then be mistaken for them.
fn needs_mark(name: &str) -> bool {
    matches!(name.trim_start_matches('~'), "" | "." | "..")
}

/// The one name in a page's path, as it was given to [`Link::join`].
pub(super) struct Named(pub String);

impl<S: Send + Sync> FromRequestParts<S> for Named {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        let Segments(name) = Segments::<String>::from_request_parts(parts, state).await?;
        Ok(Self(name.strip_prefix('~').filter(|rest| needs_mark(rest)).unwrap_or(&name).to_owned()))
    }
}
