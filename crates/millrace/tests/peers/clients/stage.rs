//! Where a scenario plays: one library, one topic and one group, and the broker's own view of them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, ConsumerProtocolAssignment, DescribeGroupsRequest,
    ListGroupsRequest, OffsetFetchRequest,
};
use kafka_protocol::protocol::Decodable;
use millrace_harness::{Client, Server, Topic, now, requests, text, wait_for, wait_for_some};
use millrace_wire::{BatchBuilder, BatchHeader, Codec, Timestamp, split_batches};
use serde::Deserialize;
use serde_json::{Value, json};

use super::program::{Library, Program};
use super::record::{Record, assert_same};

pub struct Stage<'a> {
    library: &'a Library,
    pub bootstrap: String,
    /// Of the topic and of the group.
    pub name: String,
}

impl<'a> Stage<'a> {
    pub fn new(broker: &Server, library: &'a Library) -> Self {
        static STAGES: AtomicU32 = AtomicU32::new(0);
        let name = format!("stage-{}", STAGES.fetch_add(1, Ordering::Relaxed));
        Self { library, bootstrap: broker.bootstrap(), name }
    }

    pub fn client(&self) -> Client {
        Client::connect(&self.bootstrap)
    }

    pub fn create_topic(&self, partitions: i32, config: &[(&str, &str)]) -> Topic {
        self.client().create_topic(&self.name, partitions, config)
    }

    pub fn start(&self, command: &str, mut options: Value) -> Driver {
        options["bootstrap"] = json!(self.bootstrap);
        options["topic"] = json!(self.name);
        options["group"] = json!(self.name);
        let mut program = (self.library.command)();
        program.arg(command).arg(options.to_string());
        Driver { program: Program::start(program), revoked: Vec::new() }
    }

    /// Sends `records` through a producer of their own.
    #[track_caller]
    pub fn produce(&self, options: Value, records: &[Record]) {
        let producer = self.start("produce", options);
        producer.send(records);
        producer.finish();
    }

    /// Writes `records` without the library, as one batch for each partition.
    #[track_caller]
    pub fn append(&self, codec: Codec, records: &[Record]) {
        let mut client = self.client();
        let topic = wait_for_some(|| client.find_topic(&self.name));
        for run in records.chunk_by(|a, b| a.partition == b.partition) {
            let mut builder = BatchBuilder::new(codec);
            for Record { offset, key, value, .. } in run {
                let [key, value] = [key, value].map(|field| field.as_deref().map(str::as_bytes));
                builder.push(Timestamp(time_of(*offset)), key, value, &[]);
            }
            let batch = builder.finish();
            // Just after a start, Kafka refuses writes to partitions that it does not lead yet.
            wait_for(|| client.offer(&topic, run[0].partition, batch.clone()).error_code == 0);
        }
    }

    /// Expects a new member of the group to read exactly `expected`, and to commit that.
    #[track_caller]
    pub fn consume(&self, expected: &[Record]) {
        let mut consumer = self.start("consume", json!({}));
        consumer.expect(expected);
        self.wait_for_commit(expected);
        consumer.finish();
    }

    /// Waits until the group has committed exactly the end of `consumed`.
    #[track_caller]
    pub fn wait_for_commit(&self, consumed: &[Record]) {
        let ends = consumed.iter().map(|record| (record.partition, record.offset + 1)).collect();
        wait_for(|| self.committed() == ends);
    }

    pub fn committed(&self) -> BTreeMap<i32, i64> {
        let all = OffsetFetchRequest::default().with_group_id(text(&self.name)).with_topics(None);
        let topics = self.client().call(5, &all).topics;
        let partitions = topics.iter().flat_map(|topic| &topic.partitions);
        partitions.map(|entry| (entry.partition_index, entry.committed_offset)).collect()
    }

