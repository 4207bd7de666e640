//! An instance is scaled, updated and repaired, and its clients lose nothing and see no failure.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::time::Duration;
use std::{env, fs};

use millrace_harness::{Client, Fleet, wait_for, wait_for_some};
use serde_json::Value;

use super::program::{franz_go, librdkafka};
use super::traffic::{LIGHT, Load, TOPIC, Traffic};

const BINARY: &str = env!("CARGO_BIN_EXE_millrace");
/// This version shows itself by this default.
const NEXT: &str = r#"exec "$millrace" "$@" --override num.partitions=7"#;
/// It has replaced one broker by the time that it fails.
const FLAWED: &str = r#"case $PWD in *-2) echo flawed; exit 1 ;; esac; exec "$millrace" "$@""#;
/// Four hot partitions, eight warm and twelve cold ones.
const SKEWED: Load = Load {
    key_bytes: &[
        6000, 6000, 6000, 6000, 2000, 2000, 2000, 2000, 2000, 2000, 2000, 2000, 400, 400, 400, 400,
        400, 400, 400, 400, 400, 400, 400, 400,
    ],
    pace: Duration::from_millis(250),
};

/// `$MILLRACE_OTHER_BUILD`, or else what `cargo build --release` leaves beside this build.
fn other_build() -> PathBuf {
    let release = || Path::new(BINARY).with_file_name("../release/millrace");
    let path = env::var_os("MILLRACE_OTHER_BUILD").map_or_else(release, PathBuf::from);
    path.canonicalize()
        .expect("a second build: run cargo build --release, or set MILLRACE_OTHER_BUILD")
}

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
fn assert_all_run_the_next_version(fleet: &Fleet) {
    for node in 1..=3 {
        let found = run(fleet, &format!("--instance shop cluster settings --node {node} --all"));
        let mut settings = found["settings"].as_array().unwrap().iter();
        assert_eq!(settings.find(|it| it["key"] == "num.partitions").unwrap()["value"], "7");
    }
}

/// Creates the instance `shop`, and has stock clients use it.
#[track_caller]
fn busy_instance(fleet: &Fleet, options: &str, load: Load) -> Traffic {
    run(fleet, &format!("instance create shop {options}"));
    wait_until_running(fleet);
    Traffic::at(&bootstrap(fleet), &[("librdkafka", librdkafka()), ("franz-go", franz_go())], load)
}

fn bootstrap(fleet: &Fleet) -> String {
    run(fleet, "instance describe shop")["endpoints"]["vpc"].as_str().unwrap().to_owned()
}

#[track_caller]
fn assert_nothing_failed_or_was_lost(fleet: &Fleet, traffic: Traffic) {
    traffic.check_leaders(&mut Vec::from_iter(bootstrap(fleet).split(',').map(Client::connect)));
}

fn is_even(bytes: &[f64]) -> bool {
    let mean = bytes.iter().sum::<f64>() / bytes.len() as f64;
    bytes.iter().all(|it| (it / mean - 1.0).abs() <= 0.15)
}

/// Both by what `SKEWED` sends to each leader, and by what the brokers measure.
fn assert_even(fleet: &Fleet, brokers: usize) {
    let partitions = wait_for_some(|| {
        let topic = run(fleet, &format!("--instance shop topic describe {TOPIC}"));
        let partitions = topic["partitions"].as_array().unwrap().clone();
        partitions.iter().all(|it| it["leader"] == it["replicas"][0]).then_some(partitions)
    });
    let mut sent = vec![0.0; brokers];
    for (partition, bytes) in partitions.iter().zip(SKEWED.key_bytes) {
        sent[partition["leader"].as_u64().unwrap() as usize - 1] += *bytes as f64;
    }
    assert!(is_even(&sent), "{sent:?}");
    let measured = wait_for_some(|| {
        let found = run(fleet, "--instance shop traffic");
        let rates = found["nodes"].as_array().unwrap().iter();
        let rates =
            Vec::from_iter(rates.filter_map(|it| it["rates"]["bytes_in_per_second"].as_f64()));
        (rates.len() == brokers && is_even(&rates)).then_some(rates)
    });
    eprintln!("by broker: {sent:?} bytes of a round, {measured:.0?} bytes a second");
}

#[test]
fn skewed_load_goes_on_and_ends_up_even_through_scaling_out_and_in_and_another_build() {
    let (fleet, other) = (Fleet::start(BINARY, &[]), other_build());
    let [own_code, other_code] = [Path::new(BINARY), &other].map(|it| fs::read(it).unwrap());
    assert!(own_code != other_code, "{} is this very build", other.display());
    fleet.add_build("other", &other);
    let all_run =
        |code: &[u8]| fleet.programs("shop").iter().all(|it| fs::read(it).unwrap() == code);
    let mut traffic = busy_instance(&fleet, "--traffic 600", SKEWED);
    let first = run(&fleet, "instance describe shop");
    let back = format!("--version {}", first["version"].as_str().unwrap());

    for (change, brokers, code) in [
        ("--traffic 1000", 5, &own_code),
        ("--version other", 5, &other_code),
        ("--traffic 100", 3, &other_code),
        (back.as_str(), 3, &own_code),
    ] {
        let instance = alter(&fleet, &mut traffic, change);
        assert_eq!(instance["endpoints"], first["endpoints"]);
        assert_eq!(instance["failed_update"], Value::Null);
        traffic.during(|| {
            assert!(all_run(code), "{change}: {:?}", fleet.programs("shop"));
            assert_spread_over(&fleet, brokers);
            assert_even(&fleet, brokers as usize);
        });
    }
    assert_nothing_failed_or_was_lost(&fleet, traffic);
}

