//! OAUTHBEARER, and the reading of an issuer's keys.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::thread;

use millrace_harness::login::{authenticate, handshake, login};
use millrace_harness::{Issuer, Node, wait_for};

use super::{FAILED, is_served, logged_in, start};

const BEARER: &str = "OAUTHBEARER";
const URL: &str = "sasl.oauthbearer.jwks.endpoint.url";
const HOUR: i64 = 3600;

fn start_trusting(issuer: &Issuer, settings: &[(&str, &str)]) -> Node {
    let trust = issuer.node_settings();
    let trust: Vec<_> = trust.iter().map(|(key, value)| (*key, value.as_str())).collect();
    start(&[trust.as_slice(), settings].concat())
}

fn code(node: &Node, token: &str) -> i16 {
    node.client().try_log_in(BEARER, "", token).error_code
}

/// Serves the document, or an error while there is none.
fn serve(document: Arc<Mutex<Option<String>>>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/jwks", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            let document = document.lock().unwrap().clone();
            let (status, body) = document.map_or((503, String::new()), |body| (200, body));
            _ = write!(stream, "HTTP/1.1 {status} -\r\nconnection: close\r\n\r\n{body}");
        }
    });
    url
}

#[test]
fn a_new_key_works_at_once_and_its_predecessor_no_longer() {
    let mut issuer = Issuer::default();
    let node = start_trusting(&issuer, &[]);
    let old = issuer.token("alice", HOUR);
    assert!(is_served(&mut logged_in(&node, BEARER, "", &old)));
    issuer.rotate();
    assert_eq!(code(&node, &issuer.token("alice", HOUR)), 0);
    assert_eq!(code(&node, &old), FAILED);
    assert_eq!(code(&node, &issuer.token("alice", -HOUR)), FAILED);
    assert!(!node.log().contains(&old));
}

#[test]
fn a_withdrawn_key_is_noticed_unasked() {
    let mut issuer = Issuer::default();
    let node = start_trusting(&issuer, &[("sasl.oauthbearer.jwks.endpoint.refresh.ms", "50")]);
    let token = issuer.token("alice", HOUR);
    assert_eq!(code(&node, &token), 0);
    issuer.rotate();
    wait_for(|| code(&node, &token) == FAILED);
}

#[test]
fn while_the_issuer_is_down_known_keys_hold_and_others_get_no_verdict() {
    let (mut issuer, document) = (Issuer::default(), Arc::new(Mutex::new(None)));
    let retry = ("sasl.oauthbearer.jwks.endpoint.retry.backoff.max.ms", "100");
    let node = start_trusting(&issuer, &[(URL, &serve(Arc::clone(&document))), retry]);
    let gets_no_verdict = |token: &str| {
        let mut client = node.client();
        client.call(1, &handshake(BEARER));
        client.send(2, &authenticate(login(BEARER, "", token).first()));
        client.is_closed()
    };
    let token = issuer.token("alice", HOUR);
    assert!(gets_no_verdict(&token));
    assert!(node.log().contains("Cannot read the JWKS"));

    *document.lock().unwrap() = Some(issuer.jwks());
    assert_eq!(code(&node, &token), 0);

    *document.lock().unwrap() = None;
    issuer.rotate();
    assert!(gets_no_verdict(&issuer.token("alice", HOUR)));
    assert_eq!(code(&node, &token), 0);
}

#[test]
fn a_session_ends_with_its_token_unless_it_brings_another() {
    let issuer = Issuer::default();
    let node = start_trusting(&issuer, &[("sasl.oauthbearer.clock.skew.seconds", "0")]);
    let (mut renewed, mut lapsed) = (node.client(), node.client());
    for client in [&mut renewed, &mut lapsed] {
        // On a busy machine a token may expire on its way.
        wait_for(|| {
            *client = node.client();
            let answer = client.try_log_in(BEARER, "", &issuer.token("alice", 2));
            assert!(answer.session_lifetime_ms <= 2000);
            answer.error_code == 0
        });
    }
    assert!(renewed.log_in(BEARER, "", &issuer.token("alice", HOUR)) > 2000);
    wait_for(|| !is_served(&mut lapsed));
    assert!(is_served(&mut renewed));
}
