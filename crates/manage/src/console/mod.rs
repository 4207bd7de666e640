//! The web console: pages rendered on the server, from the same `Session` functions as the API.
//!
//! A page is a handler in `pages` that takes a [`visit::Visit`] and builds a [`page::Page`] from the
//! parts in `kit`. [`admit`] finds the session first, and puts the page or the error in its frame afterwards.
//! Pages hold no rules, and a `GET` changes nothing. Whatever a user wrote is shown by `kit::text`,
//! and goes into an address by [`link::Link`].

mod frame;
mod kit;
mod link;
mod login;
mod page;
mod pages;
mod visit;

use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Router};

use self::link::Link;
use crate::routes::Api;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

const STYLE: &str = concat!(
    include_str!("assets/base.css"),
    include_str!("assets/frame.css"),
    include_str!("assets/parts.css"),
    include_str!("assets/figures.css"),
);

/// Each with its path and its type. They need no login.
const ASSETS: [(&str, &str, &str); 3] = [
    ("/assets/console.css", "text/css; charset=utf-8", STYLE),
    ("/assets/console.js", "text/javascript; charset=utf-8", include_str!("assets/console.js")),
    ("/assets/logo.svg", "image/svg+xml", include_str!("assets/logo.svg")),
];

pub(crate) fn router(api: Arc<Api>) -> Router<Arc<Api>> {
    let mut router = pages::router()
        .route("/logout", post(login::log_out))
        .route_layer(middleware::from_fn_with_state(api, admit))
        .route("/login", get(login::log_in).post(login::log_in));
    for (path, kind, content) in ASSETS {
        router = router.route(path, get(async move || ([(CONTENT_TYPE, kind)], content)));
    }
    router.route_layer(middleware::map_response(confine))
}

async fn admit(
    State(api): State<Arc<Api>>,
    Extension(peer): Extension<SocketAddr>,
    mut request: Request,
    next: Next,
) -> Response {
    let here = Link::of(request.uri());
    let backend = match api.ready() {
        Ok(backend) => backend,
        Err(error) => return frame::bare_refusal(&error),
    };
    let cookie = login::cookie(request.headers()).map(str::to_owned);
    let Some(session) = backend.resume_session(peer.ip(), cookie.as_deref()).await else {
        return login::send_to_login(backend, &here);
    };
    request.extensions_mut().insert(session.clone());
    let response = next.run(request).await;
    frame::around(response, &session, &here, backend.needs_credentials())
}

async fn confine(response: Response) -> impl IntoResponse {
    let headers = [
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        // With `no-referrer`, a browser would send its own forms with the origin `null`.
        (REFERRER_POLICY, "same-origin"),
        (CACHE_CONTROL, "no-store"),
    ];
    (headers, response)
}
