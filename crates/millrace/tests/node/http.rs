//! The HTTP API: topics, errors and the guard.

use std::os::unix::fs::PermissionsExt;

use millrace_harness::Node;
use millrace_manage::HttpServer;
use millrace_settings::Settings;
use serde_json::{Value, json};

use crate::http_client::Http;

pub fn start(settings: &[(&str, &str)]) -> (Node, Http) {
    let node = Node::start(env!("CARGO_BIN_EXE_millrace"), settings);
    let http = Http::of(&node);
    (node, http)
}

#[tokio::test]
async fn a_node_that_is_still_starting_is_live_but_not_ready() {
    let (settings, _) = Settings::load([("http.listener", "127.0.0.1:0")]).unwrap();
    let server = HttpServer::start(&settings).unwrap();
    let http = Http { address: server.address().to_string() };
    http.raw("GET /health/live", &[], "").expect(200);
    http.raw("GET /health/ready", &[], "").expect_problem(503, "starting");
    http.get("/topics").expect_problem(503, "starting");
    server.stop().await;
}

#[test]
fn a_topic_is_created_changed_and_deleted() {
    let (_node, http) = start(&[("node.id", "7")]);
    let new = json!({"name": "orders", "partition_count": 2, "config": {"retention.ms": 5000, "durability": "buffered"}});
    let created = http.post("/topics", new.clone()).expect(201);
    assert_eq!(created, http.get("/topics/orders").expect(200));
    assert_eq!(created["config"]["retention.ms"], "5000");
    assert_eq!(created["partition_replicas"], 2);
    let partition = json!({"id": 1, "leader": 7, "replicas": [7], "isr": [7], "earliest_offset": 0,
        "latest_offset": 0, "bytes": 0, "state": "open", "parents": [], "range": null,
        "messages_in_per_second": 0.0, "bytes_in_per_second": 0.0, "bytes_out_per_second": 0.0});
    assert_eq!(created["partitions"][1], partition);
    http.post("/topics", new).expect_problem(409, "orders");

    let change = json!({"partition_count": 3, "config": {"retention.ms": null, "deletion.protection": true}});
    let changed = http.send("PATCH", "/topics/orders", change.clone()).expect(200);
    assert_eq!(changed["overrides"], json!(["deletion.protection", "durability"]));
    assert_eq!(changed["config"]["retention.ms"], "604800000");
    assert_eq!(http.send("PATCH", "/topics/orders", change).expect(200), changed);
    let cluster = http.get("/cluster").expect(200);
    let node = ["id", "alive", "leaders", "replicas"].map(|it| cluster["nodes"][0][it].clone());
    assert_eq!(Value::from_iter(node), json!([7, true, 3, 3]));
    assert_eq!(cluster["controller"], 7);

    http.send("DELETE", "/topics/orders", Value::Null).expect_problem(409, "deletion.protection");
    http.send("PATCH", "/topics/orders", json!({"config": {"deletion.protection": "false"}}))
        .expect(200);
    http.send("DELETE", "/topics/orders?dry_run=true", Value::Null).expect_problem(400, "dry_run");
    http.send("DELETE", "/topics/orders", Value::Null).expect(204);
    http.get("/topics/orders").expect_problem(404, "orders");
}

#[test]
fn a_change_with_one_bad_part_changes_nothing() {
    let (_node, http) = start(&[]);
    let before = http.post("/topics", json!({"name": "t", "partition_count": 2})).expect(201);
    for change in [
        json!({"partition_count": 3, "config": {"retention.ms": "soon"}}),
        json!({"partition_count": 1, "config": {"retention.ms": "1"}}),
        json!({"partition_count": 3, "replication_factor": 2}),
        json!({"partition_count": 3, "tags": {"te:am": "a"}}),
        json!({"partition_count": 3, "config": {"retention.sm": null}}),
    ] {
        http.send("PATCH", "/topics/t", change).expect_problem(400, "");
    }
    assert_eq!(http.get("/topics/t").expect(200), before);
}

#[test]
fn topics_are_listed_in_pages_by_name() {
    let (_node, http) = start(&[]);
    for name in ["c", "a", "b"] {
        http.post("/topics", json!({"name": name, "config": null, "tags": {}})).expect(201);
    }
    let first = http.get("/topics?limit=2").expect(200);
    let token = first["next_page_token"].as_str().unwrap();
    let second = http.get(&format!("/topics?limit=2&page_token={token}")).expect(200);
    let names = |page: &Value| {
        page["topics"].as_array().unwrap().iter().map(|it| it["name"].clone()).collect::<Value>()
    };
    assert_eq!((names(&first), names(&second)), (json!(["a", "b"]), json!(["c"])));
    assert_eq!(second.get("next_page_token"), None);
}

