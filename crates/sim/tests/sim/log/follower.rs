//! What a follower asks of its log: copying a leader, being cut, being repaired, owning up to a loss.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use millrace_disk::Op;
use millrace_log::{Age, Append, AppendError, Compaction, LogConfig, ReadError};
use millrace_sim::{Fault, Random};
use millrace_wire::{
    Batch, BatchBuilder, Codec, LeaderEpoch, Offset, PartitionId, ProducerStamp, Timestamp,
};
use rand::SeedableRng;
use tokio::time::sleep;

use super::crashes::leaves_no_files;
use super::damage::{damage_record, idle, three_each};
use super::node::{Node, PRODUCERS, partition, plain, until};
use super::world::{KIB, World};

const A: PartitionId = partition(0, 0);
const B: PartitionId = partition(0, 1);

/// Three records under one key, from `PRODUCERS[producer]`.
fn batch(producer: usize, first_sequence: i32) -> Batch {
    let mut batch = BatchBuilder::new(Codec::Lz4);
    let id = PRODUCERS[producer];
    batch.producer(ProducerStamp { id, epoch: 0, first_sequence, last_sequence: 0 });
    (0..3).for_each(|number| batch.push(Timestamp(1), Some(b"key"), Some(&[number]), &[]));
    Batch::stored(batch.finish()).unwrap()
}

fn placed(mut batch: Batch, base: i64, epoch: i32) -> Batch {
    batch.assign(Offset(base), LeaderEpoch(epoch));
    batch
}

/// Where `B`, were it to lead, would say that the batch is.
fn offer_to_b(node: &Node, batch: Batch) -> Result<Offset, AppendError> {
    let append = Append { epoch: node.epoch, now: node.clock.now(), notice_when_written: false };
    node.log.append(B, batch, append).map(|appended| appended.base)
}

/// Makes `B` a new replica of `A`. The model is told only enough to allow its progress.
async fn copy_a_to_b(node: &Node) -> Result<()> {
    node.install(B, A).await?;
    let floor = node.ledger(B).floor;
    node.owner.update(|model| model.ledger(B).floor = Offset(i64::MAX));
    for batch in node.read_from(A, floor).await? {
        let (age, _) = node.log.age(A, batch.base_offset()).context("it has no age")?;
        node.log.append_replicated(B, batch, node.clock.now(), age)?;
    }
    until(|| node.ledger(B).synced == node.ledger(A).end()).await
}

#[test]
fn a_leaders_batch_keeps_its_place_whatever_its_sequence_and_a_misplaced_one_is_refused() {
    World::new(0).live(async |node| {
        node.create(&[A], plain()).await?;
        node.replicate(A, batch(0, 40), 0)?;
        node.replicate(A, batch(0, 7), 0)?;
        for (base, epoch) in [(3, 1), (5, 1), (6, 0)] {
            let outcome = node.log.append_replicated(
                A,
                placed(batch(0, 10), base, epoch),
                Timestamp(0),
                Age::default(),
            );
            ensure!(matches!(outcome, Err(AppendError::Misplaced { end: Offset(6) })));
        }
        node.check_partition(A).await
    });
}

#[test]
fn an_epoch_that_follows_a_gap_of_any_size_starts_where_the_gap_does() -> Result<()> {
    const FAR: i64 = 5_000_000_000;
    let scene = World::new(0).live(async |node| {
        node.create(&[A], plain()).await?;
        node.replicate(A, batch(0, 0), 0)?;
        node.owner.update(|model| model.ledger(A).batches.push(placed(batch(0, 3), FAR, 4)));
        node.log.append_replicated(
            A,
            placed(batch(0, 3), FAR, 4),
            node.clock.now(),
            Age::default(),
        )?;
        node.acknowledged(A).await
    });
    scene.power_cut(0).inspect(async |node| {
        ensure!(node.log.end_of_epoch(A, LeaderEpoch(3)) == Some((LeaderEpoch(1), Offset(3))));
        let extent = node.log.extent(A).unwrap();
        ensure!((extent.end, extent.last_epoch) == (Offset(FAR + 3), Some(LeaderEpoch(4))));
        let batches = node.read_from(A, Offset(3)).await?;
        ensure!(batches.iter().map(|it| it.header().record_count).eq([0, 0, 0, 3]));
        Ok(())
    })
}

