//! Consumers that choose their partition and position themselves.

use millrace_wire::Codec;
use serde_json::json;

use super::broker::any_broker;
use super::program::Library;
use super::record::{Record, records};
use super::stage::{Stage, time_of};

/// Both positions are inside a compressed batch, and the read goes on into the next one.
pub fn seeks_by_offset_and_by_time(library: &Library) {
    let broker = any_broker();
    let stage = Stage::new(&broker, library);
    stage.create_topic(2, &[]);
    for start in [0, 20, 40] {
        stage.append(Codec::Gzip, &records(Record::plain, 0..2, start..start + 20));
    }

    for (by, position, first) in [("offset", 13, 13), ("time", time_of(27) - 1, 27)] {
        let mut reader = stage.start("read", json!({"partition": 1, by: position, "count": 20}));
        reader.expect(&records(Record::plain, [1], first..first + 20));
        reader.finish();
    }
}
