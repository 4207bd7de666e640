//! Consumers of a partition that compaction has been through.

use millrace_harness::{Node, Transactor, now, wait_for};
use millrace_wire::{BatchHeader, Codec};
use serde_json::json;

use super::program::Library;
use super::record::{Record, records};
use super::stage::Stage;

/// The first batch loses records at both ends and in the middle, and the second all that it had.
/// Of two markers, one leaves a filler and the other a bare header.
/// This always runs against Millrace, since it waits for one exact layout of batches.
pub fn passes_what_compaction_removed(library: &Library) {
    let broker = Node::start(env!("CARGO_BIN_EXE_millrace"), &[("log.cleaner.backoff.ms", "200")]);
    let stage = Stage::new(&broker, library);
    let config = [
        ("cleanup.policy", "compact"),
        ("segment.ms", "1"),
        ("min.cleanable.dirty.ratio", "0"),
        ("delete.retention.ms", "0"),
    ];
    let topic = stage.create_topic(1, &config);
    let deleted = [0, 1, 10, 18, 19];
    let tombstone = |(of, offset)| Record { offset, value: None, ..Record::plain(0, of) };
    let mut first = records(Record::plain, [0], 0..20);
    let last = records(Record::plain, [0], 27..32);
    for batch in [&first, &deleted.into_iter().zip(20..).map(tombstone).collect()] {
        stage.append(Codec::Gzip, batch);
        // The next batch starts a segment once this one is old enough.
        let appended = now();
        wait_for(|| now().ms_since(appended) > 1);
    }
    let (mut client, mut own) = (stage.client(), Transactor::new("empty"));
    wait_for(|| {
        let given = client.call(4, &Transactor::new("empty").init());
        (own.producer, own.epoch) = (given.producer_id.0, given.producer_epoch);
        given.error_code == 0
    });
    for end in [26, 27] {
        wait_for(|| {
            let added = client.call(3, &own.add(&[(&topic, 0)])).results_by_topic_v3_and_below;
            added[0].results_by_partition[0].partition_error_code == 0
        });
        assert_eq!(client.call(3, &own.end(true)).error_code, 0);
        wait_for(|| client.end_offset(&topic, 0) == end);
    }
    let marked = now();
    wait_for(|| now().ms_since(marked) > 1);
    stage.append(Codec::Gzip, &last);
    wait_for(|| {
        let batches = stage.batches();
        let counts = batches.iter().map(|batch| batch.record_count).filter(|count| *count > 0);
        counts.eq([15, 5]) && batches.iter().any(BatchHeader::stands_for_markers)
    });

    first.retain(|record| !deleted.contains(&record.offset));
    for (offset, expected) in [(0, [first, last.clone()].concat()), (22, last)] {
        let options = json!({"partition": 0, "offset": offset, "count": expected.len()});
        let mut reader = stage.start("read", options);
        reader.expect(&expected);
        reader.finish();
    }
}
