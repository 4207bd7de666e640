//! Compaction under power cuts, failures and other changes to its partition.

use std::collections::BTreeSet;
use std::time::Duration;

use millrace_disk::Op;
use millrace_log::{Compaction, Read, ReadError};
use millrace_sim::{Fault, Random, SimDisk, run, seeds};
use millrace_wire::{Codec, Offset, split_batches};
use rand::SeedableRng;

use super::model::{assert_equivalent, live, random_entries};
use super::rig::{A, B, EAGER, Rig, config, idle};

/// Whether `op` writes one of the segments that compaction makes for `A`.
fn writes_output(op: &Op) -> bool {
    let (action, path) = op.describe();
    let path = path.to_string_lossy();
    action == "write" && path.contains(&A.topic.to_string()) && path.ends_with("-1.log")
}

/// A rig whose pass over 40 versions of one key is stuck in its first write, for ten seconds.
async fn in_mid_pass() -> Rig {
    let mut rig = Rig::start(config(EAGER)).await;
    let mut stall = Some(Fault::Stall(Duration::from_secs(10)));
    rig.disk.inject(move |op| stall.take_if(|_| writes_output(op)));
    rig.overwrite(A, 1, 40).await;
    idle(3).await;
    assert_eq!(rig.offsets(A).await.len(), 40);
    rig
}

#[test]
fn a_power_cut_at_any_step_loses_no_value_and_revives_no_deleted_key() {
    let config = config(Compaction { tombstone_retention_ms: 0, ..EAGER });
    for seed in seeds(1) {
        let (moments, written) = run(async {
            let mut random = Random::seed_from_u64(seed);
            let mut rig = Rig::open(SimDisk::new(seed), config.clone(), 600, 0).await;
            *rig.owner.ceiling.lock() = Some(Offset(0));
            for _ in 0..30 {
                rig.produce(A, Codec::None, &random_entries(&mut random, 30)).await;
            }
            rig.disk.record();
            *rig.owner.ceiling.lock() = None;
            idle(20).await;
            assert_eq!(rig.consume(A).await, live(&rig.written[&A]));
            (rig.disk.moments(), rig.written[&A].clone())
        });
        for (number, moment) in (0..).zip(moments) {
            run(async {
                let rig =
                    Rig::open(moment.power_cut(seed + number), config.clone(), 1 << 20, 1).await;
                assert_equivalent(&rig.consume(A).await, &written);
                idle(10).await;
                assert_eq!(rig.consume(A).await, live(&written), "seed {seed}, moment {number}");
            });
        }
    }
}

#[test]
fn a_failed_write_stops_no_other_partition_and_is_tried_again() {
    run(async {
        let mut rig = Rig::start(config(EAGER)).await;
        rig.disk.inject(|op| writes_output(op).then_some(Fault::Fail));
        rig.overwrite(A, 1, 5).await;
        rig.overwrite(B, 1, 5).await;
        idle(5).await;
        assert_eq!((rig.offsets(A).await.len(), rig.offsets(B).await), (5, vec![4]));
        rig.disk.inject(|_| None);
        idle(5).await;
        assert_eq!((rig.offsets(A).await, rig.segments(A).len()), (vec![4], 1));
    });
}

#[test]
fn a_damaged_segment_is_left_as_it_is_and_stops_no_other_partition() {
    run(async {
        let mut rig = Rig::start(config(EAGER)).await;
        *rig.owner.ceiling.lock() = Some(Offset(0));
        rig.overwrite(A, 1, 5).await;
        rig.overwrite(B, 1, 5).await;
        idle(20).await;
        let before = rig.segments(A);
        rig.disk.flip_bit(before.keys().next().unwrap(), 140, 0);
        *rig.owner.ceiling.lock() = None;
        idle(5).await;
        assert_eq!((rig.segments(A), rig.offsets(B).await), (before, vec![4]));
    });
}

