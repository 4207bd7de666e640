//! Kafka's own tools against a node's transactions.

use millrace_harness::{Node, Program, Transactor, java_app};

/// What a tool prints, with single spaces between its words.
fn run(node: &Node, class: &str, arguments: &str) -> String {
    let mut command = java_app("kafka", &format!("org.apache.kafka.tools.{class}"));
    command.args(["--bootstrap-server", &node.bootstrap()]).args(arguments.split(' '));
    let lines = Program::start(command).finish();
    lines.iter().flat_map(|line| line.split_whitespace()).collect::<Vec<_>>().join(" ")
}

#[test]
fn kafkas_tool_lists_describes_and_aborts_transactions() {
    let settings = [("transaction.state.log.num.partitions", "1")];
    let node = Node::start(env!("CARGO_BIN_EXE_millrace"), &settings);
    let mut client = node.client();
    let topic = client.create_topic("orders", 1, &[]);
    let given = client.call(5, &Transactor::new("t").init());
    let own = Transactor { producer: given.producer_id.0, epoch: 0, ..Transactor::new("t") };
    let produced = client.call(12, &own.produce(&topic, 0, 0, "a"));
    assert_eq!(produced.responses[0].partition_responses[0].error_code, 0);

    let expect = |arguments: &str, ending: &str| {
        let printed = run(&node, "TransactionsCommand", arguments);
        assert!(printed.ends_with(ending), "{arguments}: {printed}");
    };
    expect("list", &format!(" t 1 {} Ongoing", own.producer));
    expect("describe --transactional-id t", " orders-0");
    expect("describe-producers --topic orders --partition 0", " 0");
    // Every open transaction is old enough, so the tool asks the coordinator, which knows this one.
    expect("find-hanging --broker-id 1 --max-transaction-timeout 0", " Duration(min)");
    expect("abort --topic orders --partition 0 --start-offset 0", "");
    assert_eq!(client.read_committed(&topic, 0), [""; 0]);
    expect("forceTerminateTransaction --transactionalId t", "");
    assert_eq!(&*client.call(0, &own.describe()).transaction_states[0].transaction_state, "Empty");

    let decoded = run(
        &node,
        "consumer.ConsoleConsumer",
        "--topic __transaction_state --partition 0 --offset 1 --max-messages 1 \
         --formatter org.apache.kafka.tools.consumer.TransactionLogMessageFormatter",
    );
    assert!(decoded.contains(r#"[{"topic":"orders","partitionIds":[0]"#), "{decoded}");
}
