//! Compaction, against a model of what it may remove.

mod faults;
mod model;
mod rig;

use millrace_disk::{Op, path};
use millrace_log::{Compaction, LogConfig};
use millrace_sim::{Random, SimDisk, run, seeds};
use millrace_wire::{Batch, Codec, Offset, split_batches};
use rand::{RngExt, SeedableRng};

use self::model::{assert_equivalent, live, newest, random_entries};
use self::rig::{A, EAGER, Rig, config, idle};

/// Leaves the active segment alone.
const UNHURRIED: Compaction = Compaction { max_lag_ms: i64::MAX, ..EAGER };
/// How many one-record batches fill a segment.
const PER_SEGMENT: u32 = 26;

#[test]
fn any_history_compacts_to_its_newest_records_whatever_the_size_of_the_map() {
    for seed in seeds(12) {
        run(async {
            let mut random = Random::seed_from_u64(seed);
            let map_bytes = [0, 100, 500, 1 << 20][seed as usize % 4];
            let policy = Compaction { tombstone_retention_ms: 600_000, ..EAGER };
            let mut rig = Rig::open(SimDisk::new(seed), config(policy), map_bytes, 0).await;
            for _ in 0..40 {
                let codec = Codec::ALL[random.random_range(0..5)];
                rig.produce(A, codec, &random_entries(&mut random, 40)).await;
                if random.random_ratio(1, 8) {
                    idle(1).await;
                    assert_equivalent(&rig.consume(A).await, &rig.written[&A]);
                }
            }
            idle(200).await;
            assert_eq!(rig.consume(A).await, newest(&rig.written[&A]), "seed {seed}");
            idle(700).await;
            assert_eq!(rig.consume(A).await, live(&rig.written[&A]), "seed {seed}");
            assert_eq!(rig.segments(A).values().sum::<u64>(), rig.log.extent(A).unwrap().bytes);
        });
    }
}

#[test]
fn a_million_keys_compact_in_a_map_that_holds_two_thirds_of_them() {
    run(async {
        let config = LogConfig { segment_bytes: 4 << 20, ..config(EAGER) };
        let mut rig = Rig::open(SimDisk::new(0), config, 16 << 20, 0).await;
        *rig.owner.ceiling.lock() = Some(Offset(0));
        let keys: Vec<_> = (0..1_000_000).chain((0..1_000_000).step_by(1000)).collect();
        for keys in keys.chunks(20_000) {
            let entries: Vec<_> = keys.iter().map(|&key| (Some(key), Some(key))).collect();
            rig.produce(A, Codec::None, &entries).await;
        }
        *rig.owner.ceiling.lock() = None;
        idle(60).await;
        let expected = (0..1_001_000).filter(|offset| offset % 1000 != 0 || *offset >= 1_000_000);
        assert!(rig.offsets(A).await.into_iter().eq(expected));
    });
}

#[test]
fn a_tombstone_stays_until_every_replica_has_compacted_past_it() {
    run(async {
        let mut rig = Rig::start(config(Compaction { tombstone_retention_ms: 0, ..EAGER })).await;
        *rig.owner.peer_compacted.lock() = Some(Offset(1));
        rig.produce(A, Codec::None, &[(Some(1), Some(1)), (Some(1), None)]).await;
        idle(20).await;
        assert_eq!((rig.offsets(A).await, *rig.owner.compacted.lock()), (vec![1], Offset(2)));
        *rig.owner.peer_compacted.lock() = Some(Offset(2));
        idle(3).await;
        assert!(rig.offsets(A).await.is_empty());
    });
}

/// Compaction once left its gaps open.
#[test]
fn a_cut_behind_a_gap_ends_with_the_last_batch_that_stays() {
    run(async {
        let mut rig = Rig::start(config(EAGER)).await;
        *rig.owner.ceiling.lock() = Some(Offset(0));
        for key in 0..8 {
            rig.overwrite(A, key, 3).await;
        }
        *rig.owner.ceiling.lock() = None;
        idle(5).await;
        idle(20).await;
        for file in rig.segments(A).into_keys() {
            let mut position = 0;
            for batch in split_batches(rig.disk.content(&file).unwrap().into()).flatten() {
                let header = batch.header();
                if header.record_count == 0 {
                    let base = header.base_offset;
                    let shorter = Batch::filler(base..base + 1, header.leader_epoch);
                    let bytes = [&shorter.prefix(), shorter.body()].concat();
                    rig.disk
                        .handle()
                        .run(vec![Op::write(path(&file), position, bytes)])
                        .await
                        .unwrap();
                }
                position += header.size as u64;
            }
        }
        for kept in (0..8).rev() {
            let ends = rig.log.truncate(vec![(A, Offset(3 * kept + 2))]).await.unwrap();
            assert_eq!(ends, [Some(Offset(3 * kept + 1))]);
            assert!(rig.offsets(A).await.into_iter().eq((0..kept).map(|key| 3 * key + 2)));
        }
    });
}

