//! Consumers of either protocol that read what they are given, around a [`Scenario`] with topics.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::{BufMut, BytesMut};
use kafka_protocol::messages::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, consumer_protocol_assignment,
    consumer_protocol_subscription,
};
use kafka_protocol::protocol::{Decodable, Encodable};
use millrace_coordinator::{
    AssignedView, Beat, Claim, Commit, Dialect, GroupError, GroupKind, GroupState, NewCursor,
    Pulse, Timing, TopicPartition,
};
use millrace_metadata::{Partition, RemovedTopic, Topic};
use millrace_wire::{PartitionId, PartitionIndex, TopicId};
use uuid::Uuid;

use crate::scenario::*;

pub const TIMING: Timing = Timing {
    session_timeout_ms: SESSION_MS as i32,
    heartbeat_interval_ms: 5000,
    is_interval_set: false,
    assignment_interval_ms: 1000,
};

#[derive(Clone, Default)]
pub struct Consumer {
    /// What it sends when it says everything, but for its ids, epoch and partitions.
    pub wants: Beat<'static>,
    pub epoch: i32,
    pub reads: BTreeSet<PartitionId>,
}

pub struct Flock {
    pub group: Scenario,
    pub consumers: BTreeMap<&'static str, Consumer>,
    topics_made: u128,
}

impl Flock {
    /// With the topic `orders`.
    pub fn new(partitions: usize) -> Self {
        Self::around(Scenario::new(), partitions)
    }

    pub fn around(group: Scenario, partitions: usize) -> Self {
        let mut flock = Self { group, consumers: BTreeMap::new(), topics_made: 0 };
        flock.create("orders", partitions);
        flock
    }

    /// Settled, with these members of the consumer protocol.
    pub fn of(partitions: usize, names: &[&'static str]) -> Self {
        let mut flock = Self::new(partitions);
        names.iter().for_each(|name| flock.add(name, |_| {}));
        flock.settle();
        flock
    }

    pub fn create(&mut self, name: &str, partitions: usize) {
        self.topics_made += 1;
        self.change(&millrace_metadata::Record::TopicCreated(Arc::new(Topic {
            id: TopicId(Uuid::from_u128(self.topics_made)),
            name: name.into(),
            partitions: vec![unplaced(); partitions],
            overrides: BTreeMap::new(),
            partitioning: Default::default(),
        })));
    }

    pub fn grow(&mut self, name: &str, by: usize) {
        let (topic, partitions) = (self.id(name, 0).topic, vec![unplaced(); by]);
        self.change(&millrace_metadata::Record::PartitionsAdded { topic, partitions });
    }

    pub fn delete(&mut self, name: &str) {
        let id = self.id(name, 0).topic;
        let removed = RemovedTopic { id, partition_count: 0, nodes: Default::default() };
        self.change(&millrace_metadata::Record::TopicRemoved(removed));
    }

    pub fn change(&mut self, record: &millrace_metadata::Record) {
        Arc::make_mut(&mut self.group.image).apply(record);
        self.group.coordinator.observe(Arc::clone(&self.group.image));
    }

    pub fn id(&self, topic: &str, index: i32) -> PartitionId {
        let topic = self.group.image.topic(topic).expect("the topic exists").id;
        PartitionId { topic, index: PartitionIndex(index) }
    }

    /// Makes a consumer of `orders`, which joins with its first step.
    pub fn add(&mut self, name: &'static str, change: impl FnOnce(&mut Beat<'static>)) {
        let mut wants = Beat {
            group: GROUP,
            client_id: name,
            rebalance_timeout_ms: Some(REBALANCE_MS as i32),
            topics: Some(vec!["orders"]),
            ..Beat::default()
        };
        change(&mut wants);
        self.consumers.insert(name, Consumer { wants, ..Consumer::default() });
    }

    /// Makes a cooperative classic consumer of `orders`.
    pub fn add_classic(&mut self, name: &'static str) {
        self.add(name, |wants| wants.dialect = Dialect::Classic);
    }

    pub fn consumer(&mut self, name: &str) -> &mut Consumer {
        self.consumers.get_mut(name).expect("it was added")
    }

