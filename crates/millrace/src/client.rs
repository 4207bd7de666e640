//! Calls to a node's HTTP API, and errors that say what to do next.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use millrace_manage::model::Topic;
use millrace_settings::{Material, TlsSettings};
use millrace_tls::Connector;
use reqwest::{Method, RequestBuilder, Response, StatusCode, Url};
use serde::de::DeserializeOwned;

use crate::output;

const DEFAULT_URL: &str = "http://127.0.0.1:9644";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Shorter than the node's, so that no request goes out on a connection that it is just closing.
const IDLE_TIMEOUT: Duration = Duration::from_secs(15);
/// Longer than any wait that a command asks the node for.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
#[group(id = "client")]
#[command(next_help_heading = "Client options")]
pub struct Args {
    /// A node's HTTP address [default: MILLRACE_URL, or http://127.0.0.1:9644]. A token comes from MILLRACE_TOKEN
    #[arg(long, global = true)]
    pub url: Option<String>,
    /// Act on this instance of the fleet at --url
    #[arg(long = "instance", global = true, value_name = "NAME", value_parser = path_segment)]
    pub within: Option<String>,
    /// The certificates to trust for TLS [default: MILLRACE_CA, or the operating system's]
    #[arg(long, global = true, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// A client certificate, as PEM or PKCS12 [default: MILLRACE_CERT]. A password comes from MILLRACE_KEY_PASSWORD
    #[arg(long, global = true, value_name = "FILE")]
    cert: Option<PathBuf>,
    /// Its private key, if that is in a file of its own [default: MILLRACE_CERT_KEY]
    #[arg(long, global = true, value_name = "FILE")]
    cert_key: Option<PathBuf>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

impl Args {
    pub fn names_certificates(&self) -> bool {
        self.ca.is_some() || self.cert.is_some() || self.cert_key.is_some()
    }

    pub fn connector(&self) -> anyhow::Result<Connector> {
        let file = |option: &Option<PathBuf>, name: &str| {
            option.clone().or_else(|| variable(name).map(PathBuf::from)).map(Material::File)
        };
        let own = [file(&self.cert_key, "MILLRACE_CERT_KEY"), file(&self.cert, "MILLRACE_CERT")];
        let password = variable("MILLRACE_KEY_PASSWORD").map(|it| ("ssl.key.password".into(), it));
        Ok(Connector::new(&TlsSettings {
            keystore: own.into_iter().flatten().collect(),
            truststore: file(&self.ca, "MILLRACE_CA"),
            ..TlsSettings::of_client(password.as_slice())?
        })?)
    }
}

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    base: Url,
    token: Option<String>,
    instance: Option<String>,
    /// Whether results are printed as JSON.
    pub json: bool,
}

/// A node's answer that is an error.
#[derive(Debug, thiserror::Error)]
#[error("{text}")]
pub struct Refused {
    status: StatusCode,
    text: String,
}

/// What a problem document and an error of the registry have in common.
#[derive(serde::Deserialize)]
struct Reason {
    #[serde(alias = "message")]
    detail: String,
}

impl Refused {
    pub fn status_of(error: &anyhow::Error) -> Option<StatusCode> {
        error.downcast_ref::<Self>().map(|refused| refused.status)
    }
}

impl Client {
    pub fn new(args: &Args) -> anyhow::Result<Self> {
        let given = args
            .url
            .clone()
            .or_else(|| variable("MILLRACE_URL"))
            .unwrap_or_else(|| DEFAULT_URL.to_owned());
        let url = if given.contains("://") { given.clone() } else { format!("http://{given}") };
        let base = Url::parse(&url)
            .with_context(|| format!("{given} is not a URL like http://HOST:PORT"))?;
        if !["http", "https"].contains(&base.scheme()) {
            bail!("a node speaks http:// or https://, not {}://", base.scheme());
        }
        // The token goes to the node that was named and to nobody else.
        let http = reqwest::Client::builder()
            .tls_backend_preconfigured(args.connector()?.for_https())
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(ANSWER_TIMEOUT)
            .pool_idle_timeout(IDLE_TIMEOUT)
            .build()?;
        Ok(Self {
            http,
            base,
            instance: args.within.clone(),
            token: variable("MILLRACE_TOKEN"),
            json: args.json,
        })
    }