#[test]
fn the_active_segment_is_left_alone_until_the_max_lag() {
    run(async {
        let mut rig = Rig::start(config(Compaction { max_lag_ms: 60_000, ..EAGER })).await;
        rig.overwrite(A, 1, PER_SEGMENT + 3).await;
        idle(50).await;
        assert_eq!(rig.offsets(A).await, [25, 26, 27, 28]);
        idle(15).await;
        assert_eq!(rig.offsets(A).await, [28]);
    });
}

#[test]
fn an_uncommitted_record_neither_goes_nor_replaces_another() {
    run(async {
        let mut rig = Rig::start(config(EAGER)).await;
        *rig.owner.ceiling.lock() = Some(Offset(30));
        rig.overwrite(A, 1, 2 * PER_SEGMENT).await;
        idle(5).await;
        assert_eq!(rig.offsets(A).await, Vec::from_iter(25..52));
    });
}

#[test]
fn records_stay_for_the_min_lag() {
    run(async {
        let mut rig = Rig::start(config(Compaction { min_lag_ms: 60_000, ..EAGER })).await;
        rig.overwrite(A, 1, 3).await;
        idle(58).await;
        assert_eq!(rig.offsets(A).await, [0, 1, 2]);
        idle(5).await;
        assert_eq!(rig.offsets(A).await, [2]);
    });
}

#[test]
fn a_mostly_clean_partition_waits_for_its_dirty_ratio() {
    run(async {
        let mut rig = Rig::start(config(Compaction { min_dirty_ratio: 0.5, ..UNHURRIED })).await;
        for key in 0..2 * PER_SEGMENT {
            rig.overwrite(A, key, 1).await;
        }
        rig.overwrite(A, 99, 1).await;
        idle(5).await;
        rig.overwrite(A, 99, PER_SEGMENT).await;
        idle(5).await;
        assert_eq!(rig.consume(A).await, rig.written[&A]);
        rig.overwrite(A, 99, PER_SEGMENT).await;
        idle(5).await;
        assert_eq!(rig.offsets(A).await, Vec::from_iter((0..52).chain([103, 104])));
    });
}

#[test]
fn a_tombstone_stays_for_its_retention_across_a_restart_and_leaves_a_batch_to_pass() {
    let policy = Compaction { tombstone_retention_ms: 4_000_000, ..EAGER };
    let disk = run(async {
        let mut rig = Rig::start(config(policy.clone())).await;
        rig.produce(A, Codec::Lz4, &[(Some(1), Some(1)), (Some(1), None)]).await;
        idle(5).await;
        rig.disk.now().power_cut(0)
    });
    run(async {
        let rig = Rig::open(disk, config(policy), 1 << 20, 1).await;
        idle(395).await;
        assert_eq!(rig.offsets(A).await, [1]);
        idle(300).await;
        assert_eq!(rig.offsets(A).await, [0; 0]);
        assert_eq!(rig.log.extent(A).unwrap().end, Offset(2));
    });
}

#[test]
fn small_segments_are_merged_and_unchanged_ones_are_not_rewritten() {
    run(async {
        let mut rig = Rig::start(config(EAGER)).await;
        let mut full = None;
        for key in 0..PER_SEGMENT + 10 {
            rig.overwrite(A, key, 1).await;
            idle(3).await;
            if key == PER_SEGMENT {
                full = rig.segments(A).pop_first();
            }
        }
        assert_eq!(rig.segments(A).len(), 2);
        assert_eq!(rig.segments(A).pop_first(), full);
        assert_eq!(rig.consume(A).await, rig.written[&A]);
    });
}

#[test]
fn merging_does_not_keep_old_records_from_expiring() {
    run(async {
        let mut rig = Rig::start(LogConfig { retention_ms: Some(100_000), ..config(EAGER) }).await;
        for key in 0..20 {
            rig.overwrite(A, key, 2).await;
            idle(10).await;
        }
        let keys: Vec<_> =
            rig.consume(A).await.into_values().map(|(key, _)| key.unwrap()).collect();
        assert!((8..=11).contains(&keys[0]), "{keys:?}");
        assert_eq!(keys, Vec::from_iter(keys[0]..20));
    });
}

#[test]
fn keyless_records_from_before_the_topic_was_compacted_go() {
    run(async {
        let mut rig = Rig::start(LogConfig::default()).await;
        rig.produce(A, Codec::None, &[(None, Some(1)), (Some(1), Some(1))]).await;
        idle(5).await;
        assert_eq!(rig.offsets(A).await, [0, 1]);
        rig.configure(config(EAGER)).await;
        idle(5).await;
        assert_eq!(rig.offsets(A).await, [1]);
    });
}

#[test]
fn the_greatest_timestamp_is_that_of_a_record_that_is_left() {
    run(async {
        let mut rig = Rig::start(config(Compaction { tombstone_retention_ms: 0, ..EAGER })).await;
        rig.overwrite(A, 1, 1).await;
        rig.produce(A, Codec::None, &[(Some(2), None)]).await;
        idle(5).await;
        let found = rig.log.find_max_time(A, Offset(2)).await.unwrap();
        assert_eq!(found.map(|found| found.offset), Some(Offset(0)));
    });
}
