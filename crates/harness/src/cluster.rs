//! Several nodes that are one cluster.

use std::fmt::Display;
use std::ops::{DerefMut, Index, IndexMut, RangeInclusive};
use std::path::Path;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::MetadataRequest;
use kafka_protocol::messages::metadata_response::MetadataResponsePartition;

use crate::requests::{self, LATEST};
use crate::shortcuts::unpack;
use crate::{Client, Host, Kafka, Message, Node, Server, Topic, wait_for, wait_for_some};

/// For tests that do not wait for a failure to be noticed: no overloaded machine looks like one.
pub const PATIENT: &[(&str, &str)] = &[
    ("broker.session.timeout.ms", "60000"),
    ("replica.lag.time.max.ms", "60000"),
    ("controller.quorum.election.timeout.ms", "2000"),
];

/// For tests that wait for a failure to be noticed, and that a needless failover does not upset.
pub const BRISK: &[(&str, &str)] = &[
    ("broker.session.timeout.ms", "2000"),
    ("replica.lag.time.max.ms", "3000"),
    ("controller.quorum.election.timeout.ms", "1000"),
    ("leader.imbalance.check.interval.seconds", "1"),
    ("offsets.topic.num.partitions", "3"),
];

/// What Millrace logs for an election in the quorum, a node taken for dead, and a change of an ISR.
pub const UPHEAVALS: [&str; 3] =
    ["The quorum is led by", "does not answer, so", "change the in-sync replicas"];

/// Nodes with the ids 1, 2 and so on. `cluster[id]` is one of them, to kill, freeze or restart.
#[derive(Debug)]
pub struct Cluster<N = Node> {
    nodes: Vec<N>,
}

/// The value of `controller.quorum.voters`.
pub(crate) fn voters(addresses: impl Iterator<Item = impl Display>) -> String {
    let voters: Vec<_> = (1..).zip(addresses).map(|(id, at)| format!("{id}@{at}")).collect();
    voters.join(",")
}

impl Cluster {
    /// Starts `count` nodes on loopback from Kafka's KRaft settings, and waits until all serve.
    #[track_caller]
    pub fn start(binary: impl AsRef<Path>, count: usize, settings: &[(&str, &str)]) -> Self {
        let mut cluster = Self::prepare(binary, &vec![Host::loopback(); count], settings);
        cluster.start_all();
        cluster
    }

    /// One voter for each host. None is started, so each can still get settings of its own.
    pub fn prepare(binary: impl AsRef<Path>, hosts: &[Host], settings: &[(&str, &str)]) -> Self {
        let member = |(id, host)| Node::member(host, binary.as_ref(), id);
        let mut nodes: Vec<_> = (1..).zip(hosts).map(member).collect();
        let voters = voters(nodes.iter().map(Node::peer_address));
        for node in &mut nodes {
            node.set("process.roles", "broker,controller");
            node.set("controller.quorum.voters", &voters);
            node.set_all(settings);
        }
        Self { nodes }
    }

    /// The lines of each node's log that tell of one of [`UPHEAVALS`].
    pub fn upheavals(&self) -> Vec<Vec<String>> {
        let tells = |line: &&str| UPHEAVALS.iter().any(|words| line.contains(words));
        self.servers()
            .map(|it| it.log().lines().filter(tells).map(String::from).collect())
            .collect()
    }

    /// Starts one more node with `--join`, waits until all know it, and returns its id.
    #[track_caller]
    pub fn join(&mut self, binary: impl AsRef<Path>, settings: &[(&str, &str)]) -> i32 {
        let id = self.ids().end() + 1;
        self.nodes.push(Node::joiner(binary, id, &self.any().peer_address(), settings));
        self.start_all();
        id
    }

    /// Forgets the node with the highest id, once that has ended by itself.
    #[track_caller]
    pub fn forget_last(&mut self) {
        let mut last = self.nodes.pop().expect("a node");
        wait_for(|| !last.is_running());
    }
}

impl Cluster<Kafka> {
    /// Formats `count` Kafka nodes that keep their own and the JVM's defaults, but for what is given.
    /// `start_all` starts them.
    #[track_caller]
    pub fn prepare_kafka(count: usize, jvm_options: &[&str], settings: &[(&str, &str)]) -> Self {
        Self { nodes: Kafka::prepare(count, jvm_options, "", settings) }
    }
}

impl<N: DerefMut<Target = Server>> Cluster<N> {
    /// A cluster of one, from a running node with the id 1.
    pub fn of(first: N) -> Self {
        Self { nodes: vec![first] }
    }

    pub fn ids(&self) -> RangeInclusive<i32> {
        1..=self.nodes.len() as i32
    }

