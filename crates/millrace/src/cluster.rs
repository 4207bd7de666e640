//! `millrace cluster`.

use millrace_manage::model::Cluster;
use reqwest::Method;

use crate::client::Client;
use crate::{dev, output};

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Show the nodes and what they hold
    #[command(visible_alias = "list")]
    Describe,
    /// Try every advertised endpoint from this machine, as a client would, and say what to fix
    Check,
    /// Once every node runs a new release, use its formats. This rules out a rollback
    Upgrade,
    /// Run a cluster on this machine, on loopback, until interrupted
    Dev(dev::Args),
}

pub async fn upgrade(client: &Client) -> anyhow::Result<()> {
    let cluster: Cluster =
        client.call(client.request(Method::POST, &["cluster", "upgrade"])).await?;
    if client.json {
        return output::json(&cluster);
    }
    let level = cluster.feature_level;
    output::line(format!("The feature level is {level}, the highest that every node supports."))
}

pub async fn describe(client: &Client) -> anyhow::Result<()> {
    let cluster: Cluster = client.call(client.request(Method::GET, &["cluster"])).await?;
    if client.json {
        return output::json(&cluster);
    }
    output::line(match cluster.controller {
        Some(node) => format!("Cluster {}, controlled by node {node}\n", cluster.id),
        None => {
            format!("Cluster {}, without a controller; what follows may be stale\n", cluster.id)
        }
    })?;
    let rows = cluster.nodes.iter().map(|node| {
        let state = if node.alive { "alive" } else { "down" };
        [
            node.id.to_string(),
            state.into(),
            if cluster.voters.contains(&node.id) { "yes" } else { "no" }.into(),
            node.leaders.to_string(),
            node.replicas.to_string(),
            output::size(node.disk_bytes),
        ]
    });
    output::table(["NODE", "STATE", "VOTES", "LEADERS", "REPLICAS", "SIZE"], rows)
}
