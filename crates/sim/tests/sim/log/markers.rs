//! A transaction keeps its outcome when compaction or damage takes its marker.

use std::time::Duration;

use anyhow::{Result, ensure};
use millrace_log::{Age, Compaction, LogConfig, Mended};
use millrace_wire::Outcome::{Abort, Commit};
use millrace_wire::{Batch, Offset, PartitionId};
use tokio::time::sleep;

use super::damage::{files, idle, read_until_damage};
use super::mending::mend_from;
use super::node::{Node, partition, plain};
use super::transactions::{Writer, committed, stored};
use super::world::World;

const A: PartitionId = partition(0, 0);
const B: PartitionId = partition(0, 1);

/// `B` stands for another replica of `A`.
fn copy(node: &Node, batches: impl IntoIterator<Item = Batch>) -> Result<()> {
    node.owner.update(|model| model.ledger(B).floor = Offset(i64::MAX));
    for batch in batches {
        node.log.append_replicated(B, batch, node.clock.now(), Age::default())?;
    }
    Ok(())
}

fn is_all_stable(node: &Node, id: PartitionId) -> bool {
    let end = node.log.extent(id).unwrap().end;
    node.log.stable(id, end) == Some(end)
}

#[test]
fn a_replica_that_kept_a_tombstone_commits_it_where_its_leader_has_dropped_the_marker() {
    // A producer that is still remembered leaves a bare header, and a forgotten one nothing.
    for producer_expiry_ms in [1000, 1_000_000] {
        let mut world = World::new(0);
        world.setup.producer_expiry_ms = producer_expiry_ms;
        world.live(async |node| {
            let policy = Compaction {
                min_dirty_ratio: 0.0,
                min_lag_ms: 0,
                max_lag_ms: 1,
                tombstone_retention_ms: 2000,
            };
            node.create(&[A], LogConfig { compaction: Some(policy), ..plain() }).await?;
            node.create(&[B], plain()).await?;
            let mut writer = Writer::new(node, 0);
            writer.write("A")?;
            copy(node, node.read_from(A, Offset(0)).await?)?;
            writer.end(Commit)?;
            for id in 1..6 {
                let mut later = Writer::new(node, id);
                later.write("Z")?;
                later.end(Commit)?;
                sleep(Duration::from_secs(3)).await;
            }
            ensure!(stored(node).await?.iter().all(|&offset| offset > 1));

            for _ in ["still copying", "cut"] {
                ensure!(!is_all_stable(node, B));
                copy(node, node.read_from(A, Offset(1)).await?)?;
                ensure!(is_all_stable(node, B));
                ensure!(committed(node, B).await?.first() == Some(&0));
                node.log.truncate(vec![(B, Offset(1))]).await?;
            }
            Ok(())
        });
    }
}

#[test]
fn any_message_or_marker_is_mended_with_its_outcome() -> Result<()> {
    for (place, is_closed) in [(".log", true), ("journal", false)] {
        let scene = World::new(0).live(async |node| {
            node.create(&[A], plain()).await?;
            let steps = [
                (1, None),
                (2, None),
                (1, Some(Commit)),
                (3, None),
                (2, Some(Abort)),
                (3, Some(Commit)),
            ];
            for (id, outcome) in steps {
                let writer = Writer::new(node, id);
                outcome.map_or_else(|| Writer::new(node, id).write("a"), |it| writer.end(it))?;
                // Each gets a round of its own.
                sleep(Duration::from_millis(50)).await;
            }
            node.produce(A, &[50]).await?;
            if is_closed { node.close().await } else { idle(node).await }
        });
        let batches =
            scene.power_cut(0).inspect(async |node| Ok(node.read_from(A, Offset(0)).await?))?;
        for batch in &batches[..6] {
            let (world, body) = (scene.power_cut(0), batch.body());
            let find = |file: std::path::PathBuf| {
                let at =
                    world.disk.content(&file)?.windows(body.len()).position(|it| it == body)?;
                Some((file, at + body.len() - 1))
            };
            let (file, position) = files(&world.disk, place).find_map(find).unwrap();
            world.disk.flip_bit(&file, position as u64, 0);
            world.inspect(async |node| {
                ensure!(read_until_damage(node, A).await?.is_some());
                ensure!(mend_from(node, &scene.power_cut(0)).await? == Mended::Whole);
                node.truncate(A, Offset(7)).await?;
                ensure!(is_all_stable(node, A));
                ensure!(committed(node, A).await? == [0, 3, 6]);
                Ok(())
            })?;
        }
    }
    Ok(())
}
