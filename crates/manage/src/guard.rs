//! The `Host` and `Origin` checks that keep web pages out.

use std::net::IpAddr;

use axum::http::header::{HOST, ORIGIN};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode};
use millrace_settings::Settings;

use crate::error::ApiError;

/// The names that this node answers to.
///
/// A page can point a name of its own at this machine, and its requests then count as same-origin. So only names
/// that the administrator chose are served. An IP address cannot be pointed elsewhere, and is always fine.
pub(crate) struct Hosts(Vec<String>);

impl Hosts {
    pub fn new(settings: &Settings) -> Self {
        let advertised = settings.listeners.iter().map(|listener| listener.advertised(0).host);
        let allowed = settings.http_allowed_hosts.iter().filter_map(|name| host_of(name));
        let own = ["localhost".to_owned(), settings.http_listener.host.clone()];
        let registry = settings.registry_listener.iter().map(|address| address.host.clone());
        Self(own.into_iter().chain(registry).chain(advertised).chain(allowed).collect())
    }

    pub fn check(&self, headers: &HeaderMap) -> Result<(), ApiError> {
        let authority = headers.get(HOST).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let host = host_of(authority)
            .ok_or_else(|| ApiError::bad_request("The request needs a valid Host header."))?;
        let is_address = host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
        if !is_address && !self.0.iter().any(|name| name.eq_ignore_ascii_case(&host)) {
            let detail = format!(
                "This node does not answer to the name {host}. Add it to http.allowed.hosts."
            );
            return Err(ApiError::new(StatusCode::FORBIDDEN, detail));
        }
        let is_own = |origin: &str| {
            let origin = origin.strip_prefix("http://").or_else(|| origin.strip_prefix("https://"));
            origin.is_some_and(|origin| origin.eq_ignore_ascii_case(authority))
        };
        if !headers.get_all(ORIGIN).iter().all(|origin| origin.to_str().is_ok_and(is_own)) {
            return Err(ApiError::new(
                StatusCode::FORBIDDEN,
                "Requests from pages of another origin are refused.",
            ));
        }
        Ok(())
    }
}

fn host_of(authority: &str) -> Option<String> {
    let parsed: Authority = authority.parse().ok().filter(|_| !authority.contains('@'))?;
    Some(parsed.host().to_owned()).filter(|host| !host.is_empty())
}