    /// Starts a request for `path`, which lies under `/api/v1`.
    pub fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        self.request_under(method, &["api", "v1"], path)
    }

    /// The same under `/registry`.
    pub fn to_registry(&self, method: Method, path: &[&str]) -> RequestBuilder {
        self.request_under(method, &["registry"], path)
    }

    fn request_under(&self, method: Method, root: &[&str], path: &[&str]) -> RequestBuilder {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            let instance = self.instance.iter().flat_map(|name| ["instances", name.as_str()]);
            segments.pop_if_empty().extend(root).extend(instance).extend(path);
        }
        let request = self.http.request(method, url);
        match &self.token {
            Some(token) => request.bearer_auth(token),
            None => request,
        }
    }

    pub async fn call<T: DeserializeOwned>(&self, request: RequestBuilder) -> anyhow::Result<T> {
        let body =
            self.send(request).await?.bytes().await.map_err(|error| self.no_answer(&error))?;
        serde_json::from_slice(&body).with_context(|| self.not_a_node())
    }

    pub async fn send(&self, request: RequestBuilder) -> anyhow::Result<Response> {
        let response = request.send().await.map_err(|error| self.no_answer(&error))?;
        let status = response.status();
        let is_about_a_topic = response.url().path().contains("/api/v1/topics/");
        if status.is_success() {
            return Ok(response);
        }
        let Ok(problem) = response.json::<Reason>().await else {
            bail!("{} ({status})", self.not_a_node())
        };
        let next_step = match status {
            StatusCode::UNAUTHORIZED => {
                "\nSet MILLRACE_TOKEN to a user's token, to the node's http.admin.token, or to what its admin.token file holds."
            }
            StatusCode::NOT_FOUND if is_about_a_topic => {
                "\n`millrace topic list` shows the topics, and `millrace topic create NAME` makes one."
            }
            _ => "",
        };
        Err(Refused { status, text: problem.detail + next_step }.into())
    }

    /// Deletes the `noun` that the last part of `path` names, and says so.
    pub async fn delete(&self, noun: &str, path: &[&str]) -> anyhow::Result<()> {
        self.send(self.request(Method::DELETE, path)).await?;
        let name = path.last().copied().unwrap_or_default();
        if self.json {
            return output::json(&serde_json::json!({ "deleted": name }));
        }
        output::line(format_args!("Deleted {noun} {}.", output::inline(name)))
    }

    pub async fn topic(&self, name: &str) -> anyhow::Result<Topic> {
        self.call(self.request(Method::GET, &["topics", name])).await
    }

    fn no_answer(&self, error: &reqwest::Error) -> anyhow::Error {
        let cause = anyhow::Chain::new(error).last().map(ToString::to_string).unwrap_or_default();
        let node = self.base.origin().ascii_serialization();
        let next_step = if cause.to_lowercase().contains("certificate") {
            "--ca names the authority to trust, and --cert and --cert-key a client certificate."
        } else if error.is_connect() {
            "Start a node with `millrace serve`, or name one with --url or MILLRACE_URL."
        } else {
            "Check that the node is running, and that this is its HTTP address, not its Kafka address. With http.ssl.* it needs https://."
        };
        anyhow!("no answer from {node}: {cause}\n{next_step}")
    }

    fn not_a_node(&self) -> String {
        format!(
            "{} does not answer like a Millrace node; check --url",
            self.base.origin().ascii_serialization()
        )
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// Refuses the names that would change the meaning of a URL's path. The node judges all others.
pub fn path_segment(text: &str) -> Result<String, &'static str> {
    if matches!(text, "" | "." | "..") {
        Err("that name cannot be part of a URL")
    } else {
        Ok(text.to_owned())
    }
}

pub fn topic_name(text: &str) -> Result<String, &'static str> {
    path_segment(text).map_err(|_| "that cannot be a topic's name")
}
