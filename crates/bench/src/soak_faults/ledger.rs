//! An ordinary topic with retention. Each library has an idempotent producer that writes to every
//! partition, and a group of one consumer.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use millrace_harness::{Cluster, PATIENCE, Topic};
use millrace_history::{History, Message};
use serde_json::json;

use super::link::Link;
use super::programs::{Event, Library, Programs};
use super::work::{Ages, Progress, Work, expiring_topic};

const LIBRARIES: [Library; 3] = [Library::Java, Library::Librdkafka, Library::FranzGo];
const PARTITIONS: usize = 3;
const PACE: Duration = Duration::from_millis(250);

pub(super) struct Ledger {
    link: Link,
    topic: Topic,
    users: Vec<User>,
    histories: [History; PARTITIONS],
    ages: Ages,
    /// Messages with lower numbers have been checked for the last time.
    forgotten: u64,
    audited: usize,
}

struct User {
    name: String,
    producer: Programs,
    consumer: Programs,
    /// The number after the last one that was read, by partition and producer.
    read: BTreeMap<(usize, u32), u64>,
    positions: [i64; PARTITIONS],
    /// Partitions that the consumer gave up, and may therefore read again from its last commit.
    revoked: BTreeSet<usize>,
}

impl Ledger {
    pub(super) fn start(cluster: &Cluster, logs: &Path) -> Result<Self> {
        let topic = expiring_topic(cluster, "ledger", PARTITIONS, &[("segment.ms", "20000")]);
        let mut users = Vec::new();
        for library in LIBRARIES {
            let name = format!("{library:?}");
            let start = |verb: &'static str, option: &str| {
                let options = json!({
                    "bootstrap": cluster.bootstrap(), "topic": topic.name, "group": name, option: true
                });
                let mut programs =
                    Programs::new(logs, &format!("ledger-{name}-{verb}"), verb, options)?;
                programs.add(library).map(|()| programs)
            };
            let (producer, consumer) =
                (start("produce", "idempotent")?, start("consume", "eager")?);
            let (read, positions, revoked) = Default::default();
            users.push(User { name, producer, consumer, read, positions, revoked });
        }
        let (histories, ages) = Default::default();
        Ok(Self {
            link: Link::new(cluster),
            topic,
            users,
            histories,
            ages,
            forgotten: 0,
            audited: 0,
        })
    }

    fn listen(&mut self) -> Result<Progress> {
        let mut slowest = (u64::MAX, "", 0, 0);
        for user in &mut self.users {
            user.listen(&mut self.histories, self.forgotten)?;
        }
        for user in &self.users {
            for (partition, producer) in streams() {
                let read = user.read.get(&(partition, producer)).copied().unwrap_or_default();
                slowest = slowest.min((read, user.name.as_str(), partition, producer));
            }
        }
        let ((completed, reader, partition, producer), begun) = (slowest, self.ages.count());
        let writer = LIBRARIES[producer as usize];
        let hindrance = format!(
            "{reader} has read {completed} of {writer:?}'s {begun} messages in partition {partition}"
        );
        Ok(Progress { begun, completed, hindrance })
    }

    fn audit_partition(&mut self, partition: usize) -> Result<()> {
        let mut replicas = Vec::new();
        for node in self.link.nodes() {
            let held =
                self.link.insist(|link| link.replica(node, &self.topic, partition as i32))?;
            let held = held.into_iter().map(|it| {
                let value = String::from_utf8(it.value.unwrap_or_default())?;
                anyhow::Ok((it.offset, message_in(&value)?))
            });
            replicas.push((node, held.collect::<Result<Vec<_>>>()?));
        }
        let mut history = self.histories[partition].clone();
        for number in self.forgotten..self.ages.first_kept() {
            (0..LIBRARIES.len() as u32)
                .for_each(|producer| history.expired(Message { producer, number }));
        }
        for (node, mut held) in replicas {
            held.retain(|(_, message)| message.number >= self.forgotten);
            self.audited += held.len();
            history.remains(&format!("node {node}"), held);
        }
        Ok(history.check()?)
    }
}

impl Work for Ledger {
    fn pace(&self) -> Duration {
        PACE
    }

    fn step(&mut self) -> Result<Progress> {
        // First, since a client that has ended explains a closed pipe.
        let progress = self.listen()?;
        let number = self.ages.send();
        for (producer, user) in (0..).zip(&mut self.users) {
            self.histories.iter_mut().for_each(|it| it.sent(Message { producer, number }, None));
            let record = |at| (at, format!("{producer}/{at}"), format!("{producer}.{number}"));
            user.producer.send((0..PARTITIONS).map(record))?;
        }
        Ok(Progress { begun: number + 1, ..progress })
    }

    fn audit(&mut self) -> Result<()> {
        let start = Instant::now();
        loop {
            let progress = self.listen()?;
            if progress.completed == progress.begun {
                break;
            }
            ensure!(start.elapsed() < PATIENCE, "{}", progress.hindrance);
            thread::sleep(PACE / 5);
        }
        let kept = self.ages.first_kept();
        for partition in 0..PARTITIONS {
            self.audit_partition(partition).with_context(|| format!("partition {partition}"))?;
        }
        self.histories.iter_mut().for_each(|history| history.forget_below(kept));
        self.forgotten = kept;
        Ok(())
    }

    fn tally(&self) -> String {
        let (count, audited) = (self.ages.count() as usize * streams().count(), self.audited);
        format!("{count} messages, each read by three groups; {audited} compared on replicas")
    }
}

impl User {
    fn listen(&mut self, histories: &mut [History], forgotten: u64) -> Result<()> {
        for event in self.producer.events()?.into_iter().chain(self.consumer.events()?) {
            match event {
                Event::Acknowledged(record) => {
                    let message = message_in(&record.value)?;
                    if record.offset >= 0 && message.number >= forgotten {
                        histories[record.partition].acknowledged(message, record.offset);
                    }
                }
                Event::Record(record) => {
                    let (at, offset) = (record.partition, record.offset);
                    let message = message_in(&record.value)?;
                    if offset < self.positions[at] && self.revoked.remove(&at) {
                        histories[at].seek(&self.name, offset);
                    }
                    let next = self.read.entry((at, message.producer)).or_default();
                    ensure!(
                        message.number <= *next,
                        "{} read {message} at offset {offset} of partition {at}, before number {next}",
                        self.name
                    );
                    histories[at].read(&self.name, offset, message);
                    (*next, self.positions[at]) = (message.number + 1, offset + 1);
                }
                Event::Revoked(partitions) => self.revoked.extend(partitions),
            }
        }
        Ok(())
    }
}

/// Each partition with each producer.
fn streams() -> impl Iterator<Item = (usize, u32)> {
    (0..PARTITIONS).flat_map(|at| (0..LIBRARIES.len() as u32).map(move |producer| (at, producer)))
}

fn message_in(value: &str) -> Result<Message> {
    let parse = || {
        let (producer, number) = value.split_once('.')?;
        Some(Message { producer: producer.parse().ok()?, number: number.parse().ok()? })
    };
    parse().with_context(|| format!("nobody sent {value:?}"))
}
