//! What a range topic's past costs, and how long a split takes when the partition is large.
//!
//! A new topic and a reshaped one hold the same messages in one open partition each, or else the
//! reshaped one has them spread over its generations. They take turns at each operation.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use millrace_harness::{Client, wait_for};
use serde::Serialize;
use serde_json::{Value, json};

use crate::figures::{Figures, Metric, summarize};
use crate::rounds::Trial;
use crate::system::Running;

/// Of one operation on one topic in a round, which takes their median.
const REPEATS: usize = 9;
const MESSAGES_PER_WRITE: usize = 100;
const VALUE_BYTES: usize = 1000;
const LARGE_PARTITION_BYTES: u64 = 1_000_000_000;

/// What is left of the sealed partitions.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Past {
    Expired,
    /// Every generation has messages.
    Kept,
}

struct RangeTopic {
    /// Of the HTTP API.
    address: String,
    name: String,
    /// One partition, or the two halves of one.
    open: Vec<i64>,
    messages: usize,
    groups: usize,
}

pub(crate) fn measure(trial: &Trial, past: Past, server: &Running) -> Result<Figures> {
    let mut topics = [RangeTopic::create(server, "new")?, RangeTopic::create(server, "reshaped")?];
    for _ in 0..trial.options.reshapes.next_multiple_of(2) {
        ensure!(trial.carry_on().is_continue(), "interrupted");
        if past == Past::Kept {
            topics.iter_mut().try_for_each(|topic| topic.write(10))?;
        }
        topics[1].reshape()?;
    }
    let mut figures = trial.repeat(&server.pids(), 0, || {
        let write = compare(&mut topics, |topic| topic.write(MESSAGES_PER_WRITE))?;
        let read = compare(&mut topics, RangeTopic::read_as_new_group)?;
        let describe =
            compare(&mut topics, |it| it.fetch("GET", &it.path(), &Value::Null).map(drop))?;
        let lag = compare(&mut topics, |it| it.fetch("GET", &it.group(), &Value::Null).map(drop))?;
        Ok(vec![
            (Metric::WriteGrowth, write),
            (Metric::GroupReadGrowth, read),
            (Metric::DescribeTopicGrowth, describe),
            (Metric::DescribeGroupGrowth, lag),
        ])
    })?;
    // Last, since it gives the new topic a past too.
    figures.extend(trial.count(&server.pids(), || {
        let both = |topic: &mut RangeTopic| topic.reshape().and_then(|()| topic.reshape());
        Ok(vec![(Metric::ReshapeGrowth, compare(&mut topics, both)?)])
    })?);
    topics.into_iter().try_for_each(RangeTopic::delete)?;
    Ok(figures)
}

pub(crate) fn time_large_split(trial: &Trial, server: &Running) -> Result<Figures> {
    let batch = vec![[b'x'; VALUE_BYTES]; 500];
    let bytes = trial.options.round_bytes.min(LARGE_PARTITION_BYTES);
    trial.count(&server.pids(), || {
        let mut topic = RangeTopic::create(server, "large")?;
        let mut client = Client::connect(&server.bootstrap());
        let inlet = client.find_topic("inlet.large").context("there is no inlet")?;
        for _ in 0..bytes.div_ceil((batch.len() * VALUE_BYTES) as u64) {
            client.produce(&inlet, 0, &batch);
        }
        let describe = || topic.call("GET", &topic.path(), &Value::Null);
        wait_for(|| describe().is_ok_and(|it| it["routing"]["lag"] == 0));
        let millis = time(|| topic.reshape())?;
        topic.delete()?;
        Ok(vec![(Metric::SplitMillis, millis)])
    })
}

/// How many times as long `operation` takes on the second topic.
fn compare(
    topics: &mut [RangeTopic; 2],
    operation: impl Fn(&mut RangeTopic) -> Result<()>,
) -> Result<f64> {
    let mut samples = [Vec::new(), Vec::new()];
    for _ in 0..REPEATS {
        for (topic, samples) in topics.iter_mut().zip(&mut samples) {
            samples.push(vec![(Metric::P50Millis, time(|| operation(topic))?)]);
        }
    }
    let [new, reshaped] = samples.map(|samples| summarize(samples)[&Metric::P50Millis].median);
    eprint!(" ({reshaped:.2} / {new:.2} ms)");
    Ok(reshaped / new)
}

