//! Logging in and out, and the cookie in between.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::header::{COOKIE, SET_COOKIE};
use axum::http::{HeaderMap, HeaderName};
use axum::response::{IntoResponse, Redirect, Response};
use maud::html;

use super::frame;
use super::link::Link;
use super::page::Page;
use super::visit::{Form, Visit};
use crate::error::ApiError;
use crate::login::{Backend, SESSION_LIFETIME};
use crate::routes::Api;

const COOKIE_NAME: &str = "millrace_session";

pub(super) fn cookie(headers: &HeaderMap) -> Option<&str> {
    let lines =
        headers.get_all(COOKIE).iter().filter_map(|line| str::from_utf8(line.as_bytes()).ok());
    let mut cookies = lines.flat_map(|line| line.split(';'));
    cookies.find_map(|cookie| cookie.trim().strip_prefix(COOKIE_NAME)?.strip_prefix('='))
}

/// `Lax` lets the link in an alert open its page. Forms are guarded by their origin.
fn set_cookie(backend: &Backend, value: &str, lifetime: Duration) -> [(HeaderName, String); 1] {
    let secure = if backend.broker.settings().http_tls.is_some() { "; Secure" } else { "" };
    let attributes = format!("Path=/; Max-Age={}; HttpOnly; SameSite=Lax", lifetime.as_secs());
    [(SET_COOKIE, format!("{COOKIE_NAME}={value}; {attributes}{secure}"))]
}

pub(super) fn send_to_login(backend: &Backend, wanted: &Link) -> Response {
    let next = Some(wanted).filter(|link| !matches!(link.path(), "/" | "/logout"));
    let login = Link::to("/login").with_some("next", next);
    (set_cookie(backend, "", Duration::ZERO), login).into_response()
}

pub(super) async fn log_in(
    State(api): State<Arc<Api>>,
    Extension(peer): Extension<SocketAddr>,
    request: Request,
) -> Response {
    try_to_log_in(&api, peer, request).await.unwrap_or_else(|error| frame::bare_refusal(&error))
}

async fn try_to_log_in(
    api: &Api,
    peer: SocketAddr,
    request: Request,
) -> Result<Response, ApiError> {
    let (backend, form) = (api.ready()?, Form::of_stranger(request, api).await?);
    let next = Redirect::to(form.raw("next").filter(|next| is_local(next)).unwrap_or("/"));
    if !backend.needs_credentials() {
        return Ok(next.into_response());
    }
    let page = Page::new("Log in").body(html! {
        form.fields method="post" {
            (form.field("user", "User").focused().completes("username")
                .hint("Leave it empty to log in with a token."))
            (form.field("password", "Password or token").secret().required().completes("current-password"))
            button.button.primary { "Log in" }
        }
    });
    if !form.is_posted() {
        return Ok(frame::bare(page));
    }
    let (user, secret) = (form.text("user").unwrap_or_default(), form.posted("password"));
    Ok(match backend.open_session(peer.ip(), &user, secret.unwrap_or_default()).await {
        Ok(value) => (set_cookie(backend, &value, SESSION_LIFETIME), next).into_response(),
        Err(error) => frame::bare(page.refused(error)),
    })
}

pub(super) async fn log_out(headers: HeaderMap, visit: Visit) -> Result<Response, ApiError> {
    visit.close(cookie(&headers).unwrap_or_default()).await?;
    Ok(send_to_login(visit.api.ready()?, &Link::to("/")))
}

/// Browsers read `\` as `/`, and drop tabs and line breaks.
fn is_local(address: &str) -> bool {
    address.strip_prefix('/').is_some_and(|rest| !rest.starts_with(['/', '\\']))
        && address.bytes().all(|byte| byte.is_ascii_graphic())
}
