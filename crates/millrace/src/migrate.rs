//! `millrace cluster migrate`: makes a `kafka-source`, and follows it until it has caught up.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use reqwest::{Method, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::client::{Client, Refused, path_segment};
use crate::{output, read_text};

const POLL: Duration = Duration::from_millis(500);
/// How long something may be wrong, with no progress, before the command gives up watching.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Args {
    /// Brokers of the Kafka cluster to copy, as the nodes reach them
    #[arg(long, aliases = ["from", "bootstrap-server"], value_name = "HOST:PORT")]
    bootstrap: String,
    /// A topic to copy, or a regular expression for whole names; may be repeated
    #[arg(long, alias = "topic", value_name = "PATTERN", default_value = ".*")]
    topics: Vec<String>,
    /// Likewise for the groups whose positions are copied
    #[arg(long, alias = "group", value_name = "PATTERN", default_value = ".*")]
    groups: Vec<String>,
    /// Leave the ACLs behind
    #[arg(long)]
    no_acls: bool,
    /// Copy this schema registry too. A login comes from MILLRACE_SOURCE_REGISTRY_LOGIN, as USER:PASSWORD
    #[arg(long, value_name = "URL")]
    schema_registry: Option<String>,
    /// Log in to the source as this user. The password comes from MILLRACE_SOURCE_PASSWORD
    #[arg(long, value_name = "NAME")]
    source_user: Option<String>,
    /// PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512 [default: SCRAM-SHA-512]
    #[arg(long, value_name = "NAME", requires = "source_user")]
    source_mechanism: Option<String>,
    /// Use TLS, and trust what the nodes' operating system does
    #[arg(long)]
    source_tls: bool,
    /// Use TLS, and trust these PEM certificates
    #[arg(long, value_name = "FILE")]
    source_ca: Option<PathBuf>,
    /// Use TLS, and show this PEM certificate
    #[arg(long, value_name = "FILE", requires = "source_key")]
    source_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, value_name = "FILE", requires = "source_cert")]
    source_key: Option<PathBuf>,
    /// The connector's name. If it exists, it is followed
    #[arg(long, default_value = "migration", value_parser = path_segment)]
    name: String,
    /// Then make the topics writable, if nothing is left behind. Stop the source's clients first
    #[arg(long)]
    promote: bool,
}

