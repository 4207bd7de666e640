//! Seeded workloads, ended at every step of the disk.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use millrace_disk::Op;
use millrace_log::{Limits, LogConfig};
use millrace_sim::{Random, seeds};
use rand::RngExt;
use rand::seq::IndexedRandom;

use super::node::{partition, plain};
use super::workload::{varied_world, work};
use super::world::{Scene, World};
use crate::timeline::each;

const ACTIONS: usize = 120;

fn scenes_of_work(world: &World, seed: u64, actions: usize) -> Result<Vec<Scene>> {
    world.scenes(async |node| {
        work(node, seed, actions).await?;
        if seed.is_multiple_of(4) { node.close().await } else { Ok(()) }
    })
}

fn at_every_step(
    world: &World,
    seed: u64,
    end: impl Fn(&Scene, &mut Random) -> Result<()>,
) -> Result<()> {
    each(&scenes_of_work(world, seed, ACTIONS).with_context(|| format!("seed {seed}"))?, seed, end)
}

fn power_cut(scene: &Scene, random: &mut Random) -> Result<()> {
    scene.power_cut(random.random()).check()
}

fn either_crash(scene: &Scene, random: &mut Random) -> World {
    if random.random() { scene.kill(random.random()) } else { scene.power_cut(random.random()) }
}

#[test]
fn a_power_cut_at_any_step_loses_nothing_acknowledged_and_brings_nothing_back() -> Result<()> {
    seeds(2).try_for_each(|seed| at_every_step(&varied_world(seed), seed, power_cut))
}

/// A kill leaves the next life with data that it can see but that is not safe.
#[test]
fn nor_does_a_crash_at_any_step_then_more_work_and_another_crash() -> Result<()> {
    seeds(1).map(|seed| seed + 1000).try_for_each(|seed| {
        at_every_step(&varied_world(seed), seed, |scene, random| {
            let second_life = scenes_of_work(&either_crash(scene, random), random.random(), 12)?;
            power_cut(second_life.last().unwrap(), random)
                .context("at the end of the next life")?;
            let scene = second_life.choose(random).unwrap();
            let step = scene.moment.step;
            either_crash(scene, random).check().with_context(|| format!("then at step {step}"))
        })
    })
}

#[test]
fn nor_does_a_power_cut_at_any_step_of_the_recovery() -> Result<()> {
    seeds(1).map(|seed| seed + 2000).try_for_each(|seed| {
        at_every_step(&varied_world(seed), seed, |scene, random| {
            if !random.random_ratio(1, 40) {
                return Ok(());
            }
            let recovery = either_crash(scene, random).scenes(async |_| Ok(()))?;
            each(&recovery, seed, power_cut).context("in the recovery")
        })
    })
}

/// Bounds that small limits never reach: of a round, of a direct run and of one write.
#[test]
fn nor_does_a_power_cut_among_batches_of_many_megabytes() -> Result<()> {
    seeds(1).try_for_each(|seed| {
        let (mut world, id) = (World::new(seed), partition(0, 0));
        world.setup.limits = Limits::new(world.setup.memory_bytes, 1 << 40);
        let scenes = world.scenes(async |node| {
            node.create(&[id], LogConfig { segment_bytes: 20 << 20, ..plain() }).await?;
            for lens in [&[100][..], &[6 << 20; 3], &[1 << 20, 5 << 20, 100]] {
                lens.iter().try_for_each(|len| node.offer(id, *len, node.clock.now()))?;
                node.acknowledged(id).await?;
            }
            Ok(())
        })?;
        each(&scenes, seed, power_cut)
    })
}

/// After a crash, deleting every record must delete every file.
pub fn leaves_no_files(scene: &Scene, random: &mut Random) -> Result<()> {
    let emptied = either_crash(scene, random).scenes(async |node| {
        for id in node.model().partitions.into_keys() {
            node.produce(id, &[1]).await?;
            node.delete_before(id, node.ledger(id).end()).await?;
        }
        Ok(())
    })?;
    let files = emptied.last().unwrap().power_cut(random.random()).disk.files();
    let left: Vec<_> = files.keys().filter(|file| file.starts_with("segments")).collect();
    ensure!(left.is_empty(), "{left:?} are left");
    Ok(())
}

