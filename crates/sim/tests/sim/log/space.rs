//! Rule 8: full disks and retention.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use millrace_disk::{Op, path};
use millrace_log::{AppendError, Compaction, FullPolicy, LogConfig};
use millrace_sim::{SimDisk, run};
use millrace_wire::{Offset, PartitionId, Timestamp};
use rand::RngExt;
use tokio::time::sleep;

use super::node::{Node, partition, plain, until};
use super::world::{KIB, Setup, World};
use crate::timeline::each;

const A: PartitionId = partition(0, 0);
const B: PartitionId = partition(1, 0);
const INTERNAL: PartitionId = partition(2, 0);
const CAPACITY: u64 = 6000 * KIB;
const SECOND: Duration = Duration::from_secs(1);

fn small_world() -> World {
    let mut world = World::new(0);
    // The catalog alone may grow by half a megabyte.
    world.setup.limits.reserve_bytes = 512 * KIB;
    world.disk.set_capacity(CAPACITY);
    world
}

async fn create_all(node: &Node) -> Result<()> {
    node.create(&[A, B], plain()).await?;
    node.create(&[INTERNAL], LogConfig { internal: true, ..plain() }).await
}

/// Appends until it is refused, which must not use up an offset.
async fn fill(node: &Node, id: PartitionId, len: usize) -> Result<()> {
    loop {
        match node.offer(id, len, node.clock.now()) {
            Ok(()) => node.acknowledged(id).await?,
            Err(AppendError::Full) => break,
            Err(error) => bail!(error),
        }
    }
    ensure!(node.log.extent(id).unwrap().end == node.ledger(id).end());
    Ok(())
}

/// Retries as a client would.
async fn produce_patiently(node: &Node, id: PartitionId, len: usize) -> Result<()> {
    until(|| node.offer(id, len, node.clock.now()).is_ok()).await?;
    node.acknowledged(id).await
}

fn start(node: &Node, id: PartitionId) -> i64 {
    node.log.extent(id).unwrap().start.0
}

#[test]
fn rule_8_a_full_disk_refuses_writes_serves_reads_commits_and_deletes_and_recovers() {
    let mut by_setting = World { disk: SimDisk::new(0), ..small_world() };
    by_setting.setup.capacity_bytes = Some(CAPACITY);
    for (world, len) in [(small_world(), 20_000), (small_world(), 3000), (by_setting, 9000)] {
        let end = world.live(async |node| {
            create_all(node).await?;
            fill(node, A, len).await?;
            ensure!(node.log.extent(A).unwrap().bytes > CAPACITY / 2);
            sleep(100 * SECOND).await;
            ensure!(node.disk.used_bytes() <= CAPACITY && start(node, A) == 0);
            node.check_partition(A).await?;
            // Far more rounds than there is room for, unless the journal is recycled.
            node.produce(INTERNAL, &[10; 400]).await?;
            node.delete_before(A, Offset(node.ledger(A).end().0 / 2)).await?;
            produce_patiently(node, B, len).await
        });
        end.power_cut(0).check().unwrap();
    }
}

#[test]
fn rule_8_a_node_starts_and_deletes_on_a_disk_that_somebody_else_filled() -> Result<()> {
    let scenes = small_world().scenes(async |node| {
        create_all(node).await?;
        node.produce(A, &[20_000; 40]).await?;
        node.produce(B, &[3000; 20]).await
    })?;
    each(&scenes[scenes.len() - 40..], 0, |scene, random| {
        let world = if random.random() { scene.kill(0) } else { scene.power_cut(random.random()) };
        world.disk.crowd_to(0);
        let life = world.scenes(async |node| {
            ensure!(matches!(node.offer(B, 1, node.clock.now()), Err(AppendError::Full)));
            node.remove(A.topic).await?;
            produce_patiently(node, B, 100).await
        });
        life.map(drop)
    })
}

#[test]
fn a_disk_that_somebody_else_fills_under_load_loses_nothing_and_recovers_when_they_leave() {
    for free_bytes in [0, 20 * KIB, 100 * KIB, 400 * KIB] {
        let end = small_world().live(async |node| {
            create_all(node).await?;
            node.produce(A, &[3000; 10]).await?;
            node.disk.crowd_to(free_bytes);
            // Whether it refuses in time or a write fails, the owner can open it again.
            let _ = fill(node, A, 3000).await;
            let _ = node.close().await;
            Ok(())
        });
        end.power_cut(0).check().unwrap();
        end.kill(0).live(async |node| {
            fill(node, A, 3000).await?;
            node.disk.evict_tenant();
            produce_patiently(node, A, 3000).await
        });
    }
}

#[test]
fn rule_8_delete_oldest_takes_the_earliest_stored_across_topics_and_spares_the_protected() {
    const COMPACTED: PartitionId = partition(3, 0);
    let mut world = small_world();
    world.setup.full_policy = FullPolicy::DeleteOldest { high_watermark_percent: 60 };
    let life = world.inspect(async |node| {
        create_all(node).await?;
        let policy = Compaction {
            min_dirty_ratio: 0.5,
            min_lag_ms: 0,
            max_lag_ms: i64::MAX,
            tombstone_retention_ms: 0,
        };
        node.create(&[COMPACTED], LogConfig { compaction: Some(policy), ..plain() }).await?;
        for id in [INTERNAL, COMPACTED, A] {
            node.produce(id, &[20_000; 10]).await?;
        }
        for _ in 0..400 {
            produce_patiently(node, B, 20_000).await?;
            ensure!(start(node, B) == 0 || start(node, A) == 10, "newer records went first");
        }
        sleep(100 * SECOND).await;
        ensure!(node.log.used_bytes() <= CAPACITY * 60 / 100);
        ensure!([INTERNAL, COMPACTED, A].map(|id| start(node, id)) == [0, 0, 10]);
        let kept = node.read_from(B, Offset(start(node, B))).await?;
        ensure!(node.log.used_bytes() > CAPACITY * 2 / 5, "only {} records are left", kept.len());
        node.ledger(B).check_read(Offset(start(node, B)), &kept)
    });
    life.unwrap();
}

