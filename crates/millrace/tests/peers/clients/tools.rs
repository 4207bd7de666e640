//! Apache Kafka's own command-line tools, which also exercise the Java admin client.

use std::fs;

use millrace_harness::{wait_for, wait_for_some};
use millrace_wire::Codec;
use serde_json::json;
use tempfile::NamedTempFile;

use super::broker::any_broker;
use super::program::{Program, java, java_command};
use super::record::{Record, records};
use super::stage::{Stage, time_of};

const TOPICS: &str = "TopicCommand";
const CONFIGS: &str = "ConfigCommand";
const GROUPS: &str = "consumer.group.ConsumerGroupCommand";

#[test]
fn topics_creates_grows_describes_and_deletes() {
    let (broker, java) = (any_broker(), java());
    let stage = Stage::new(&broker, &java);
    run(&stage, TOPICS, "--create --topic NAME --partitions 2 --config retention.ms=86400000");
    wait_for_some(|| stage.client().find_topic(&stage.name));
    assert!(run(&stage, TOPICS, "--list").contains(&stage.name));

    run(&stage, TOPICS, "--alter --topic NAME --partitions 3");
    let described = wait_for_some(|| {
        Some(run(&stage, TOPICS, "--describe --topic NAME")).filter(|lines| lines.len() == 4)
    });
    assert_shows(&stage, &described[..1], "PartitionCount: 3 ReplicationFactor: 1");
    assert_shows(&stage, &described[..1], "retention.ms=86400000");
    assert_shows(&stage, &described, "Topic: NAME Partition: 2 Leader: 1 Replicas: 1 Isr: 1");

    run(&stage, TOPICS, "--delete --topic NAME");
    wait_for(|| stage.client().find_topic(&stage.name).is_none());
}

#[test]
fn configs_adds_deletes_and_describes() {
    let (broker, java) = (any_broker(), java());
    let stage = Stage::new(&broker, &java);
    stage.create_topic(1, &[("retention.ms", "86400000")]);
    let change = "--add-config cleanup.policy=[compact,delete] --delete-config retention.ms";
    run(&stage, CONFIGS, &format!("--alter --topic NAME {change}"));

    wait_for(|| {
        let lines = run(&stage, CONFIGS, "--describe --topic NAME");
        matches!(&lines[1..], [only] if only.starts_with("cleanup.policy=compact,delete "))
    });
    let all = run(&stage, CONFIGS, "--describe --all --topic NAME");
    assert_shows(&stage, &all, "retention.ms=604800000 sensitive=false");
    let node = run(&stage, CONFIGS, "--describe --all --broker 1");
    assert_shows(&stage, &node, "num.partitions=1 sensitive=false");
}

#[test]
fn consumer_groups_describes_resets_and_deletes() {
    let (broker, java) = (any_broker(), java());
    let stage = Stage::new(&broker, &java);
    stage.create_topic(2, &[]);
    let sent = records(Record::plain, 0..2, 0..10);
    stage.append(Codec::None, &sent);
    let mut member = stage.start("consume", json!({}));
    member.expect(&sent);
    stage.wait_for_commit(&sent);

    assert_shows(&stage, &run(&stage, GROUPS, "--list --state"), "NAME Stable");
    let described = run(&stage, GROUPS, "--describe --group NAME");
    assert_shows(&stage, &described, "NAME NAME 1 10 10 0 consumer-NAME-1-");
    assert_shows(&stage, &described, "/127.0.0.1 consumer-NAME-1");
    let state = run(&stage, GROUPS, "--describe --group NAME --state");
    assert_shows(&stage, &state, "range Stable 1");
    member.finish();

    run(&stage, GROUPS, "--reset-offsets --group NAME --topic NAME:1 --to-offset 4 --execute");
    assert_eq!(stage.committed(), [(0, 10), (1, 4)].into());
    run(&stage, GROUPS, "--delete-offsets --group NAME --topic NAME:0");
    wait_for(|| stage.committed() == [(1, 4)].into());
    run(&stage, GROUPS, "--delete --group NAME");
    wait_for(|| stage.committed().is_empty());
}

#[test]
fn get_offsets_shows_what_delete_records_left() {
    let (broker, java) = (any_broker(), java());
    let stage = Stage::new(&broker, &java);
    stage.create_topic(1, &[]);
    stage.append(Codec::Lz4, &records(Record::plain, [0], 0..10));

    let plan = NamedTempFile::new().unwrap();
    let partitions = json!([{"topic": stage.name, "partition": 0, "offset": 3}]);
    fs::write(&plan, json!({"version": 1, "partitions": partitions}).to_string()).unwrap();
    let arguments = format!("--offset-json-file {}", plan.path().display());
    let deleted = run(&stage, "DeleteRecordsCommand", &arguments);
    assert_shows(&stage, &deleted, "partition: NAME-0 low_watermark: 3");

    let seventh = time_of(7).to_string();
    for (time, offset) in [("earliest", 3), ("latest", 10), ("max-timestamp", 9), (&seventh, 7)] {
        let found = run(&stage, "GetOffsetShell", &format!("--topic NAME --time {time}"));
        assert_eq!(found, [format!("{}:0:{offset}", stage.name)], "at {time}");
    }
}

#[test]
fn console_consumer_prints_what_console_producer_read() {
    let (broker, java) = (any_broker(), java());
    let stage = Stage::new(&broker, &java);
    stage.create_topic(1, &[]);
    let lines = ["colour:red\tfirst\tone", "a:1,b:2\tsecond\ttwo", "gone:yes\tfirst\tnull"];

    let parse = ["parse.key=true", "parse.headers=true", "null.marker=null"];
    let parse = parse.join(" --reader-property ");
    let arguments = format!("--topic NAME --reader-property {parse}");
    let mut producer = start(&stage, "ConsoleProducer", &arguments);
    lines.iter().for_each(|&line| producer.write_line(line.into()));
    producer.finish();

    let print = "--formatter-property print.key=true --formatter-property print.headers=true";
    let arguments = format!("--topic NAME --group NAME --from-beginning --max-messages 3 {print}");
    let mut consumer = start(&stage, "consumer.ConsoleConsumer", &arguments);
    assert_eq!(consumer.finish(), lines);
    assert_eq!(stage.committed(), [(0, 3)].into());
}

/// `NAME` in `arguments` stands for the stage's name.
fn start(stage: &Stage, tool: &str, arguments: &str) -> Program {
    let mut command = java_command(&format!("org.apache.kafka.tools.{tool}"));
    command.args(["--bootstrap-server", &stage.bootstrap]);
    command.args(arguments.replace("NAME", &stage.name).split(' '));
    Program::start(command)
}

/// The tool's output, with the padding of its tables cut to single spaces.
#[track_caller]
fn run(stage: &Stage, tool: &str, arguments: &str) -> Vec<String> {
    let lines = start(stage, tool, arguments).finish();
    lines.iter().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

#[track_caller]
fn assert_shows(stage: &Stage, lines: &[String], part: &str) {
    let part = part.replace("NAME", &stage.name);
    assert!(lines.iter().any(|line| line.contains(&part)), "no {part:?} in {lines:#?}");
}
