//! Transactions over three partitions and a group's offset, of which every third is aborted, and a
//! reader of what is committed.
//!
//! A transaction stays open between two steps, so every fault meets one. After any failure the writer
//! starts anew, as a restarted application would, and changes between Kafka's two protocols.

use std::time::Duration;

use anyhow::{Context, Result};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::{CreateTopicsRequest, DeleteTopicsRequest, OffsetFetchRequest};
use millrace_harness::requests::{self, TIMEOUT_MS};
use millrace_harness::{Cluster, Topic, Transactor, text};
use millrace_history::{History, Message, TransactionId, Transactions};

use super::link::Link;
use super::work::{Progress, Work};

/// Of the topic, the group and the transactional id.
const NAME: &str = "transfers";
const PARTITIONS: usize = 3;
/// After so many transactions the topic is replaced by an empty one, which bounds an audit.
const TOPIC_LIFE: u64 = 600;

pub(super) struct Transfers {
    link: Link,
    topic: Topic,
    seen: Seen,
    /// `None` after a failure.
    writer: Option<Writer>,
    starts: u64,
    begun: u64,
    committed: u64,
    completed: [u64; PARTITIONS],
}

/// What happened to the present topic.
#[derive(Default)]
struct Seen {
    /// The transactions of earlier topics.
    before: u64,
    transactions: Transactions,
    histories: [History; PARTITIONS],
    positions: [i64; PARTITIONS],
}

struct Writer {
    identity: Transactor,
    coordinator: i32,
    group_coordinator: i32,
    /// Whether it adds partitions itself and keeps its epoch, as before KIP-890.
    is_classic: bool,
    sequence: i32,
    open: Option<TransactionId>,
}

impl Transfers {
    pub(super) fn start(cluster: &Cluster) -> Self {
        let topic = cluster.create_topic(&format!("{NAME}-0"), PARTITIONS as i32, &[]);
        let (seen, writer, starts, begun, committed, completed) = Default::default();
        Self { link: Link::new(cluster), topic, seen, writer, starts, begun, committed, completed }
    }

    fn transact(&mut self) -> Option<()> {
        let mut writer = self.writer.take().or_else(|| {
            self.starts += 1;
            Writer::start(
                &mut self.link,
                &self.topic,
                &mut self.seen,
                self.starts.is_multiple_of(2),
            )
        })?;
        if let Some(id) = writer.open.take() {
            self.end(&mut writer, id)?;
        }
        writer.open = Some(self.begin(&mut writer)?);
        self.writer = Some(writer);
        Some(())
    }

    fn begin(&mut self, writer: &mut Writer) -> Option<TransactionId> {
        let (link, topic, identity) = (&mut self.link, &self.topic, &writer.identity);
        if writer.is_classic {
            let all = Vec::from_iter((0..PARTITIONS as i32).map(|at| (topic, at)));
            let added = link.call(writer.coordinator, 3, &identity.add(&all))?;
            for it in &added.results_by_topic_v3_and_below[0].results_by_partition {
                link.accept("AddPartitionsToTxn", it.partition_error_code)?;
            }
            let added = link.call(writer.coordinator, 3, &identity.add_group(NAME))?;
            link.accept("AddOffsetsToTxn", added.error_code)?;
        }
        let (id, number) = (self.seen.transactions.begin(0), self.begun);
        let message = Message { producer: 0, number };
        let (produce_version, commit_version) = if writer.is_classic { (11, 3) } else { (12, 5) };
        self.begun += 1;
        for (at, history) in self.seen.histories.iter_mut().enumerate() {
            history.sent(message, None);
            self.seen.transactions.wrote(id, at, message, None);
            let request = identity.produce(topic, at as i32, writer.sequence, &number.to_string());
            let offset = link.produce(topic, produce_version, &request)?;
            self.seen.transactions.wrote(id, at, message, Some(offset));
        }
        let request = identity.commit(NAME, topic, 0, id);
        let answer = link.call(writer.group_coordinator, commit_version, &request)?;
        link.accept("TxnOffsetCommit", answer.topics[0].partitions[0].error_code)?;
        self.seen.transactions.committed_offset(id);
        writer.sequence += 1;
        Some(id)
    }

    fn end(&mut self, writer: &mut Writer, id: TransactionId) -> Option<()> {
        let commits = id % 3 != 2;
        if commits {
            self.seen.transactions.committing(id);
        }
        let version = if writer.is_classic { 3 } else { 5 };
        let answer = self.link.call(writer.coordinator, version, &writer.identity.end(commits))?;
        self.link.accept("EndTxn", answer.error_code)?;
        if commits {
            self.seen.transactions.committed(id);
            self.committed += 1;
        }
        if !writer.is_classic {
            (writer.identity.producer, writer.identity.epoch) =
                (answer.producer_id.0, answer.producer_epoch);
            writer.sequence = 0;
        }
        Some(())
    }

