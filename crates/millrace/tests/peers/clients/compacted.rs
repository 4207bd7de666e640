//! Consumers of a partition that compaction has been through.

use millrace_harness::{Node, now, wait_for};
use millrace_wire::Codec;
use serde_json::json;

use super::program::Library;
use super::record::{Record, records};
use super::stage::Stage;

/// The first batch loses records at both ends and in the middle, and the second all that it had.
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
    stage.create_topic(1, &config);
    let deleted = [0, 1, 10, 18, 19];
    let tombstone = |(of, offset)| Record { offset, value: None, ..Record::plain(0, of) };
    let mut first = records(Record::plain, [0], 0..20);
    let last = records(Record::plain, [0], 25..30);
    for batch in [&first, &deleted.into_iter().zip(20..).map(tombstone).collect(), &last] {
        stage.append(Codec::Gzip, batch);
        // The next batch starts a segment once this one is old enough.
        let appended = now();
        wait_for(|| now().ms_since(appended) > 1);
    }
    wait_for(|| stage.batches().iter().map(|batch| batch.record_count).eq([15, 0, 5]));

    first.retain(|record| !deleted.contains(&record.offset));
    for (offset, expected) in [(0, [first, last.clone()].concat()), (22, last)] {
        let options = json!({"partition": 0, "offset": offset, "count": expected.len()});
        let mut reader = stage.start("read", options);
        reader.expect(&expected);
        reader.finish();
    }
}
