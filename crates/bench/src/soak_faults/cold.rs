//! A cloud topic whose messages are read only once they have left the leader's disk.
//!
//! One idempotent producer writes it, and each value follows from its offset.

use std::time::Duration;

use anyhow::{Result, ensure};
use kafka_protocol::messages::InitProducerIdRequest;
use millrace_harness::{Cluster, Message, Topic, now, requests};
use millrace_wire::{BatchBuilder, Codec, ProducerId, ProducerStamp};

use super::link::Link;
use super::work::{Ages, Progress, Work, expiring_topic};

const EARLIEST_LOCAL: i64 = -4;
const CONFIG: &[(&str, &str)] =
    &[("storage.engine", "cloud"), ("segment.ms", "3000"), ("local.retention.ms", "1")];

pub(super) struct Cold {
    link: Link,
    topic: Topic,
    producer: (ProducerId, i16),
    ages: Ages,
    acknowledged: i64,
    read: i64,
    audited: usize,
}

impl Cold {
    pub(super) fn start(cluster: &Cluster) -> Result<Self> {
        let (topic, mut link) = (expiring_topic(cluster, "archive", 1, CONFIG), Link::new(cluster));
        let producer = link.insist(|link| {
            let given =
                link.call_any(4, &InitProducerIdRequest::default().with_transactional_id(None))?;
            link.accept("InitProducerId", given.error_code)?;
            Some((ProducerId(given.producer_id.0), given.producer_epoch))
        })?;
        Ok(Self {
            link,
            topic,
            producer,
            ages: Ages::default(),
            acknowledged: 0,
            read: 0,
            audited: 0,
        })
    }

    /// Sends the next message, or the last one again.
    fn write(&mut self) -> Result<()> {
        let ((id, epoch), number) = (self.producer, self.acknowledged);
        if self.ages.count() == number as u64 {
            self.ages.send();
        }
        let (mut batch, sequence) = (BatchBuilder::new(Codec::None), number as i32);
        batch.producer(ProducerStamp {
            id,
            epoch,
            first_sequence: sequence,
            last_sequence: sequence,
        });
        batch.push(now(), None, Some(value(number).as_slice()), &[]);
        let request = requests::produce(&self.topic, 0, batch.finish());
        if let Some(offset) = self.link.produce(&self.topic, 12, &request) {
            ensure!(offset == number, "message {number} was stored at offset {offset}");
            self.acknowledged += 1;
        }
        Ok(())
    }

    fn fetch_cold(&mut self) -> Option<Vec<Message>> {
        let local = self.link.offset_at(&self.topic, 0, EARLIEST_LOCAL)?;
        let (leader, mut found) = (self.link.leader(&self.topic, 0)?, Vec::new());
        if self.read < local {
            self.link.fetch((leader, &self.topic, 0), self.read, 500, &mut found)?;
        }
        found.retain(|message| message.offset < local);
        Some(found)
    }
}

impl Work for Cold {
    fn pace(&self) -> Duration {
        Duration::from_secs(1)
    }

    fn step(&mut self) -> Result<Progress> {
        self.write()?;
        let found = self.fetch_cold().unwrap_or_default();
        self.read = check(self.read, &found)?;
        let (begun, completed) = (self.ages.count(), self.read as u64);
        let hindrance = format!("{completed} of {begun} were read cold; {}", self.link.trouble);
        Ok(Progress { begun, completed, hindrance })
    }

    fn audit(&mut self) -> Result<()> {
        let held = self.link.insist(|link| {
            let leader = link.leader(&self.topic, 0)?;
            link.replica(leader, &self.topic, 0)
        })?;
        let start = held.first().map_or(self.acknowledged, |it| it.offset);
        let (kept, end) = (self.ages.first_kept() as i64, check(start, &held)?);
        ensure!(start <= kept, "the log starts at {start}, but {kept} has not expired");
        ensure!(end >= self.acknowledged, "the log ends at {end}, below {}", self.acknowledged);
        self.audited += held.len();
        Ok(())
    }

    fn tally(&self) -> String {
        format!(
            "{} messages of 50 kB read from the store; {} compared in audits",
            self.read, self.audited
        )
    }
}

fn value(offset: i64) -> Vec<u8> {
    format!("{offset:09} ").repeat(5000).into_bytes()
}

/// Gives the offset after `messages`, which must follow on from `start`.
fn check(start: i64, messages: &[Message]) -> Result<i64> {
    for (offset, message) in (start..).zip(messages) {
        ensure!(message.offset == offset, "offset {} came in place of {offset}", message.offset);
        ensure!(message.value == Some(value(offset)), "offset {offset} has another value");
    }
    Ok(start + messages.len() as i64)
}
