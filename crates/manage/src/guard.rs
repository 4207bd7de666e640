//! Who may call: the `Host` and `Origin` checks that keep web pages out, and the administrator's token.

use std::fs::{self, File};
use std::io::{self, Write};
use std::net::IpAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use axum::http::header::{AUTHORIZATION, HOST, ORIGIN};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use millrace_broker::Broker;
use millrace_settings::Settings;
use subtle::ConstantTimeEq;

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

pub(crate) struct Token(String);

impl Token {
    /// The administrator's token: the configured one or, where HTTP needs credentials, one kept in the first data directory.
    pub fn required(broker: &Broker, bound: IpAddr) -> io::Result<Option<Self>> {
        let settings = broker.settings();
        if let Some(token) = &settings.http_admin_token {
            return Ok(Some(Self(token.reveal().to_owned())));
        }
        let why = match (bound.to_canonical().is_loopback(), broker.guards_kafka()) {
            (true, false) => return Ok(None),
            (true, true) => "must not be a way around what guards Kafka's listeners",
            (false, _) => "is not on loopback",
        };
        let path = settings.log_dirs[0].join("admin.token");
        let token = Self::read_or_generate(&path).map_err(|why| {
            io::Error::new(why.kind(), format!("cannot keep a token in {}: {why}", path.display()))
        })?;
        tracing::info!(
            "HTTP {why}, so it needs a token. The administrator's is in {}",
            path.display()
        );
        Ok(Some(token))
    }

    fn read_or_generate(path: &Path) -> io::Result<Self> {
        match fs::read_to_string(path) {
            Ok(text) if !text.trim().is_empty() => return Ok(Self(text.trim().to_owned())),
            // A crash between creating and writing left it empty.
            Ok(_) => fs::remove_file(path)?,
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
        let token = BASE64_URL_SAFE_NO_PAD.encode(rand::random::<[u8; 32]>());
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
        file.write_all(format!("{token}\n").as_bytes())?;
        file.sync_all()?;
        Ok(Self(token))
    }

    pub fn reveal(&self) -> &str {
        &self.0
    }

    pub fn is(&self, text: &str) -> bool {
        text.as_bytes().ct_eq(self.0.as_bytes()).into()
    }
}

/// The token in a request's headers.
pub(crate) fn presented(headers: &HeaderMap) -> Option<String> {
    let (scheme, credentials) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    match scheme.to_ascii_lowercase().as_str() {
        "bearer" => Some(credentials.trim().into()),
        "basic" => {
            let pair = BASE64_STANDARD.decode(credentials.trim()).ok()?;
            String::from_utf8(pair.splitn(2, |byte| *byte == b':').nth(1)?.to_vec()).ok()
        }
        _ => None,
    }
}
