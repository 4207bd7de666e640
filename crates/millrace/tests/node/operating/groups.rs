use millrace_harness::{Transactor, wait_for, wait_for_some};
use serde_json::{Value, json};

use super::each;
use crate::cli::{assert_fails, run};
use crate::groups::http::{Consumer, put_group};
use crate::groups::requests::{Member, TOPIC, commit, committed, start};
use crate::http_client::Http;

fn diagnosis(http: &Http, group: &str, cause: &str) -> Value {
    wait_for_some(|| {
        let first = http.get(&format!("/groups/{group}")).expect(200)["diagnoses"][0].clone();
        (first["cause"] == cause).then_some(first)
    })
}

/// Adds more busy groups than the overview shows, each with much lag in messages that have just come.
fn crowd_in(http: &Http) {
    http.post("/topics", json!({"name": "clicks"})).expect(201);
    for number in 0..25 {
        let path = format!("/groups/busy-{number}");
        http.send("PUT", &path, json!({"timeout_seconds": 3600})).expect(200);
        let consumer = json!({"name": "reader", "topics": ["clicks"]});
        assert!(http.post(&format!("{path}/consumers"), consumer).json["session"].is_string());
    }
    let messages = vec![json!({"value": "click"}); 100];
    http.post("/topics/clicks/messages", json!({"messages": messages})).expect(200);
}

#[test]
fn a_group_says_since_when_its_rebalances_are_known() {
    let (mut node, _) = start(&[]);
    let http = Http::of(&node);
    let since = |group: &Value| group["rebalances_since"].as_str()?.parse::<jiff::Timestamp>().ok();
    Member::alone(&node, "g").commit(0);
    let group = http.get("/groups/g").expect(200);
    let joined: jiff::Timestamp = group["rebalances"][0]["time"].as_str().unwrap().parse().unwrap();
    assert!(since(&group).unwrap() <= joined);
    wait_for(|| jiff::Timestamp::now().as_second() > joined.as_second());
    node.kill();
    node.restart();
    let later = wait_for_some(|| since(&http.get("/groups/g").json));
    assert!(later > joined);
    assert!(
        run(&node, "group rebalances g", "").contains(&format!("before {later} are not known"))
    );
    assert!(http.page("/groups/g").contains("Known since"));
}

#[test]
fn groups_are_listed_worst_first_in_pages() {
    let (node, _) = start(&[]);
    let (http, mut client) = (Http::of(&node), node.client());
    let topic = client.find_topic(TOPIC).unwrap();
    client.produce(&topic, 0, &["a", "b", "c"]);
    for (group, offset) in [("a", 3), ("b", 1), ("c", 0), ("d", 1)] {
        commit(&mut client, group, offset);
    }
    let first = http.get("/groups?sort=lag&limit=2").expect(200);
    let token = first["next_page_token"].as_str().unwrap();
    let second = http.get(&format!("/groups?sort=lag&page_token={token}")).expect(200);
    assert_eq!(
        [each(&first["groups"], "name"), each(&second["groups"], "name")],
        [json!(["c", "b"]), json!(["d", "a"])]
    );
    assert_eq!(each(&first["groups"], "lag"), json!([3, 2]));
    assert_eq!(http.get("/groups/a").expect(200)["diagnoses"], json!([]));
    assert_eq!(diagnosis(&http, "b", "no_consumers")["message"]["value"], "b");

    let reset = json!({"topic": TOPIC, "partition": 0, "to": "earliest", "dry_run": true});
    let expected = json!({"topic": TOPIC, "partition": 0, "previous": 1, "cursor": 0, "lag": 3});
    assert_eq!(http.post("/groups/b/reset", reset).expect(200)["partitions"], json!([expected]));
}

/// The three share one wait, since a group is not behind until its message is some seconds old.
#[test]
fn a_stuck_a_crashing_and_a_waiting_group_are_told_apart_and_a_skip_frees_the_first_two() {
    let (node, _) = start(&[]);
    let (http, mut client) = (Http::of(&node), node.client());
    let topic = client.find_topic(TOPIC).unwrap();
    client.produce(&topic, 0, &["fine", "poison", "next"]);
    let mut producer = Transactor::new("open");
    wait_for(|| {
        let answer = client.call(4, &producer.init());
        (producer.producer, producer.epoch) = (answer.producer_id.0, answer.producer_epoch);
        answer.error_code == 0
    });
    wait_for(|| {
        let answer = client.call(12, &producer.produce(&topic, 0, 0, "undecided"));
        answer.responses[0].partition_responses[0].error_code == 0
    });

    put_group(&http, json!({"timeout_seconds": 3600}));
    let stuck = Consumer::join(&http, "stuck");
    stuck.beat(&http, &[]);
    stuck.commit(&http, 0, 1).expect(204);
    let mut waiting = Member::alone(&node, "waiting");
    assert_eq!(waiting.commit(3), 0);
    commit(&mut client, "crashing", 1);
    (0..3).for_each(|_| Member::alone(&node, "crashing").leave("poll timeout has expired"));
    let mut crashing = Member::alone(&node, "crashing");

    let found = diagnosis(&http, "g", "stuck");
    assert_eq!(
        json!([found["offset"], found["message"]["value"], found["consumer"]]),
        json!([1, "poison", "stuck"])
    );
    assert!(run(&node, "group describe g", "").contains("Value: poison"));
    assert_eq!(diagnosis(&http, "crashing", "rebalancing")["message"]["value"], "poison");
    let left = http.get("/groups/crashing").expect(200)["rebalances"][1].take();
    assert_eq!(
        json!([left["cause"], left["host"], left["reason"]]),
        json!(["left", "127.0.0.1", "poll timeout has expired"])
    );
    assert_eq!(diagnosis(&http, "waiting", "open_transaction")["offset"], 3);
    crowd_in(&http);
    let overview = http.page("/");
    assert!(overview.contains("Stuck on a message") && overview.contains("poison"), "{overview}");
    assert_fails(&node, "group skip waiting --topic orders -p 0", "", "no committed message");

    assert!(run(&node, "group skip g --topic orders -p 0 --dry-run", "").contains("poison"));
    assert_eq!(committed(&mut client, "g"), 1);
    for group in ["g", "crashing"] {
        let skip = format!("group skip {group} --topic orders -p 0 --offset 1");
        run(&node, &skip, "");
        assert_fails(&node, &skip, "", "at offset 2, not 1");
    }
    stuck.commit(&http, 0, 1).expect(409);
    assert_ne!(crashing.commit(1), 0);
    assert_eq!(committed(&mut client, "crashing"), 2);
    assert_eq!(Consumer::join(&http, "stuck").beat(&http, &[])[0], (0, 2));
}
