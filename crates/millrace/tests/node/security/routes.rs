//! Walks every route of the OpenAPI document, as callers who may not use it.

use millrace_harness::{Cluster, PATIENT, wait_for};
use serde_json::{Value, json};

use super::{ADMIN_TOKEN, AUTHORIZER, BINARY, Bearer, SECURED};

/// Routes that answer every user, with only what that user may know.
const FILTERED: &[&str] =
    &["GET /topics", "GET /groups", "GET /tags", "GET /instances", "GET /connectors"];
const FILTERED_IN_REGISTRY: &[&str] = &["", "/contexts", "/schemas", "/schemas/types", "/subjects"];
const PROBES: &[&str] = &["GET /health/live", "GET /health/ready", "GET /health/safe-to-stop"];

/// The query and body of a request that is valid but for its caller. A route that needs neither needs
/// no entry. `{topic}` and the other variables of [`fill`] may be used anywhere.
fn sample(route: &str) -> (&'static str, Value) {
    let body = match route {
        "DELETE /acls" => return ("?principal=User:{user}", Value::Null),
        "DELETE /quotas" => return ("?user={user}", Value::Null),
        "GET /access" => return ("?user={user}&action=Read&resource=Topic:{topic}", Value::Null),
        "PATCH /cluster/settings" | "PATCH /nodes/{node}/settings" => {
            json!({"config": {"log.retention.ms": 1}})
        }
        "PATCH /topics/{topic}" => json!({"partition_count": 5, "tags": {"team": "other"}}),
        "PATCH /users/{user}" => json!({"roles": ["admin"], "password": "mine"}),
        "PATCH /connectors/{connector}" => json!({"config": {"decode": "none"}}),
        "POST /connectors" => json!({"name": "{connector}", "type": "http-sink",
            "config": {"topics": ["{topic}"], "url": "http://127.0.0.1:0"}}),
        "POST /acls" => {
            json!({"acls": [{"principal": "User:*", "operation": "All", "resource": "Cluster"}]})
        }
        "POST /groups/{group}/consumers" => json!({"name": "second", "topics": ["{topic}"]}),
        "POST /groups/{group}/consumers/{name}/heartbeat" => json!({"session": "s"}),
        "POST /groups/{group}/reset" => json!({"topic": "{topic}", "to": "latest", "force": true}),
        "POST /groups/{group}/skip" => json!({"topic": "{topic}", "partition": 0}),
        "POST /cluster/restore" => {
            json!({"overwrite": true, "backup": {"format": 1, "cluster": "c",
            "taken": "2027-01-01T00:00:00Z", "entries": [{"kind": "policy", "name": "{policy}", "cedar": ""}]}})
        }
        "POST /instances" => json!({"name": "{name}", "traffic_mb_per_second": 1}),
        "POST /topics" => json!({"name": "{topic}", "tags": {"team": "other"}}),
        "POST /topics/{topic}/convert" => json!({"confirm": true}),
        "POST /topics/{topic}/restore" => json!({"url": "file:///absent"}),
        "POST /topics/{topic}/messages" => json!({"messages": [{"value": "v"}]}),
        "POST /topics/{topic}/partitions/{partition}/merge" => json!({"with": 1}),
        "POST /topics/{topic}/replicas" => json!({"replication_factor": 2}),
        "POST /users" => json!({"name": "{user}", "roles": ["admin"]}),
        "PUT /groups/{group}" => json!({"order": false, "tags": {}}),
        "PUT /groups/{group}/cursors" => json!({"consumer": "{name}", "session": "s",
            "cursors": [{"topic": "{topic}", "partition": 0, "cursor": 1}]}),
        "PUT /policies/{policy}" => json!({"cedar": "permit (principal, action, resource);"}),
        "PUT /quotas" => json!({"user": "{user}", "producer_byte_rate": 1}),
        "PUT /registry/config" | "PUT /registry/config/{subject}" => {
            json!({"compatibility": "NONE"})
        }
        "PUT /registry/mode" | "PUT /registry/mode/{subject}" => json!({"mode": "READONLY"}),
        _ if route.starts_with("POST /registry") => json!({"schema": "\"long\""}),
        _ => Value::Null,
    };
    ("", body)
}

