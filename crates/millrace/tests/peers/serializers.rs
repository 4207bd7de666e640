//! The schema registry with the stock clients of confluent-kafka and franz-go.

use std::path::Path;
use std::process::Command;

use millrace_harness::{Node, installed};

const BINARY: &str = env!("CARGO_BIN_EXE_millrace");
const TOKEN: &str = "the-token-of-the-administrator";

fn succeed(command: &mut Command) -> String {
    let output = command.env("no_proxy", "*").output().expect("a run");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// Runs `client` with the bootstrap address, the registry's URL and `secret`. Then `consume` must decode each topic.
fn drive(mut client: Command, secret: &str, topics: &[&str]) {
    let node = Node::start(BINARY, &[("http.admin.token", TOKEN)]);
    for topic in topics {
        node.client().create_topic(topic, 1, &[]);
    }
    succeed(client.args([node.bootstrap(), format!("{}/registry", node.http_url())]).arg(secret));
    for &topic in topics {
        let mut consume = Command::new(BINARY);
        consume.args(["consume", topic, "--count", "1", "--url", &node.http_url()]);
        let printed = succeed(consume.env("MILLRACE_TOKEN", TOKEN));
        assert_eq!(printed, "{\"id\":7,\"item\":{\"name\":\"tea\"}}\n", "{topic}");
    }
}

#[test]
fn the_serializers_of_confluent_kafka_send_and_read_each_format_with_references() {
    let mut python = Command::new(installed("serializers").join("bin/python"));
    python.arg(
        Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("../../tests/clients/serializers/serializers.py"),
    );
    drive(python, &format!("anybody:{TOKEN}"), &["avro", "json", "protobuf"]);
}

#[test]
fn franz_go_registers_checks_deletes_and_imports() {
    let mut go = Command::new(installed("go").join("clients"));
    go.arg("registry");
    drive(go, TOKEN, &["go"]);
}
