//! Batches that are small on the wire and huge inside.

use std::thread;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use millrace_harness::{now, requests, wait_for};
use millrace_wire::{BatchBuilder, Codec};

use super::{MIB, Target};

const COMPRESSED: [Codec; 4] = [Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd];

fn zeros(codec: Codec, mebibytes: usize) -> Bytes {
    let mut batch = BatchBuilder::new(codec);
    batch.push(now(), None, Some(&vec![0; mebibytes * MIB]), &[]);
    batch.finish()
}

#[test]
fn bombs_of_each_codec_from_many_clients_are_refused() {
    let mut target = Target::start(&[]);
    // Large enough for the snappy bomb, which compresses least.
    let topic = target.bystander.create_topic("bombed", 1, &[("max.message.bytes", "8000000")]);
    let bombs = COMPRESSED.map(|codec| zeros(codec, 150));
    thread::scope(|scope| {
        for bomb in bombs.iter().cycle().take(12) {
            let (mut client, topic) = (target.node.client(), &topic);
            scope.spawn(move || {
                let answer = client.offer(topic, 0, bomb.clone());
                assert_eq!(answer.error_code, ResponseError::MessageTooLarge.code());
                assert!(answer.error_message.unwrap().contains("decompresses"));
            });
        }
    });
    assert_eq!(target.bystander.end_offset(&topic, 0), 0);
    target.assert_unharmed();
}

#[test]
fn a_batch_that_merely_compresses_well_is_stored() {
    let mut target = Target::start(&[]);
    let topic = target.bystander.create_topic("zeros", 1, &[]);
    for codec in COMPRESSED {
        assert_eq!(target.bystander.offer(&topic, 0, zeros(codec, 10)).error_code, 0, "{codec}");
    }
    let messages = target.bystander.fetch_all(&topic, 0).into_iter();
    assert_eq!(messages.map(|m| m.value.unwrap().len()).collect::<Vec<_>>(), [10 * MIB; 4]);
    target.assert_unharmed();
}

#[test]
fn batches_that_their_topic_decompresses_count_against_the_budget() {
    let mut target = Target::start(&[]);
    let topic = target.bystander.create_topic("plain", 1, &[("compression.type", "uncompressed")]);
    let mut batch = BatchBuilder::new(Codec::Zstd);
    batch.push(now(), None, Some(&[0; 900_000]), &[]);
    let request = requests::produce(&topic, 0, batch.finish()).with_acks(0);
    (0..300).for_each(|_| target.bystander.send(12, &request));
    wait_for(|| target.bystander.end_offset(&topic, 0) == 300);
    target.assert_unharmed();
}

#[test]
fn a_topic_can_cap_its_decompressed_records() {
    let mut target = Target::start(&[]);
    let cap = [("max.decompressed.message.bytes", "2000000")];
    let topic = target.bystander.create_topic("capped", 1, &cap);
    let codes = [1, 2].map(|size| target.bystander.offer(&topic, 0, zeros(Codec::Zstd, size)));
    assert_eq!(codes.map(|answer| answer.error_code), [0, ResponseError::InvalidRecord.code()]);
}
