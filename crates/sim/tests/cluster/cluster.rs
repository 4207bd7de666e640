//! Machines, their network and their clients, all driven in small steps from one thread.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use millrace_metadata::Image;
use millrace_settings::Settings;
use millrace_sim::{Random, SimNetwork};
use millrace_wire::{NodeId, Timestamp};
use rand::{RngExt, SeedableRng};
use tokio::runtime::Runtime;

use crate::clients::Client;
use crate::machine::{Machine, host};
use crate::observe;

pub const SECOND: Duration = Duration::from_secs(1);

/// How long anything may take that must happen.
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Cluster {
    pub network: SimNetwork,
    pub store: Arc<crate::cloud::SimStore>,
    pub machines: BTreeMap<NodeId, Machine>,
    pub random: Random,
    pub now: Duration,
    /// Why each node's process last ended by itself.
    pub failures: BTreeMap<NodeId, String>,
    /// When each node that failed is started again, as a service manager would.
    restarts: BTreeMap<NodeId, Duration>,
    clients: Runtime,
}

impl Cluster {
    /// Of the nodes 1 to `size`, the first `voters` found the cluster. The others await [`Self::grow`].
    pub fn new(size: i32, voters: i32, seed: u64) -> Result<Self> {
        Self::with_settings(size, voters, seed, |_| Vec::new())
    }

    pub fn with_settings(
        size: i32,
        voters: i32,
        seed: u64,
        more: impl Fn(NodeId) -> Vec<(&'static str, &'static str)>,
    ) -> Result<Self> {
        let mut random = Random::seed_from_u64(seed);
        let voter = |id| format!("{id}@127.0.0.1:{}", host(NodeId(id)));
        let founders = (1..=voters).map(voter).collect::<Vec<_>>().join(",");
        let first = format!("127.0.0.1:{}", host(NodeId(1)));
        let mut machines = BTreeMap::new();
        let store = Arc::<crate::cloud::SimStore>::default();
        for id in (1..=size).map(NodeId) {
            let listeners =
                format!("PLAINTEXT://127.0.0.1:9092,CONTROLLER://127.0.0.1:{}", host(id));
            let number = id.0.to_string();
            let mut settings = vec![
                ("node.id", number.as_str()),
                ("listeners", &listeners),
                ("controller.listener.names", "CONTROLLER"),
                if id.0 <= voters {
                    ("controller.quorum.voters", &founders)
                } else {
                    ("cluster.join", &first)
                },
                ("leader.imbalance.check.interval.seconds", "3"),
                ("log.retention.check.interval.ms", "700"),
                ("log.cleaner.backoff.ms", "600"),
                ("offsets.topic.num.partitions", "1"),
                ("group.min.session.timeout.ms", "2500"),
                ("group.consumer.session.timeout.ms", "2500"),
                ("group.consumer.heartbeat.interval.ms", "300"),
                ("group.share.min.record.lock.duration.ms", "1000"),
                ("group.share.record.lock.duration.ms", "1000"),
                ("group.share.delivery.count.limit", "10"),
                ("transaction.state.log.num.partitions", "2"),
            ];
            settings.extend(more(id));
            let (settings, _) = Settings::load(settings)?;
            machines.insert(id, Machine::new(id, settings, store.opener(), random.random()));
        }
        let mut cluster = Self {
            network: SimNetwork::new(random.random()),
            store,
            machines,
            random,
            now: Duration::ZERO,
            failures: BTreeMap::new(),
            restarts: BTreeMap::new(),
            clients: crate::runner::runtime(),
        };
        (1..=voters).for_each(|node| cluster.start(NodeId(node)));
        cluster.run_until("it is founded", |it| it.images().count() == voters as usize)?;
        Ok(cluster)
    }

    pub fn grow(&mut self) -> Result<()> {
        self.nodes().into_iter().for_each(|node| self.start(node));
        self.run_until("all nodes have joined", Self::is_whole)
    }

    pub fn nodes(&self) -> Vec<NodeId> {
        self.machines.keys().copied().collect()
    }

    pub fn machine(&mut self, node: NodeId) -> &mut Machine {
        self.machines.get_mut(&node).unwrap()
    }