#[test]
fn rule_8_retention_counts_from_when_a_record_was_stored_whatever_its_timestamp() {
    let a_day_and_a_half = Some(36 * 3_600_000);
    let stored = World::new(0).live(async |node| {
        node.create(&[A, B], LogConfig { retention_ms: a_day_and_a_half, ..plain() }).await?;
        node.offer(A, 100, Timestamp(0))?;
        node.offer(B, 100, Timestamp(i64::MAX))?;
        node.acknowledged(B).await
    });
    let starts_are = async |node: &Node, expected| {
        sleep(10 * SECOND).await;
        ensure!([A, B].map(|id| start(node, id)) == [expected; 2]);
        Ok(())
    };
    let a_day_later = stored.power_cut(0).live(async |node| starts_are(node, 0).await);
    a_day_later.power_cut(0).live(async |node| starts_are(node, 1).await);
}

#[test]
fn retention_does_not_wait_a_whole_interval_after_a_start() {
    let mut world = World::new(0);
    world.setup.retention_interval = 3600 * SECOND;
    world.live(async |node| {
        node.create(&[A], LogConfig { retention_ms: Some(1000), ..plain() }).await?;
        node.produce(A, &[100]).await?;
        sleep(31 * SECOND).await;
        ensure!(start(node, A) > 0);
        Ok(())
    });
}

#[test]
fn retention_by_size_keeps_at_least_that_much_and_at_most_a_segment_more() {
    let world = World::new(0);
    world.live(async |node| {
        node.create(&[A], LogConfig { retention_bytes: Some(100_000), ..plain() }).await?;
        node.produce(A, &[5000; 100]).await?;
        sleep(11 * SECOND).await;
        node.check_partition(A).await
    });
    let segments =
        world.disk.files().into_iter().filter(|(file, _)| file.extension() == Some("log".as_ref()));
    let bytes: u64 = segments.map(|(_, len)| len).sum();
    assert!((100_000..140_000).contains(&bytes), "{bytes}");
}

#[test]
fn rule_8_reads_and_deletes_go_on_when_somebody_else_takes_the_reserve_too() -> Result<()> {
    let scenes = small_world().scenes(async |node| {
        create_all(node).await?;
        node.produce(A, &[20_000; 20]).await?;
        node.produce(B, &[3000]).await?;
        // Writes under way end, but no checkpoint comes for idleness yet.
        sleep(SECOND / 2).await;
        for _ in 0..2 {
            node.disk.crowd_to(0);
            sleep(2 * SECOND).await;
        }
        node.check_partition(B).await?;
        node.delete_before(A, Offset(10)).await
    })?;
    each(&scenes[scenes.len() - 30..], 0, |scene, random| {
        let world = scene.power_cut(random.random());
        world.disk.crowd_to(0);
        let life = world.scenes(async |node| {
            node.disk.crowd_to(0);
            node.remove(A.topic).await
        });
        life.map(drop)
    })
}

#[test]
fn rule_8_a_crashed_log_serves_reads_with_no_free_byte_and_ends_when_there_is_room() -> Result<()> {
    let scenes = small_world().scenes(async |node| {
        create_all(node).await?;
        node.produce(A, &[3000; 6]).await?;
        node.produce(B, &[50, 3000]).await
    })?;
    let mut read_only = 0;
    for (scene, seed) in scenes[scenes.len() - 20..].iter().zip(0..) {
        let world = scene.power_cut(seed);
        run(world.disk.handle().run(vec![Op::Remove(path("reserve"))]))?;
        world.disk.crowd_to(0);
        let end = world.live(async |node| {
            ensure!(matches!(node.offer(INTERNAL, 1, node.clock.now()), Err(AppendError::Full)));
            sleep(3 * SECOND).await;
            node.check_partition(A).await?;
            node.disk.evict_tenant();
            sleep(3 * SECOND).await;
            read_only += usize::from(node.log.has_ended());
            Ok(())
        });
        end.power_cut(seed).live(async |node| produce_patiently(node, B, 100).await);
    }
    ensure!(read_only > 0, "no recovery needed space");
    Ok(())
}

#[test]
fn a_journal_from_a_run_with_more_space_shrinks_to_what_is_counted() -> Result<()> {
    let mut roomy = World::new(0);
    roomy.setup.limits.journal_file_bytes = 2048 * KIB;
    let end = roomy.live(async |node| {
        node.create(&[A], plain()).await?;
        node.produce(A, &[3000; 10]).await
    });
    let world = World { setup: Setup::default(), ..end.kill(0) };
    let scenes = world.scenes(async |node| {
        let files = node.disk.files().into_iter().filter(|(file, _)| file.starts_with("journal"));
        ensure!(files.map(|(_, len)| len).sum::<u64>() <= node.log.used_bytes());
        Ok(())
    })?;
    each(&scenes, 0, |scene, random| scene.power_cut(random.random()).check())
}
