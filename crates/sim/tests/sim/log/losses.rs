//! Losses that leave no bad bytes behind must be noticed too.

use anyhow::{Result, ensure};
use millrace_disk::{BLOCK, Op, path};
use millrace_sim::run;
use millrace_wire::{Offset, PartitionId};

use super::damage::{files, idle, read_until_damage, three_each};
use super::node::{partition, plain};
use super::world::World;

const A: PartitionId = partition(0, 0);

fn harm(world: &World, ops: Vec<Op>) -> Result<()> {
    Ok(run(world.disk.handle().run(ops))?)
}

#[test]
fn rule_5_whichever_block_of_the_last_round_is_destroyed_the_loss_is_known() -> Result<()> {
    for len in [50, 3900, 9000] {
        let scene = three_each(async |node| node.produce(A, &[len]).await);
        let journal = path(files(&scene.kill(0).disk, "journal").last().unwrap());
        let content = scene.kill(0).disk.content(&journal).unwrap();
        let header = content.chunks(BLOCK).rposition(|block| block.starts_with(b"MRJ1")).unwrap();
        let last = content.iter().rposition(|byte| *byte != 0).unwrap() / BLOCK;
        for (block, filling) in (header..=last).flat_map(|block| [(block, 0), (block, 0xA5)]) {
            let world = scene.power_cut(0);
            let position = (block * BLOCK) as u64;
            harm(&world, vec![Op::write(journal.clone(), position, [filling; BLOCK])])?;
            let extent = world.inspect(async |node| Ok(node.log.extent(A).unwrap()))?;
            ensure!(
                extent.end == Offset(4) || extent.may_have_lost,
                "block {block} of {len} bytes"
            );
        }
    }
    Ok(())
}

#[test]
fn a_power_cut_that_tears_no_round_casts_no_doubt() -> Result<()> {
    for scene in [three_each(async |_| Ok(())), three_each(idle)] {
        ensure!(
            !scene
                .power_cut(0)
                .inspect(async |node| Ok(node.log.extent(A).unwrap()))?
                .may_have_lost
        );
    }
    Ok(())
}

#[test]
fn rule_5_any_journal_file_that_is_removed_after_a_crash_is_damage() -> Result<()> {
    let scene = World::new(0).live(async |node| {
        node.create(&[A], plain()).await?;
        node.produce(A, &[50; 10]).await
    });
    let all: Vec<_> = files(&scene.kill(0).disk, "journal").collect();
    ensure!(all.len() > 1);
    for doomed in all.chunks(1).chain([&all[..]]) {
        let world = scene.power_cut(0);
        harm(&world, doomed.iter().map(|file| Op::Remove(path(file))).collect())?;
        ensure!(world.inspect(async |node| read_until_damage(node, A).await)?.is_some());
    }
    Ok(())
}

#[test]
fn a_directory_from_before_the_inventory_opens_whole() -> Result<()> {
    let world = three_each(idle).power_cut(0);
    let inventory = files(&world.disk, "inventory").map(path).chain([path("inventory")]);
    harm(&world, inventory.map(Op::Remove).collect())?;
    let journal = path(files(&world.disk, "journal").next().unwrap());
    // Nor did its rounds have witnesses.
    let witnesses = (0..6).map(|round| (2 * round + 1) * BLOCK as u64);
    harm(&world, witnesses.map(|at| Op::write(journal.clone(), at, [0; BLOCK])).collect())?;
    world.check()
}

#[test]
fn rule_5_a_missing_segment_is_noticed_before_anybody_reads_it() -> Result<()> {
    let world = three_each(async |node| node.close().await).kill(0);
    harm(&world, files(&world.disk, "/0-").map(|file| Op::Remove(path(file))).collect())?;
    let needs_mending =
        |id| world.inspect(async |node| Ok(node.log.extent(id).unwrap().needs_mending));
    ensure!(needs_mending(A)? && !needs_mending(partition(0, 1))?);
    Ok(())
}
