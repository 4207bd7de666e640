//! Logins, and the SCRAM credentials that they use.

use kafka_protocol::messages::ApiKey::{
    AlterUserScramCredentials, DescribeUserScramCredentials, SaslAuthenticate, SaslHandshake,
};
use kafka_protocol::messages::describe_user_scram_credentials_request::UserName;
use kafka_protocol::messages::*;
use millrace_harness::login::{authenticate, handshake, remove_credential, set_credential};
use millrace_harness::text;

use crate::differential::probe::Probe;
use crate::differential::run::Case;

pub const CASES: &[Case] = &[
    Case::written("sasl handshakes", &[SaslHandshake], handshakes),
    Case::written("sasl plain", &[SaslAuthenticate], plain),
    Case::written("sasl scram", &[], scram),
    Case::written(
        "sasl credentials",
        &[AlterUserScramCredentials, DescribeUserScramCredentials],
        credentials,
    ),
];

/// On a new connection to the SASL listener.
fn shake_hands(p: &mut Probe, label: &str, mechanism: &str) {
    p.client = p.connect_to_log_in();
    p.ask_with(label, &handshake(mechanism), |_, response| response.mechanisms.sort());
}

/// In the middle of a login Kafka refuses by an empty answer before it closes the connection.
fn note_whether_served(p: &mut Probe, label: &str) {
    let request = MetadataRequest::default().with_topics(Some(Vec::new()));
    let is_served = p.client.try_call(12, &request).is_ok_and(|it| !it.brokers.is_empty());
    p.note(&format!("served {label}"), &is_served);
}

fn handshakes(p: &mut Probe) {
    p.ask("on a listener without SASL", &handshake("PLAIN"));
    for mechanism in ["PLAIN", "SCRAM-SHA-512", "plain", "GSSAPI", ""] {
        shake_hands(p, &format!("for {mechanism:?}"), mechanism);
        note_whether_served(p, &format!("after asking for {mechanism:?}"));
    }
    p.client = p.connect_to_log_in();
    note_whether_served(p, "without one");
    for password in ["sesame", "wrong"] {
        p.client = p.connect_to_log_in();
        p.client.call(0, &handshake("PLAIN"));
        p.client.send_frame(format!("\0root\0{password}").as_bytes()).unwrap();
        let answer = p.client.receive_frame().ok();
        p.note(&format!("a bare frame with {password}"), &answer.map(|frame| frame.len()));
        note_whether_served(p, &format!("after a bare frame with {password}"));
    }
}

fn plain(p: &mut Probe) {
    p.ask("on a listener without SASL", &authenticate("\0root\0sesame"));
    p.client = p.connect_to_log_in();
    p.ask("without a handshake", &authenticate("\0root\0sesame"));
    for message in [
        "\0root\0sesame",
        "root\0root\0sesame",
        "other\0root\0sesame",
        "\0root\0wrong",
        "\0nobody\0sesame",
        "\0root\0",
        "\0root\0sesame\0",
        "",
    ] {
        shake_hands(p, &format!("before {message:?}"), "PLAIN");
        p.ask(&format!("{message:?}"), &authenticate(message));
        note_whether_served(p, &format!("after {message:?}"));
    }
    for message in ["\0root\0sesame", "\0guest\0guest", "\0root\0wrong"] {
        p.client = p.connect_to_log_in();
        p.client.log_in("PLAIN", "root", "sesame");
        p.ask(&format!("{message:?} after the login"), &authenticate(message));
        p.call(&handshake("PLAIN"));
        p.ask(&format!("a renewal with {message:?}"), &authenticate(message));
        note_whether_served(p, &format!("after a renewal with {message:?}"));
    }
}

fn scram(p: &mut Probe) {
    let (user, nobody) = (p.name("a=b,c"), p.name("nobody"));
    for (code, mechanism) in [(1, "SCRAM-SHA-256"), (2, "SCRAM-SHA-512")] {
        p.client = p.connect();
        p.call(&set_credential(&user, code, "pässword"));
        let attempts = [(&user, "pässword"), (&user, "wrong"), (&nobody, "pässword")];
        for (number, (user, password)) in attempts.into_iter().enumerate() {
            p.client = p.connect_to_log_in();
            let last = p.client.try_log_in(mechanism, user, password);
            let label = format!("{mechanism} attempt {number}");
            p.note(&label, &[last.error_code.into(), last.session_lifetime_ms]);
            note_whether_served(p, &label);
        }
    }
}

fn describe(p: &mut Probe, label: &str, users: Option<&[&str]>) {
    let named = |user: &&str| UserName::default().with_name(text(user));
    let users = users.map(|users| users.iter().map(named).collect());
    let request = DescribeUserScramCredentialsRequest::default().with_users(users);
    p.ask_with(label, &request, |p, response| {
        response.results.retain(|result| p.owns(&result.user));
        response.results.sort_by_key(|result| result.user.clone());
        for result in &mut response.results {
            result.credential_infos.sort_by_key(|info| info.mechanism);
        }
    });
}

fn credentials(p: &mut Probe) {
    let (a, b) = (p.name("a"), p.name("b"));
    let with_iterations = |count| {
        let mut request = set_credential(&a, 2, "p");
        request.upsertions[0].iterations = count;
        request
    };
    let together = |mut first: AlterUserScramCredentialsRequest, second| {
        let AlterUserScramCredentialsRequest { deletions, upsertions, .. } = second;
        first.deletions.extend(deletions);
        first.upsertions.extend(upsertions);
        first
    };
    for (label, request) in [
        ("nothing", AlterUserScramCredentialsRequest::default()),
        ("remove from nobody", remove_credential(&a, 1)),
        ("set", set_credential(&a, 1, "p")),
        ("remove the other", remove_credential(&a, 2)),
        ("too few iterations", with_iterations(4095)),
        ("negative iterations", with_iterations(-1)),
        ("too many iterations", with_iterations(16_385)),
        ("the most iterations", with_iterations(16_384)),
        ("no name", set_credential("", 1, "p")),
        ("no mechanism", set_credential(&a, 0, "p")),
        ("remove an unknown mechanism", remove_credential(&a, 9)),
        ("set twice", together(set_credential(&b, 1, "p"), set_credential(&b, 1, "q"))),
        ("set both", together(set_credential(&b, 1, "p"), set_credential(&b, 2, "p"))),
        ("remove and set", together(remove_credential(&a, 1), set_credential(&a, 2, "p"))),
        ("one good, one bad", together(set_credential(&b, 2, "p"), with_iterations(1))),
        ("remove the last", remove_credential(&b, 2)),
    ] {
        p.ask_with(label, &request, |_, it| it.results.sort_by_key(|result| result.user.clone()));
        describe(p, &format!("after {label}"), Some(&[&a, &b]));
    }
    describe(p, "all", None);
    describe(p, "an empty list", Some(&[]));
    describe(p, "one twice", Some(&[&a, &b, &a]));
}
