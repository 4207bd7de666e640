//! The metadata quorum's files and the directories' identities, under crashes.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use millrace_disk::Op;
use millrace_metadata::{ClusterId, NewTopic, Request, Response, TopicDefaults, TopicRef};
use millrace_peer::{NoNetwork, Peers};
use millrace_quorum::{Applicant, Quorum, StartError};
use millrace_sim::{Fault, Random, SimDisk, run, seeds};
use millrace_wire::{LeaderEpoch, NodeId, ProducerId, TopicId};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tokio::time::timeout;

use crate::timeline::{Scene, Timeline, crash, each, fail_nth};

const NAMES: [&str; 3] = ["a", "b", "c"];

#[derive(Clone, Default)]
struct Promises {
    cluster: Option<ClusterId>,
    /// Each name's topic and its epoch, or its absence. A name that is changing is not here.
    topics: BTreeMap<&'static str, Option<(TopicId, LeaderEpoch)>>,
    next_producer: ProducerId,
}

async fn start(disks: &[&SimDisk], seed: u64) -> Result<Quorum> {
    let disks: Vec<_> = disks.iter().map(|disk| disk.handle()).collect();
    let cluster = millrace_settings::Settings::load::<&str, &str>([])?.0.cluster;
    let peers =
        Peers::bind(Arc::new(NoNetwork), &cluster, SeedableRng::seed_from_u64(seed)).await?;
    let applicant = Applicant { id: None, rack: None, endpoints: Vec::new(), cluster };
    let quorum = Quorum::start(&disks, peers, applicant, Random::seed_from_u64(seed)).await?;
    let node = quorum.image().node(NodeId(1)).cloned().context("not registered")?;
    quorum.propose(node.activation(Default::default())).await.map_err(StartError::Registration)?;
    Ok(quorum)
}

fn look_up(quorum: &Quorum, name: &str) -> Option<(TopicId, LeaderEpoch)> {
    quorum.image().topic(name).map(|topic| (topic.id, topic.partitions[0].leader_epoch))
}

fn check(quorum: &Quorum, promises: &mut Promises) -> Result<()> {
    let cluster = quorum.image().cluster_id();
    ensure!(*promises.cluster.get_or_insert(cluster) == cluster, "the cluster was founded anew");
    for name in NAMES {
        let found = look_up(quorum, name);
        match (promises.topics.insert(name, found), found) {
            (None, _) | (Some(None), None) => {}
            (Some(Some(old)), Some(new)) if old.0 == new.0 && old.1 < new.1 => {}
            (promised, _) => bail!("{name} was {promised:?} and is {found:?}"),
        }
    }
    Ok(())
}

/// A refused request is left in doubt.
async fn work(quorum: &Quorum, timeline: &Timeline<Promises>, random: &mut Random) -> Result<()> {
    if let Ok(Response::ProducerIds(ids)) = quorum.propose(Request::AllocateProducerIds).await {
        let lowest = timeline.update(|it| std::mem::replace(&mut it.next_producer, ids.end));
        ensure!(ids.start >= lowest, "producer id {} was given twice", ids.start);
    }
    let name = *NAMES.choose(random).unwrap();
    let defaults = TopicDefaults { partition_count: 400, replication_factor: None };
    let topics = vec![NewTopic::named(name)];
    let request = match look_up(quorum, name) {
        Some(_) => Request::DeleteTopics(vec![TopicRef::Name(name.into())]),
        None => Request::CreateTopics { topics, defaults, validate_only: false },
    };
    timeline.update(|promises| promises.topics.remove(name));
    if quorum.propose(request).await.is_ok() {
        timeline.update(|promises| promises.topics.insert(name, look_up(quorum, name)));
    }
    Ok(())
}

fn live(
    disk: &SimDisk,
    promised: &Promises,
    seed: u64,
    actions: usize,
) -> Result<Vec<Scene<Promises>>> {
    let (timeline, random) =
        (Timeline::new(disk, promised.clone()), &mut Random::seed_from_u64(seed));
    run(async {
        let quorum = start(&[disk], random.random()).await?;
        timeline.update(|promises| check(&quorum, promises))?;
        for _ in 0..actions {
            work(&quorum, &timeline, random).await?;
        }
        anyhow::Ok(())
    })?;
    Ok(timeline.scenes())
}

fn power_cut(scene: &Scene<Promises>, random: &mut Random) -> Result<()> {
    live(&scene.moment.power_cut(random.random()), &scene.promised, random.random(), 1).map(drop)
}

/// The founding and the first requests, and then the steps around the change of files.
fn interesting_scenes(disk: &SimDisk, seed: u64) -> Result<Vec<Scene<Promises>>> {
    let mut scenes = live(disk, &Promises::default(), seed, 140)?;
    let trace = disk.trace();
    let changes_files =
        trace.iter().position(|it| it.written.is_some() && it.path.ends_with("raft.1"));
    let step = changes_files.context("the first file never filled up")?;
    scenes.retain(|scene| scene.moment.step < 50 || scene.moment.step.abs_diff(step) < 12);
    Ok(scenes)
}

