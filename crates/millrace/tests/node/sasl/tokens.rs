//! OAUTHBEARER, and the reading of an issuer's keys.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use millrace_harness::login::{authenticate, handshake, login};
use millrace_harness::{Authority, Issuer, Node, wait_for};
use millrace_settings::TlsSettings;
use millrace_tls::{BlockingStream, Certificates};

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

fn gets_no_verdict(node: &Node, token: &str) -> bool {
    let mut client = node.client();
    client.call(1, &handshake(BEARER));
    client.send(2, &authenticate(login(BEARER, "", token).first()));
    client.is_closed()
}

/// Serves the document, or an error while there is none. With an authority it uses TLS.
fn serve(document: Arc<Mutex<Option<String>>>, authority: Option<&Authority>) -> String {
    let certificates = authority.map(|authority| {
        let settings = TlsSettings::of_client(&authority.node_settings()).unwrap();
        Certificates::for_server("issuer", &settings).unwrap()
    });
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let scheme = if authority.is_some() { "https" } else { "http" };
    let url = format!("{scheme}://{}/jwks", listener.local_addr().unwrap());
    let answer = move |socket: TcpStream| {
        let mut stream = match &certificates {
            Some(certificates) => BlockingStream::handshake(socket, certificates.answer()?)?,
            None => socket.into(),
        };
        BufReader::new(&mut stream).lines().map_while(Result::ok).find(String::is_empty);
        let document = document.lock().unwrap().clone();
        let (status, body) = document.map_or((503, String::new()), |body| (200, body));
        write!(stream, "HTTP/1.1 {status} -\r\ncontent-length: {}\r\n\r\n{body}", body.len())?;
        stream.flush()
    };
    thread::spawn(move || listener.incoming().flatten().for_each(|socket| _ = answer(socket)));
    url
}

#[test]
fn keys_come_over_https_only_from_a_server_that_is_trusted() {
    let (issuer, authority, other) = (Issuer::default(), Authority::new(), Authority::new());
    let url = serve(Arc::new(Mutex::new(Some(issuer.jwks()))), Some(&authority));
    let trusting = |authority: &Authority| {
        let file = authority.ca_file();
        start_trusting(&issuer, &[(URL, &url), ("sasl.oauthbearer.jwks.endpoint.ca.file", &file)])
    };
    let token = issuer.token("alice", HOUR);
    assert_eq!(code(&trusting(&authority), &token), 0);
    assert!(gets_no_verdict(&trusting(&other), &token));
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
    let node = start_trusting(&issuer, &[(URL, &serve(Arc::clone(&document), None)), retry]);
    let token = issuer.token("alice", HOUR);
    assert!(gets_no_verdict(&node, &token));
    assert!(node.log().contains("Cannot read the JWKS"));

    *document.lock().unwrap() = Some(issuer.jwks());
    assert_eq!(code(&node, &token), 0);

    *document.lock().unwrap() = None;
    issuer.rotate();
    assert!(gets_no_verdict(&node, &issuer.token("alice", HOUR)));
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
