//! Who may create a connector, and the commands for one.

use millrace_harness::wait_for;
use serde_json::json;

use super::commands::run;
use super::{ADMIN_TOKEN, each, start};

/// No socket can have this port, so nothing is ever delivered.
const ALLOWED: &str = "127.0.0.1:0";

#[test]
fn a_connector_needs_the_rights_to_its_topics_and_an_address_that_is_allowed() {
    let (_node, admin) = start(&[("connector.allowed.hosts", ALLOWED)]);
    for name in ["in", "dead", "other"] {
        admin.send("POST /topics", json!({ "name": name })).expect(201);
    }
    let ann = admin.create_user("ann", &[]);
    let permit = |name: &str, rest: &str| {
        admin.put_policy(name, &format!(r#"permit (principal == User::"ann", {rest};"#));
    };
    let create = |address: &str, team: &str| {
        let config = json!({"topics": ["in"], "dead_letter_topic": "dead",
            "url": format!("http://{address}"), "credentials": {"token": "hunter2"}});
        let tags = json!({ "team": team });
        ann.send(
            "POST /connectors",
            json!({"name": "c", "type": "http-sink", "config": config, "tags": tags}),
        )
    };
    permit(
        "own",
        r#"action, resource is Connector) when { resource.hasTag("team") && resource.getTag("team") == "a" }"#,
    );
    create(ALLOWED, "b").expect_problem(403, r#"may not Create Connector::"c""#);
    create(ALLOWED, "a").expect_problem(403, r#"may not Read Topic::"in""#);
    permit("read", r#"action == Action::"Read", resource == Topic::"in")"#);
    create(ALLOWED, "a").expect_problem(403, r#"may not Write Topic::"dead""#);
    permit("write", r#"action == Action::"Write", resource == Topic::"dead")"#);
    create("localhost:0", "a").expect_problem(403, "connector.allowed.hosts");
    create(ALLOWED, "a").expect(201);
    create(ALLOWED, "a").expect_problem(409, "already exists");

    let widened = ann.send("PATCH /connectors/c", json!({"config": {"topics": ["in", "other"]}}));
    widened.expect_problem(403, r#"may not Read Topic::"other""#);
    assert_eq!(each(&ann.get("/connectors?tag=team:a")["connectors"], "name"), json!(["c"]));
    assert_eq!(ann.get("/connectors?tag=team:b")["connectors"], json!([]));
    ann.ask("POST /connectors/c/pause").expect(200);
    ann.ask("DELETE /connectors/c").expect(204);
    let log = admin.get("/audit?kind=change&limit=1000").to_string();
    assert!(
        ["CreateConnector", "PauseConnector", "DeleteConnector"].iter().all(|it| log.contains(it))
    );
    assert!(!log.contains("hunter2"));
}

#[test]
fn who_may_not_read_a_sinks_topics_neither_sees_its_error_nor_resumes_it() {
    let (_node, admin) = start(&[]);
    admin.send("POST /topics", json!({"name": "t"})).expect(201);
    admin.send("POST /topics/t/messages", json!({"messages": [{"value": "a"}]})).expect(200);
    let config = json!({"topics": ["t"], "url": format!("http://{ALLOWED}")});
    let sink = json!({"name": "c", "type": "http-sink", "config": config});
    admin.send("POST /connectors", sink).expect(201);
    let ann = admin.create_user("ann", &[]);
    admin.put_policy("own", r#"permit (principal == User::"ann", action, resource is Connector);"#);
    wait_for(|| admin.get("/connectors/c")["error"].to_string().contains("cannot reach"));
    wait_for(|| ann.get("/connectors/c")["error"].to_string().contains("shown only to"));
    let tagged = ann.send("PATCH /connectors/c", json!({"tags": {"a": "b"}})).expect(200);
    assert!(tagged["error"].to_string().contains("shown only to"), "{tagged}");

    ann.ask("POST /connectors/c/pause").expect(200);
    ann.ask("POST /connectors/c/resume").expect_problem(403, r#"may not Read Topic::"t""#);
    let group = admin.ask("POST /connectors/c/resume").expect(200)["group"].take();

    let reset = json!({"topic": "t", "to": "latest", "force": true});
    let request = format!("POST /groups/{}/reset", group.as_str().unwrap());
    admin
        .create_user("bob", &["operator"])
        .send(&request, reset)
        .expect_problem(403, "may not Alter");
}

#[test]
fn an_operators_sink_decodes_only_by_schemas_that_its_author_may_describe() {
    let (_node, admin) = start(&[("connector.allowed.hosts", ALLOWED)]);
    for name in ["t", "dead"] {
        admin.send("POST /topics", json!({"name": name, "partition_count": 1})).expect(201);
    }
    for (subject, field) in [("t-value", "own"), ("payroll", "salary"), ("shop.Item", "price")] {
        let schema =
            json!({"type": "record", "name": "R", "fields": [{"name": field, "type": "int"}]});
        let request = format!("POST /registry/subjects/{subject}/versions");
        admin.send_raw(&request, &json!({"schema": schema.to_string()})).expect(200);
    }
    let ann = admin.create_user("ann", &["operator"]);
    admin.put_policy(
        "hide",
        r#"forbid (principal == User::"ann", action, resource == Subject::"payroll");"#,
    );
    // It passes nothing, so a message is either decoded and dropped, or a dead letter.
    let config = json!({"topics": ["t"], "url": format!("http://{ALLOWED}"),
        "filter": {"key": "."}, "dead_letter_topic": "dead"});
    let sink = json!({"name": "c", "type": "http-sink", "config": config});
    ann.send("POST /connectors", sink).expect(201);

    let refused_of_all_three = || {
        let messages =
            [1_u8, 2, 3].map(|id| json!({"value": format!("\0\0\0\0{}\x02", char::from(id))}));
        admin.send("POST /topics/t/messages", json!({ "messages": messages })).expect(200);
        wait_for(|| admin.get("/connectors/c")["lag"] == 0);
        let letters = admin.get("/topics/dead/messages?offset=0").to_string();
        [1, 2, 3].map(|id| letters.matches(&format!("no subject of schema {id}")).count())
    };
    assert_eq!(refused_of_all_three(), [0, 1, 0]);
    admin.ask("DELETE /users/ann").expect(204);
    assert_eq!(refused_of_all_three(), [0, 2, 1]);
}

#[test]
fn a_connector_is_managed_from_the_command_line() {
    let (node, admin) = start(&[]);
    admin.send("POST /topics", json!({"name": "t"})).expect(201);
    let say = |arguments: &str, input: &str| {
        run(&node, ADMIN_TOKEN, &format!("connector {arguments}"), input)
    };
    let file = format!(
        "\u{feff}{{\r\n\"url\": \"http://{ALLOWED}\", \"credentials\": {{\"token\": \"hunter2\"}}}}\r\n"
    );
    let created =
        say("create c --type http-sink --file - --config topics=t --tag team=a", &file).unwrap();
    assert!(created.starts_with("Connector c: http-sink, running") && !created.contains("hunter2"));
    assert!(
        say(r#"alter c --config filter={"key":"^a"} --untag team"#, "").unwrap().contains("^a")
    );
    assert!(say("alter c --config colour=red", "").unwrap_err().contains("unknown field `colour`"));
    say("pause c", "").unwrap();
    assert_eq!(
        say("list", "").unwrap(),
        "CONNECTOR  TYPE       STATE   LAG  EXPIRED  TAGS  ERROR\nc          http-sink  paused  0    0\n"
    );
    assert!(say("resume c", "").unwrap().contains("running"));
    assert!(say("promote c", "").unwrap_err().contains("only a kafka-source"));
    say("delete c", "").unwrap();
    assert!(say("describe c", "").unwrap_err().contains("no such connector"));
}