#[test]
fn a_copy_that_starts_inside_a_batch_has_its_records_and_knows_its_producers() -> Result<()> {
    let scene = World::new(0).live(async |node| {
        node.create(&[A, B], plain()).await?;
        for batch in [batch(0, 0), batch(1, 0), batch(1, 3)] {
            node.append(A, batch, false)?;
        }
        node.acknowledged(A).await?;
        node.delete_before(A, Offset(4)).await?;
        copy_a_to_b(node).await
    });
    scene.power_cut(0).inspect(async |node| {
        let batches = node.read_from(B, Offset(4)).await?;
        let shapes = batches.iter().map(|it| (it.base_offset().0, it.header().record_count));
        ensure!(shapes.eq([(4, 2), (6, 3)]));
        for (retry, base) in [(batch(0, 0), 0), (batch(1, 0), 3), (batch(1, 3), 6)] {
            ensure!(offer_to_b(node, retry)? == Offset(base));
        }
        ensure!(matches!(offer_to_b(node, batch(0, 9)), Err(AppendError::OutOfOrder { .. })));
        Ok(())
    })
}

#[test]
fn a_copy_of_a_compacted_partition_knows_a_producer_whose_records_are_all_gone() {
    let compaction = Some(Compaction {
        min_dirty_ratio: 0.0,
        min_lag_ms: 0,
        max_lag_ms: 1,
        tombstone_retention_ms: 0,
    });
    World::new(0).live(async |node| {
        node.create(&[A], LogConfig { compaction, ..plain() }).await?;
        node.create(&[B], plain()).await?;
        for batch in [batch(0, 0), batch(0, 3), batch(1, 0)] {
            node.append(A, batch, false)?;
        }
        until(|| node.log.extent(A).unwrap().compacted == Offset(9)).await?;
        copy_a_to_b(node).await?;
        ensure!(offer_to_b(node, batch(0, 3))? == Offset(3));
        Ok(())
    });
}

#[test]
fn a_copy_expires_when_its_original_does() {
    World::new(0).live(async |node| {
        node.create(&[A, B], LogConfig { retention_ms: Some(60_000), ..plain() }).await?;
        node.produce(A, &[50]).await?;
        sleep(Duration::from_secs(40)).await;
        copy_a_to_b(node).await?;
        for (wait, start) in [(18, 0), (4, 1)] {
            sleep(Duration::from_secs(wait)).await;
            ensure!([A, B].map(|id| node.log.extent(id).unwrap().start) == [Offset(start); 2]);
        }
        Ok(())
    });
}

/// Otherwise a partition that gets a trickle, and a new disk now and then, would keep it all.
#[test]
fn a_copy_of_an_open_segment_is_sealed_when_its_original_would_be() {
    World::new(0).live(async |node| {
        let config = LogConfig { segment_ms: 60_000, retention_ms: Some(30_000), ..plain() };
        node.create(&[A, B], config).await?;
        for _ in 0..3 {
            node.produce(A, &[50]).await?;
            sleep(Duration::from_secs(21)).await;
        }
        copy_a_to_b(node).await?;
        ensure!(offer_to_b(node, batch(0, 0))? == Offset(3));
        sleep(Duration::from_secs(15)).await;
        ensure!(node.log.extent(B).unwrap().start == Offset(3));
        Ok(())
    });
}

#[test]
fn a_producer_keeps_its_place_when_all_its_batches_in_flight_are_cut() {
    World::new(0).live(async |node| {
        node.create(&[B], plain()).await?;
        (0..6).try_for_each(|number| node.append(B, batch(0, 3 * number), false))?;
        node.truncate(B, Offset(3)).await?;
        ensure!(matches!(offer_to_b(node, batch(0, 6)), Err(AppendError::OutOfOrder { .. })));
        Ok(node.append(B, batch(0, 3), false)?)
    });
}

#[test]
fn many_partitions_are_cut_with_two_catalog_commits_and_little_reading() -> Result<()> {
    let ids: Vec<_> = (0..20).map(|index| partition(0, index)).collect();
    let scene = World::new(0).live(async |node| {
        node.create(&ids, LogConfig { segment_bytes: 1 << 20, ..plain() }).await?;
        for &id in &ids {
            (0..200).try_for_each(|_| node.offer(id, 1000, node.clock.now()))?;
            node.acknowledged(id).await?;
        }
        node.close().await
    });
    let scene = scene.kill(0).live(async |node| {
        let (read_before, step) = (node.disk.traffic().read_bytes, node.disk.step());
        node.truncate_all(ids.iter().map(|&id| (id, Offset(190))).collect()).await?;
        ensure!(node.disk.traffic().read_bytes - read_before < 20 * 12 * KIB);
        let trace = node.disk.trace();
        let commits = trace[step..].iter().filter(|it| it.path.ends_with("catalog.a"));
        ensure!(commits.filter(|it| it.action == "sync").count() == 2);
        Ok(())
    });
    scene.power_cut(0).check()
}