    pub fn servers(&self) -> impl Iterator<Item = &Server> {
        self.nodes.iter().map(|node| &**node)
    }

    pub fn servers_mut(&mut self) -> impl Iterator<Item = &mut Server> {
        self.nodes.iter_mut().map(|node| &mut **node)
    }

    /// Starts all nodes that do not run, at once, and waits until each names all as brokers.
    #[track_caller]
    pub fn start_all(&mut self) {
        for server in self.servers_mut() {
            if !server.is_running() {
                server.launch();
            }
        }
        self.servers_mut().for_each(Server::wait_until_ready);
        let request = MetadataRequest::default().with_topics(Some(Vec::new()));
        for server in self.servers() {
            wait_for(|| server.client().call(1, &request).brokers.len() == self.nodes.len());
        }
    }

    /// Every node's `HOST:PORT`, separated by commas.
    pub fn bootstrap(&self) -> String {
        self.servers().map(Server::bootstrap).collect::<Vec<_>>().join(",")
    }

    /// The first node that is neither down nor frozen.
    #[track_caller]
    pub fn any(&self) -> &N {
        self.nodes.iter().find(|node| node.should_answer()).expect("a node that runs")
    }

    #[track_caller]
    pub fn client(&self) -> Client {
        self.any().client()
    }

    /// Creates a topic with three replicas, or one on each node, and waits until it is served.
    #[track_caller]
    pub fn create_topic(&self, name: &str, partitions: i32, configs: &[(&str, &str)]) -> Topic {
        let replicas = self.nodes.len().min(3) as i16;
        let wanted = requests::creatable(name, partitions, configs);
        let topic = self.client().create(wanted.with_replication_factor(replicas));
        for partition in 0..partitions {
            self.leader(&topic, partition);
        }
        topic
    }

    /// Waits until a node that is neither down nor frozen serves the partition, and returns its id.
    #[track_caller]
    pub fn leader(&self, topic: &Topic, partition: i32) -> i32 {
        let request = requests::list_offsets(topic, partition, LATEST);
        wait_for_some(|| {
            let id = self.client().partitions(&topic.name).get(partition as usize)?.leader_id.0;
            let node = self.ids().contains(&id).then(|| &self[id])?;
            let serves = || node.client().call(7, &request).topics[0].partitions[0].error_code == 0;
            (node.should_answer() && serves()).then_some(id)
        })
    }

    /// Waits until all nodes agree on the topic's partitions, with every replica in sync.
    #[track_caller]
    pub fn wait_until_in_sync(&self, name: &str) -> Vec<MetadataResponsePartition> {
        let is_whole = |partition: &MetadataResponsePartition| {
            partition.leader_id.0 >= 0 && partition.isr_nodes.len() == partition.replica_nodes.len()
        };
        wait_for_some(|| {
            let mut views = self.servers().map(|server| server.client().partitions(name));
            let first = views.next().filter(|view| !view.is_empty())?;
            (first.iter().all(is_whole) && views.all(|view| view == first)).then_some(first)
        })
    }

    /// Like `wait_until_in_sync`, and until each partition's first replica leads it.
    #[track_caller]
    pub fn wait_until_balanced(&self, name: &str) -> Vec<MetadataResponsePartition> {
        wait_for_some(|| {
            let partitions = self.wait_until_in_sync(name);
            partitions.iter().all(|it| it.leader_id == it.replica_nodes[0]).then_some(partitions)
        })
    }

    /// All that one replica serves, once that reaches `end`. It may lead or follow.
    #[track_caller]
    pub fn replica(&self, id: i32, topic: &Topic, partition: i32, end: i64) -> Vec<Message> {
        let (mut client, mut messages, mut next) = (self[id].client(), Vec::new(), 0);
        wait_for(|| {
            loop {
                let mut answer = client.call(12, &requests::fetch(topic, partition, next));
                let answer = answer.responses.remove(0).partitions.remove(0);
                let error = ResponseError::try_from_code(answer.error_code);
                assert!(error.is_none_or(|it| it.is_retriable()), "node {id} answers {error:?}");
                match unpack(answer.records.unwrap_or_default(), next, &mut messages) {
                    Some(reached) => next = reached,
                    None => return error.is_none() && next >= end,
                }
            }
        });
        messages
    }
}

impl<N> Index<i32> for Cluster<N> {
    type Output = N;

    fn index(&self, id: i32) -> &N {
        &self.nodes[id as usize - 1]
    }
}

impl<N> IndexMut<i32> for Cluster<N> {
    fn index_mut(&mut self, id: i32) -> &mut N {
        &mut self.nodes[id as usize - 1]
    }
}
