//! Several quorums on one simulated network and clock.

use std::collections::BTreeMap;
use std::ops::Index;
use std::time::Duration;

use futures_util::future::join_all;
use millrace_metadata::Request;
use millrace_peer::Peers;
use millrace_quorum::{Applicant, Quorum, StartError};
use millrace_settings::Settings;
use millrace_sim::{SimDisk, SimNetwork};
use millrace_wire::NodeId;
use rand::SeedableRng;
use rand::rngs::StdRng;
use tokio::time::{sleep, timeout};

pub const SECOND: Duration = Duration::from_secs(1);
pub const VOTERS: &str = "controller.quorum.voters=1@localhost:1,2@localhost:2,3@localhost:3";

/// A machine is named by its port. Its node has the same id, unless its settings say otherwise.
pub struct Nodes {
    pub network: SimNetwork,
    pub disks: BTreeMap<u16, SimDisk>,
    pub running: BTreeMap<u16, Quorum>,
    random: StdRng,
}

/// Runs `test` on a network that delivers every few milliseconds.
pub fn simulate(seed: u64, test: impl AsyncFnOnce(&mut Nodes)) {
    millrace_sim::run(async {
        let (network, random) = (SimNetwork::new(seed), StdRng::seed_from_u64(seed));
        let (disks, running) = Default::default();
        let mut nodes = Nodes { network: network.clone(), disks, running, random };
        tokio::spawn(async move {
            loop {
                sleep(Duration::from_millis(2)).await;
                network.deliver();
            }
        });
        timeout(600 * SECOND, test(&mut nodes)).await.expect("it hangs");
    });
}

pub async fn until(condition: impl Fn() -> bool) {
    while !condition() {
        sleep(SECOND / 100).await;
    }
}

impl Nodes {
    /// `settings` are `KEY=VALUE` with spaces between. `recover=N` stands for the option of `serve`,
    /// and `node.id=` for none.
    pub fn launch(
        &mut self,
        host: u16,
        settings: &str,
    ) -> impl Future<Output = Result<Quorum, StartError>> + use<> {
        let text = format!(
            "node.id={host} controller.listener.names=C \
             listeners=PLAINTEXT://localhost:0,C://localhost:{host} {settings}"
        );
        let mut pairs = BTreeMap::from_iter(text.split(' ').filter_map(|it| it.split_once('=')));
        pairs.retain(|_, value| !value.is_empty());
        let recovery = pairs.remove("recover").map(|number| number.parse().unwrap());
        let Settings { node_id, node_id_is_default, mut cluster, .. } =
            Settings::load(pairs).unwrap().0;
        cluster.recovery = recovery;
        let id = (!node_id_is_default).then_some(NodeId(node_id));
        let disk = self.disks.entry(host).or_insert_with(|| SimDisk::new(host.into())).handle();
        let (network, mut random) = (self.network.attach(host), StdRng::from_rng(&mut self.random));
        async move {
            let peers =
                Peers::bind(network, &cluster, StdRng::from_rng(&mut random)).await.unwrap();
            let applicant = Applicant { id, rack: None, endpoints: Vec::new(), cluster };
            let quorum = Quorum::start(&[disk], peers, applicant, random).await?;
            let node = quorum.image().node(quorum.node_id()).cloned().unwrap();
            quorum.propose(node.activation(Default::default())).await.unwrap();
            Ok(quorum)
        }
    }

    pub async fn start(&mut self, hosts: &[u16], settings: &str) {
        self.start_each(hosts.iter().map(|host| (*host, settings.to_owned()))).await;
    }

    pub async fn start_each(&mut self, nodes: impl IntoIterator<Item = (u16, String)>) {
        let (hosts, starts): (Vec<_>, Vec<_>) =
            nodes.into_iter().map(|(host, settings)| (host, self.launch(host, &settings))).unzip();
        for (host, started) in hosts.into_iter().zip(join_all(starts).await) {
            self.running.insert(host, started.unwrap_or_else(|error| panic!("{host}: {error}")));
        }
    }

    /// Why the node does not start.
    pub async fn refusal(&mut self, host: u16, settings: &str) -> String {
        self.launch(host, settings).await.err().expect("a refusal").to_string()
    }

    pub async fn cut_power(&mut self, hosts: &[u16]) {
        for host in hosts {
            self.network.cut_power(*host);
            self.disks.insert(*host, self.disks[host].now().power_cut(0));
            self.running.remove(host);
        }
        // The dropped quorums' tasks end.
        sleep(SECOND / 20).await;
    }

    /// Replaces the node's disk, and fences it as the heartbeats of whole nodes would.
    pub async fn wipe(&mut self, host: u16) {
        let node = self[host].image().node(self[host].node_id()).cloned().unwrap();
        self.cut_power(&[host]).await;
        self.disks.remove(&host);
        let fence = Request::Fence(vec![(node.id, node.incarnation)]);
        self.running.values().next().unwrap().propose(fence).await.unwrap();
    }

    /// Cuts, or mends, both directions between `host` and every other machine.
    pub fn isolate(&self, host: u16, isolated: bool) {
        let change = if isolated { SimNetwork::cut } else { SimNetwork::mend };
        for other in self.disks.keys() {
            change(&self.network, host, *other);
            change(&self.network, *other, host);
        }
    }

    pub fn leader_seen_by(&self, host: u16) -> Option<u16> {
        self[host].leader().borrow().as_ref().map(|leader| leader.contact.address.port)
    }

    /// Waits until all that run follow one of them. Returns that one, and the others.
    pub async fn leader(&self) -> (u16, Vec<u16>) {
        let hosts = || self.running.keys().copied();
        let agreed = || hosts().find(|it| hosts().all(|by| self.leader_seen_by(by) == Some(*it)));
        until(|| agreed().is_some()).await;
        (agreed().unwrap(), hosts().filter(|host| Some(*host) != agreed()).collect())
    }

    pub fn voters(&self, host: u16) -> Vec<i32> {
        self[host].voters().iter().map(|node| node.0).collect()
    }
}

impl Index<u16> for Nodes {
    type Output = Quorum;

    fn index(&self, host: u16) -> &Quorum {
        &self.running[&host]
    }
}
