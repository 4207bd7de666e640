//! Logins on a SASL listener.

mod sessions;
mod strangers;
mod tokens;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::MetadataRequest;
use kafka_protocol::protocol::StrBytes;
use millrace_harness::login::{handshake, login, remove_credential};
use millrace_harness::{Client, Node, Server};

const BINARY: &str = env!("CARGO_BIN_EXE_millrace");
const FAILED: i16 = 58;
const PASSWORD_MECHANISMS: [&str; 3] = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"];

/// They turn a node's usual listener into a SASL one.
const SECURED: &[(&str, &str)] = &[
    ("listener.security.protocol.map", "PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT"),
    (
        "listener.name.plaintext.plain.sasl.jaas.config",
        "org.apache.kafka.common.security.plain.PlainLoginModule required user_root=\"sesame\";",
    ),
    ("connection.failed.authentication.delay.ms", "1"),
    ("sasl.authentication.timeout.ms", "600000"),
];

fn start(settings: &[(&str, &str)]) -> Node {
    Node::start(BINARY, &[SECURED, settings].concat())
}

fn logged_in(node: &Server, mechanism: &str, user: &str, password: &str) -> Client {
    let mut client = node.client();
    client.log_in(mechanism, user, password);
    client
}

fn root(node: &Server) -> Client {
    logged_in(node, "PLAIN", "root", "sesame")
}

fn is_served(client: &mut Client) -> bool {
    client.try_call(12, &MetadataRequest::default()).is_ok()
}

#[test]
fn a_stored_password_works_with_each_mechanism_and_outlives_a_restart() {
    let (mut node, user, password) = (start(&[]), "zoë, a=b", "pässword of zoë");
    root(&node).set_password(user, password);
    node.restart();
    for mechanism in PASSWORD_MECHANISMS {
        assert!(is_served(&mut logged_in(&node, mechanism, user, password)), "{mechanism}");
    }
    assert!(!node.log().contains(password) && !node.log().contains("sesame"));
}

#[test]
fn an_unknown_user_gets_the_answer_of_a_wrong_password() {
    let node = start(&[]);
    root(&node).set_password("alice", "right");
    for mechanism in PASSWORD_MECHANISMS {
        let [wrong, unknown, listed] = ["alice", "nobody", "root"].map(|user| {
            let mut client = node.client();
            let answer = client.try_log_in(mechanism, user, "wrong");
            assert!(client.is_closed());
            answer
        });
        assert_eq!(wrong.error_code, FAILED);
        assert_eq!([&unknown, &listed], [&wrong, &wrong]);
    }
}

#[test]
fn after_the_first_handshake_version_messages_are_bare_frames() {
    let node = start(&[]);
    root(&node).set_password("alice", "right");
    let converse = |mechanism, password| {
        let (mut client, mut login) = (node.client(), login(mechanism, "alice", password));
        assert_eq!(client.call(0, &handshake(mechanism)).error_code, 0);
        let mut next = Some(login.first());
        while let Some(message) = next {
            client.send_frame(&message).ok()?;
            next = login.answer(&client.receive_frame().ok()?).unwrap();
        }
        Some(client)
    };
    for mechanism in PASSWORD_MECHANISMS {
        assert!(is_served(&mut converse(mechanism, "right").unwrap()));
        assert!(converse(mechanism, "wrong").is_none());
    }
}

#[test]
fn a_mechanism_that_is_off_is_refused_with_those_that_are_on() {
    let node = start(&[("listener.name.plaintext.sasl.enabled.mechanisms", "SCRAM-SHA-512")]);
    for mechanism in ["PLAIN", "GSSAPI", ""] {
        let mut client = node.client();
        let answer = client.call(1, &handshake(mechanism));
        assert_eq!(answer.error_code, ResponseError::UnsupportedSaslMechanism.code());
        assert_eq!(answer.mechanisms, [StrBytes::from_static_str("SCRAM-SHA-512")]);
        assert!(client.is_closed());
    }
}

#[test]
fn one_credential_goes_without_the_other() {
    let node = start(&[]);
    let mut root = root(&node);
    root.set_password("alice", "right");
    let [mut short, mut long] =
        ["SCRAM-SHA-256", "SCRAM-SHA-512"].map(|it| logged_in(&node, it, "alice", "right"));
    assert_eq!(root.call(0, &remove_credential("alice", 1)).results[0].error_code, 0);
    assert!(!is_served(&mut short) && is_served(&mut long));
    assert_eq!(node.client().try_log_in("SCRAM-SHA-256", "alice", "right").error_code, FAILED);
    logged_in(&node, "PLAIN", "alice", "right");
}
