//! Rule 5: a torn last round is cut and reported. Damage is repaired or reported, and never cut.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use millrace_disk::{BLOCK, Op, path};
use millrace_log::{AppendError, Damage, LogError, Read, ReadError};
use millrace_sim::{Random, SimDisk, run, seeds};
use millrace_wire::{Batch, BatchHeader, Offset, PartitionId};
use rand::seq::IteratorRandom;
use rand::{RngExt, SeedableRng};
use tokio::time::sleep;

use super::node::{Node, partition, plain};
use super::world::{Scene, World};

const A: PartitionId = partition(0, 0);
const B: PartitionId = partition(0, 1);

/// Long enough for the empty round that follows on idleness, and too short for a checkpoint.
const LULL: Duration = Duration::from_secs(1);

/// A small round, with the block of its witness.
const ROUND_BYTES: usize = 2 * BLOCK;

pub fn files<'a>(disk: &SimDisk, name: &'a str) -> impl Iterator<Item = PathBuf> + use<'a> {
    disk.files().into_keys().filter(move |file| file.to_str().unwrap().contains(name))
}

/// Flips a bit of the record at `offset` of `A`, in the file of that `name` that holds it.
pub fn damage_record(world: &World, name: &str, offset: i64) -> PathBuf {
    let label = format!(" 0 {offset}>");
    let mut places = files(&world.disk, name).filter_map(|file| {
        let content = world.disk.content(&file)?;
        Some((file, content.windows(label.len()).position(|it| it == label.as_bytes())?))
    });
    let (file, position) = places.next().unwrap();
    world.disk.flip_bit(&file, position as u64, 0);
    file
}

/// Three small records in each of two partitions, the last of them in `A`.
pub fn three_each(then: impl AsyncFnOnce(&Node) -> Result<()>) -> Scene {
    World::new(0).live(async |node| {
        node.create(&[A, B], plain()).await?;
        node.produce(B, &[50; 3]).await?;
        node.produce(A, &[50; 3]).await?;
        then(node).await
    })
}

pub async fn idle(_: &Node) -> Result<()> {
    sleep(LULL).await;
    Ok(())
}

/// Reads a partition as far as it can be read. All of that must be right, and if it is not
/// everything, the damage must be reported where it stops.
pub async fn read_until_damage(node: &Node, id: PartitionId) -> Result<Option<Damage>> {
    let (ledger, mut batches) = (node.ledger(id), Vec::<Batch>::new());
    loop {
        let from = batches.last().map_or(Offset(0), Batch::end_offset);
        let read = Read { from, up_to: Offset(i64::MAX), max_bytes: 2000, at_least_one: true };
        match node.log.read(id, read).await {
            Ok(more) if more.batches.is_empty() => {
                return ledger.check_read(Offset(0), &batches).map(|()| None);
            }
            Ok(more) => batches.extend(more.batches),
            Err(ReadError::Damaged(damage)) => {
                ensure!(damage.offset == from, "reading stopped at {from}, but {damage}");
                let mut before = (*ledger).clone();
                before.rest_at(from);
                return before.check_read(Offset(0), &batches).map(|()| Some(damage));
            }
            Err(error) => bail!(error),
        }
    }
}

#[test]
fn rule_5_a_torn_last_round_is_cut_and_reported() -> Result<()> {
    let world = three_each(async |_| Ok(())).power_cut(0);
    damage_record(&world, "journal", 2);
    world.inspect(async |node| {
        ensure!(node.recovered.torn && node.recovered.damaged.is_empty());
        ensure!(node.log.extent(A).unwrap().end == Offset(2));
        ensure!(node.log.extent(A).unwrap().may_have_lost);
        ensure!(!node.log.extent(B).unwrap().may_have_lost);
        ensure!(read_until_damage(node, B).await?.is_none());
        Ok(())
    })
}

#[test]
fn rule_5_after_a_lull_the_same_bad_round_is_damage_and_only_its_partition_stops() -> Result<()> {
    let world = three_each(idle).power_cut(0);
    damage_record(&world, "journal", 2);
    let stays_damaged = async |node: &Node| {
        let damage = read_until_damage(node, A).await?.context("it was cut silently")?;
        ensure!(damage.offset == Offset(2) && damage.file.starts_with("/sim/"));
        ensure!(!node.recovered.torn && node.recovered.damaged == [(A, damage)]);
        ensure!(matches!(node.offer(A, 1, node.clock.now()), Err(AppendError::Damaged(_))));
        node.produce(B, &[50]).await
    };
    let scenes =
        world.scenes_of(async |owner| stays_damaged(&Node::open(&world, owner).await?).await)?;
    scenes.last().unwrap().power_cut(0).inspect(stays_damaged)
}

