//! Requests that find their node. `None` means that one failed as it may during a fault.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{FindCoordinatorRequest, ProduceRequest};
use kafka_protocol::protocol::Request;
use millrace_harness::requests::{self, EARLIEST, LATEST};
use millrace_harness::{Client, Cluster, Message, PATIENCE, Server, Topic, text, unpack_committed};

/// After this long a node counts as frozen, and the request goes elsewhere.
const SILENCE: Duration = Duration::from_secs(5);
/// How often in a row a fetch that waits may bring nothing.
const EMPTY_FETCHES: usize = 10;

pub(super) struct Link {
    addresses: Vec<String>,
    open: BTreeMap<i32, Client>,
    leaders: BTreeMap<(String, i32), i32>,
    /// The node that is asked where the others are.
    guide: i32,
    /// The last failure.
    pub trouble: String,
    /// The error in the last answer that was judged.
    refusal: Option<ResponseError>,
}

impl Link {
    pub(super) fn new(cluster: &Cluster) -> Self {
        let addresses = cluster.servers().map(Server::bootstrap).collect();
        let (open, leaders, trouble) = Default::default();
        Self { addresses, open, leaders, guide: 1, trouble, refusal: None }
    }

    pub(super) fn nodes(&self) -> Vec<i32> {
        (1..=self.addresses.len() as i32).collect()
    }

    fn fail<T>(&mut self, trouble: impl Display) -> Option<T> {
        self.trouble = trouble.to_string();
        self.leaders.clear();
        None
    }

    pub(super) fn accept(&mut self, what: &str, error_code: i16) -> Option<()> {
        self.refusal = ResponseError::try_from_code(error_code);
        match self.refusal {
            None => Some(()),
            Some(error) => self.fail(format!("{what}: {error:?}")),
        }
    }

    /// Repeats `attempt` until it succeeds.
    pub(super) fn insist<T>(
        &mut self,
        mut attempt: impl FnMut(&mut Self) -> Option<T>,
    ) -> Result<T> {
        let start = Instant::now();
        loop {
            if let Some(done) = attempt(self) {
                return Ok(done);
            }
            ensure!(start.elapsed() < PATIENCE, "stuck at {}", self.trouble);
            thread::sleep(Duration::from_millis(300));
        }
    }

    /// A connection of the caller's own.
    pub(super) fn connect(&self, node: i32) -> std::io::Result<Client> {
        let client = Client::try_connect(&self.addresses[node as usize - 1])?;
        client.stream().set_read_timeout(Some(SILENCE))?;
        client.stream().set_write_timeout(Some(SILENCE))?;
        Ok(client)
    }

    pub(super) fn call<R: Request>(
        &mut self,
        node: i32,
        version: i16,
        request: &R,
    ) -> Option<R::Response> {
        let client = self.open.remove(&node).map_or_else(|| self.connect(node), Ok);
        match client.and_then(|mut it| Ok((it.try_call(version, request)?, it))) {
            Ok((answer, client)) => {
                self.open.insert(node, client);
                Some(answer)
            }
            Err(error) => {
                if node == self.guide {
                    self.guide = node % self.addresses.len() as i32 + 1;
                }
                self.fail(format!("API {} at node {node}: {error}", R::KEY))
            }
        }
    }

    pub(super) fn call_any<R: Request>(
        &mut self,
        version: i16,
        request: &R,
    ) -> Option<R::Response> {
        self.call(self.guide, version, request)
    }

    pub(super) fn leader(&mut self, topic: &Topic, partition: i32) -> Option<i32> {
        let key = (topic.name.clone(), partition);
        if !self.leaders.contains_key(&key) {
            let request =
                requests::metadata(&[topic.name.as_str()]).with_allow_auto_topic_creation(false);
            let partitions = self.call_any(12, &request)?.topics.remove(0).partitions;
            for it in partitions.iter().filter(|it| it.leader_id.0 > 0) {
                self.leaders.insert((topic.name.clone(), it.partition_index), it.leader_id.0);
            }
        }
        self.leaders.get(&key).copied().or_else(|| self.fail(format!("{key:?} has no leader")))
    }

    /// `kind` is 0 for a group, and 1 for a transactional id.
    pub(super) fn coordinator(&mut self, kind: i8, key: &str) -> Option<i32> {
        let request = FindCoordinatorRequest::default().with_key_type(kind).with_key(text(key));
        let answer = self.call_any(3, &request)?;
        self.accept("FindCoordinator", answer.error_code)?;
        Some(answer.node_id.0)
    }

    /// Gives the offset of the request's one batch.
    pub(super) fn produce(
        &mut self,
        topic: &Topic,
        version: i16,
        request: &ProduceRequest,
    ) -> Option<i64> {
        let node = self.leader(topic, request.topic_data[0].partition_data[0].index)?;
        let answer =
            self.call(node, version, request)?.responses.remove(0).partition_responses.remove(0);
        self.accept("Produce", answer.error_code)?;
        Some(answer.base_offset)
    }

    pub(super) fn offset_at(&mut self, topic: &Topic, partition: i32, time: i64) -> Option<i64> {
        let node = self.leader(topic, partition)?;
        let request = requests::list_offsets(topic, partition, time);
        let answer = self.call(node, 11, &request)?.topics.remove(0).partitions.remove(0);
        self.accept("ListOffsets", answer.error_code)?;
        Some(answer.offset)
    }

    /// Adds committed messages to `found`, and gives the offset to go on from.
    pub(super) fn fetch(
        &mut self,
        (node, topic, partition): (i32, &Topic, i32),
        from: i64,
        wait_ms: i32,
        found: &mut Vec<Message>,
    ) -> Option<i64> {
        let request = requests::fetch(topic, partition, from).with_isolation_level(1);
        let request = request.with_min_bytes(1).with_max_wait_ms(wait_ms);
        let answer = self.call(node, 12, &request)?.responses.pop()?.partitions.remove(0);
        let what = format!("Fetch of {}-{partition} from {from} at node {node}", topic.name);
        self.accept(&what, answer.error_code)?;
        Some(unpack_committed(answer, from, found).unwrap_or(from))
    }

    /// The committed messages that one replica serves between the leader's start and end. Each replica
    /// expires its own segments, so it may start later. The caller judges whether it should have.
    pub(super) fn replica(
        &mut self,
        node: i32,
        topic: &Topic,
        partition: i32,
    ) -> Option<Vec<Message>> {
        let mut next = self.offset_at(topic, partition, EARLIEST)?;
        let end = self.offset_at(topic, partition, LATEST)?;
        let (mut found, mut empty) = (Vec::new(), 0);
        while next < end {
            let reached = self.fetch((node, topic, partition), next, 500, &mut found);
            let is_expired =
                self.refusal.take() == Some(ResponseError::OffsetOutOfRange) && found.is_empty();
            let reached = reached.or(is_expired.then_some(next + 1))?;
            empty = if reached == next { empty + 1 } else { 0 };
            if empty == EMPTY_FETCHES {
                let name = &topic.name;
                return self.fail(format!("node {node} has {name}-{partition} to {next} of {end}"));
            }
            next = reached;
        }
        Some(found)
    }
}
