//! Any node answers HTTP for the whole cluster.

use millrace_harness::{Cluster, PATIENT, wait_for};
use serde_json::{Value, json};

use crate::http_client::{Answer, Http};

const BINARY: &str = env!("CARGO_BIN_EXE_millrace");

fn each(list: &Value, field: &str) -> Value {
    list.as_array().expect("a list").iter().map(|item| item[field].clone()).collect()
}

fn one_for_each_partition() -> Value {
    json!({"messages": Vec::from_iter((0..3).map(|it| json!({"partition": it, "value": format!("v{it}")})))})
}

#[test]
fn what_one_node_creates_a_second_writes_and_a_third_reads() {
    let cluster = Cluster::start(BINARY, 3, PATIENT);
    let [first, second, third] = [1, 2, 3].map(|id| Http::of(&cluster[id]));
    let created = first.post("/topics", json!({"name": "t", "partition_count": 3})).expect(201);
    assert_eq!(created["config"]["min.insync.replicas"], "2");
    assert_eq!(each(&created["partitions"], "leader"), json!([1, 2, 3]));
    second.post("/topics/t/messages", one_for_each_partition()).expect(200);

    let page = third.get("/topics/t/messages?time=2020-01-01T00:00:00Z").expect(200);
    assert_eq!(each(&page["messages"], "value"), json!(["v0", "v1", "v2"]));
    let described = third.get("/topics/t").expect(200);
    assert_eq!(each(&described["partitions"], "latest_offset"), json!([1, 1, 1]));

    let poll = third.begin("GET /api/v1/topics/t/messages?offset=1&wait_seconds=60", &[], "");
    second
        .post("/topics/t/messages", json!({"messages": [{"partition": 0, "value": "late"}]}))
        .expect(200);
    assert_eq!(each(&Answer::read(poll).expect(200)["messages"], "value"), json!(["late"]));

    wait_for(|| first.get("/cluster").expect(200)["voters"] == json!([1, 2, 3]));
    let nodes = &first.get("/cluster").expect(200)["nodes"];
    assert_eq!(
        [each(nodes, "leaders"), each(nodes, "replicas")],
        [json!([1, 1, 1]), json!([3, 3, 3])]
    );
    assert!(nodes.as_array().unwrap().iter().all(|node| node["disk_bytes"].as_u64() > Some(0)));
}

#[test]
fn with_a_node_down_only_what_it_alone_held_is_missing() {
    let mut cluster = Cluster::start(BINARY, 3, PATIENT);
    let http = Http::of(&cluster[1]);
    for (name, replicas) in [("safe", 3), ("bare", 1)] {
        http.post(
            "/topics",
            json!({"name": name, "partition_count": 3, "replication_factor": replicas}),
        )
        .expect(201);
        http.post(&format!("/topics/{name}/messages"), one_for_each_partition()).expect(200);
    }
    assert!(cluster[3].stop().success());
    wait_for(|| {
        each(&http.get("/cluster").expect(200)["nodes"], "alive") == json!([true, true, false])
    });

    http.post("/topics/safe/messages", one_for_each_partition()).expect(200);
    assert_eq!(
        each(&http.get("/topics/safe").expect(200)["partitions"], "latest_offset"),
        json!([2, 2, 2])
    );
    assert_eq!(
        each(&http.get("/topics/bare").expect(200)["partitions"], "latest_offset"),
        json!([1, 1, null])
    );
    let partly = http.post("/topics/bare/messages", one_for_each_partition()).expect(503);
    assert_eq!(each(&partly["messages"], "offset"), json!([1, 1, null]));
    http.get("/topics/bare/messages?partition=2").expect_problem(503, "no leader");
    http.post("/topics/bare/messages", json!({"messages": vec![json!({"value": "keyless"}); 3]}))
        .expect(200);
}
