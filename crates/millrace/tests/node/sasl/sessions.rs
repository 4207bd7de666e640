//! How a session ends, and how it is renewed.

use kafka_protocol::ResponseError;
use millrace_harness::login::{handshake, remove_credential};
use millrace_harness::requests::fetch;
use millrace_harness::{Cluster, Host, PATIENT, wait_for, wait_for_some};

use super::{BINARY, FAILED, PASSWORD_MECHANISMS, SECURED, is_served, logged_in, root, start};

#[test]
fn removing_a_user_ends_its_connections_on_every_node() {
    let hosts = [Host::loopback(), Host::loopback(), Host::loopback()];
    let mut cluster = Cluster::prepare(BINARY, &hosts, &[PATIENT, SECURED].concat());
    cluster.servers_mut().for_each(|server| server.launch());
    cluster.servers_mut().for_each(|server| server.wait_until_ready());
    let mut admin = root(&cluster[1]);
    admin.set_password("alice", "right");
    admin.set_password("bob", "right");
    let enter = |id, mechanism, user| {
        wait_for_some(|| {
            let mut client = cluster[id].client();
            (client.try_log_in(mechanism, user, "right").error_code == 0).then_some(client)
        })
    };
    let mut clients = Vec::new();
    for id in cluster.ids() {
        clients
            .extend(PASSWORD_MECHANISMS.map(|it| (enter(id, it, "alice"), enter(id, it, "bob"))));
    }
    for mechanism in [1, 2] {
        assert_eq!(admin.call(0, &remove_credential("alice", mechanism)).results[0].error_code, 0);
    }
    for (alice, bob) in &mut clients {
        assert!(alice.is_closed());
        assert!(is_served(bob));
    }
}

#[test]
fn a_new_password_ends_a_fetch_that_waits() {
    let node = start(&[]);
    let mut admin = root(&node);
    admin.set_password("alice", "old");
    let topic = admin.create_topic("orders", 1, &[]);
    let mut alice = logged_in(&node, "SCRAM-SHA-512", "alice", "old");
    alice.send(12, &fetch(&topic, 0, 0).with_min_bytes(1).with_max_wait_ms(i32::MAX));
    admin.set_password("alice", "new");
    admin.produce(&topic, 0, &["not for the old password"]);
    assert!(alice.is_closed());
    logged_in(&node, "SCRAM-SHA-512", "alice", "new");
}

#[test]
fn an_expired_session_serves_nothing_but_a_new_login() {
    let node = start(&[
        ("connections.max.reauth.ms", "3600000"),
        ("listener.name.plaintext.plain.connections.max.reauth.ms", "50"),
    ]);
    let (mut idle, mut busy) = (root(&node), root(&node));
    wait_for(|| !is_served(&mut busy));
    assert_eq!(idle.log_in("PLAIN", "root", "sesame"), 50);
}

#[test]
fn a_fetch_cannot_wait_far_past_its_session() {
    let node = start(&[("listener.name.plaintext.scram-sha-256.connections.max.reauth.ms", "300")]);
    let mut admin = root(&node);
    admin.set_password("alice", "right");
    let topic = admin.create_topic("orders", 1, &[]);
    let mut alice = logged_in(&node, "SCRAM-SHA-256", "alice", "right");
    alice.send(12, &fetch(&topic, 0, 0).with_min_bytes(1).with_max_wait_ms(i32::MAX));
    assert!(alice.is_closed());
}

#[test]
fn a_session_is_renewed_only_for_its_user_and_mechanism() {
    let node = start(&[("connections.max.reauth.ms", "3600000")]);
    root(&node).set_password("alice", "right");
    let alice = || logged_in(&node, "PLAIN", "alice", "right");
    let mut client = alice();
    assert_eq!(client.log_in("PLAIN", "alice", "right"), 3_600_000);
    assert!(is_served(&mut client));
    root(&node).set_password("alice", "right");
    assert!(client.is_closed(), "a renewed session still ends with its credential");

    for (mechanism, user, password) in
        [("PLAIN", "root", "sesame"), ("SCRAM-SHA-256", "alice", "right"), ("PLAIN", "alice", "no")]
    {
        let mut client = alice();
        assert_eq!(client.try_log_in(mechanism, user, password).error_code, FAILED);
        assert!(client.is_closed());
    }
}

#[test]
fn a_session_without_an_end_is_not_renewed() {
    let node = start(&[]);
    let mut client = node.client();
    assert_eq!(client.log_in("PLAIN", "root", "sesame"), 0);
    let answer = client.call(1, &handshake("PLAIN"));
    assert_eq!(answer.error_code, ResponseError::IllegalSaslState.code());
    assert!(is_served(&mut client));
}
