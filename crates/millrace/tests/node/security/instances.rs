//! A fleet's instances: what a specification gives, and who may do what to them.

use std::fs;

use kafka_protocol::messages::ApiVersionsRequest;
use millrace_harness::{Client, Fleet, Node, batch_of, wait_for, wait_for_some};
use millrace_settings::TlsSettings;
use millrace_tls::Connector;
use serde_json::{Value, json};

use super::{ADMIN_TOKEN, BINARY, Bearer, SECURED, each};

/// Its version `broken` runs no broker, which is enough where only the fleet is tested.
pub(super) fn start(more: &[(&str, &str)]) -> (Fleet, Bearer) {
    let fleet = Fleet::start(BINARY, &[SECURED, more].concat());
    fleet.add_version("broken", "echo out of order; exit 1");
    let admin = Bearer::new(&fleet.node, ADMIN_TOKEN);
    (fleet, admin)
}

pub(super) fn idle(name: &str) -> Value {
    json!({"name": name, "traffic_mb_per_second": 1, "version": "broken"})
}

fn with(mut object: Value, field: &str, value: Value) -> Value {
    object[field] = value;
    object
}

#[track_caller]
fn running(admin: &Bearer, name: &str) -> Value {
    let path = format!("/instances/{name}");
    wait_for_some(|| Some(admin.get(&path)).filter(|it| it["state"] == "running"))
}

fn first_address<'a>(instance: &'a Value, endpoint: &str) -> &'a str {
    instance["endpoints"][endpoint].as_str().unwrap().split(',').next().unwrap()
}

fn answers(mut client: Client) -> bool {
    client.try_call(0, &ApiVersionsRequest::default()).is_ok()
}

fn trusting(instance: &Value) -> Connector {
    let pem = instance["ca_certificate"].as_str().unwrap().to_owned();
    let settings = TlsSettings::of_client(&[("ssl.truststore.certificates".to_owned(), pem)]);
    Connector::new(&settings.unwrap()).unwrap()
}

#[test]
fn a_specification_is_checked_and_the_fleet_is_bounded() {
    let (fleet, admin) = start(&[
        ("fleet.max.instances", "2"),
        ("fleet.max.brokers", "8"),
        ("fleet.public.host", "0.0.0.0"),
    ]);
    // It is refused for want of a name to tell clients, so nothing listens on that host.
    admin
        .send("POST /instances", with(idle("a"), "network", json!("internet")))
        .expect_problem(400, "needs a domain");
    for (field, value) in [
        ("name", json!("../up")),
        ("traffic_mb_per_second", json!(0)),
        ("retention_hours", json!(23)),
        ("retention_hours", json!(481)),
        ("max_message_mb", json!(11)),
        ("disk_gb", json!(0)),
        ("vpc_cidr", json!("10.0.0.0/8\nlisteners=")),
        ("domain", json!("a,b")),
        ("version", json!("../versions/broken")),
        ("tags", json!({"a:b": "c"})),
    ] {
        admin.send("POST /instances", with(idle("a"), field, value)).expect_problem(400, field);
    }
    assert_eq!(admin.get("/instances")["instances"], json!([]));
    assert_eq!(admin.get("/versions")["versions"][1], "broken");

    let made =
        admin.send("POST /instances", with(idle("a"), "tags", json!({"team": "x"}))).expect(201);
    assert_eq!([&made["brokers"], &made["retention_hours"], &made["disk_gb"]], [3, 72, 778]);
    admin.send("POST /instances", idle("a")).expect_problem(409, "exists");
    admin.send("POST /instances", idle("b")).expect(201);
    admin.send("POST /instances", idle("c")).expect_problem(409, "fleet.max.instances");
    let raise =
        |traffic| admin.send("PATCH /instances/b", json!({"traffic_mb_per_second": traffic}));
    raise(1001).expect_problem(409, "fleet.max.brokers");
    assert_eq!(raise(1000).expect(200)["brokers"], 5);
    assert_eq!(each(&admin.get("/instances?tag=team:x")["instances"], "name"), json!(["a"]));

    wait_for(|| admin.get("/instances/a")["error"].to_string().contains("out of order"));
    admin.ask("GET /instances/a/topics").expect_problem(503, "No broker");
    admin
        .send("POST /instances/a/upgrade", json!({"confirm": true}))
        .expect_problem(409, "creating");
    admin.ask("GET /topics/__millrace_instances/messages").expect(403);

    admin.ask("DELETE /instances/a").expect(204);
    wait_for(|| admin.ask("GET /instances/a").status == 404);
    assert_eq!(fleet.homes("a-").len(), 0);
    assert_eq!(admin.send("POST /instances", idle("a")).expect(201)["tags"], json!({}));
}

