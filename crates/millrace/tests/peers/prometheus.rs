//! The scrape, the alert rules and the dashboard, as Prometheus's own tool sees them.

use std::collections::BTreeSet;
use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::{Command, Output};

use millrace_harness::{Node, wait_for_some};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

const BINARY: &str = env!("CARGO_BIN_EXE_millrace");
const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
/// A name that would break out of its label if it were not escaped.
const GROUP: &str = "a\"} 1\n\\b";

fn read(path: &str) -> String {
    fs::read_to_string(format!("{ROOT}/{path}")).unwrap()
}

fn file_with(text: &str) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    file
}

fn promtool(command: &mut Command) -> Output {
    command.output().expect("promtool, from `scripts/install-peers prometheus`")
}

fn check_rules(rules: &str) {
    let file = file_with(rules);
    let output = promtool(Command::new("promtool").args(["check", "rules"]).arg(file.path()));
    assert!(output.status.success(), "{output:?}");
}

fn http(node: &Node, request: &str, body: &str) -> String {
    let mut stream = TcpStream::connect(node.http_url().replace("http://", "")).unwrap();
    let head = format!("Host: localhost\r\nConnection: close\r\nContent-Length: {}", body.len());
    write!(stream, "{request} HTTP/1.1\r\n{head}\r\n\r\n{body}").unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).unwrap();
    assert!(answer.starts_with("HTTP/1.1 200"), "{answer}");
    answer.split_once("\r\n\r\n").unwrap().1.to_owned()
}

/// Of a node that leads the quorum, and has a topic and a group.
fn scrape() -> String {
    let node = Node::start(BINARY, &[("offsets.topic.num.partitions", "1")]);
    let topic = node.client().create_topic("t", 1, &[]);
    node.client().produce(&topic, 0, &["a", "b"]);
    let group: String = GROUP.bytes().map(|byte| format!("%{byte:02x}")).collect();
    http(&node, &format!("PUT /api/v1/groups/{group}"), "{}");
    http(&node, &format!("POST /api/v1/groups/{group}/reset"), r#"{"topic":"t","to":"earliest"}"#);
    wait_for_some(|| Some(http(&node, "GET /metrics", "")).filter(|it| it.contains("_lag{")))
}

fn metrics_in(text: &str) -> BTreeSet<&str> {
    let words = text.split(|it: char| !it.is_ascii_alphanumeric() && it != '_');
    let is_metric = |word: &&str| word.starts_with("kafka_") || word.starts_with("millrace_");
    words.filter(is_metric).filter(|word| !word.ends_with('_')).collect()
}

#[test]
fn promtool_accepts_the_alert_rules_and_the_dashboards_queries() {
    check_rules(&read("monitoring/alerts.yml"));
    let dashboard: Value = serde_json::from_str(&read("monitoring/dashboard.json")).unwrap();
    let rules = dashboard["panels"].as_array().unwrap().iter().map(|panel| {
        let query = panel["targets"][0]["expr"].as_str().unwrap().replace("$__rate_interval", "1m");
        json!({"record": format!("panel_{}", panel["id"]), "expr": query})
    });
    check_rules(
        &json!({"groups": [{"name": "panels", "rules": Vec::from_iter(rules)}]}).to_string(),
    );
}

#[test]
fn promtool_accepts_a_scrape_and_it_has_every_metric_that_is_named_anywhere() {
    let scrape = scrape();
    let input = file_with(&scrape);
    let mut command = Command::new("promtool");
    let output = promtool(command.args(["check", "metrics"]).stdin(input.reopen().unwrap()));
    // Its only complaints are about two of kafka-exporter's names.
    let remarks = String::from_utf8_lossy(&output.stderr);
    let about = Vec::from_iter(remarks.lines().filter_map(|line| line.split(' ').next()));
    assert_eq!(
        about,
        ["kafka_consumergroup_current_offset_sum", "kafka_consumergroup_lag_sum"],
        "{remarks}"
    );
    assert!(
        scrape.contains(r#"kafka_consumergroup_lag_sum{consumergroup="a\"} 1\n\\b",topic="t"} 2"#)
    );

    let served = metrics_in(&scrape);
    for path in ["monitoring/alerts.yml", "monitoring/dashboard.json"] {
        let text = read(path);
        assert_eq!(metrics_in(&text).difference(&served).next(), None, "{path}");
    }
    assert_eq!(metrics_in(&read("docs/monitoring.md")), served);
}
