//! Idempotent producers: ids, sequences, epochs and retries.

use kafka_protocol::messages::ApiKey::{InitProducerId, Produce};
use kafka_protocol::messages::InitProducerIdRequest;
use millrace_harness::requests::{fetch, produce};
use millrace_harness::{Topic, text, wait_for};

use crate::differential::batches::{plain, sequenced};
use crate::differential::build::delete_records;
use crate::differential::probe::Probe;
use crate::differential::run::Case;

pub const CASES: &[Case] = &[
    Case::written("producer ids", &[InitProducerId], producer_ids),
    Case::written("producer sequences", &[Produce], sequences),
    Case::written("producer state", &[], state),
];

/// What happens, then the producer, its epoch, its first sequence and the number of records.
type Write = (&'static str, i64, i16, i32, usize);

fn write(p: &mut Probe, topic: &Topic, partition: i32, writes: &[Write]) {
    for &(what, producer, epoch, sequence, records) in writes {
        p.ask(what, &produce(topic, partition, sequenced(producer, epoch, sequence, records)));
    }
}

fn producer_ids(p: &mut Probe) {
    let request = || InitProducerIdRequest::default().with_transactional_id(None);
    // Kafka fetches its first block of ids on demand.
    wait_for(|| p.call(&request()).error_code == 0);
    let first = p.ask("first", &request());
    p.ask("second", &request().with_transaction_timeout_ms(-1));
    p.ask(
        "with an id and epoch",
        &request().with_producer_id(first.producer_id).with_producer_epoch(0),
    );
    p.ask("with only an id", &request().with_producer_id(first.producer_id));
    p.ask("with only an epoch", &request().with_producer_epoch(0));
    p.ask("empty transactional id", &request().with_transactional_id(Some(text(""))));
}

fn sequences(p: &mut Probe) {
    let topic = p.topic("t", 1, &[]);
    let writes = [
        ("first", 1, 0, 0, 2),
        ("retry", 1, 0, 0, 2),
        ("retry with fewer records", 1, 0, 0, 1),
        ("overlap", 1, 0, 1, 2),
        ("gap", 1, 0, 3, 1),
        ("second", 1, 0, 2, 1),
        ("third", 1, 0, 3, 1),
        ("fourth", 1, 0, 4, 1),
        ("fifth", 1, 0, 5, 1),
        ("retry of the fifth last", 1, 0, 0, 2),
        ("sixth", 1, 0, 6, 1),
        ("retry of the sixth last", 1, 0, 0, 2),
        ("a new epoch that starts late", 1, 2, 7, 1),
        ("a new epoch", 1, 2, 0, 1),
        ("an older epoch", 1, 1, 0, 1),
        ("retry from an older epoch", 1, 0, 6, 1),
        ("a stranger starts late", 2, 4, 100, 1),
        ("the stranger goes on", 2, 4, 101, 1),
        ("a negative epoch", 3, -1, 0, 1),
        ("up to the last sequence", 4, 0, i32::MAX - 1, 2),
        ("on from the last sequence", 4, 0, 0, 1),
        ("across the last sequence", 5, 0, i32::MAX - 1, 4),
        ("retry across the last sequence", 5, 0, i32::MAX - 1, 4),
        ("on from across the last sequence", 5, 0, 2, 1),
    ];
    write(p, &topic, 0, &writes);
    p.fetch("read back", &fetch(&topic, 0, 0));
}

fn state(p: &mut Probe) {
    let topic = p.topic("t", 4, &[]);
    write(p, &topic, 0, &[("first", 1, 0, 0, 2), ("second", 1, 0, 2, 2)]);
    write(p, &topic, 1, &[("another partition counts anew", 1, 0, 0, 1)]);
    write(p, &topic, 2, &[("a start in a later epoch", 1, 3, 0, 1)]);
    write(p, &topic, 3, &[("a late start on a new partition", 1, 0, 5, 1)]);
    p.ask("delete all", &delete_records(&[(&topic, 0, -1)]));
    let writes = [
        ("retry of a deleted batch", 1, 0, 2, 2),
        ("gap after deleting", 1, 0, 9, 1),
        ("a stranger starts late after deleting", 2, 0, 9, 1),
        ("next after deleting", 1, 0, 4, 1),
    ];
    write(p, &topic, 0, &writes);

    let mixed = p.topic(
        "mixed",
        1,
        &[("message.timestamp.type", "LogAppendTime"), ("max.message.bytes", "500")],
    );
    p.ask("no producer", &produce(&mixed, 0, plain(1)));
    p.ask("a first batch that is too large", &produce(&mixed, 0, sequenced(2, 0, 0, 50)));
    write(p, &mixed, 0, &[("the one behind it", 2, 0, 50, 1)]);
    write(
        p,
        &mixed,
        0,
        &[
            ("a late start after plain data", 1, 0, 7, 1),
            ("retry with log append time", 1, 0, 7, 1),
        ],
    );
}
