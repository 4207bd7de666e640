//! `millrace cluster dev`.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use millrace_harness::{PATIENT, Process, wait_for, wait_for_some};
use serde_json::json;

use crate::http_client::Http;

fn command(dir: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_millrace"));
    command.args(["cluster", "dev", "--kafka-port=0", "--http-port=0", "--peer-port=0"]);
    command.args(PATIENT.iter().map(|(key, value)| format!("--override={key}={value}")));
    command.arg("--dir").arg(dir).args(arguments);
    command
}

fn start(dir: &Path, arguments: &[&str]) -> (Process, Vec<Http>) {
    let path = dir.join("output");
    let mut process =
        Process::spawn(command(dir, arguments).stdout(File::create(&path).expect("a file")));
    let output = wait_for_some(|| {
        assert_eq!(process.exit_status(), None);
        fs::read_to_string(&path).ok().filter(|output| output.contains("The cluster is ready"))
    });
    let addresses = output.lines().filter_map(|line| line.split_once("HTTP on http://"));
    (process, addresses.map(|(_, address)| Http { address: address.to_owned() }).collect())
}

fn refusal(dir: &Path, arguments: &[&str]) -> String {
    let output = command(dir, arguments).output().expect("a run");
    assert!(!output.status.success());
    String::from_utf8_lossy(&output.stderr).into_owned()
}

#[test]
fn a_local_cluster_keeps_its_data_and_its_nodes_end_with_it() {
    let dir = tempfile::tempdir().unwrap();
    let (mut process, nodes) = start(dir.path(), &["--nodes", "3"]);
    wait_for(|| {
        nodes[0].post("/topics", json!({"name": "t", "replication_factor": 3})).status == 201
    });
    wait_for(|| {
        nodes[1].post("/topics/t/messages", json!({"messages": [{"value": "kept"}]})).status == 200
    });
    assert!(process.terminate().success());
    assert!(refusal(dir.path(), &["--nodes", "2"]).contains("a cluster of 3 nodes"));

    let (process, nodes) = start(dir.path(), &[]);
    assert_eq!(nodes.len(), 3);
    wait_for(|| nodes[2].get("/topics/t/messages").json["messages"][0]["value"] == "kept");
    drop(process);
    for id in 1..=3 {
        let log = || fs::read_to_string(dir.path().join(format!("node-{id}.log"))).unwrap();
        wait_for(|| log().matches("Stopped").count() == 2);
    }
}

#[test]
fn a_node_that_cannot_start_ends_the_command_with_its_reason() {
    let dir = tempfile::tempdir().unwrap();
    assert!(refusal(dir.path(), &["--override", "num.partitions=none"]).contains("num.partitions"));
    assert!(refusal(dir.path(), &["--override", "node.id=7"]).contains("cannot be overridden"));
}

#[test]
fn a_later_run_may_add_nodes() {
    let dir = tempfile::tempdir().unwrap();
    let (mut process, nodes) = start(dir.path(), &["--nodes", "1"]);
    nodes[0].post("/topics", json!({"name": "t"})).expect(201);
    assert!(process.terminate().success());
    let (mut process, nodes) = start(dir.path(), &["--nodes", "3"]);
    wait_for(|| nodes[2].get("/cluster").json["voters"] == json!([1, 2, 3]));
    nodes[2].get("/topics/t").expect(200);
    assert!(process.terminate().success());
}
