//! Questions about a partition's log, and cutting its start.

use std::collections::BTreeSet;

use kafka_protocol::messages::ApiKey::{DeleteRecords, ListOffsets, OffsetForLeaderEpoch};
use millrace_harness::requests::{EARLIEST, LATEST, produce};
use millrace_harness::{Topic, wait_for};
use millrace_wire::{BatchBuilder, Codec, Timestamp};

use crate::differential::batches::{keyed, plain, sequenced, stamped, time};
use crate::differential::build::{changed, delete_records, epoch_end, fetch, list_offsets};
use crate::differential::probe::Probe;
use crate::differential::run::Case;

pub const CASES: &[Case] = &[
    Case::written("list offsets", &[ListOffsets], offsets),
    Case::written("delete records", &[DeleteRecords], deleting),
    Case::written("epoch ends", &[OffsetForLeaderEpoch], epoch_ends),
    Case::written("compaction", &[], compaction),
];

/// The latest, the earliest, the largest timestamp, three that concern tiered storage, and nonsense.
const SPECIAL_TIMES: [i64; 7] = [-1, -2, -3, -4, -5, -6, -7];

fn look_up(p: &mut Probe, what: &str, topic: &Topic, partition: i32, times: &[i64]) {
    for special in SPECIAL_TIMES {
        p.ask(&format!("{what}, {special}"), &list_offsets(&[(topic, partition, special)]));
    }
    for &ms in times {
        p.ask(&format!("{what}, at {ms}"), &list_offsets(&[(topic, partition, time(ms))]));
    }
}

fn offsets(p: &mut Probe) {
    let (topic, missing) = (p.topic("t", 2, &[]), p.missing_topic());
    look_up(p, "empty", &topic, 0, &[0]);
    for (codec, times) in
        [(Codec::None, [10, 30, 20]), (Codec::Gzip, [40, 70, 70]), (Codec::Lz4, [50, 70, 60])]
    {
        p.client.offer(&topic, 0, stamped(codec, &times.map(time)));
    }
    look_up(p, "filled", &topic, 0, &[0, 10, 11, 20, 31, 41, 70, 71]);
    p.ask("time zero", &list_offsets(&[(&topic, 0, 0)]));
    p.ask("read committed", &list_offsets(&[(&topic, 0, LATEST)]).with_isolation_level(1));
    p.ask(
        "as a debugging tool",
        &list_offsets(&[(&topic, 0, LATEST)]).with_replica_id((-2).into()),
    );
    p.ask("as replica 0", &list_offsets(&[(&topic, 0, LATEST)]).with_replica_id(0.into()));
    p.ask(
        "missing",
        &list_offsets(&[(&topic, 2, LATEST), (&topic, -1, LATEST), (&missing, 0, EARLIEST)]),
    );
    p.ask(
        "a partition twice",
        &list_offsets(&[(&topic, 0, LATEST), (&topic, 0, EARLIEST), (&topic, 1, LATEST)]),
    );
    p.ask("no topics", &list_offsets(&[]));
    for epoch in [-2, 0, 1] {
        let request = list_offsets(&[(&topic, 0, LATEST)]);
        let request =
            changed(request, |it| it.topics[0].partitions[0].current_leader_epoch = epoch);
        p.ask(&format!("current leader epoch {epoch}"), &request);
    }

    p.client.offer(&topic, 1, stamped(Codec::None, &[-1, -1]));
    look_up(p, "no timestamps", &topic, 1, &[0]);
    p.call(&delete_records(&[(&topic, 0, 2)]));
    look_up(p, "cut inside a batch", &topic, 0, &[0, 25]);
    p.call(&delete_records(&[(&topic, 0, -1)]));
    look_up(p, "all deleted", &topic, 0, &[0]);
}

