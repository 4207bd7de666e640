//! The forms that clients' compressors write, and decompression bombs.

use std::io::Write;

use bytes::Bytes;
use flate2::write::GzEncoder;
use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};
use millrace_wire::{
    BatchError, BatchRules, Codec, check_memory_bytes, check_produced, check_produced_if_light,
};

use crate::allocations::peak_bytes;
use crate::samples::*;

const COMPRESSED: [Codec; 4] = [Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd];

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).expect("gzip");
    encoder.finish().expect("gzip")
}

fn raw_snappy(bytes: &[u8]) -> Vec<u8> {
    snap::raw::Encoder::new().compress_vec(bytes).expect("snappy")
}

fn lz4(frame: FrameInfo, bytes: &[u8]) -> Vec<u8> {
    let mut encoder = FrameEncoder::with_frame_info(frame, Vec::new());
    encoder.write_all(bytes).expect("lz4");
    encoder.finish().expect("lz4")
}

fn zstd_with_window(window_log: u32, bytes: &[u8]) -> Vec<u8> {
    let mut encoder = zstd::Encoder::new(Vec::new(), 1).expect("zstd");
    encoder.window_log(window_log).expect("zstd");
    encoder.write_all(bytes).expect("zstd");
    encoder.finish().expect("zstd")
}

fn in_halves(bytes: &[u8], compress: impl Fn(&[u8]) -> Vec<u8>) -> Vec<u8> {
    bytes.chunks(bytes.len().div_ceil(2)).flat_map(compress).collect()
}

/// `plain` in each form that the builder itself does not write.
fn foreign_forms(plain: &[u8]) -> Vec<Bytes> {
    let go = FrameInfo::new().block_size(BlockSize::Max4MB).content_checksum(true);
    let sized = |bytes: &[u8]| {
        let frame = FrameInfo::new().block_checksums(true);
        lz4(frame.content_size(Some(bytes.len() as u64)), bytes)
    };
    vec![
        wrapped(plain, Codec::Gzip, |bytes| in_halves(bytes, gzip)),
        wrapped(plain, Codec::Snappy, raw_snappy),
        wrapped(plain, Codec::Lz4, |bytes| lz4(go, bytes)),
        wrapped(plain, Codec::Lz4, sized),
        wrapped(plain, Codec::Zstd, |bytes| zstd::bulk::compress(bytes, 3).expect("zstd")),
        wrapped(plain, Codec::Zstd, |bytes| zstd_with_window(27, bytes)),
        wrapped(plain, Codec::Zstd, |bytes| in_halves(bytes, |half| zstd_with_window(20, half))),
    ]
}

#[test]
fn every_form_of_each_codec_is_read() {
    for records in [1, 2000].map(records) {
        for sent in foreign_forms(&build(Codec::None, &records)) {
            let batch = check_produced_if_light(sent, &RULES, NOW).unwrap().unwrap();
            assert_eq!(contents(&batch), records);
        }
    }
}

#[test]
fn ten_megabytes_of_zeros_pass_in_every_form_but_not_on_the_network_thread() {
    let mut forms = foreign_forms(&zeros(Codec::None, 1, 10 * MIB));
    forms.extend(COMPRESSED.map(|codec| zeros(codec, 1, 10 * MIB)));
    for sent in forms {
        assert!(check_produced_if_light(sent.clone(), &RULES, NOW).is_err());
        let (batch, peak) = peak_bytes(|| check_produced(sent.clone(), &RULES, NOW).unwrap());
        assert!(peak <= check_memory_bytes(&sent, &RULES));
        assert_eq!(contents(&batch)[0].value.as_ref().unwrap().len(), 10 * MIB);
    }
}

#[test]
fn a_bomb_is_refused_in_a_few_megabytes() {
    let rules = BatchRules { max_bytes: 8 * MIB, ..RULES };
    for codec in COMPRESSED {
        let bomb = zeros(codec, 2, 65 * MIB);
        let (checked, peak) = peak_bytes(|| check_produced(bomb, &rules, NOW));
        assert_eq!(checked.unwrap_err(), BatchError::ExpandsTooFar { limit: 128 * MIB }, "{codec}");
        assert!(peak < 3 * MIB, "{codec} took {peak}");
    }
}

#[test]
fn what_cannot_be_streamed_has_a_lower_limit() {
    let plain = zeros(Codec::None, 1, 17 * MIB);
    let wide = wrapped(&plain, Codec::Zstd, |bytes| zstd_with_window(27, bytes));
    for sent in [wrapped(&plain, Codec::Snappy, raw_snappy), wide] {
        let (checked, peak) = peak_bytes(|| check_produced(sent.clone(), &RULES, NOW));
        assert_eq!(checked.unwrap_err(), BatchError::ExpandsTooFar { limit: 16 * MIB });
        assert!(peak < 17 * MIB);
        assert!(check_produced(sent, &ROOMY, NOW).is_ok());
    }
}

#[test]
fn a_snappy_block_is_not_taken_at_its_word() {
    let claim = |_: &[u8]| vec![0xff, 0xff, 0xff, 0x07, 0, 0];
    let sent = wrapped(&zeros(Codec::None, 1, 1), Codec::Snappy, claim);
    let (checked, peak) = peak_bytes(|| check_produced(sent, &RULES, NOW));
    assert_eq!(checked.unwrap_err(), BatchError::Undecodable(Codec::Snappy));
    assert!(peak < MIB);
}

#[test]
fn a_stream_that_is_cut_or_extended_is_refused() {
    for codec in COMPRESSED {
        let good = build(codec, &records(3));
        let cut = (61..good.len()).map(|length| good[..length].to_vec());
        for spoiled in cut.chain([[&good[..], b"x"].concat()]) {
            assert!(check_produced(reseal(spoiled), &RULES, NOW).is_err(), "{codec}");
        }
    }
}

#[test]
fn lz4_that_some_consumer_would_choke_on_is_refused() {
    let plain = build(Codec::None, &records(3));
    let linked = FrameInfo::new().block_mode(BlockMode::Linked);
    let bad_checksum = |bytes: &[u8]| {
        let mut frame = lz4(FrameInfo::new().content_checksum(true), bytes);
        *frame.last_mut().unwrap() ^= 1;
        frame
    };
    let linked = wrapped(&plain, Codec::Lz4, |bytes| lz4(linked, bytes));
    for sent in [linked, wrapped(&plain, Codec::Lz4, bad_checksum)] {
        let error = check_produced(sent, &RULES, NOW).unwrap_err();
        assert_eq!(error, BatchError::Undecodable(Codec::Lz4));
    }
}
