//! What a producer's batch must satisfy.

use bytes::Bytes;
use kafka_protocol::ResponseError::{self, *};
use millrace_wire::{
    Batch, BatchBuilder, BatchRules, Codec, Timestamp, check_produced, check_produced_if_light,
};

use crate::allocations::peak_bytes;
use crate::samples::*;

fn refusal(records: impl Into<Bytes>) -> Option<ResponseError> {
    check_produced(records.into(), &RULES, NOW).err().map(|error| error.code())
}

/// Checks `records`, and reads the result back as a consumer would.
fn stored(records: Bytes, rules: &BatchRules) -> Batch {
    let batch = check_produced(records, rules, NOW).expect("the batch passes");
    Batch::stored(wire_form(&batch)).expect("the stored batch is sound")
}

#[test]
fn an_ordinary_batch_is_neither_copied_nor_allocated_for() {
    for codec in [Codec::None, Codec::Snappy, Codec::Lz4, Codec::Zstd] {
        let sent = build(codec, &records(1000));
        let check = || check_produced_if_light(sent.clone(), &RULES, NOW).unwrap().unwrap();
        check();
        let (batch, allocated) = peak_bytes(check);
        assert_eq!((batch.body().as_ptr(), allocated), (sent[16..].as_ptr(), 0), "{codec}");
    }
}

#[test]
fn each_fault_of_a_header_gets_its_code() {
    let good = build(Codec::None, &records(3));
    let with = |at, field: &[u8]| refusal(patched(&good, at, field));
    assert_eq!(refusal(good.clone()), None);
    assert_eq!(refusal(Bytes::new()), Some(InvalidRecord));
    assert_eq!(refusal(good.slice(..good.len() - 1)), Some(InvalidRecord));
    assert_eq!(refusal(good.repeat(2)), Some(InvalidRecord));
    assert_eq!(with(BASE_OFFSET_AT, &1i64.to_be_bytes()), Some(InvalidRecord));
    assert_eq!(with(MAGIC_AT, &[1]), Some(InvalidRecord));
    assert_eq!(with(MAGIC_AT, &[3]), Some(CorruptMessage));
    assert_eq!(with(ATTRIBUTES_AT, &[5]), Some(UnsupportedCompressionType));
    assert_eq!(with(ATTRIBUTES_AT, &[1 << 5]), Some(InvalidRecord));
    assert_eq!(with(LAST_OFFSET_DELTA_AT, &3i32.to_be_bytes()), Some(InvalidRecord));
    assert_eq!(with(PRODUCER_ID_AT, &9i64.to_be_bytes()), Some(InvalidRecord));
    assert_eq!(refusal(BatchBuilder::new(Codec::None).finish()), Some(InvalidRecord));
    assert_eq!(refusal(zeros(Codec::None, 1, RULES.max_bytes)), Some(MessageTooLarge));
    for (at, byte) in [(LENGTH_AT, 0xff), (good.len() - 1, 0x55)] {
        let mut spoiled = good.to_vec();
        spoiled[at] ^= byte;
        assert_eq!(refusal(spoiled), Some(CorruptMessage));
    }
}

#[test]
fn the_stump_of_a_second_batch_is_dropped() {
    let good = build(Codec::None, &records(3));
    assert_eq!(wire_form(&stored([&good, &good[..30]].concat().into(), &RULES)), good);
}

#[test]
fn a_count_that_is_not_the_number_of_records_is_refused() {
    for codec in Codec::ALL {
        for count in [2, 4, i32::MAX] {
            let batch = patched(&build(codec, &records(3)), COUNT_AT, &count.to_be_bytes());
            let batch = patched(&batch, LAST_OFFSET_DELTA_AT, &(count - 1).to_be_bytes());
            assert_eq!(refusal(batch), Some(InvalidRecord), "{codec} {count}");
        }
    }
}

#[test]
fn bad_records_are_named_by_index_and_a_bad_timestamp_decides_the_code() {
    let rules = BatchRules {
        needs_key: true,
        timestamp_before_max_ms: 10,
        timestamp_after_max_ms: 20,
        ..RULES
    };
    let faults = |codec, records: &[(Timestamp, Option<&[u8]>)]| {
        let mut builder = BatchBuilder::new(codec);
        records.iter().for_each(|&(time, key)| builder.push(time, key, None, &[]));
        let error = check_produced(builder.finish(), &rules, NOW).unwrap_err();
        (error.code(), error.record_errors().iter().map(|e| e.index).collect::<Vec<_>>())
    };
    let key = Some(&b""[..]);
    let [too_old, oldest, newest, too_new] = [-11, -10, 20, 21].map(|ms| (NOW.plus_ms(ms), key));
    for codec in Codec::ALL {
        let sound = [oldest, newest, (Timestamp::NONE, key), (NOW, None)];
        assert_eq!(faults(codec, &sound), (InvalidRecord, vec![3]));
        let unsound = [(NOW, None), too_old, oldest, too_new];
        assert_eq!(faults(codec, &unsound), (InvalidTimestamp, vec![0, 1, 3]));
    }
    assert_eq!(faults(Codec::None, &[(NOW, None); 5000]).1.len(), 1000);
}

