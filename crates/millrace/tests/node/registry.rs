//! The schema registry, by Confluent's API and by the command line.

use std::collections::BTreeSet;
use std::thread;

use millrace_harness::{Cluster, Node, PATIENT, wait_for};
use serde_json::{Value, json};

use crate::cli::{assert_fails, run};
use crate::http_client::{Answer, Http};

const BINARY: &str = env!("CARGO_BIN_EXE_millrace");

/// `request` is such as `GET /subjects`.
fn send(http: &Http, request: &str, body: Value) -> Answer {
    let body = if body.is_null() { String::new() } else { body.to_string() };
    http.raw(&request.replacen(' ', " /registry", 1), &[], &body)
}

/// A record with fields that are ints, of which those that end in `?` have a default.
fn record(fields: &str) -> Value {
    let field = |name: &str| match name.strip_suffix('?') {
        Some(name) => json!({"name": name, "type": "int", "default": 0}),
        None => json!({"name": name, "type": "int"}),
    };
    let fields = Vec::from_iter(fields.split_whitespace().map(field));
    json!({"schema": json!({"type": "record", "name": "R", "fields": fields}).to_string()})
}

fn with(mut body: Value, field: &str, value: Value) -> Value {
    body[field] = value;
    body
}

/// Each step has a request, its body, and either its answer or its error's code.
#[track_caller]
fn play(node: &Node, steps: &[(&str, Value, Result<Value, u32>)]) {
    for (request, body, expected) in steps {
        let Answer { status, head, json } = send(&Http::of(node), request, body.clone());
        assert!(head.contains("content-type: application/vnd.schemaregistry.v1+json"), "{head}");
        match expected {
            Ok(answer) => assert_eq!((status, &json), (200, answer), "{request}"),
            Err(code) => {
                assert_eq!(json["error_code"], *code, "{request}: {json}");
                assert!(code.to_string().starts_with(&status.to_string()), "{request}: {status}");
            }
        }
    }
}

fn placed(id: u32, version: u32) -> Result<Value, u32> {
    Ok(json!({"id": id, "version": version}))
}

const NONE: Value = Value::Null;

