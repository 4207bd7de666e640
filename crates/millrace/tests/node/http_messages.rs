//! The HTTP API: writing and reading messages.

use millrace_harness::{Node, wait_for_some};
use serde_json::{Value, json};

use crate::http::start;
use crate::http_client::{Answer, Http};

const MESSAGES: &str = "/topics/t/messages";

fn start_with_topic(partition_count: i32, config: Value) -> (Node, Http) {
    let (node, http) = start(&[]);
    http.post(
        "/topics",
        json!({"name": "t", "partition_count": partition_count, "config": config}),
    )
    .expect(201);
    (node, http)
}

#[track_caller]
fn write(http: &Http, messages: Value) -> Value {
    http.post(MESSAGES, json!({"messages": messages})).expect(200)
}

#[track_caller]
fn read(http: &Http, query: &str) -> Value {
    http.get(&format!("{MESSAGES}?{query}")).expect(200)
}

/// One field of each message in an answer.
fn column(answer: &Value, field: &str) -> Value {
    answer["messages"]
        .as_array()
        .expect("messages")
        .iter()
        .map(|message| message[field].clone())
        .collect()
}

#[test]
fn text_bytes_and_nulls_come_back_as_they_went_in_after_a_crash() {
    let (mut node, http) = start_with_topic(1, json!({"compression.type": "zstd"}));
    let headers = json!([{"key": "h", "value": "1"}, {"key": "h", "value": null}, {"key": "", "value": {"base64": "gA=="}}]);
    let messages = json!([
        {"key": "é", "value": "a\n\u{0}", "headers": headers},
        {"key": {"base64": "/w=="}, "value": null},
        {"value": ""},
    ]);
    assert_eq!(column(&write(&http, messages), "offset"), json!([0, 1, 2]));
    node.kill();
    node.restart();

    let page = read(&http, "");
    assert_eq!(column(&page, "key"), json!(["é", {"base64": "/w=="}, null]));
    assert_eq!(column(&page, "value"), json!(["a\n\u{0}", null, ""]));
    assert_eq!(column(&page, "headers"), json!([headers, [], []]));
    assert_eq!(page["next_offset"], 3);
}

#[test]
fn keys_go_where_java_puts_them_and_keyless_messages_are_spread() {
    let (_node, http) = start_with_topic(10, json!({}));
    // Java's murmur2 gives -973932308 for "21" and -790332482 for "foobar".
    let keyed = json!([{"key": "21", "value": ""}, {"key": "foobar", "value": ""}, {"key": "21", "value": "", "partition": 3}]);
    assert_eq!(column(&write(&http, keyed), "partition"), json!([0, 6, 3]));

    let mut used: Vec<_> = (0..10)
        .map(|_| write(&http, json!([{"value": ""}]))["messages"][0]["partition"].as_i64())
        .collect();
    used.sort();
    assert_eq!(used, (0..10).map(Some).collect::<Vec<_>>());
}

#[test]
fn filters_combine_and_a_page_says_where_to_go_on() {
    let (_node, http) = start_with_topic(2, json!({}));
    let message = |n: i32| json!({"partition": n % 2, "key": if n % 3 == 0 { "x" } else { "y" }, "value": n.to_string()});
    let stored = write(&http, (0..8).map(message).collect());
    assert_eq!(column(&stored, "offset"), json!([0, 0, 1, 1, 2, 2, 3, 3]));

    let page = read(&http, "partition=1&offset=1&limit=2");
    assert_eq!((column(&page, "value"), &page["next_offset"]), (json!(["3", "5"]), &json!(3)));
    assert_eq!(column(&read(&http, "key=x"), "value"), json!(["0", "6", "3"]));
    assert_eq!(read(&http, "partition=0&key=z")["next_offset"], 4);
    assert_eq!(read(&http, "partition=0&offset=99")["next_offset"], 99);

    let first = read(&http, "limit=3");
    let rest = read(&http, &format!("positions={}", first["next_positions"].as_str().unwrap()));
    assert_eq!(
        (column(&first, "value"), &first["at_end"]),
        (json!(["0", "2", "4"]), &json!(false))
    );
    assert_eq!(
        (column(&rest, "value"), &rest["at_end"]),
        (json!(["1", "3", "5", "7", "6"]), &json!(true))
    );
}

#[test]
fn a_read_by_time_starts_at_the_first_message_from_then() {
    let (_node, http) = start_with_topic(1, json!({}));
    let stamp = || {
        let offset = write(&http, json!([{"value": ""}]))["messages"][0]["offset"].clone();
        let page = read(&http, &format!("offset={offset}"));
        (page["messages"][0]["time"].as_str().unwrap().to_owned(), offset)
    };
    let (first_time, _) = stamp();
    let (time, offset) = wait_for_some(|| Some(stamp()).filter(|(time, _)| *time != first_time));
    assert_eq!(column(&read(&http, &format!("time={time}")), "offset"), json!([offset]));
    assert_eq!(read(&http, "time=1960-01-01T00:00:00+02:00")["messages"][0]["offset"], 0);
    assert_eq!(
        read(&http, "time=2999-01-01T00:00:00Z")["next_offset"],
        offset.as_i64().unwrap() + 1
    );
}

