//! The client commands, against a node.

use std::io::{BufRead, BufReader, Read, Seek, Write, pipe};
use std::process::{Command, Output, Stdio};

use millrace_harness::{Node, Port, Process, wait_for};
use serde_json::{Value, json};

const BINARY: &str = env!("CARGO_BIN_EXE_millrace");

fn command(node: &Node, arguments: &str) -> Command {
    let mut command = Command::new(BINARY);
    command
        .args(arguments.split(' '))
        .env("MILLRACE_URL", node.http_url())
        .env_remove("MILLRACE_TOKEN");
    command
}

fn attempt(node: &Node, arguments: &str, input: &[u8]) -> Output {
    let mut file = tempfile::tempfile().expect("a file");
    file.write_all(input).and_then(|()| file.rewind()).expect("the input");
    command(node, arguments).stdin(file).output().expect("a run")
}

/// The standard output of a command that must succeed.
#[track_caller]
pub fn run(node: &Node, arguments: &str, input: &str) -> String {
    let output = attempt(node, arguments, input.as_bytes());
    assert!(output.status.success(), "{arguments}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).expect("text")
}

#[track_caller]
pub fn assert_fails(node: &Node, arguments: &str, input: &str, words: &str) {
    let output = attempt(node, arguments, input.as_bytes());
    let error = String::from_utf8_lossy(&output.stderr);
    assert!(
        !output.status.success() && output.stdout.is_empty() && error.contains(words),
        "{arguments}: {error}"
    );
}

fn start_with_topic(partitions: usize) -> Node {
    let node = Node::start(BINARY, &[]);
    run(&node, &format!("topic create t --partitions {partitions}"), "");
    node
}

#[test]
fn topics_are_managed_in_tables_and_in_json() {
    let node = start_with_topic(2);
    run(&node, "topic alter t -p 3 -c retention.ms=1000 -c cleanup.policy=compact,delete", "");
    run(&node, "topic alter t --reset retention.ms", "");
    let listed = "TOPIC  PARTITIONS  REPLICAS  SIZE  IN     OUT    TAGS\nt      3           1         0 B   0 B/s  0 B/s\n";
    assert_eq!(run(&node, "topic list", ""), listed);
    let described = run(&node, "topic describe t", "");
    assert!(
        described.contains("compact,delete") && !described.contains("retention.ms"),
        "{described}"
    );
    assert!(run(&node, "topic describe t --all", "").contains("604800000"));
    assert!(run(&node, "cluster describe", "").contains("alive"));

    let as_json = |arguments| serde_json::from_str::<Value>(&run(&node, arguments, "")).unwrap();
    assert_eq!(as_json("--json topic describe t")["overrides"], json!(["cleanup.policy"]));
    assert_eq!(as_json("topic delete t --json"), json!({"deleted": "t"}));
    assert_eq!(as_json("topic list --json"), json!({"topics": []}));
}

#[test]
fn a_group_resumes_where_it_stopped_and_can_be_reset() {
    let node = start_with_topic(1);
    run(&node, "produce t", "a\nb\nc\n");
    assert_eq!(run(&node, "consume t --group g --count 2", ""), "a\nb\n");
    assert_eq!(run(&node, "consume t --group new --from latest --until-end", ""), "");
    let listed = run(&node, "group list --topic t", "");
    assert!(listed.contains("g      consumer  Empty  0          1"), "{listed}");
    assert_eq!(run(&node, "consume t --group g --until-end", ""), "c\n");
    run(&node, "group reset g --topic t --to 1", "");
    assert_eq!(run(&node, "consume t --group g --until-end", ""), "b\nc\n");
    assert_fails(&node, "consume t --group g --from 1", "", "group reset");

    run(&node, "group alter new --order false", "");
    let new: Value = serde_json::from_str(&run(&node, "group describe new --json", "")).unwrap();
    assert_eq!((&new["order"], &new["start"]), (&json!(false), &json!("latest")));
    assert_fails(&node, "group create new", "", "exists");
    run(&node, "group delete new", "");
    assert_fails(&node, "group describe new", "", "no such group");
}

#[test]
fn a_consumer_that_is_told_to_stop_leaves_its_group() {
    let node = start_with_topic(1);
    run(&node, "group create g --timeout-seconds 3600", "");
    let mut consumer = Process::spawn(&mut command(&node, "consume t --group g --name reader"));
    wait_for(|| run(&node, "group describe g", "").contains("reader (127.0.0.1)"));
    assert!(consumer.terminate().success());
    assert!(run(&node, "group describe g", "").contains("0 consumers"));
}

#[test]
fn bytes_stay_bytes() {
    let node = start_with_topic(1);
    assert!(attempt(&node, "produce t", b"plain\n\n\xff\x00\r\nno newline").status.success());
    assert_eq!(
        attempt(&node, "consume t --count 4", b"").stdout,
        b"plain\n\n\xff\x00\r\nno newline\n"
    );
}

#[test]
fn more_lines_than_a_request_holds_arrive_once_and_in_order() {
    let node = start_with_topic(1);
    let lines: String = (0..120_000).map(|n| format!("{n}\n")).collect();
    run(&node, "produce t", &lines);
    assert!(run(&node, "consume t --until-end", "") == lines);
}

#[test]
fn a_wide_topic_is_read_whole() {
    let node = start_with_topic(600);
    run(&node, "produce t", &"x\n".repeat(600));
    assert_eq!(run(&node, "consume t --until-end", "").lines().count(), 600);
}

#[test]
fn options_set_and_show_keys_headers_partitions_and_the_start() {
    let node = start_with_topic(2);
    run(&node, "produce t -p 1 -K :: -H a=1 -H b=2=3", "k::v::w\n::empty key\n");
    run(&node, "produce t --partition 0 --key fixed --acks all", "zero\n");
    let shown = run(&node, "consume t -e -p 1 --offsets --headers -K =", "");
    assert_eq!(shown, "1:0\ta=1,b=2=3\tk=v::w\n1:1\ta=1,b=2=3\t=empty key\n");
    assert_eq!(run(&node, "consume t -e --key fixed", ""), "zero\n");
    assert_eq!(run(&node, "consume t -e --from 1", ""), "empty key\n");
    assert_eq!(run(&node, "consume t -e --from latest", ""), "");
    assert_eq!(run(&node, "consume t -e --from 2999-01-01T00:00:00Z", ""), "");
    assert_eq!(
        run(&node, "consume t -n 3 --from 2001-01-01T00:00:00+02:00", "").lines().count(),
        3
    );
    let message: Value =
        serde_json::from_str(&run(&node, "consume t -n 1 -p 0 --json", "")).unwrap();
    assert_eq!((&message["key"], &message["value"]), (&json!("fixed"), &json!("zero")));
}

#[test]
fn a_typed_line_reaches_a_tailing_consumer_on_a_new_partition_too() {
    let node = start_with_topic(1);
    let ((screen, consumer_out), (producer_in, mut keyboard)) = (pipe().unwrap(), pipe().unwrap());
    let mut consumer = Process::spawn(command(&node, "consume t --count 2").stdout(consumer_out));
    let mut producer =
        Process::spawn(command(&node, "produce t").stdin(producer_in).stderr(Stdio::null()));
    let mut lines = BufReader::new(screen).lines().map(Result::unwrap);

    keyboard.write_all(b"first\nunfinished").unwrap();
    assert_eq!(lines.next().unwrap(), "first");
    run(&node, "topic alter t --partitions 2", "");
    run(&node, "produce t --partition 1", "second\n");
    assert_eq!(lines.next().unwrap(), "second");
    drop(keyboard);
    assert!(consumer.wait().success() && producer.wait().success());
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let node = start_with_topic(1);
    run(&node, "produce t", "line\n");
    for arguments in ["consume t", "consume t --json", "topic list", "completions bash"] {
        let (mut errors, error_end) = pipe().unwrap();
        // Another test's child may hold the reading end for a moment, and let one write through.
        let mut process =
            Process::spawn(command(&node, arguments).stdout(pipe().unwrap().1).stderr(error_end));
        wait_for(|| {
            run(&node, "produce t", "more\n");
            process.exit_status().is_some()
        });
        let mut said = String::new();
        errors.read_to_string(&mut said).unwrap();
        assert_eq!((process.wait().code(), said.as_str()), (Some(0), ""), "{arguments}");
    }
}

#[test]
fn an_error_says_what_to_do_next() {
    let mut node = start_with_topic(1);
    assert_fails(&node, "consume absent", "", "millrace topic list");
    assert_fails(&node, "produce absent", "", "millrace topic create");
    assert_fails(&node, "consume t -p 5", "", "0 to 0");
    assert_fails(&node, "consume t --from yesterday", "", "earliest, latest");
    assert_fails(&node, "topic delete ..", "", "name");
    assert_fails(&node, "topic alter t", "", "--partitions");
    assert_fails(&node, "produce t -K :", "a:1\nb\nc:3\n", "line 2, with 1 message acknowledged");
    assert_eq!(run(&node, "consume t -e", ""), "1\n");
    let unused = Port::reserve();
    assert_fails(&node, &format!("topic list --url {}", unused.address()), "", "millrace serve");

    node.set("http.admin.token", "sesame");
    node.restart();
    assert_fails(&node, "topic list", "", "MILLRACE_TOKEN");
    assert!(
        command(&node, "topic list")
            .env("MILLRACE_TOKEN", "sesame")
            .output()
            .unwrap()
            .status
            .success()
    );
}

#[test]
fn a_topic_is_converted_split_and_merged() {
    let node = start_with_topic(1);
    assert_fails(&node, "topic split t 0", "", "millrace topic convert t");
    assert!(run(&node, "topic convert t", "").ends_with("--confirm converts it.\n"));
    assert!(run(&node, "topic convert t --confirm", "").contains("must write to inlet.t"));
    assert_eq!(run(&node, "topic split t 1 --at 4", ""), "Split partition 1 of t into 2 and 3.\n");
    assert_eq!(run(&node, "topic merge t 3 2", ""), "Merged partitions 3 and 2 of t into 4.\n");
    run(&node, "produce t", "routed\n");
    assert_eq!(run(&node, "consume t --count 1 --offsets", ""), "4:0\trouted\n");
    let described = run(&node, "topic describe t", "");
    assert!(described.contains("2          sealed  1        00000000  40000000\n"), "{described}");
    assert!(described.contains("write to inlet.t. Routing lag: 0 messages."), "{described}");
}

#[test]
fn deleting_a_quota_prints_json_on_request() {
    let node = Node::start(BINARY, &[]);
    run(&node, "quota set --user ann --producer-byte-rate 1MB", "");
    let printed = run(&node, "quota delete --user ann --json", "");
    assert_eq!(serde_json::from_str::<Value>(&printed).unwrap()["deleted"]["user"], "ann");
}
