//! `millrace bench` against a real node.

use std::ops::ControlFlow;
use std::process::{Command, Output, Stdio};
use std::time::Duration;

use kafka_protocol::messages::MetadataRequest;
use millrace_harness::{Node, Port, Process, wait_for};
use millrace_load::{Plan, Shape, TransactionLoad, Workload};
use serde_json::Value;

const BINARY: &str = env!("CARGO_BIN_EXE_millrace");

fn bench(bootstrap: &str, options: &str) -> Command {
    let mut command = Command::new(BINARY);
    command.args(["bench", "--bootstrap-server", bootstrap]).args(options.split(' '));
    command
}

fn topics(node: &Node) -> Vec<String> {
    let topics = node.client().call(1, &MetadataRequest::default().with_topics(None)).topics;
    let own = topics.into_iter().filter(|topic| !topic.is_internal);
    own.filter_map(|topic| Some(topic.name?.to_string())).collect()
}

fn complaint(output: &Output) -> String {
    assert!(!output.status.success() && output.stdout.is_empty(), "{output:?}");
    String::from_utf8_lossy(&output.stderr).into_owned()
}

#[test]
fn every_workload_gets_all_its_records_back_and_removes_only_its_own_topic() {
    let node = Node::start(BINARY, &[]);
    node.client().create_topic("orders", 1, &[]);
    for (options, records) in [
        ("small --connections 20 --bytes 20kB", 200),
        ("typical --bytes 6.4MB --compression lz4", 6400),
        ("typical --bytes 640kB --compression zstd --idempotent false", 640),
        ("typical --bytes 6.4MB --config partitioning=range", 6400),
        ("bulk --bytes 10.24MB --config durability=buffered", 10_240),
        ("wide --partitions 200 --bytes 1MB", 1000),
        ("latency --bytes 100kB --config message.timestamp.type=LogAppendTime", 100),
    ] {
        let mut command = bench(&node.bootstrap(), options);
        let output = command.args(["--json", "--seconds", "600"]).output().unwrap();
        assert!(output.status.success(), "{options}: {output:?}");
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(report["records"], records, "{options}");
    }
    assert_eq!(topics(&node), ["orders"]);
}

#[test]
fn a_refusal_fails_the_run_and_says_why() {
    let node = Node::start(BINARY, &[]);
    let said = |options| complaint(&bench(&node.bootstrap(), options).output().unwrap());
    assert!(said("bulk --config max.message.bytes=1000").contains("MessageTooLarge"));
    assert!(said("small --config retention.ms=soon").contains("retention.ms"));
    assert!(said("small --partitions 0").contains("partitions must be from 1"));
    assert_eq!(topics(&node), [""; 0]);
}

#[test]
fn a_cluster_that_is_down_is_named() {
    let port = Port::reserve();
    let address = port.address().to_string();
    let said = complaint(&bench(&address, "small").output().unwrap());
    assert!(said.contains(&format!("cannot reach {address}")), "{said}");
}

#[test]
fn an_interrupted_run_removes_its_topic() {
    let node = Node::start(BINARY, &[]);
    let mut command = bench(&node.bootstrap(), "latency --rate 50kB --seconds 3600");
    let mut run = Process::spawn(command.stdout(Stdio::null()));
    wait_for(|| !topics(&node).is_empty());
    assert!(run.terminate().success());
    assert_eq!(topics(&node), [""; 0]);
}

#[test]
fn each_round_of_transactions_reads_back_what_it_committed() {
    let node = Node::start(BINARY, &[("transaction.state.log.num.partitions", "2")]);
    let shape = Shape { connections: 3, batches_per_request: 2, ..Workload::Small.shape() };
    let mut load = TransactionLoad::prepare(&Plan::new(node.bootstrap(), shape)).unwrap();
    for _ in 0..3 {
        let report = load.round(Duration::ZERO, || ControlFlow::Continue(())).unwrap();
        assert_eq!((report.transactions, report.records), (3, 6));
    }
    load.finish().unwrap();
    assert_eq!(topics(&node), [""; 0]);
}