#[test]
fn a_crash_at_any_step_and_a_power_cut_in_the_next_life_lose_no_metadata() -> Result<()> {
    seeds(1).try_for_each(|seed| {
        each(&interesting_scenes(&SimDisk::new(seed), seed)?, seed, |scene, random| {
            power_cut(scene, random)?;
            let next = live(&crash(&scene.moment, random), &scene.promised, random.random(), 1)?;
            let chosen: Vec<_> = next.sample(random, 3).cloned().collect();
            each(&chosen, seed, power_cut).context("in the next life")
        })
    })
}

#[test]
fn a_failed_write_or_sync_and_a_later_power_cut_lose_no_metadata() -> Result<()> {
    for seed in seeds(1) {
        let founded = live(&SimDisk::new(seed), &Promises::default(), seed, 3)?.pop().unwrap();
        for nth in 0.. {
            let random = &mut Random::seed_from_u64(seed << 32 | nth as u64);
            let disk = crash(&founded.moment, random);
            let has_failed =
                fail_nth(&disk, nth, |op| matches!(op, Op::Write { .. } | Op::Sync(_)));
            let scenes = live(&disk, &founded.promised, random.random(), 2);
            if !has_failed() {
                break;
            }
            let scenes = match scenes {
                Err(error) if error.is::<StartError>() => {
                    live(&disk.now().kill(seed), &founded.promised, random.random(), 1)?
                }
                scenes => scenes?,
            };
            let chosen: Vec<_> = scenes.sample(random, 4).chain(scenes.last()).cloned().collect();
            each(&chosen, seed, power_cut)?;
        }
    }
    Ok(())
}

#[test]
fn a_flipped_bit_stops_the_start_or_does_no_harm() -> Result<()> {
    let last = live(&SimDisk::new(0), &Promises::default(), 0, 4)?.pop().unwrap();
    let mut refusals = 0;
    for seed in seeds(60) {
        let (disk, random) = (last.moment.kill(seed), &mut Random::seed_from_u64(seed));
        let file = Path::new(["identity", "metadata/raft.0"].choose(random).unwrap());
        let content = disk.content(file).unwrap();
        let position = loop {
            let position = random.random_range(0..content.len().min(100_000));
            if content[position] != 0 {
                break position as u64;
            }
        };
        disk.flip_bit(file, position, random.random_range(0..8));
        match live(&disk, &last.promised, seed, 1) {
            Err(error) if error.is::<StartError>() => refusals += 1,
            life => drop(life.with_context(|| format!("byte {position} of {}", file.display()))?),
        }
    }
    ensure!(refusals > 0);
    Ok(())
}

#[test]
fn the_checker_catches_a_disk_that_ignores_the_quorums_syncs() {
    for ignored in [|op: &Op| matches!(op, Op::Sync(_)), |op: &Op| matches!(op, Op::SyncDir(_))] {
        let disk = SimDisk::new(0);
        disk.inject(move |op| ignored(op).then_some(Fault::Ignore));
        let scenes = live(&disk, &Promises::default(), 0, 5).unwrap();
        assert!(each(&scenes, 0, power_cut).is_err());
    }
}

/// Starts on `disks`, which hang from their `nth` operation on. Says whether that stopped it.
fn start_until(disks: &[&SimDisk], nth: usize) -> Result<bool> {
    let (seen, day) = (Arc::new(AtomicUsize::new(0)), Duration::from_secs(86_400));
    for disk in disks {
        let seen = Arc::clone(&seen);
        disk.inject(move |_| (seen.fetch_add(1, Relaxed) >= nth).then_some(Fault::Stall(day)));
    }
    // Before a proposal's own timeout would end the start with an error.
    let cut_short = Duration::from_secs(20);
    run(async {
        timeout(cut_short, start(disks, 0)).await.map_or(Ok(true), |it| it.map(|_| false))
    })
}

#[test]
fn rule_9_directories_keep_one_identity_whenever_the_first_start_is_cut_short() -> Result<()> {
    for seed in seeds(2) {
        for nth in 0.. {
            let random = &mut Random::seed_from_u64(seed << 32 | nth as u64);
            let [a, b] = [seed; 2].map(SimDisk::new);
            if !start_until(&[&a, &b], nth)? {
                break;
            }
            let [a, b] = [a, b].map(|disk| crash(&disk.now(), random));
            let cluster = |disks: &[&SimDisk], seed| {
                let started = run(start(disks, seed)).with_context(|| format!("operation {nth}"));
                started.map(|quorum| quorum.image().cluster_id())
            };
            let founded = cluster(&[&a, &b], 1)?;
            let [a, b] = [a, b].map(|disk| disk.now().power_cut(random.random()));
            ensure!(cluster(&[&a], 2).is_err(), "operation {nth}: a lost directory went unnoticed");
            ensure!(cluster(&[&b, &a], 3)? == founded, "operation {nth}: founded twice");
        }
    }
    Ok(())
}
