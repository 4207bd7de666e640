//! Building, reading and rewriting batches.

use bytes::Bytes;
use kafka_protocol::records::RecordBatchDecoder;
use millrace_wire::{
    Batch, BatchBuilder, BatchError, BatchHeader, BatchRules, Codec, LeaderEpoch, Marker, Offset,
    Outcome, ProducerId, ProducerStamp, Timestamp, check_produced, split_batches, verify,
};

use crate::samples::*;

const STAMP: ProducerStamp =
    ProducerStamp { id: ProducerId(7), epoch: 2, first_sequence: i32::MAX - 1, last_sequence: 7 };

/// Ten records from an idempotent producer whose sequence wraps, at offset 100.
fn placed(codec: Codec) -> Batch {
    let mut builder = BatchBuilder::new(codec);
    builder.producer(STAMP);
    let mut batch = Batch::stored(fill(builder, &records(10))).expect("a sound batch");
    batch.assign(Offset(100), LeaderEpoch(3));
    batch
}

#[test]
fn records_come_back_as_they_went_in_across_many_blocks() {
    let records = records(3000);
    for codec in Codec::ALL {
        assert_eq!(contents(&Batch::stored(build(codec, &records)).unwrap()), records, "{codec}");
    }
}

#[test]
fn another_implementation_reads_what_is_built() {
    let batch = placed(Codec::None);
    let theirs = RecordBatchDecoder::decode(&mut wire_form(&batch)).unwrap().records;
    assert_eq!(theirs.len(), 10);
    for (theirs, ours) in theirs.iter().zip(contents(&batch)) {
        assert_eq!((theirs.offset, theirs.timestamp), (ours.offset, ours.timestamp.0));
        assert_eq!(theirs.key.as_deref(), ours.key.as_deref());
        assert_eq!(theirs.value.as_deref(), ours.value.as_deref());
        assert_eq!((theirs.producer_id, theirs.partition_leader_epoch), (7, 3));
    }
}

#[test]
fn an_assigned_batch_keeps_its_checksum_and_stays_small() {
    let header = verify(&wire_form(&placed(Codec::Lz4))).unwrap();
    assert_eq!(header, placed(Codec::Lz4).header());
    assert_eq!((header.base_offset, header.end_offset()), (Offset(100), Offset(110)));
    assert_eq!(header.producer, Some(STAMP));
    assert_eq!(size_of::<Batch>(), 48);
}

#[test]
fn any_range_of_the_wire_form_can_be_copied() {
    let batch = placed(Codec::None);
    let whole = wire_form(&batch);
    for (from, length) in (0..20).flat_map(|from| (0..20).map(move |length| (from, length))) {
        let mut out = vec![0; length];
        batch.copy_to(from, &mut out);
        assert_eq!(out, whole[from..from + length]);
    }
}

#[test]
fn splitting_ignores_a_cut_last_batch_and_stops_at_a_bad_one() {
    let one = build(Codec::None, &records(2));
    let three = one.repeat(3);
    for cut in 1..one.len() {
        let batches = split_batches(Bytes::copy_from_slice(&three[..three.len() - cut]));
        assert_eq!(batches.map(Result::unwrap).count(), 2);
        assert_eq!(verify(&one[..cut]), Err(BatchError::Truncated));
    }
    let mut spoiled = three;
    spoiled[2 * one.len() - 1] ^= 1;
    assert_eq!(split_batches(spoiled.into()).map(|b| b.is_ok()).collect::<Vec<_>>(), [true, false]);
}

#[test]
fn a_time_lookup_finds_the_first_match_inside_any_codec() {
    for batch in Codec::ALL.map(placed) {
        let records = contents(&batch);
        for time in records.iter().flat_map(|r| [r.timestamp, r.timestamp.plus_ms(1)]) {
            let expected = records.iter().find(|r| r.offset >= 103 && r.timestamp >= time);
            let expected = expected.map(|r| (Offset(r.offset), r.timestamp));
            assert_eq!(batch.first_at_or_after(time, Offset(103)), Ok(expected));
        }
    }
}

#[test]
fn a_thinned_batch_keeps_its_range_producer_and_codec() {
    for batch in Codec::ALL.map(placed) {
        let thinned = batch.retain(|r| r.offset.0 % 3 == 0).unwrap();
        let thinned = Batch::stored(wire_form(&thinned)).unwrap();
        let mut expected = contents(&batch);
        expected.retain(|r| r.offset % 3 == 0);
        assert_eq!(contents(&thinned), expected);
        let header = BatchHeader {
            size: thinned.size(),
            record_count: 3,
            max_timestamp: expected.iter().map(|r| r.timestamp).max().unwrap(),
            ..batch.header()
        };
        assert_eq!(thinned.header(), header);
    }
}

#[test]
fn a_thinned_batch_keeps_its_append_time() {
    let rules = BatchRules { log_append_time: true, ..RULES };
    let batch = check_produced(build(Codec::Gzip, &records(4)), &rules, Timestamp(5)).unwrap();
    let thinned = batch.retain(|r| r.offset == Offset(1)).unwrap();
    assert!(thinned.header().log_append_time);
    assert_eq!(contents(&thinned)[0].timestamp, Timestamp(5));
}

#[test]
fn a_batch_with_nothing_left_is_a_bare_header() {
    let empty = placed(Codec::Zstd).retain(|_| false).unwrap();
    let header = verify(&wire_form(&empty)).unwrap();
    assert_eq!((header.size, header.codec), (BatchHeader::BYTES, Codec::None));
    assert_eq!((header.end_offset(), header.producer), (Offset(110), Some(STAMP)));
    assert_eq!(contents(&empty), []);
}

#[test]
fn another_implementation_reads_a_marker_and_an_emptied_one_decides_nothing() {
    for (outcome, kind) in [(Outcome::Abort, 0), (Outcome::Commit, 1)] {
        let marker = Marker { producer: ProducerId(7), epoch: 2, coordinator_epoch: 258, outcome };
        let batch = marker.batch(Timestamp(5));
        let theirs = RecordBatchDecoder::decode(&mut wire_form(&batch)).unwrap().records.remove(0);
        assert!(theirs.control && theirs.transactional);
        assert_eq!((theirs.producer_id, theirs.producer_epoch, theirs.timestamp), (7, 2, 5));
        assert_eq!(theirs.key.unwrap()[..], [0, 0, 0, kind]);
        assert_eq!(theirs.value.unwrap()[..], [0, 0, 0, 0, 1, 2]);
        assert_eq!((batch.marker(), batch.emptied().marker()), (Some(marker), None));
    }
    assert_eq!(placed(Codec::None).marker(), None);
}