#[test]
fn a_wrong_max_timestamp_is_put_right() {
    for codec in Codec::ALL {
        let good = build(codec, &records(20));
        for wrong in [-1, i64::MAX] {
            let sent = patched(&good, MAX_TIMESTAMP_AT, &wrong.to_be_bytes());
            assert_eq!(wire_form(&stored(sent, &RULES)), good);
        }
    }
}

#[test]
fn append_time_replaces_every_timestamp_and_is_not_the_producers_to_claim() {
    let rules = BatchRules { log_append_time: true, timestamp_before_max_ms: 0, ..RULES };
    for codec in [None, Some(Codec::Zstd)] {
        let batch = stored(build(Codec::Lz4, &records(20)), &BatchRules { codec, ..rules });
        assert!(contents(&batch).iter().all(|record| record.timestamp == NOW));
        let error = check_produced(wire_form(&batch), &rules, NOW).unwrap_err();
        assert_eq!(error.code(), InvalidTimestamp);
    }
}

#[test]
fn a_claim_of_append_time_does_not_hide_the_records_own_timestamps() {
    let good = build(Codec::None, &records(3));
    let claimed = patched(&patched(&good, ATTRIBUTES_AT, &[1 << 3]), MAX_TIMESTAMP_AT, &[0; 8]);
    assert_eq!(wire_form(&stored(claimed, &RULES)), good);
}

#[test]
fn a_topic_may_cap_the_records_of_compressed_batches() {
    // The larger record crosses blocks. The rest of a record takes 7 or 8 bytes.
    for (value_bytes, record_bytes) in [(100, 107), (200_000, 200_008)] {
        for codec in Codec::ALL {
            let check = |cap| {
                let rules = BatchRules { max_decompressed_record_bytes: cap, ..RULES };
                check_produced(zeros(codec, 1, value_bytes), &rules, NOW).err().map(|e| e.code())
            };
            assert_eq!(check(record_bytes), None);
            assert_eq!(check(record_bytes - 1), (codec != Codec::None).then_some(InvalidRecord));
        }
    }
}

#[test]
fn wrong_offset_deltas_are_renumbered() {
    let good = zeros(Codec::None, 3, 0);
    // Each record is a length, attributes, a timestamp, an offset, a key, a value and headers.
    let wrong = patched(&good, good.len() - 4, &[0]);
    assert_eq!(contents(&Batch::stored(wrong.clone()).unwrap())[2].offset, 0);
    assert_eq!(wire_form(&stored(wrong, &RULES)), good);
}

#[test]
fn a_topics_codec_is_imposed_only_when_it_differs() {
    let records = records(50);
    for (from, to) in Codec::ALL.into_iter().flat_map(|from| Codec::ALL.map(|to| (from, to))) {
        let (sent, rules) = (build(from, &records), BatchRules { codec: Some(to), ..RULES });
        assert_eq!(check_produced_if_light(sent.clone(), &rules, NOW).is_ok(), from == to);
        let batch = stored(sent, &rules);
        assert_eq!((batch.header().codec, contents(&batch)), (to, records.clone()));
    }
}

#[test]
fn a_higher_compression_level_stores_the_same_records_in_fewer_bytes() {
    let records = records(500);
    for (codec, low, high) in [(Codec::Gzip, 1, 9), (Codec::Zstd, -20, 22)] {
        let [low, high] = [low, high].map(|level| {
            let rules = BatchRules { codec: Some(codec), compression_level: Some(level), ..RULES };
            stored(build(Codec::None, &records), &rules)
        });
        assert!(high.size() < low.size(), "{codec:?}");
        assert_eq!(contents(&high), records);
    }
}

#[test]
fn a_batch_that_outgrows_the_limit_when_decompressed_for_its_topic_is_refused_early() {
    let rules = BatchRules { codec: Some(Codec::None), ..RULES };
    let sent = zeros(Codec::Zstd, 600, 100_000);
    let (checked, peak) = peak_bytes(|| check_produced(sent, &rules, NOW));
    assert_eq!(checked.unwrap_err().code(), MessageTooLarge);
    assert!(peak < 6 * MIB, "{peak}");
}
