//! Opening an object store by its URL.

use std::any::Any;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use object_store::aws::AmazonS3Builder;
use object_store::client::{HttpClient, HttpConnector};
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ClientOptions, ObjectStore, RetryConfig};
use reqwest::Url;

use crate::Store;
use crate::directory::Directory;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// For one attempt at one request.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

/// `file:///dir` or `s3://bucket/prefix`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    Directory(PathBuf),
    Bucket { name: String, prefix: Path },
}

/// How an S3 server is reached. A directory needs none of it.
#[derive(Clone, Debug, Default)]
pub struct Access {
    /// `None` is Amazon's, in the region.
    pub endpoint: Option<String>,
    /// `None` is `us-east-1`.
    pub region: Option<String>,
    /// A PEM file of the authorities to trust, in place of the operating system's.
    pub ca_file: Option<PathBuf>,
    pub keys: Option<Keys>,
}

#[derive(Clone)]
pub struct Keys {
    pub access: String,
    pub secret: String,
    pub session_token: Option<String>,
}

/// It never repeats a URL or a key, either of which may hold a secret.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("expected a URL like file:///directory or s3://bucket/prefix")]
    Url,
    #[error("the endpoint must be a URL like https://host:port, without credentials or a query")]
    Endpoint,
    #[error("the region may hold only letters, digits, '_' and '-'")]
    Region,
    #[error("an S3 store needs an access key and a secret key, in printable ASCII")]
    Keys,
    #[error("cannot open the store: {0}")]
    Failed(String),
}

#[derive(Debug)]
struct Connector(reqwest::Client);

/// Opens the store at `url`, with its prefix as the root. It contacts nobody yet, and later only the
/// endpoint: there is no proxy, no redirect and no search for credentials. A missing directory is an error.
pub fn open(url: &str, access: &Access) -> Result<Arc<dyn Store>, OpenError> {
    let (name, prefix) = match Location::parse(url)? {
        Location::Directory(path) => return Ok(Arc::new(Directory::open(path).map_err(failed)?)),
        Location::Bucket { name, prefix } => (name, prefix),
    };
    let tls = millrace_tls::https_client(access.ca_file.as_deref()).map_err(failed)?;
    Ok(Arc::new(open_bucket(name, prefix, access, tls)?))
}

/// [`open`] for a bucket, with all that the library can do there. `tls` is a configuration from
/// `millrace_tls`, and takes the place of `access.ca_file`.
pub fn open_bucket(
    name: String,
    prefix: Path,
    access: &Access,
    tls: impl Any,
) -> Result<Arc<dyn ObjectStore>, OpenError> {
    let keys = access.checked()?;
    let client = reqwest::Client::builder()
        .tls_backend_preconfigured(tls)
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .timeout(REQUEST_TIMEOUT);
    let retry =
        RetryConfig { max_retries: 3, retry_timeout: CONNECT_TIMEOUT, ..RetryConfig::default() };
    let mut builder = AmazonS3Builder::new()
        .with_bucket_name(name)
        .with_access_key_id(&keys.access)
        .with_secret_access_key(&keys.secret)
        .with_retry(retry)
        .with_http_connector(Connector(client.build().map_err(failed)?));
    if let Some(token) = &keys.session_token {
        builder = builder.with_token(token);
    }
    if let Some(region) = &access.region {
        builder = builder.with_region(region);
    }
    if let Some(endpoint) = &access.endpoint {
        builder = builder.with_endpoint(checked_endpoint(endpoint)?).with_allow_http(true);
    }
    Ok(Arc::new(PrefixStore::new(builder.build().map_err(failed)?, prefix)))
}

impl Location {
    pub fn parse(text: &str) -> Result<Self, OpenError> {
        let url = plain_url(text).ok_or(OpenError::Url)?;
        match (url.scheme(), url.host_str(), url.port()) {
            ("file", None, None) if text.contains(":///") => {
                url.to_file_path().map(Self::Directory).map_err(|()| OpenError::Url)
            }
            ("s3", Some(name), None) if is_name(name, b"._-") && !name.starts_with('.') => {
                let prefix = Path::from_url_path(url.path()).map_err(|_| OpenError::Url)?;
                Ok(Self::Bucket { name: name.to_owned(), prefix })
            }
            _ => Err(OpenError::Url),
        }
    }
}

/// Two spellings of one location give one URL.
impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Directory(path) => {
                Url::from_directory_path(path).map_err(|()| fmt::Error)?.fmt(f)
            }
            Self::Bucket { name, prefix } => write!(f, "s3://{name}/{prefix}"),
        }
    }
}

impl Access {
    /// Without keys, the library would ask the machine's metadata address for some.
    fn checked(&self) -> Result<&Keys, OpenError> {
        if self.region.as_deref().is_some_and(|region| !is_name(region, b"_-")) {
            return Err(OpenError::Region);
        }
        let is_printable =
            |text: &String| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic());
        let is_sound = |keys: &&Keys| {
            [&keys.access, &keys.secret].into_iter().chain(&keys.session_token).all(is_printable)
        };
        self.keys.as_ref().filter(is_sound).ok_or(OpenError::Keys)
    }
}

impl fmt::Debug for Keys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[hidden]")
    }
}

impl HttpConnector for Connector {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.0.clone()))
    }
}

fn plain_url(text: &str) -> Option<Url> {
    let url = Url::parse(text.trim()).ok()?;
    let extras = [url.password(), url.query(), url.fragment()];
    (url.username().is_empty() && extras == [None; 3]).then_some(url)
}

fn checked_endpoint(text: &str) -> Result<String, OpenError> {
    let is_sound = |url: &Url| {
        let host = url.host_str().unwrap_or_default();
        matches!(url.scheme(), "http" | "https")
            && is_name(host, b"._-[]:")
            && is_name(url.path(), b"._-/")
    };
    plain_url(text).filter(is_sound).map(String::from).ok_or(OpenError::Endpoint)
}

fn is_name(text: &str, others: &[u8]) -> bool {
    !text.is_empty() && text.bytes().all(|it| it.is_ascii_alphanumeric() || others.contains(&it))
}

fn failed(error: impl fmt::Display) -> OpenError {
    OpenError::Failed(error.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_spellings_of_a_location_are_one() {
        let spelt = |url| Location::parse(url).unwrap().to_string();
        assert_eq!(spelt(" S3://bucket/a/b/ "), "s3://bucket/a/b");
        assert_eq!(spelt("file:///var/a b"), spelt("file:///var/a%20b/"));
    }

    #[test]
    fn other_urls_are_refused() {
        for url in ["", "/dir", "file:dir", "file://host/dir", "s3://", "s3://k:s@b", "s3://b?x"] {
            assert!(matches!(Location::parse(url), Err(OpenError::Url)), "{url}");
        }
    }

    #[test]
    fn a_bucket_is_not_opened_without_keys() {
        let access = Access { endpoint: Some("http://127.0.0.1:1".into()), ..Access::default() };
        assert!(matches!(open("s3://bucket", &access), Err(OpenError::Keys)));
    }
}