#[test]
fn a_caller_gets_no_more_inside_an_instance_than_its_grants_on_it() {
    let (_fleet, admin) = start(&[]);
    admin.send("POST /instances", with(idle("a"), "tags", json!({"team": "x"}))).expect(201);
    admin.send("POST /instances", idle("b")).expect(201);
    let grants = [
        ("describer", r#"== Action::"Describe""#),
        ("reader", r#"== Action::"Read""#),
        ("writer", r#"== Action::"Write""#),
        ("alterer", r#"== Action::"Alter""#),
        ("owner", ""),
    ];
    let users = grants.map(|(name, action)| {
        let scope =
            format!(r#"principal == User::"{name}", action {action}, resource is Instance"#);
        admin.put_policy(name, &format!(r#"permit ({scope}) when {{ resource.hasTag("team") }};"#));
        (name, admin.create_user(name, &[]))
    });
    for (request, body, allowed) in [
        ("GET a/topics", Value::Null, "describer reader writer alterer owner"),
        ("GET a/topics/t/messages", Value::Null, "reader owner"),
        ("GET a/topics/t/x/../messages", Value::Null, "reader owner"),
        ("GET a/groups/g%2Fh", Value::Null, "reader owner"),
        ("POST a/topics/t/messages", Value::Null, "writer owner"),
        ("DELETE a/topics/t", Value::Null, "alterer owner"),
        ("POST a/users", json!({"name": "u", "password": "p"}), "owner"),
        ("POST a/users", json!({"name": "u", "roles": ["admin"]}), ""),
        ("PUT a/policies/p", Value::Null, ""),
        ("POST a/connectors", Value::Null, ""),
        ("POST a/topics/t/restore", Value::Null, ""),
        ("POST a/topics/%2e%2e", Value::Null, ""),
        ("GET b/topics", Value::Null, ""),
    ] {
        let request = request.replacen(' ', " /instances/", 1);
        for (name, user) in &users {
            // Whoever passes finds that no broker serves.
            let status = if allowed.contains(name) { 503 } else { 403 };
            assert_eq!(user.send(&request, body.clone()).status, status, "{request} as {name}");
        }
    }
    admin.ask("GET /instances/a/../../metrics").expect_problem(400, "leaves the API");
    admin.ask("POST /instances/a/nodes/1/remove").expect_problem(409, "follow its traffic");
    let alterer = &users[3].1;
    assert_eq!(each(&alterer.get("/instances")["instances"], "name"), json!(["a"]));
    alterer.send("PATCH /instances/a", json!({"tags": {"team": null}})).expect(403);
    alterer.ask("DELETE /instances/a").expect(403);
    alterer.send("PATCH /instances/a", json!({"retention_hours": 24})).expect(200);
    let entries = &admin.get("/audit?kind=change&principal=User:alterer")["entries"];
    assert_eq!(entries[0]["action"], "AlterInstance");
    assert_eq!(entries[0]["detail"], r#"{"retention_hours":24}"#);
}

#[test]
fn instances_have_their_own_endpoints_limits_data_and_credentials() {
    let (fleet, admin) = start(&[]);
    let open = json!({"name": "open", "traffic_mb_per_second": 3, "network": "internet",
        "retention_hours": 24, "max_message_mb": 10, "disk_gb": 30, "disk_full_policy": "delete-oldest"});
    let shut = json!({"name": "shut", "traffic_mb_per_second": 1, "network": "internet",
        "domain": "localhost", "vpc_cidr": "10.0.0.0/8"});
    for specification in [open, shut] {
        admin.send("POST /instances", specification).expect(201);
    }
    let [open, shut] = ["open", "shut"].map(|name| running(&admin, name));
    let settings = admin.get("/instances/open/nodes/2/settings");
    for (key, value) in [
        ("log.retention.hours", "24"),
        ("disk.capacity.bytes", "10000000000"),
        ("disk.full.policy", "delete-oldest"),
        ("memory.max.bytes", "272435456"),
        ("node.consumer.byte.rate", "1000000"),
    ] {
        let setting = settings["settings"].as_array().unwrap().iter().find(|it| it["key"] == key);
        assert_eq!(setting.unwrap()["value"], value, "{key}");
    }

    for scope in ["cluster", "nodes/2"] {
        let lift = json!({"config": {"node.producer.byte.rate": 1_000_000_000}});
        admin
            .send(&format!("PATCH /instances/open/{scope}/settings"), lift)
            .expect_problem(400, "Cannot update");
    }

    // A message of the full size is taken, and is ten seconds of a broker's traffic.
    let mut private = Client::connect(first_address(&open, "vpc"));
    admin
        .send("POST /instances/open/topics", json!({"name": "t", "partition_count": 3}))
        .expect(201);
    let topic = wait_for_some(|| private.find_topic("t"));
    let throttled = wait_for_some(|| {
        let led = private.partitions("t").into_iter().find(|it| it.leader_id == 1)?;
        let batch = batch_of(&[vec![b'x'; 10 << 20]]);
        let request = millrace_harness::requests::produce(&topic, led.partition_index, batch);
        let answer = private.call(9, &request);
        (answer.responses[0].partition_responses[0].error_code == 0)
            .then_some(answer.throttle_time_ms)
    });
    assert!(throttled > 0);
    admin.ask("GET /instances/shut/topics/t").expect(404);
    admin.ask("GET /topics/t").expect(404);
    assert!(!answers(Client::connect(first_address(&shut, "vpc"))));

    admin
        .send("POST /instances/open/users", json!({"name": "app", "password": "right"}))
        .expect(201);
    let public = |at: &Value, trusted: &Value| {
        Client::try_connect_tls(first_address(at, "internet"), &trusting(trusted))
    };
    let logs_in = |at: &Value, password| {
        public(at, at).unwrap().try_log_in("SCRAM-SHA-512", "app", password).error_code == 0
    };
    wait_for(|| logs_in(&open, "right"));
    assert!(!logs_in(&open, "wrong") && !logs_in(&shut, "right"));
    assert!(public(&shut, &open).is_err());
    assert!(!answers(Client::connect(first_address(&open, "internet"))));

    let secrets = |name| {
        let file = fs::read_to_string(fleet.homes(name)[0].join("server.properties")).unwrap();
        let pairs = file.lines().filter_map(|line| line.split_once('='));
        let secret = pairs.filter(|(key, _)| ["cluster.secret", "http.admin.token"].contains(key));
        Vec::from_iter(secret.map(|(_, value)| value.to_owned()))
    };
    let shown = [admin.get("/instances"), admin.get("/audit"), settings, fleet.node.log().into()];
    let (shown, own, others) = (json!(shown).to_string(), secrets("open"), secrets("shut"));
    assert!(own.len() == 2 && own.iter().all(|it| !others.contains(it) && !shown.contains(it)));
    assert!(!shown.contains("PRIVATE KEY"));

    let owner = admin.create_user("owner", &[]);
    let all = r#"permit (principal == User::"owner", action, resource is Instance);"#;
    admin.put_policy("owner", all);
    let root = json!({"name": "root", "roles": ["admin"]});
    admin.send("POST /instances/open/users", root).expect(201);
    owner.send("PATCH /instances/open/users/root", json!({"password": "mine"})).expect(403);
    owner.ask("DELETE /instances/open/users/root").expect(403);
    owner.send("PATCH /instances/open/users/app", json!({"password": "mine"})).expect(200);

    admin.ask("DELETE /instances/open").expect(204);
    wait_for(|| admin.ask("GET /instances/open").status == 404);
    assert!(Client::try_connect(first_address(&open, "vpc")).is_err());
    admin.get("/instances/shut/topics");
}

#[test]
fn any_node_of_a_fleet_changes_an_instance_and_only_one_runs_it() {
    let (fleet, admin) = start(&[]);
    let mut second = Node::joiner(BINARY, 2, &fleet.node.peer_address(), SECURED);
    second.add_argument("--fleet");
    second.restart();
    let other = Bearer::new(&second, ADMIN_TOKEN);
    admin.send("POST /instances", idle("a")).expect(201);
    wait_for(|| other.get("/instances/a")["error"].to_string().contains("out of order"));
    other.ask("GET /instances/a/topics").expect_problem(409, "beside node 1");
    assert_eq!(fleet.homes("a-").len(), 3);
    let beside_second = fs::read_dir(second.data_dir().join("instances")).unwrap().flatten();
    assert_eq!(
        beside_second.filter(|it| it.file_name().to_string_lossy().starts_with("a-")).count(),
        0
    );

    other.ask("DELETE /instances/a").expect(204);
    wait_for(|| other.ask("GET /instances/a").status == 404);
    assert_eq!(fleet.homes("a-").len(), 0);
}

#[test]
fn an_instance_whose_node_is_gone_says_so_and_can_still_be_forgotten() {
    let (fleet, admin) = start(&[]);
    admin.send("POST /instances", idle("a")).expect(201);
    let first = fleet.node.peer_address();
    let (mut second, other) =
        start(&[("node.id", "2"), ("process.roles", "broker"), ("cluster.join", first.as_str())]);
    other.send("POST /instances", idle("b")).expect(201);
    let says = |words: &str| {
        wait_for(|| admin.ask("GET /instances/b").json["error"].to_string().contains(words));
    };
    says("out of order");

    second.node.kill();
    says("Node 2, which keeps it, is down");
    admin.send("POST /nodes/2/remove", json!({})).expect(202);
    says("has left the cluster");
    assert_eq!(fleet.homes("b-").len(), 0);
    admin.ask("DELETE /instances/b").expect(204);
    wait_for(|| admin.ask("GET /instances/b").status == 404);
}
