//! What `millrace topic` does for range topics.

use millrace_manage::model::{
    Children, Conversion, Converted, Merge, Overload, PartitionState, Routing, Split, Topic,
};
use reqwest::Method;
use serde::Serialize;

use crate::client::{Client, topic_name};
use crate::output;

/// A bound shows at least this many of its digits.
const HASH_DIGITS: usize = 8;

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Split a partition of a range topic in two
    Split {
        /// The topic's name
        #[arg(value_parser = topic_name)]
        name: String,
        /// An open partition
        partition: i32,
        /// The first hash of the upper half, or its first digits; by default the middle
        #[arg(long, value_name = "HEX")]
        at: Option<String>,
    },
    /// Merge two neighbouring partitions of a range topic
    Merge {
        /// The topic's name
        #[arg(value_parser = topic_name)]
        name: String,
        /// An open partition
        partition: i32,
        /// Its neighbour
        #[arg(value_name = "NEIGHBOUR")]
        with: i32,
    },
    /// Make an ordinary topic a range topic; without --confirm, show who must move
    Convert {
        /// The topic's name
        #[arg(value_parser = topic_name)]
        name: String,
        /// The number of ranges; by default as many as it has partitions
        #[arg(short, long, value_name = "N")]
        partitions: Option<i32>,
        /// The number of the inlet's lanes
        #[arg(long, value_name = "N")]
        lanes: Option<i32>,
        /// Convert it. This cannot be undone
        #[arg(long)]
        confirm: bool,
    },
}

pub async fn run(client: &Client, verb: Verb) -> anyhow::Result<()> {
    match verb {
        Verb::Split { name, partition, at } => {
            let done = format!("Split partition {partition}");
            reshape(client, (&name, partition, "split"), &Split { at }, &done).await
        }
        Verb::Merge { name, partition, with } => {
            let done = format!("Merged partitions {partition} and {with}");
            reshape(client, (&name, partition, "merge"), &Merge { with }, &done).await
        }
        Verb::Convert { name, partitions, lanes, confirm } => {
            let body = Conversion { confirm: Some(confirm), partition_count: partitions, lanes };
            let request = client.request(Method::POST, &["topics", &name, "convert"]).json(&body);
            let answer = client.call(request).await?;
            if client.json { output::json(&answer) } else { report_conversion(&name, answer) }
        }
    }
}

async fn reshape(
    client: &Client,
    (name, partition, verb): (&str, i32, &str),
    body: &impl Serialize,
    done: &str,
) -> anyhow::Result<()> {
    let path = ["topics", name, "partitions", &partition.to_string(), verb];
    let children: Children = client.call(client.request(Method::POST, &path).json(body)).await?;
    if client.json {
        return output::json(&children);
    }
    output::line(format_args!(
        "{done} of {name} into {}.",
        output::numbers(&children.partition_ids, " and ")
    ))
}

fn report_conversion(name: &str, answer: Converted) -> anyhow::Result<()> {
    let Converted { converted, inlet, partition_ids, producers, silent_nodes } = answer;
    let ranges = output::count(partition_ids.len(), "range");
    if converted {
        output::line(format_args!("Converted topic {name}, which now has {ranges}."))?;
    } else {
        output::line(format_args!(
            "This would seal the partitions of {name} and open {ranges}. Its messages and groups stay."
        ))?;
    }
    if producers.is_empty() {
        output::line(format_args!(
            "Kafka producers must write to {inlet} instead. None has written since the nodes started."
        ))?;
    } else {
        output::line(format_args!("These producers must write to {inlet} instead:\n"))?;
        let rows = producers
            .into_iter()
            .map(|it| [it.client_id, it.host, format!("{:.0}", it.last_write)]);
        output::table(["CLIENT ID", "HOST", "LAST WRITE"], rows)?;
    }
    if !silent_nodes.is_empty() {
        let nodes = output::numbers(&silent_nodes, ", ");
        output::line(format_args!("There may be more: no answer came from node {nodes}."))?;
    }
    if converted { Ok(()) } else { output::line("\nNothing was changed. --confirm converts it.") }
}

/// The part of a description that only a range topic has.
pub fn describe(topic: &Topic, routing: &Routing) -> anyhow::Result<()> {
    let rows = topic.partitions.iter().filter_map(|partition| {
        let range = partition.range.as_ref()?;
        let state = if matches!(partition.state, PartitionState::Open) { "open" } else { "sealed" };
        let parents = match partition.parents[..] {
            [] => "-".to_owned(),
            [first, _, .., last] => format!("{first} to {last}"),
            _ => output::numbers(&partition.parents, ","),
        };
        Some([
            partition.id.to_string(),
            state.to_owned(),
            parents,
            short(&range.from),
            short(&range.to),
        ])
    });
    output::line("")?;
    output::table(["PARTITION", "STATE", "PARENTS", "FROM", "TO"], rows)?;
    let lag =
        routing.lag.map_or("unknown".to_owned(), |lag| output::count(lag as usize, "message"));
    output::line(format_args!("\nProducers write to {}. Routing lag: {lag}.", routing.inlet))?;
    if let Some(error) = &routing.error {
        output::line(format_args!("Routing waits at {error}"))?;
    }
    for Overload { partition, bytes_per_second, hot_key } in &routing.overloads {
        let reason = match hot_key {
            Some(hot) => {
                format!("key {} has {} % of it", serde_json::to_string(&hot.key)?, hot.percent)
            }
            None => "the topic has reached range.max.partitions".to_owned(),
        };
        let rate = output::size(*bytes_per_second);
        output::line(format_args!(
            "Partition {partition} takes {rate}/s and is not split: {reason}."
        ))?;
    }
    Ok(())
}

/// Without the zeros that `--at` would add again.
fn short(hash: &str) -> String {
    format!("{:0<HASH_DIGITS$}", hash.trim_end_matches('0'))
}
