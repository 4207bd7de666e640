//! The audit log.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::MetadataRequest;
use millrace_harness::{BRISK, Cluster, Node, batch_of, requests, wait_for, wait_for_some};
use serde_json::{Value, json};

use super::{ADMIN_TOKEN, AUTHORIZER, BINARY, Bearer, SECURED, each, start};

const TOPIC: &str = "__millrace_audit";

/// Oldest first, each as `PRINCIPAL ACTION RESOURCE`.
fn lines(entries: &Value) -> Vec<String> {
    let line = |entry: &Value| {
        ["principal", "action", "resource"]
            .map(|it| entry[it].as_str().unwrap())
            .join(" ")
            .trim()
            .to_owned()
    };
    entries.as_array().unwrap().iter().rev().map(line).collect()
}

fn logged(admin: &Bearer, query: &str) -> Vec<String> {
    lines(&admin.get(&format!("/audit?{query}"))["entries"])
}

#[test]
fn logins_denials_and_changes_by_either_protocol_outlast_a_restart() {
    let (mut node, admin) = start(&[AUTHORIZER, ("allow.everyone.if.no.acl.found", "true")]);
    let ann = admin.create_user("ann", &["operator"]);
    ann.send("POST /topics", json!({"name": "a"})).expect(201);
    ann.send("POST /topics", json!({"name": "a"})).expect(409);
    ann.send("PUT /groups/g", json!({})).expect(200);
    ann.send("POST /groups/g/reset", json!({"topic": "a", "to": "latest"})).expect(200);
    ann.ask("DELETE /groups/g").expect(204);
    (0..3).for_each(|_| _ = ann.ask("GET /users").expect(403));
    admin.with("wrong").ask("GET /topics").expect(401);
    let mut client = node.client();
    let topic = client.create_topic("b", 1, &[]);
    let acl = json!({"principal": "User:*", "operation": "Delete", "resource": "Topic:b"});
    admin.send("POST /acls", json!({"acls": [acl]})).expect(201);
    client.call(9, &requests::produce(&topic, 0, batch_of(&["v"])));
    client.delete_topic(&topic);
    // A stop waits only so long for the log, and this machine may be slow.
    wait_for(|| logged(&admin, "kind=change").len() == 8);

    assert!(node.stop().success());
    node.restart();
    let changes = [
        "Administrator ChangeUser User:ann",
        "User:ann CreateTopic Topic:a",
        "User:ann PutGroup Group:g",
        "User:ann ResetGroup Group:g",
        "User:ann DeleteGroup Group:g",
        "User:ANONYMOUS CreateTopic Topic:b",
        "Administrator CreateAcl Topic:b",
        "User:ANONYMOUS DeleteTopic Topic:b",
    ];
    assert_eq!(logged(&admin, "kind=change"), changes);
    assert_eq!(logged(&admin, "kind=denial&resource=Topic"), ["User:ANONYMOUS Write Topic:b"]);
    assert_eq!(logged(&admin, "kind=failed_login"), ["token"]);
    assert!(logged(&admin, "kind=login&principal=ann")[0].starts_with("User:ann token "));
    let counts = each(&admin.get("/audit?kind=denial&principal=User:ann")["entries"], "count");
    assert_eq!(counts.as_array().unwrap().iter().filter_map(Value::as_u64).sum::<u64>(), 3);
    assert_eq!(admin.get("/audit?since=2999-01-01T00:00:00Z"), json!({"entries": []}));
    assert_eq!(admin.get("/audit?until=2001-01-01T00:00:00Z"), json!({"entries": []}));
}

#[test]
fn a_change_is_described_in_words() {
    let (_node, admin) = start(&[]);
    let topic = json!({"name": "a", "config": {"partitioning": "range"}, "tags": {"team": "shop"}});
    admin.send("POST /topics", topic).expect(201);
    let config = json!({"config": {"retention.ms": "5000000", "retention.bytes": null}});
    admin.send("PATCH /topics/a", config).expect(200);
    admin.send("PATCH /topics/a", json!({"tags": {"team": null}})).expect(200);
    admin.send("POST /topics/a/partitions/0/split", json!({})).expect(200);
    admin
        .send("PATCH /cluster/settings", json!({"config": {"log.retention.ms": "7000000"}}))
        .expect(200);
    admin.send("PUT /quotas", json!({"user": "ann", "producer_byte_rate": 1024})).expect(200);
    admin.send("PUT /groups/g", json!({"start": "latest"})).expect(200);
    let details = wait_for_some(|| {
        let entries = admin.get("/audit?kind=change")["entries"].take();
        (entries[0]["action"] == "PutGroup").then(|| each(&entries, "detail").to_string())
    });
    for words in [
        "team=shop",
        "reset retention.bytes, retention.ms=5000000",
        "remove team",
        "split partition 0",
        "set log.retention.ms",
        "producer_byte_rate=1024",
        "order=true, timeout_seconds=30, start=latest, ephemeral=false",
    ] {
        assert!(details.contains(words), "{words} is not in {details}");
    }
    assert!(!details.contains("7000000"), "a node's setting may be a secret: {details}");
}

