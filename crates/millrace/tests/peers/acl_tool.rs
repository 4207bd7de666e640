//! `kafka-acls.sh` against a node.

use millrace_harness::acls::Guarded;
use millrace_harness::{Program, batch_of, java_app};

#[test]
fn kafkas_tool_adds_lists_and_removes_acls() {
    let broker = Guarded::millrace(env!("CARGO_BIN_EXE_millrace"), &["alice"], &[]);
    let run = |arguments: &str| {
        let mut command = java_app("kafka", "org.apache.kafka.tools.AclCommand");
        command.args(["--bootstrap-server", &broker.server.bootstrap()]).args(arguments.split(' '));
        Program::start(command).finish().join("\n")
    };
    let topic = broker.server.client().create_topic("shop.orders", 1, &[]);
    let write = || broker.user("alice").offer(&topic, 0, batch_of(&["a"])).error_code;
    let producer =
        "--allow-principal User:alice --producer --topic shop. --resource-pattern-type prefixed";

    assert_eq!(write(), 29);
    run(&format!("--add {producer}"));
    assert_eq!(write(), 0);
    let listed = run("--list --topic shop.orders --resource-pattern-type match");
    assert!(listed.contains("name=shop., patternType=PREFIXED"), "{listed}");
    assert!(listed.contains("principal=User:alice, host=*, operation=WRITE"), "{listed}");
    run(&format!("--remove --force {producer}"));
    assert_eq!(write(), 29);
}
