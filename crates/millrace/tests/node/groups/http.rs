//! Groups and their consumers over HTTP.

use kafka_protocol::messages::FindCoordinatorRequest;
use millrace_harness::{BRISK, Cluster, now, text, wait_for, wait_for_some};
use millrace_wire::{BatchBuilder, Codec, Timestamp};
use serde_json::{Value, json};

use super::requests::{Member, TOPIC, commit, committed, start};
use crate::http_client::{Answer, Http};

/// A consumer of [`TOPIC`] in the group `g`.
pub struct Consumer {
    name: &'static str,
    session: Value,
}

impl Consumer {
    #[track_caller]
    pub fn join(http: &Http, name: &'static str) -> Self {
        let joined = http.post("/groups/g/consumers", json!({"name": name, "topics": [TOPIC]}));
        Self { name, session: joined.expect(201)["session"].take() }
    }

    fn send_heartbeat(&self, http: &Http, holding: &[i64]) -> Answer {
        let holding: Vec<_> =
            holding.iter().map(|it| json!({"topic": TOPIC, "partition": it})).collect();
        let path = format!("/groups/g/consumers/{}/heartbeat", self.name);
        http.post(&path, json!({"session": self.session, "holding": holding}))
    }

    /// Its partitions, each with its cursor.
    #[track_caller]
    pub fn beat(&self, http: &Http, holding: &[i64]) -> Vec<(i64, i64)> {
        pairs(&self.send_heartbeat(http, holding).expect(200), "cursor")
    }

    pub fn commit(&self, http: &Http, partition: i64, cursor: i64) -> Answer {
        let cursors = [json!({"topic": TOPIC, "partition": partition, "cursor": cursor})];
        let update = json!({"consumer": self.name, "session": self.session, "cursors": cursors});
        http.send("PUT", "/groups/g/cursors", update)
    }
}

fn pairs(answer: &Value, field: &str) -> Vec<(i64, i64)> {
    let partitions = answer["partitions"].as_array().unwrap().iter();
    partitions.map(|it| (it["partition"].as_i64().unwrap(), it[field].as_i64().unwrap())).collect()
}

#[track_caller]
pub fn put_group(http: &Http, settings: Value) {
    http.send("PUT", "/groups/g", settings).expect(200);
}

#[test]
fn consumers_hand_a_partition_over_with_its_cursor_and_the_old_owner_is_fenced() {
    let (node, _) = start(&[]);
    let http = Http::of(&node);
    put_group(&http, json!({"timeout_seconds": 3600}));
    let first = Consumer::join(&http, "first");
    let again = json!({"name": "first", "topics": [TOPIC]});
    http.post("/groups/g/consumers", again).expect_problem(409, "has that name");
    assert_eq!(first.beat(&http, &[]), [(0, 0), (1, 0)]);

    let second = Consumer::join(&http, "second");
    assert_eq!(first.beat(&http, &[0, 1]), [(0, 0)]);
    assert_eq!(second.beat(&http, &[]), []);
    second.commit(&http, 1, 9).expect_problem(409, "does not own");
    first.commit(&http, 1, 4).expect(204);
    first.commit(&http, 0, 3).expect(204);
    first.beat(&http, &[0]);
    assert_eq!(second.beat(&http, &[]), [(1, 4)]);
    first.commit(&http, 1, 2).expect_problem(409, "does not own");
    assert_eq!(committed(&mut node.client(), "g"), 3);

    let owned = json!([{"topic": TOPIC, "partition": 1}]);
    let consumers = http.get("/groups/g").expect(200)["consumers"].take();
    let described = json!({"name": "second", "host": "127.0.0.1", "partitions": owned});
    assert!(consumers.as_array().unwrap().contains(&described), "{consumers}");
    http.send("DELETE", "/groups/g/consumers/first", Value::Null).expect(204);
    assert_eq!(second.beat(&http, &[1]), [(0, 3), (1, 4)]);
    first.send_heartbeat(&http, &[]).expect_problem(404, "Join again");
}

#[test]
fn a_timeout_frees_the_name_and_takes_an_ephemeral_group_with_it() {
    let (node, _) = start(&[]);
    let http = Http::of(&node);
    put_group(&http, json!({"timeout_seconds": 1}));
    let old = Consumer::join(&http, "a");
    wait_for(|| http.get("/groups/g").expect(200)["state"] == "Empty");
    Consumer::join(&http, "a");
    old.send_heartbeat(&http, &[]).expect(404);
    old.commit(&http, 0, 1).expect(409);
    http.send("PUT", "/groups/g", json!({"timeout_seconds": 1, "ephemeral": true}));
    wait_for(|| http.get("/groups/g").status == 404);
}

#[test]
fn a_group_that_starts_at_the_latest_misses_nothing_after_its_first_join() {
    let (node, _) = start(&[]);
    let (http, mut client) = (Http::of(&node), node.client());
    let topic = client.find_topic(TOPIC).unwrap();
    client.produce(&topic, 0, &["old"]);
    put_group(&http, json!({"start": "latest", "timeout_seconds": 3600}));
    let consumer = Consumer::join(&http, "a");
    http.send("PATCH", "/topics/orders", json!({"partition_count": 3})).expect(200);
    (0..3).for_each(|partition| _ = client.produce(&topic, partition, &["new"]));
    assert_eq!(consumer.beat(&http, &[]), [(0, 1), (1, 0), (2, 0)]);
}

