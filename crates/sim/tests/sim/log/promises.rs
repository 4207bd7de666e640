//! Rules 1, 3, 4 and 7, one story each. The broker's tests have rules 2 and 9.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use millrace_disk::Op;
use millrace_log::LogConfig;
use millrace_sim::{Fault, run};
use millrace_wire::{Offset, PartitionId};
use rand::RngExt;
use tokio::time::{sleep, timeout};

use super::crashes::leaves_no_files;
use super::node::{Node, partition, plain, until};
use super::world::{KIB, Scene, World};
use crate::timeline::each;

const A: PartitionId = partition(0, 0);
const B: PartitionId = partition(1, 0);
const SECOND: Duration = Duration::from_secs(1);

/// A story is short, so it can afford several outcomes of each cut.
fn survives_every_power_cut(scenes: &[Scene]) -> Result<()> {
    each(scenes, 0, |scene, random| {
        (0..6).try_for_each(|_| scene.power_cut(random.random()).check())
    })
}

fn stall_syncs(node: &Node) {
    node.disk.inject(|op| matches!(op, Op::Sync(_)).then_some(Fault::Stall(10 * SECOND)));
}

#[test]
fn rule_1_a_batch_is_acknowledged_only_once_it_is_synced() {
    World::new(0).live(async |node| {
        node.create(&[A], plain()).await?;
        node.produce(A, &[10]).await?;
        stall_syncs(node);
        let for_acks_1 = node.ledger(A).batches[0].clone();
        node.append(A, for_acks_1, true)?;
        sleep(SECOND).await;
        ensure!((node.ledger(A).written, node.ledger(A).synced) == (Offset(2), Offset(1)));
        node.acknowledged(A).await
    });
}

#[test]
fn rule_1_a_buffered_batch_is_acknowledged_before_its_sync_which_follows_unasked() {
    let end = World::new(0).live(async |node| {
        node.create(&[A], LogConfig { sync: false, ..plain() }).await?;
        node.produce(A, &[10; 3]).await?;
        ensure!(node.ledger(A).synced == Offset(0));
        sleep(SECOND).await;
        ensure!(node.ledger(A).synced == Offset(3));
        Ok(())
    });
    survives_every_power_cut(&[end]).unwrap();
}

#[test]
fn rule_1_buffered_batches_do_not_wait_for_the_sync_of_earlier_ones() {
    let mut world = World::new(0);
    // Rounds do wait for the syncs of a new journal file and of a checkpoint.
    world.setup.limits.journal_file_bytes = 1024 * KIB;
    world.setup.limits.checkpoint_bytes = (1024 * KIB, 1024 * KIB);
    let end = world.live(async |node| {
        node.create(&[A], LogConfig { sync: false, ..plain() }).await?;
        node.produce(A, &[10]).await?;
        node.disk.inject(|op| matches!(op, Op::Sync(_)).then_some(Fault::Stall(SECOND / 2)));
        for _ in 0..40 {
            timeout(SECOND / 4, node.produce(A, &[10])).await??;
            sleep(SECOND / 20).await;
            if node.ledger(A).synced > Offset(0) {
                return Ok(());
            }
        }
        bail!("nothing was synced")
    });
    survives_every_power_cut(&[end]).unwrap();
}

#[test]
fn rule_3_replay_neither_brings_back_what_was_cut_nor_cuts_what_came_after() -> Result<()> {
    survives_every_power_cut(&World::new(0).scenes(async |node| {
        node.create(&[A], plain()).await?;
        node.produce(A, &[100; 4]).await?;
        node.truncate(A, Offset(2)).await?;
        node.produce(A, &[60; 3]).await?;
        node.truncate(A, Offset(0)).await?;
        node.produce(A, &[30]).await
    })?)
}

#[test]
fn rule_3_a_partition_that_is_created_again_starts_empty() -> Result<()> {
    survives_every_power_cut(&World::new(0).scenes(async |node| {
        node.create(&[A], plain()).await?;
        node.produce(A, &[100; 3]).await?;
        node.remove(A.topic).await?;
        node.create(&[A], plain()).await?;
        node.produce(A, &[60]).await
    })?)
}

#[test]
fn rule_3_files_are_never_deleted_for_being_unknown() {
    let world = World::new(0).live(async |node| node.create(&[A], plain()).await).power_cut(0);
    let strangers =
        ["notes", "journal/notes", "segments/notes", &format!("segments/{}/9.log", A.topic)]
            .map(millrace_disk::path);
    let writes = strangers.iter().map(|file| Op::write(file.clone(), 0, "mine"));
    run(world.disk.handle().run(writes.collect())).unwrap();
    world.live(async |node| {
        node.produce(A, &[100]).await?;
        node.delete_before(A, Offset(1)).await?;
        sleep(100 * SECOND).await;
        node.close().await
    });
    for file in strangers {
        assert_eq!(world.disk.content(&file).unwrap(), b"mine");
    }
}

#[test]
fn rule_4_no_write_endangers_the_acknowledged_bytes_of_a_shared_block() -> Result<()> {
    survives_every_power_cut(&World::new(0).scenes(async |node| {
        node.create(&[A], plain()).await?;
        // After each checkpoint: a swept append, then one that goes straight to the segment.
        for len in [100, 100, 15_000] {
            node.produce(A, &[len]).await?;
            sleep(11 * SECOND).await;
        }
        Ok(())
    })?)
}

