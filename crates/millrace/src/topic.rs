//! `millrace topic`.

use millrace_manage::model::{ClientSetting, ConfigValue, NewTopic, Topic, TopicChange, TopicPage};
use reqwest::Method;

use crate::client::{Client, topic_name};
use crate::listing::Filter;
use crate::output::or_dash;
use crate::{key_value, listing, output, ranges};

#[derive(clap::Subcommand)]
pub enum Verb {
    /// List the topics, with their sizes and traffic
    List(Filter),
    /// Show a topic's partitions and settings
    Describe {
        /// The topic's name
        #[arg(value_parser = topic_name)]
        name: String,
        /// Show the settings that are at their defaults too
        #[arg(long)]
        all: bool,
    },
    /// Create a topic
    Create {
        /// The topic's name
        #[arg(value_parser = topic_name)]
        name: String,
        #[command(flatten)]
        shape: Shape,
    },
    /// Add partitions, or change settings or tags
    #[command(group = clap::ArgGroup::new("change").required(true).multiple(true)
        .args(["partitions", "replication_factor", "config", "reset", "tag", "untag"]))]
    Alter {
        /// The topic's name
        #[arg(value_parser = topic_name)]
        name: String,
        #[command(flatten)]
        shape: Shape,
        /// Return a setting to its default; repeatable
        #[arg(long, value_name = "KEY")]
        reset: Vec<String>,
        /// Remove a tag; repeatable
        #[arg(long, value_name = "KEY")]
        untag: Vec<String>,
    },
    /// Change the number of replicas of each partition, and show the progress
    Replicas {
        /// The topic's name
        #[arg(value_parser = topic_name)]
        name: String,
        /// The new replication factor
        count: u16,
        #[command(flatten)]
        options: crate::task::Options,
    },
    /// Refuse every attempt to delete a topic
    Protect {
        /// The topic's name
        #[arg(value_parser = topic_name)]
        name: String,
        /// Allow deleting it again
        #[arg(long)]
        off: bool,
    },
    /// Delete a topic and all its messages
    Delete {
        /// The topic's name
        #[arg(value_parser = topic_name)]
        name: String,
    },
    /// Bring a cloud topic back from the object store of another cluster
    Restore {
        /// The topic's name
        #[arg(value_parser = topic_name)]
        name: String,
        /// That cluster's cloud.url, or the folder NAME/ID of one topic below it
        #[arg(long, value_name = "URL")]
        from: String,
    },
    #[command(flatten)]
    Range(ranges::Verb),
}

#[derive(clap::Args)]
pub struct Shape {
    /// The number of partitions
    #[arg(short, long, value_name = "N", alias = "partition-count")]
    partitions: Option<i32>,
    /// The number of replicas of each partition
    #[arg(short, long, value_name = "N")]
    replication_factor: Option<i16>,
    /// A topic setting, such as retention.ms=3600000; repeatable
    #[arg(short, long, value_name = "KEY=VALUE", value_parser = key_value)]
    config: Vec<(String, String)>,
    /// A tag, such as team=billing; repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_value)]
    tag: Vec<(String, String)>,
}

impl Shape {
    fn sets_message_size(&self) -> bool {
        self.config.iter().any(|(key, _)| key == "max.message.bytes")
    }
}

pub async fn run(client: &Client, verb: Verb) -> anyhow::Result<()> {
    match verb {
        Verb::List(filter) => list(client, filter).await,
        Verb::Restore { name, from } => {
            let body = millrace_manage::model::TopicRestore { url: from };
            let request = client.request(Method::POST, &["topics", &name, "restore"]).json(&body);
            let started: millrace_manage::model::Started = client.call(request).await?;
            crate::task::follow(client, &started.task_id).await
        }
        Verb::Range(verb) => ranges::run(client, verb).await,
        Verb::Describe { name, all } => {
            let topic = client.topic(&name).await?;
            if client.json { output::json(&topic) } else { describe(&topic, all) }
        }
        Verb::Create { name, shape } => {
            let advises = shape.sets_message_size();
            let topic = NewTopic {
                name,
                partition_count: shape.partitions,
                replication_factor: shape.replication_factor,
                config: shape
                    .config
                    .into_iter()
                    .map(|(key, value)| (key, ConfigValue::Text(value)))
                    .collect(),
                tags: shape.tag.into_iter().collect(),
            };
            report(
                client,
                "Created",
                &client.call(client.request(Method::POST, &["topics"]).json(&topic)).await?,
                advises,
            )
        }
        Verb::Alter { name, shape, reset, untag } => {
            let advises = shape.sets_message_size();
            let tags = shape.tag.into_iter().map(|(key, value)| (key, Some(value)));
            let set =
                shape.config.into_iter().map(|(key, value)| (key, Some(ConfigValue::Text(value))));
            let change = TopicChange {
                partition_count: shape.partitions,
                replication_factor: shape.replication_factor,
                config: reset.into_iter().map(|key| (key, None)).chain(set).collect(),
                tags: untag.into_iter().map(|key| (key, None)).chain(tags).collect(),
            };
            let request = client.request(Method::PATCH, &["topics", &name]).json(&change);
            report(client, "Altered", &client.call(request).await?, advises)
        }
        Verb::Replicas { name, count, options } => {
            crate::task::change_replicas(client, &name, count, options).await
        }
        Verb::Protect { name, off } => {
            let config = [("deletion.protection".to_owned(), Some(ConfigValue::Flag(!off)))].into();
            let change = TopicChange { config, ..TopicChange::default() };
            let request = client.request(Method::PATCH, &["topics", &name]).json(&change);
            let done = if off { "Unprotected" } else { "Protected" };
            report(client, done, &client.call(request).await?, false)
        }
        Verb::Delete { name } => client.delete("topic", &["topics", &name]).await,
    }
}

