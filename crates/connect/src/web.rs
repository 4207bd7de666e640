//! Calling a target over HTTP.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::redirect::Policy;
use reqwest::{Client, RequestBuilder, StatusCode, Url};
use serde::Deserialize;

use crate::secrets::is_web;
use crate::{Config, Failure, WriteError, with_causes};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_ANSWER_BYTES: usize = 8 << 20;
const MAX_REFUSAL_BYTES: usize = 16 << 10;
/// These would let a request reach, or pass for, another than the one that was configured.
const RESERVED_HEADERS: [&str; 4] = ["host", "content-length", "transfer-encoding", "connection"];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Credentials {
    username: Option<String>,
    password: Option<String>,
    token: Option<String>,
    api_key: Option<String>,
    headers: BTreeMap<String, String>,
}

impl Credentials {
    fn into_headers(self) -> Result<HeaderMap, String> {
        let basic = match (self.username, self.password) {
            (None, Some(_)) => return Err("credentials: password needs a username".to_owned()),
            (user, password) => user.map(|user| format!("{user}:{}", password.unwrap_or_default())),
        };
        let schemes = [
            basic.map(|pair| format!("Basic {}", BASE64_STANDARD.encode(pair))),
            self.token.map(|token| format!("Bearer {}", token.trim())),
            self.api_key.map(|key| format!("ApiKey {}", key.trim())),
        ];
        let logins = schemes.into_iter().flatten().map(|it| ("authorization".to_owned(), it));
        let mut headers = HeaderMap::new();
        for (name, value) in self.headers.into_iter().chain(logins) {
            let refusal = |why: &str| format!("credentials: header {name:?} {why}");
            let key = HeaderName::try_from(&name).ok();
            let key = key.filter(|key| !RESERVED_HEADERS.contains(&key.as_str()));
            let key = key.ok_or_else(|| refusal("cannot be set"))?;
            let mut value = HeaderValue::try_from(value).map_err(|_| refusal("has a bad value"))?;
            value.set_sensitive(true);
            if headers.insert(key, value).is_some() {
                return Err(refusal("is given twice"));
            }
        }
        Ok(headers)
    }
}

/// It calls its URL and nothing else: no proxy, and no redirect.
#[derive(Clone)]
pub(crate) struct Target {
    client: Client,
    pub url: Url,
}

impl Target {
    pub fn new(config: &Config, url: &str, credentials: Credentials) -> Result<Self, String> {
        let url = Url::parse(url).ok().filter(is_web);
        let url = url.ok_or("url must be a URL that starts with http:// or https://")?;
        if config.has_tls && url.scheme() != "https" {
            return Err("tls needs a url that starts with https://".to_owned());
        }
        let tls = millrace_tls::Connector::new(&config.tls).map_err(|why| why.to_string())?;
        let client = Client::builder()
            .tls_backend_preconfigured(tls.for_https())
            .no_proxy()
            .redirect(Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(ANSWER_TIMEOUT)
            .default_headers(credentials.into_headers()?);
        Ok(Self { client: client.build().map_err(|why| with_causes(&why))?, url })
    }

    /// Gives the start of a successful answer's body. The statuses in `refusals` blame a message.
    pub async fn post(
        &self,
        media_type: &str,
        body: Vec<u8>,
        refusals: &[u16],
    ) -> Result<Vec<u8>, WriteError> {
        let request =
            self.client.post(self.url.clone()).header(CONTENT_TYPE, media_type).body(body);
        let (status, body) = self.send(request).await?;
        if status.is_success() {
            return Ok(body);
        }
        let (origin, said) = (self.origin(), self.refusal(status, &body));
        Err(match status.as_u16() {
            code if refusals.contains(&code) => WriteError::Refused(said),
            300..400 => Failure::fatal(format!(
                "{origin} answered {status}, and redirects are not followed"
            ))
            .into(),
            code if may_pass(code) => Failure::Retry(said).into(),
            _ => Failure::Fatal(said).into(),
        })
    }

    /// What is at `path` below the URL, if anything.
    pub async fn get(
        &self,
        path: &[&str],
        query: Option<&str>,
    ) -> Result<Option<Vec<u8>>, Failure> {
        let mut url = self.url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        url.set_query(query);
        match self.send(self.client.get(url)).await? {
            (status, body) if status.is_success() => Ok(Some(body)),
            (StatusCode::NOT_FOUND, _) => Ok(None),
            (status, body) => Err(Failure::Retry(self.refusal(status, &body))),
        }
    }

    async fn send(&self, request: RequestBuilder) -> Result<(StatusCode, Vec<u8>), Failure> {
        let mut answer = request.send().await.map_err(|why| {
            let why = with_causes(&why.without_url());
            Failure::retry(format!("cannot reach {}: {why}", self.origin()))
        })?;
        let (status, mut body) = (answer.status(), Vec::new());
        let limit = if status.is_success() { MAX_ANSWER_BYTES } else { MAX_REFUSAL_BYTES };
        while body.len() < limit
            && let Ok(Some(chunk)) = answer.chunk().await
        {
            body.extend_from_slice(&chunk);
        }
        Ok((status, body))
    }

    fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    fn refusal(&self, status: StatusCode, body: &[u8]) -> String {
        format!("{} answered {status}: {}", self.origin(), String::from_utf8_lossy(body))
    }
}

/// A gateway answers 404 while its service is deployed.
pub(crate) fn may_pass(status: u16) -> bool {
    matches!(status, 404 | 408 | 409 | 423 | 425 | 429 | 500..)
}
