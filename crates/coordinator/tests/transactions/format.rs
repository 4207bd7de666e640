//! The stored format, which follows Kafka's schema of `TransactionLogValue` version 1.

use millrace_coordinator::FormatError;
use millrace_coordinator::transactions::{Entry, Record, State};
use millrace_wire::{Outcome, Timestamp};

use crate::scenario::{partitions, producer};

const KEY: &[u8] = b"\0\0\0\x01t";
const VALUE: &str = "0001 0000000000000009 0005 0000ea60 02 \
    02 076f7264657273 03 00000001 00000002 01 904e10 00000000000000000000000000000007 \
    00000000000007d0 00000000000003e8 03 0008 0000000000000009 0202 0002 904e02 0004";

fn value() -> Vec<u8> {
    let digits: Vec<_> = VALUE.chars().filter_map(|digit| digit.to_digit(16)).collect();
    digits.chunks(2).map(|pair| (pair[0] * 16 + pair[1]) as u8).collect()
}

#[test]
fn an_entry_keeps_its_bytes() {
    let entry = Entry {
        producer: producer(9, 5),
        replaced: Some(producer(9, 4)),
        timeout_ms: 60_000,
        state: State::Prepared(Outcome::Commit),
        bumped: true,
        partitions: partitions(&[1, 2]),
        started_at: Timestamp(1000),
        updated_at: Timestamp(2000),
    };
    let record = Record { id: "t".into(), entry: Some(entry) };
    assert_eq!(record.encode(), (KEY.to_vec(), Some(value())));
    assert_eq!(Record::decode(KEY, Some(&value())), Ok(Some(record)));
}

#[test]
fn a_value_that_is_cut_short_or_newer_is_an_error() {
    let value = value();
    for end in 0..value.len() {
        assert_eq!(Record::decode(KEY, Some(&value[..end])), Err(FormatError::Malformed));
    }
    assert_eq!(Record::decode(KEY, Some(&[0, 2])), Err(FormatError::UnknownVersion(2)));
}
