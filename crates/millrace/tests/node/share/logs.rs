//! Logs in which not every offset has a record to deliver.

use millrace_harness::{Transactor, now, requests, wait_for, wait_for_some};
use millrace_wire::{BatchBuilder, Codec};

use super::waiting::woken_by;
use super::{ACCEPT, configure, member, start};

#[test]
fn what_compaction_removed_is_passed_over_and_takes_no_room_in_flight() {
    let (node, _) = start(&[("log.cleaner.backoff.ms", "50")]);
    let compacted =
        [("cleanup.policy", "compact"), ("segment.ms", "1"), ("min.cleanable.dirty.ratio", "0")];
    let topic = node.client().create_topic("latest", 1, &compacted);
    let mut worker = member(&node, &topic, "a");
    let write = |key: &str, count| {
        let mut batch = BatchBuilder::new(Codec::None);
        (0..count).for_each(|_| batch.push(now(), Some(key.as_bytes()), Some(b"job"), &[]));
        node.client().call(9, &requests::produce(&topic, 0, batch.finish()));
    };
    write("replaced", 5000);
    write("replaced", 1);
    wait_for(|| {
        write("rolls the segment", 1);
        node.client().fetch_all(&topic, 0)[0].offset == 5000
    });
    let got = worker.poll();
    assert_eq!((got[0].0, got[0].2), (5000, 1));
    let said: Vec<_> = got.iter().map(|&(first, last, _)| (first, last, ACCEPT)).collect();
    assert_eq!(worker.acknowledge(&said), 0);
}

#[test]
fn a_group_that_reads_committed_waits_for_transactions_and_passes_over_aborted_ones() {
    let (node, topic) = start(&[("transaction.state.log.num.partitions", "1")]);
    configure(&mut node.client(), &[("share.isolation.level", "read_committed")]);
    let (mut worker, mut client) = (member(&node, &topic, "a"), node.client());
    let mut producer = Transactor::new("t");
    let init =
        wait_for_some(|| Some(client.call(4, &producer.init())).filter(|it| it.error_code == 0));
    (producer.producer, producer.epoch) = (init.producer_id.0, init.producer_epoch);
    for (sequence, commits) in [(0, false), (1, true)] {
        wait_for(|| {
            let added = client.call(3, &producer.add(&[(&topic, 0)]));
            added.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code == 0
        });
        client.call(9, &producer.produce(&topic, 0, sequence, "job"));
        assert_eq!(worker.fetch(), []);
        let mut end = || assert_eq!(client.call(3, &producer.end(commits)).error_code, 0);
        if commits {
            // Before it are the aborted record and its marker.
            assert_eq!(woken_by(&mut worker, end), [(2, 2, 1)]);
        } else {
            end();
        }
    }
}
