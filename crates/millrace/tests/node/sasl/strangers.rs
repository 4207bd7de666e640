//! What a connection can do before it has logged in.

use std::time::{Duration, Instant};

use kafka_protocol::messages::ApiVersionsRequest;
use millrace_harness::login::{authenticate, handshake};
use millrace_harness::requests::produce;
use millrace_harness::{Client, batch_of};

use super::{FAILED, root, start};

#[test]
fn a_write_is_refused_at_every_stage_of_a_login() {
    let node = start(&[]);
    let mut admin = root(&node);
    let topic = admin.create_topic("orders", 1, &[]);
    let stages: [fn(&mut Client); 5] = [
        |_| {},
        |client| assert_eq!(client.call(0, &ApiVersionsRequest::default()).error_code, 0),
        |client| assert_eq!(client.call(1, &handshake("PLAIN")).error_code, 0),
        |client| assert_eq!(client.call(0, &handshake("PLAIN")).error_code, 0),
        |client| {
            client.call(1, &handshake("SCRAM-SHA-256"));
            assert_eq!(client.call(2, &authenticate("n,,n=root,r=nonce")).error_code, 0);
        },
    ];
    for stage in stages {
        let mut stranger = node.client();
        stage(&mut stranger);
        stranger.send(9, &produce(&topic, 0, batch_of(&["unasked"])));
        assert!(stranger.is_closed());
    }
    assert_eq!(admin.end_offset(&topic, 0), 0);
}

#[test]
fn frames_are_small_until_the_login_is_over() {
    let node = start(&[]);
    let mut stranger = node.client();
    stranger.send_bytes(&65_537_i32.to_be_bytes()).unwrap();
    assert!(stranger.is_closed());

    let mut admin = root(&node);
    let topic = admin.create_topic("orders", 1, &[]);
    assert_eq!(admin.produce(&topic, 0, &[vec![7_u8; 500_000]]), 0);
}

#[test]
fn a_login_has_a_deadline() {
    let node = start(&[("sasl.authentication.timeout.ms", "100")]);
    assert!(node.client().is_closed());
}

#[test]
fn a_stranger_may_ask_for_versions_only_a_few_times() {
    let node = start(&[]);
    let mut stranger = node.client();
    assert!((0..10).any(|_| stranger.try_call(0, &ApiVersionsRequest::default()).is_err()));
}

#[test]
fn guesses_are_answered_one_at_a_time_however_many_connections_make_them() {
    let node = start(&[("connection.failed.authentication.delay.ms", "200")]);
    let began = Instant::now();
    std::thread::scope(|scope| {
        for _ in 0..4 {
            let mut guesser = node.client();
            scope.spawn(move || {
                assert_eq!(guesser.try_log_in("PLAIN", "root", "guess").error_code, FAILED);
            });
        }
    });
    assert!(began.elapsed() >= Duration::from_millis(800));
    root(&node);
}