#[test]
fn no_crash_leaves_a_file_that_outlives_its_records() -> Result<()> {
    let mut seeds = seeds(1).map(|seed| seed + 3000);
    seeds.try_for_each(|seed| at_every_step(&varied_world(seed), seed, leaves_no_files))
}

#[test]
fn one_seed_gives_one_run() {
    let traces = |seed| {
        let world = varied_world(seed);
        let scenes = scenes_of_work(&world, seed, ACTIONS).unwrap();
        let next = scenes[scenes.len() / 2].power_cut(seed);
        scenes_of_work(&next, seed, ACTIONS).unwrap();
        (world.disk.trace(), next.disk.trace())
    };
    for seed in seeds(3) {
        assert!(traces(seed) == traces(seed), "seed {seed} ran differently the second time");
    }
    assert!(traces(1) != traces(2));
}

/// Otherwise the tests above would prove less than they seem to.
#[test]
fn the_workloads_reach_every_path_of_the_log() {
    let trace = (0..2).flat_map(|seed| {
        let world = varied_world(seed);
        scenes_of_work(&world, seed, ACTIONS).unwrap();
        world.disk.trace()
    });
    let trace: Vec<_> = trace.collect();
    let count = |action: &str, name: &str| {
        let is_named = |path: &Path| path.to_str().unwrap().contains(name);
        trace.iter().filter(|it| it.action == action && is_named(&it.path)).count()
    };
    for (action, name) in [
        ("write", ".index"),
        ("remove", ".log"),
        ("truncate", "catalog"),
        ("write", ".aborted"),
        ("remove", ".aborted"),
    ] {
        assert!(count(action, name) > 0, "no {action} of {name}");
    }
    let starts_a_file = trace.iter().filter(|it| it.written.is_some_and(|(at, ..)| at == 0));
    let journal_starts = starts_a_file.filter(|it| it.path.starts_with("journal")).count();
    assert!(journal_starts > count("allocate", "journal"), "no journal file was recycled");
}

fn syncs_file(op: &Op, name: &str) -> bool {
    matches!(op, Op::Sync(file) if file.to_str().unwrap().contains(name))
}

fn syncs_directory(op: &Op, is_it: fn(&Path) -> bool) -> bool {
    matches!(op, Op::SyncDir(directory) if is_it(directory))
}

#[test]
fn the_checker_catches_a_disk_that_ignores_any_class_of_sync() {
    type Class = (&'static str, fn(&Op) -> bool);
    let classes: [Class; 7] = [
        ("the journal", |op| syncs_file(op, "journal")),
        ("segments", |op| syncs_file(op, ".log")),
        ("the catalog", |op| syncs_file(op, "catalog")),
        ("the root", |op| syncs_directory(op, |it| it == "")),
        ("the journal's directory", |op| syncs_directory(op, |it| it == "journal")),
        ("the directory of topics", |op| syncs_directory(op, |it| it == "segments")),
        ("topics' directories", |op| syncs_directory(op, |it| it.iter().count() == 2)),
    ];
    for (class, ignored) in classes {
        let mut world = varied_world(0);
        world.setup.ignored = Some(ignored);
        let scenes = scenes_of_work(&world, 0, ACTIONS).unwrap();
        assert!(each(&scenes, 0, power_cut).is_err(), "syncs of {class} seem to be needless");
    }
}

#[test]
fn the_workloads_crash_in_all_that_a_follower_does() {
    let scenes =
        (0..2).flat_map(|seed| scenes_of_work(&varied_world(seed), seed, ACTIONS).unwrap());
    let ledgers: Vec<_> =
        scenes.flat_map(|it| it.promised.model.partitions.into_values()).collect();
    let batches = || ledgers.iter().flat_map(|ledger| &ledger.batches);
    assert!(batches().any(|batch| batch.header().record_count == 0), "no gap");
    assert!(ledgers.iter().any(|it| it.cutting_to.is_some_and(|end| end < it.end())), "no cut");
    assert!(
        ledgers.iter().any(|it| it.installing.as_ref().is_some_and(|new| new.floor > it.start)),
        "no snapshot"
    );
}