#[test]
fn every_error_is_a_problem_document_that_names_its_cause() {
    let (_node, http) = start(&[]);
    for (body, words) in [
        ("{", "JSON"),
        ("{}", "name"),
        (r#"["t", 1, 1]"#, "object"),
        (r#"{"name": "t", "partitions": 3}"#, "partition_count"),
        (r#"{"name": "t", "partition_count": "many"}"#, "partition_count"),
        (r#"{"name": "t", "partition_count": 0}"#, "artition"),
        (r#"{"name": "t", "partition_count": 1000000}"#, "artition"),
        (r#"{"name": "t", "replication_factor": 3}"#, "eplica"),
        (r#"{"name": "a/b"}"#, "name"),
        (r#"{"name": "t", "tags": {"te:am": "a"}}"#, "tags"),
        (r#"{"name": "t", "config": {"retention.sm": "1"}}"#, "did you mean retention.ms"),
        (r#"{"name": "t", "config": {"storage.engine": "tape"}}"#, "storage.engine"),
    ] {
        http.raw("POST /api/v1/topics", &[], body).expect_problem(400, words);
    }
    http.get("/topics?tag=:a").expect_problem(400, "tags");
    http.get("/topics?limit=0").expect_problem(400, "limit");
    http.get("/topics/%ff").expect_problem(400, "UTF-8");
    http.get("/nothing").expect_problem(404, "openapi.json");
    http.send("PUT", "/topics", Value::Null).expect_problem(405, "PUT");
    http.raw("POST /api/v1/topics", &["Content-Length: 99999999999"], "")
        .expect_problem(413, "bytes");
    http.raw("POST /api/v1/topics", &[], &" ".repeat(17 << 20)).expect_problem(413, "bytes");
    assert_eq!(http.get("/topics").expect(200), json!({"topics": []}));
}

#[test]
fn the_openapi_document_is_whole() {
    let (_node, http) = start(&[]);
    let document = http.get("/openapi.json").expect(200);
    assert!(document["paths"]["/api/v1/topics/{topic}/messages"]["post"].is_object());
    let text = document.to_string();
    let references: Vec<_> =
        text.split(r##""$ref":"#"##).skip(1).filter_map(|rest| rest.split('"').next()).collect();
    assert!(references.contains(&"/components/schemas/Problem"));
    for reference in references {
        assert!(document.pointer(reference).is_some(), "{reference}");
    }
}

#[test]
fn a_web_page_cannot_drive_a_local_node() {
    let (_node, http) = start(&[("http.allowed.hosts", "millrace.example")]);
    let create = |header: &str| http.raw("POST /api/v1/topics", &[header], r#"{"name": "t"}"#);
    create("Host: rebound.example").expect_problem(403, "http.allowed.hosts");
    create("Host: localhost.rebound.example").expect_problem(403, "http.allowed.hosts");
    for origin in ["http://other.example", "null", "http://127.0.0.1:1"] {
        create(&format!("Origin: {origin}")).expect_problem(403, "origin");
    }
    http.raw("GET /health/live", &["Host: rebound.example"], "").expect(403);

    create(&format!("Origin: http://{}", http.address)).expect(201);
    for host in ["LOCALHOST:9644", "[::1]:9644", "millrace.example"] {
        http.raw("GET /api/v1/topics", &[&format!("Host: {host}")], "").expect(200);
    }
}

#[test]
fn a_configured_token_is_needed_everywhere_but_for_health() {
    let (node, http) = start(&[("http.admin.token", "sesame")]);
    let list = |header: &str| http.raw("GET /api/v1/topics", &[header], "");
    assert!(http.get("/topics").head.contains("www-authenticate: bearer"));
    http.get("/openapi.json").expect_problem(401, "token");
    http.get("/nothing").expect_problem(401, "token");
    for wrong in ["Bearer sesam", "Bearer sesame1", "Bearer", "Basic c2VzYW1lOg==", "Basic !"] {
        list(&format!("Authorization: {wrong}")).expect_problem(401, "token");
    }
    list("Authorization: Bearer sesame").expect(200);
    list("Authorization: basic YW55b25lOnNlc2FtZQ==").expect(200);
    http.raw("GET /health/live", &[], "").expect(200);
    http.raw("GET /health/ready", &[], "").expect(200);
    assert!(!node.log().contains("sesame"));
}

#[test]
fn off_loopback_a_token_is_generated_once_for_the_owner_alone() {
    let (mut node, http) = start(&[]);
    let file = node.data_dir().join("admin.token");
    assert!(!file.exists());
    node.set("http.listener", &http.address.replace("127.0.0.1", "0.0.0.0"));
    node.restart();
    let token = std::fs::read_to_string(&file).unwrap().trim().to_owned();
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(node.log().contains("admin.token") && !node.log().contains(&token));

    node.restart();
    http.get("/topics").expect_problem(401, "token");
    http.raw("GET /api/v1/topics", &[&format!("Authorization: Bearer {token}")], "").expect(200);
}
