//! The keys with which an issuer signs OAUTHBEARER tokens, read from its JWKS again and again.

use std::error::Error;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use millrace_access::sasl::KeySet;
use millrace_settings::{KeySource, OAuth};
use reqwest::redirect::Policy;
use tokio::sync::{Notify, watch};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

const MAX_DOCUMENT_BYTES: usize = 1 << 20;
const READ_TIMEOUT: Duration = Duration::from_secs(10);
/// Strangers can ask for a reading, so they get no more than one in this time.
const LEAST_PAUSE: Duration = Duration::from_secs(1);

type Failure = Box<dyn Error + Send + Sync>;

#[derive(Default)]
pub(crate) struct Issuer {
    state: watch::Sender<State>,
    asked: Notify,
}

#[derive(Default)]
struct State {
    /// The last that could be read. They stay in force while the issuer is down.
    keys: Option<Arc<KeySet>>,
    readings_begun: u64,
    readings_ended: u64,
    last_succeeded: bool,
}

impl Issuer {
    pub fn keys(&self) -> Option<Arc<KeySet>> {
        self.state.borrow().keys.clone()
    }

    /// Waits for a reading that begins after this call, and says whether it succeeded.
    pub async fn read_again(&self) -> bool {
        let mut states = self.state.subscribe();
        let begun = states.borrow().readings_begun;
        self.asked.notify_one();
        let state = states.wait_for(|state| state.readings_ended > begun).await;
        state.is_ok_and(|state| state.last_succeeded)
    }

    pub async fn follow(&self, listener: &str, oauth: &OAuth) {
        let mut retry = oauth.first_retry;
        loop {
            self.state.send_modify(|state| state.readings_begun += 1);
            let reading = read(&oauth.keys).await;
            match &reading {
                Ok(keys) if keys.is_empty() => {
                    tracing::warn!("The JWKS of listener {listener} has no public key for signing");
                }
                Ok(_) => {}
                Err(error) => {
                    let causes =
                        std::iter::successors(Some(&**error as &dyn Error), |&it| it.source());
                    let why = causes.map(ToString::to_string).collect::<Vec<_>>().join(": ");
                    tracing::warn!("Cannot read the JWKS of listener {listener}: {why}");
                }
            }
            let keys = reading.ok().map(Arc::new);
            let succeeded = keys.is_some();
            self.state.send_modify(|state| {
                state.keys = keys.or(state.keys.take());
                state.readings_ended += 1;
                state.last_succeeded = succeeded;
            });
            if succeeded {
                retry = oauth.first_retry;
                sleep(LEAST_PAUSE.min(oauth.refresh)).await;
                _ = timeout(oauth.refresh.saturating_sub(LEAST_PAUSE), self.asked.notified()).await;
            } else {
                sleep(retry).await;
                retry = retry.saturating_mul(2).min(oauth.longest_retry);
            }
        }
    }
}

async fn read(source: &KeySource) -> Result<KeySet, Failure> {
    let document = match source.clone() {
        KeySource::File(path) => spawn_blocking(move || read_file(&path)).await??,
        KeySource::Web { url, authority } => {
            let client = spawn_blocking(move || client(authority.as_deref())).await??;
            // A URL may hold a password.
            download(client, &url).await.map_err(reqwest::Error::without_url)?
        }
    };
    if document.len() > MAX_DOCUMENT_BYTES {
        return Err(format!("it has more than {MAX_DOCUMENT_BYTES} bytes").into());
    }
    Ok(KeySet::parse(&document)?)
}

fn read_file(path: &Path) -> Result<Vec<u8>, Failure> {
    let mut document = Vec::new();
    let most = MAX_DOCUMENT_BYTES as u64 + 1;
    let read = File::open(path).and_then(|file| file.take(most).read_to_end(&mut document));
    read.map_err(|error| format!("{}: {error}", path.display()))?;
    Ok(document)
}

/// It contacts the configured address, and no other.
fn client(authority: Option<&Path>) -> Result<reqwest::Client, Failure> {
    let tls = millrace_tls::https_client(authority)?;
    let builder = reqwest::Client::builder().tls_backend_preconfigured(tls);
    Ok(builder.no_proxy().redirect(Policy::none()).timeout(READ_TIMEOUT).build()?)
}

/// It stops once the document is too large.
async fn download(client: reqwest::Client, url: &str) -> reqwest::Result<Vec<u8>> {
    let mut response = client.get(url).send().await?.error_for_status()?;
    let mut document = Vec::new();
    while document.len() <= MAX_DOCUMENT_BYTES
        && let Some(chunk) = response.chunk().await?
    {
        document.extend_from_slice(&chunk);
    }
    Ok(document)
}
