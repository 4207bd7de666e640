//! Flink's exactly-once Kafka sink: `tests/apps/flink`.

use millrace_harness::{Node, Program, java_app};

const COUNT: usize = 2000;

#[test]
fn flink_writes_each_number_once_through_a_failure_of_the_job_and_one_of_the_node() {
    let mut node = Node::start(env!("CARGO_BIN_EXE_millrace"), &[]);
    // The first finds its old transactions by trying ids, and the second by listing them.
    for naming in ["INCREMENTING", "POOLING"] {
        let topic = node.client().create_topic(naming, 1, &[]);
        let mut command = java_app("flink", "Numbers");
        command.args([&node.bootstrap(), naming, &COUNT.to_string(), naming]);
        let mut job = Program::start(command);
        assert_eq!(job.read_line().as_deref(), Some("recovered"));
        node.kill();
        node.restart();
        job.finish();

        let expected: Vec<_> = (0..COUNT).map(|number| number.to_string()).collect();
        assert_eq!(node.client().read_committed(&topic, 0), expected, "with {naming}");
    }
}