#[test]
fn rule_5_a_truncation_repairs_the_damage_that_recovery_found() -> Result<()> {
    let mut world = World::new(0);
    world.setup.limits.sweep_bytes = (1 << 20, 1 << 20);
    let scene = world.live(async |node| {
        // The damage cuts off two further segments.
        node.create(&[A], LogConfig { segment_bytes: 500, ..plain() }).await?;
        node.produce(A, &[50; 9]).await?;
        idle(node).await
    });
    let world = scene.power_cut(0);
    damage_record(&world, "journal", 2);
    let scenes = world.scenes_of(async |owner| {
        let node = Node::open(&world, owner).await?;
        ensure!(node.recovered.damaged.len() == 1);
        node.owner.update(|model| model.ledger(A).rest_at(Offset(2)));
        node.truncate(A, Offset(2)).await?;
        node.produce(A, &[50, 50]).await
    })?;
    leaves_no_files(scenes.last().unwrap(), &mut Random::seed_from_u64(0))
}

#[test]
fn rule_5_damage_that_a_read_finds_is_reported_and_a_truncation_stops_short_of_it() -> Result<()> {
    let world = three_each(async |node| node.close().await).kill(0);
    damage_record(&world, "/0-", 1);
    let scenes = world.scenes_of(async |owner| {
        let node = Node::open(&world, owner).await?;
        ensure!(matches!(node.read_from(A, Offset(0)).await, Err(ReadError::Damaged(_))));
        until(|| node.ledger(A).damage_reports == [Offset(1)]).await?;
        ensure!(node.log.truncate(vec![(A, Offset(2))]).await? == [Some(Offset(1))]);
        node.owner.update(|model| model.ledger(A).rest_at(Offset(1)));
        node.produce(A, &[50, 50]).await
    })?;
    scenes.last().unwrap().power_cut(0).check()
}

#[test]
fn only_a_buffered_partition_may_have_lost_writes_by_a_crash() -> Result<()> {
    let suspects = async |node: &Node| {
        let is_suspect = |id: &PartitionId| node.log.extent(*id).unwrap().may_have_lost;
        Ok([A, B].into_iter().filter(is_suspect).collect::<Vec<_>>())
    };
    let scene = World::new(0).live(async |node| {
        node.create(&[A, B], plain()).await?;
        Ok(node.log.ensure(vec![(A, LogConfig { sync: false, ..plain() }.into())]).await?)
    });
    ensure!(scene.kill(0).inspect(suspects)? == [A], "a sync may have failed before the kill");
    ensure!(scene.power_cut(0).inspect(suspects)? == [A]);

    let unreported = scene.power_cut(0).live(async |node| node.close().await);
    ensure!(unreported.kill(0).inspect(suspects)? == [A]);
    let reported = unreported.kill(0).live(async |node| {
        node.log.loss_reported(vec![A]).await?;
        node.close().await
    });
    ensure!(reported.kill(0).inspect(suspects)?.is_empty());

    let failed = World::new(0).live(async |node| {
        node.create(&[A, B], LogConfig { sync: false, ..plain() }).await?;
        node.disk.inject(|op| matches!(op, Op::Sync(_)).then_some(Fault::Fail));
        node.offer(A, 50, node.clock.now())?;
        node.log.ended().await;
        Ok(())
    });
    ensure!(failed.kill(0).inspect(suspects)? == [A, B]);
    Ok(())
}

#[test]
fn the_watermark_of_the_last_checkpoint_outlives_a_power_cut_but_not_a_truncation() -> Result<()> {
    let scene = three_each(async |_| {
        sleep(Duration::from_secs(20)).await;
        Ok(())
    });
    scene.power_cut(0).inspect(async |node| {
        let committed = || node.log.extent(A).context("it is gone").map(|it| it.committed);
        ensure!(committed()? == Offset(3));
        node.truncate(A, Offset(1)).await?;
        node.produce(A, &[50]).await?;
        ensure!(committed()? == Offset(1));
        Ok(())
    })
}
