//! Policies over resources and their tags, and the reasons for a denial.

use kafka_protocol::messages::DeleteGroupsRequest;
use millrace_harness::{text, wait_for};
use serde_json::json;

use super::{AUTHORIZER, each, start};

const TEAM: &str = r#"permit (principal == User::"ann", action, resource)
    when { resource.hasTag("team") && resource.getTag("team") == "a" };"#;
const NO_SALARIES: &str = r#"forbid (principal in Role::"operator",
    action in [Action::"Read", Action::"Delete"], resource) when { resource.hasTag("salaries") };"#;

#[test]
fn a_policy_on_tags_gives_a_team_its_own_resources_and_no_others() {
    let (_node, admin) = start(&[]);
    let (ann, [ours, theirs]) =
        (admin.create_user("ann", &[]), ["a", "b"].map(|it| json!({"team": it})));
    admin.put_policy("team-a", TEAM);
    admin.send("POST /topics", json!({"name": "theirs", "tags": theirs})).expect(201);
    admin.send("PUT /groups/theirs", json!({"tags": theirs})).expect(200);

    ann.send("POST /topics", json!({"name": "ours"})).expect(403);
    ann.send("POST /topics", json!({"name": "ours", "tags": theirs})).expect(403);
    let ranged = json!({"name": "ours", "tags": ours, "config": {"partitioning": "range"}});
    ann.send("POST /topics", ranged).expect(201);
    ann.send("POST /topics/ours/messages", json!({"messages": [{"value": "v"}]})).expect(200);
    ann.send("PUT /groups/ours", json!({"tags": ours})).expect(200);
    assert_eq!(ann.send("PUT /groups/ours", json!({"order": false})).expect(200)["tags"], ours);

    ann.send("POST /topics", json!({"name": "theirs", "tags": ours})).expect(409);
    ann.send("PATCH /topics/theirs", json!({"tags": ours})).expect(403);
    ann.send("PUT /groups/theirs", json!({"tags": ours})).expect(403);
    ann.send("POST /groups/ours/consumers", json!({"name": "c", "topics": ["theirs"]})).expect(403);
    assert_eq!(each(&ann.get("/topics")["topics"], "name"), json!(["inlet.ours", "ours"]));
    assert_eq!(each(&ann.get("/groups")["groups"], "name"), json!(["ours"]));

    admin.ask("DELETE /policies/team-a").expect(204);
    ann.ask("GET /topics/ours").expect_problem(403, "no role or policy permits it");
}

#[test]
fn each_action_is_enough_for_itself_and_for_nothing_else() {
    let (_node, admin) = start(&[]);
    let ann = admin.create_user("ann", &[]);
    let requests = [
        ("Create", "POST /topics", json!({"name": "t"})),
        ("Describe", "GET /topics/t", json!(null)),
        ("Write", "POST /topics/t/messages", json!({"messages": [{"value": "v"}]})),
        ("Read", "GET /topics/t/messages", json!(null)),
        ("Alter", "PATCH /topics/t", json!({"config": {"retention.ms": 1_000_000}})),
        ("Tag", "PATCH /topics/t", json!({"tags": {"team": "a"}})),
        ("Delete", "DELETE /topics/t", json!(null)),
    ];
    for (granted, ..) in &requests {
        let cedar = format!(
            r#"permit (principal, action == Action::"{granted}", resource == Topic::"t");"#
        );
        admin.put_policy("one", &cedar);
        // The topic is yet to be created, and whoever may create it may know that.
        let others =
            requests.iter().filter(|(action, ..)| action != granted && *granted != "Create");
        for (action, request, body) in others {
            assert_eq!(ann.send(request, body.clone()).status, 403, "{action} with {granted}");
        }
        let (_, request, body) = requests.iter().find(|(action, ..)| action == granted).unwrap();
        let answer = ann.send(request, body.clone());
        assert!(answer.status < 300, "{granted}: {answer:?}");
    }
}

#[test]
fn an_operator_cannot_get_around_a_forbid_or_at_the_clusters_own_topics() {
    let (_node, admin) = start(&[]);
    let operator = admin.create_user("op", &["operator"]);
    admin.put_policy("no-salaries", NO_SALARIES);
    operator.send("POST /topics", json!({"name": "pay", "tags": {"salaries": ""}})).expect(201);
    operator.send("PUT /groups/pay", json!({"tags": {"salaries": ""}})).expect(200);

    let denial = r#"User::"op" may not Read Topic::"pay": policy 'no-salaries' forbids it."#;
    operator.ask("GET /topics/pay/messages").expect_problem(403, denial);
    let explained = json!({"allowed": false, "reason": denial});
    assert_eq!(operator.get("/access?action=read&resource=topic:pay"), explained);
    assert_eq!(admin.get("/access?user=op&action=Read&resource=Topic:pay"), explained);
    operator.send("PATCH /topics/pay", json!({"tags": {"salaries": null}})).expect(403);
    operator.send("PUT /groups/pay", json!({"tags": {}})).expect(403);
    operator.ask("DELETE /groups/pay").expect(403);

    admin.get("/audit");
    for topic in ["__consumer_offsets", "__millrace_audit"] {
        operator.ask(&format!("GET /topics/{topic}/messages")).expect(403);
        let change = json!({"config": {"retention.ms": 1}});
        operator.send(&format!("PATCH /topics/{topic}"), change).expect(403);
    }
}