/// In milliseconds.
fn time(operation: impl FnOnce() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    operation().map(|()| start.elapsed().as_secs_f64() * 1e3)
}

impl RangeTopic {
    fn create(server: &Running, name: &str) -> Result<Self> {
        let Running::Millrace(cluster) = server else { bail!("only Millrace has range topics") };
        let (address, name) = (cluster.any().http_url().replace("http://", ""), name.to_owned());
        let new = json!({"name": name, "partition_count": 1, "config": {"partitioning": "range"}});
        let topic = Self { address, name, open: vec![0], messages: 0, groups: 0 };
        topic.call("POST", "topics", &new)?;
        Ok(topic)
    }

    fn path(&self) -> String {
        format!("topics/{}", self.name)
    }

    /// The path of the last group that has read it. Cursors of a deleted namesake do not count.
    fn group(&self) -> String {
        format!("groups/{}-{}", self.name, self.groups)
    }

    fn delete(self) -> Result<()> {
        self.fetch("DELETE", &self.path(), &Value::Null).map(drop)
    }

    fn reshape(&mut self) -> Result<()> {
        let (verb, body) = match self.open.get(1) {
            Some(other) => ("merge", json!({"with": other})),
            None => ("split", json!({})),
        };
        let path = format!("{}/partitions/{}/{verb}", self.path(), self.open[0]);
        self.open =
            serde_json::from_value(self.call("POST", &path, &body)?["partition_ids"].take())?;
        Ok(())
    }

    /// Returns when the messages can be read.
    fn write(&mut self, count: usize) -> Result<()> {
        let message =
            |key: usize| json!({"key": key.to_string(), "value": "x".repeat(VALUE_BYTES)});
        let messages = Vec::from_iter((self.messages..).take(count).map(message));
        self.call("POST", &format!("{}/messages", self.path()), &json!({"messages": messages}))?;
        self.messages += count;
        Ok(())
    }

    /// One consumer reads every message, and commits after each page.
    fn read_as_new_group(&mut self) -> Result<()> {
        self.groups += 1;
        let (group, new) = (self.group(), json!({"name": "c", "topics": [self.name]}));
        let session = self.call("POST", &format!("{group}/consumers"), &new)?["session"].take();
        let (beat, mut read) = (json!({"session": session, "holding": []}), 0);
        while read < self.messages {
            let mut answer = self.call("POST", &format!("{group}/consumers/c/heartbeat"), &beat)?;
            let mut cursors: Vec<Value> = serde_json::from_value(answer["partitions"].take())?;
            let before = read;
            for cursor in &mut cursors {
                let place =
                    format!("partition={}&offset={}", cursor["partition"], cursor["cursor"]);
                let path = format!("{}/messages?{place}&limit=1000", self.path());
                let mut page = self.call("GET", &path, &Value::Null)?;
                read += page["messages"].as_array().map_or(0, Vec::len);
                cursor["cursor"] = page["next_offset"].take();
            }
            ensure!(read > before, "the group is stuck after {read} messages");
            let update = json!({"consumer": "c", "session": session, "cursors": cursors});
            self.fetch("PUT", &format!("{group}/cursors"), &update)?;
        }
        self.fetch("DELETE", &format!("{group}/consumers/c"), &Value::Null).map(drop)
    }

    fn call(&self, method: &str, path: &str, body: &Value) -> Result<Value> {
        Ok(serde_json::from_str(&self.fetch(method, path, body)?)?)
    }

    /// The body of a successful answer.
    fn fetch(&self, method: &str, path: &str, body: &Value) -> Result<String> {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let (host, length) = (&self.address, body.len());
        let head =
            format!("{method} /api/v1/{path} HTTP/1.0\r\nHost: {host}\r\nContent-Length: {length}");
        let (mut stream, mut answer) = (TcpStream::connect(host)?, String::new());
        stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes())?;
        stream.read_to_string(&mut answer)?;
        let (head, body) = answer.split_once("\r\n\r\n").context("an answer without a head")?;
        ensure!(head.get(9..10) == Some("2"), "{method} {path}: {body}");
        Ok(body.to_owned())
    }
}
