//! What a producer sends is stored as sent, and comes back through the same library.

use millrace_harness::wait_for;
use serde_json::json;

use super::broker::{any_broker, own_broker};
use super::program::Library;
use super::record::{Record, records};
use super::stage::Stage;

pub fn keeps_each_codec(library: &Library) {
    const EACH: i64 = 50;
    let broker = any_broker();
    let stage = Stage::new(&broker, library);
    stage.create_topic(1, &[]);
    let sent = records(Record::plain, [0], 0..EACH * library.codecs.len() as i64);
    for ((name, _), run) in library.codecs.iter().zip(sent.chunks(EACH as usize)) {
        stage.produce(json!({"codec": name}), run);
    }

    stage.consume(&sent);
    for batch in stage.batches() {
        let (_, codec) = library.codecs[(batch.base_offset.0 / EACH) as usize];
        assert_eq!(batch.codec, codec, "{batch:?}");
    }
}

pub fn delivers_with_acks_0_and_1(library: &Library) {
    let broker = any_broker();
    let stage = Stage::new(&broker, library);
    let topic = stage.create_topic(1, &[]);
    for acks in [0, 1] {
        let producer = stage.start("produce", json!({"acks": acks}));
        // With no answers, only the log tells when a producer may go on or hang up.
        for end in [acks * 100 + 50, acks * 100 + 100] {
            producer.send(&records(Record::plain, [0], end - 50..end));
            wait_for(|| stage.client().end_offset(&topic, 0) >= end);
        }
        producer.finish();
    }
    stage.consume(&records(Record::plain, [0], 0..200));
}

pub fn carries_a_10_mb_message(library: &Library) {
    const LIMIT: usize = 11 << 20;
    let broker = any_broker();
    let stage = Stage::new(&broker, library);
    stage.create_topic(1, &[("max.message.bytes", &LIMIT.to_string())]);
    let mut sent = records(Record::plain, [0], 0..3);
    sent[1].value = Some((0..10 << 10).map(|kib| format!("{kib:.>1024}")).collect());

    stage.produce(json!({"codec": "none", "max_bytes": LIMIT}), &sent);
    stage.consume(&sent);
}

pub fn creates_a_topic_by_producing(library: &Library) {
    let broker = any_broker();
    let stage = Stage::new(&broker, library);
    let sent = [Record::plain(0, 0)];
    stage.produce(json!({}), &sent);
    stage.consume(&sent);
}

pub fn numbers_its_batches_when_idempotent(library: &Library) {
    let broker = any_broker();
    let stage = Stage::new(&broker, library);
    stage.create_topic(1, &[]);
    let sent = records(Record::plain, [0], 0..500);
    stage.produce(json!({"idempotent": true}), &sent);

    stage.consume(&sent);
    for batch in stage.batches() {
        let stamp = batch.producer.expect("a producer id");
        assert_eq!(i64::from(stamp.first_sequence), batch.base_offset.0);
    }
}

/// The producer has a backlog when the broker dies, so it must retry without repeating.
pub fn carries_on_through_a_crash(library: &Library) {
    let mut broker = own_broker();
    let stage = Stage::new(&broker, library);
    let topic = stage.create_topic(2, &[]);
    let producer = stage.start("produce", json!({"idempotent": true}));
    let send = |bursts: std::ops::Range<i64>| {
        for burst in bursts {
            producer.send(&records(Record::varied, 0..2, burst * 10..(burst + 1) * 10));
        }
    };

    send(0..100);
    wait_for(|| stage.client().end_offset(&topic, 0) > 0);
    broker.kill();
    send(100..120);
    broker.restart();
    producer.finish();
    stage.consume(&records(Record::varied, 0..2, 0..1200));
}
