use millrace_harness::{Node, now};
use millrace_wire::{BatchBuilder, Codec, Timestamp};
use serde_json::{Value, json};

use super::{BINARY, each};
use crate::cli::{assert_fails, run};
use crate::http_client::Http;

/// The values of all pages, newest first.
fn backwards(http: &Http, start: &str, query: &str) -> Vec<i64> {
    let (mut values, mut start) = (Vec::new(), start.to_owned());
    loop {
        let page =
            http.get(&format!("/topics/t/messages?newest_first=true&{query}{start}")).expect(200);
        let messages = page["messages"].as_array().unwrap().iter();
        values.extend(
            messages.map(|it| it["value"].as_str().unwrap().trim().parse::<i64>().unwrap()),
        );
        if page["at_end"] == true {
            return values;
        }
        start = format!("&positions={}", page["next_positions"].as_str().unwrap());
    }
}

#[test]
fn newest_first_merges_partitions_by_time_and_pages_without_gaps_or_repeats() {
    let node = Node::start(BINARY, &[]);
    let (http, mut client) = (Http::of(&node), node.client());
    let (topic, epoch) = (client.create_topic("t", 4, &[]), now().0 - 1_000_000);
    // Partition 3 stays empty, and some messages are larger than one read.
    for numbers in Vec::from_iter(0..120).chunks(6) {
        let mut batch = BatchBuilder::new(Codec::None);
        for number in numbers {
            let value =
                format!("{number}{}", " ".repeat(if number % 17 == 0 { 300_000 } else { 0 }));
            let key = [0xff, (number % 10) as u8];
            batch.push(Timestamp(epoch + number), Some(&key), Some(value.as_bytes()), &[]);
        }
        assert_eq!(client.offer(&topic, (numbers[0] / 6 % 3) as i32, batch.finish()).error_code, 0);
    }
    for limit in [1, 7, 1000] {
        assert_eq!(backwards(&http, "", &format!("limit={limit}")), Vec::from_iter((0..120).rev()));
    }
    let keyed = Vec::from_iter((0..120).rev().filter(|number| number % 10 == 3));
    assert_eq!(backwards(&http, "", "limit=5&key_base64=/wM="), keyed);
    assert_eq!(backwards(&http, "&partition=1&offset=2", "limit=2"), [8, 7, 6]);
    let time = jiff::Timestamp::from_millisecond(epoch + 8).unwrap();
    assert_eq!(backwards(&http, &format!("&time={time}"), "limit=3"), Vec::from_iter((0..8).rev()));
    http.get("/topics/t/messages?newest_first=true&wait_seconds=1").expect_problem(400, "wait");
}

#[test]
fn json_is_formatted_on_request_and_its_bytes_stay() {
    let node = Node::start(BINARY, &[]);
    run(&node, "topic create t", "");
    run(&node, r#"message send t {"b":1.50,"a":[]} --key k -H from=shop"#, "");
    run(&node, "message send t --tombstone --key k", "");
    let formatted = "{\n  \"b\": 1.50,\n  \"a\": []\n}";
    let messages =
        Http::of(&node).get("/topics/t/messages?formatted=true").expect(200)["messages"].take();
    assert_eq!(each(&messages, "formatted"), json!([formatted, null]));
    assert_eq!(each(&messages, "value"), json!([r#"{"b":1.50,"a":[]}"#, null]));
    assert_eq!(run(&node, "consume t --count 1 --pretty", ""), format!("{formatted}\n"));
    let whole = run(&node, "message describe t --offset 0", "");
    assert!(whole.contains("Header: from=shop") && whole.contains(formatted), "{whole}");
    assert_fails(&node, "message describe t --offset 2", "", "no message at offset 2");
}

#[test]
fn no_control_character_of_a_name_key_or_value_reaches_the_terminal() {
    let node = Node::start(BINARY, &[]);
    let (http, text) = (Http::of(&node), "a\u{1b}[2J\r\u{9b}\u{202e}\nz");
    run(&node, "topic create t", "");
    let message = json!({"key": text, "value": text, "headers": [{"key": text, "value": {"base64": "/xs="}}]});
    http.post("/topics/t/messages", json!({"messages": [message]})).expect(200);
    http.post("/groups/g%1B%5B2J/consumers", json!({"name": text, "topics": ["t"]})).expect(201);
    for arguments in [
        "message list t",
        "message describe t -o 0",
        "group list",
        "group describe g\u{1b}[2J",
        "group rebalances g\u{1b}[2J",
    ] {
        let printed = run(&node, arguments, "");
        let is_raw =
            printed.contains(['\u{1b}', '\r', '\u{9b}', '\u{202e}']) || printed.contains("\nz");
        assert!(!is_raw && printed.contains(r"\u001b[2J"), "{arguments}: {printed:?}");
    }
    let page: Value = serde_json::from_str(&run(&node, "message list t --json", "")).unwrap();
    assert_eq!(page["messages"][0]["value"], text);
}
