//! The console's sessions, and every one of its pages as seen by those who may not use it.

use std::io::Read;

use millrace_harness::{BRISK, Cluster, Node, PATIENT, wait_for};
use serde_json::json;

use super::routes::{furnish, state};
use super::{ADMIN_TOKEN, AUTHORIZER, BINARY, Bearer, SECURED, instances, start};
use crate::http_client::Http;

/// The table of pages itself, so that none can be left out here.
const ROUTER: &str = include_str!("../../../../manage/src/console/pages/mod.rs");
/// Pages that every user may open: lists of what that user may know, and empty forms.
const OPEN: &[&str] = &[
    "/",
    "/topics",
    "/groups",
    "/tags",
    "/new/topic",
    "/new/group",
    "/connectors",
    "/new/connector",
    "/instances",
    "/new/instance",
    "/schemas",
    "/new/schema",
];
/// What any page needs in its address, and any form in its body.
const QUERY: &str = "topic=hidden-topic&partition=0&offset=0&to=latest&user=hidden-user&action=Read\
    &principal=User:hidden-user&operation=Read&resource=Topic:t&pattern=Literal&host=*&permission=Allow";
const BODY: &str = "name=fresh&traffic=1&partitions=5&tags=team:other&protected=true&confirmation=hidden-topic\
    &with=1&value=1&force=true&admin=true&writes=1&cedar=permit(principal,action,resource);\
    &subject=fresh&type=AVRO&schema=%22string%22";

struct Browser {
    http: Http,
    cookie: String,
}

#[derive(Debug)]
struct Shown {
    status: u16,
    head: String,
    html: String,
}

impl Shown {
    fn header(&self, name: &str) -> &str {
        let found = self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
        found.unwrap_or_default()
    }

    fn asks_to_log_in(&self) -> bool {
        self.status == 303 && self.header("location").starts_with("/login") && self.html.is_empty()
    }
}

impl Browser {
    fn new(node: &Node, cookie: &str) -> Self {
        Self { http: Http::of(node), cookie: cookie.to_owned() }
    }

    #[track_caller]
    fn log_in(node: &Node, user: &str, secret: &str) -> Self {
        let shown = Self::new(node, "").post("/login", &format!("user={user}&password={secret}"));
        assert_eq!(shown.status, 303, "{shown:?}");
        Self::new(node, shown.header("set-cookie").split(';').next().unwrap())
    }

    fn send(&self, request: &str, origin: Option<&str>, body: &str) -> Shown {
        let cookie = format!("Cookie: other=1; {}", self.cookie);
        let origin = origin.map(|origin| format!("Origin: {origin}"));
        let headers = Vec::from_iter(origin.as_deref().into_iter().chain([cookie.as_str()]));
        let mut text = String::new();
        self.http.begin(request, &headers, body).read_to_string(&mut text).unwrap();
        let (head, html) = text.split_once("\r\n\r\n").unwrap();
        Shown { status: head[9..12].parse().unwrap(), head: head.to_owned(), html: html.to_owned() }
    }

    fn get(&self, address: &str) -> Shown {
        self.send(&format!("GET {address}"), None, "")
    }

    fn post(&self, address: &str, body: &str) -> Shown {
        self.send(&format!("POST {address}"), Some(&format!("http://{}", self.http.address)), body)
    }
}

/// Each with an address that names what [`furnish`] made, and whether it is a form.
fn pages() -> Vec<(&'static str, String, bool)> {
    let pages = ROUTER.split(".route(").skip(1).map(|entry| {
        let (route, handler) =
            entry.trim_start().trim_start_matches('"').split_once("\",").unwrap();
        let (name, key) = match route.split('/').nth(1).unwrap() {
            "topics" => ("hidden-topic", "retention.ms"),
            "groups" => ("hidden-group", ""),
            "instances" => ("hidden-instance", ""),
            "connectors" => ("hidden-connector", ""),
            "users" => ("hidden-user", ""),
            "schemas" => ("hidden-subject", ""),
            "tasks" => ("1", ""),
            "policies" => ("hidden-policy", ""),
            _ => ("", "log.retention.ms"),
        };
        // The list of schemas takes an id as a number to search for.
        let id = if route == "/schemas" { "" } else { "x" };
        let path = route.replace("{name}", name).replace("{id}", "1");
        (
            route,
            format!("{path}?{QUERY}&key={key}&id={id}"),
            handler.trim_start().starts_with("form("),
        )
    });
    pages.collect()
}

