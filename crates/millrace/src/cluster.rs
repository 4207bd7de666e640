//! `millrace cluster`.

use millrace_manage::model::Cluster;
use reqwest::Method;

use crate::client::Client;
use crate::{dev, output, settings};

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Show the nodes and what they hold
    #[command(visible_alias = "list")]
    Describe,
    /// Try every advertised endpoint from this machine, as a client would, and say what to fix
    Check,
    /// Show settings, or change them at run time
    Settings(settings::Args),
    #[command(flatten)]
    Task(crate::task::ClusterVerb),
    #[command(flatten)]
    Saving(crate::backup::Verb),
    /// Copy a live Kafka cluster into this one, with its offsets, groups, ACLs and schemas
    Migrate(Box<crate::migrate::Args>),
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
        let endpoints =
            node.endpoints.iter().map(|it| format!("{}://{}:{}", it.listener, it.host, it.port));
        [
            node.id.to_string(),
            format!("{state}{}", if node.draining { ", draining" } else { "" }),
            if cluster.voters.contains(&node.id) { "yes" } else { "no" }.into(),
            node.leaders.to_string(),
            node.replicas.to_string(),
            output::size(node.disk_bytes),
            output::or_dash(node.rack.as_ref()),
            endpoints.collect::<Vec<_>>().join(","),
        ]
    });
    output::table(
        ["NODE", "STATE", "VOTES", "LEADERS", "REPLICAS", "SIZE", "RACK", "ENDPOINTS"],
        rows,
    )?;
    output::line("")?;
    let disks = cluster.nodes.iter().flat_map(|node| node.disks.iter().map(|disk| (node.id, disk)));
    let rows = disks.map(|(node, disk)| {
        let [used, free, total] =
            [disk.used_bytes, disk.free_bytes, disk.total_bytes].map(output::size);
        let state = if disk.online { "online" } else { "offline" };
        [node.to_string(), disk.path.clone(), state.into(), used, free, total]
    });
    output::table(["NODE", "DIRECTORY", "STATE", "USED", "FREE", "TOTAL"], rows)
}
