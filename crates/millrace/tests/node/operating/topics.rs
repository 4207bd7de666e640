use millrace_harness::{Node, wait_for};
use serde_json::{Value, json};

use super::{BINARY, each};
use crate::cli::{assert_fails, run};
use crate::http_client::Http;

#[test]
fn topics_are_found_by_name_and_tag_and_totalled_by_tag() {
    let node = Node::start(BINARY, &[]);
    let http = Http::of(&node);
    for (name, team) in [("Orders", "shop"), ("returns", "shop"), ("reorders", "stock")] {
        run(&node, &format!("topic create {name} --partitions 2 --tag team={team}"), "");
        run(&node, &format!("produce {name}"), "a\nb\nc\n");
    }
    run(&node, "group create billing --tag team=shop", "");
    let names =
        |query: &str| each(&http.get(&format!("/topics?{query}")).expect(200)["topics"], "name");
    assert_eq!(names("search=ORDER"), json!(["Orders", "reorders"]));
    assert_eq!(names("tag=team:shop&search=re"), json!(["returns"]));
    assert!(!run(&node, "topic list --tag team=stock", "").contains("returns"));

    let listed = http.get("/topics?tag=team:shop").expect(200)["topics"].take();
    let bytes: u64 =
        listed.as_array().unwrap().iter().map(|it| it["bytes"].as_u64().unwrap()).sum();
    let page = http.get("/tags?limit=1").expect(200);
    let fields =
        ["value", "topics", "groups", "messages", "bytes"].map(|it| page["tags"][0][it].clone());
    assert_eq!(Value::from_iter(fields), json!(["shop", 2, 1, 6, bytes]));
    assert!(bytes > 0 && page["next_page_token"] == "team:stock", "{page}");
    wait_for(|| {
        run(&node, "produce reorders", "d\n");
        let total = http.get("/tags?page_token=team:stock").expect(200)["tags"][0].take();
        total["bytes_in_per_second"].as_f64() > Some(0.0)
    });
    run(&node, "topic alter reorders --untag team", "");
    assert!(!run(&node, "tag list", "").contains("stock"));
}

#[test]
fn a_tag_counts_what_is_no_topic_or_group_too() {
    let node = Node::start(BINARY, &[]);
    let http = Http::of(&node);
    run(&node, "topic create t", "");
    let config = json!({"topics": ["t"], "url": format!("{}/health/live", node.http_url())});
    let new = json!({"name": "c", "type": "http-sink", "config": config, "tags": {"team": "shop"}});
    http.post("/connectors", new).expect(201);
    let total = http.get("/tags").expect(200)["tags"][0].take();
    let counts = ["topics", "subjects", "connectors", "instances"].map(|it| total[it].clone());
    assert_eq!(Value::from_iter(counts), json!([0, 0, 1, 0]));
}

#[test]
fn a_protected_topic_stays_until_the_protection_is_taken_off() {
    let node = Node::start(BINARY, &[]);
    run(&node, "topic create t", "");
    run(&node, "topic protect t", "");
    assert!(run(&node, "topic describe t", "").contains("1 partition replica, protected"));
    assert_fails(&node, "topic delete t", "", "protected");
    run(&node, "topic protect t --off", "");
    run(&node, "topic delete t", "");
}

#[test]
fn raising_a_message_size_limit_names_the_settings_that_must_follow() {
    let node = Node::start(BINARY, &[]);
    assert!(
        !run(&node, "topic create t -c max.message.bytes=5000", "").contains("max.request.size")
    );
    let raised = run(&node, "topic alter t -c max.message.bytes=5000000", "");
    assert!(raised.contains("max.request.size") && !raised.contains("buffer.memory"), "{raised}");
    let raised = run(&node, "cluster settings --set message.max.bytes=200000000", "");
    assert!(
        raised.contains("buffer.memory") && raised.contains("socket.request.max.bytes"),
        "{raised}"
    );
}
