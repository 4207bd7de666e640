//! `millrace risks`, `millrace traffic` and `millrace history`.

use millrace_manage::model::{ClusterTraffic, History, HistoryQuery, Risks, TopicTraffic, Traffic};
use reqwest::Method;

use crate::client::{Client, topic_name};
use crate::output;

/// The rows that a history is thinned to, for people.
const HISTORY_ROWS: usize = 24;

#[derive(clap::Args)]
pub struct TrafficArgs {
    /// Show this topic's partitions, and its busiest keys and clients
    #[arg(value_parser = topic_name)]
    topic: Option<String>,
}

#[derive(clap::Args)]
pub struct HistoryArgs {
    /// Of this node, not of the cluster
    #[arg(long, value_name = "ID", conflicts_with_all = ["topic", "group"])]
    node: Option<i32>,
    /// Of this topic
    #[arg(long, conflicts_with = "group")]
    topic: Option<String>,
    /// Of this group, with the time since when it is behind
    #[arg(long)]
    group: Option<String>,
    /// How far back to go [default: 360]
    #[arg(long, value_name = "N")]
    minutes: Option<u32>,
}

pub async fn risks(client: &Client) -> anyhow::Result<()> {
    let risks: Risks = client.call(client.request(Method::GET, &["risks"])).await?;
    if client.json {
        return output::json(&risks);
    }
    if risks.risks.is_empty() {
        return output::line("No risks.");
    }
    for risk in risks.risks {
        output::line(format!(
            "{}: {}",
            risk.severity.to_uppercase(),
            output::inline(&risk.summary)
        ))?;
        let nodes = Vec::from_iter(risk.nodes.iter().map(i32::to_string));
        for (label, names) in [("Nodes", nodes), ("Topics", risk.topics)] {
            if !names.is_empty() {
                output::line(format!("  {label}: {}", names.join(", ")))?;
            }
        }
        output::line(format!("  {}\n", risk.advice))?;
    }
    Ok(())
}

pub async fn traffic(client: &Client, args: TrafficArgs) -> anyhow::Result<()> {
    if let Some(topic) = args.topic {
        return topic_traffic(client, &topic).await;
    }
    let traffic: ClusterTraffic = client.call(client.request(Method::GET, &["traffic"])).await?;
    if client.json {
        return output::json(&traffic);
    }
    let nodes = traffic.nodes.iter().map(|node| (node.id.to_string(), node.rates));
    rates_table("NODE", nodes.chain([("all".to_owned(), traffic.rates)]))?;
    output::line("")?;
    rates_table("TOPIC", traffic.topics.into_iter().map(|topic| (topic.name, topic.rates)))
}

async fn topic_traffic(client: &Client, topic: &str) -> anyhow::Result<()> {
    let request = client.request(Method::GET, &["topics", topic, "traffic"]);
    let traffic: TopicTraffic = client.call(request).await?;
    if client.json {
        return output::json(&traffic);
    }
    let partitions = traffic.partitions.iter().map(|it| (it.id.to_string(), it.rates));
    rates_table("PARTITION", partitions.chain([("all".to_owned(), traffic.rates)]))?;
    if let Some(keys) = traffic.keys {
        output::line("")?;
        let rows = keys.into_iter().map(|it| {
            let key = it.key.map(|key| format!("{:?}", String::from_utf8_lossy(&key)));
            [key.unwrap_or_else(|| "(none)".to_owned()), format!("{:.1} %", it.percent)]
        });
        output::table(["KEY", "OF BYTES WRITTEN"], rows)?;
    }
    output::line("")?;
    let rows = traffic.clients.into_iter().map(|it| {
        [
            it.client_id.as_deref().unwrap_or("(HTTP)").to_owned(),
            it.user.as_deref().unwrap_or("(administrator)").to_owned(),
            it.host,
            output::rate(it.bytes_in_per_second),
            output::rate(it.bytes_out_per_second),
        ]
    });
    output::table(["CLIENT", "USER", "HOST", "IN", "OUT"], rows)
}

pub async fn history(client: &Client, args: HistoryArgs) -> anyhow::Result<()> {
    let HistoryArgs { node, topic, group, minutes } = args;
    let (is_of_group, query) = (group.is_some(), HistoryQuery { node, topic, group, minutes });
    let request = client.request(Method::GET, &["history"]).query(&query);
    let history: History = client.call(request).await?;
    if client.json {
        return output::json(&history);
    }
    if history.points.is_empty() {
        return output::line("Nothing has been recorded under that name yet.");
    }
    let step = history.points.len().div_ceil(HISTORY_ROWS);
    let points = history.points.iter().rev().step_by(step).rev();
    if is_of_group {
        let rows = points.map(|point| [format!("{:.0}", point.time), point.lag.to_string()]);
        output::table(["TIME", "LAG"], rows)?;
        return output::line(match history.behind_since {
            Some(since) => format!("\nBehind since {since:.0}."),
            None => "\nIt keeps up.".to_owned(),
        });
    }
    let rows = points.map(|point| {
        [
            format!("{:.0}", point.time),
            output::rate(point.bytes_in_per_second),
            output::rate(point.bytes_out_per_second),
            format!("{:.1}", point.messages_in_per_second),
            output::size(point.stored_bytes),
            point.lag.to_string(),
        ]
    });
    output::table(["TIME", "IN", "OUT", "MESSAGES/S", "STORED", "LAG"], rows)
}

fn rates_table(of: &str, rows: impl Iterator<Item = (String, Traffic)>) -> anyhow::Result<()> {
    let rows = rows.map(|(name, rates)| {
        let (written, read) = (rates.bytes_in_per_second, rates.bytes_out_per_second);
        [
            name,
            output::rate(written),
            output::rate(read),
            format!("{:.1}", rates.messages_in_per_second),
        ]
    });
    output::table([of, "IN", "OUT", "MESSAGES/S"], rows)
}
