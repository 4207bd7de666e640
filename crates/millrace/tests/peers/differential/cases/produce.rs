//! Produce: acks, addressing, codecs and a topic's rules.

use bytes::Bytes;
use kafka_protocol::messages::ApiKey::{Fetch, Produce};
use kafka_protocol::messages::ProduceRequest;
use millrace_harness::requests::{fetch, list_offsets, produce};
use millrace_harness::{Topic, now, text};
use millrace_wire::{BatchBuilder, Codec, Timestamp};
use uuid::Uuid;

use crate::differential::batches::{CODECS, at, damaged, keyed, large, plain, stamped, time};
use crate::differential::build::changed;
use crate::differential::probe::Probe;
use crate::differential::run::Case;

pub const CASES: &[Case] = &[
    Case::written("produce acks", &[Produce], acks),
    Case::written("produce addressing", &[Produce], addressing),
    Case::written("produce codecs", &[Produce, Fetch], codecs),
    Case::written("produce topic rules", &[Produce], topic_rules),
    Case::written("produce recompression", &[], recompression),
    Case::written("produce large", &[], large_batches),
];

fn acks(p: &mut Probe) {
    let topic = p.topic("t", 1, &[]);
    for acks in [-1, 1, 2, -2] {
        p.ask(&format!("acks={acks}"), &produce(&topic, 0, plain(2)).with_acks(acks));
    }
    p.ask("no timeout", &produce(&topic, 0, plain(1)).with_acks(1).with_timeout_ms(0));
    p.ask("bad acks to a missing partition", &produce(&topic, 1, plain(1)).with_acks(2));
    p.ask("bad acks to a missing topic", &produce(&p.missing_topic(), 0, plain(1)).with_acks(2));

    let version = p.version::<ProduceRequest>();
    p.client.send(version, &produce(&topic, 0, plain(3)).with_acks(0));
    p.ask("acks=0 is not answered", &produce(&topic, 0, plain(1)));
    for (what, request) in [
        ("missing topic", produce(&p.missing_topic(), 0, plain(1))),
        ("bad checksum", produce(&topic, 0, damaged(&plain(1), at::CRC, &[0; 4]))),
    ] {
        p.client.send(version, &request.with_acks(0));
        let answer = p.client.receive_frame();
        p.note_answer(&format!("acks=0 with a {what}"), answer);
    }

    (1..=4).for_each(|records| p.client.send(version, &produce(&topic, 0, plain(records))));
    for nth in 1..=4 {
        let answer = p.client.try_receive::<ProduceRequest>(version);
        p.note_answer(&format!("pipelined {nth}"), answer);
    }
}

fn addressing(p: &mut Probe) {
    let (topic, other, missing) = (p.topic("t", 2, &[]), p.topic("u", 1, &[]), p.missing_topic());
    p.ask("missing topic", &produce(&missing, 0, plain(1)));
    p.ask("no name or id", &produce(&Topic { name: String::new(), id: Uuid::nil() }, 0, plain(1)));
    p.ask(
        "illegal name",
        &produce(&Topic { name: "a b".to_owned(), ..missing.clone() }, 0, plain(1)),
    );
    p.ask("missing partition", &produce(&topic, 2, plain(1)));
    p.ask("negative partition", &produce(&topic, -1, plain(1)));
    p.ask("bad batch to a missing partition", &produce(&topic, 2, Bytes::new()));
    p.ask("no topics", &produce(&topic, 0, plain(1)).with_topic_data(Vec::new()));
    p.ask(
        "no partitions",
        &changed(produce(&topic, 0, plain(1)), |it| it.topic_data[0].partition_data.clear()),
    );
    p.ask(
        "transactional id",
        &produce(&other, 0, plain(1)).with_transactional_id(Some(text("id"))),
    );

    let together = |parts: &[(&Topic, i32, Bytes)]| {
        let entries = parts
            .iter()
            .flat_map(|(topic, index, batch)| produce(topic, *index, batch.clone()).topic_data);
        produce(&topic, 0, Bytes::new()).with_topic_data(entries.collect())
    };
    let corrupt = damaged(&plain(1), at::CRC, &[0; 4]);
    let mixed = [(&missing, 0, plain(1)), (&other, 0, corrupt), (&topic, 0, plain(2))];
    p.ask("good and bad together", &together(&mixed));
    p.ask("repeats: a topic", &together(&[(&topic, 0, plain(1)), (&topic, 1, plain(1))]));
    p.ask("repeats: a partition", &together(&[(&topic, 0, plain(2)), (&topic, 0, plain(3))]));
    p.fetch("repeats: read back", &fetch(&topic, 0, 0));
}

