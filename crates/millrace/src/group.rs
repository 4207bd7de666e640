//! `millrace group`.

use std::collections::BTreeMap;

use millrace_manage::model::{End, Group, GroupPage, GroupSettings};
use reqwest::{Method, StatusCode};

use crate::client::{Client, Refused, topic_name};
use crate::listing::{self, Filter};
use crate::output::{inline, or_dash};
use crate::{key_value, message, output, steer};

#[derive(clap::Subcommand)]
pub enum Verb {
    /// List the groups, those furthest behind first
    List {
        /// Only those that read this topic, with their lag in it
        #[arg(long, value_parser = topic_name)]
        topic: Option<String>,
        #[command(flatten)]
        filter: Filter,
    },
    /// Show a group's consumers, cursors and lag, and why it is behind
    Describe(Named),
    /// Create a group
    Create(Settings),
    /// Change a group's settings
    Alter(Settings),
    /// Show a group's latest rebalances, with who caused each and why
    Rebalances(Named),
    /// Move a group's cursors in a topic
    Reset(steer::ResetArgs),
    /// Move a group past the one message that it is at
    Skip(steer::SkipArgs),
    /// Delete a group that has no consumers, with its cursors
    Delete(Named),
}

#[derive(clap::Args)]
pub struct Named {
    /// The group's name
    #[arg(value_parser = group_name)]
    name: String,
}

#[derive(clap::Args)]
pub struct Settings {
    #[command(flatten)]
    group: Named,
    /// Whether a range topic's partition is read only after its ancestors [default: true]
    #[arg(long, value_name = "BOOL")]
    order: Option<bool>,
    /// How long an HTTP consumer may send no heartbeat [default: 30]
    #[arg(long, value_name = "N")]
    timeout_seconds: Option<u32>,
    /// Where the group begins in a topic that is new to it [default: earliest]
    #[arg(long, value_parser = ["earliest", "latest"])]
    start: Option<String>,
    /// Whether the group is deleted after a timeout without heartbeats [default: false]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    ephemeral: Option<bool>,
    /// A tag, such as team=billing; repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_value)]
    tag: Vec<(String, String)>,
    /// Remove a tag; repeatable
    #[arg(long, value_name = "KEY")]
    untag: Vec<String>,
}

pub fn group_name(text: &str) -> Result<String, &'static str> {
    topic_name(text).map_err(|_| "that group's name cannot be part of a URL")
}

pub async fn run(client: &Client, verb: Verb) -> anyhow::Result<()> {
    match verb {
        Verb::List { topic, filter } => list(client, topic.as_deref(), filter).await,
        Verb::Describe(Named { name }) => {
            let group = get(client, &name).await?;
            if client.json { output::json(&group) } else { describe(&group) }
        }
        Verb::Create(settings) => {
            let name = &settings.group.name;
            let exists = exists(client, name).await?;
            anyhow::ensure!(!exists, "group {name} exists; `millrace group alter` changes it");
            put(client, "Created", settings, None).await
        }
        Verb::Alter(settings) => {
            let old = get(client, &settings.group.name).await?;
            put(client, "Altered", settings, Some(&old)).await
        }
        Verb::Rebalances(Named { name }) => rebalances(client, get(client, &name).await?),
        Verb::Reset(args) => steer::reset(client, args).await,
        Verb::Skip(args) => steer::skip(client, args).await,
        Verb::Delete(Named { name }) => client.delete("group", &["groups", &name]).await,
    }
}

async fn get(client: &Client, name: &str) -> anyhow::Result<Group> {
    client.call(client.request(Method::GET, &["groups", name])).await
}

pub async fn exists(client: &Client, name: &str) -> anyhow::Result<bool> {
    match get(client, name).await {
        Err(error) if Refused::status_of(&error) == Some(StatusCode::NOT_FOUND) => Ok(false),
        found => found.map(|_| true),
    }
}

async fn put(
    client: &Client,
    done: &str,
    new: Settings,
    old: Option<&Group>,
) -> anyhow::Result<()> {
    let start = new.start.map(|start| if start == "latest" { End::Latest } else { End::Earliest });
    let changes_tags = !new.tag.is_empty() || !new.untag.is_empty();
    let mut tags = old.map(|old| old.tags.clone()).unwrap_or_default();
    tags.retain(|key, _| !new.untag.contains(key));
    tags.extend(new.tag);
    let settings = GroupSettings {
        order: new.order.or(old.map(|old| old.order)),
        timeout_seconds: new.timeout_seconds.or(old.map(|old| old.timeout_seconds)),
        start: start.or(old.map(|old| old.start)),
        ephemeral: new.ephemeral.or(old.map(|old| old.ephemeral)),
        tags: changes_tags.then_some(tags),
    };
    let request = client.request(Method::PUT, &["groups", &new.group.name]).json(&settings);
    let group: Group = client.call(request).await?;
    if client.json {
        output::json(&group)
    } else {
        output::line(format_args!("{done} group {}.", group.name))
    }
}

