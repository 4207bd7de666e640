//! What a handler gives: a page's own content, which `frame` completes.

use axum::Extension;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use maud::{Markup, html};

use super::link::Link;
use crate::error::ApiError;

#[derive(Clone, Default)]
pub(super) struct Page {
    pub title: String,
    /// The pages above this one. The first is its entry in the navigation.
    pub trail: Vec<(String, Link)>,
    /// The line below the title.
    pub summary: Markup,
    pub actions: Markup,
    pub tabs: Markup,
    pub body: Markup,
    pub refusal: Option<ApiError>,
}

impl Page {
    pub fn new(title: impl Into<String>) -> Self {
        Self { title: title.into(), ..Self::default() }
    }

    pub fn under(mut self, title: &str, link: Link) -> Self {
        self.trail.push((title.to_owned(), link));
        self
    }

    pub fn summary(self, summary: Markup) -> Self {
        Self { summary, ..self }
    }

    pub fn about(self, words: &str) -> Self {
        self.summary(html! { (words) })
    }

    pub fn actions(self, actions: Markup) -> Self {
        Self { actions, ..self }
    }

    pub fn tabs(self, current: &str, tabs: impl IntoIterator<Item = (&'static str, Link)>) -> Self {
        let tabs = html! {
            nav.tabs aria-label="Views" {
                @for (label, link) in tabs {
                    a href=(link) aria-current=[(label == current).then_some("page")] { (label) }
                }
            }
        };
        Self { tabs, ..self }
    }

    pub fn body(self, body: Markup) -> Self {
        Self { body, ..self }
    }

    /// It is shown above the body, and its status is the answer's.
    pub fn refused(self, error: ApiError) -> Self {
        Self { refusal: Some(error), ..self }
    }

    pub fn status(&self) -> StatusCode {
        self.refusal.as_ref().map_or(StatusCode::OK, ApiError::status)
    }
}

impl IntoResponse for Page {
    fn into_response(self) -> Response {
        Extension(self).into_response()
    }
}
