//! `millrace consume`: messages in, lines out.
//!
//! Each long poll covers a few hundred partitions and returns the positions that the next one starts from.

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::str::FromStr;
use std::time::Duration;

use anyhow::bail;
use jiff::Timestamp;
use millrace_manage::model::{
    Message, MessagePage, MessageQuery, Partition, Payload, Position, Positions,
};
use reqwest::Method;
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior};

use crate::client::{Client, topic_name};
use crate::consume_group;
use crate::group::group_name;

/// Keeps the positions of one poll well within a URL's length.
pub const PARTITIONS_PER_POLL: usize = 500;
const POLL_SECONDS: f64 = 30.0;
const NEW_PARTITION_CHECK: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    /// The topic, which must exist
    #[arg(value_parser = topic_name)]
    pub topic: String,
    /// Share the topic with this group's other consumers, and resume at its cursors. --from then holds only for a new group
    #[arg(short, long, value_parser = group_name, conflicts_with = "partition")]
    group: Option<String>,
    /// This consumer's name in the group [default: a random one]
    #[arg(long, requires = "group", value_parser = group_name)]
    pub name: Option<String>,
    /// Where to start: earliest, latest, an offset, or a time such as 2027-01-31T08:00:00Z
    #[arg(long, value_name = "START", default_value = "earliest")]
    pub from: Start,
    /// Stop after this many messages
    #[arg(short = 'n', long, value_name = "N")]
    pub count: Option<usize>,
    /// Stop at the end of the topic instead of waiting for more
    #[arg(short = 'e', long)]
    pub until_end: bool,
    /// Read only this partition; repeatable
    #[arg(short, long)]
    partition: Vec<i32>,
    /// Print only the messages with this key
    #[arg(short, long)]
    key: Option<String>,
    /// Also print the messages of transactions that are open or were aborted
    #[arg(long)]
    uncommitted: bool,
    /// Print each key, and this text, before the value
    #[arg(short = 'K', long, value_name = "TEXT")]
    key_separator: Option<String>,
    /// Start each line with KEY=VALUE,... of the headers and a tab
    #[arg(long)]
    headers: bool,
    /// Start each line with PARTITION:OFFSET and a tab
    #[arg(long)]
    offsets: bool,
    /// Print values that are JSON on several lines, indented
    #[arg(long)]
    pretty: bool,
    /// Print keys and values as they are stored, and not decoded by their schemas
    #[arg(long)]
    raw: bool,
}

#[derive(Clone, Copy)]
pub enum Start {
    Latest,
    Offset(i64),
    Time(Timestamp),
}

impl FromStr for Start {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match (text, text.parse()) {
            ("earliest", _) => Ok(Self::Offset(0)),
            ("latest", _) => Ok(Self::Latest),
            (_, Ok(offset @ 0..)) => Ok(Self::Offset(offset)),
            _ => text.parse().map(Self::Time).map_err(
                |_| "expected earliest, latest, an offset, or a time with its zone, such as 2027-01-31T08:00:00Z",
            ),
        }
    }
}

pub async fn run(client: &Client, args: Args) -> anyhow::Result<()> {
    if let Some(group) = &args.group {
        return consume_group::run(client, &args, group).await;
    }
    let mut partitions = client.topic(&args.topic).await?.partitions;
    let mut known = partitions.len();
    if let Some(missing) =
        args.partition.iter().find(|id| !partitions.iter().any(|known| known.id == **id))
    {
        bail!(
            "{} has no partition {missing}; its partitions are 0 to {}",
            args.topic,
            known.saturating_sub(1)
        );
    }
    partitions
        .retain(|partition| args.partition.is_empty() || args.partition.contains(&partition.id));

    let mut reader = Reader {
        client,
        args: &args,
        polls: JoinSet::new(),
        wanted: args.count.unwrap_or(usize::MAX),
    };
    reader.start(&partitions, args.from)?;
    let follows_new_partitions = args.partition.is_empty() && !args.until_end;
    let mut check =
        tokio::time::interval_at(Instant::now() + NEW_PARTITION_CHECK, NEW_PARTITION_CHECK);
    check.set_missed_tick_behavior(MissedTickBehavior::Delay);
    while reader.wanted > 0 {
        tokio::select! {
            page = reader.polls.join_next() => match page {
                Some(page) => reader.print_and_go_on(page??).await?,
                None => break,
            },
            _ = check.tick(), if follows_new_partitions => {
                let partitions = client.topic(&args.topic).await?.partitions;
                reader.start(partitions.get(known..).unwrap_or_default(), Start::Offset(0))?;
                known = known.max(partitions.len());
            }
        }
    }
    Ok(())
}

