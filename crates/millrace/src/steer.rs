//! `millrace group reset` and `millrace group skip`.

use millrace_manage::model::{Moves, Reset, ResetTarget, Skip, Skipped};
use reqwest::Method;

use crate::client::{Client, topic_name};
use crate::consume::Start;
use crate::group::group_name;
use crate::{message, output};

#[derive(clap::Args)]
pub struct ResetArgs {
    /// The group's name
    #[arg(value_parser = group_name)]
    name: String,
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
}

#[derive(clap::Args)]
pub struct SkipArgs {
    /// The group's name
    #[arg(value_parser = group_name)]
    name: String,
    /// The topic
    #[arg(long, value_parser = topic_name)]
    topic: String,
    /// The partition. The consumer that has it is evicted, and goes on after the message
    #[arg(short, long)]
    partition: i32,
    /// Only if the message has this offset, so that running this twice skips no second one
    #[arg(short, long)]
    offset: Option<i64>,
    /// Only show the message that would be skipped
    #[arg(long)]
    dry_run: bool,
}

pub async fn reset(client: &Client, args: ResetArgs) -> anyhow::Result<()> {
    let ResetArgs { name, topic, to, partition, dry_run, force } = args;
    let to = match to {
        Start::Latest => ResetTarget::Latest,
        Start::Offset(offset) => ResetTarget::Offset(offset),
        Start::Time(time) => ResetTarget::Time(time),
    };
    let reset = Reset { topic, to, partition, dry_run: Some(dry_run), force: Some(force) };
    let request = client.request(Method::POST, &["groups", &name, "reset"]);
    let moved: Moves = client.call(request.json(&reset)).await?;
    if client.json {
        return output::json(&moved);
    }
    let rows = moved.partitions.into_iter().map(|it| {
        let previous = output::or_dash(it.previous);
        [it.topic, it.partition.to_string(), previous, it.cursor.to_string(), it.lag.to_string()]
    });
    let [before, after] = if dry_run { ["IS AT", "WOULD BE AT"] } else { ["WAS AT", "IS AT"] };
    output::table(["TOPIC", "PARTITION", before, after, "LAG THEN"], rows)
}

pub async fn skip(client: &Client, args: SkipArgs) -> anyhow::Result<()> {
    let SkipArgs { name, topic, partition, offset, dry_run } = args;
    let skip = Skip { topic, partition, offset, dry_run: Some(dry_run) };
    let request = client.request(Method::POST, &["groups", &name, "skip"]);
    let skipped: Skipped = client.call(request.json(&skip)).await?;
    if client.json {
        return output::json(&skipped);
    }
    let done = if dry_run { "Would skip" } else { "Skipped" };
    output::line(format_args!("{done} this message, which stays in the topic.\n"))?;
    message::print_whole(&skipped.message)
}