/// No checksum covers a batch's offset, and a gap would leave it room to move.
#[test]
fn a_flipped_offset_in_a_compacted_segment_is_damage() {
    let (moment, file) = run(async {
        let mut rig = Rig::start(config(EAGER)).await;
        *rig.owner.ceiling.lock() = Some(Offset(0));
        rig.overwrite(A, 1, 5).await;
        rig.overwrite(A, 2, 9).await;
        *rig.owner.ceiling.lock() = None;
        idle(20).await;
        assert_eq!(rig.offsets(A).await, [4, 13]);
        // Nor do the empty batches in the gaps keep a record from a reader with little room.
        let least = Read { from: Offset(5), up_to: Offset(14), max_bytes: 0, at_least_one: true };
        let batches = rig.log.read(A, least).await.unwrap().batches;
        assert!(batches.iter().map(|batch| batch.header().record_count).eq([0, 1]));
        (rig.disk.now(), rig.segments(A).into_keys().next().unwrap())
    });
    let mut position = 0;
    for batch in split_batches(moment.kill(0).content(&file).unwrap().into()) {
        for bit in 0..4 {
            let disk = moment.kill(0);
            disk.flip_bit(&file, position + 7, bit);
            let from = batch.as_ref().unwrap().base_offset();
            let read = Read { from, up_to: Offset(i64::MAX), max_bytes: 0, at_least_one: true };
            let read = run(async {
                Rig::open(disk, config(EAGER), 1 << 20, 1).await.log.read(A, read).await
            });
            assert!(matches!(read, Err(ReadError::Damaged(_))), "bit {bit} of offset {from}");
        }
        position += batch.unwrap().size() as u64;
    }
}

#[test]
fn compaction_waits_for_room() {
    run(async {
        let mut rig = Rig::start(config(EAGER)).await;
        *rig.owner.ceiling.lock() = Some(Offset(0));
        rig.overwrite(A, 1, 5).await;
        idle(20).await;
        let reserve_bytes = rig.disk.files()[std::path::Path::new("reserve")];
        rig.disk.crowd_to(0);
        idle(3).await;
        rig.disk.crowd_to(reserve_bytes / 2);
        idle(3).await;
        *rig.owner.ceiling.lock() = None;
        idle(5).await;
        assert_eq!(rig.offsets(A).await.len(), 5);
        rig.disk.evict_tenant();
        idle(5).await;
        assert_eq!(rig.offsets(A).await, [4]);
    });
}

#[test]
fn a_topic_removed_in_mid_pass_leaves_no_file() {
    run(async {
        let rig = in_mid_pass().await;
        rig.log.remove_topics(BTreeSet::from([A.topic])).await.unwrap();
        idle(20).await;
        assert_eq!(rig.segments(A).len(), 0);
    });
}

#[test]
fn records_deleted_in_mid_pass_do_not_come_back() {
    run(async {
        let rig = in_mid_pass().await;
        rig.log.delete_before(vec![(A, Offset(40))]).await.unwrap();
        idle(20).await;
        assert_eq!((rig.log.extent(A).unwrap().bytes, rig.segments(A).len()), (0, 0));
    });
}

#[test]
fn a_record_cut_in_mid_pass_replaces_nothing() {
    run(async {
        let rig = in_mid_pass().await;
        assert_eq!(rig.log.truncate(vec![(A, Offset(10))]).await.unwrap(), [Some(Offset(10))]);
        idle(20).await;
        assert_eq!(rig.offsets(A).await, [9]);
    });
}

#[test]
fn a_log_closed_in_mid_pass_opens_whole() {
    let disk = run(async {
        let rig = in_mid_pass().await;
        rig.log.close().await.unwrap();
        assert_eq!(rig.segments(A).len(), 2);
        rig.disk.now().power_cut(0)
    });
    run(async {
        let rig = Rig::open(disk, config(EAGER), 1 << 20, 1).await;
        assert_eq!(rig.offsets(A).await.len(), 40);
    });
}
