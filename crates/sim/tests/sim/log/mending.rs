//! Rule 5: damage is mended with another replica's batches, and nothing that is sound is given up.

use std::sync::Arc;

use anyhow::{Result, ensure};
use millrace_disk::{BLOCK, Op, path};
use millrace_log::{Loan, Log, Mended};
use millrace_sim::{run, seeds};
use millrace_wire::{Offset, PartitionId};
use rand::RngExt;

use super::damage::{damage_record, files, idle, read_until_damage, three_each};
use super::node::{Node, partition, plain};
use super::world::{Scene, World};
use crate::timeline::each;

const A: PartitionId = partition(0, 0);

fn two_segments() -> Scene {
    World::new(0).live(async |node| {
        node.create(&[A], plain()).await?;
        node.produce(A, &[3000; 20]).await?;
        node.close().await
    })
}

pub async fn mend_from(node: &Node, lender: &World) -> Result<Mended> {
    let (lender, _) = Log::open(lender.disk.now().kill(0).handle(), lender.options()).await?;
    let borrow = move |want| {
        let lender = Arc::clone(&lender);
        async move {
            match lender.lend(&want).await {
                Ok(Loan::Batches(batches)) => batches,
                _ => Vec::new(),
            }
        }
    };
    Ok(node.log.mend(A, borrow).await)
}

/// Mends whatever a reader comes across, and must then keep every promise.
async fn mend_all(node: Node, lender: &World) -> Result<()> {
    while read_until_damage(&node, A).await?.is_some() {
        ensure!(mend_from(&node, lender).await? == Mended::Whole);
    }
    node.checked().await.map(drop)
}

#[test]
fn any_block_is_mended_by_a_replica_that_has_lost_another() -> Result<()> {
    let scene = two_segments();
    let destroyed = |block: u64| {
        let world = scene.kill(0);
        let file =
            path(files(&world.disk, "/0-").find(|it| it.extension().unwrap() == "log").unwrap());
        run(world.disk.handle().run(vec![Op::write(file, block * BLOCK as u64, [0; BLOCK])]))?;
        anyhow::Ok(world)
    };
    for block in 0..9 {
        let (world, lender) = (destroyed(block)?, destroyed((block + 4) % 9)?);
        world.inspect(async |node| mend_all(node.clone(), &lender).await)?;
    }
    Ok(())
}

#[test]
fn so_are_missing_segments() -> Result<()> {
    let scene = two_segments();
    let world = scene.kill(0);
    run(world
        .disk
        .handle()
        .run(files(&world.disk, "/0-").map(|it| Op::Remove(path(it))).collect()))?;
    world.inspect(async |node| {
        mend_all(node.clone(), &scene.kill(0)).await?;
        node.produce(A, &[50]).await?;
        node.check_partition(A).await
    })
}

#[test]
fn a_power_cut_at_any_step_of_mending_loses_nothing_more() -> Result<()> {
    let scene = two_segments();
    let (world, lender) = (scene.kill(0), scene.kill(0));
    damage_record(&world, ".log", 15);
    let scenes =
        world.scenes_of(async |owner| mend_all(Node::open(&world, owner).await?, &lender).await)?;
    each(&scenes, seeds(1).start, |scene, random| {
        scene.power_cut(random.random()).inspect(async |node| {
            ensure!(node.read_from(A, Offset(16)).await?.len() >= 4);
            mend_all(node.clone(), &lender).await
        })
    })
}

#[test]
fn a_replica_with_other_records_at_those_offsets_lends_nothing() -> Result<()> {
    let scene = two_segments();
    let diverged = scene.kill(0).live(async |node| {
        node.truncate(A, Offset(10)).await?;
        node.produce(A, &[3000; 10]).await?;
        node.close().await
    });
    let world = scene.kill(0);
    damage_record(&world, ".log", 15);
    world.inspect(async |node| {
        ensure!(read_until_damage(node, A).await?.is_some());
        ensure!(mend_from(node, &diverged.kill(0)).await? == Mended::Wanting);
        Ok(())
    })
}

#[test]
fn recovery_keeps_what_lies_behind_damage() -> Result<()> {
    let scene = three_each(idle);
    let world = scene.power_cut(0);
    damage_record(&world, "journal", 1);
    world.inspect(async |node| {
        let extent = node.log.extent(A).unwrap();
        ensure!(extent.end == Offset(3) && extent.damage.is_some_and(|it| it.offset == Offset(1)));
        ensure!(mend_from(node, &scene.power_cut(0)).await? == Mended::Whole);
        node.truncate(A, Offset(3)).await?;
        node.produce(A, &[50]).await?;
        node.check_partition(A).await
    })
}