#[test]
fn versions_are_deleted_softly_and_then_for_good_and_an_id_is_never_given_again() {
    let mut node = Node::start(BINARY, &[]);
    let references = json!([{"name": "R", "subject": "a", "version": -1}]);
    let referrer = json!({"schema": r#"["null","R"]"#, "references": references});
    play(
        &node,
        &[
            ("GET /subjects", NONE, Ok(json!([]))),
            ("POST /subjects/a/versions", record("x"), placed(1, 1)),
            ("POST /subjects/a/versions", record("x"), placed(1, 1)),
            ("POST /subjects/b/versions", record("x"), placed(1, 1)),
            ("POST /subjects/a/versions", record("x y?"), placed(2, 2)),
            ("POST /subjects/c/versions", referrer, placed(3, 1)),
            ("GET /schemas/ids/1/subjects", NONE, Ok(json!(["a", "b"]))),
            ("GET /subjects/a/versions/2/referencedby", NONE, Ok(json!([3]))),
            ("POST /subjects/a", record("z"), Err(40403)),
            ("GET /subjects/a/versions/0", NONE, Err(42202)),
            ("GET /subjects/a/versions/3", NONE, Err(40402)),
            ("DELETE /subjects/a", NONE, Err(42206)),
            ("DELETE /subjects/c?permanent=true", NONE, Err(40405)),
            ("DELETE /subjects/c?dry_run=true", NONE, Err(42205)),
            ("DELETE /subjects/c", NONE, Ok(json!([1]))),
            ("DELETE /subjects/c", NONE, Err(40404)),
            ("GET /subjects/c/versions", NONE, Err(40401)),
            ("GET /subjects?deletedOnly=true", NONE, Ok(json!(["c"]))),
            ("GET /schemas/ids/3/schema", NONE, Ok(json!(["null", "R"]))),
            ("DELETE /subjects/a/versions/latest", NONE, Ok(json!(2))),
            ("DELETE /subjects/a/versions/2", NONE, Err(40406)),
            ("DELETE /subjects/a/versions/2?permanent=true", NONE, Err(42206)),
            ("DELETE /subjects/c?permanent=true", NONE, Ok(json!([1]))),
            ("DELETE /subjects/a/versions/2?permanent=true", NONE, Ok(json!(2))),
        ],
    );
    node.kill();
    node.restart();
    play(
        &node,
        &[
            ("GET /schemas/ids/3", NONE, Err(40403)),
            ("GET /subjects?deleted=true&offset=1", NONE, Ok(json!(["b"]))),
            ("POST /subjects/a/versions", record("x y?"), placed(4, 2)),
        ],
    );
    let http = Http::of(&node);
    assert_eq!(http.get("/topics/__millrace_schemas/messages").status, 403);
    let row = json!({"messages": [{"key": "last-id", "value": "0"}]});
    http.post("/topics/__millrace_schemas/messages", row).expect_problem(403, "internal topic");
}

#[test]
fn each_level_checks_its_directions_against_its_versions() {
    let node = Node::start(BINARY, &[]);
    let http = Http::of(&node);
    for fields in ["old", "old? new?"] {
        send(&http, "POST /subjects/s/versions", record(fields)).expect(200);
    }
    send(&http, "PUT /config/t", json!({"compatibility": "NONE"})).expect(200);
    // The first drops what version 1 needs, and the second needs what only version 2 writes.
    let candidates = ["new?", "old new", "old other"];
    for (level, verdicts) in [
        ("NONE", [true, true, true]),
        ("BACKWARD", [true, true, false]),
        ("BACKWARD_TRANSITIVE", [true, false, false]),
        ("FORWARD", [true, true, true]),
        ("FORWARD_TRANSITIVE", [false, true, true]),
        ("FULL", [true, true, false]),
        ("FULL_TRANSITIVE", [false, false, false]),
    ] {
        send(&http, "PUT /config", json!({"compatibility": level})).expect(200);
        let check = |fields| {
            send(&http, "POST /compatibility/subjects/s/versions", record(fields)).expect(200)
        };
        assert_eq!(candidates.map(|it| check(it)["is_compatible"] == true), verdicts, "{level}");
    }
    let refusal = send(&http, "POST /subjects/s/versions", record("new?")).expect(409);
    assert!(
        refusal["message"].as_str().unwrap().contains("version 1 cannot read it, at R.old"),
        "{refusal}"
    );
    play(
        &node,
        &[
            ("POST /subjects/t/versions", record("old"), placed(1, 1)),
            ("POST /subjects/t/versions", record("other"), placed(3, 2)),
            ("GET /config/s", NONE, Err(40408)),
            (
                "GET /config/s?defaultToGlobal=true",
                NONE,
                Ok(json!({"compatibilityLevel": "FULL_TRANSITIVE"})),
            ),
            ("PUT /config", json!({"compatibility": "SOME"}), Err(42203)),
        ],
    );
}

#[test]
fn import_mode_keeps_ids_and_what_is_not_built_is_refused() {
    let node = Node::start(BINARY, &[]);
    let import = |fields, id: u32| with(with(record(fields), "id", json!(id)), "version", json!(5));
    let mode = |mode: &str| json!({"mode": mode});
    play(
        &node,
        &[
            ("POST /subjects/a/versions", import("x", 70), Err(42205)),
            ("PUT /mode", mode("IMPORT"), Ok(mode("IMPORT"))),
            ("POST /subjects/a/versions", record("x"), Err(42205)),
            ("POST /subjects/a/versions", import("x", 70), placed(70, 5)),
            ("POST /subjects/a/versions", import("x", 70), placed(70, 5)),
            ("POST /subjects/b/versions", import("y", 70), Err(42205)),
            ("POST /subjects/a/versions", import("y", 71), Err(42205)),
            ("PUT /mode", mode("READONLY"), Ok(mode("READONLY"))),
            ("POST /subjects/a/versions", record("x"), placed(70, 5)),
            ("DELETE /subjects/a", NONE, Err(42205)),
            ("PUT /mode/a", mode("READWRITE"), Ok(mode("READWRITE"))),
            ("POST /subjects/a/versions", record(""), placed(71, 6)),
            ("PUT /mode", mode("IMPORT"), Err(42205)),
            (
                "POST /subjects/a/versions",
                with(record("x"), "ruleSet", json!({"domainRules": [{}]})),
                Err(42205),
            ),
            ("POST /subjects/:.other:a/versions", record("x"), Err(42205)),
            ("PUT /config/a", json!({"alias": "b"}), Err(42205)),
            ("POST /subjects/a/versions", json!({"schema": "{"}), Err(42201)),
            ("POST /subjects/a/versions", json!({"schema": "x".repeat(1_100_000)}), Err(42209)),
            ("GET /exporters", NONE, Err(404)),
        ],
    );
}

#[test]
fn a_default_of_another_type_is_refused_unless_its_schema_was_imported() {
    let node = Node::start(BINARY, &[]);
    let fields = [json!({"name": "x", "type": "int", "default": null})];
    let flawed = json!({"type": "record", "name": "R", "fields": fields});
    let (flawed, import) = (json!({"schema": flawed.to_string()}), json!({"mode": "IMPORT"}));
    play(
        &node,
        &[
            ("POST /subjects/a/versions", flawed.clone(), Err(42201)),
            ("POST /compatibility/subjects/a/versions", flawed.clone(), Err(42201)),
            ("PUT /mode/a", import.clone(), Ok(import.clone())),
            ("POST /subjects/a/versions", with(flawed.clone(), "id", json!(7)), placed(7, 1)),
            ("DELETE /mode/a", NONE, Ok(import)),
            ("POST /subjects/a/versions", flawed.clone(), placed(7, 1)),
            ("POST /subjects/b/versions", flawed, placed(7, 1)),
            ("POST /subjects/a/versions", record("x?"), placed(8, 2)),
        ],
    );
}

#[test]
fn ids_are_given_once_by_racing_nodes_and_through_the_loss_of_each() {
    let mut cluster = Cluster::start(BINARY, 3, &[]);
    let (mut ids, mut dead) = (BTreeSet::new(), None::<i32>);
    for round in 0..4 {
        let live =
            Vec::from_iter((1..=3).filter(|id| Some(*id) != dead).map(|id| Http::of(&cluster[id])));
        let register = |at: usize, count: usize| {
            let (body, mut id) = (record(&format!("f{round}_{at}_{count}?")), None);
            wait_for(|| {
                id = send(&live[at], "POST /subjects/s/versions", body.clone()).json["id"].as_u64();
                id.is_some()
            });
            let id = id.unwrap();
            wait_for(|| {
                let read =
                    send(&live[(at + 1) % live.len()], &format!("GET /schemas/ids/{id}"), NONE);
                read.status != 503 && {
                    assert_eq!(read.expect(200)["schema"], body["schema"]);
                    true
                }
            });
            id
        };
        thread::scope(|scope| {
            let racer = |at| scope.spawn(move || [0, 1, 2, 3].map(|count| register(at, count)));
            for racer in Vec::from_iter((0..live.len()).map(racer)) {
                assert!(racer.join().unwrap().into_iter().all(|id| ids.insert(id)));
            }
        });
        if let Some(id) = dead.take() {
            cluster[id].restart();
        }
        if round < 3 {
            cluster.wait_until_in_sync("__millrace_schemas");
            cluster[round + 1].kill();
            dead = Some(round + 1);
        }
    }
    assert_eq!(ids, BTreeSet::from_iter(1..=36));
    let versions = send(&Http::of(&cluster[3]), "GET /subjects/s/versions", NONE).expect(200);
    assert_eq!(versions, json!(Vec::from_iter(1..=36)));
}

#[test]
fn commands_and_the_console_manage_schemas_and_decode_messages() {
    let node = Node::start(BINARY, &[PATIENT, &[("registry.listener", "127.0.0.1:0")]].concat());
    let (http, text) =
        (Http::of(&node), |fields| record(fields)["schema"].as_str().unwrap().to_owned());
    let saved = format!("\u{feff}{}\r\n", text("x"));
    assert_eq!(run(&node, "schema create t-value -", &saved), "Version 1, id 1.\n");
    assert_eq!(run(&node, "schema find t-value -", &text("x")), "Version 1, id 1.\n");
    assert_fails(&node, "schema check t-value -", &text("y"), "at R.y");
    assert_fails(&node, "schema describe other", "", "Subject 'other' not found");
    assert_eq!(run(&node, "schema compatibility t-value --set full", ""), "FULL\n");
    assert_eq!(run(&node, "schema compatibility t-value --reset", ""), "BACKWARD\n");
    assert_eq!(run(&node, "schema mode", ""), "READWRITE\n");
    assert_eq!(run(&node, "schema tag t-value team=shop", ""), "team=shop\n");
    assert_eq!(
        run(&node, "schema list", ""),
        "SUBJECT  VERSION  ID  TYPE\nt-value  1        1   AVRO\n"
    );

    let log = node.log();
    let address =
        log.split("registry listens on ").nth(1).unwrap().split_whitespace().next().unwrap();
    let at_root = Http { address: address.to_owned() };
    assert_eq!(at_root.raw("GET /subjects", &[], "").expect(200), json!(["t-value"]));
    assert_eq!(at_root.get("/topics").status, 404);

    run(&node, "topic create t --partitions 1", "");
    let values =
        ["\0\0\0\0\x01\x0e", "\0\0\0\0\x01", "\0\0\0\0\x09\x0e"].map(|it| json!({"value": it}));
    assert!(http.post("/topics/t/messages", json!({"messages": values})).status < 300);
    assert_eq!(
        run(&node, "consume t --count 3", ""),
        "{\"x\":7}\n\0\0\0\0\x01\n\0\0\0\0\x09\x0e\n"
    );
    assert_eq!(run(&node, "consume t --count 1 --raw", ""), "\0\0\0\0\x01\x0e\n");
    assert!(
        run(&node, "message describe t --offset 1", "")
            .contains("Schema: 1, which it does not fit")
    );
    for (page, words) in [
        ("/schemas?tag=team:shop", "t-value"),
        ("/schemas/t-value", "AVRO"),
        ("/schemas/t-value/tags", "team:shop"),
        ("/schemas/t-value/delete", "For good"),
        ("/new/schema?subject=t-value", "record"),
        ("/registry-settings", "FULL_TRANSITIVE"),
        ("/topics/t/message?partition=0&offset=0", "Decoded by"),
    ] {
        let html = http.raw(&format!("GET {page}"), &[], "").expect(200);
        assert!(html.as_str().unwrap().contains(words), "{page}");
    }

    // So many that do not fit take several pages, which must leave none out.
    let misfits = vec![json!({"value": "\0\0\0\0\x01"}); 600];
    assert!(http.post("/topics/t/messages", json!({"messages": misfits})).status < 300);
    assert_eq!(run(&node, "consume t --until-end", "").lines().count(), 603);
    run(&node, "schema delete t-value", "");
    assert_eq!(run(&node, "consume t --count 1", ""), "{\"x\":7}\n");
}
