//! Traffic, history, risks, metrics and logs on the real binary.

use std::collections::BTreeMap;
use std::process::Command;

use millrace_harness::requests::{self, creatable};
use millrace_harness::{BRISK, Cluster, Node, wait_for, wait_for_some};
use serde_json::{Value, json};

use crate::http_client::Http;

const BINARY: &str = env!("CARGO_BIN_EXE_millrace");
const OFTEN: &[(&str, &str)] =
    &[("history.interval.ms", "200"), ("offsets.topic.num.partitions", "3")];

/// Each series with its value.
fn scrape(node: &Node) -> BTreeMap<String, f64> {
    let text = Http::of(node).page("/metrics");
    let lines = text.lines().filter(|it| !it.starts_with('#'));
    let series = lines.map(|line| line.rsplit_once(' ').unwrap());
    series.map(|(name, value)| (name.replace("{}", ""), value.parse().unwrap())).collect()
}

fn send(http: &Http, path: &str, body: Value) {
    wait_for(|| http.post(path, body.clone()).status == 200);
}

fn write(http: &Http, count: usize) {
    let messages = vec![json!({"key": "hot", "value": "v", "partition": 0}); count];
    http.post("/topics/t/messages", json!({"messages": messages})).expect(200);
}

/// Makes the group `g`, at the start of the topic `t`.
fn add_group(http: &Http) {
    wait_for(|| http.send("PUT", "/groups/g", json!({})).status == 200);
    send(http, "/groups/g/reset", json!({"topic": "t", "to": "earliest"}));
}

fn risk(http: &Http, kind: &str) -> Option<Value> {
    let risks = http.get("/risks").expect(200);
    risks["risks"].as_array().unwrap().iter().find(|risk| risk["kind"] == kind).cloned()
}