#[test]
fn every_page_and_form_refuses_a_stranger_a_user_without_the_grant_and_another_site() {
    let (fleet, api) = instances::start(&[AUTHORIZER, ("node.id", "1")]);
    api.send("POST /instances", instances::idle("hidden-instance")).expect(201);
    let node = &fleet.node;
    furnish(&api);
    api.ask("POST /cluster/rebalance").expect(202);
    let [nobody, viewer] = [("nobody", &[][..]), ("viewer", &["viewer"])]
        .map(|(name, roles)| Browser::log_in(node, "", &api.create_user(name, roles).token));
    let admin = Browser::log_in(node, "", ADMIN_TOKEN);
    let strangers = ["", "millrace_session=guess"].map(|cookie| Browser::new(node, cookie));
    let (before, pages) = (state(&api), pages());
    assert!(pages.len() > 50);

    for (route, address, is_form) in &pages {
        // The address is good, so each refusal below is for who asks.
        let shown = admin.get(address);
        assert_eq!(shown.status, 200, "{route}: {shown:?}");
        assert!(shown.header("content-security-policy").starts_with("default-src 'none'"));
        assert!(strangers.iter().all(|it| it.get(address).asks_to_log_in()), "{route}");
        let shown = nobody.get(address);
        assert_eq!(
            shown.status,
            if OPEN.contains(route) { 200 } else { 403 },
            "{route}: {shown:?}"
        );
        assert!(!shown.html.contains("secret"), "{route}: {shown:?}");
        assert!(shown.status == 403 || !shown.html.contains("hidden-"), "{route}: {shown:?}");
        assert!(!viewer.get(address).html.contains("secret-"), "{route}");
        if !is_form {
            assert_eq!(admin.post(address, BODY).status, 405, "{route}");
            continue;
        }
        assert!(strangers.iter().all(|it| it.post(address, BODY).asks_to_log_in()), "{route}");
        for user in [&nobody, &viewer] {
            let shown = user.post(address, BODY);
            assert_eq!(shown.status, 403, "{route}: {shown:?}");
        }
        for origin in [None, Some("null"), Some("http://localhost:1")] {
            assert_eq!(admin.send(&format!("POST {address}"), origin, BODY).status, 403, "{route}");
        }
    }
    for route in ["/users", "/policies", "/acls", "/audit", "/topics/hidden-topic/messages"] {
        assert_eq!(viewer.get(route).status, 403, "{route}");
    }
    assert_eq!(state(&api), before);
}

#[test]
fn a_session_holds_on_every_node_until_it_is_closed_or_its_token_is_revoked() {
    let cluster = Cluster::start(BINARY, 2, &[PATIENT, SECURED].concat());
    let api = Bearer::new(&cluster[1], ADMIN_TOKEN);
    let user = json!({"name": "ana", "password": "right", "roles": ["viewer"]});
    let issued = api.send("POST /users", user).expect(201);
    let by_password = Browser::log_in(&cluster[1], "ana", "right");
    let by_token = Browser::log_in(&cluster[1], "", issued["token"].as_str().unwrap());
    let elsewhere = [&by_password, &by_token].map(|it| Browser::new(&cluster[2], &it.cookie));
    assert!(elsewhere.iter().all(|it| it.get("/topics").html.contains("<bdi>ana</bdi>")));
    assert_eq!(by_password.get("/api/v1/topics").status, 401);

    assert!(by_password.post("/logout", "").header("set-cookie").contains("Max-Age=0"));
    wait_for(|| elsewhere[0].get("/topics").asks_to_log_in());
    assert_eq!(by_token.get("/topics").status, 200);
    api.ask(&format!("DELETE /users/ana/tokens/{}", issued["id"].as_str().unwrap())).expect(204);
    wait_for(|| elsewhere[1].get("/topics").asks_to_log_in());
}

