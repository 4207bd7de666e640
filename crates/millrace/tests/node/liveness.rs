//! Nodes that die, freeze, stop and return, as clients and probes see them.

use kafka_protocol::messages::{BrokerId, MetadataRequest};
use millrace_harness::{Cluster, Node, PATIENT, wait_for, wait_for_some};

use crate::http_client::Http;

const BINARY: &str = env!("CARGO_BIN_EXE_millrace");

fn probe(node: &Node, name: &str) -> u16 {
    Http::of(node).raw(&format!("GET /health/{name}"), &[], "").status
}

fn brokers(node: &Node) -> Vec<i32> {
    let answer = node.client().call(12, &MetadataRequest::default().with_topics(Some(Vec::new())));
    assert!(answer.brokers.iter().any(|broker| broker.node_id == answer.controller_id));
    answer.brokers.iter().map(|broker| broker.node_id.0).collect()
}

#[test]
fn a_frozen_controller_is_replaced_and_gets_its_partitions_back_when_it_thaws() {
    let mut cluster =
        Cluster::start(BINARY, 3, &[("leader.imbalance.check.interval.seconds", "1")]);
    let topic = cluster.create_topic("orders", 3, &[]);
    let controller = || Http::of(cluster.any()).get("/cluster").expect(200)["controller"].as_i64();
    let frozen = wait_for_some(controller) as i32;
    cluster[frozen].freeze();
    wait_for(|| !brokers(cluster.any()).contains(&frozen));
    for (index, partition) in (0..).zip(cluster.client().partitions("orders")) {
        assert!(partition.offline_replicas.contains(&BrokerId(frozen)));
        assert_ne!(cluster.leader(&topic, index), frozen);
    }
    cluster[frozen].thaw();
    wait_for(|| {
        let partitions = cluster.wait_until_in_sync("orders");
        partitions.iter().all(|partition| partition.leader_id == partition.replica_nodes[0])
    });
}

#[test]
fn a_stopping_node_hands_over_and_the_next_is_told_to_wait_for_its_return() {
    let mut cluster = Cluster::start(BINARY, 3, PATIENT);
    cluster.create_topic("orders", 3, &[]);
    wait_for(|| probe(&cluster[1], "safe-to-stop") == 200);
    assert!(cluster[1].stop().success());
    assert!(!cluster[1].log().contains("without a hand-over"));
    wait_for(|| brokers(&cluster[2]) == [2, 3]);
    assert!(!cluster[2].log().contains("does not answer, so"));
    assert!(cluster[2].client().partitions("orders").iter().all(|it| it.leader_id.0 > 1));
    assert_eq!([probe(&cluster[2], "ready"), probe(&cluster[2], "safe-to-stop")], [200, 503]);

    let late = cluster.create_topic("late", 3, &[]);
    cluster.client().delete_topic(&late);
    cluster.start_all();
    wait_for(|| probe(&cluster[2], "safe-to-stop") == 200);
}

#[test]
fn a_node_without_a_quorum_says_so_sheds_clients_that_keep_asking_and_still_stops() {
    let mut cluster = Cluster::start(BINARY, 3, &[]);
    cluster[2].kill();
    cluster[3].kill();
    let http = Http::of(&cluster[1]);
    wait_for(|| {
        http.raw("GET /health/ready", &[], "").json["detail"].to_string().contains("quorum")
    });
    assert!(http.get("/cluster").expect(200)["controller"].is_null());
    let (mut client, request) = (cluster[1].client(), MetadataRequest::default());
    let answered = [(); 4].map(|()| client.try_call(12, &request).is_ok());
    assert_eq!(answered, [true, true, true, false]);
    assert!(cluster[1].stop().success());
}