async fn list(client: &Client, filter: Filter) -> anyhow::Result<()> {
    let page: TopicPage =
        client.call(client.request(Method::GET, &["topics"]).query(&filter.query())).await?;
    if client.json {
        return output::json(&page);
    }
    let rows = page.topics.into_iter().map(|it| {
        [
            it.name,
            it.partition_count.to_string(),
            it.replication_factor.to_string(),
            output::size(it.usage.bytes),
            output::rate(it.usage.traffic.bytes_in_per_second),
            output::rate(it.usage.traffic.bytes_out_per_second),
            output::tags(&it.tags),
        ]
    });
    output::table(["TOPIC", "PARTITIONS", "REPLICAS", "SIZE", "IN", "OUT", "TAGS"], rows)?;
    listing::note_gaps(page.next_page_token, &page.silent_nodes);
    Ok(())
}

fn report(client: &Client, done: &str, topic: &Topic, advises: bool) -> anyhow::Result<()> {
    if client.json {
        return output::json(topic);
    }
    let partitions = output::count(topic.partitions.len(), "partition");
    let advice =
        topic.routing.as_ref().map(|it| format!(" Kafka producers write to {}.", it.inlet));
    let (name, advice) = (&topic.name, advice.unwrap_or_default());
    output::line(format_args!("{done} topic {name}, with {partitions}.{advice}"))?;
    if let Some(id) = &topic.task_id {
        output::line(format_args!(
            "Task {id} changes its replicas. `millrace task wait {id}` follows it."
        ))?;
    }
    if advises { client_settings(&topic.client_settings) } else { Ok(()) }
}

/// What must follow a raised limit on a message's size.
pub fn client_settings(settings: &[ClientSetting]) -> anyhow::Result<()> {
    if settings.is_empty() {
        return Ok(());
    }
    output::line("\nMessages this large also need these settings:")?;
    let rows = settings.iter().map(|it| [it.client.clone(), it.key.clone(), it.value.to_string()]);
    output::table(["OF", "SETTING", "AT LEAST"], rows)
}

fn describe(topic: &Topic, all: bool) -> anyhow::Result<()> {
    let replicas = output::count(topic.partition_replicas, "partition replica");
    let protection = if topic.protected { ", protected from deletion" } else { "" };
    output::line(format_args!("Topic {}: {replicas}{protection}", topic.name))?;
    if !topic.tags.is_empty() {
        output::line(format_args!("Tags: {}", output::inline(&output::tags(&topic.tags))))?;
    }
    output::line("")?;
    let rows = topic.partitions.iter().map(|partition| {
        [
            partition.id.to_string(),
            or_dash(partition.leader),
            output::numbers(&partition.replicas, ","),
            output::numbers(&partition.isr, ","),
            or_dash(partition.earliest_offset),
            or_dash(partition.latest_offset),
            or_dash(partition.bytes.map(output::size)),
            output::rate(partition.traffic.bytes_in_per_second),
            output::rate(partition.traffic.bytes_out_per_second),
        ]
    });
    output::table(
        ["PARTITION", "LEADER", "REPLICAS", "ISR", "EARLIEST", "NEXT OFFSET", "SIZE", "IN", "OUT"],
        rows,
    )?;
    for (id, error) in topic
        .partitions
        .iter()
        .filter_map(|partition| Some((partition.id, partition.error.as_ref()?)))
    {
        output::line(format_args!("Partition {id}: {error}"))?;
    }
    if let Some(routing) = &topic.routing {
        ranges::describe(topic, routing)?;
    }

    if !all && topic.overrides.is_empty() {
        return output::line("\nEvery setting is at its default; --all shows them.");
    }
    output::line("")?;
    let settings = topic.config.iter().filter_map(|(key, value)| {
        let is_set = topic.overrides.contains(key);
        (all || is_set).then(|| {
            [key.clone(), value.clone(), if is_set { "topic" } else { "default" }.to_owned()]
        })
    });
    output::table(["SETTING", "VALUE", "SOURCE"], settings)
}
