//! Stores as Java's keytool and OpenSSL make them.

use std::fs;
use std::process::Command;

use kafka_protocol::messages::ApiVersionsRequest;
use millrace_harness::{Authority, Client, MORE_LISTENERS, Node, Port};
use millrace_settings::TlsSettings;
use millrace_tls::Connector;

/// What `X500Principal.getName` prints for the name that keytool is given below.
const SUBJECT: &str =
    "1.2.840.113549.1.9.1=#1603614062,CN=a\\=b,OU=x+UID=7,O=Acme\\, Inc.,ST=N,DC=example,C=DE";

fn run(program: &str, arguments: &[&str]) {
    let output = Command::new(program).args(arguments).output().expect(program);
    assert!(output.status.success(), "{output:?}");
}

fn start(settings: &[(&str, &str)]) -> (Node, Port) {
    let port = Port::reserve();
    let listener = format!("SSL://{}", port.address());
    let settings = [&[(MORE_LISTENERS, listener.as_str())][..], settings].concat();
    (Node::start(env!("CARGO_BIN_EXE_millrace"), &settings), port)
}

fn subject_shown(port: &Port, tls: &Connector) -> Option<String> {
    let mut client = Client::try_connect_tls(&port.address().to_string(), tls).expect("TLS");
    client.call(0, &ApiVersionsRequest::default());
    client.broker_subject()
}

#[test]
fn keytools_store_serves_both_ends_and_its_subject_reads_as_in_java() {
    let authority = Authority::new();
    let (store, password) = (authority.path("kafka.keystore.jks"), authority.path("password"));
    let name = "EMAILADDRESS=a@b, CN=a\\=b, OU=x+UID=7, O=\"Acme, Inc.\", ST=N, DC=example, C=DE";
    let options = "-genkeypair -keyalg RSA -keysize 2048 -storepass sesame -ext san=ip:127.0.0.1";
    let options = options.split(' ').chain(["-keystore", &store, "-dname", name]);
    run("keytool", &options.collect::<Vec<_>>());
    fs::write(&password, "sesame\r\n").expect("a writable directory");
    let stores = [
        ("ssl.keystore.location", store.as_str()),
        ("ssl.keystore.password.file", &password),
        ("ssl.truststore.location", &store),
        ("ssl.truststore.password", "sesame"),
        ("ssl.client.auth", "required"),
    ];
    let (_node, port) = start(&stores);
    let mut properties = stores.map(|(key, value)| (key.to_owned(), value.to_owned()));
    let connector =
        |properties: &[_]| Connector::new(&TlsSettings::of_client(properties).expect("keys"));
    assert_eq!(
        subject_shown(&port, &connector(&properties).expect("stores")).as_deref(),
        Some(SUBJECT)
    );

    properties[3].1 = "wrong".to_owned();
    let refusal = connector(&properties).expect_err("a wrong password").to_string();
    assert!(refusal.contains("its password is wrong"), "{refusal}");
}

#[test]
fn a_self_signed_authority_in_the_truststore_is_accepted_and_odd_names_read_as_in_java() {
    let authority = Authority::new();
    let (key, own) = (authority.path("key"), authority.path("own"));
    let name = r#"/ST= N /CN=a=b#c;ü"<>\\/serialNumber=12"#;
    let options = "req -x509 -newkey rsa:2048 -nodes -utf8 -addext subjectAltName=IP:127.0.0.1";
    let options = options.split(' ').chain(["-keyout", &key, "-out", &own, "-subj", name]);
    run("openssl", &options.collect::<Vec<_>>());
    let stores = [
        ("ssl.keystore.key.file", key.as_str()),
        ("ssl.keystore.certificate.chain.file", &own),
        ("ssl.truststore.location", &own),
        ("ssl.client.auth", "required"),
    ];
    let (_node, port) = start(&stores);
    let properties = stores.map(|(key, value)| (key.to_owned(), value.to_owned()));
    let tls = Connector::new(&TlsSettings::of_client(&properties).expect("keys")).expect("stores");
    let in_java = r#"2.5.4.5=#13023132,CN=a\=b\#c\;ü\"\<\>\\,ST=\ N\ "#;
    assert_eq!(subject_shown(&port, &tls).as_deref(), Some(in_java));
}

#[test]
fn openssls_encrypted_keys_and_archives_are_read() {
    let authority = Authority::new();
    let (own, file) = (authority.issue("node"), authority.path("converted"));
    for (command, key) in [
        ("pkcs8 -topk8 -v2 aes256", "ssl.keystore.key.file"),
        ("pkcs8 -topk8 -v2 des3", "ssl.keystore.key.file"),
        ("ec", "ssl.keystore.key.file"),
        ("pkcs12 -export", "ssl.keystore.location"),
    ] {
        let options = ["-in", &own.pem_file, "-out", &file, "-passout", "pass:sesame"];
        run("openssl", &command.split(' ').chain(options).collect::<Vec<_>>());
        let chain = ("ssl.keystore.certificate.chain.file", own.certificate_file.as_str());
        let (_node, port) = start(&[(key, &file), chain, ("ssl.key.password", "sesame")]);
        let shown = subject_shown(&port, &authority.connector(None));
        assert_eq!(shown.as_deref(), Some("CN=node"), "{command}");
    }
}
