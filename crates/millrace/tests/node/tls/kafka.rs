//! TLS on a Kafka listener.

use std::io::{Read, Write};
use std::net::TcpStream;

use kafka_protocol::ResponseError::TopicAuthorizationFailed;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::{ApiVersionsRequest, CreateTopicsRequest};
use millrace_harness::{Authority, Client, PATIENCE, text, wait_for};
use millrace_settings::TlsSettings;
use millrace_tls::Connector;

use super::{Secured, assert_says, millrace};

const AUTHORIZER: (&str, &str) =
    ("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer");

fn create_topic(client: &mut Client, name: &str) -> i16 {
    let topic = CreatableTopic::default().with_name(text(name));
    let topics = vec![topic.with_num_partitions(1).with_replication_factor(1)];
    client.call(4, &CreateTopicsRequest::default().with_topics(topics)).topics[0].error_code
}

#[test]
fn messages_come_back_whole_from_memory_and_from_files_through_a_narrow_socket() {
    let mut secured = Secured::start(&[("socket.send.buffer.bytes", "65536")]);
    let mut client = secured.connect(None).unwrap();
    let topic = client.create_topic("orders", 1, &[]);
    let value = |len: usize| (0..len).map(|at| (at % 251) as u8).collect::<Vec<_>>();
    for len in [0, 1, 16_383, 16_384, 16_385, 131_072, 900_000, 5] {
        client.produce(&topic, 0, &[value(len)]);
    }
    let stored = secured.node.client().fetch_all(&topic, 0);
    assert!(stored.len() == 8 && client.fetch_all(&topic, 0) == stored);
    secured.node.restart();
    assert!(secured.connect(None).unwrap().fetch_all(&topic, 0) == stored);
}

#[test]
fn a_certificate_names_the_user_by_the_mapping_rules() {
    let rules = ("ssl.principal.mapping.rules", "RULE:^CN=app-(.*)$/$1/L,RULE:^CN=(bob)$/$1/");
    let asks = ("ssl.client.auth", "requested");
    let secured = Secured::start(&[AUTHORIZER, rules, asks, ("super.users", "User:alice")]);
    let connect = |name| secured.connect(Some(&secured.authority.issue(name)));
    assert_eq!(create_topic(&mut connect("app-Alice").unwrap(), "a"), 0);
    assert_eq!(create_topic(&mut connect("bob").unwrap(), "b"), TopicAuthorizationFailed.code());
    let mut anonymous = secured.connect(None).unwrap();
    assert_eq!(create_topic(&mut anonymous, "c"), TopicAuthorizationFailed.code());
    assert!(connect("alice").is_err(), "no rule maps it");
    wait_for(|| secured.node.log().contains("gives no name to the subject"));
}

#[test]
fn mutual_tls_refuses_a_missing_a_foreign_and_an_expired_certificate() {
    let secured = Secured::start(&[("ssl.client.auth", "required")]);
    let (authority, other) = (&secured.authority, Authority::new());
    for own in [None, Some(other.issue("alice")), Some(authority.issue_expired("alice"))] {
        assert!(secured.connect(own.as_ref()).is_err(), "{own:?}");
    }
    secured.connect(Some(&authority.issue("alice"))).unwrap();
}

#[test]
fn only_the_enabled_protocols_and_suites_are_used() {
    let suite = "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384";
    let secured = Secured::start(&[
        ("ssl.enabled.protocols", "TLSv1.2,TLSv1.1"),
        ("ssl.cipher.suites", suite),
    ]);
    let works = |key: &str, value: &str| {
        let mut properties = secured.authority.settings(None);
        properties.push((key.to_owned(), value.to_owned()));
        let tls = Connector::new(&TlsSettings::of_client(&properties).unwrap()).unwrap();
        let client = Client::try_connect_tls(&secured.address(), &tls);
        client.and_then(|mut it| it.try_call(0, &ApiVersionsRequest::default())).is_ok()
    };
    assert!(works("ssl.cipher.suites", suite));
    assert!(!works("ssl.cipher.suites", "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"));
    assert!(!works("ssl.enabled.protocols", "TLSv1.3"));
}

#[test]
fn a_handshake_that_stalls_or_never_ends_is_dropped() {
    let hang_up_after = |secured: &Secured, bytes: &[u8]| {
        let mut socket = TcpStream::connect(secured.address()).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        // The node may hang up before it has taken all.
        let _ = socket.write_all(bytes);
        let end = socket.read_to_end(&mut Vec::new()).map_err(|error| error.kind());
        assert!(matches!(end, Ok(_) | Err(std::io::ErrorKind::ConnectionReset)), "{end:?}");
    };
    hang_up_after(&Secured::start(&[("frame.stall.timeout.ms", "200")]), &[22, 3, 1]);

    let secured = Secured::start(&[]);
    // A greeting that declares 65,535 bytes, in records of 15,000.
    let record = [&[22, 3, 1, 0x3a, 0x98, 1, 0, 0xff, 0xff][..], &[0; 14_996]].concat();
    hang_up_after(&secured, &record.repeat(4));
    hang_up_after(&secured, &[0, 0, 0, 10, 0, 18, 0, 0, 0, 0, 0, 1, 0, 0]);
    wait_for(|| {
        let log = secured.node.log();
        log.contains("its TLS handshake is too large") && log.contains("it does not speak TLS")
    });
    secured.connect(None).unwrap();
}

#[test]
fn bench_logs_in_over_tls() {
    let entry = "org.apache.kafka.common.security.plain.PlainLoginModule required user_ann=\"pw\";";
    let secured = Secured::start(&[
        ("listener.security.protocol.map", "PLAINTEXT:PLAINTEXT,SSL:SASL_SSL"),
        ("sasl.enabled.mechanisms", "PLAIN"),
        ("listener.name.ssl.plain.sasl.jaas.config", entry),
    ]);
    let bench = |password: &str| {
        millrace(&format!(
            "bench -b {} --bytes 8MB --partitions 4 -X security.protocol=SASL_SSL -X sasl.mechanism=PLAIN \
             -X ssl.truststore.location={} -X sasl.username=ann -X sasl.password={password}",
            secured.address(),
            secured.authority.ca_file()
        ))
    };
    assert_says(bench("pw").unwrap(), "MB/s");
    assert_says(bench("wrong").unwrap_err(), "SaslAuthenticate");
}