fn codecs(p: &mut Probe) {
    let topic = p.topic("t", 1, &[]);
    for codec in CODECS {
        let mut batch = BatchBuilder::new(codec);
        batch.push(Timestamp(time(2)), None, None, &[]);
        batch.push(
            Timestamp(time(1)),
            Some(b""),
            Some(b""),
            &[(b"h", None), (b"h", Some(b"again")), (b"", Some(b""))],
        );
        let offset = p.client.end_offset(&topic, 0);
        p.ask(codec.name(), &produce(&topic, 0, batch.finish()));
        p.fetch(&format!("{} read back", codec.name()), &fetch(&topic, 0, offset));
    }
    let zstd = p.topic("zstd", 1, &[("compression.type", "zstd")]);
    p.ask("to a zstd topic", &produce(&zstd, 0, plain(1)));
    p.fetch("from a zstd topic", &fetch(&zstd, 0, 0));
}

fn topic_rules(p: &mut Probe) {
    let limit = large(Codec::None, 500).len().to_string();
    let compacted =
        p.topic("compacted", 1, &[("cleanup.policy", "compact"), ("max.message.bytes", &limit)]);
    p.ask("at the size limit", &produce(&compacted, 0, large(Codec::None, 500)));
    p.ask("over the size limit", &produce(&compacted, 0, large(Codec::None, 501)));
    p.ask("over it only uncompressed", &produce(&compacted, 0, large(Codec::Gzip, 5000)));
    p.ask(
        "over it and corrupt",
        &produce(&compacted, 0, damaged(&large(Codec::None, 501), at::CRC, &[0; 4])),
    );
    for codec in [Codec::None, Codec::Lz4] {
        p.ask(
            &format!("keyless, {}", codec.name()),
            &produce(&compacted, 0, keyed(codec, &[None, Some(b""), None])),
        );
    }

    const DAY_MS: i64 = 86_400_000;
    let recent = p.topic("recent", 1, &[("message.timestamp.before.max.ms", &DAY_MS.to_string())]);
    for codec in [Codec::None, Codec::Gzip] {
        let name = codec.name();
        p.ask(
            &format!("too old, {name}"),
            &produce(&recent, 0, stamped(codec, &[time(0), time(-DAY_MS)])),
        );
        p.ask(
            &format!("too new, {name}"),
            &produce(&recent, 0, stamped(codec, &[now().0 + DAY_MS, time(0)])),
        );
        p.ask(&format!("no timestamp, {name}"), &produce(&recent, 0, stamped(codec, &[-1])));
    }

    let appended = p.topic(
        "appended",
        1,
        &[("message.timestamp.type", "LogAppendTime"), ("min.insync.replicas", "2")],
    );
    p.ask(
        "log append time",
        &produce(&appended, 0, stamped(Codec::None, &[time(0), time(9 * DAY_MS)])),
    );
    p.ask(
        "log append time, compressed",
        &produce(&appended, 0, stamped(Codec::Snappy, &[time(0)])),
    );
    p.fetch("log append time, read back", &fetch(&appended, 0, 0));
    p.ask("log append time, looked up", &list_offsets(&appended, 0, time(1)));
}

fn recompression(p: &mut Probe) {
    for target in ["uncompressed", "gzip", "snappy", "lz4", "zstd"] {
        let topic =
            p.topic(target, 1, &[("compression.type", target), ("max.message.bytes", "1000")]);
        for codec in CODECS {
            p.ask(
                &format!("{} to {target}", codec.name()),
                &produce(&topic, 0, stamped(codec, &[time(2), time(1)])),
            );
        }
        p.ask(
            &format!("a large record to {target}"),
            &produce(&topic, 0, large(Codec::Gzip, 3000)),
        );
        p.fetch(&format!("{target} read back"), &fetch(&topic, 0, 0));
    }
}

fn large_batches(p: &mut Probe) {
    let usual = p.topic("usual", 1, &[]);
    p.ask("under the default limit", &produce(&usual, 0, large(Codec::None, 1_048_500)));
    p.ask("over the default limit", &produce(&usual, 0, large(Codec::None, 1_048_600)));
    let roomy = p.topic("roomy", 1, &[("max.message.bytes", "11000000")]);
    p.ask("ten megabytes", &produce(&roomy, 0, large(Codec::None, 10 << 20)));
    p.fetch("ten megabytes, read back", &fetch(&roomy, 0, 0));
    let narrow =
        p.topic("narrow", 1, &[("max.message.bytes", "3000000"), ("segment.bytes", "1048576")]);
    p.ask("larger than a segment", &produce(&narrow, 0, large(Codec::None, 2 << 20)));
}
