//! Transactional producers, and consumers that read only what is committed.

use serde_json::json;

use super::broker::any_broker;
use super::program::Library;
use super::record::{Record, records};
use super::stage::Stage;

/// Each transaction takes five offsets in both partitions, and its marker a sixth.
pub fn commits_and_aborts_messages_and_offsets(library: &Library) {
    let broker = any_broker();
    let stage = Stage::new(&broker, library);
    let topic = stage.create_topic(2, &[]);
    let mut committed = Vec::new();
    // The second producer takes over the first one's transactional id.
    for transactions in [[(0, true), (6, false)], [(12, true), (18, false)]] {
        let mut producer = stage.start("transact", json!({}));
        for (first, commit) in transactions {
            let sent = records(Record::plain, 0..2, first..first + 5);
            producer.call(json!({"records": sent, "offset": first + 5, "commit": commit}));
            committed.extend(sent.into_iter().filter(|record| commit && record.partition == 1));
        }
        producer.finish();
    }

    assert_eq!(stage.client().read_committed(&topic, 0).len(), 10);
    assert_eq!(stage.committed(), [(0, 17)].into());
    let options = json!({"partition": 1, "offset": 0, "count": 10, "isolation": "read_committed"});
    let mut reader = stage.start("read", options);
    reader.expect(&committed);
    reader.finish();
}
