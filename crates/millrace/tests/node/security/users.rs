//! Users, their tokens, and when HTTP asks for one.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use millrace_harness::{Cluster, Host, Node, PATIENT, wait_for};
use serde_json::json;

use super::{ADMIN_TOKEN, AUTHORIZER, BINARY, Bearer, each, start};

fn holds(path: &Path, text: &str) -> bool {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().any(|entry| holds(&entry.path(), text)),
        Err(_) => fs::read(path).is_ok_and(|it| String::from_utf8_lossy(&it).contains(text)),
    }
}

#[test]
fn a_token_lasts_until_it_expires_or_is_revoked_and_only_its_hash_is_stored() {
    let (mut node, admin) = start(&[]);
    let new = json!({"name": "ann", "password": "correct horse", "roles": ["viewer"]});
    let first = admin.send("POST /users", new.clone()).expect(201);
    admin.send("POST /users", new).expect_problem(409, "exists");
    let brief = admin.send("POST /users/ann/tokens", json!({"lifetime_seconds": 1})).expect(201);
    let [ann, briefly] = [&first, &brief].map(|it| admin.with(it["token"].as_str().unwrap()));
    wait_for(|| briefly.ask("GET /topics").status == 401);

    node.kill();
    node.restart();
    ann.get("/cluster");
    let described = admin.get("/users/ann");
    assert_eq!(each(&described["tokens"], "id"), json!([first["id"], brief["id"]]));
    assert!(first["expires"].is_string() && described["password_opens_console"] == true);
    let shown = format!("{described} {} {}", admin.get("/audit"), node.log());
    assert!(holds(&node.data_dir(), first["id"].as_str().unwrap()));
    for secret in [ann.token.as_str(), "correct horse", ADMIN_TOKEN] {
        assert!(!shown.contains(secret) && !holds(&node.data_dir(), secret), "{secret}");
    }

    let revocation = format!("DELETE /users/ann/tokens/{}", first["id"].as_str().unwrap());
    admin.ask(&revocation).expect(204);
    admin.ask(&revocation).expect_problem(404, "token");
    ann.ask("GET /cluster").expect_problem(401, "revoked");
}

#[test]
fn roles_change_at_once_and_a_new_user_inherits_nothing_from_its_namesake() {
    let (_node, admin) = start(&[]);
    let ann = admin.create_user("ann", &["viewer"]);
    ann.send("POST /topics", json!({"name": "t"})).expect(403);
    admin.send("PATCH /users/ann", json!({"roles": ["admin"]})).expect(200);
    ann.create_user("bo", &[]);
    let page = admin.get("/users?limit=1");
    assert_eq!(
        (each(&page["users"], "name"), &page["next_page_token"]),
        (json!(["ann"]), &json!("bo"))
    );
    assert_eq!(each(&admin.get("/users?page_token=bo")["users"], "name"), json!(["bo"]));

    admin.ask("DELETE /users/ann").expect(204);
    admin.send("PATCH /users/ann", json!({"password": "p"})).expect_problem(404, "user");
    admin.create_user("ann", &["admin"]);
    ann.ask("GET /topics").expect(401);
    admin
        .send("POST /users", json!({"name": "cy", "roles": ["root"]}))
        .expect_problem(400, "viewer");
    admin
        .send("POST /users", json!({"name": "cy", "password": ""}))
        .expect_problem(400, "password");
}

#[test]
fn a_password_that_a_kafka_client_sets_does_not_open_the_console() {
    let (node, admin) = start(&[]);
    admin
        .send("POST /users", json!({"name": "ann", "password": "hers", "roles": ["admin"]}))
        .expect(201);
    node.client().set_password("ann", "mine");
    assert_eq!(admin.get("/users/ann")["password_opens_console"], false);
}

#[test]
fn on_loopback_http_needs_credentials_once_kafka_does() {
    let sasl = [
        ("listener.security.protocol.map", "PLAINTEXT:SASL_PLAINTEXT"),
        ("sasl.enabled.mechanisms", "SCRAM-SHA-256"),
    ];
    for settings in [&sasl[..], &[AUTHORIZER]] {
        let node = Node::start(BINARY, settings);
        Bearer::new(&node, "").ask("GET /topics").expect(401);
        let token = fs::read_to_string(node.data_dir().join("admin.token")).unwrap();
        let admin = Bearer::new(&node, token.trim());
        admin.send("POST /users", json!({"name": "ann", "password": "hers"})).expect(201);
        if settings.len() == sasl.len() {
            node.client().log_in("SCRAM-SHA-256", "ann", "hers");
        }
    }
}

#[test]
fn where_no_token_is_needed_a_users_token_still_gives_only_its_rights() {
    let node = Node::start(BINARY, &[]);
    let anybody = Bearer::new(&node, "for another cluster");
    anybody.create_user("ann", &["viewer"]).send("POST /topics", json!({"name": "t"})).expect(403);
    anybody.with("mrt_revoked").ask("GET /topics").expect(401);
}

#[test]
fn guesses_at_a_token_take_turns() {
    let (_node, admin) = start(&[("connection.failed.authentication.delay.ms", "200")]);
    let began = Instant::now();
    std::thread::scope(|scope| {
        for guess in ["a", "b", "c"].map(|guess| admin.with(guess)) {
            scope.spawn(move || guess.ask("GET /topics").expect(401));
        }
    });
    assert!(began.elapsed() >= Duration::from_millis(600));
}

#[test]
fn logins_on_one_node_close_the_loopback_http_of_all() {
    let mut cluster = Cluster::prepare(BINARY, &[(); 2].map(|()| Host::loopback()), PATIENT);
    cluster.start_all();
    let status = |node: &Node| Bearer::new(node, "").ask("GET /topics").status;
    assert_eq!(status(&cluster[1]), 200);

    let protocols = "listener.security.protocol.map";
    cluster[2].set(protocols, "PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT");
    cluster[2].restart();
    wait_for(|| status(&cluster[1]) == 401);
    cluster[1].restart();
    assert_eq!(status(&cluster[1]), 401);

    cluster[2].set(protocols, "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT");
    cluster[2].restart();
    wait_for(|| status(&cluster[2]) == 200);
}
