//! Stock clients carry on through the faults of a real cluster, and nothing is lost or repeated.
//!
//! Each fault lasts until all traffic flows again in spite of it. Faults go to each node in turn, so
//! they meet leaders, followers, coordinators and the controller.

use std::process::Command;

use millrace_harness::{BRISK, Cluster, wait_for};

use super::traffic::{TOPIC, Traffic};

const BINARY: &str = env!("CARGO_BIN_EXE_millrace");

/// Waits until the next fault meets a whole cluster, in which every node leads something.
fn settle(traffic: &mut Traffic, cluster: &Cluster) {
    traffic.during(|| {
        cluster.wait_until_balanced(TOPIC);
        cluster.wait_until_balanced("__consumer_offsets");
    });
}

#[test]
fn nodes_are_killed_stopped_and_wiped() {
    let mut cluster = Cluster::start(BINARY, 3, BRISK);
    let mut traffic = Traffic::start(&cluster);
    let faults = [("killed", 1..=3), ("stopped", 1..=3), ("wiped", 1..=1)];
    for (fault, id) in faults.into_iter().flat_map(|(it, ids)| ids.map(move |id| (it, id))) {
        traffic.during(|| match fault {
            "killed" => cluster[id].kill(),
            "stopped" => assert!(cluster[id].stop().success()),
            _ => cluster[id].wipe(),
        });
        traffic.flows(&format!("node {id} is {fault}"));
        traffic.during(|| cluster[id].restart());
        settle(&mut traffic, &cluster);
    }
    traffic.check(&mut cluster);
}

#[test]
fn nodes_are_frozen_and_all_killed_at_once() {
    let mut cluster = Cluster::start(BINARY, 3, BRISK);
    let mut traffic = Traffic::start(&cluster);
    for id in cluster.ids() {
        cluster[id].freeze();
        traffic.flows(&format!("node {id} is frozen"));
        cluster[id].thaw();
        settle(&mut traffic, &cluster);
    }
    cluster.servers_mut().for_each(|server| server.kill());
    traffic.during(|| cluster.start_all());
    traffic.flows("all nodes were killed");
    traffic.check(&mut cluster);
}

#[test]
fn the_cluster_grows_to_five_nodes_and_shrinks_to_three() {
    let mut cluster = Cluster::start(BINARY, 3, BRISK);
    let (mut traffic, url) = (Traffic::start(&cluster), cluster[1].http_url());
    // A node that is taken for dead for a moment has a command refused.
    let run = |arguments: &[&str]| {
        wait_for(|| {
            Command::new(BINARY).args(arguments).args(["--url", &url]).status().unwrap().success()
        });
    };
    traffic.during(|| {
        cluster.join(BINARY, BRISK);
        cluster.join(BINARY, BRISK);
        run(&["cluster", "rebalance"]);
    });
    let partitions = cluster.client().partitions(TOPIC);
    assert!(
        [4, 5].iter().all(|id| partitions
            .iter()
            .any(|it| it.replica_nodes.iter().any(|node| node.0 == *id)))
    );
    traffic.flows("there are five nodes");
    for id in ["5", "4"] {
        traffic.during(|| {
            run(&["cluster", "remove", id]);
            cluster.forget_last();
        });
        traffic.flows(&format!("node {id} is removed"));
    }
    traffic.check(&mut cluster);
}

/// Clients reach every node throughout, so a leader that is cut off still gets their writes.
#[cfg(target_os = "linux")]
#[test]
fn links_are_cut() {
    use std::net::SocketAddr;

    millrace_harness::Network::run(3, |network| {
        let settings = [BRISK, &[("cluster.secret", "known to the three of them")]].concat();
        let mut cluster = Cluster::prepare(BINARY, network.hosts(), &settings);
        cluster.start_all();
        let mut traffic = Traffic::start(&cluster);
        let port = |id| cluster[id].peer_address().parse::<SocketAddr>().unwrap().port();
        let cut_calls_to = |to| {
            (1..=3).filter(|from| *from != to).for_each(|from| network.cut_port(from, to, port(to)))
        };
        let cuts: [(_, &dyn Fn()); 9] = [
            ("node 1 is alone", &|| [2, 3].into_iter().for_each(|other| network.sever(1, other))),
            ("node 2 hears nobody", &|| [1, 3].into_iter().for_each(|from| network.cut(from, 2))),
            ("nobody hears node 3", &|| [1, 2].into_iter().for_each(|to| network.cut(3, to))),
            ("nodes 1 and 2 are apart", &|| network.sever(1, 2)),
            ("node 3 does not hear node 2", &|| network.cut(2, 3)),
            ("node 3 cannot call node 1", &|| network.cut_port(3, 1, port(1))),
            // One of these three leads the quorum when its turn comes.
            ("nobody can call node 1", &|| cut_calls_to(1)),
            ("nobody can call node 2", &|| cut_calls_to(2)),
            ("nobody can call node 3", &|| cut_calls_to(3)),
        ];
        for (fault, cut) in cuts {
            cut();
            traffic.flows(fault);
            network.heal();
            settle(&mut traffic, &cluster);
        }
        traffic.check(&mut cluster);
    });
}