#[test]
fn a_groups_tags_go_with_it_by_either_protocol() {
    let (node, admin) = start(&[]);
    for group in ["by-http", "by-kafka"] {
        admin.send(&format!("PUT /groups/{group}"), json!({"tags": {"team": "a"}})).expect(200);
    }
    admin.send("PUT /groups/bad", json!({"tags": {"a:b": "c"}})).expect_problem(400, "colon");
    admin.ask("GET /groups/bad").expect(404);
    assert_eq!(admin.get("/tags")["tags"][0]["groups"], 2);
    admin.ask("DELETE /groups/by-http").expect(204);
    let request = DeleteGroupsRequest::default().with_groups_names(vec![text("by-kafka")]);
    wait_for(|| node.client().call(2, &request).results[0].error_code == 0);
    assert_eq!(admin.get("/tags")["tags"], json!([]));
}

#[test]
fn a_bad_policy_is_refused_and_leaves_the_old_one_in_force() {
    let (_node, admin) = start(&[]);
    admin.put_policy("p", TEAM);
    let deep = format!("permit (principal, action, resource) when {{ {} }};", "(".repeat(16_000));
    for (cedar, words) in
        [("permit", "parse"), (deep.as_str(), "parse"), (&deep.repeat(2), "bytes")]
    {
        admin.send("PUT /policies/p", json!({"cedar": cedar})).expect_problem(400, words);
    }
    admin.send("PUT /policies/role:viewer", json!({"cedar": TEAM})).expect_problem(400, "name");
    admin.ask("DELETE /policies/q").expect_problem(404, "policy");
    assert_eq!(admin.get("/policies/p")["cedar"], TEAM);
    let names = each(&admin.get("/policies")["policies"], "name");
    assert_eq!(names, json!(["p", "role:admin", "role:operator", "role:viewer"]));
}

#[test]
fn acls_are_managed_and_explained_over_http() {
    let (_node, admin) = start(&[AUTHORIZER, ("super.users", "User:root")]);
    let allow = json!({"principal": "User:ann", "operation": "READ", "resource": "topic:pay", "pattern": "prefixed"});
    let deny = json!({"principal": "User:*", "operation": "All", "resource": "Topic:payroll",
        "host": "10.0.0.0/8", "permission": "Deny"});
    let nameless = json!({"principal": "ann", "operation": "Read", "resource": "Topic:t"});
    admin.send("POST /acls", json!({"acls": [allow, nameless]})).expect_problem(400, "User:");
    let glob = json!({"principal": "User:*", "operation": "Read", "resource": "Topic:pay*"});
    admin.send("POST /acls", json!({"acls": [glob]})).expect_problem(400, "Prefixed");
    assert_eq!(admin.get("/acls"), json!({"acls": []}));
    admin.send("POST /acls", json!({"acls": [allow, deny]})).expect(201);

    for (question, is_allowed, words) in [
        ("ann&action=Describe&resource=Topic:payroll&kafka_host=127.0.0.1", true, "Allow User:ann"),
        ("ann&action=Read&resource=Topic:payroll&kafka_host=10.1.2.3", false, "Deny User:*"),
        (
            "ann&action=Write&resource=Topic:pay&kafka_host=127.0.0.1",
            false,
            "no ACL of the resource",
        ),
        ("ann&action=Read&resource=Group:g&kafka_host=127.0.0.1", false, "allow.everyone"),
        ("root&action=Alter&resource=Cluster&kafka_host=127.0.0.1", true, "super.users"),
    ] {
        let access = admin.get(&format!("/access?user={question}"));
        assert!(
            access["allowed"] == is_allowed && access["reason"].to_string().contains(words),
            "{access}"
        );
    }

    let token = admin.get("/acls?limit=1")["next_page_token"].take();
    let rest = admin.get(&format!("/acls?page_token={}", token.as_str().unwrap()));
    assert_eq!(each(&rest["acls"], "resource"), json!(["Topic:payroll"]));
    admin.ask("DELETE /acls").expect_problem(400, "principal");
    let deleted = admin.ask("DELETE /acls?principal=User:ann").expect(200);
    assert_eq!(each(&deleted["acls"], "resource"), json!(["Topic:pay"]));
    assert_eq!(admin.get("/acls"), rest);
}