async fn list(client: &Client, topic: Option<&str>, filter: Filter) -> anyhow::Result<()> {
    let path = topic.map_or(vec!["groups"], |topic| vec!["topics", topic, "groups"]);
    let request = client.request(Method::GET, &path).query(&filter.query());
    let page: GroupPage = client.call(request.query(&[("sort", "lag")])).await?;
    if client.json {
        return output::json(&page);
    }
    let rows = page.groups.into_iter().map(|it| {
        let connected = it.connected.map_or("", |is| if is { "yes" } else { "no" }).to_owned();
        let (consumers, tags) = (it.consumers.to_string(), output::tags(&it.tags));
        [it.name, it.r#type, it.state, consumers, it.lag.to_string(), tags, connected]
    });
    let connected = topic.map_or("", |_| "CONNECTED");
    output::table(["GROUP", "TYPE", "STATE", "CONSUMERS", "LAG", "TAGS", connected], rows)?;
    listing::note_gaps(page.next_page_token, &page.silent_nodes);
    Ok(())
}

fn describe(group: &Group) -> anyhow::Result<()> {
    let Group { name, r#type, state, order, lag, .. } = group;
    let consumers = output::count(group.consumers.len(), "consumer");
    let name = inline(name);
    output::line(format_args!(
        "Group {name} ({type}): {state}, {consumers}, lag {lag}, order={order}"
    ))?;
    if !group.tags.is_empty() {
        output::line(format_args!("Tags: {}", inline(&output::tags(&group.tags))))?;
    }
    for it in &group.diagnoses {
        output::line(format_args!(
            "\nBehind in {} partition {}, at offset {}, since {}\n  {}\n  {}",
            it.topic, it.partition, it.offset, it.since, it.explanation, it.advice
        ))?;
        if let Some(at) = &it.message {
            let (key, value) = (message::glimpse(&at.key), message::glimpse(&at.value));
            output::line(format_args!("  Key: {key}\n  Value: {value}"))?;
        }
    }
    output::line("")?;
    let owners: BTreeMap<_, _> = (group.consumers.iter())
        .flat_map(|owner| owner.partitions.iter().map(move |it| ((&it.topic, it.partition), owner)))
        .collect();
    let rows = group.partitions.iter().map(|it| {
        let owner = owners.get(&(&it.topic, it.partition));
        [
            it.topic.clone(),
            it.partition.to_string(),
            or_dash(it.consumer_offset.filter(|_| it.has_cursor)),
            or_dash(it.latest_offset),
            or_dash(it.lag),
            or_dash(it.lag_seconds),
            or_dash(it.latest_consumption_time),
            or_dash(owner.map(|owner| format!("{} ({})", owner.name, owner.host))),
            output::numbers(&it.blocked_by, ","),
        ]
    });
    let header = [
        "TOPIC",
        "PARTITION",
        "NEXT TO READ",
        "NEXT OFFSET",
        "LAG",
        "SECONDS",
        "CONSUMED UP TO",
        "CONSUMER",
        "BLOCKED BY",
    ];
    output::table(header, rows)?;
    for idle in group.consumers.iter().filter(|consumer| consumer.partitions.is_empty()) {
        output::line(format_args!("{} ({}) has no partition.", inline(&idle.name), idle.host))?;
    }
    Ok(())
}

fn rebalances(client: &Client, group: Group) -> anyhow::Result<()> {
    if client.json {
        return output::json(&serde_json::json!({
            "rebalances": group.rebalances,
            "rebalances_since": group.rebalances_since,
        }));
    }
    let rows = group.rebalances.into_iter().map(|it| {
        let (consumer, host) = (or_dash(it.consumer), or_dash(it.host));
        [it.time.to_string(), consumer, host, it.explanation, it.reason.unwrap_or_default()]
    });
    output::table(["TIME", "CONSUMER", "HOST", "CAUSE", "THE CLIENT SAYS"], rows)?;
    match group.rebalances_since {
        Some(since) => output::line(format_args!("Rebalances before {since} are not known.")),
        None => Ok(()),
    }
}
