//! `millrace topic`.

use millrace_manage::model::{ConfigValue, NewTopic, PageQuery, Topic, TopicChange, TopicPage};
use reqwest::Method;

use crate::client::{Client, topic_name};
use crate::{key_value, output, ranges};

#[derive(clap::Subcommand)]
pub enum Verb {
    /// List the topics
    List,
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
    /// Add partitions or change settings
    #[command(group = clap::ArgGroup::new("change").required(true).multiple(true)
        .args(["partitions", "replication_factor", "config", "reset"]))]
    Alter {
        /// The topic's name
        #[arg(value_parser = topic_name)]
        name: String,
        #[command(flatten)]
        shape: Shape,
        /// Return a setting to its default; repeatable
        #[arg(long, value_name = "KEY")]
        reset: Vec<String>,
    },
    /// Delete a topic and all its messages
    Delete {
        /// The topic's name
        #[arg(value_parser = topic_name)]
        name: String,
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
}

pub async fn run(client: &Client, verb: Verb) -> anyhow::Result<()> {
    match verb {
        Verb::List => list(client).await,
        Verb::Range(verb) => ranges::run(client, verb).await,
        Verb::Describe { name, all } => {
            let topic = client.topic(&name).await?;
            if client.json { output::json(&topic) } else { describe(&topic, all) }
        }
        Verb::Create { name, shape } => {
            let topic = NewTopic {
                name,
                partition_count: shape.partitions,
                replication_factor: shape.replication_factor,
                config: shape
                    .config
                    .into_iter()
                    .map(|(key, value)| (key, ConfigValue::Text(value)))
                    .collect(),
                ..NewTopic::default()
            };
            report(
                client,
                "Created",
                &client.call(client.request(Method::POST, &["topics"]).json(&topic)).await?,
            )
        }
        Verb::Alter { name, shape, reset } => {
            let set =
                shape.config.into_iter().map(|(key, value)| (key, Some(ConfigValue::Text(value))));
            let change = TopicChange {
                partition_count: shape.partitions,
                replication_factor: shape.replication_factor,
                config: reset.into_iter().map(|key| (key, None)).chain(set).collect(),
                ..TopicChange::default()
            };
            let request = client.request(Method::PATCH, &["topics", &name]).json(&change);
            report(client, "Altered", &client.call(request).await?)
        }
        Verb::Delete { name } => {
            client.send(client.request(Method::DELETE, &["topics", &name])).await?;
            if client.json {
                return output::json(&serde_json::json!({ "deleted": name }));
            }
            output::line(format_args!("Deleted topic {name}."))
        }
    }
}

async fn list(client: &Client) -> anyhow::Result<()> {
    let (mut topics, mut query) = (Vec::new(), PageQuery::default());
    loop {
        let page: TopicPage =
            client.call(client.request(Method::GET, &["topics"]).query(&query)).await?;
        topics.extend(page.topics);
        query.page_token = page.next_page_token;
        if query.page_token.is_none() {
            break;
        }
    }
    if client.json {
        return output::json(&TopicPage { topics, next_page_token: None });
    }
    let rows = topics
        .into_iter()
        .map(|it| [it.name, it.partition_count.to_string(), it.replication_factor.to_string()]);
    output::table(["TOPIC", "PARTITIONS", "REPLICAS"], rows)
}

fn report(client: &Client, done: &str, topic: &Topic) -> anyhow::Result<()> {
    if client.json {
        return output::json(topic);
    }
    let partitions = output::count(topic.partitions.len(), "partition");
    let advice =
        topic.routing.as_ref().map(|it| format!(" Kafka producers write to {}.", it.inlet));
    let (name, advice) = (&topic.name, advice.unwrap_or_default());
    output::line(format_args!("{done} topic {name}, with {partitions}.{advice}"))
}

fn describe(topic: &Topic, all: bool) -> anyhow::Result<()> {
    let ids = |nodes: &[i32]| nodes.iter().map(i32::to_string).collect::<Vec<_>>().join(",");
    let or_dash = |text: Option<String>| text.unwrap_or_else(|| "-".to_owned());
    output::line(format_args!("Topic {}\n", topic.name))?;
    let rows = topic.partitions.iter().map(|partition| {
        [
            partition.id.to_string(),
            or_dash(partition.leader.map(|leader| leader.to_string())),
            ids(&partition.replicas),
            ids(&partition.isr),
            or_dash(partition.earliest_offset.map(|offset| offset.to_string())),
            or_dash(partition.latest_offset.map(|offset| offset.to_string())),
            or_dash(partition.bytes.map(output::size)),
        ]
    });
    output::table(["PARTITION", "LEADER", "REPLICAS", "ISR", "EARLIEST", "LATEST", "SIZE"], rows)?;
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
