//! `millrace connector`.

use std::path::PathBuf;

use anyhow::{Context, bail};
use millrace_manage::model::{Connector, ConnectorChange, ConnectorPage, NewConnector, Promotion};
use reqwest::{Method, RequestBuilder};
use serde_json::{Map, Value};

use crate::client::{Client, path_segment};
use crate::listing::{Filter, note_more};
use crate::{key_value, output, read_text};

#[derive(clap::Subcommand)]
pub enum Verb {
    /// List the connectors, with their states and lag
    List(Filter),
    /// Show a connector's configuration, state and lag
    Describe(Name),
    /// Create a connector
    Create {
        #[command(flatten)]
        connector: Name,
        /// http-sink, elasticsearch-sink, postgres-sink, object-sink, object-source or kafka-source
        #[arg(long, value_name = "TYPE")]
        r#type: String,
        #[command(flatten)]
        shape: Shape,
    },
    /// Change keys of its configuration, or its tags
    Alter {
        #[command(flatten)]
        connector: Name,
        #[command(flatten)]
        shape: Shape,
        /// Remove a key of the configuration; repeatable
        #[arg(long, value_name = "KEY")]
        reset: Vec<String>,
        /// Remove a tag; repeatable
        #[arg(long, value_name = "KEY")]
        untag: Vec<String>,
    },
    /// Stop its work, and keep its positions
    Pause(Name),
    /// Go on after a pause or a failure
    Resume(Name),
    /// End a kafka-source, and make its topics writable
    Promote {
        #[command(flatten)]
        connector: Name,
        /// Even if something is left behind, or the source does not answer
        #[arg(long)]
        force: bool,
    },
    /// Delete a connector, with its positions and credentials
    Delete(Name),
}

#[derive(clap::Args)]
pub struct Name {
    /// The connector's name
    #[arg(value_parser = path_segment)]
    name: String,
}

#[derive(clap::Args)]
pub struct Shape {
    /// The configuration as a JSON object, or - for standard input. Credentials belong here, where no list of processes shows them
    #[arg(short, long, value_name = "FILE")]
    file: Option<PathBuf>,
    /// A key of the configuration, such as topics=orders,refunds. A value that is JSON counts as that; repeatable
    #[arg(short, long, value_name = "KEY=VALUE", value_parser = key_value)]
    config: Vec<(String, String)>,
    /// A tag, such as team=billing; repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_value)]
    tag: Vec<(String, String)>,
}

impl Shape {
    fn keys(&self) -> anyhow::Result<Map<String, Value>> {
        let mut keys = Map::new();
        if let Some(file) = &self.file {
            let not_json = || format!("{} is not a JSON object", file.display());
            match serde_json::from_str(&read_text(file)?).with_context(not_json)? {
                Value::Object(object) => keys = object,
                _ => bail!(not_json()),
            }
        }
        let json = |text: &str| serde_json::from_str(text).unwrap_or_else(|_| Value::from(text));
        keys.extend(self.config.iter().map(|(key, text)| (key.clone(), json(text))));
        Ok(keys)
    }
}

pub async fn run(client: &Client, verb: Verb) -> anyhow::Result<()> {
    let post = |name: &str, verb: &str| client.request(Method::POST, &["connectors", name, verb]);
    let request = match verb {
        Verb::List(filter) => return list(client, filter).await,
        Verb::Delete(Name { name }) => {
            return client.delete("connector", &["connectors", &name]).await;
        }
        Verb::Describe(Name { name }) => client.request(Method::GET, &["connectors", &name]),
        Verb::Create { connector: Name { name }, r#type, shape } => {
            let config = shape.keys()?;
            let new = NewConnector { name, r#type, config, tags: shape.tag.into_iter().collect() };
            client.request(Method::POST, &["connectors"]).json(&new)
        }
        Verb::Alter { connector: Name { name }, shape, reset, untag } => {
            let config = reset.into_iter().map(|key| (key, Value::Null)).chain(shape.keys()?);
            let tags = shape.tag.into_iter().map(|(key, value)| (key, Some(value)));
            let tags = untag.into_iter().map(|key| (key, None)).chain(tags);
            let change = ConnectorChange { config: config.collect(), tags: tags.collect() };
            client.request(Method::PATCH, &["connectors", &name]).json(&change)
        }
        Verb::Pause(Name { name }) => post(&name, "pause"),
        Verb::Resume(Name { name }) => post(&name, "resume"),
        Verb::Promote { connector, force } => {
            post(&connector.name, "promote").json(&Promotion { force })
        }
    };
    describe(client, request).await
}

async fn list(client: &Client, filter: Filter) -> anyhow::Result<()> {
    let request = client.request(Method::GET, &["connectors"]).query(&filter.query());
    let page: ConnectorPage = client.call(request).await?;
    if client.json {
        return output::json(&page);
    }
    let rows = page.connectors.into_iter().map(|it| {
        let missed: i64 = it.expired.iter().map(|gap| gap.count).sum();
        let (state, lag) = (it.state.name().to_owned(), output::or_dash(it.lag));
        let (tags, error) = (output::tags(&it.tags), it.error.unwrap_or_default());
        [it.name, it.r#type, state, lag, missed.to_string(), tags, error]
    });
    output::table(["CONNECTOR", "TYPE", "STATE", "LAG", "EXPIRED", "TAGS", "ERROR"], rows)?;
    note_more(page.next_page_token);
    Ok(())
}

async fn describe(client: &Client, request: RequestBuilder) -> anyhow::Result<()> {
    let it: Connector = client.call(request).await?;
    if client.json {
        return output::json(&it);
    }
    let (state, lag) = (it.state.name(), output::or_dash(it.lag));
    let mut lines = vec![format!("Connector {}: {}, {state}, lag {lag}", it.name, it.r#type)];
    lines.extend(it.error.map(|error| format!("Error: {error}")));
    lines.extend(it.expired.iter().map(|gap| {
        format!(
            "Deleted before delivery: {} of partition {} of {}, below {}",
            output::count(gap.count as usize, "offset"),
            gap.partition,
            gap.topic,
            gap.end_offset
        )
    }));
    lines.extend(it.group.map(|group| format!("Group: {group}")));
    lines.extend((!it.nodes.is_empty()).then(|| format!("Nodes: {:?}", it.nodes)));
    lines.extend((!it.tags.is_empty()).then(|| format!("Tags: {}", output::tags(&it.tags))));
    lines.extend((!it.progress.is_null()).then(|| format!("Progress: {:#}", it.progress)));
    lines.push(format!("Configuration: {:#}", Value::Object(it.config)));
    output::line(lines.join("\n"))
}
