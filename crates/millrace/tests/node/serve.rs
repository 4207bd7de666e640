//! `millrace serve`: settings in, a ready line out, and a clean stop.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, pipe};
use std::net::TcpStream;
use std::process::Command;

use millrace_harness::{Node, Process};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use tempfile::TempDir;

use crate::http_client::Http;

const BINARY: &str = env!("CARGO_BIN_EXE_millrace");
const KRAFT: &str = "\u{feff}process.roles=broker,controller\r
node.id=3 \r
controller.quorum.voters=3@localhost:0\r
listeners=PLAINTEXT://127.0.0.1:0,CONTROLLER://localhost:0\r
controller.listener.names=CONTROLLER\r
http.listener=127.0.0.1:0\r
num.io.threads=8\r
num.partitions=2\r
log.retention.hours=2\r
log.segment.byte=1\r
";

/// `millrace serve` on [`KRAFT`], in `dir`.
fn serve(dir: &TempDir) -> Command {
    fs::write(dir.path().join("server.properties"), KRAFT).expect("a file");
    let mut command = Command::new(BINARY);
    command.current_dir(dir).args(["serve", "server.properties"]).env_remove("MILLRACE_LOG");
    command
}

#[test]
fn a_kraft_file_starts_a_node_that_stops_cleanly_on_either_signal() {
    let dir = TempDir::new().unwrap();
    for (topic, signal) in [("a", Signal::TERM), ("b", Signal::INT)] {
        let (output, output_end) = pipe().unwrap();
        let mut process = Process::spawn(
            serve(&dir)
                .args(["--env-prefix", "TEST_", "--override", "num.partitions=4"])
                .envs([("TEST_NUM_PARTITIONS", "3"), ("TEST_LOG_RETENTION_HOURS", "1")])
                .stdout(output_end)
                .stderr(File::create(dir.path().join("log")).unwrap()),
        );
        let mut lines = BufReader::new(output).lines();
        let ready = lines.next().unwrap().unwrap();
        let addresses = ready.strip_prefix("Millrace is ready: Kafka on ").unwrap();
        let (kafka, http) = addresses.split_once(", HTTP on http://").unwrap();
        TcpStream::connect(kafka).unwrap();
        let created =
            Http { address: http.to_owned() }.post("/topics", json!({"name": topic})).expect(201);
        assert_eq!(created["partitions"][3]["leader"], 3);
        assert_eq!(created["config"]["retention.ms"], "3600000");

        kill_process(Pid::from_raw(process.pid() as i32).unwrap(), signal).unwrap();
        assert!(process.wait().success());
        assert!(lines.next().unwrap().unwrap().starts_with("Other nodes join at localhost:"));
        assert!(lines.next().is_none());
        let log = fs::read_to_string(dir.path().join("log")).unwrap();
        assert_eq!(log.matches("num.io.threads").count(), 1, "{log}");
        assert!(log.contains("did you mean log.segment.bytes?"), "{log}");
    }
    assert!(dir.path().join("millrace-data").is_dir());
}

#[test]
fn what_cannot_be_served_stops_the_start_by_name_and_leaves_no_data() {
    let dir = TempDir::new().unwrap();
    for (arguments, words) in [
        ("--override num.partitions=none", "num.partitions"),
        ("--override listeners=SASL_SSL://127.0.0.1:0", "SASL_SSL"),
        ("--override authorizer.class.name=x", "authorizer.class.name"),
        ("--join nowhere", "cluster.join"),
        ("--fleet --override fleet.private.host=0.0.0.0", "fleet.private.host"),
    ] {
        let output = serve(&dir).args(arguments.split(' ')).output().unwrap();
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && error.contains(words), "{arguments}: {error}");
    }
    assert!(!dir.path().join("millrace-data").exists());
}

#[test]
fn a_port_or_a_directory_in_use_stops_the_start_by_name() {
    let (node, dir) = (Node::start(BINARY, &[]), TempDir::new().unwrap());
    let data = node.data_dir().display().to_string();
    for (key, taken) in [
        ("http.listener=", Http::of(&node).address),
        ("listeners=PLAINTEXT://", node.bootstrap()),
        ("log.dirs=", data),
    ] {
        let output = serve(&dir).args(["--override", &format!("{key}{taken}")]).output().unwrap();
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && error.contains(&taken), "{key}: {error}");
    }
}
