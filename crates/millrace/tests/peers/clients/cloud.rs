//! Consumers of a partition whose messages have left the disk for the object store.

use millrace_harness::{Node, requests, wait_for};
use millrace_wire::Codec;
use serde_json::json;

use super::program::Library;
use super::record::{Record, records};
use super::stage::{Stage, time_of};

const EARLIEST_LOCAL: i64 = -4;

/// Two plain batches, and then transactions of five messages and a marker, of which the first and
/// third are aborted. This always runs against Millrace, since Kafka has no store of its own.
pub fn reads_what_only_the_store_has(library: &Library) {
    let often = [("log.retention.check.interval.ms", "200")];
    let broker = Node::start(env!("CARGO_BIN_EXE_millrace"), &often);
    let stage = Stage::new(&broker, library);
    // A transaction's messages and its marker mostly end up in different objects.
    let config = [("storage.engine", "cloud"), ("segment.ms", "1"), ("local.retention.ms", "1")];
    let topic = stage.create_topic(1, &config);
    let mut committed = records(Record::plain, [0], 0..20);
    committed.chunks(10).for_each(|batch| stage.append(Codec::Gzip, batch));
    let (mut producer, mut all) = (stage.start("transact", json!({})), committed.clone());
    for (first, commit) in [(20, false), (26, true), (32, false), (38, true)] {
        let sent = records(Record::plain, [0], first..first + 5);
        producer.call(json!({"records": sent, "offset": first + 5, "commit": commit}));
        all.extend_from_slice(&sent);
        committed.extend(sent.into_iter().filter(|_| commit));
    }
    producer.finish();
    let (mut client, local) = (stage.client(), requests::list_offsets(&topic, 0, EARLIEST_LOCAL));
    wait_for(|| client.call(11, &local).topics[0].partitions[0].offset == 44);

    for (by, position, isolation, expected) in [
        ("time", time_of(13) - 1, "read_committed", &committed[13..]),
        // Inside an aborted transaction.
        ("offset", 22, "read_committed", &committed[20..]),
        ("offset", 0, "read_uncommitted", &all[..]),
    ] {
        let count = expected.len();
        let options = json!({"partition": 0, by: position, "isolation": isolation, "count": count});
        let mut reader = stage.start("read", options);
        reader.expect(expected);
        reader.finish();
    }
}