/// A batch that went straight to its segment is lost with its round. Then another of the same size
/// takes its offset, and the journal's copy of that one is damaged.
#[test]
fn a_lost_batch_never_passes_for_its_damaged_successor() -> Result<()> {
    let mut world = World::new(0);
    world.setup.limits.sweep_bytes = (1 << 20, 1 << 20);
    let scenes = world.scenes(async |node| {
        node.create(&[A], plain()).await?;
        node.produce(A, &[50]).await?;
        [50, 20_000].iter().try_for_each(|len| node.offer(A, *len, node.clock.now()))?;
        node.acknowledged(A).await
    })?;
    let before_its_round = scenes.iter().rev().map(|scene| scene.kill(0)).find(|world| {
        let end = async |node: &Node| Ok(node.log.extent(A).unwrap().end);
        World { disk: world.disk.now().kill(0), ..world.clone() }.inspect(end).unwrap() == Offset(1)
    });
    let second_life = before_its_round.unwrap().live(async |node| {
        node.produce(A, &[50]).await?;
        idle(node).await
    });
    let world = second_life.power_cut(0);
    damage_record(&world, "journal", 1);
    ensure!(world.inspect(async |node| read_until_damage(node, A).await)?.is_some());
    Ok(())
}

/// Each round lists the entries of the one before, so one lost round can be traced to its owners.
#[test]
fn rounds_that_are_wiped_out_stop_their_partitions_or_if_those_are_unknown_all() -> Result<()> {
    let scene = three_each(idle);
    for (rounds, expected) in [(1, &[B][..]), (2, &[A, B])] {
        let world = scene.power_cut(0);
        let journal = path(files(&world.disk, "journal").next().unwrap());
        run(world.disk.handle().run(vec![Op::write(journal, 0, vec![0; rounds * ROUND_BYTES])]))?;
        world.inspect(async |node| {
            for id in [A, B] {
                let damage = read_until_damage(node, id).await?;
                ensure!(damage.is_some() == expected.contains(&id), "{rounds}: {id}: {damage:?}");
            }
            Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn rule_5_a_damaged_segment_reports_its_file_position_and_offset() -> Result<()> {
    let world = three_each(async |node| node.close().await).power_cut(0);
    let file = damage_record(&world, ".log", 1);
    let content = world.disk.content(&file);
    world.inspect(async |node| {
        let position = node.ledger(A).batches[0].size() as u64;
        let named = Path::new("/sim").join(&file).display().to_string();
        let expected = Damage { file: named, position, offset: Offset(1) };
        ensure!(read_until_damage(node, A).await? == Some(expected));
        ensure!(node.read_from(A, Offset(2)).await?.len() == 1, "what follows is still good");
        node.produce(B, &[50]).await?;
        node.close().await
    })?;
    ensure!(world.disk.content(&file) == content);
    Ok(())
}

/// A batch's own checksum leaves out its offset, its length and its leader epoch. The catalog knows
/// the epoch, so that is repaired.
#[test]
fn no_bit_of_a_stored_header_flips_unnoticed() -> Result<()> {
    let closed = three_each(async |node| node.close().await);
    for bit in 0..8 * BatchHeader::BYTES {
        let world = closed.power_cut(0);
        let file = files(&world.disk, "/0-").next().unwrap();
        let position = world.model.partitions[&A].batches[0].size() + bit / 8;
        world.disk.flip_bit(&file, position as u64, bit as u8 % 8);
        let damage = world.inspect(async |node| read_until_damage(node, A).await);
        let is_epoch = (12..16).contains(&(bit / 8));
        ensure!(damage.with_context(|| format!("bit {bit}"))?.is_none() == is_epoch, "bit {bit}");
    }
    Ok(())
}

/// Sealed segments with index files; then, after a checkpoint, bytes that were written directly,
/// bytes that were swept, and bytes that only the journal holds.
fn everything_in_use() -> Scene {
    World::new(0).live(async |node| {
        node.create(&[A, B], plain()).await?;
        for id in [A, B] {
            node.produce(id, &[3000; 16]).await?;
        }
        sleep(Duration::from_secs(11)).await;
        for lens in [&[200, 14_000][..], &[3000, 3000], &[100, 100]] {
            node.produce(A, lens).await?;
            node.produce(B, lens).await?;
        }
        idle(node).await
    })
}

/// Flips one bit at a time in the files of that `name`. Returns the share of flips that were
/// reported. The others did no harm.
fn reported_flips(name: &str) -> Result<f64> {
    let (scene, mut reported) = (everything_in_use(), 0);
    for seed in seeds(100) {
        let (world, random) = (scene.power_cut(seed), &mut Random::seed_from_u64(seed));
        let file = files(&world.disk, name).choose(random).unwrap();
        let content = world.disk.content(&file).unwrap();
        let written = content.iter().rposition(|byte| *byte != 0).unwrap_or(0);
        let mut position = random.random_range(0..=written);
        if random.random() {
            // Frames and rounds start blocks, with their headers.
            position = position / BLOCK * BLOCK + position % 128;
        }
        world.disk.flip_bit(&file, position as u64, random.random_range(0..8));
        let damaged = world.inspect(async |node| {
            let mut damaged = 0;
            for id in [A, B] {
                match read_until_damage(node, id).await? {
                    Some(_) => damaged += 1,
                    None => node.produce(id, &[10]).await?,
                }
            }
            ensure!(damaged < 2, "one bit stopped both partitions");
            Ok(damaged)
        });
        reported += damaged.with_context(|| format!("byte {position} of {}", file.display()))?;
    }
    Ok(f64::from(reported) / seeds(100).count() as f64)
}

#[test]
fn rule_5_a_flipped_bit_in_the_journal_or_a_segment_is_repaired_or_reported() {
    for name in ["journal", ".log"] {
        let share = reported_flips(name).unwrap();
        assert!(0.0 < share && share < 1.0, "{name}: {share}");
    }
}

#[test]
fn rule_5_a_flipped_bit_in_an_index_or_the_catalog_is_always_repaired() {
    for name in [".index", "catalog"] {
        assert_eq!(reported_flips(name).unwrap(), 0.0, "{name}");
    }
}

#[test]
fn a_missing_segment_is_damage_but_a_missing_index_or_catalog_copy_is_not() -> Result<()> {
    let scene = everything_in_use();
    for (name, is_damage) in [(".log", true), (".index", false), ("log.a", false), ("log.b", false)]
    {
        let world = scene.power_cut(0);
        let file = files(&world.disk, name).next().unwrap();
        run(world.disk.handle().run(vec![Op::Remove(path(file))]))?;
        let damage = world.inspect(async |node| read_until_damage(node, A).await)?;
        ensure!(damage.is_some() == is_damage, "{name}: {damage:?}");
    }
    Ok(())
}

#[test]
fn without_any_catalog_the_log_refuses_to_open_and_touches_nothing() {
    let scene = everything_in_use();
    for harm in [Op::Remove, |file| Op::write(file, 8, [0xFF; 4])] {
        let world = scene.power_cut(0);
        let harms = files(&world.disk, "catalog").map(|file| harm(path(file)));
        run(world.disk.handle().run(harms.collect())).unwrap();
        let steps = world.disk.step();
        let error = world.check().unwrap_err();
        assert!(matches!(error.downcast_ref(), Some(LogError::CatalogLost(_))), "{error}");
        assert_eq!(world.disk.step(), steps);
    }
}

/// Removes the files whose paths hold `name`, and the directory that they were in.
fn remove_directory(world: &World, name: &str) -> Result<()> {
    let mut doomed: Vec<_> = files(&world.disk, name).collect();
    doomed.push(doomed[0].parent().unwrap().to_owned());
    let removals = doomed.into_iter().map(|file| Op::Remove(path(file)));
    Ok(run(world.disk.handle().run(removals.collect()))?)
}

#[test]
fn a_journal_that_is_removed_after_a_crash_is_damage_but_not_after_a_clean_stop() -> Result<()> {
    let crashed = three_each(idle).kill(0);
    remove_directory(&crashed, "journal")?;
    crashed.inspect(async |node| {
        ensure!(read_until_damage(node, A).await?.is_some());
        ensure!(matches!(node.offer(A, 1, node.clock.now()), Err(AppendError::Damaged(_))));
        Ok(())
    })?;
    let stopped = three_each(async |node| node.close().await).kill(0);
    remove_directory(&stopped, "journal")?;
    stopped.check()
}

#[test]
fn a_topic_whose_directory_is_removed_reports_damage_and_keeps_new_records() -> Result<()> {
    let world = three_each(async |node| node.close().await).kill(0);
    remove_directory(&world, "segments")?;
    let scenes =
        world.scenes_of(async |owner| Node::open(&world, owner).await?.produce(A, &[50]).await)?;
    scenes.last().unwrap().power_cut(0).inspect(async |node| {
        ensure!(read_until_damage(node, A).await?.is_some());
        ensure!(node.read_from(A, Offset(3)).await?.len() == 1);
        node.close().await
    })
}