#[test]
fn rule_4_the_stale_rounds_of_a_recycled_journal_file_never_replay() -> Result<()> {
    let world = World::new(0);
    let scenes = world.scenes(async |node| {
        node.create(&[A, B], plain()).await?;
        node.produce(A, &[100; 3]).await?;
        node.truncate(A, Offset(1)).await?;
        node.produce(B, &[7000; 50]).await
    })?;
    let journal = world.disk.files().into_iter().filter(|(file, _)| file.starts_with("journal"));
    ensure!(journal.map(|(_, len)| len).sum::<u64>() < 50 * 7000, "nothing was recycled");
    each(&scenes, 0, |scene, random| scene.power_cut(random.random()).check())
}

#[test]
fn a_journal_file_that_a_killed_process_created_is_safe_to_use() -> Result<()> {
    let scenes = World::new(0).scenes(async |node| {
        node.create(&[A], plain()).await?;
        node.produce(A, &[100]).await
    })?;
    each(&scenes, 0, |scene, _| {
        survives_every_power_cut(&[scene.kill(0).live(async |node| {
            node.create(&[B], plain()).await?;
            node.produce(B, &[100]).await
        })])
    })
}

#[test]
fn the_first_part_of_a_long_batch_leaves_no_file_behind() -> Result<()> {
    let scenes = World::new(0).scenes(async |node| {
        node.create(&[A], plain()).await?;
        node.produce(A, &[100, 50_000]).await
    })?;
    each(&scenes, 0, leaves_no_files)
}

#[test]
fn rule_3_removing_topics_lists_only_their_own_files_and_holds_up_no_new_one() {
    World::new(0).live(async |node| {
        let doomed = Vec::from_iter((2..10).map(|topic| partition(topic, 0)));
        // The first has no directory here.
        node.create(&doomed[1..], plain()).await?;
        let listings = Arc::new(AtomicUsize::new(0));
        let counted = Arc::clone(&listings);
        node.disk.inject(move |op| {
            let Op::List(directory) = op else { return None };
            assert_ne!(**directory, *Path::new("segments"));
            counted.fetch_add(1, Relaxed);
            Some(Fault::Stall(10 * SECOND))
        });
        let removal = node.log.remove_topics(doomed.iter().map(|id| id.topic).collect());
        let creation = async {
            until(|| listings.load(Relaxed) > 0).await?;
            timeout(5 * SECOND, node.create(&[A], plain())).await?
        };
        let (removed, created) = tokio::join!(removal, creation);
        removed?;
        ensure!(listings.load(Relaxed) == doomed.len());
        created
    });
}

#[test]
fn a_topic_may_be_deleted_while_its_partition_leaves() {
    let end = World::new(0).live(async |node| {
        node.create(&[A, B], plain()).await?;
        node.produce(A, &[1]).await?;
        node.close().await
    });
    let end = end.kill(0).live(async |node| {
        let syncs = Arc::new(AtomicUsize::new(0));
        let counted = Arc::clone(&syncs);
        node.disk.inject(move |op| {
            let Op::SyncDir(directory) = op else { return None };
            let is_of_a_topic = directory.parent() == Some(Path::new("segments"));
            (is_of_a_topic && counted.fetch_add(1, Relaxed) == 0).then_some(Fault::Stall(SECOND))
        });
        let retirement = async {
            until(|| syncs.load(Relaxed) > 0).await?;
            anyhow::Ok(node.log.remove_partitions([A].into()).await?)
        };
        tokio::try_join!(node.remove(A.topic), retirement)?;
        node.produce(B, &[1]).await
    });
    end.power_cut(0).check().unwrap();
}

/// The bytes that opening reads after a power cut, and after a clean stop.
fn bytes_read_to_open(record_len: usize, records: usize) -> [u64; 2] {
    [false, true].map(|closes| {
        let world = World::new(0).live(async |node| {
            node.create(&[A], LogConfig { segment_bytes: 1 << 20, ..plain() }).await?;
            node.produce(A, &vec![record_len; records]).await?;
            if closes { node.close().await } else { Ok(()) }
        });
        world.power_cut(0).inspect(async |node| Ok(node.disk.traffic().read_bytes)).unwrap()
    })
}

#[test]
fn rule_7_recovery_reads_what_came_after_the_checkpoint_and_not_the_whole_log() {
    // The smallest records hardly count as data, but each takes a block of the journal.
    for (record_len, records) in [(50_000, 200), (5_000, 1000), (1, 1000)] {
        let [crashed, closed] = bytes_read_to_open(record_len, records);
        assert!(crashed < 1200 * KIB && closed < 600 * KIB, "{record_len}: {crashed}, {closed}");
    }
}

#[test]
fn rule_7_recovery_syncs_what_it_read_before_confirming_it() -> Result<()> {
    let killed = World::new(0).live(async |node| {
        node.create(&[A], LogConfig { sync: false, ..plain() }).await?;
        node.offer(A, 100, node.clock.now())?;
        until(|| node.ledger(A).written > node.ledger(A).synced).await
    });
    survives_every_power_cut(&[killed.kill(0).live(async |node| {
        ensure!(node.ledger(A).synced == Offset(1));
        Ok(())
    })])
}
