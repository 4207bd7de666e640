//! `millrace consume --group`: a consumer of the HTTP API's groups.
//!
//! Each round is a heartbeat, a read from the cursors that it gave, the output, and a commit. So the
//! consumer holds nothing between rounds, and a message is committed only after it was written out.

use std::time::Duration;

use anyhow::bail;
use millrace_manage::model::{
    ConsumerSession, Cursor, CursorUpdate, Cursors, End, GroupSettings, Heartbeat, LeaveQuery,
    MessagePage, MessageQuery, NewConsumer, Position, Positions,
};
use reqwest::{Method, StatusCode};
use tokio::time::sleep;

use crate::client::{Client, Refused};
use crate::consume::{Args, PARTITIONS_PER_POLL, Start, write_out};
use crate::signals::StopSignals;
use crate::{group, output};

/// The longest wait of a round, which is how soon a partition that must move is let go.
const ROUND: Duration = Duration::from_secs(1);

struct Member<'a> {
    client: &'a Client,
    args: &'a Args,
    group: &'a str,
    name: String,
    session: Option<ConsumerSession>,
    /// How many more messages to print.
    wanted: usize,
    /// Counts the rounds, so that the partitions take turns at being read first.
    rounds: usize,
    /// Partitions that were found at their end since the last one that was not.
    at_end: usize,
}

pub async fn run(client: &Client, args: &Args, group: &str) -> anyhow::Result<()> {
    match args.from {
        Start::Offset(0) => {}
        Start::Latest if group::exists(client, group).await? => {}
        Start::Latest => {
            let settings = GroupSettings { start: Some(End::Latest), ..GroupSettings::default() };
            client.send(client.request(Method::PUT, &["groups", group]).json(&settings)).await?;
        }
        _ => bail!("a group reads from its cursors; `millrace group reset` moves them"),
    }
    let name = args.name.clone().unwrap_or_else(|| format!("cli-{:08x}", rand::random::<u32>()));
    let wanted = args.count.unwrap_or(usize::MAX);
    let mut member =
        Member { client, args, group, name, session: None, wanted, rounds: 0, at_end: 0 };
    let mut signals = StopSignals::catch()?;
    member.join().await?;
    let outcome = member.consume(&mut signals).await;
    member.leave().await;
    outcome
}

impl Member<'_> {
    /// A signal ends only a wait for messages, so what was printed is also committed.
    async fn consume(&mut self, signals: &mut StopSignals) -> anyhow::Result<()> {
        while self.wanted > 0 {
            let read = tokio::select! {
                biased;
                () = signals.arrival() => break,
                read = self.read() => read,
            };
            let done = match read {
                Ok(None) => break,
                Ok(Some((from, page))) => self.print_and_commit(from, page).await,
                Err(error) => Err(error),
            };
            // The next heartbeat shows what became of the partitions.
            if let Err(error) = done {
                match Refused::status_of(&error) {
                    Some(StatusCode::CONFLICT | StatusCode::SERVICE_UNAVAILABLE) => {
                        output::note(format_args!("{error:#}"));
                        sleep(ROUND).await;
                    }
                    _ => return Err(error),
                }
            }
        }
        Ok(())
    }

    async fn join(&mut self) -> anyhow::Result<()> {
        let new = NewConsumer { name: self.name.clone(), topics: vec![self.args.topic.clone()] };
        let request = self.client.request(Method::POST, &["groups", self.group, "consumers"]);
        self.session = Some(self.client.call(request.json(&new)).await?);
        Ok(())
    }

    /// Gives the partitions to read, and how long a read may wait. It joins again after a timeout.
    async fn heartbeat(&mut self) -> anyhow::Result<(Vec<Cursor>, Duration)> {
        loop {
            let Some(ConsumerSession { session, timeout_seconds }) = &self.session else {
                self.join().await?;
                continue;
            };
            let wait = ROUND.min(Duration::from_secs((*timeout_seconds).into()) / 4);
            let beat = Heartbeat { session: session.clone(), holding: Vec::new() };
            let path = ["groups", self.group, "consumers", &self.name, "heartbeat"];
            let request = self.client.request(Method::POST, &path).json(&beat);
            match self.client.call::<Cursors>(request).await {
                Err(error) if Refused::status_of(&error) == Some(StatusCode::NOT_FOUND) => {
                    self.session = None;
                }
                answer => return Ok((answer?.partitions, wait)),
            }
        }
    }

    /// A page, and the cursors that it starts at. `None` at the end, if that is where to stop.
    async fn read(&mut self) -> anyhow::Result<Option<(Vec<Cursor>, MessagePage)>> {
        loop {
            let (mut cursors, wait) = self.heartbeat().await?;
            let count = cursors.len();
            if self.args.until_end && self.at_end >= count {
                return Ok(None);
            } else if count == 0 {
                sleep(wait).await;
                continue;
            }
            let polls = count.div_ceil(PARTITIONS_PER_POLL);
            cursors
                .rotate_left(self.rounds * if polls > 1 { PARTITIONS_PER_POLL } else { 1 } % count);
            cursors.truncate(PARTITIONS_PER_POLL);
            self.rounds += 1;
            let from =
                cursors.iter().map(|it| Position { partition: it.partition, offset: it.cursor });
            let query = MessageQuery {
                wait_seconds: (!self.args.until_end).then(|| wait.as_secs_f64() / polls as f64),
                ..self.args.query(Positions(from.collect()), self.wanted)
            };
            let request =
                self.client.request(Method::GET, &["topics", &self.args.topic, "messages"]);
            return Ok(Some((cursors, self.client.call(request.query(&query)).await?)));
        }
    }

    async fn print_and_commit(
        &mut self,
        from: Vec<Cursor>,
        page: MessagePage,
    ) -> anyhow::Result<()> {
        write_out(self.client, self.args, &page.messages).await?;
        self.wanted -= page.messages.len().min(self.wanted);
        let reached = page.next_positions.0.iter().map(|it| Cursor {
            topic: self.args.topic.clone(),
            partition: it.partition,
            cursor: it.offset,
        });
        let cursors: Vec<_> = reached.filter(|cursor| !from.contains(cursor)).collect();
        self.at_end = if cursors.is_empty() { self.at_end + from.len() } else { 0 };
        if let Some(joined) = self.session.as_ref().filter(|_| !cursors.is_empty()) {
            let (consumer, session) = (self.name.clone(), joined.session.clone());
            let request = self.client.request(Method::PUT, &["groups", self.group, "cursors"]);
            self.client.send(request.json(&CursorUpdate { consumer, session, cursors })).await?;
        }
        Ok(())
    }

    /// If this fails, the group's timeout does the same.
    async fn leave(self) {
        let Some(ConsumerSession { session, .. }) = self.session else { return };
        let path = ["groups", self.group, "consumers", &self.name];
        let request = self.client.request(Method::DELETE, &path);
        let _ = self.client.send(request.query(&LeaveQuery { session: Some(session) })).await;
    }
}