fn run(node: &Node, arguments: &str) -> String {
    let mut command = Command::new(BINARY);
    let output =
        command.args(arguments.split(' ')).args(["--url", &node.http_url()]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn every_way_of_writing_and_reading_is_counted_and_the_busiest_are_named() {
    let node = Node::start(BINARY, OFTEN);
    let (http, mut client) = (Http::of(&node), node.client().named("app"));
    let topic = client.create_topic("t", 2, &[]);
    write(&http, 3);
    client.produce(&topic, 0, &["a", "b"]);
    let fetched = client.call(12, &requests::fetch(&topic, 0, 0));
    let bytes = fetched.responses[0].partitions[0].records.as_ref().unwrap().len() as f64;
    http.get("/topics/t/messages").expect(200);

    let series = scrape(&node);
    let total = |name| {
        series[&format!(r#"millrace_partition_{name}_total{{node="1",partition="0",topic="t"}}"#)]
    };
    assert_eq!(["in_messages", "in_bytes", "out_bytes"].map(total), [5.0, bytes, 2.0 * bytes]);

    let traffic = wait_for_some(|| {
        write(&http, 50);
        client.produce(&topic, 1, &["c"]);
        let traffic = http.get("/topics/t/traffic").expect(200);
        let is_busy = traffic["partitions"][1]["rates"]["bytes_in_per_second"].as_f64() > Some(0.0);
        (is_busy && traffic["keys"][0]["key"] == "hot").then_some(traffic)
    });
    let clients = traffic["clients"].as_array().unwrap().iter();
    let clients = Vec::from_iter(clients.map(|it| json!([it["user"], it["client_id"]])));
    assert_eq!(clients, [json!([null, null]), json!(["ANONYMOUS", "app"])]);
    wait_for(|| {
        write(&http, 1);
        http.get("/traffic").expect(200)["topics"][0]["name"] == "t"
    });
    assert!(run(&node, "traffic t").contains("\"hot\"") && run(&node, "traffic").contains("NODE"));
}

#[test]
fn history_says_since_when_a_group_is_behind_across_a_restart_until_it_has_caught_up() {
    let mut node = Node::start(BINARY, OFTEN);
    let http = Http::of(&node);
    node.client().create_topic("t", 1, &[]);
    add_group(&http);
    let before = jiff::Timestamp::now() - jiff::SignedDuration::from_millis(1);
    write(&http, 7);
    let of = |query: &str| http.get(&format!("/history{query}")).expect(200);
    let since =
        wait_for_some(|| of("?group=g")["behind_since"].as_str()?.parse::<jiff::Timestamp>().ok());
    assert!(since >= before);
    for query in ["", "?topic=t", "?group=g"] {
        wait_for(|| {
            of(query)["points"].as_array().unwrap().last().is_some_and(|it| it["lag"] == 7)
        });
    }
    assert!(run(&node, "history --group g").contains("Behind since"));
    assert!(run(&node, "history --node 1").contains("STORED"));
    assert!(node.stop().success());
    node.restart();
    let kept =
        wait_for_some(|| of("?group=g")["behind_since"].as_str()?.parse::<jiff::Timestamp>().ok());
    assert_eq!(kept, since);

    send(&http, "/groups/g/reset", json!({"topic": "t", "to": "latest"}));
    wait_for(|| of("?group=g")["behind_since"].is_null());
    http.get("/history?topic=t&group=g").expect_problem(400, "only one");
    http.get("/history?topic=missing").expect_problem(404, "");
}

#[test]
fn a_group_whose_messages_are_past_their_retention_is_a_risk() {
    let node = Node::start(BINARY, OFTEN);
    let http = Http::of(&node);
    node.client().create_topic("t", 1, &[]);
    add_group(&http);
    write(&http, 7);
    assert_eq!(risk(&http, "lag-outruns-retention"), None);
    http.send("PATCH", "/topics/t", json!({"config": {"retention.ms": 100}})).expect(200);
    let found = wait_for_some(|| risk(&http, "lag-outruns-retention"));
    assert_eq!((&found["groups"], &found["topics"]), (&json!(["g"]), &json!(["t"])));
    assert!(run(&node, "risks").contains("Group g is 7 messages behind"));
}

#[test]
fn a_cluster_reports_each_series_once_names_its_failures_and_keeps_its_history_through_restarts() {
    let mut cluster = Cluster::start(BINARY, 3, &[BRISK, OFTEN].concat());
    cluster.client().create(creatable("t", 3, &[]).with_replication_factor(3));
    cluster.wait_until_in_sync("t");
    add_group(&Http::of(&cluster[1]));
    send(
        &Http::of(&cluster[1]),
        "/topics/t/messages",
        json!({"messages": [{"value": "v", "partition": 0}]}),
    );

    // Leaders may move between two scrapes, so a consistent set is waited for.
    wait_for(|| {
        let mut all = BTreeMap::new();
        let mut series = cluster.ids().flat_map(|id| scrape(&cluster[id]));
        let is_once = series.all(|(name, value)| all.insert(name, value).is_none());
        let ends =
            all.keys().filter(|it| it.contains("partition_current_offset") && it.contains("\"t\""));
        let lag = all.get(r#"kafka_consumergroup_lag_sum{consumergroup="g",topic="t"}"#);
        is_once && ends.count() == 3 && lag >= Some(&1.0) && all.get("kafka_brokers") == Some(&3.0)
    });

    let behind_since =
        |node: &Node| Http::of(node).get("/history?group=g").json["behind_since"].take();
    let moment = |node: &Node| behind_since(node).as_str()?.parse::<jiff::Timestamp>().ok();
    cluster.ids().for_each(|id| _ = wait_for_some(|| moment(&cluster[id])));
    let before_the_restarts = jiff::Timestamp::now();
    for id in cluster.ids() {
        cluster[id].kill();
        let other = Http::of(&cluster[id % 3 + 1]);
        for kind in ["node-down", "fragile-quorum", "under-replicated", "at-min-isr"] {
            wait_for(|| risk(&other, kind).is_some_and(|it| it["nodes"] == json!([id])));
        }
        cluster[id].restart();
        wait_for(|| ["node-down", "under-replicated"].iter().all(|it| risk(&other, it).is_none()));
        wait_for(|| moment(&cluster[id]).is_some_and(|since| since < before_the_restarts));
    }

    cluster[2].kill();
    cluster[3].kill();
    wait_for(|| risk(&Http::of(&cluster[1]), "no-quorum").is_some());
    assert_eq!(scrape(&cluster[1])[r#"millrace_quorum_reachable{node="1"}"#], 0.0);
    assert!(Http::of(&cluster[1]).page("/").contains("no leader that it knows answers"));
}

#[test]
fn the_log_can_be_json_from_its_first_line() {
    let node = Node::start(BINARY, &[("logging.format", "json"), ("no.such\"key", "1")]);
    let log = node.log();
    let first: Value = serde_json::from_str(log.lines().next().unwrap()).unwrap();
    assert!(first["timestamp"].is_string() && first["level"].is_string(), "{first}");
    let lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let mut warnings = lines.filter(|line| line["level"] == "WARN");
    assert!(warnings.any(|line| line["message"].as_str().unwrap().contains("no.such")), "{log}");
}
