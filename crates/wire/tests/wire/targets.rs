//! What must hold for any input. The fuzzer in `fuzz/` and the seeded mutation tests share these.

use std::ops::ControlFlow;

use bytes::Bytes;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;
use millrace_wire::request::{decode_body, parse_header};
use millrace_wire::{
    Batch, BatchHeader, BatchRules, Codec, Offset, Timestamp, check_produced,
    check_produced_if_light, crc32c, split_batches,
};

pub const NOW: Timestamp = Timestamp(1_800_000_000_000);

pub const RULES: BatchRules = BatchRules {
    max_bytes: 1_048_588,
    max_decompressed_record_bytes: usize::MAX,
    needs_key: false,
    log_append_time: false,
    timestamp_before_max_ms: i64::MAX,
    timestamp_after_max_ms: 3_600_000,
    codec: None,
    compression_level: None,
};

/// Gives a batch the length and checksum of its bytes, so that checks go on to what is inside.
pub fn reseal(mut batch: Vec<u8>) -> Bytes {
    if batch.len() >= BatchHeader::BYTES {
        let (length, crc) = (batch.len() as u32 - 12, crc32c(&batch[21..]));
        batch[8..12].copy_from_slice(&length.to_be_bytes());
        batch[17..21].copy_from_slice(&crc.to_be_bytes());
    }
    batch.into()
}

/// Nothing panics, and a batch that is accepted can be read and compacted. Says if it was.
pub fn batch(input: &[u8]) -> bool {
    let raw = Bytes::copy_from_slice(input);
    let _ = check_produced(raw.clone(), &RULES, NOW);
    let sealed = reseal(input.to_vec());
    for batch in split_batches(raw).chain(split_batches(sealed.clone())).flatten() {
        let _ = batch.first_at_or_after(NOW, Offset(1));
    }

    // The leader epoch is never checked, which leaves its last byte free to pick the rules.
    let choice = input.get(15).copied().unwrap_or_default();
    let rules = BatchRules {
        needs_key: choice & 1 == 0,
        log_append_time: choice & 2 == 0,
        codec: Codec::ALL.get(usize::from(choice >> 2)).copied(),
        ..RULES
    };
    let checked = check_produced(sealed.clone(), &rules, NOW);
    if let Ok(light) = check_produced_if_light(sealed, &rules, NOW) {
        assert_eq!(light.as_ref().ok().map(Batch::body), checked.as_ref().ok().map(Batch::body));
    }
    checked.as_ref().map(assert_consumable).is_ok()
}

fn assert_consumable(batch: &Batch) {
    let batch = Batch::stored([&batch.prefix(), batch.body()].concat().into()).expect("sealed");
    let (mut next, mut latest) = (Offset(0), Timestamp::NONE);
    let read = batch.for_each_record(|record| {
        assert_eq!((record.offset, record.headers.count()), (next, record.headers.len()));
        (next, latest) = (next + 1, latest.max(record.timestamp));
        ControlFlow::Continue(())
    });
    assert_eq!((read, next, latest), (Ok(()), batch.end_offset(), batch.header().max_timestamp));
    let thinned = batch.retain(|record| record.offset.0 % 2 == 1).expect("readable");
    assert_eq!(thinned.end_offset(), next);
    assert_eq!(i64::from(thinned.header().record_count), next.0 / 2);
}

/// Nothing panics on a frame of any API that clients send. Says whether it decoded.
pub fn request(input: &[u8]) -> bool {
    let mut frame = Bytes::copy_from_slice(input);
    let Ok(header) = parse_header(&mut frame) else { return false };
    macro_rules! decode_one_of {
        ($($request:ty)*) => {
            match header.api_key {
                $(<$request>::KEY => decode_body::<$request>(frame, header.version, usize::MAX).is_ok(),)*
                _ => false,
            }
        };
    }
    decode_one_of! {
        ProduceRequest FetchRequest ListOffsetsRequest MetadataRequest OffsetCommitRequest
        OffsetFetchRequest FindCoordinatorRequest JoinGroupRequest HeartbeatRequest
        LeaveGroupRequest SyncGroupRequest DescribeGroupsRequest ListGroupsRequest
        ApiVersionsRequest CreateTopicsRequest DeleteTopicsRequest DeleteRecordsRequest
        InitProducerIdRequest OffsetForLeaderEpochRequest DescribeConfigsRequest
        AlterConfigsRequest DescribeLogDirsRequest CreatePartitionsRequest DeleteGroupsRequest
        IncrementalAlterConfigsRequest OffsetDeleteRequest DescribeClusterRequest
        DescribeProducersRequest DescribeTopicPartitionsRequest
    }
}