#[test]
fn the_administrator_sees_on_the_overview_that_the_quorum_is_lost() {
    let mut cluster = Cluster::start(BINARY, 3, &[BRISK, SECURED].concat());
    Bearer::new(&cluster[1], ADMIN_TOKEN).send("PUT /groups/g", json!({})).expect(200);
    cluster.servers_mut().skip(1).for_each(|server| server.kill());
    let admin = Browser::log_in(&cluster[1], "", ADMIN_TOKEN);
    wait_for(|| {
        let shown = admin.get("/");
        assert_eq!(shown.status, 200, "{shown:?}");
        shown.html.contains("1 of 3") && shown.html.contains("quorum")
    });
}

#[test]
fn the_login_keeps_its_secret_and_leads_only_to_this_node() {
    let (node, _) = start(&[]);
    let (stranger, right) = (Browser::new(&node, ""), format!("password={ADMIN_TOKEN}"));
    let refused = stranger.post("/login", "password=almost-right");
    assert_eq!((refused.status, refused.header("set-cookie")), (401, ""));
    assert!(
        !refused.html.contains("almost-right") && refused.header("www-authenticate").is_empty()
    );
    assert_eq!(stranger.post(&format!("/login?{right}"), "").status, 401);
    assert_eq!(stranger.send("POST /login", None, &right).status, 403);
    assert_eq!(stranger.post("/login", &"a".repeat(20_000)).status, 413);

    let admitted = stranger.post("/login?next=/groups%3Fsort%3Dlag", &right);
    assert_eq!(admitted.header("location"), "/groups?sort=lag");
    let cookie = admitted.header("set-cookie");
    assert!(cookie.ends_with("HttpOnly; SameSite=Lax") && !cookie.contains(ADMIN_TOKEN));
    for next in
        ["//other.invalid", "/%5Cother.invalid", "/%09/other.invalid", "http://other.invalid"]
    {
        assert_eq!(stranger.post(&format!("/login?next={next}"), &right).header("location"), "/");
    }
}

#[test]
fn a_node_that_needs_no_credentials_needs_no_login() {
    let node = Node::start(BINARY, &[]);
    let anybody = Browser::new(&node, "");
    assert_eq!(anybody.get("/login").header("location"), "/");
    assert_eq!(anybody.post("/new/topic", "name=t").header("location"), "/topics/t?done=created");
    assert!(!anybody.get("/topics/t").html.contains("/logout"));
}

#[test]
fn an_instance_is_created_changed_tagged_and_deleted_by_forms() {
    let (fleet, api) = instances::start(&[]);
    let admin = Browser::log_in(&fleet.node, "", ADMIN_TOKEN);
    let made = admin.post("/new/instance", "name=a&traffic=5&disk=9&version=broken&tags=k:%3Cb%3E");
    assert_eq!(made.header("location"), "/instances/a?done=created");
    assert!(admin.get("/instances?tag=k").html.contains("&lt;b&gt;"));
    assert!(admin.get("/instances/a/edit").html.contains(r#"value="broken" selected"#));
    assert_eq!(admin.post("/instances/a/edit", "retention=1").status, 400);
    assert_eq!(admin.post("/instances/a/edit", "disk=&policy=delete-oldest").status, 303);
    assert_eq!(admin.post("/instances/a/tags", "tags=team:x").status, 303);
    let it = api.get("/instances/a");
    assert_eq!(
        json!([it["disk_gb"], it["disk_full_policy"], it["tags"]]),
        json!([3888, "delete-oldest", {"team": "x"}])
    );
    assert_eq!(admin.post("/instances/a/delete", "confirmation=b").status, 400);
    assert_eq!(admin.post("/instances/a/delete", "confirmation=a").status, 303);
    wait_for(|| admin.get("/instances/a").status == 404);
}