    /// Does nothing to a node that runs.
    pub fn start(&mut self, node: NodeId) {
        let time_of_day = Timestamp(1 << 40).plus_ms(self.now.as_millis() as i64);
        let (network, seed) = (self.network.clone(), self.random.random());
        self.machine(node).start(&network, time_of_day, seed);
    }

    /// Starts the node once it has ended, for whatever reason.
    pub fn keep_up(&mut self, node: NodeId) {
        self.start(node);
        self.restarts.insert(node, self.now + SECOND / 2);
    }

    pub fn keep_down(&mut self, node: NodeId) {
        self.restarts.remove(&node);
    }

    /// Runs a client's work in the background.
    pub fn spawn<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
        &mut self,
        work: impl FnOnce(Client) -> F,
    ) -> tokio::task::JoinHandle<T> {
        let doors = self.machines.values().map(|machine| (machine.id, Arc::clone(&machine.door)));
        self.clients.spawn(work(Client::new(doors.collect(), self.random.random())))
    }

    pub fn join<T>(&mut self, what: &str, task: tokio::task::JoinHandle<T>) -> Result<T> {
        self.run_until(what, |_| task.is_finished())?;
        Ok(self.clients.block_on(task)?)
    }

    pub fn run_for(&mut self, time: Duration) -> Result<()> {
        let end = self.now + time;
        self.run_until("time has passed", |cluster| cluster.now >= end)
    }

    pub fn run_until(&mut self, what: &str, mut holds: impl FnMut(&Self) -> bool) -> Result<()> {
        let deadline = self.now + PATIENCE;
        while !holds(self) {
            if self.now > deadline {
                bail!("waited in vain until {what}\n{}", self.describe());
            }
            self.step()?;
        }
        Ok(())
    }

    /// The length of a step is the latency of the network, and of the clients' calls.
    fn step(&mut self) -> Result<()> {
        let time = Duration::from_millis(self.random.random_range(1..=16));
        for (&node, machine) in &mut self.machines {
            observe::enter(self.now, Some(node));
            if let Some(Err(failure)) = machine.run(time) {
                tracing::warn!("the process has failed: {failure}");
                self.failures.insert(node, failure);
                self.restarts.entry(node).or_insert(self.now + SECOND / 2);
            }
        }
        observe::enter(self.now, None);
        self.clients.block_on(async { tokio::time::sleep(time).await });
        self.network.deliver();
        self.now += time;
        let due = self.restarts.iter().find(|(_, at)| **at <= self.now).map(|(node, _)| *node);
        due.into_iter().for_each(|node| self.keep_up(node));
        observe::check_panics()
    }

    /// The metadata of each node that serves.
    pub fn images(&self) -> impl Iterator<Item = Arc<Image>> {
        self.machines.values().filter_map(|machine| Some(machine.broker()?.image()))
    }

    /// Whether every node serves, and sees all nodes active and all replicas in place and in sync.
    pub fn is_whole(&self) -> bool {
        let sees_all_well = |image: Arc<Image>| {
            self.machines.keys().all(|node| image.is_active(*node))
                && image.moves().is_empty()
                && image.partitions().all(|(_, it)| it.isr.len() == it.replicas.len())
        };
        self.machines.values().all(|machine| {
            machine.broker().is_some_and(|it| it.is_ready() && sees_all_well(it.image()))
        })
    }

    fn describe(&self) -> String {
        let mut lines = vec![format!("failures: {:?}", self.failures)];
        for (node, machine) in &self.machines {
            let Some(broker) = machine.broker() else {
                lines.push(format!("node {node} does not serve"));
                continue;
            };
            let image = broker.image();
            let states: Vec<_> = image.nodes().map(|node| node.state).collect();
            lines.push(format!("node {node}, ready: {}, sees {states:?}", broker.is_ready()));
            lines.push(format!("  {:?}", image.moves()));
            let ailing = image.partitions().filter(|(_, it)| it.isr.len() < it.replicas.len());
            lines.extend(ailing.map(|(id, partition)| format!("  {id}: {partition:?}")));
        }
        lines.join("\n")
    }
}