#[test]
fn a_long_poll_ends_with_a_match_its_time_a_deletion_or_a_stop() {
    let (mut node, http) = start_with_topic(3, json!({}));
    let poll = |query: &str| {
        http.begin(&format!("GET /api/v1{MESSAGES}?wait_seconds=300&{query}"), &[], "")
    };
    let (matched, deleted) = (poll("key=wanted"), poll("key=never"));
    assert_eq!(column(&read(&http, "wait_seconds=0.05"), "value"), json!([]));
    write(&http, json!([{"key": "other", "value": "no"}]));
    write(&http, json!([{"key": "wanted", "value": "yes"}]));
    assert_eq!(column(&Answer::read(matched).expect(200), "value"), json!(["yes"]));

    http.send("DELETE", "/topics/t", Value::Null).expect(204);
    Answer::read(deleted).expect(404);

    http.post("/topics", json!({"name": "t"})).expect(201);
    let stopped = poll("");
    read(&http, "wait_seconds=0.05");
    assert!(node.stop().success());
    assert_eq!(column(&Answer::read(stopped).expect(200), "value"), json!([]));
}

#[test]
fn a_request_larger_than_a_batch_is_split_and_an_answer_is_bounded() {
    let (_node, http) = start_with_topic(1, json!({}));
    let stored = write(&http, (0..12).map(|_| json!({"value": "x".repeat(500_000)})).collect());
    assert_eq!(column(&stored, "offset"), (0..12).collect::<Value>());
    let first = read(&http, "limit=1000000");
    let next = first["next_offset"].as_i64().unwrap();
    assert!((1..12).contains(&next) && first["at_end"] == false, "{next}");
    assert_eq!(
        column(&read(&http, &format!("offset={next}")), "offset"),
        (next..12).collect::<Value>()
    );
}

#[test]
fn a_message_of_ten_megabytes_fits_when_the_topic_allows_it() {
    let (_node, http) = start_with_topic(1, json!({"max.message.bytes": 11 << 20}));
    let value = "x".repeat(10 << 20);
    write(&http, json!([{"value": value}]));
    assert!(read(&http, "")["messages"][0]["value"] == value.as_str());
}

#[test]
fn a_request_with_one_bad_message_stores_none() {
    let (_node, http) =
        start_with_topic(2, json!({"cleanup.policy": "compact", "max.message.bytes": 1000}));
    for (bad, status, words) in [
        (json!({"key": "k", "value": "v", "partition": 2}), 400, "partition 2"),
        (json!({"key": "k", "value": "v", "partition": -1}), 400, "partition -1"),
        (json!({"key": "k", "value": "v".repeat(1000), "partition": 1}), 413, "max.message.bytes"),
        (json!({"value": "v", "partition": 1}), 400, "key"),
        (json!({"key": "k"}), 400, "value"),
        (json!({"key": "k", "value": {"id": 1}}), 400, "as a string"),
        (json!({"key": "k", "value": {"base64": "!"}}), 400, "base64"),
    ] {
        let messages = json!([{"key": "k", "value": "good", "partition": 0}, bad]);
        http.post(MESSAGES, json!({"messages": messages})).expect_problem(status, words);
    }
    http.post(MESSAGES, json!({"acks": 2, "messages": []})).expect_problem(400, "acks");
    http.post(MESSAGES, json!({"messages": vec![json!({"value": ""}); 100_001]}))
        .expect_problem(400, "100000");
    http.post("/topics/absent/messages", json!({"messages": []})).expect_problem(404, "absent");
    assert_eq!(column(&read(&http, ""), "value"), json!([]));

    for (offset, acks) in [json!("all"), json!(1), json!("1"), json!(0)].into_iter().enumerate() {
        let stored = http
            .post(MESSAGES, json!({"acks": acks, "messages": [{"key": "k", "value": null}]}))
            .expect(200);
        assert_eq!(column(&stored, "offset"), json!([offset]));
    }
}

#[test]
fn a_bad_filter_is_named() {
    let (_node, http) = start_with_topic(1, json!({}));
    for query in [
        "offset=-1",
        "time=yesterday",
        "limit=0",
        "wait_seconds=301",
        "wait_seconds=NaN",
        "positions=0",
        "of=1",
    ] {
        http.get(&format!("{MESSAGES}?{query}"))
            .expect_problem(400, query.split_once('=').unwrap().0);
    }
    http.get(&format!("{MESSAGES}?partition=0&positions=0:0")).expect_problem(400, "positions");
    http.get(&format!("{MESSAGES}?partition=1")).expect_problem(404, "partition 1");
}

#[test]
fn a_search_by_key_is_cut_short_and_can_be_resumed() {
    let (_node, http) = start_with_topic(1, json!({"compression.type": "lz4"}));
    // Each message counts for at least 64 bytes, and so does each header.
    let headers = vec![json!({"key": ""}); 110_000];
    for _ in 0..5 {
        write(&http, json!([{"value": "", "headers": headers}]));
    }
    write(&http, json!([{"key": "needle", "value": "found"}]));
    let first = read(&http, "key=needle&wait_seconds=300");
    assert_eq!((column(&first, "value"), &first["at_end"]), (json!([]), &json!(false)));
    let rest = read(&http, &format!("key=needle&offset={}", first["next_offset"]));
    assert_eq!(column(&rest, "value"), json!(["found"]));
}

#[test]
fn a_write_that_fills_the_disk_says_which_messages_were_stored() {
    let (_node, http) = start(&[("disk.capacity.bytes", "67108864")]);
    http.post("/topics", json!({"name": "t"})).expect(201);
    let body = json!({"messages": vec![json!({"value": "x".repeat(900_000)}); 7]});
    let mut acknowledged = 0;
    let refusal = wait_for_some(|| {
        let answer = http.post(MESSAGES, body.clone());
        let places = answer.json["messages"].as_array().into_iter().flatten();
        acknowledged += places.filter(|place| !place.is_null()).count();
        (answer.status != 200).then_some(answer)
    });
    refusal.expect_problem(507, "full");
    assert_eq!(http.get("/topics/t").expect(200)["partitions"][0]["latest_offset"], acknowledged);
}
