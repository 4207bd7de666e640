//! `millrace cluster`.

use millrace_manage::model::Cluster;
use reqwest::Method;

use crate::client::Client;
use crate::output;

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Show the nodes and what they hold
    #[command(visible_alias = "list")]
    Describe,
}

pub async fn run(client: &Client, Verb::Describe: Verb) -> anyhow::Result<()> {
    let cluster: Cluster = client.call(client.request(Method::GET, &["cluster"])).await?;
    if client.json {
        return output::json(&cluster);
    }
    output::line(format_args!(
        "Cluster {}, controlled by node {}\n",
        cluster.id, cluster.controller
    ))?;
    let rows = cluster.nodes.iter().map(|node| {
        let state = if node.alive { "alive" } else { "down" };
        [
            node.id.to_string(),
            state.into(),
            node.leaders.to_string(),
            node.replicas.to_string(),
            output::size(node.disk_bytes),
        ]
    });
    output::table(["NODE", "STATE", "LEADERS", "REPLICAS", "SIZE"], rows)
}
