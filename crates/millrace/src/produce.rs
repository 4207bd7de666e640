//! `millrace produce`: lines in, messages out.
//!
//! A thread reads while a request is under way, and the next request takes all that has gathered. So a typed line
//! leaves at once and a file leaves in large requests, with no timer. One request at a time keeps the order.

use std::io::{self, BufRead, BufReader, IsTerminal, Read};
use std::thread;

use anyhow::{Context, anyhow};
use clap::builder::NonEmptyStringValueParser;
use indicatif::{ProgressBar, ProgressStyle};
use millrace_manage::model::{
    Acks, Header, MAX_BODY_BYTES, MAX_MESSAGES_PER_REQUEST, NewMessage, NewMessages, Payload,
};
use reqwest::Method;
use tokio::sync::mpsc;

use crate::client::{Client, topic_name};
use crate::{key_value, output};

/// The input that one request carries, unless a single line is longer. JSON makes it at most six times that.
const REQUEST_BYTES: usize = 1 << 20;
const READ_BYTES: usize = 64 << 10;
/// Roughly what JSON adds to a message or a header.
const FRAMING_BYTES: usize = 16;
const _: () = assert!(REQUEST_BYTES / FRAMING_BYTES <= MAX_MESSAGES_PER_REQUEST);

#[derive(clap::Args)]
pub struct Args {
    /// The topic, which must exist
    #[arg(value_parser = topic_name)]
    topic: String,
    /// The key of every message
    #[arg(short, long)]
    key: Option<String>,
    /// Take each line as KEY, this text, VALUE
    #[arg(short = 'K', long, value_name = "TEXT", conflicts_with = "key", value_parser = NonEmptyStringValueParser::new())]
    key_separator: Option<String>,
    /// A header of every message; repeatable
    #[arg(short = 'H', long, value_name = "KEY=VALUE", value_parser = key_value)]
    header: Vec<(String, String)>,
    /// The partition to write to [default: by key, or each in turn]
    #[arg(short, long)]
    partition: Option<i32>,
    /// What to wait for: all, 1 or 0
    #[arg(long, default_value = "all", allow_negative_numbers = true)]
    acks: Acks,
}

impl Args {
    fn message(&self, line: &[u8]) -> anyhow::Result<NewMessage> {
        let (key, value) = match self.key_separator.as_ref().map(String::as_bytes) {
            None => (self.key.as_ref().map(String::as_bytes), line),
            Some(separator) => {
                let at = line.windows(separator.len()).position(|window| window == separator);
                let at = at.context("the line has no key separator")?;
                (Some(&line[..at]), &line[at + separator.len()..])
            }
        };
        let header = |(key, value): &(String, String)| Header {
            key: key.clone(),
            value: Some(value.as_bytes().into()),
        };
        Ok(NewMessage {
            key: key.map(Payload::from),
            value: Some(value.into()),
            headers: self.header.iter().map(header).collect(),
            partition: self.partition,
        })
    }

    /// What the options add to each line.
    fn bytes_per_message(&self) -> usize {
        let headers: usize =
            self.header.iter().map(|(key, value)| FRAMING_BYTES + key.len() + value.len()).sum();
        FRAMING_BYTES + self.key.as_ref().map_or(0, String::len) + headers
    }
}

pub async fn run(client: &Client, args: Args) -> anyhow::Result<()> {
    // A wrong address or topic shows before anything is typed.
    client.topic(&args.topic).await?;
    let progress = if io::stdin().is_terminal() {
        output::note("Each line is a message. Ctrl-D ends.");
        ProgressBar::hidden()
    } else {
        ProgressBar::no_length()
            .with_style(ProgressStyle::with_template("{spinner} {human_pos} messages sent")?)
    };
    let mut sender =
        Sender { client, args: &args, pending: Vec::new(), pending_bytes: 0, sent: 0, progress };
    let outcome = sender.send_all(read_in_background()).await;
    sender.progress.finish_and_clear();
    let sent = output::count(sender.sent, "message");
    outcome.with_context(|| {
        format!("stopped at line {}, with {sent} acknowledged", sender.sent + 1)
    })?;

    if client.json {
        return output::json(&serde_json::json!({ "topic": args.topic, "sent": sender.sent }));
    }
    output::note(format_args!("Sent {sent} to {}.", args.topic));
    Ok(())
}

struct Sender<'a> {
    client: &'a Client,
    args: &'a Args,
    pending: Vec<NewMessage>,
    pending_bytes: usize,
    sent: usize,
    progress: ProgressBar,
}

impl Sender<'_> {
    async fn send_all(
        &mut self,
        mut input: mpsc::Receiver<anyhow::Result<Vec<u8>>>,
    ) -> anyhow::Result<()> {
        while let Some(lines) = input.recv().await {
            let lines = self.or_flush(lines).await?;
            for line in lines.strip_suffix(b"\n").unwrap_or(&lines).split(|byte| *byte == b'\n') {
                let message = self.or_flush(self.args.message(line)).await?;
                let bytes = line.len() + self.args.bytes_per_message();
                if self.pending_bytes + bytes > REQUEST_BYTES {
                    self.flush().await?;
                }
                self.pending.push(message);
                self.pending_bytes += bytes;
            }
            if input.is_empty() {
                self.flush().await?;
            }
        }
        self.flush().await
    }

    /// Sends what came before bad input, so that where the command stops does not depend on timing.
    async fn or_flush<T>(&mut self, input: anyhow::Result<T>) -> anyhow::Result<T> {
        if input.is_err() {
            self.flush().await?;
        }
        input
    }

    async fn flush(&mut self) -> anyhow::Result<()> {
        if self.pending.is_empty() {
            return Ok(());
        }
        let body =
            NewMessages { acks: self.args.acks, messages: std::mem::take(&mut self.pending) };
        let request = self
            .client
            .request(Method::POST, &["topics", &self.args.topic, "messages"])
            .json(&body);
        self.client.call::<serde::de::IgnoredAny>(request).await?;
        self.pending_bytes = 0;
        self.sent += body.messages.len();
        self.progress.set_position(self.sent as u64);
        Ok(())
    }
}

/// Standard input, in pieces that hold whole lines.
fn read_in_background() -> mpsc::Receiver<anyhow::Result<Vec<u8>>> {
    let (pieces, receiver) = mpsc::channel(REQUEST_BYTES / READ_BYTES);
    thread::spawn(move || {
        let mut input = BufReader::with_capacity(READ_BYTES, io::stdin().lock());
        while let Some(piece) = read_lines(&mut input).transpose() {
            let failed = piece.is_err();
            if pieces.blocking_send(piece).is_err() || failed {
                break;
            }
        }
    });
    receiver
}

/// Waits for one line, and adds the whole lines that arrived with it.
fn read_lines(input: &mut BufReader<impl Read>) -> anyhow::Result<Option<Vec<u8>>> {
    let mut lines = Vec::new();
    match input
        .take(MAX_BODY_BYTES as u64)
        .read_until(b'\n', &mut lines)
        .context("cannot read standard input")?
    {
        0 => return Ok(None),
        MAX_BODY_BYTES => {
            return Err(anyhow!("the line is over {}", output::size(MAX_BODY_BYTES as u64)));
        }
        _ => {}
    }
    let whole = input.buffer().iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1);
    lines.extend_from_slice(&input.buffer()[..whole]);
    input.consume(whole);
    Ok(Some(lines))
}
