//! `millrace group`.

use millrace_manage::model::{
    Cursors, End, Group, GroupPage, GroupSettings, PageQuery, Reset, ResetTarget,
};
use reqwest::{Method, StatusCode};

use crate::client::{Client, Refused, topic_name};
use crate::consume::Start;
use crate::output;

#[derive(clap::Subcommand)]
pub enum Verb {
    /// List the groups
    List {
        /// Only those that read this topic, with their lag in it
        #[arg(long, value_parser = topic_name)]
        topic: Option<String>,
    },
    /// Show a group's consumers, cursors and lag
    Describe(Named),
    /// Create a group
    Create(Settings),
    /// Change a group's settings
    Alter(Settings),
    /// Move a group's cursors in a topic
    Reset {
        #[command(flatten)]
        group: Named,
        /// The topic
        #[arg(long, value_parser = topic_name)]
        topic: String,
        /// earliest, latest, an offset, or a time such as 2027-01-31T08:00:00Z
        #[arg(long, value_name = "PLACE")]
        to: Start,
        /// Only this partition
        #[arg(short, long)]
        partition: Option<i32>,
        /// Only show where the cursors would go
        #[arg(long)]
        dry_run: bool,
        /// Evict the group's consumers
        #[arg(long)]
        force: bool,
    },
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
}

pub fn group_name(text: &str) -> Result<String, &'static str> {
    topic_name(text).map_err(|_| "that group's name cannot be part of a URL")
}

pub async fn run(client: &Client, verb: Verb) -> anyhow::Result<()> {
    match verb {
        Verb::List { topic } => list(client, topic.as_deref()).await,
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
        Verb::Reset { group, topic, to, partition, dry_run, force } => {
            let to = match to {
                Start::Latest => ResetTarget::Latest,
                Start::Offset(offset) => ResetTarget::Offset(offset),
                Start::Time(time) => ResetTarget::Time(time),
            };
            let reset = Reset { topic, to, partition, dry_run: Some(dry_run), force: Some(force) };
            let request = client.request(Method::POST, &["groups", &group.name, "reset"]);
            let moved: Cursors = client.call(request.json(&reset)).await?;
            if client.json {
                return output::json(&moved);
            }
            let rows = (moved.partitions.into_iter())
                .map(|it| [it.topic, it.partition.to_string(), it.cursor.to_string()]);
            output::table(
                ["TOPIC", "PARTITION", if dry_run { "WOULD BE AT" } else { "CURSOR" }],
                rows,
            )
        }
        Verb::Delete(Named { name }) => {
            client.send(client.request(Method::DELETE, &["groups", &name])).await?;
            if client.json {
                return output::json(&serde_json::json!({ "deleted": name }));
            }
            output::line(format_args!("Deleted group {name}."))
        }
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
    let settings = GroupSettings {
        order: new.order.or(old.map(|old| old.order)),
        timeout_seconds: new.timeout_seconds.or(old.map(|old| old.timeout_seconds)),
        start: start.or(old.map(|old| old.start)),
        ephemeral: new.ephemeral.or(old.map(|old| old.ephemeral)),
        ..GroupSettings::default()
    };
    let request = client.request(Method::PUT, &["groups", &new.group.name]).json(&settings);
    let group: Group = client.call(request).await?;
    if client.json {
        output::json(&group)
    } else {
        output::line(format_args!("{done} group {}.", group.name))
    }
}

async fn list(client: &Client, topic: Option<&str>) -> anyhow::Result<()> {
    let path = topic.map_or(vec!["groups"], |topic| vec!["topics", topic, "groups"]);
    let (mut groups, mut query) = (Vec::new(), PageQuery::default());
    loop {
        let page: GroupPage = client.call(client.request(Method::GET, &path).query(&query)).await?;
        groups.extend(page.groups);
        query.page_token = page.next_page_token;
        if query.page_token.is_none() {
            break;
        }
    }
    if client.json {
        return output::json(&GroupPage { groups, next_page_token: None });
    }
    let rows = groups.into_iter().map(|it| {
        let lag = it.lag.map(|lag| lag.to_string()).unwrap_or_default();
        [it.name, it.r#type, it.state, it.consumers.to_string(), lag]
    });
    output::table(["GROUP", "TYPE", "STATE", "CONSUMERS", topic.map_or("", |_| "LAG")], rows)
}

fn describe(group: &Group) -> anyhow::Result<()> {
    let Group { name, r#type, state, order, lag, .. } = group;
    let consumers = output::count(group.consumers.len(), "consumer");
    output::line(format_args!(
        "Group {name} ({type}): {state}, {consumers}, lag {lag}, order={order}\n"
    ))?;
    let owners: std::collections::BTreeMap<_, _> = (group.consumers.iter())
        .flat_map(|owner| owner.partitions.iter().map(move |it| ((&it.topic, it.partition), owner)))
        .collect();
    let number = |number: Option<i64>| number.map_or_else(|| "-".to_owned(), |it| it.to_string());
    let rows = group.partitions.iter().map(|it| {
        let owner = owners.get(&(&it.topic, it.partition));
        [
            it.topic.clone(),
            it.partition.to_string(),
            number(it.consumer_offset.filter(|_| it.has_cursor)),
            number(it.latest_offset),
            number(it.lag),
            number(it.lag_seconds),
            owner
                .map_or_else(|| "-".to_owned(), |owner| format!("{} ({})", owner.name, owner.host)),
            it.blocked_by.iter().map(i32::to_string).collect::<Vec<_>>().join(","),
        ]
    });
    let header =
        ["TOPIC", "PARTITION", "CURSOR", "LATEST", "LAG", "SECONDS", "CONSUMER", "BLOCKED BY"];
    output::table(header, rows)
}
