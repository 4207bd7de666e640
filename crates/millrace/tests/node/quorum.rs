//! Nodes that wait for a quorum, join one, or go on without it.

use millrace_harness::{Cluster, Host, Node, PATIENT, Port, Topic, wait_for};
use serde_json::{Value, json};

use crate::http_client::Http;

const BINARY: &str = env!("CARGO_BIN_EXE_millrace");

fn prepare(count: usize) -> Cluster {
    Cluster::prepare(BINARY, &vec![Host::loopback(); count], PATIENT)
}

fn describe(node: &Node) -> Value {
    Http::of(node).get("/cluster").expect(200)
}

#[track_caller]
fn assert_refused(node: &mut Node, words: &str) {
    assert_eq!(node.try_restart().unwrap_err().code(), Some(1));
    assert!(node.log_of_this_run().contains(words), "{}", node.log_of_this_run());
}

fn produce(cluster: &Cluster, topic: &Topic, value: &str) -> i64 {
    cluster[cluster.leader(topic, 0)].client().produce(topic, 0, &[value])
}

#[test]
fn a_node_that_waits_for_its_quorum_says_so_is_live_and_stops_on_sigterm() {
    let mut cluster = prepare(3);
    for has_data in [false, true] {
        if has_data {
            cluster.start_all();
            cluster.servers_mut().for_each(|server| server.kill());
        }
        cluster[1].launch();
        wait_for(|| cluster[1].log_of_this_run().contains("Waiting for the quorum"));
        assert!(cluster[1].log_of_this_run().contains(&cluster[3].peer_address()));
        let probe =
            |name| Http::of(&cluster[1]).raw(&format!("GET /health/{name}"), &[], "").status;
        assert_eq!([probe("live"), probe("ready")], [200, 503]);
        assert!(cluster[1].stop().success());
    }
}

#[test]
fn a_joiner_gets_a_free_id_but_not_one_in_use_nor_entry_with_another_clusters_data() {
    let cluster = Cluster::start(BINARY, 1, PATIENT);
    let address = cluster[1].peer_address();
    assert_refused(&mut Node::joiner(BINARY, 1, &address, &[]), "node.id 1 is in use");

    let mut stranger = Node::start(BINARY, &[("node.id", "7")]);
    stranger.add_argument(&format!("--join={address}"));
    assert_refused(&mut stranger, "to another cluster");

    let port = Port::reserve();
    let listeners = format!("PLAINTEXT://127.0.0.1:0,CONTROLLER://{}", port.address());
    let settings = [
        ("cluster.join", address.as_str()),
        ("controller.listener.names", "CONTROLLER"),
        ("listeners", &listeners),
    ];
    let mut joiner = Node::start(BINARY, &settings);
    joiner.restart();
    let seen = describe(&joiner);
    assert_eq!(seen["id"], describe(&cluster[1])["id"]);
    assert_eq!((&seen["nodes"][1]["id"], &seen["nodes"][2]), (&json!(2), &Value::Null));
    assert_eq!(
        Http::of(&joiner).post("/cluster/upgrade", Value::Null).expect(200)["feature_level"],
        3
    );
}

#[test]
fn a_controller_and_brokers_start_from_kafkas_settings_for_separate_roles() {
    let mut cluster = prepare(3);
    let controller = cluster[1].peer_address();
    for id in cluster.ids() {
        let (role, listeners) = match id {
            1 => ("controller", format!("CONTROLLER://{controller}")),
            _ => ("broker", format!("PLAINTEXT://{}", cluster[id].bootstrap())),
        };
        cluster[id].set("process.roles", role);
        cluster[id].set("listeners", &listeners);
        cluster[id].set("controller.quorum.voters", &format!("1@{controller}"));
        cluster[id].launch();
    }
    cluster.servers_mut().for_each(|server| server.wait_until_ready());

    let http = Http::of(&cluster[1]);
    wait_for(|| {
        describe(&cluster[1])["nodes"].as_array().unwrap().iter().all(|it| it["alive"] == true)
    });
    assert_eq!(describe(&cluster[1])["voters"], json!([1]));
    let topic = http.post("/topics", json!({"name": "orders"})).expect(201);
    let mut replicas: Vec<i32> =
        serde_json::from_value(topic["partitions"][0]["replicas"].clone()).unwrap();
    replicas.sort_unstable();
    assert_eq!(replicas, [2, 3]);
    http.post("/topics/orders/messages", json!({"messages": [{"value": "a"}]})).expect(200);
    let brokers =
        cluster[2].client().call(1, &kafka_protocol::messages::MetadataRequest::default());
    assert!(brokers.brokers.iter().all(|broker| broker.node_id.0 != 1));
}

#[test]
fn a_lost_quorum_is_recovered_from_one_survivor_and_the_others_return_by_joining() {
    let mut cluster = Cluster::start(BINARY, 3, PATIENT);
    let topic = cluster.create_topic("orders", 1, &[]);
    cluster.wait_until_in_sync("orders");
    produce(&cluster, &topic, "before");
    let epoch = cluster.client().partitions("orders")[0].leader_epoch;
    cluster.servers_mut().for_each(|server| server.kill());

    cluster[3].add_argument("--recover-quorum");
    cluster[3].restart();
    let recovered = cluster.client().partitions("orders").remove(0);
    assert!(recovered.leader_id.0 == 3 && recovered.leader_epoch > epoch + 1000);

    let join = format!("--join={}", cluster[3].peer_address());
    assert_refused(&mut cluster[1], &join.replace('=', " "));
    cluster[1].add_argument(&join);
    cluster[2].wipe();
    cluster.start_all();
    cluster.wait_until_in_sync("orders");
    wait_for(|| describe(&cluster[1])["voters"] == json!([1, 2, 3]));
    assert_eq!(produce(&cluster, &topic, "after"), 1);

    // The option is still there.
    cluster[3].restart();
    assert!(cluster[3].log_of_this_run().contains("Ignoring --recover-quorum"));
    let messages = cluster[cluster.leader(&topic, 0)].client().fetch_all(&topic, 0);
    assert_eq!(messages.len(), 2);
}
