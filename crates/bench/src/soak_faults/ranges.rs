//! A range topic that is split and merged, and read by two groups whose members come and go.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use millrace_harness::Cluster;
use millrace_history::KeyOrder;
use serde_json::{Value, json};

use super::programs::{Event, Library, Programs};
use super::work::{Progress, Work, expiring_topic};
use crate::web::Web;

const LANES: usize = 3;
const KEYS: usize = 12;
/// Each is also the option that chooses its protocol.
const GROUPS: [&str; 2] = ["cooperative", "server_assigned"];
const MEMBERS: [Library; 2] = [Library::FranzGo, Library::Librdkafka];
/// Neither divides a minute, so they meet every stage of a fault.
const CHURN_EVERY: Duration = Duration::from_secs(37);
const RESHAPE_EVERY: Duration = Duration::from_secs(11);

pub(super) struct Ranges {
    producer: Programs,
    groups: Vec<(&'static str, Programs, KeyOrder)>,
    /// The number of every key's next message.
    next: u64,
    churned: Instant,
    joins: usize,
}

impl Ranges {
    pub(super) fn start(cluster: &Cluster, logs: &Path) -> Result<Self> {
        let (lanes, bootstrap) = (LANES.to_string(), cluster.bootstrap());
        let config =
            [("partitioning", "range"), ("range.lanes", lanes.as_str()), ("segment.ms", "20000")];
        expiring_topic(cluster, "orders", 2, &config);
        let options = json!({"bootstrap": bootstrap, "topic": "inlet.orders", "idempotent": true});
        let mut producer = Programs::new(logs, "orders-produce", "produce", options)?;
        producer.add(Library::FranzGo)?;
        let mut groups = Vec::new();
        for name in GROUPS {
            let options =
                json!({"bootstrap": bootstrap, "topic": "orders", "group": name, name: true});
            let mut members = Programs::new(logs, &format!("orders-{name}"), "consume", options)?;
            members.add(Library::FranzGo)?;
            groups.push((name, members, KeyOrder::default()));
        }
        Ok(Self { producer, groups, next: 0, churned: Instant::now(), joins: 0 })
    }

    /// A group of one gets a second member, and a group of two loses its older.
    fn churn(&mut self) -> Result<()> {
        for (at, (_, members, _)) in self.groups.iter_mut().enumerate() {
            if members.count() > 1 {
                members.dismiss();
            } else {
                members.add(MEMBERS[(self.joins / GROUPS.len() + at) % MEMBERS.len()])?;
                self.joins += 1;
            }
        }
        self.churned = Instant::now();
        Ok(())
    }
}

impl Work for Ranges {
    fn pace(&self) -> Duration {
        Duration::from_millis(250)
    }

    fn step(&mut self) -> Result<Progress> {
        // A producer ends at its first failed write, which fails this.
        self.producer.events()?;
        let number = self.next;
        self.producer
            .send((0..KEYS).map(|key| (key % LANES, key.to_string(), number.to_string())))?;
        self.next += 1;
        if self.churned.elapsed() > CHURN_EVERY {
            self.churn()?;
        }
        let mut slowest = (u64::MAX, "", 0);
        for (name, members, order) in &mut self.groups {
            for event in members.events()? {
                let Event::Record(record) = event else { continue };
                let key = record.key.context("a message has lost its key")?;
                let place = (record.partition as i32, record.offset);
                order.read(&key, record.value.parse()?, place).context(*name)?;
            }
            for key in 0..KEYS {
                slowest = slowest.min((order.count(&key.to_string()), *name, key));
            }
        }
        let ((completed, name, key), begun) = (slowest, self.next);
        let hindrance =
            format!("group {name} has read {completed} of key {key}'s {begun} messages");
        Ok(Progress { begun, completed, hindrance })
    }

    fn tally(&self) -> String {
        let (count, joins) = (self.next * KEYS as u64, self.joins);
        format!("{count} messages, read in order by two groups that {joins} members joined")
    }
}

pub(super) struct Reshaper {
    webs: Vec<Web>,
    last: Instant,
    done: u64,
    trouble: String,
}

impl Reshaper {
    pub(super) fn new(webs: Vec<Web>) -> Self {
        Self { webs, last: Instant::now(), done: 0, trouble: String::new() }
    }

    /// Keeps the topic between one and six open partitions.
    fn reshape(&self) -> Result<()> {
        let web = &self.webs[rand::random_range(0..self.webs.len())];
        let topic: Value = serde_json::from_str(&web.get("/api/v1/topics/orders")?)?;
        let partitions = topic["partitions"].as_array().context("no partitions")?;
        let mut open = Vec::from_iter(partitions.iter().filter(|it| it["state"] == "open"));
        open.sort_by_key(|partition| partition["range"]["from"].as_str());
        let place = rand::random_range(0..open.len().max(1));
        let id = &open.get(place).context("no partition is open")?["id"];
        let (verb, body) = match place > 0 && open.len() > rand::random_range(1..6) {
            true => ("merge", json!({"with": open[place - 1]["id"]})),
            false => ("split", json!({})),
        };
        web.send(&format!("POST /api/v1/topics/orders/partitions/{id}/{verb}"), &body.to_string())?;
        Ok(())
    }
}

impl Work for Reshaper {
    fn pace(&self) -> Duration {
        Duration::from_secs(1)
    }

    fn step(&mut self) -> Result<Progress> {
        if self.last.elapsed() > RESHAPE_EVERY {
            match self.reshape() {
                Ok(()) => (self.done, self.last) = (self.done + 1, Instant::now()),
                Err(error) => self.trouble = format!("{error:#}"),
            }
        }
        Ok(Progress { begun: self.done, completed: self.done, hindrance: self.trouble.clone() })
    }

    /// It waits for a frozen node that it has called.
    fn outlasts_faults(&self) -> bool {
        false
    }

    fn tally(&self) -> String {
        self.done.to_string()
    }
}