#[test]
fn a_flood_of_denials_stays_small_and_pages_miss_nothing() {
    let (node, admin) = start(&[AUTHORIZER]);
    let names = Vec::from_iter((0..5000).map(|number| format!("t{number}")));
    node.client().call(9, &requests::metadata(&Vec::from_iter(names.iter().map(String::as_str))));
    let acl = |name| json!({"principal": "User:a", "operation": "Read", "resource": format!("Group:{name}")});
    admin
        .send("POST /acls", json!({"acls": Vec::from_iter(names[..1200].iter().map(acl))}))
        .expect(201);
    wait_for(|| logged(&admin, "kind=change&limit=9999").len() == 1200);
    assert!((200..500).contains(&logged(&admin, "kind=denial&limit=9999").len()));

    let (mut paged, mut query) = (Vec::new(), String::new());
    loop {
        let page = admin.get(&format!("/audit?resource=Group&limit=333{query}"));
        paged.splice(0..0, lines(&page["entries"]));
        let Some(token) = page["next_page_token"].as_str() else { break };
        query = format!("&page_token={token}");
    }
    let all = names[..1200].iter().map(|name| format!("Administrator CreateAcl Group:{name}"));
    assert_eq!(paged, Vec::from_iter(all));
    admin.ask("GET /audit?page_token=x").expect_problem(400, "page_token");
}

#[test]
fn nobody_writes_deletes_or_shortens_the_log_and_no_list_shows_it() {
    let (node, admin) = start(&[]);
    wait_for(|| !logged(&admin, "").is_empty());
    let path = format!("/topics/{TOPIC}");
    admin
        .send(&format!("POST {path}/messages"), json!({"messages": [{"value": "{}"}]}))
        .expect(403);
    admin
        .send(&format!("PATCH {path}"), json!({"config": {"retention.ms": 1}}))
        .expect_problem(400, "fixed");
    admin.ask(&format!("DELETE {path}")).expect(403);
    assert!(admin.send(&format!("POST {path}/convert"), json!({"confirm": true})).status >= 400);

    let mut client = node.client();
    let topic = client.find_topic(TOPIC).unwrap();
    let written = client.call(9, &requests::produce(&topic, 0, batch_of(&["{}"])));
    let code = written.responses[0].partition_responses[0].error_code;
    assert_eq!(code, ResponseError::InvalidTopicException.code());
    assert!(client.call(9, &MetadataRequest::default().with_topics(None)).topics.is_empty());
    assert_eq!(admin.get("/topics")["topics"], json!([]));
}

#[test]
fn reading_every_topic_by_acl_does_not_give_the_log() {
    let (node, admin) = start(&[AUTHORIZER]);
    let acl = json!({"principal": "User:*", "operation": "All", "resource": "Topic:*"});
    admin.send("POST /acls", json!({"acls": [acl]})).expect(201);
    let mut client = node.client();
    let topic = wait_for_some(|| client.find_topic(TOPIC));
    let fetched = client.call(12, &requests::fetch(&topic, 0, 0));
    let code = fetched.responses[0].partitions[0].error_code;
    assert_eq!(code, ResponseError::TopicAuthorizationFailed.code());
}

#[test]
fn a_node_that_nobody_secured_keeps_no_log() {
    let node = Node::start(BINARY, &[]);
    let anybody = Bearer::new(&node, "");
    anybody.send("POST /topics", json!({"name": "t"})).expect(201);
    assert_eq!(anybody.get("/audit"), json!({"entries": []}));
    assert_eq!(anybody.get("/cluster")["nodes"][0]["replicas"], 1);
}

#[test]
fn every_node_writes_to_the_log_which_outlasts_any_of_them() {
    let mut cluster = Cluster::start(BINARY, 3, &[BRISK, SECURED].concat());
    let admins = [1, 2, 3].map(|id| Bearer::new(&cluster[id], ADMIN_TOKEN));
    // A timeout may hide a change that took effect, or have one recorded twice.
    let has_all = |admin: &Bearer, count: usize| {
        let entries = admin.ask("GET /audit?kind=change").json["entries"].to_string();
        (0..count).all(|number| entries.contains(&format!("Policy:p{number}")))
    };
    let put = |admin: &Bearer, number: usize| {
        let policy = json!({"cedar": "forbid (principal, action, resource);"});
        wait_for(|| admin.send(&format!("PUT /policies/p{number}"), policy.clone()).status == 200);
    };
    admins.iter().enumerate().for_each(|(number, admin)| put(admin, number));
    wait_for(|| has_all(&admins[0], 3));

    let leader = wait_for_some(|| {
        let changes = admins[0].ask(&format!("GET /topics/{TOPIC}")).json["partitions"][0].take();
        changes["leader"]
            .as_i64()
            .filter(|_| changes["isr"].as_array().is_some_and(|isr| isr.len() == 3))
    });
    cluster[leader as i32].kill();
    let survivor = &admins[leader as usize % 3];
    put(survivor, 3);
    wait_for(|| has_all(survivor, 4));
}
