//! `millrace tag`.

use millrace_manage::model::TagPage;
use reqwest::Method;

use crate::client::Client;
use crate::listing::{Filter, note_gaps};
use crate::output;

#[derive(clap::Subcommand)]
pub enum Verb {
    /// List the tags, each with the storage and traffic of its topics
    List(Filter),
}

pub async fn run(client: &Client, Verb::List(filter): Verb) -> anyhow::Result<()> {
    let page: TagPage =
        client.call(client.request(Method::GET, &["tags"]).query(&filter.query())).await?;
    if client.json {
        return output::json(&page);
    }
    let rows = page.tags.into_iter().map(|it| {
        [
            format!("{}={}", it.key, it.value),
            it.topics.to_string(),
            it.groups.to_string(),
            it.subjects.to_string(),
            it.connectors.to_string(),
            it.instances.to_string(),
            output::size(it.usage.bytes),
            output::size(it.usage.replicated_bytes),
            output::rate(it.usage.traffic.bytes_in_per_second),
            output::rate(it.usage.traffic.bytes_out_per_second),
        ]
    });
    output::table(
        [
            "TAG",
            "TOPICS",
            "GROUPS",
            "SUBJECTS",
            "CONNECTORS",
            "INSTANCES",
            "SIZE",
            "WITH REPLICAS",
            "IN",
            "OUT",
        ],
        rows,
    )?;
    note_gaps(page.next_page_token, &page.silent_nodes);
    Ok(())
}
