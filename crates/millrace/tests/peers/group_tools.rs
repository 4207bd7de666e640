//! Kafka's own tools against a node's groups.

use std::process::Command;

use bytes::Bytes;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    JoinGroupRequest, MetadataRequest, SyncGroupRequest, metadata_request::MetadataRequestTopic,
};
use millrace_harness::{Node, kafka_classpath, text};

/// What a tool prints, with single spaces between its words.
pub fn run(node: &Node, tool: &str, arguments: &str) -> String {
    let output = Command::new("java")
        .args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", &kafka_classpath()])
        .arg(format!("org.apache.kafka.tools.consumer.{tool}"))
        .args(["--bootstrap-server", &node.bootstrap()])
        .args(arguments.split(' '))
        .output()
        .expect("java on the PATH");
    assert!(output.status.success(), "{output:?}");
    String::from_utf8_lossy(&output.stdout).split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Makes the group `live` stable, with one member that owns partition 0 of `orders`. Gives its id.
fn join(node: &Node) -> String {
    let subscription = Bytes::from_static(b"\0\0\0\0\0\x01\0\x06orders\xff\xff\xff\xff");
    let assignment =
        Bytes::from_static(b"\0\0\0\0\0\x01\0\x06orders\0\0\0\x01\0\0\0\0\xff\xff\xff\xff");
    let join = JoinGroupRequest::default()
        .with_group_id(text("live"))
        .with_session_timeout_ms(1_800_000)
        .with_protocol_type(text("consumer"))
        .with_protocols(vec![
            JoinGroupRequestProtocol::default()
                .with_name(text("range"))
                .with_metadata(subscription),
        ]);
    let id = node.client().call(0, &join).member_id;
    let plan = SyncGroupRequestAssignment::default()
        .with_member_id(id.clone())
        .with_assignment(assignment);
    let sync = SyncGroupRequest::default()
        .with_group_id(text("live"))
        .with_member_id(id.clone())
        .with_generation_id(1);
    assert_eq!(node.client().call(0, &sync.with_assignments(vec![plan])).error_code, 0);
    id.to_string()
}

#[test]
fn kafkas_tools_reset_list_describe_delete_and_decode() {
    let node =
        Node::start(env!("CARGO_BIN_EXE_millrace"), &[("offsets.topic.num.partitions", "1")]);
    let orders = MetadataRequestTopic::default().with_name(Some(text("orders")));
    node.client().call(4, &MetadataRequest::default().with_topics(Some(vec![orders])));
    let member = join(&node);
    let groups = |arguments: &str, expected: &[&str]| {
        let printed =
            run(&node, "group.ConsumerGroupCommand", &format!("--timeout 120000 {arguments}"));
        assert!(expected.iter().all(|part| printed.contains(part)), "{arguments}: {printed}");
    };

    groups(
        "--reset-offsets --group idle --topic orders --to-earliest --execute",
        &["idle orders 0 0"],
    );
    groups("--list --state", &["idle Empty", "live Stable"]);
    groups(
        "--describe --all-groups",
        &["idle orders 0 0 0 0", &format!("live orders 0 - 0 - {member} /127.0.0.1")],
    );
    let formatter = "--formatter org.apache.kafka.tools.consumer.OffsetsMessageFormatter";
    // The group `live` has a record too, which this formatter passes over.
    let arguments = format!(
        "--topic __consumer_offsets --offset earliest --max-messages 2 --partition 0 {formatter}"
    );
    let decoded = run(&node, "ConsoleConsumer", &arguments);
    assert!(decoded.contains(r#""group":"idle","topic":"orders""#), "{decoded}");
    groups("--delete --group idle", &["('idle') was successful"]);
}
