use millrace_harness::{BRISK, Cluster, Node, PATIENT, wait_for};
use serde_json::{Value, json};

use super::{BINARY, finish, of_partitions, start};
use crate::cli::{assert_fails, run};
use crate::http_client::Http;

/// Makes the topic `orders`, with messages in each of its three partitions.
fn fill(http: &Http, replicas: i16) {
    let topic = json!({"name": "orders", "partition_count": 3, "replication_factor": replicas});
    http.post("/topics", topic).expect(201);
    let messages =
        Vec::from_iter((0..3).map(|it| json!({"partition": it, "value": "v".repeat(5000)})));
    for _ in 0..4 {
        wait_for(|| {
            http.post("/topics/orders/messages", json!({"messages": messages})).status == 200
        });
    }
}

fn replica_counts(http: &Http, topic: &str) -> Vec<usize> {
    of_partitions(http, topic, "replicas").iter().map(|it| it.as_array().unwrap().len()).collect()
}

#[test]
fn a_throttled_task_is_cancelled_and_another_survives_the_death_of_every_node() {
    let mut cluster = Cluster::start(BINARY, 3, PATIENT);
    let http = Http::of(&cluster[1]);
    fill(&http, 1);
    let ends = of_partitions(&http, "orders", "latest_offset");
    let slowly = json!({"replication_factor": 3, "bytes_per_second": 1});
    let first = start(&http, "/topics/orders/replicas", &slowly);
    wait_for(|| replica_counts(&http, "orders") == [3; 3]);
    http.send("DELETE", &first, Value::Null).expect(204);
    assert_eq!(replica_counts(&http, "orders"), [1; 3]);
    assert_fails(&cluster[2], "task wait 1", "", "cancelled");

    let second = start(&http, "/topics/orders/replicas", &slowly);
    wait_for(|| http.get(&second).expect(200)["moving"].as_array().unwrap().len() == 3);
    cluster.servers_mut().for_each(|server| server.kill());
    cluster.start_all();
    let task = http.get(&second).expect(200);
    assert!(
        task["state"] == "running" && task["moves_done"] == 0 && task["moves_total"] == 3,
        "{task}"
    );
    run(&cluster[3], "task throttle 2", "");
    finish(&http, &second);
    assert!(
        of_partitions(&http, "orders", "isr").iter().all(|it| it.as_array().unwrap().len() == 3)
    );
    wait_for(|| of_partitions(&http, "orders", "latest_offset") == ends);
    http.send("DELETE", &second, Value::Null).expect_problem(409, "ended");
    assert!(run(&cluster[1], "task list", "").contains("Give orders 3 replica(s)"));
}

#[test]
fn a_range_topic_and_its_inlet_change_their_replicas_together() {
    let cluster = Cluster::start(BINARY, 2, PATIENT);
    let http = Http::of(&cluster[1]);
    let config = json!({"partitioning": "range", "range.lanes": 2});
    let topic =
        json!({"name": "orders", "partition_count": 2, "replication_factor": 1, "config": config});
    http.post("/topics", topic).expect(201);
    let changed =
        http.send("PATCH", "/topics/orders", json!({"replication_factor": 2})).expect(200);
    finish(&http, &format!("/tasks/{}", changed["task_id"].as_str().unwrap()));
    assert_eq!(["orders", "inlet.orders"].map(|it| replica_counts(&http, it)), [[2; 2]; 2]);
    assert!(run(&cluster[2], "topic replicas orders 1", "").contains("done"));
    wait_for(|| ["orders", "inlet.orders"].map(|it| replica_counts(&http, it)) == [[1; 2]; 2]);
}

#[test]
fn a_dead_voter_is_removed_and_then_the_controller() {
    let mut cluster = Cluster::start(BINARY, 3, BRISK);
    let http = Http::of(&cluster[1]);
    fill(&http, 2);
    wait_for(|| http.send("PUT", "/groups/readers", json!({"order": false})).status == 200);
    cluster.wait_until_in_sync("orders");
    let ends = of_partitions(&http, "orders", "latest_offset");
    cluster[3].kill();
    finish(&http, &start(&http, "/nodes/3/remove", &json!({})));
    assert_eq!(replica_counts(&http, "orders"), [2; 3]);

    finish(&http, &start(&http, "/topics/orders/replicas", &json!({"replication_factor": 1})));
    let voters = http.get("/cluster").expect(200)["voters"].take();
    let [Value::Number(leaving)] = &voters.as_array().unwrap()[..] else { panic!("{voters}") };
    let leaving = leaving.as_i64().unwrap() as i32;
    let http = Http::of(&cluster[3 - leaving]);
    finish(&http, &start(&http, &format!("/nodes/{leaving}/remove"), &json!({})));
    wait_for(|| !cluster[leaving].is_running());
    cluster[3 - leaving].kill();
    cluster[3 - leaving].restart();
    wait_for(|| of_partitions(&http, "orders", "latest_offset") == ends);
    wait_for(|| http.get("/groups/readers").json["order"] == false);
}

#[test]
fn a_single_node_has_nothing_to_move_and_says_what_it_cannot_do() {
    let node = Node::start(BINARY, &[("node.id", "1")]);
    let http = Http::of(&node);
    fill(&http, 1);
    assert!(run(&node, "cluster rebalance", "").contains("Nothing needs to move"));
    assert_fails(&node, "cluster drain 1", "", "no broker would be left");
    assert_fails(&node, "cluster remove 7", "", "no node 7");
    assert_fails(&node, "cluster rebalance --throttle 0", "", "above 0");
    assert_fails(&node, "topic replicas orders 2", "", "replication factor");
    http.get("/tasks/first").expect_problem(404, "no such task");
}
