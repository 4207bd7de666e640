//! Each way of logging in, with good and bad credentials. One process of each library tries them all.

use std::fs;
use std::process::Command;

use millrace_harness::{Authority, Issuer, Node, Port, Program, java_app, wait_for};
use serde_json::{Value, json};

use super::program::{franz_go, java_command, librdkafka};

const BINARY: &str = env!("CARGO_BIN_EXE_millrace");
const JAAS: &str = "org.apache.kafka.common.security.plain.PlainLoginModule required";
const MECHANISMS: [&str; 4] = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"];

/// Each listener's name and protocol. `MUTUAL` wants a certificate, and `BRIEF` has short sessions.
const LISTENERS: [(&str, &str); 6] = [
    ("PLAINTEXT", "PLAINTEXT"),
    ("SSL", "SSL"),
    ("MUTUAL", "SSL"),
    ("SASL_PLAINTEXT", "SASL_PLAINTEXT"),
    ("SASL_SSL", "SASL_SSL"),
    ("BRIEF", "SASL_SSL"),
];

struct Stage {
    node: Node,
    ports: [Port; LISTENERS.len()],
    authority: Authority,
    issuer: Issuer,
}

impl Stage {
    fn new() -> Self {
        let ports = LISTENERS.map(|_| Port::reserve());
        let (authority, issuer) = (Authority::new(), Issuer::default());
        let bound = LISTENERS.iter().zip(&ports);
        let bound: Vec<_> =
            bound.map(|((name, _), at)| format!("{name}://{}", at.address())).collect();
        let protocols = LISTENERS.map(|(name, protocol)| format!("{name}:{protocol}"));
        let mut settings = issuer.node_settings();
        settings.extend([
            ("listeners", bound.join(",")),
            ("listener.security.protocol.map", protocols.join(",")),
            ("listener.name.mutual.ssl.client.auth", "required".into()),
            ("listener.name.brief.connections.max.reauth.ms", "1000".into()),
            (
                "listener.name.sasl_ssl.plain.sasl.jaas.config",
                format!("{JAAS} user_root=\"sesame\";"),
            ),
            ("connection.failed.authentication.delay.ms", "0".into()),
        ]);
        let tls = authority.node_settings();
        let tls = tls.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        let settings = settings.iter().map(|(key, value)| (*key, value.as_str()));
        let mut node = Node::start(BINARY, &settings.chain(tls).collect::<Vec<_>>());
        // Only then does the log show that a client has logged in again.
        node.add_argument("--log-level=debug");
        node.restart();
        let mut client = millrace_harness::Client::connect(&ports[0].address().to_string());
        client.create_topic("logins", 1, &[]);
        client.set_password("alice", "right");
        Self { node, ports, authority, issuer }
    }

    /// What a program needs to reach `listener`, with `more`.
    fn at(&self, listener: &str, more: Value) -> Value {
        let index = LISTENERS.iter().position(|(name, _)| *name == listener).expect("a listener");
        let mut login = json!({
            "bootstrap": self.ports[index].address().to_string(),
            "protocol": LISTENERS[index].1,
            "authority": self.authority.ca_file(),
        });
        for (key, value) in more.as_object().expect("an object") {
            login[key] = value.clone();
        }
        login
    }

    fn credentials(&self, mechanism: &str, are_right: bool) -> Value {
        let password = match (mechanism, are_right) {
            ("OAUTHBEARER", true) => self.issuer.token("alice", 3600),
            ("OAUTHBEARER", false) => Issuer::default().token("alice", 3600),
            (_, true) => "right".to_owned(),
            (_, false) => "wrong".to_owned(),
        };
        json!({ "mechanism": mechanism, "user": "alice", "password": password })
    }
}

/// Has a record written and read back. Returns the library's words if that failed.
fn attempt(program: &Program, login: &Value) -> Option<String> {
    program.write_line(login.to_string());
    let line = program.read_line().expect("an answer");
    let answer: Value = serde_json::from_str(&line).expect("JSON");
    answer["answer"].as_str().map(str::to_lowercase)
}

