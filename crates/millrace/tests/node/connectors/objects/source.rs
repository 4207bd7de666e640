//! What the source reads.

use std::io::Write;

use flate2::write::GzEncoder;
use millrace_harness::{Node, wait_for};
use serde_json::{Value, json};

use super::bucket::{source_through_failures, values};
use super::{Api, BINARY, SMALL, directory, start};

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn sorted(mut values: Vec<String>) -> Vec<String> {
    values.sort();
    values
}

#[test]
fn each_row_arrives_once_although_the_node_that_reads_it_dies_or_freezes() {
    let (_directory, bucket) = directory();
    source_through_failures(&bucket, |_, add| add());
}

#[test]
fn files_are_read_as_people_save_them() {
    let ((_directory, bucket), (node, api)) = (directory(), start(1));
    bucket.put("windows ü #1+.JSON", "\u{feff}{\"a\": 1.10}\r\n\r\n  \r\n{\"a\": 2}");
    bucket.put("day=1/joined.jsonl.gz", [gzip("3\n"), gzip("\u{feff}4\n")].concat());
    bucket.put("packed.ndjson.zst", zstd::encode_all(&b"5\n"[..], 1).unwrap());
    // Some pair of its surrogates lies across the end of a buffer.
    let long = format!("\"{0}-{0}\"", "😀".repeat(20_000));
    let units = Vec::from_iter(format!("\u{feff}{long}\r\n").encode_utf16());
    bucket.put("shell.json", Vec::from_iter(units.iter().flat_map(|it| it.to_le_bytes())));
    for ignored in ["_SUCCESS", "_temporary/a.json", ".a.json.crc", "a.json.part", "a.properties"] {
        bucket.put(ignored, "\"ignored\"\n");
    }
    bucket.put("empty.json", "");
    bucket.source(&api, json!({"format": "jsonl"}));
    assert_eq!(api.drain()["progress"]["objects_read"], 4);
    assert_eq!(sorted(values(&node, 0)), [&long[..], "3", "4", "5", "{\"a\": 1.10}", "{\"a\": 2}"]);
}

#[test]
fn zstd_may_start_with_a_skippable_frame() {
    let ((_directory, bucket), (node, api)) = (directory(), start(1));
    let mut file = vec![0x50_u8, 0x2a, 0x4d, 0x18, 4, 0, 0, 0, 0, 0, 0, 0];
    file.extend(zstd::encode_all(&b"1\n2\n"[..], 1).unwrap());
    bucket.put("a.jsonl.zst", file);
    bucket.source(&api, json!({"format": "jsonl"}));
    api.drain();
    assert_eq!(values(&node, 0), ["1", "2"]);
}

#[test]
fn an_object_that_grows_goes_on_and_one_that_is_replaced_is_new() {
    let ((_directory, bucket), (node, api)) = (directory(), start(1));
    bucket.source(&api, json!({"format": "jsonl", "filter": {"value": "^[^0]"}}));
    for text in ["1\n0\n2\n", "1\n0\n2\n", "1\n0\n2\n3\n", "4\n"] {
        bucket.put("a.jsonl", text);
        api.drain();
    }
    assert_eq!(values(&node, 0), ["1", "2", "3", "4"]);
}

#[test]
fn a_bad_row_stops_the_source_until_it_is_mended_or_becomes_a_dead_letter() {
    let ((_directory, bucket), (node, api)) = (directory(), start(1));
    let large = format!("\"{}\"", "x".repeat(2 << 20));
    bucket.put("a.jsonl", format!("1\n\n{{secret\n3\nnope\n{large}\n4\n"));
    bucket.source(&api, json!({"format": "jsonl"}));
    let error = api.error("failed");
    assert!(error.contains("offset 3 of file://") && !error.contains("secret"), "{error}");
    assert_eq!(values(&node, 0), ["1"]);

    bucket.put("a.jsonl", format!("1\n\n2\n3\nnope\n{large}\n4\n{{\"torn\":"));
    api.change(json!({"dead_letter_topic": "dead"}));
    api.ask_to("resume");
    api.drain();
    let letters = api.dead_letters();
    let offsets = Value::from_iter(letters.iter().map(|it| it["millrace.offset"].clone()));
    assert_eq!((offsets, &letters[0]["value"]), (json!(["5", "6", "8"]), &json!("nope")));
    assert!(letters[1]["millrace.reason"].to_string().contains("max.message.bytes"));

    bucket.put("a.jsonl", format!("1\n\n2\n3\nnope\n{large}\n4\n{{\"torn\":5}}\n"));
    api.drain();
    assert_eq!(values(&node, 0), ["1", "2", "3", "4", "{\"torn\":5}"]);
}

#[test]
fn a_damaged_parquet_file_is_a_dead_letter_and_the_node_lives() {
    let ((_sunk, whole), (_node, api)) = (directory(), start(1));
    api.write_values(&["a", "b"]);
    whole.sink(&api, json!({"format": "parquet"}));
    api.drain();
    let [(_, file)] = &whole.objects()[..] else { panic!("not one object") };

    let ((_directory, bucket), (mut node, api)) = (directory(), start(1));
    bucket.put("cut.parquet", &file[..file.len() / 2]);
    for place in (4..file.len()).step_by(23) {
        let mut damaged = file.clone();
        damaged[place] ^= 0x55;
        bucket.put(&format!("{place}.parquet"), damaged);
    }
    bucket.source(&api, json!({"format": "parquet", "dead_letter_topic": "dead"}));
    api.drain();
    let is_cut = |letter: &Value| letter["millrace.origin"].to_string().contains("cut.parquet");
    assert!(api.dead_letters().iter().any(is_cut) && node.is_running());
}

#[test]
fn a_range_topic_is_filled_through_its_inlet() {
    let ((_directory, bucket), node) = (directory(), Node::start(BINARY, SMALL));
    let api = Api::of(&node);
    let topic = json!({"name": "t", "partition_count": 1, "config": {"partitioning": "range"}});
    api.0.post("/topics", topic).expect(201);
    bucket.put("a.jsonl", "1\n2\n");
    bucket.put("b.jsonl", "3\n");
    bucket.source(&api, json!({"format": "jsonl"}));
    wait_for(|| api.ends() == [3]);
    assert_eq!(sorted(values(&node, 0)), ["1", "2", "3"]);
}
