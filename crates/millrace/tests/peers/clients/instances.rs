//! An instance is scaled, updated and repaired, and its clients lose nothing and see no failure.

use std::collections::BTreeSet;
use std::process::{Command, Output};

use millrace_harness::{Client, Fleet, wait_for};
use serde_json::Value;

use super::program::{franz_go, librdkafka};
use super::traffic::{TOPIC, Traffic};

const BINARY: &str = env!("CARGO_BIN_EXE_millrace");
/// The second build shows itself by this default.
const NEXT: &str = r#"exec "$millrace" "$@" --override num.partitions=7"#;
/// It has replaced one broker by the time that it fails.
const FLAWED: &str = r#"case $PWD in *-2) echo flawed; exit 1 ;; esac; exec "$millrace" "$@""#;

fn attempt(fleet: &Fleet, arguments: &str) -> Output {
    let mut command = Command::new(BINARY);
    command.args(["--json", "--url", &fleet.node.http_url()]).args(arguments.split(' '));
    command.output().unwrap()
}

#[track_caller]
fn run(fleet: &Fleet, arguments: &str) -> Value {
    let output = attempt(fleet, arguments);
    assert!(output.status.success(), "{arguments}: {}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

#[track_caller]
fn wait_until_running(fleet: &Fleet) {
    wait_for(|| run(fleet, "instance describe shop")["state"] == "running");
}

/// Changes the instance under traffic, and gives what it has become.
#[track_caller]
fn alter(fleet: &Fleet, traffic: &mut Traffic, options: &str) -> Value {
    traffic.during(|| {
        run(fleet, &format!("instance alter shop {options}"));
        wait_until_running(fleet);
    });
    traffic.flows(options);
    run(fleet, "instance describe shop")
}

/// The nodes of the instance, which must be those that hold the topic.
#[track_caller]
fn assert_spread_over(fleet: &Fleet, brokers: i64) {
    let cluster = run(fleet, "--instance shop cluster describe");
    let nodes = cluster["nodes"].as_array().unwrap().iter().map(|it| it["id"].as_i64().unwrap());
    let topic = run(fleet, &format!("--instance shop topic describe {TOPIC}"));
    let replicas = topic["partitions"].as_array().unwrap().iter();
    let holders =
        replicas.flat_map(|it| it["replicas"].as_array().unwrap()).flat_map(Value::as_i64);
    assert_eq!(BTreeSet::from_iter(nodes), BTreeSet::from_iter(1..=brokers));
    assert_eq!(BTreeSet::from_iter(holders), BTreeSet::from_iter(1..=brokers));
    assert_eq!(fleet.homes("shop").len() as i64, brokers);
}

#[track_caller]
fn assert_all_run_the_next_build(fleet: &Fleet) {
    for node in 1..=3 {
        let found = run(fleet, &format!("--instance shop cluster settings --node {node} --all"));
        let mut settings = found["settings"].as_array().unwrap().iter();
        assert_eq!(settings.find(|it| it["key"] == "num.partitions").unwrap()["value"], "7");
    }
}

#[test]
fn an_instance_is_scaled_updated_and_repaired_under_traffic() {
    let mut fleet = Fleet::start(BINARY, &[]);
    fleet.add_version("next", NEXT);
    fleet.add_version("flawed", FLAWED);
    run(&fleet, "instance create shop --traffic 600");
    wait_until_running(&fleet);
    let endpoints = run(&fleet, "instance describe shop")["endpoints"].take();
    let bootstrap = endpoints["vpc"].as_str().unwrap();
    let mut traffic =
        Traffic::at(bootstrap, &[("librdkafka", librdkafka()), ("franz-go", franz_go())]);

    for (mb_per_second, brokers) in [(1000, 5), (100, 3)] {
        let instance = alter(&fleet, &mut traffic, &format!("--traffic {mb_per_second}"));
        assert_eq!(instance["endpoints"], endpoints);
        assert_spread_over(&fleet, brokers);
    }

    // The fleet dies in the middle of an update, and the next one finishes it.
    let before = fleet.pids("shop");
    traffic.during(|| {
        run(&fleet, "instance alter shop --version next");
        wait_for(|| ![0, before[0]].contains(&fleet.pids("shop")[0]));
        fleet.node.kill();
    });
    traffic.flows("the fleet is down");
    let adopted = fleet.pids("shop")[0];
    traffic.during(|| fleet.node.restart());
    assert_eq!(alter(&fleet, &mut traffic, "--version next")["failed_update"], Value::Null);
    assert_eq!(fleet.pids("shop")[0], adopted);
    assert_all_run_the_next_build(&fleet);

    let refusal = traffic.during(|| attempt(&fleet, "instance alter shop --version flawed --wait"));
    assert!(String::from_utf8_lossy(&refusal.stderr).contains("rolled back. Broker 2"));
    assert_eq!(run(&fleet, "instance describe shop")["version"], "next");
    assert_all_run_the_next_build(&fleet);

    let killed = fleet.pids("shop")[2];
    fleet.kill_broker("shop", 3);
    traffic.during(|| {
        wait_for(|| ![0, killed].contains(&fleet.pids("shop")[2]));
        wait_until_running(&fleet);
    });
    traffic.flows("a broker was killed");

    assert!(!attempt(&fleet, "instance upgrade shop").status.success());
    assert_eq!(run(&fleet, "instance upgrade shop --confirm")["endpoints"], endpoints);
    let mut brokers = Vec::from_iter(bootstrap.split(',').map(Client::connect));
    traffic.check_leaders(&mut brokers);
}
