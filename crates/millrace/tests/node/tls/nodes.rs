//! TLS on the node-to-node port.

use millrace_harness::{Authority, Cluster, Host, Node, PATIENT, wait_for};

use super::{BINARY, borrowed};

const SSL_BETWEEN_NODES: (&str, &str) =
    ("listener.security.protocol.map", "PLAINTEXT:PLAINTEXT,CONTROLLER:SSL");
const MUTUAL: (&str, &str) = ("ssl.client.auth", "required");
const SECRET: (&str, &str) = ("cluster.secret", "a-secret-that-is-long-enough");

/// The settings of a node whose certificate is named `name`.
fn settings(authority: &Authority, name: &str, more: &[(&str, &str)]) -> Vec<(String, String)> {
    let more = [&[SSL_BETWEEN_NODES][..], more].concat();
    let more = more.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned()));
    authority.settings(Some(&authority.issue(name))).into_iter().chain(more).collect()
}

/// Starts a node that tries to join `member`, and waits until that has refused it.
fn assert_refused(member: &Node, settings: &[(String, String)], why: &str) {
    let mut joiner = Node::joiner(BINARY, 9, &member.peer_address(), &borrowed(settings));
    joiner.launch();
    wait_for(|| member.log().contains(why));
    assert_eq!(member.client().call(1, &metadata()).brokers.len(), 1);
}

fn metadata() -> kafka_protocol::messages::MetadataRequest {
    Default::default()
}

fn sole(settings: &[(String, String)]) -> Cluster {
    let mut cluster = Cluster::prepare(BINARY, &[Host::loopback()], &borrowed(settings));
    cluster.start_all();
    cluster
}

#[test]
fn nodes_that_know_each_other_by_certificate_replicate() {
    let authority = Authority::new();
    let more = [PATIENT, &[MUTUAL, ("cluster.ssl.subjects", "CN=node-*")]].concat();
    let mut cluster = sole(&settings(&authority, "node-1", &more));
    for name in ["node-2", "node-3"] {
        cluster.join(BINARY, &borrowed(&settings(&authority, name, &more)));
    }
    let topic = cluster.create_topic("orders", 1, &[]);
    cluster.wait_until_in_sync("orders");
    let values = [vec![7; 900_000], vec![8; 3]];
    let leader = cluster.leader(&topic, 0);
    cluster[leader].client().produce(&topic, 0, &values);
    let stored = cluster[leader].client().fetch_all(&topic, 0);
    assert!(cluster.ids().all(|id| cluster.replica(id, &topic, 0, 2) == stored));
}

#[test]
fn a_clients_certificate_does_not_pass_for_a_nodes() {
    let authority = Authority::new();
    let cluster = sole(&settings(&authority, "node", &[MUTUAL]));
    let client = settings(&authority, "alice", &[MUTUAL, ("cluster.ssl.subjects", "CN=*")]);
    assert_refused(cluster.any(), &client, "subject \"CN=alice\" is neither this node's");
}

#[test]
fn with_a_secret_tls_encrypts_and_the_secret_decides() {
    let authority = Authority::new();
    let mut cluster = sole(&settings(&authority, "one", &[PATIENT, &[SECRET]].concat()));
    let stranger =
        settings(&authority, "one", &[("cluster.secret", "another-secret-of-some-length")]);
    assert_refused(cluster.any(), &stranger, "shares no cluster.secret");
    cluster.join(BINARY, &borrowed(&settings(&authority, "two", &[PATIENT, &[SECRET]].concat())));
    assert_eq!(cluster.client().call(1, &metadata()).brokers.len(), 2);
}

#[test]
fn the_port_has_an_allow_list_too() {
    let cluster = sole(&[("listener.name.controller.allow".into(), "10.0.0.0/8".into())]);
    assert_refused(cluster.any(), &[], "not in the allow list");
}
