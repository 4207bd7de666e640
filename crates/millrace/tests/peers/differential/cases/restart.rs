//! What a broker remembers after it has been stopped and started.

use millrace_harness::requests::{EARLIEST, LATEST, produce};
use millrace_harness::wait_for;
use millrace_wire::Codec;

use crate::differential::batches::{CODECS, large, sequenced, stamped, time};
use crate::differential::build::{delete_records, delete_topics, epoch_end, fetch, list_offsets};
use crate::differential::cases::{configs, offsets};
use crate::differential::member::{Member, await_group, describe};
use crate::differential::probe::Probe;
use crate::differential::run::Case;

pub const CASES: &[Case] = &[Case::alone("restart", script)];

fn script(p: &mut Probe) {
    let (topic, deleted) =
        (p.topic("t", 2, &[("retention.bytes", "1000000")]), p.topic("deleted", 1, &[]));
    for sequence in 0..6 {
        p.client.offer(&topic, 0, sequenced(1, 3, sequence, 1));
    }
    p.client.offer(&topic, 1, sequenced(1, 3, 0, 1));
    p.call(&delete_records(&[(&topic, 0, 4), (&topic, 1, 1)]));
    p.call(&delete_topics(6, &[&deleted.name]));
    let member = Member::of(&p.name("g")).with_instance("a").found(p);
    p.call(&member.commit(&[(&topic, 0, 5)]));

    let long = p.topic("long", 1, &[("segment.bytes", "1048576")]);
    for nth in 0..300 {
        let times = [time(nth * 10), time(nth * 10 + 25), time(nth * 10 - 40)];
        p.client.offer(&long, 0, stamped(CODECS[nth as usize % CODECS.len()], &times));
        p.client.offer(&long, 0, large(Codec::None, 10_000));
    }

    p.restart();
    for (topic, partition) in [(&topic, 0), (&topic, 1), (&long, 0)] {
        wait_for(|| {
            p.call(&list_offsets(&[(topic, partition, LATEST)])).topics[0].partitions[0].error_code
                == 0
        });
    }
    await_group(p, &member.group, "Stable", 1);

    configs::overrides(p, "configs", &topic.name);
    p.fetch("records", &fetch(&[(&topic, 0, 4), (&topic, 1, 0), (&deleted, 0, 0)]));
    p.ask("the start", &list_offsets(&[(&topic, 0, EARLIEST)]));
    p.ask("a time", &list_offsets(&[(&topic, 0, time(0))]));
    for (what, epoch, sequence) in [
        ("the sixth last", 3, 0),
        ("the fifth last", 3, 1),
        ("an older epoch", 2, 6),
        ("a gap", 3, 7),
        ("next", 3, 6),
    ] {
        p.ask(&format!("sequences: {what}"), &produce(&topic, 0, sequenced(1, epoch, sequence, 1)));
    }
    p.ask("sequences: a gap after deleted records", &produce(&topic, 1, sequenced(1, 3, 5, 1)));
    p.ask("the first epoch has ended", &epoch_end(&topic, 0, -1, 0));
    p.ask("and is fenced", &epoch_end(&topic, 0, 0, 0));

    // Nothing is in memory now, so these go through segments and their indexes.
    for offset in (0..1_200).step_by(37) {
        let request = fetch(&[(&long, 0, offset)]).with_max_bytes(1);
        p.fetch(&format!("stored, from {offset}"), &request);
        p.ask(&format!("stored, at {offset}"), &list_offsets(&[(&long, 0, time(offset * 3))]));
    }
    p.ask("stored, the largest timestamp", &list_offsets(&[(&long, 0, -3)]));

    describe(p, "the group", &member.group);
    offsets::read(p, "its offsets", &member.group, None);
    p.ask("its member heartbeats", &member.heartbeat());
    p.ask("and syncs", &member.sync(&[]));
}