#[derive(Deserialize)]
struct Status {
    state: String,
    lag: Option<u64>,
    error: Option<String>,
    progress: Option<Progress>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Progress {
    promoted: bool,
    topics: usize,
    groups: usize,
    groups_behind: usize,
    acls: usize,
    schemas: usize,
    offsets: u64,
    copied: u64,
    problems: Vec<String>,
    notes: Vec<String>,
}

impl Args {
    fn config(&self) -> anyhow::Result<Value> {
        let mut config = json!({
            "bootstrap": self.bootstrap,
            "topics": self.topics,
            "groups": self.groups,
            "acls": !self.no_acls,
        });
        if let Some(user) = &self.source_user {
            let password = std::env::var("MILLRACE_SOURCE_PASSWORD").ok();
            let password = password.context("--source-user needs MILLRACE_SOURCE_PASSWORD")?;
            config["credentials"] =
                json!({"mechanism": self.source_mechanism, "username": user, "password": password});
        }
        if let Some(url) = &self.schema_registry {
            config["schema_registry"] = url.as_str().into();
            if let Ok(login) = std::env::var("MILLRACE_SOURCE_REGISTRY_LOGIN") {
                let login = login.split_once(':');
                let (user, password) =
                    login.context("MILLRACE_SOURCE_REGISTRY_LOGIN must be USER:PASSWORD")?;
                config["credentials"]["schema_registry"] =
                    json!({"username": user, "password": password});
            }
        }
        if self.source_tls {
            config["tls"] = json!({});
        }
        let files = [
            ("ca", &self.source_ca),
            ("certificate", &self.source_cert),
            ("key", &self.source_key),
        ];
        for (key, file) in files {
            if let Some(file) = file {
                config["tls"][key] = read_text(file)?.into();
            }
        }
        Ok(config)
    }
}

pub async fn run(client: &Client, args: &Args) -> anyhow::Result<()> {
    let name = args.name.as_str();
    create(client, name, args.config()?).await?;
    let mut progress = follow(client, name).await?;
    if args.promote {
        let request = client.request(Method::POST, &["connectors", name, "promote"]);
        client.send(request.json(&json!({}))).await?;
        progress.promoted = true;
    }
    if client.json {
        return output::json(&describe::<Value>(client, name).await?);
    }
    if progress.promoted {
        return output::line("The topics are writable here. Point the clients at this cluster.");
    }
    output::line(format_args!(
        "Caught up: {}. Connector {name} goes on copying.\n\
         Stop the source's producers and consumers, then run `millrace connector promote {name}`.",
        progress.summary()
    ))
}

async fn create(client: &Client, name: &str, config: Value) -> anyhow::Result<()> {
    let body = json!({"name": name, "type": "kafka-source", "config": config});
    match client.send(client.request(Method::POST, &["connectors"]).json(&body)).await {
        Err(error) if Refused::status_of(&error) == Some(StatusCode::CONFLICT) => {
            let Ok(existing) = describe::<Value>(client, name).await else { return Err(error) };
            let keys = ["bootstrap", "topics", "groups", "acls", "schema_registry"];
            ensure!(
                keys.into_iter().all(|key| existing["config"][key] == config[key]),
                "connector {name} exists with another configuration; delete it, or choose a --name"
            );
            Ok(())
        }
        outcome => outcome.map(drop),
    }
}

async fn describe<T: serde::de::DeserializeOwned>(
    client: &Client,
    name: &str,
) -> anyhow::Result<T> {
    client.call(client.request(Method::GET, &["connectors", name])).await
}

async fn follow(client: &Client, name: &str) -> anyhow::Result<Progress> {
    let style = ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len} {eta} {msg}")?;
    let bar = ProgressBar::no_length().with_style(style);
    let (mut told, mut first_size, mut moved) = (BTreeSet::new(), None, Instant::now());
    // A position beyond the source's own end is never reached.
    let mut level_since: Option<Instant> = None;
    loop {
        let Status { state, lag, error, progress } = describe(client, name).await?;
        let progress = progress.unwrap_or_default();
        let wrong =
            Vec::from_iter(error.iter().chain(&progress.problems).map(|it| output::inline(it)));
        for line in wrong.iter().cloned().chain(progress.notes.iter().map(|it| output::inline(it)))
        {
            if told.insert(line.clone()) {
                bar.suspend(|| output::note(line));
            }
        }
        if wrong.is_empty() || progress.copied > bar.position() {
            moved = Instant::now();
        }
        bar.set_length(progress.offsets);
        bar.set_position(progress.copied);
        bar.set_message(progress.summary());
        if lag == Some(0) && progress.groups_behind > 0 && level_since.is_none() {
            level_since = Some(Instant::now());
        }
        // A source that is written to is always a little ahead.
        let has_caught_up = lag.is_some_and(|lag| {
            let first = *first_size.get_or_insert(progress.offsets);
            let is_near = progress.copied >= first || lag <= progress.offsets / 1000;
            let has_waited = level_since.is_some_and(|it| it.elapsed() > PATIENCE);
            let is_level = lag == 0 && (progress.groups_behind == 0 || has_waited);
            is_level || (progress.offsets != first && is_near)
        });
        if progress.promoted || (state == "running" && has_caught_up && wrong.is_empty()) {
            bar.finish_and_clear();
            return Ok(progress);
        }
        if state != "running" {
            bail!(
                "connector {name} is {state}; `millrace connector resume {name}` starts it again"
            );
        }
        ensure!(moved.elapsed() < PATIENCE, "connector {name} is stuck, and goes on trying");
        tokio::time::sleep(POLL).await;
    }
}

impl Progress {
    fn summary(&self) -> String {
        let counts = [
            (self.topics, "topic"),
            (self.groups, "group"),
            (self.acls, "ACL"),
            (self.schemas, "schema"),
        ];
        counts.map(|(number, noun)| output::count(number, noun)).join(", ")
    }
}