fn deleting(p: &mut Probe) {
    let (topic, missing) = (p.topic("t", 2, &[]), p.missing_topic());
    for _ in 0..3 {
        p.client.offer(&topic, 0, plain(3));
    }
    for offset in [0, 4, 2, 10, -2, 6, -1, 9] {
        p.ask(&format!("up to {offset}"), &delete_records(&[(&topic, 0, offset)]));
        p.fetch(&format!("after {offset}"), &fetch(&[(&topic, 0, 6)]));
    }
    p.ask("produce afterwards", &produce(&topic, 0, plain(3)));
    p.ask("a refused produce afterwards", &produce(&topic, 0, sequenced(1, 0, -1, 1)));
    p.ask("repeats: a partition", &delete_records(&[(&topic, 0, 11), (&topic, 0, 10)]));
    p.ask("no timeout", &delete_records(&[(&topic, 0, 12)]).with_timeout_ms(0));
    p.ask("empty partition", &delete_records(&[(&topic, 1, -1)]));
    p.ask("missing", &delete_records(&[(&topic, 2, 0), (&topic, -1, 0), (&missing, 0, 0)]));
    p.ask("no topics", &delete_records(&[]));
    for (name, policy) in [("compact", "compact"), ("both", "compact,delete"), ("neither", "")] {
        let topic = p.topic(name, 1, &[("cleanup.policy", policy)]);
        p.client.offer(&topic, 0, plain(3));
        p.ask(&format!("cleanup policy {name}"), &delete_records(&[(&topic, 0, 1)]));
    }
}

fn epoch_ends(p: &mut Probe) {
    let topic = p.topic("t", 1, &[]);
    let ask_all = |p: &mut Probe, what: &str| {
        for epoch in [-1, 0, 1] {
            p.ask(&format!("{what}, epoch {epoch}"), &epoch_end(&topic, 0, -1, epoch));
        }
    };
    ask_all(p, "empty");
    p.client.offer(&topic, 0, plain(3));
    ask_all(p, "filled");
    p.call(&delete_records(&[(&topic, 0, -1)]));
    ask_all(p, "all deleted");
    for current in [-2, 0, 1] {
        p.ask(&format!("current leader epoch {current}"), &epoch_end(&topic, 0, current, 0));
    }
    p.ask("missing partition", &epoch_end(&topic, 1, -1, 0));
    p.ask("missing topic", &epoch_end(&p.missing_topic(), 0, -1, 0));
    p.ask(
        "a topic twice",
        &changed(epoch_end(&topic, 0, -1, 0), |it| it.topics.extend(it.topics.clone())),
    );
}

fn compaction(p: &mut Probe) {
    let configs = [
        ("cleanup.policy", "compact"),
        ("segment.bytes", "1048576"),
        ("min.cleanable.dirty.ratio", "0"),
    ];
    let topic = p.topic("t", 1, &configs);
    let keys = |letters: &'static str| letters.as_bytes().chunks(1).map(Some).collect::<Vec<_>>();
    let single = |key: &[u8], value: Option<&[u8]>| {
        let mut batch = BatchBuilder::new(Codec::None);
        batch.push(Timestamp(time(0)), Some(key), value, &[]);
        batch.finish()
    };
    // The large records at the end close the first segment.
    let filler = vec![0; 700_000];
    let batches = [
        keyed(Codec::None, &keys("abc")),
        keyed(Codec::Gzip, &keys("ded")),
        keyed(Codec::Lz4, &keys("ff")),
        sequenced(1, 0, 0, 2),
        keyed(Codec::Zstd, &keys("acfk")),
        single(b"e", None),
        single(b"x", Some(&filler)),
        single(b"y", Some(&filler)),
        single(b"z", Some(&filler)),
    ];
    for batch in batches {
        p.client.offer(&topic, 0, batch);
    }
    wait_for(|| {
        let mut seen = BTreeSet::new();
        p.client.fetch_all(&topic, 0).into_iter().all(|message| seen.insert(message.key))
    });

    let survivors: Vec<_> =
        p.client.fetch_all(&topic, 0).iter().map(|message| message.offset).collect();
    p.note("survivors", &survivors);
    for offset in [0, 2, 6, 9] {
        p.fetch(&format!("from {offset}"), &fetch(&[(&topic, 0, offset)]).with_max_bytes(1));
    }
    p.ask("the start", &list_offsets(&[(&topic, 0, EARLIEST)]));
    p.ask("a time", &list_offsets(&[(&topic, 0, time(0))]));
    p.ask("retry of a batch that is gone", &produce(&topic, 0, sequenced(1, 0, 0, 2)));
}
