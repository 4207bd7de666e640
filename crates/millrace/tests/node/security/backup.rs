//! A backup of one cluster, restored into another.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use super::commands::run;
use super::routes::furnish;
use super::{ADMIN_TOKEN, AUTHORIZER, Bearer, each, start};

const SETTINGS: &[(&str, &str)] = &[AUTHORIZER, ("node.id", "1")];

fn entries(admin: &Bearer) -> Value {
    admin.ask("POST /cluster/backup").expect(200)["entries"].take()
}

fn write(admin: &Bearer, count: usize) {
    let messages = vec![json!({"value": "v"}); count];
    admin.send("POST /topics/orders/messages", json!({"messages": messages})).expect(200);
}

#[test]
fn a_backup_brings_back_all_that_it_holds_and_overwrites_nothing_unasked() {
    let ((old, before), (new, after)) = (start(SETTINGS), start(SETTINGS));
    furnish(&before);
    let user = json!({"name": "alice", "password": "a long password", "roles": ["viewer"]});
    let token = before.send("POST /users", user).expect(201)["token"].as_str().unwrap().to_owned();
    for (request, body) in [
        ("PATCH /cluster/settings", json!({"config": {"log.retention.ms": 5_000_000}})),
        (
            "POST /topics",
            json!({"name": "ranged", "config": {"partitioning": "range", "range.lanes": 1}}),
        ),
        ("POST /topics", json!({"name": "orders", "config": {"retention.ms": 7_000_000}})),
        ("PUT /groups/readers", json!({"order": false})),
    ] {
        assert!(before.send(request, body).status < 300, "{request}");
    }
    write(&before, 5);
    before
        .send("POST /groups/readers/reset", json!({"topic": "orders", "to": {"offset": 3}}))
        .expect(200);

    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("backup.json");
    let back_up = format!("cluster backup {}", file.display());
    assert!(run(&old, &token, &back_up, "").is_err() && !file.exists());
    run(&old, ADMIN_TOKEN, &back_up, "").unwrap();
    assert!(run(&old, ADMIN_TOKEN, &back_up, "").unwrap_err().contains("must be a new file"));
    let text = fs::read_to_string(&file).unwrap();
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(!text.contains(&token) && !text.contains("a long password"));

    let saved_on_windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let restore = |options: &str| {
        run(&new, ADMIN_TOKEN, &format!("cluster restore -{options}"), &saved_on_windows)
    };
    assert!(restore(" --dry-run").unwrap().contains("user alice"));
    assert_eq!(entries(&after), json!([]));
    assert!(restore("").unwrap().contains("lowered to the partition's end"));
    assert!(restore("").unwrap().contains("0 created, 0 replaced"));
    let cursors = || each(&after.get("/groups/readers")["partitions"], "consumer_offset");
    assert_eq!(cursors(), json!([0]));
    after.with(&token).get("/cluster");

    write(&after, 5);
    after.send("PATCH /users/alice", json!({"roles": ["operator"]})).expect(200);
    after.send("PATCH /topics/orders", json!({"tags": {"team": "new"}})).expect(200);
    assert!(restore("").unwrap_err().contains("3 items"));
    assert_eq!(cursors(), json!([0]));
    restore(" --overwrite").unwrap();
    assert_eq!(entries(&after), entries(&before));

    let newer = text.replacen("\"format\": 1", "\"format\": 2", 1);
    assert!(run(&new, ADMIN_TOKEN, "cluster restore -", &newer).unwrap_err().contains("format 2"));
    let cut = run(&new, ADMIN_TOKEN, "cluster restore -", &text[..text.len() / 2]);
    assert!(cut.unwrap_err().contains("not a whole backup"));
}

#[test]
fn a_restored_registry_has_its_ids_references_deletions_and_rules() {
    let ((_old, before), (_new, after)) = (start(&[]), start(&[]));
    let call = |admin: &Bearer, request: &str, body: Value| {
        admin.send_raw(&request.replacen(' ', " /registry", 1), &body)
    };
    let item = json!({"type": "record", "name": "Item", "fields": []}).to_string();
    let order =
        json!({"type": "record", "name": "Order", "fields": [{"name": "a", "type": "Item"}]});
    let references = json!([{"name": "Item", "subject": "item", "version": 1}]);
    for (request, body) in [
        ("POST /subjects/item/versions", json!({"schema": item})),
        (
            "POST /subjects/order/versions",
            json!({"schema": order.to_string(), "references": references}),
        ),
        ("POST /subjects/gr%C3%B6%C3%9Fe/versions", json!({"schema": "{}", "schemaType": "JSON"})),
        ("POST /subjects/soft/versions", json!({"schema": "\"int\""})),
        ("POST /subjects/hard/versions", json!({"schema": "\"long\""})),
        ("DELETE /subjects/soft", Value::Null),
        ("DELETE /subjects/hard", Value::Null),
        ("DELETE /subjects/hard?permanent=true", Value::Null),
        ("PUT /config/order", json!({"compatibility": "FULL"})),
        ("PUT /mode/order", json!({"mode": "READONLY"})),
        ("PUT /subjects/item/tags", json!({"team": "shop"})),
    ] {
        call(&before, request, body).expect(200);
    }
    let backup = before.ask("POST /cluster/backup").expect(200);
    let outcomes = after.send("POST /cluster/restore", json!({"backup": backup})).expect(200);
    assert_eq!(each(&outcomes["entries"], "outcome"), json!(["created", "created"]));

    for path in ["schemas?deleted=true", "config/order", "mode/order", "subjects/item/tags"] {
        let get = |admin| call(admin, &format!("GET /{path}"), Value::Null).expect(200);
        assert_eq!(get(&after), get(&before));
    }
    assert_eq!(call(&after, "DELETE /subjects/item", Value::Null).json["error_code"], 42206);
    let register = |schema: &str| {
        call(&after, "POST /subjects/new/versions", json!({"schema": schema})).expect(200)["id"]
            .take()
    };
    // Messages may still carry id 5, whose schema was deleted for good.
    assert_eq!([register("\"int\""), register("\"double\"")], [4, 6]);
}

#[test]
fn a_registry_is_completed_but_never_merged_with_another() {
    let (_node, admin) = start(&[]);
    let restore = |rows: Value| {
        let entries = json!([{"kind": "schemas", "rows": rows}]);
        let backup = json!({"format": 1, "cluster": "c", "taken": "2027-01-01T00:00:00Z", "entries": entries});
        let outcomes =
            admin.send("POST /cluster/restore", json!({"backup": backup, "overwrite": true}));
        outcomes.expect(200)["entries"][0]["outcome"].take()
    };
    assert_eq!(restore(json!({"a": "1"})), "created");
    assert_eq!(restore(json!({"a": "1", "b": "2"})), "created");
    assert_eq!(restore(json!({"a": "1"})), "unchanged");
    assert_eq!(restore(json!({"a": "other", "b": "2"})), "conflict");
    assert_eq!(restore(json!({"a": "1", "c": "3"})), "conflict");
    assert_eq!(entries(&admin), json!([{"kind": "schemas", "rows": {"a": "1", "b": "2"}}]));
}