#[test]
fn lag_is_shown_in_messages_and_by_the_nodes_clock_not_the_producers() {
    let (node, _) = start(&[]);
    let (http, mut client) = (Http::of(&node), node.client());
    let (topic, before) = (client.find_topic(TOPIC).unwrap(), now().0 / 1000);
    let mut batch = BatchBuilder::new(Codec::None);
    (0..5).for_each(|_| batch.push(Timestamp(1), None, Some(b"from 1970"), &[]));
    assert_eq!(client.offer(&topic, 0, batch.finish()).error_code, 0);
    client.produce(&topic, 1, &["unread"]);
    commit(&mut client, "g", 2);

    let group = http.get("/groups/g").expect(200);
    assert_eq!((&group["lag"], pairs(&group, "lag")), (&json!(4), vec![(0, 3), (1, 1)]));
    let (read, unread) = (&group["partitions"][0], &group["partitions"][1]);
    let stored: jiff::Timestamp =
        read["latest_consumption_time"].as_str().unwrap().parse().unwrap();
    assert!((before..=now().0 / 1000).contains(&stored.as_second()), "{read}");
    assert!(read["lag_seconds"].as_i64().unwrap() <= now().0 / 1000 - before, "{read}");
    assert_eq!(
        [&unread["has_cursor"], &unread["latest_consumption_time"]],
        [&json!(false), &Value::Null]
    );

    let _member = Member::alone(&node, "kafka");
    put_group(&http, json!({}));
    http.send("PUT", "/groups/idle", json!({})).expect(200);
    let readers = http.get("/topics/orders/groups").expect(200)["groups"].take();
    let shown = readers
        .as_array()
        .unwrap()
        .iter()
        .map(|it| json!([it["name"], it["connected"], it["lag"]]));
    assert_eq!(Value::from_iter(shown), json!([["g", false, 4], ["kafka", true, 6]]));
    let page = http.get("/groups?limit=1&page_token=h").expect(200);
    assert_eq!([&page["groups"][0]["name"], &page["next_page_token"]], ["idle", "kafka"]);
}

#[test]
fn a_reset_needs_force_while_consumers_are_connected_and_then_fences_them() {
    let (node, _) = start(&[]);
    let (http, mut client) = (Http::of(&node), node.client());
    let topic = client.find_topic(TOPIC).unwrap();
    client.produce(&topic, 0, &["a", "b", "c"]);
    let mut member = Member::alone(&node, "g");
    assert_eq!(member.commit(1), 0);
    let reset = |mut body: Value| {
        body["topic"] = TOPIC.into();
        http.post("/groups/g/reset", body)
    };
    reset(json!({"to": "latest"})).expect_problem(409, "force");
    for (to, offset) in [
        (json!("earliest"), 0),
        (json!({"offset": 99}), 3),
        (json!({"time": "2999-01-01T00:00:00Z"}), 3),
    ] {
        let preview = reset(json!({"to": to, "partition": 0, "dry_run": true})).expect(200);
        assert_eq!(pairs(&preview, "cursor"), [(0, offset)]);
    }
    assert_eq!(committed(&mut client, "g"), 1);
    reset(json!({"to": {"offset": 2}, "force": true})).expect(200);
    assert_ne!(member.commit(3), 0);
    assert_eq!(committed(&mut client, "g"), 2);
    http.send("DELETE", "/groups/g", Value::Null).expect(204);
    reset(json!({"to": "latest"})).expect_problem(404, "no such group");
}

#[test]
fn a_wrong_request_is_told_what_is_wrong() {
    let (node, _) = start(&[]);
    let http = Http::of(&node);
    let join = |name: &str, topics| {
        http.post("/groups/g/consumers", json!({"name": name, "topics": topics}))
    };
    join("a", json!([])).expect_problem(400, "at least one topic");
    join("a", json!(["missing"])).expect_problem(404, "missing");
    join("", json!([TOPIC])).expect_problem(400, "name");
    http.send("PUT", "/groups/g", json!({"timeout_seconds": 0})).expect_problem(400, "1 to 3600");
    http.get("/groups/g").expect(404);
    put_group(&http, json!({"timeout_seconds": 3600}));
    let consumer = Consumer::join(&http, "a");
    consumer.commit(&http, 0, -1).expect_problem(400, "negative");
    consumer.commit(&http, 7, 0).expect_problem(409, "no partition 7");
    http.send("DELETE", "/groups/g/consumers/a?session=another", Value::Null).expect(404);
    http.send("DELETE", "/groups/g", Value::Null).expect_problem(409, "has consumers");
}

#[test]
fn any_node_answers_and_a_session_outlives_its_coordinator() {
    let mut cluster = Cluster::start(env!("CARGO_BIN_EXE_millrace"), 3, BRISK);
    cluster.create_topic(TOPIC, 1, &[]);
    let find = FindCoordinatorRequest::default().with_key(text("g"));
    let first =
        wait_for_some(|| Some(cluster.client().call(3, &find).node_id.0).filter(|id| *id > 0));
    cluster.wait_until_in_sync("__consumer_offsets");
    let http = Http::of(&cluster[first % 3 + 1]);
    let settings = json!({"timeout_seconds": 3600});
    wait_for(|| http.send("PUT", "/groups/g", settings.clone()).status == 200);
    let consumer = Consumer::join(&http, "a");
    let beat = |expected: (i64, i64)| {
        let answer = consumer.send_heartbeat(&http, &[0]);
        answer.status != 503 && pairs(&answer.expect(200), "cursor") == [expected]
    };
    wait_for(|| beat((0, 0)));
    wait_for(|| consumer.commit(&http, 0, 5).status == 204);
    cluster[first].kill();
    wait_for(|| beat((0, 5)));
    wait_for(|| http.get("/topics/orders/groups").json["groups"][0]["connected"] == true);
}
