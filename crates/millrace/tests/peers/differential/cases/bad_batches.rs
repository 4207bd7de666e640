//! Batches that are damaged, that lie, or that no stock client would send.

use bytes::Bytes;
use kafka_protocol::messages::ApiKey::Produce;
use kafka_protocol::messages::ProduceRequest;
use millrace_harness::requests::{LATEST, fetch, list_offsets, produce};
use millrace_wire::{BatchBuilder, Codec};

use crate::differential::batches::{CODECS, at, damaged, forged, plain, resealed, stamped, time};
use crate::differential::probe::Probe;
use crate::differential::run::Case;

pub const CASES: &[Case] = &[
    Case::written("produce bad batches", &[Produce], bad_batches),
    Case::written("produce odd batches", &[], odd_batches),
];

fn bad_batches(p: &mut Probe) {
    let topic = p.topic("t", 1, &[]);
    let good = plain(2);
    let batches = [
        ("no bytes", Bytes::new()),
        ("ten bytes", good.slice(..10)),
        ("half a header", good.slice(..30)),
        ("a cut batch", good.slice(..good.len() - 1)),
        ("two batches", [&good[..], &good].concat().into()),
        ("a bad checksum", damaged(&good, at::CRC, &[0; 4])),
        ("a negative length", damaged(&good, at::LENGTH, &(-1i32).to_be_bytes())),
        ("a tiny length", damaged(&good, at::LENGTH, &5i32.to_be_bytes())),
        ("a length inside the header", damaged(&good, at::LENGTH, &30i32.to_be_bytes())),
        ("a huge length", damaged(&good, at::LENGTH, &i32::MAX.to_be_bytes())),
        ("magic 0", damaged(&good, at::MAGIC, &[0])),
        ("magic 1", damaged(&good, at::MAGIC, &[1])),
        ("magic 3", damaged(&good, at::MAGIC, &[3])),
        ("a base offset", damaged(&good, at::BASE_OFFSET, &5i64.to_be_bytes())),
        ("a control batch", forged(&good, at::ATTRIBUTES, &[0, 0x20])),
        ("a transactional batch", forged(&good, at::ATTRIBUTES, &[0, 0x10])),
        ("no records", BatchBuilder::new(Codec::None).finish()),
        ("a negative count", forged(&good, at::RECORD_COUNT, &(-1i32).to_be_bytes())),
        ("a wrong last offset", forged(&good, at::LAST_OFFSET_DELTA, &5i32.to_be_bytes())),
        ("a negative last offset", forged(&good, at::LAST_OFFSET_DELTA, &(-5i32).to_be_bytes())),
        ("a negative sequence", forged(&good, at::PRODUCER_ID, &(1i64 << 40).to_be_bytes())),
        ("a record that is too long", forged(&good, at::RECORDS, &[0x7e])),
        ("a record that is too short", forged(&good, at::RECORDS, &[0x04])),
        ("a record of negative length", forged(&good, at::RECORDS, &[0x01])),
        ("a key that is too long", forged(&good, at::RECORDS + 4, &[0x7e])),
        ("a negative header count", forged(&good, good.len() - 1, &[0x01])),
        ("bytes after the records", resealed(&[&good[..], &[0; 3]].concat())),
    ];
    for (what, batch) in batches {
        p.ask(what, &produce(&topic, 0, batch));
    }

    for (codec, number) in CODECS.into_iter().zip(0..) {
        let (name, good) = (codec.name(), stamped(codec, &[time(0); 3]));
        let counted = |count: i32| {
            let batch = forged(&good, at::RECORD_COUNT, &count.to_be_bytes());
            forged(&batch, at::LAST_OFFSET_DELTA, &(count - 1).to_be_bytes())
        };
        p.ask(&format!("{name}: fewer records than counted"), &produce(&topic, 0, counted(4)));
        p.ask(&format!("{name}: more records than counted"), &produce(&topic, 0, counted(2)));
        p.ask(
            &format!("{name}: cut in half"),
            &produce(&topic, 0, resealed(&good[..(at::RECORDS + good.len()) / 2])),
        );
        if codec != Codec::None {
            p.ask(
                &format!("{name}: not compressed"),
                &produce(&topic, 0, forged(&plain(3), at::ATTRIBUTES, &[0, number])),
            );
        }
    }
    // Before version 7, Kafka trips over it while it looks for zstd.
    if p.version::<ProduceRequest>() >= 7 {
        p.ask("an unknown codec", &produce(&topic, 0, forged(&good, at::ATTRIBUTES, &[0, 7])));
    }
    p.ask("nothing was written", &list_offsets(&topic, 0, LATEST));
}

/// Batches that a broker may take or put right.
fn odd_batches(p: &mut Probe) {
    let good = stamped(Codec::None, &[time(1), time(5), time(3)]);
    let zipped = stamped(Codec::Gzip, &[time(1), time(5), time(3)]);
    let batches = [
        ("a leader epoch", damaged(&good, at::LEADER_EPOCH, &77i32.to_be_bytes())),
        ("a low max timestamp", forged(&good, at::MAX_TIMESTAMP, &time(2).to_be_bytes())),
        ("a high max timestamp", forged(&good, at::MAX_TIMESTAMP, &time(9).to_be_bytes())),
        ("no max timestamp", forged(&good, at::MAX_TIMESTAMP, &(-1i64).to_be_bytes())),
        (
            "no max timestamp, compressed",
            forged(&zipped, at::MAX_TIMESTAMP, &(-1i64).to_be_bytes()),
        ),
        ("no timestamps", stamped(Codec::None, &[-1, -1])),
        ("a negative timestamp", stamped(Codec::None, &[-5])),
        ("marked with log append time", forged(&good, at::ATTRIBUTES, &[0, 0x08])),
        ("unused attributes", forged(&good, at::ATTRIBUTES, &[0x40, 0])),
        ("record attributes", forged(&good, at::RECORDS + 1, &[1])),
        ("offsets out of order", forged(&good, at::RECORDS + 3, &[2])),
        ("an epoch without a producer", forged(&good, at::PRODUCER_EPOCH, &3i16.to_be_bytes())),
        ("a sequence without a producer", forged(&good, at::SEQUENCE, &3i32.to_be_bytes())),
        ("a few bytes after the batch", [&good[..], &[0; 3]].concat().into()),
        ("a cut batch after the batch", [&good[..], &good[..40]].concat().into()),
    ];
    let topic = p.topic("t", batches.len() as i32, &[]);
    for ((what, batch), partition) in batches.into_iter().zip(0..) {
        p.ask(what, &produce(&topic, partition, batch));
        p.fetch(&format!("{what}, read back"), &fetch(&topic, partition, 0));
    }
}