/// With the stem `hidden`, the names are those of [`furnish`].
fn fill(text: &str, stem: &str) -> String {
    let named = ["topic", "subject", "connector", "group", "name", "user", "policy", "id"]
        .map(|it| (it, format!("{stem}-{it}")));
    let schema = if stem == "hidden" { "1" } else { "2" };
    let numbered = [
        ("schema", schema.to_owned()),
        ("version", "1".to_owned()),
        ("partition", "0".to_owned()),
        ("node", "1".to_owned()),
    ];
    let replace = |text: String, (variable, value): (&str, String)| {
        text.replace(&format!("{{{variable}}}"), &value)
    };
    named.into_iter().chain(numbered).fold(text.to_owned(), replace)
}

/// One of everything. What no request names, and so no answer may hold, has `secret` in it.
pub(super) fn furnish(admin: &Bearer) {
    let tags = json!({"team": "secret"});
    let acl =
        json!({"principal": "User:hidden-user", "operation": "Read", "resource": "Topic:secret"});
    let forbid = r#"forbid (principal, action, resource) when { resource.name like "secret-*" };"#;
    let connector = |name: &str| {
        json!({"name": name, "type": "http-sink", "tags": tags,
        "config": {"topics": ["hidden-empty"], "url": "http://127.0.0.1:0"}})
    };
    for (request, body) in [
        (
            "POST /topics",
            json!({"name": "hidden-topic", "partition_count": 2, "replication_factor": 1, "tags": tags}),
        ),
        ("POST /topics", json!({"name": "secret-topic"})),
        ("POST /topics/secret-topic/messages", json!({"messages": [{"value": "v"}]})),
        (
            "POST /topics/hidden-topic/messages",
            json!({"messages": [{"value": "secret", "partition": 0}]}),
        ),
        ("PUT /groups/hidden-group", json!({"timeout_seconds": 3600, "tags": tags})),
        ("PUT /groups/secret-group", json!({})),
        ("POST /groups/secret-group/reset", json!({"topic": "hidden-topic", "to": "earliest"})),
        ("POST /groups/hidden-group/reset", json!({"topic": "secret-topic", "to": "earliest"})),
        (
            "POST /groups/hidden-group/consumers",
            json!({"name": "hidden-name", "topics": ["hidden-topic"]}),
        ),
        ("POST /topics", json!({"name": "hidden-empty"})),
        ("POST /connectors", connector("hidden-connector")),
        ("POST /connectors", connector("secret-connector")),
        ("POST /users", json!({"name": "hidden-user"})),
        ("POST /users", json!({"name": "secret-user"})),
        ("PUT /policies/hidden-policy", json!({"cedar": forbid})),
        ("PUT /policies/secret-policy", json!({"cedar": forbid})),
        ("POST /acls", json!({"acls": [acl]})),
        ("PUT /quotas", json!({"user": "hidden-user", "consumer_byte_rate": 1000})),
    ] {
        let answer = admin.send(request, body);
        assert!(answer.status < 300, "{request}: {answer:?}");
    }
    let schema = json!({"schema": r#"{"type": "int", "doc": "secret"}"#});
    for subject in ["hidden-subject", "secret-subject"] {
        admin.send_raw(&format!("POST /registry/subjects/{subject}/versions"), &schema).expect(200);
    }
}

/// All that a request could have changed.
pub(super) fn state(admin: &Bearer) -> Vec<Value> {
    let (topic, group) = (admin.get("/topics/hidden-topic"), admin.get("/groups/hidden-group"));
    let whole =
        ["/users", "/policies", "/acls", "/quotas", "/cluster/settings", "/nodes/1/settings"];
    let mut state = Vec::from_iter(whole.map(|path| admin.get(path)));
    let of_registry = |path| admin.send_raw(&format!("GET /registry/{path}"), &Value::Null).json;
    state.extend(["schemas", "config", "mode"].map(of_registry));
    state.extend([
        admin.get("/audit?kind=change&limit=1000")["entries"].take(),
        super::each(&admin.get("/topics")["topics"], "name"),
        super::each(&admin.get("/groups")["groups"], "name"),
        json!([topic["config"], topic["tags"], super::each(&topic["partitions"], "latest_offset")]),
        json!([group["order"], group["tags"], super::each(&group["consumers"], "name")]),
        super::each(&group["partitions"], "consumer_offset"),
    ]);
    state
}

/// Such as `GET /topics/{topic}`, each with its whole path.
fn routes(document: &Value) -> Vec<(String, String)> {
    let paths = document["paths"].as_object().unwrap().iter();
    let routes = paths.flat_map(|(path, methods)| {
        methods
            .as_object()
            .unwrap()
            .keys()
            .map(move |method| format!("{} {path}", method.to_uppercase()))
    });
    routes
        .chain(millrace_manage::registry_routes())
        .map(|whole| (whole.replacen("/api/v1", "", 1), whole))
        .collect()
}

/// The status and text of the answer.
fn attempt(caller: &Bearer, (route, whole): &(String, String), stem: &str) -> (u16, String) {
    let (query, body) = sample(route);
    let request = fill(&format!("{whole}{query}"), stem);
    assert!(!request.contains('{'), "{route} has a variable that `fill` does not know");
    let body = serde_json::from_str(&fill(&body.to_string(), stem)).unwrap();
    let answer = caller.send_raw(&request, &body);
    (answer.status, answer.json.to_string())
}

fn status_without_grants(route: &str) -> u16 {
    match route.strip_prefix("GET /registry") {
        Some(path) if FILTERED_IN_REGISTRY.contains(&path) => 200,
        // An id names no subject that a refusal could be about.
        Some(path) if path.starts_with("/schemas/ids/") => 404,
        _ if FILTERED.contains(&route) => 200,
        _ => 403,
    }
}

fn is_for_administrators(route: &str) -> bool {
    let (method, path) = route.split_once(" /").unwrap();
    match path.split('/').next().unwrap() {
        "topics" if path.ends_with("/restore") => true,
        "registry" => method != "GET" && (path.ends_with("/tags") || !path.contains("{subject}")),
        "connectors" | "topics" | "groups" => false,
        "users" | "policies" | "acls" | "audit" | "access" => true,
        _ => method != "GET",
    }
}

#[test]
fn every_route_refuses_who_was_not_granted_it_and_neither_leaks_nor_changes_anything() {
    // Each partition and group lives on one of the two, so the other must forward.
    let cluster = Cluster::start(BINARY, 2, &[PATIENT, SECURED, &[AUTHORIZER]].concat());
    let admins = [1, 2].map(|id| Bearer::new(&cluster[id], ADMIN_TOKEN));
    furnish(&admins[0]);
    let users = [("nobody", &[][..]), ("viewer", &["viewer"]), ("operator", &["operator"])];
    let tokens = users.map(|(name, roles)| admins[0].create_user(name, roles).token);
    wait_for(|| admins[1].ask("GET /users/operator").status == 200);
    let before = state(&admins[0]);

    let routes = routes(&admins[0].get("/openapi.json"));
    assert!(routes.len() > 40, "{routes:?}");
    let mut faults = Vec::new();
    for admin in &admins {
        let [nobody, viewer, operator] = tokens.each_ref().map(|token| admin.with(token));
        for route in routes.iter().filter(|route| !PROBES.contains(&route.0.as_str())) {
            let name = route.0.as_str();
            let is_barred = is_for_administrators(name);
            let changes_or_reads = !name.starts_with("GET") || name.ends_with("/messages");
            let callers = [
                ("a stranger", &admin.with(""), Some(401)),
                ("a guesser", &admin.with("mrt_guess"), Some(401)),
                ("nobody", &nobody, Some(status_without_grants(name))),
                ("a viewer", &viewer, (is_barred || changes_or_reads).then_some(403)),
                ("an operator", &operator, is_barred.then_some(403)),
            ];
            for (who, caller, status) in callers {
                let Some(status) = status else { continue };
                let (real, text) = attempt(caller, route, "hidden");
                let is_telling = text.contains("secret") || real == 200 && text.contains("hidden");
                // A viewer may know what exists.
                let shows_existence = who != "a viewer"
                    && attempt(caller, route, "absent") != (real, text.replace("hidden", "absent"));
                if real != status || is_telling || shows_existence {
                    faults.push(format!("{name} as {who}: {real} {text}"));
                }
            }
        }
    }
    for route in routes.iter().filter(|route| route.0.starts_with("GET")) {
        let (_, text) = attempt(&admins[0].with(&tokens[1]), route, "hidden");
        if text.contains("secret-") {
            faults.push(format!("{} shows a viewer what a policy hides: {text}", route.0));
        }
    }
    assert!(faults.is_empty(), "a 400 means that the route needs a sample:\n{}", faults.join("\n"));
    // The second node's changes would be in the log once it has been asked for that.
    admins[1].get("/audit");
    assert_eq!(state(&admins[0]), before);
}