    /// Waits until the group is stable with `members` members that each have `share` partitions.
    #[track_caller]
    pub fn wait_for_balance(&self, members: usize, share: usize) {
        let request = DescribeGroupsRequest::default().with_groups(vec![text(&self.name)]);
        let mut client = self.client();
        let assigned =
            ConsumerGroupDescribeRequest::default().with_group_ids(request.groups.clone());
        wait_for(|| {
            let group = client.call(1, &assigned).groups.remove(0);
            if group.error_code == 0 {
                let topics = group.members.iter().map(|it| &it.assignment.topic_partitions);
                let shares =
                    topics.map(|it| it.iter().map(|it| it.partitions.len()).sum::<usize>());
                return group.group_state.as_str() == "Stable" && shares.eq(vec![share; members]);
            }
            let group = client.call(4, &request).groups.remove(0);
            let shares = group.members.iter().map(|member| share_in(&member.member_assignment));
            group.group_state.as_str() == "Stable" && shares.eq(vec![share; members])
        });
    }

    pub fn group_type(&self) -> String {
        let groups = self.client().call(5, &ListGroupsRequest::default()).groups;
        let group = groups.iter().find(|group| group.group_id.as_str() == self.name);
        group.expect("the group is listed").group_type.to_string()
    }

    /// The stored batches of partition 0.
    pub fn batches(&self) -> Vec<BatchHeader> {
        let mut client = self.client();
        let topic = wait_for_some(|| client.find_topic(&self.name));
        let (mut batches, mut next, end) = (Vec::new(), 0, client.end_offset(&topic, 0));
        wait_for(|| {
            let mut fetched = client.call(12, &requests::fetch(&topic, 0, next));
            let records = fetched.responses.remove(0).partitions.remove(0).records;
            for batch in split_batches(records.expect("records are never null")) {
                let header = batch.expect("an intact batch").header();
                next = header.end_offset().0;
                batches.push(header);
            }
            next == end
        });
        batches
    }
}

/// The timestamp that [`Stage::append`] gives to the record at `offset`.
pub fn time_of(offset: i64) -> i64 {
    static AN_HOUR_AGO: LazyLock<i64> = LazyLock::new(|| now().0 - 3_600_000);
    *AN_HOUR_AGO + offset * 1000
}

fn share_in(assignment: &[u8]) -> usize {
    // A version comes first. All versions have the same fields.
    let Some(mut fields) = assignment.get(2..) else { return 0 };
    let assignment = ConsumerProtocolAssignment::decode(&mut fields, 0).expect("an assignment");
    assignment.assigned_partitions.iter().map(|topic| topic.partitions.len()).sum()
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Acknowledged(Record),
    Record(Record),
    Revoked(Vec<i32>),
    Answer(Value),
}

impl Event {
    #[track_caller]
    pub fn parse(line: &str) -> Self {
        serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line:.600}"))
    }
}

/// Our side of the contract with a running program.
pub struct Driver {
    program: Program,
    revoked: Vec<i32>,
}

impl Driver {
    #[track_caller]
    pub fn send(&self, records: &[Record]) {
        self.program.write_line(json!(records).to_string());
    }

    #[track_caller]
    pub fn call(&mut self, request: Value) -> Value {
        self.program.write_line(request.to_string());
        match self.next_event() {
            Event::Answer(answer) => answer,
            other => panic!("{other:?} is no answer to {request}"),
        }
    }

    #[track_caller]
    pub fn receive(&mut self, count: usize) -> Vec<Record> {
        let mut records = Vec::new();
        while records.len() < count {
            match self.next_event() {
                Event::Record(record) => records.push(record),
                Event::Revoked(partitions) => self.revoked.extend(partitions),
                other => panic!("nothing asked for {other:?}"),
            }
        }
        records
    }

    #[track_caller]
    pub fn expect(&mut self, expected: &[Record]) {
        assert_same(self.receive(expected.len()), expected);
    }

    /// The partitions that were revoked between the last call and the last record received.
    pub fn take_revoked(&mut self) -> BTreeSet<i32> {
        self.revoked.drain(..).collect()
    }

    /// Expects a clean exit, with no record beyond those received.
    #[track_caller]
    pub fn finish(mut self) {
        for line in self.program.finish() {
            assert!(matches!(Event::parse(&line), Event::Revoked(_)), "one too many: {line:.600}");
        }
    }

    #[track_caller]
    fn next_event(&mut self) -> Event {
        Event::parse(&self.program.read_line().expect("the program goes on"))
    }
}