#[test]
fn a_fleet_that_restarts_takes_its_brokers_over_and_finishes_what_it_began() {
    let mut fleet = Fleet::start(BINARY, &[]);
    fleet.add_version("next", NEXT);
    let mut traffic = busy_instance(&fleet, "--traffic 600", LIGHT);

    // It restarts only the broker that died meanwhile.
    let first = fleet.pids("shop");
    assert!(traffic.during(|| fleet.node.stop()).success());
    fleet.kill_broker("shop", 3);
    traffic.flows("the fleet and a broker are down");
    traffic.during(|| {
        fleet.node.restart();
        wait_for(|| ![0, first[2]].contains(&fleet.pids("shop")[2]));
        wait_until_running(&fleet);
    });
    assert_eq!(fleet.pids("shop")[..2], first[..2]);

    // It dies in the middle of an update.
    traffic.during(|| {
        run(&fleet, "instance alter shop --version next");
        wait_for(|| ![0, first[0]].contains(&fleet.pids("shop")[0]));
        fleet.node.kill();
    });
    traffic.flows("the fleet is down");
    let updated = fleet.pids("shop")[0];
    traffic.during(|| {
        fleet.node.restart();
        wait_until_running(&fleet);
    });
    assert_eq!(run(&fleet, "instance describe shop")["failed_update"], Value::Null);
    assert_eq!(fleet.pids("shop")[0], updated);
    assert_all_run_the_next_version(&fleet);
    assert_nothing_failed_or_was_lost(&fleet, traffic);

    // It can end brokers that are not its children.
    let bootstrap = bootstrap(&fleet);
    fleet.node.kill();
    fleet.node.restart();
    assert!(attempt(&fleet, "instance delete shop").status.success());
    wait_for(|| fleet.homes("shop").is_empty());
    assert!(bootstrap.split(',').all(|address| Client::try_connect(address).is_err()));
}

#[test]
fn a_script_that_waits_hears_what_keeps_failing() {
    let fleet = Fleet::start(BINARY, &[]);
    fleet.add_version("broken", "echo cannot start; exit 1");
    let mut command = Command::new(BINARY);
    command.args(["--url", &fleet.node.http_url()]).stderr(Stdio::piped());
    command.args("instance create shop --traffic 1 --version broken --wait".split(' '));
    let mut waiting = command.spawn().unwrap();
    let mut remarks = BufReader::new(waiting.stderr.take().unwrap()).lines();
    let is_told = remarks.any(|line| line.unwrap().contains("cannot start"));
    waiting.kill().unwrap();
    waiting.wait().unwrap();
    assert!(is_told);
}

#[test]
fn a_flawed_version_is_rolled_back_and_a_killed_broker_returns() {
    let fleet = Fleet::start(BINARY, &[]);
    fleet.add_version("next", NEXT);
    fleet.add_version("flawed", FLAWED);
    let mut traffic = busy_instance(&fleet, "--traffic 600 --version next", LIGHT);

    let refusal = traffic.during(|| attempt(&fleet, "instance alter shop --version flawed --wait"));
    assert!(String::from_utf8_lossy(&refusal.stderr).contains("rolled back. Broker 2"));
    assert_eq!(run(&fleet, "instance describe shop")["version"], "next");
    assert_all_run_the_next_version(&fleet);

    let killed = fleet.pids("shop")[2];
    fleet.kill_broker("shop", 3);
    traffic.during(|| {
        wait_for(|| ![0, killed].contains(&fleet.pids("shop")[2]));
        wait_until_running(&fleet);
    });
    traffic.flows("a broker was killed");
    assert_nothing_failed_or_was_lost(&fleet, traffic);
}

#[test]
fn a_major_upgrade_raises_the_feature_level_on_confirmation_and_rules_out_the_old_version() {
    let fleet = Fleet::start(BINARY, &[]);
    fleet.add_version("old", Fleet::LEVEL_2);
    fleet.add_version("next", NEXT);
    let mut traffic = busy_instance(&fleet, "--traffic 600 --version old", LIGHT);
    let level =
        |it: &Value| (it["feature_level"].as_u64().unwrap(), it["major_upgrade_available"] == true);
    let refusal = |arguments: &str| String::from_utf8(attempt(&fleet, arguments).stderr).unwrap();
    let create_user = "--instance shop user create app";
    assert_eq!(level(&run(&fleet, "instance upgrade shop --confirm")), (2, false));

    // Until it is confirmed, the way back is open.
    for (version, is_offered) in [("next", true), ("old", false), ("next", true)] {
        let instance = alter(&fleet, &mut traffic, &format!("--version {version}"));
        assert_eq!(instance["version"], version);
        assert_eq!(level(&instance), (2, is_offered));
    }
    assert!(refusal("instance upgrade shop").contains("confirm"));
    assert!(refusal("instance alter shop --traffic 1000").contains("major upgrade"));
    assert!(refusal(create_user).contains("feature level"));

    assert_eq!(
        level(&traffic.during(|| run(&fleet, "instance upgrade shop --confirm"))),
        (3, false)
    );
    assert_eq!(run(&fleet, "--instance shop cluster describe")["feature_level"], 3);
    run(&fleet, create_user);

    let instance = alter(&fleet, &mut traffic, "--version old");
    assert_eq!(instance["version"], "next");
    assert!(
        instance["failed_update"]["reason"].to_string().contains("feature level"),
        "{instance}"
    );
    assert_nothing_failed_or_was_lost(&fleet, traffic);
}
