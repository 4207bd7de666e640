//! `millrace message`: looking at single messages, and sending one.

use std::num::NonZeroUsize;

use anyhow::Context;
use millrace_manage::model::{
    Acks, Header, Message, MessagePage, MessageQuery, NewMessage, NewMessages, Payload, Positions,
    Stored,
};
use reqwest::Method;

use crate::client::{Client, topic_name};
use crate::consume::Start;
use crate::{key_value, output};

/// How much of a key or value a table shows.
const GLIMPSE_CHARS: usize = 60;

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Show a page of a topic's messages, or search for a key. `consume --from latest` follows new ones
    List(ListArgs),
    /// Show one message whole, with JSON formatted
    Describe {
        /// The topic
        #[arg(value_parser = topic_name)]
        topic: String,
        /// The message's partition
        #[arg(short, long, default_value = "0")]
        partition: i32,
        /// The message's offset
        #[arg(short, long)]
        offset: i64,
    },
    /// Send one message
    Send {
        /// The topic, which must exist
        #[arg(value_parser = topic_name)]
        topic: String,
        /// The value
        #[arg(required_unless_present = "tombstone")]
        value: Option<String>,
        /// Send a null value, which deletes the key from a compacted topic
        #[arg(long, conflicts_with = "value")]
        tombstone: bool,
        /// The key
        #[arg(short, long)]
        key: Option<String>,
        /// A header; repeatable
        #[arg(short = 'H', long, value_name = "KEY=VALUE", value_parser = key_value)]
        header: Vec<(String, String)>,
        /// The partition [default: by the key]
        #[arg(short, long)]
        partition: Option<i32>,
    },
}

#[derive(clap::Args)]
pub struct ListArgs {
    /// The topic
    #[arg(value_parser = topic_name)]
    topic: String,
    /// Read forwards from earliest, an offset, or a time such as 2027-01-31T08:00:00Z [default: newest first]
    #[arg(long, value_name = "START")]
    from: Option<Start>,
    /// Only this partition
    #[arg(short, long)]
    partition: Option<i32>,
    /// Only the messages with this key
    #[arg(short, long)]
    key: Option<String>,
    /// The same, for a key that is not text
    #[arg(long, value_name = "BASE64", conflicts_with = "key")]
    key_base64: Option<String>,
    /// At most this many
    #[arg(short = 'n', long, value_name = "N", default_value = "20")]
    limit: NonZeroUsize,
    /// Go on where the same command ended
    #[arg(long, value_name = "POSITIONS", value_parser = |text: &str| Positions::try_from(text.to_owned()))]
    resume: Option<Positions>,
    /// Also show the messages of transactions that are open or were aborted
    #[arg(long)]
    uncommitted: bool,
}

pub async fn run(client: &Client, verb: Verb) -> anyhow::Result<()> {
    match verb {
        Verb::List(args) => list(client, args).await,
        Verb::Describe { topic, partition, offset } => {
            let query = MessageQuery {
                partition: Some(partition),
                offset: Some(offset),
                uncommitted: Some(true),
                limit: Some(NonZeroUsize::MIN),
                ..MessageQuery::default()
            };
            let found = read(client, &topic, &query).await?.messages;
            let message = found.iter().find(|it| it.offset == offset).with_context(|| {
                format!(
                    "partition {partition} has no message at offset {offset}\n\
                     `millrace topic describe {topic}` shows its offsets."
                )
            })?;
            if client.json { output::json(message) } else { print_whole(message) }
        }
        Verb::Send { topic, value, tombstone: _, key, header, partition } => {
            let payload = |text: String| Payload(text.into_bytes());
            let headers =
                header.into_iter().map(|(key, it)| Header { key, value: Some(payload(it)) });
            let message = NewMessage {
                key: key.map(payload),
                value: value.map(payload),
                headers: headers.collect(),
                partition,
            };
            let body = NewMessages { acks: Acks::All, messages: vec![message] };
            let request = client.request(Method::POST, &["topics", &topic, "messages"]);
            let stored: Stored = client.call(request.json(&body)).await?;
            if client.json {
                return output::json(&stored);
            }
            stored.messages.iter().try_for_each(|at| {
                output::line(format_args!(
                    "Stored in partition {} at offset {}.",
                    at.partition, at.offset
                ))
            })
        }
    }
}

async fn read(client: &Client, topic: &str, query: &MessageQuery) -> anyhow::Result<MessagePage> {
    let request = client.request(Method::GET, &["topics", topic, "messages"]);
    client.call(request.query(query).query(&[("decode", true)])).await
}

async fn list(client: &Client, args: ListArgs) -> anyhow::Result<()> {
    let mut query = MessageQuery {
        key: args.key,
        key_base64: args.key_base64,
        newest_first: Some(matches!(args.from, None | Some(Start::Latest))),
        uncommitted: Some(args.uncommitted),
        limit: Some(args.limit),
        partition: args.partition.filter(|_| args.resume.is_none()),
        ..MessageQuery::default()
    };
    match (args.resume, args.from) {
        (Some(positions), _) => query.positions = Some(positions),
        (None, Some(Start::Offset(offset))) => query.offset = Some(offset),
        (None, Some(Start::Time(time))) => query.time = Some(time),
        (None, _) => {}
    }
    let page = read(client, &args.topic, &query).await?;
    if client.json {
        return output::json(&page);
    }
    let rows = page.messages.iter().map(|it| {
        let time = output::or_dash(it.time);
        [
            it.partition.to_string(),
            it.offset.to_string(),
            time,
            glimpse(&it.readable_key().cloned()),
            glimpse(&it.readable_value().cloned()),
        ]
    });
    output::table(["PARTITION", "OFFSET", "TIME", "KEY", "VALUE"], rows)?;
    if !page.at_end {
        let positions = String::from(page.next_positions);
        output::note(format_args!("There may be more: add --resume {positions}"));
    }
    Ok(())
}

/// On one line. Bytes that are not text are spelled `\xff`.
fn spelled(bytes: Option<&[u8]>) -> String {
    let Some(bytes) = bytes else { return "(null)".to_owned() };
    let chunks = bytes.utf8_chunks();
    chunks
        .map(|it| format!("{}{}", output::inline(it.valid()), it.invalid().escape_ascii()))
        .collect()
}

/// The start of a key or value.
pub fn glimpse(payload: &Option<Payload>) -> String {
    let most_bytes = 4 * (GLIMPSE_CHARS + 1);
    let text = spelled(payload.as_deref().map(|bytes| &bytes[..bytes.len().min(most_bytes)]));
    output::shortened(&text, GLIMPSE_CHARS)
}

pub fn print_whole(message: &Message) -> anyhow::Result<()> {
    let Message { partition, offset, time, headers, .. } = message;
    let (key, value) = (message.readable_key().cloned(), message.readable_value().cloned());
    let (time, key) = (output::or_dash(*time), spelled(key.as_deref()));
    output::line(format_args!(
        "Partition: {partition}\nOffset: {offset}\nTime: {time}\nKey: {key}"
    ))?;
    for Header { key, value } in headers {
        output::line(format_args!(
            "Header: {}={}",
            output::inline(key),
            spelled(value.as_deref())
        ))?;
    }
    if let Some(decoding) = &message.decoded_value {
        let misfit = decoding.error.iter().map(|why| format!(", which it does not fit: {why}"));
        output::line(format_args!("Schema: {}{}", decoding.schema_id, String::from_iter(misfit)))?;
    }
    let formatted = value.as_ref().and_then(Payload::formatted);
    output::line(format_args!("\n{}", formatted.unwrap_or_else(|| spelled(value.as_deref()))))
}