    fn read(&mut self, at: usize) -> Result<()> {
        let (partition, position) = (at as i32, &mut self.seen.positions[at]);
        let Some(node) = self.link.leader(&self.topic, partition) else { return Ok(()) };
        let mut found = Vec::new();
        let reached = self.link.fetch((node, &self.topic, partition), *position, 0, &mut found);
        *position = reached.unwrap_or(*position);
        for (offset, message) in placed(found)? {
            self.seen.histories[at].read("the reader", offset, message);
            self.completed[at] = message.number + 1;
        }
        Ok(())
    }

    fn replace_topic(&mut self) -> Result<()> {
        let delete = DeleteTopicsRequest::default().with_timeout_ms(TIMEOUT_MS);
        let delete = delete.with_topic_names(vec![text(&self.topic.name)]);
        let name = format!("{NAME}-{}", self.begun);
        let wanted = requests::creatable(&name, PARTITIONS as i32, &[]).with_replication_factor(3);
        let create =
            CreateTopicsRequest::default().with_timeout_ms(TIMEOUT_MS).with_topics(vec![wanted]);
        // An attempt that was not answered may have succeeded.
        let unless = |code: i16, done: ResponseError| if code == done.code() { 0 } else { code };
        self.link.insist(|link| {
            let code = link.call_any(5, &delete)?.responses[0].error_code;
            link.accept("DeleteTopics", unless(code, ResponseError::UnknownTopicOrPartition))?;
            let code = link.call_any(7, &create)?.topics[0].error_code;
            link.accept("CreateTopics", unless(code, ResponseError::TopicAlreadyExists))
        })?;
        // No request here goes by the topic's id.
        self.topic = Topic { name, id: Default::default() };
        self.seen = Seen { before: self.begun, ..Seen::default() };
        Ok(())
    }
}

impl Writer {
    /// Decides what an earlier writer left open, and fetches the offset that it committed.
    fn start(link: &mut Link, topic: &Topic, seen: &mut Seen, is_classic: bool) -> Option<Self> {
        let (coordinator, group_coordinator) =
            (link.coordinator(1, NAME)?, link.coordinator(0, NAME)?);
        let mut identity = Transactor::new(NAME);
        let given = link.call(coordinator, 4, &identity.init())?;
        link.accept("InitProducerId", given.error_code)?;
        (identity.producer, identity.epoch) = (given.producer_id.0, given.producer_epoch);

        let wanted = OffsetFetchRequestTopic::default().with_name(text(&topic.name));
        let request = OffsetFetchRequest::default()
            .with_group_id(text(NAME))
            .with_topics(Some(vec![wanted.with_partition_indexes(vec![0])]))
            .with_require_stable(true);
        let answer = link.call(group_coordinator, 7, &request)?;
        link.accept("OffsetFetch", answer.error_code)?;
        let answer = &answer.topics[0].partitions[0];
        link.accept("OffsetFetch", answer.error_code)?;
        seen.transactions.fetched_offset(0, Some(answer.committed_offset).filter(|it| *it >= 0));
        Some(Self { identity, coordinator, group_coordinator, is_classic, sequence: 0, open: None })
    }
}

impl Work for Transfers {
    fn pace(&self) -> Duration {
        Duration::from_millis(500)
    }

    fn step(&mut self) -> Result<Progress> {
        self.transact();
        (0..PARTITIONS).try_for_each(|at| self.read(at))?;
        let completed = self.completed.into_iter().min().unwrap_or_default();
        Ok(Progress { begun: self.begun, completed, hindrance: self.link.trouble.clone() })
    }

    fn audit(&mut self) -> Result<()> {
        self.writer = None;
        self.link.insist(|link| Writer::start(link, &self.topic, &mut self.seen, false))?;
        let mut histories = self.seen.histories.clone();
        for (partition, history) in (0..).zip(&mut histories) {
            for node in self.link.nodes() {
                let held = self.link.insist(|link| link.replica(node, &self.topic, partition))?;
                history.remains(&format!("node {node}"), placed(held)?);
            }
        }
        self.seen.transactions.check(&histories)?;
        if self.begun - self.seen.before > TOPIC_LIFE {
            self.replace_topic()?;
        }
        Ok(())
    }

    fn tally(&self) -> String {
        format!("{} begun, {} acknowledged as committed", self.begun, self.committed)
    }
}

fn placed(found: Vec<millrace_harness::Message>) -> Result<Vec<(i64, Message)>> {
    let place = |it: millrace_harness::Message| {
        let value = String::from_utf8(it.value.unwrap_or_default())?;
        let number = value.parse::<u64>().with_context(|| format!("nobody sent {value:?}"))?;
        anyhow::Ok((it.offset, Message { producer: 0, number }))
    };
    found.into_iter().map(place).collect()
}
