//! Request headers, and the bound on what decoding a body takes.

use bytes::{BufMut, Bytes};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::offset_commit_request::OffsetCommitRequestTopic;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{
    FetchRequest, MetadataRequest, OffsetCommitRequest, ProduceRequest,
};
use kafka_protocol::protocol::{Decodable, Encodable};
use millrace_wire::request::{RequestError, decode_body, parse_header};

use crate::allocations::peak_bytes;
use crate::samples::MIB;

fn round_trip<T: Encodable + Decodable + PartialEq>(request: &T, version: i16) -> bool {
    let mut body = Vec::new();
    request.encode(&mut body, version).expect("the request encodes");
    body.extend(b"left over");
    decode_body::<T>(body.into(), version, usize::MAX).is_ok_and(|(decoded, _)| decoded == *request)
}

fn put_varint(out: &mut Vec<u8>, mut number: usize) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

/// Decodes `body`, and checks that doing so took no more than it reports, nor than it may.
fn bounded<T: Decodable>(body: Vec<u8>, version: i16) -> Result<(), RequestError> {
    let body = Bytes::from(body);
    let (decoded, peak) = peak_bytes(|| decode_body::<T>(body, version, usize::MAX));
    let bound = decoded.as_ref().map_or(64 * MIB, |&(_, reported)| reported);
    assert!(peak <= bound && bound <= 64 * MIB, "took {peak} of {bound}");
    decoded.map(drop)
}

#[test]
fn a_flexible_header_is_read_past_its_tags() {
    let whole = Bytes::from_static(b"\0\x03\0\x0c\0\0\0\x07\0\x02me\x01\x05\x02..body");
    let mut frame = whole.clone();
    let header = parse_header(&mut frame).unwrap();
    assert_eq!((header.api_key, header.version, header.correlation_id), (3, 12, 7));
    assert_eq!((header.client_id.unwrap(), frame), ("me".into(), "body".into()));
    for cut in 0..whole.len() - 4 {
        assert_eq!(parse_header(&mut whole.slice(..cut)), Err(RequestError::Header));
    }
}

#[test]
fn an_unknown_api_or_version_still_yields_its_correlation_id() {
    for start in [b"\x7f\x00\0\0", b"\0\x12\x7f\xff", b"\0\x12\xff\xff"] {
        let mut frame = Bytes::from([&start[..], b"\0\0\0\x09\xff\xff"].concat());
        let header = parse_header(&mut frame).unwrap();
        assert_eq!((header.correlation_id, header.client_id), (9, None));
    }
}

#[test]
fn requests_for_100_000_partitions_of_10_000_topics_decode() {
    let partition = PartitionProduceData::default().with_records(Some(vec![0; 200].into()));
    let topic = TopicProduceData::default().with_partition_data(vec![partition; 10]);
    assert!(round_trip(&ProduceRequest::default().with_topic_data(vec![topic; 10_000]), 12));

    let topic = FetchTopic::default().with_partitions(vec![FetchPartition::default(); 10]);
    assert!(round_trip(&FetchRequest::default().with_topics(vec![topic; 10_000]), 12));

    let topic = OffsetCommitRequestTopic::default().with_partitions(vec![Default::default(); 10]);
    assert!(round_trip(&OffsetCommitRequest::default().with_topics(vec![topic; 10_000]), 9));
}

#[test]
fn a_caller_may_lower_the_bound() {
    let body = Bytes::from([&1000i32.to_be_bytes()[..], &[0xff; 2000]].concat());
    let decode = |max_bytes| decode_body::<MetadataRequest>(body.clone(), 1, max_bytes).map(drop);
    assert_eq!((decode(MIB), decode(MIB / 16)), (Ok(()), Err(RequestError::TooManyElements)));
}

#[test]
fn record_bytes_burn_no_fuel() {
    let partition = PartitionProduceData::default().with_records(Some(vec![0; 10 * MIB].into()));
    let topic = TopicProduceData::default().with_partition_data(vec![partition; 3]);
    assert!(round_trip(&ProduceRequest::default().with_topic_data(vec![topic]), 9));
}

#[test]
fn tagged_fields_cannot_multiply_a_frame_past_the_bound() {
    for (count, fits) in [(10, true), (100_000, true), (200_000, false), (5_000_000, false)] {
        let mut body = Vec::new();
        put_varint(&mut body, count + 1);
        body.extend([0, 1, 9, 0].repeat(count));
        body.extend([0; 4]);
        assert_eq!(bounded::<MetadataRequest>(body, 9).is_ok(), fits, "{count}");
    }
}

#[test]
fn nested_arrays_cannot_multiply_a_frame_past_the_bound() {
    let mut body = vec![0; 7];
    put_varint(&mut body, 200_001);
    for _ in 0..20 {
        body.put_u8(1);
        put_varint(&mut body, 200_001);
        body.extend([0; 6].repeat(200_000));
        body.put_u8(0);
    }
    assert_eq!(bounded::<ProduceRequest>(body, 9), Err(RequestError::TooManyElements));
}