fn logs_in_by_every_means(mut command: Command) {
    let stage = Stage::new();
    command.args(["log_in", &json!({ "topic": "logins" }).to_string()]);
    let mut program = Program::start(command);
    let enters = |login: &Value| assert_eq!(attempt(&program, login), None, "{login}");
    let is_refused = |login: &Value, words: &[&str]| {
        let said = attempt(&program, login).unwrap_or_else(|| panic!("{login} got in"));
        assert!(words.iter().any(|word| said.contains(word)), "{login}: {said}");
    };

    let stranger = Authority::new();
    let showing = |authority: &Authority| json!({ "identity": authority.issue("alice").pem_file });
    enters(&stage.at("SSL", json!({})));
    enters(&stage.at("MUTUAL", showing(&stage.authority)));
    is_refused(&stage.at("SSL", json!({ "authority": stranger.ca_file() })), &["ssl", "tls"]);
    for identity in [json!({}), showing(&stranger)] {
        // In TLS 1.3 the client is through first, and may see only that the connection ends.
        let words = ["ssl", "tls", "disconnect", "connection", "pipe"];
        is_refused(&stage.at("MUTUAL", identity), &words);
    }

    enters(
        &stage
            .at("SASL_SSL", json!({ "mechanism": "PLAIN", "user": "root", "password": "sesame" })),
    );
    for mechanism in MECHANISMS {
        for listener in ["SASL_PLAINTEXT", "SASL_SSL"] {
            enters(&stage.at(listener, stage.credentials(mechanism, true)));
        }
        let words = ["password is wrong", "no known key", "invalid_token", "oauth response"];
        is_refused(&stage.at("SASL_SSL", stage.credentials(mechanism, false)), &words);

        let login = stage.at("BRIEF", stage.credentials(mechanism, true));
        let renewal = format!("has logged in again by {mechanism}");
        wait_for(|| {
            enters(&login);
            stage.node.log().contains(&renewal)
        });
        enters(&login);
    }
    program.finish();
}

#[test]
fn java_logs_in_by_every_means() {
    logs_in_by_every_means(java_command("Logins"));
}

#[test]
fn librdkafka_logs_in_by_every_means() {
    logs_in_by_every_means((librdkafka().command)());
}

#[test]
fn franz_go_logs_in_by_every_means() {
    logs_in_by_every_means((franz_go().command)());
}

#[test]
fn kafka_configs_makes_the_first_stored_user_and_removes_it() {
    let stage = Stage::new();
    let properties = stage.authority.path("admin.properties");
    let mut lines = format!(
        "security.protocol=SASL_SSL\nsasl.mechanism=PLAIN\n\
         sasl.jaas.config={JAAS} username=\"root\" password=\"sesame\";\n"
    );
    lines.extend(
        stage.authority.settings(None).iter().map(|(key, value)| format!("{key}={value}\n")),
    );
    fs::write(&properties, lines).expect("a writable directory");
    let address = |listener| stage.at(listener, json!({}))["bootstrap"].as_str().map(str::to_owned);
    let [secure, open] = ["SASL_SSL", "SASL_PLAINTEXT"].map(|it| address(it).expect("an address"));

    let mut tools = Program::start(java_app("tools", "Tools"));
    let configs = |arguments: &str| {
        tools.write_line(format!(
            "org.apache.kafka.tools.ConfigCommand --bootstrap-server {secure} \
             --command-config {properties} --entity-type users --entity-name bob {arguments}"
        ));
        let mut printed = String::new();
        while !printed.contains("\nexit ") {
            printed = format!("{printed}\n{}", tools.read_line().expect("a JVM that still runs"));
        }
        assert!(printed.ends_with("exit 0"), "{arguments}: {printed}");
        printed
    };
    configs("--alter --add-config SCRAM-SHA-512=[iterations=8192,password=builder]");
    assert!(configs("--describe").contains("SCRAM-SHA-512=iterations=8192"));
    let sessions = ["SCRAM-SHA-512", "PLAIN"].map(|mechanism| {
        let mut bob = millrace_harness::Client::connect(&open);
        bob.log_in(mechanism, "bob", "builder");
        bob
    });
    configs("--alter --delete-config SCRAM-SHA-512");
    assert!(sessions.into_iter().all(|mut bob| bob.is_closed()));
    assert!(!configs("--describe").contains("iterations"));
    tools.finish();
}