    /// Sends a heartbeat and takes no notice of the answer.
    pub fn send(
        &mut self,
        name: &'static str,
        change: impl FnOnce(&mut Beat<'static>),
    ) -> Result<Pulse, GroupError> {
        let Consumer { wants, epoch, reads } = self.consumer(name).clone();
        let mut beat = Beat { member_id: Some(name), epoch, owned: Some(reads), ..wants };
        change(&mut beat);
        self.group.call(|coordinator, now| coordinator.beat(now, &beat, TIMING))
    }

    /// Sends a heartbeat and obeys the answer. One that is refused gives up all, to join again.
    pub fn beat(&mut self, name: &'static str) -> Result<Pulse, GroupError> {
        let answer = self.send(name, |_| {});
        let consumer = self.consumer(name);
        match &answer {
            Ok(pulse) => {
                consumer.epoch = pulse.epoch;
                consumer.reads = pulse.assignment.iter().flatten().copied().collect();
            }
            Err(_) => (consumer.epoch, consumer.reads) = (0, BTreeSet::new()),
        }
        answer
    }

    pub fn leave(&mut self, name: &'static str) {
        if self.consumer(name).wants.dialect == Dialect::Classic {
            let _ = self.group.leave(name);
            self.group.clients.remove(name);
        } else {
            let _ = self.send(name, |it| it.epoch = if it.instance_id.is_some() { -2 } else { -1 });
        }
        self.consumers.remove(name);
    }

    /// One request of a consumer of any protocol, after which no partition may have two readers.
    pub fn step(&mut self, name: &'static str) {
        match self.consumer(name).wants.dialect {
            Dialect::Classic => self.step_classic(name),
            Dialect::Http => self.step_http(name),
            Dialect::Share => return drop(self.beat(name)),
            Dialect::Consumer => drop(self.beat(name)),
        }
        let mut read = BTreeSet::new();
        for partition in self.consumers.values().flat_map(|consumer| &consumer.reads) {
            assert!(read.insert(partition), "{partition} has two readers after a step of {name}");
        }
    }

    /// Steps everyone often enough for any rebalance to end.
    pub fn settle(&mut self) {
        let names: Vec<_> = self.consumers.keys().copied().collect();
        (0..16).flat_map(|_| &names).for_each(|name| self.step(name));
        assert_eq!(self.kind_and_state().1, GroupState::Stable);
    }

    pub fn kind_and_state(&self) -> (GroupKind, GroupState) {
        let summary = self.group.coordinator.summary(GROUP).expect("the group exists");
        (summary.kind, summary.state)
    }

    pub fn view(&self) -> AssignedView {
        let kind = self.kind_and_state().0;
        self.group.coordinator.describe_assigned(GROUP, kind, |_| Ok(())).expect("it is assigned")
    }

    /// How many partitions each reads, in order of name.
    pub fn shares(&self) -> Vec<usize> {
        self.consumers.values().map(|consumer| consumer.reads.len()).collect()
    }

    pub fn reads(&self, name: &str) -> Vec<i32> {
        self.consumers[name].reads.iter().map(|partition| partition.index.0).collect()
    }

    /// Commits on a partition of `orders` as a member in this epoch.
    pub fn commit(&mut self, id: &str, epoch: i32, index: i32, at: i64) -> Result<(), GroupError> {
        let claim = Claim { member_id: id, instance_id: None, generation: epoch };
        let cursor = NewCursor {
            partition: TopicPartition { topic: "orders".into(), index: PartitionIndex(index) },
            topic_id: self.id("orders", 0).topic,
            ..new_cursor("orders", at)
        };
        self.group.call(|coordinator, now| {
            coordinator.commit(now, Commit { claim, ..outsider(GROUP) }, &[cursor])?[0]
        })
    }

    /// Joins unless it has, and sends a heartbeat. Its name is its session too.
    fn step_http(&mut self, name: &'static str) {
        let me = millrace_coordinator::Consumer { name: name.into(), session: name.into() };
        let held = |index| TopicPartition { topic: "orders".into(), index: PartitionIndex(index) };
        let holding: Vec<_> = self.reads(name).into_iter().map(held).collect();
        let assigned = self.group.call(|coordinator, now| {
            coordinator.join_http(now, GROUP, (&me, "/host"), &["orders"])?;
            coordinator.heartbeat_http(now, GROUP, &me, &holding)
        });
        let reads =
            assigned.iter().flatten().map(|(partition, _)| self.id("orders", partition.index.0));
        self.consumer(name).reads = reads.collect();
    }

    /// Takes in an answer that has come, or else sends the next request. `epoch` is 0 while it must
    /// join, 1 while its join is out, 2 while its sync is, and 3 at rest.
    fn step_classic(&mut self, name: &'static str) {
        let (stage, client) = (self.consumer(name).epoch, self.group.client(name));
        let answered = match stage {
            0 => return self.join_classic(name),
            1 => client.joined.as_ref().map(|answer| answer.error_code),
            2 => client.synced.as_ref().map(|answer| answer.error_code),
            _ => Some(GroupError::code_of(&self.group.heartbeat(name))),
        };
        match answered {
            None if self.group.waiting.values().any(|waiter| *waiter == name) => {}
            Some(0) if stage == 1 => self.sync_classic(name),
            Some(0) if stage == 2 => self.adopt(name),
            Some(0) => {}
            Some(error) if error != code(GroupError::Rebalancing) => {
                if error == code(GroupError::UnknownMember) {
                    self.group.client(name).request.member_id = text("");
                }
                (self.consumer(name).epoch, self.consumer(name).reads) = (0, BTreeSet::new());
            }
            _ => self.consumer(name).epoch = 0,
        }
    }

    fn join_classic(&mut self, name: &'static str) {
        let owned = consumer_protocol_subscription::TopicPartition::default()
            .with_topic(text("orders").into())
            .with_partitions(self.reads(name));
        let subscription = ConsumerProtocolSubscription::default()
            .with_topics(vec![text("orders")])
            .with_owned_partitions(vec![owned]);
        let mut offers = protocols(&["cooperative-sticky"], "");
        offers[0].metadata = versioned(&subscription);
        self.group.client(name).request.protocols = offers;
        self.group.join(name);
        self.consumer(name).epoch = 1;
    }

    /// A leader deals the partitions in turn, and holds back those that another still owns.
    fn sync_classic(&mut self, name: &'static str) {
        let members = self.group.joined(name).members.clone();
        let owned = members.iter().map(|member| {
            let wish = ConsumerProtocolSubscription::decode(&mut member.metadata.slice(2..), 1);
            let topics = wish.expect("a subscription").owned_partitions.into_iter();
            topics.flat_map(|topic| topic.partitions).collect::<Vec<_>>()
        });
        let owned: Vec<_> = owned.collect();
        let count = self.group.image.topic("orders").map_or(0, |topic| topic.partitions.len());
        let mut request = self.group.sync_request(name);
        request.assignments.retain(|it| members.iter().any(|one| one.member_id == it.member_id));
        for entry in &mut request.assignments {
            let place = members.iter().position(|it| it.member_id == entry.member_id).unwrap_or(0);
            let dealt = (place as i32..count as i32).step_by(members.len());
            let is_free = |index: &i32| {
                owned[place].contains(index) || !owned.iter().any(|it| it.contains(index))
            };
            let topic = consumer_protocol_assignment::TopicPartition::default()
                .with_topic(text("orders").into())
                .with_partitions(dealt.filter(is_free).collect());
            let grant = ConsumerProtocolAssignment::default().with_assigned_partitions(vec![topic]);
            entry.assignment = versioned(&grant);
        }
        self.group.send_sync(name, &request);
        self.consumer(name).epoch = 2;
    }

    /// One that has had to give something up joins again at once.
    fn adopt(&mut self, name: &'static str) {
        let mut grant = self.group.synced(name).and_then(Result::ok).unwrap_or_default();
        let topics = match grant.split_off(..2) {
            Some(_) => ConsumerProtocolAssignment::decode(&mut grant, 1).expect("an assignment"),
            None => ConsumerProtocolAssignment::default(),
        };
        let indexes = topics.assigned_partitions.iter().flat_map(|topic| &topic.partitions);
        let reads: BTreeSet<_> = indexes.map(|index| self.id("orders", *index)).collect();
        let consumer = self.consumer(name);
        consumer.epoch = if consumer.reads.is_subset(&reads) { 3 } else { 0 };
        consumer.reads = reads;
    }
}

fn versioned(message: &impl Encodable) -> bytes::Bytes {
    let mut bytes = BytesMut::new();
    bytes.put_i16(1);
    message.encode(&mut bytes, 1).expect("it encodes");
    bytes.freeze()
}

fn unplaced() -> Partition {
    Partition {
        leader: None,
        leader_epoch: Default::default(),
        partition_epoch: Default::default(),
        replicas: Default::default(),
        isr: Default::default(),
        min_in_sync: 1,
        eligible: Default::default(),
        last_known: Default::default(),
        log_ends: Vec::new(),
    }
}
