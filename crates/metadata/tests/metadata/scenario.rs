//! A cluster that commits whatever the controller decides.

use millrace_metadata::{
    ClusterId, DirectoryId, FeatureLevel, Image, Incarnation, IsrChange, LogEnd, LogEndReport,
    NewTopic, Overrides, Partition, Policy, Refusal, Registration, Request, Response,
    TopicDefaults, TopicOutcome, TopicRef, decide, decode, encode,
};
use millrace_settings::{Address, Roles};
use millrace_wire::{LeaderEpoch, NodeId, Offset, PartitionId, PartitionIndex};
use uuid::Uuid;

pub const DEFAULTS: TopicDefaults = TopicDefaults { partition_count: 1, replication_factor: None };

#[derive(Default)]
pub struct Cluster {
    pub image: Image,
    /// What nodes declare when they start.
    pub policy: Policy,
    ids: u128,
}

impl Cluster {
    /// Nodes 1, 2 and so on, each on the rack that its letter names.
    pub fn on_racks(racks: &str) -> Self {
        let mut cluster = Self::default();
        for (id, rack) in (1..).zip(racks.chars()) {
            cluster.start_as(Registration { rack: Some(rack.into()), ..registration(id) });
        }
        cluster
    }

    /// Also checks, at every step, that the log and a snapshot each give the same image back.
    pub fn send(&mut self, request: Request) -> Result<Response, Refusal> {
        let decision = decide(&self.image, request, &mut || {
            self.ids += 1;
            Uuid::from_u128(self.ids)
        })?;
        self.image.extend(&decode(&encode(&decision.records)).expect("a readable log"));
        let snapshot = decode(&encode(&self.image.to_records())).expect("a readable snapshot");
        assert!(Image::from_iter(&snapshot) == self.image);
        for (_, partition) in self.image.partitions() {
            assert!(
                partition.leader.map_or(partition.isr.is_empty(), |it| partition.isr.contains(&it))
            );
            assert!(partition.isr.iter().all(|node| self.image.is_alive(*node)));
        }
        Ok(decision.response)
    }

    pub fn outcomes(&mut self, request: Request) -> Vec<TopicOutcome> {
        match self.send(request) {
            Ok(Response::Topics(outcomes)) => outcomes,
            Ok(other) => panic!("not an answer about topics: {other:?}"),
            Err(refusal) => vec![Err(refusal)],
        }
    }

    /// Of a request about one thing.
    pub fn outcome(&mut self, request: Request) -> Result<(), Refusal> {
        match self.send(request)? {
            Response::Outcomes(mut outcomes) => outcomes.remove(0),
            other => panic!("not a list of outcomes: {other:?}"),
        }
    }

    pub fn create_all(&mut self, topics: Vec<NewTopic>) -> Vec<TopicOutcome> {
        self.outcomes(Request::CreateTopics { topics, defaults: DEFAULTS, validate_only: false })
    }

    pub fn create(&mut self, topic: NewTopic) -> TopicOutcome {
        self.create_all(vec![topic]).remove(0)
    }

    pub fn delete(&mut self, name: &str) -> TopicOutcome {
        self.outcomes(Request::DeleteTopics(vec![TopicRef::Name(name.into())])).remove(0)
    }
}

/// The story of one partition.
impl Cluster {
    /// Three nodes, and a partition on 1, 2 and 3, in that order.
    pub fn with_orders(settings: &[(&str, &str)]) -> Self {
        let mut cluster = Self::on_racks("abc");
        cluster
            .create(NewTopic { overrides: overrides(settings), ..topic("orders", 1) })
            .expect("a topic");
        cluster
    }

    pub fn done(&mut self, request: Request) {
        assert_eq!(self.send(request), Ok(Response::Done));
    }

    /// The first partition of the first topic.
    pub fn id(&self) -> PartitionId {
        PartitionId {
            topic: self.image.topics().next().expect("a topic").id,
            index: PartitionIndex(0),
        }
    }

    pub fn partition(&self) -> &Partition {
        self.image.partition(self.id()).expect("a partition")
    }

    pub fn leader(&self) -> Option<i32> {
        self.partition().leader.map(|node| node.0)
    }

    pub fn isr(&self) -> Vec<i32> {
        self.partition().isr.iter().map(|node| node.0).collect()
    }

    pub fn member(&self, id: i32) -> (NodeId, Incarnation) {
        (NodeId(id), self.image.node(NodeId(id)).expect("a node").incarnation)
    }

    pub fn start(&mut self, id: i32) {
        self.start_as(registration(id));
    }

    pub fn start_wiped(&mut self, id: i32) {
        self.start_as(Registration { directory: DirectoryId(Uuid::max()), ..registration(id) });
    }

    pub fn start_as(&mut self, registration: Registration) {
        let id = registration.node.0;
        self.done(Request::RegisterNode(registration));
        self.activate(id);
    }

    pub fn start_after_loss(&mut self, id: i32) {
        self.done(Request::RegisterNode(registration(id)));
        self.lose(id);
        self.activate(id);
    }

    pub fn activate(&mut self, id: i32) {
        let (node, incarnation) = self.member(id);
        self.done(Request::Activate { node, incarnation, policy: self.policy });
    }

    pub fn crash(&mut self, ids: &[i32]) {
        self.done(Request::Fence(ids.iter().map(|id| self.member(*id)).collect()));
    }

    pub fn lose(&mut self, id: i32) {
        self.done(Request::ReportLoss { node: NodeId(id), partitions: vec![self.id()] });
    }

    /// What the leader would send now.
    pub fn isr_change(&self, isr: &[i32]) -> Request {
        let change = IsrChange {
            partition: self.id(),
            partition_epoch: self.partition().partition_epoch,
            isr: isr.iter().map(|id| self.member(*id)).collect(),
        };
        Request::ChangeIsr {
            leader: self.partition().leader.expect("a leader"),
            changes: vec![change],
        }
    }

    pub fn change_isr(&mut self, isr: &[i32]) {
        self.done(self.isr_change(isr));
    }

    /// A negative epoch stands for a log that never held a batch.
    pub fn log_end(&self, id: i32, epoch: i32, offset: i64) -> Request {
        let (node, incarnation) = self.member(id);
        let end =
            LogEnd { epoch: (epoch >= 0).then_some(LeaderEpoch(epoch)), offset: Offset(offset) };
        let leader_epoch = self.partition().leader_epoch;
        let ends = vec![LogEndReport { partition: self.id(), leader_epoch, end }];
        Request::ReportLogEnds { node, incarnation, ends }
    }

    pub fn report(&mut self, id: i32, epoch: i32, offset: i64) {
        self.done(self.log_end(id, epoch, offset));
    }
}

pub fn registration(id: i32) -> Registration {
    Registration {
        cluster: ClusterId(Uuid::max()),
        node: NodeId(id),
        directory: DirectoryId(Uuid::from_u128(id as u128)),
        rack: None,
        endpoints: Vec::new(),
        address: Address::default(),
        roles: Roles { broker: true, controller: true },
        supports: FeatureLevel::SUPPORTED,
    }
}

pub fn topic(name: &str, partitions: i32) -> NewTopic {
    NewTopic { partition_count: Some(partitions), ..NewTopic::named(name) }
}

pub fn overrides(pairs: &[(&str, &str)]) -> Overrides {
    pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
}

pub fn nodes(ids: &[i32]) -> Vec<NodeId> {
    ids.iter().copied().map(NodeId).collect()
}