struct Reader<'a> {
    client: &'a Client,
    args: &'a Args,
    polls: JoinSet<anyhow::Result<MessagePage>>,
    /// How many more messages to print.
    wanted: usize,
}

impl Reader<'_> {
    fn start(&mut self, partitions: &[Partition], from: Start) -> anyhow::Result<()> {
        let position = |partition: &Partition| {
            let offset = match (from, partition.latest_offset) {
                (Start::Offset(offset), _) | (Start::Latest, Some(offset)) => offset,
                (Start::Time(_), _) => 0,
                (Start::Latest, None) => {
                    bail!("{}", partition.error.as_deref().unwrap_or("a partition has no end"))
                }
            };
            Ok(Position { partition: partition.id, offset })
        };
        for group in partitions.chunks(PARTITIONS_PER_POLL) {
            let time = if let Start::Time(time) = from { Some(time) } else { None };
            self.poll(Positions(group.iter().map(position).collect::<anyhow::Result<_>>()?), time);
        }
        Ok(())
    }

    fn poll(&mut self, positions: Positions, time: Option<Timestamp>) {
        let query = MessageQuery {
            time,
            wait_seconds: (!self.args.until_end).then_some(POLL_SECONDS),
            ..self.args.query(positions, self.wanted)
        };
        let client = self.client.clone();
        let request =
            client.request(Method::GET, &["topics", &self.args.topic, "messages"]).query(&query);
        self.polls.spawn(async move { client.call(request).await });
    }

    async fn print_and_go_on(&mut self, page: MessagePage) -> io::Result<()> {
        let messages = &page.messages[..page.messages.len().min(self.wanted)];
        self.wanted -= messages.len();
        if self.wanted > 0 && !(page.at_end && self.args.until_end) {
            self.poll(page.next_positions, None);
        }
        write_out(self.client, self.args, messages).await
    }
}

pub async fn write_out(client: &Client, args: &Args, messages: &[Message]) -> io::Result<()> {
    let mut out = Vec::new();
    for message in messages {
        if client.json {
            serde_json::to_writer(&mut out, message)?;
        } else {
            args.print(&mut out, message)?;
        }
        out.push(b'\n');
    }
    // Off this thread, so that the polls under way finish while a slow reader holds up the output.
    tokio::task::spawn_blocking(move || io::stdout().write_all(&out)).await?
}

impl Args {
    /// A read of up to `wanted` messages, as the options choose them.
    pub fn query(&self, from: Positions, wanted: usize) -> MessageQuery {
        MessageQuery {
            positions: Some(from),
            key: self.key.clone(),
            decode: (!self.raw).then_some(true),
            uncommitted: self.uncommitted.then_some(true),
            limit: NonZeroUsize::new(wanted.min(u32::MAX as usize)),
            ..MessageQuery::default()
        }
    }

    fn print(&self, out: &mut impl Write, message: &Message) -> io::Result<()> {
        if self.offsets {
            write!(out, "{}:{}\t", message.partition, message.offset)?;
        }
        if self.headers {
            for (index, header) in message.headers.iter().enumerate() {
                write!(out, "{}{}=", if index == 0 { "" } else { "," }, header.key)?;
                out.write_all(header.value.as_deref().unwrap_or_default())?;
            }
            out.write_all(b"\t")?;
        }
        if let Some(separator) = &self.key_separator {
            out.write_all(message.readable_key().map_or(&[][..], |key| &key.0))?;
            out.write_all(separator.as_bytes())?;
        }
        match message.readable_value().filter(|_| self.pretty).and_then(Payload::formatted) {
            Some(formatted) => out.write_all(formatted.as_bytes()),
            None => out.write_all(message.readable_value().map_or(&[][..], |value| &value.0)),
        }
    }
}
