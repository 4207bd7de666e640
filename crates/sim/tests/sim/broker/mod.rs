//! A whole broker on a simulated disk, used through its operations.

mod clients;
mod groups;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use millrace_broker::{Acks, Broker, Clock, Platform, TopicKey};
use millrace_disk::Op;
use millrace_settings::Settings;
use millrace_sim::{Fault, Random, SimDisk, run, seeds};
use millrace_wire::{Offset, Timestamp};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep, timeout};

use self::clients::{Client, FIRST, Promises, caller};
use crate::timeline::{Scene, Timeline, crash, each, fail_nth};

const SECOND: Duration = Duration::from_secs(1);

/// The log sizes its journal and its checkpoints by the disk, so a small one makes them frequent.
const CLAIMED_DISK_BYTES: u64 = 8 << 20;

async fn start(disk: &SimDisk, seed: u64) -> Result<Arc<Broker>> {
    let (settings, _) = Settings::load([
        ("offsets.topic.num.partitions", "2"),
        ("offsets.topic.segment.bytes", "1048576"),
        // The clients' topics ask for syncs themselves. Committed offsets must get them unasked.
        ("log.durability", "buffered"),
    ])?;
    let birth = Instant::now();
    let platform = Platform {
        disks: vec![(disk.handle(), CLAIMED_DISK_BYTES)],
        clock: Clock::new(move || Timestamp(1 << 40).plus_ms(birth.elapsed().as_millis() as i64)),
        random: StdRng::seed_from_u64(seed),
        commit_runtimes: vec![Handle::current()],
        upkeep_runtime: Handle::current(),
        urgent_runtime: Handle::current(),
        cloud_runtime: Handle::current(),
        download_runtime: Handle::current(),
        open_store: millrace_broker::open_stores(&settings),
        network: Arc::new(millrace_peer::NoNetwork),
    };
    Ok(Broker::start(settings, Vec::new(), platform).await?)
}

/// Starts a broker, checks it against what was `promised`, and does `work`.
fn live(
    disk: &SimDisk,
    promised: &Promises,
    seed: u64,
    work: impl AsyncFnOnce(&Client<'_>) -> Result<()>,
) -> Result<Vec<Scene<Promises>>> {
    let timeline = &Timeline::new(disk, promised.clone());
    let life = async {
        let client = Client { broker: &*start(disk, seed).await?, timeline };
        client.check().await?;
        work(&client).await
    };
    run(async { timeout(3600 * SECOND, life).await.context("it hangs")? })?;
    Ok(timeline.scenes())
}

/// Three clients side by side. With `faults`, they shrug off errors and try something else.
async fn work(client: &Client<'_>, seed: u64, actions: usize, faults: bool) -> Result<()> {
    let one = async |name, number| {
        let random = &mut Random::seed_from_u64(seed ^ number);
        for _ in 0..actions {
            match client.act(name, random).await {
                Err(_) if faults => sleep(SECOND / 4).await,
                outcome => outcome.context(name)?,
            }
        }
        anyhow::Ok(())
    };
    tokio::try_join!(biased; one("a", 1 << 40), one("b", 2 << 40), one("c", 3 << 40)).map(drop)
}

fn first_life(disk: &SimDisk, seed: u64) -> Result<Vec<Scene<Promises>>> {
    live(disk, &Promises::default(), seed, async |client| work(client, seed, 18, false).await)
}

fn power_cut(scene: &Scene<Promises>, random: &mut Random) -> Result<()> {
    let disk = scene.moment.power_cut(random.random());
    live(&disk, &scene.promised, random.random(), async |_| Ok(())).map(drop)
}

#[test]
fn after_a_power_cut_at_any_step_what_was_acknowledged_is_there_and_deleted_topics_are_not()
-> Result<()> {
    seeds(1).try_for_each(|seed| each(&first_life(&SimDisk::new(seed), seed)?, seed, power_cut))
}

#[test]
fn so_it_is_after_a_crash_more_work_and_a_power_cut() -> Result<()> {
    seeds(1).map(|seed| seed + 1000).try_for_each(|seed| {
        each(&first_life(&SimDisk::new(seed), seed)?, seed, |scene, random| {
            if !random.random_ratio(1, 6) {
                return Ok(());
            }
            let (disk, seed) = (crash(&scene.moment, random), random.random());
            let next =
                live(&disk, &scene.promised, seed, async |it| work(it, seed, 3, false).await)?;
            let chosen = [next.choose(random), next.last()].map(|scene| scene.unwrap().clone());
            each(&chosen, 0, power_cut).context("in the next life")
        })
    })
}

#[test]
fn after_a_failed_operation_the_broker_recovers_by_itself_and_keeps_its_promises() -> Result<()> {
    for seed in seeds(1) {
        for nth in (seed as usize % 3..).step_by(3) {
            let (disk, mut has_failed) = (SimDisk::new(seed), false);
            let scenes = live(&disk, &Promises::default(), seed, async |client| {
                let probe = fail_nth(&disk, nth, |op| !matches!(op, Op::FreeSpace));
                work(client, seed, 10, true).await?;
                sleep(60 * SECOND).await;
                has_failed = probe();
                disk.inject(|_| None);
                // A request that failed is in doubt until the quorum has decided another.
                client.create("d").await?;
                client.check().await?;
                work(client, !seed, 2, false).await
            });
            let scenes = scenes.with_context(|| format!("seed {seed}, failure {nth}"))?;
            if !has_failed {
                break;
            }
            let random = &mut Random::seed_from_u64(nth as u64);
            let chosen = [scenes.choose(random), scenes.last()].map(|scene| scene.unwrap().clone());
            each(&chosen, seed, power_cut).with_context(|| format!("failure {nth}"))?;
        }
    }
    Ok(())
}

#[test]
fn rule_2_consumers_see_only_what_is_synced() -> Result<()> {
    let disk = SimDisk::new(0);
    let story = async |client: &Client<'_>| {
        let id = client.create("a").await?;
        client.broker.committed(&client.append(id, 0, 100, Acks::All).await?.0).await?;
        disk.inject(|op| matches!(op, Op::Sync(_)).then_some(Fault::Stall(10 * SECOND)));
        let (for_leader, _) = client.append(id, 1, 100, Acks::Leader).await?;
        timeout(SECOND, client.broker.committed(&for_leader)).await.context("acks=1 waited")??;
        let (for_all, _) = client.append(id, 2, 100, Acks::All).await?;
        ensure!(timeout(SECOND, client.broker.committed(&for_all)).await.is_err());
        ensure!(client.consume(id).await?.len() == 1);
        ensure!(client.broker.offsets(&caller(), TopicKey::Id(id), FIRST)?.latest == Offset(1));
        client.broker.committed(&for_all).await?;
        ensure!(client.consume(id).await?.len() == 3);
        Ok(())
    };
    live(&disk, &Promises::default(), 0, story).map(drop)
}

#[test]
fn rule_6_a_failed_or_stalled_sync_is_not_acknowledged_and_ends_the_leaders_epoch() -> Result<()> {
    for fault in [Fault::Fail, Fault::Stall(100 * SECOND)] {
        let disk = SimDisk::new(0);
        live(&disk, &Promises::default(), 0, async |client| {
            let id = client.create("a").await?;
            let epoch = || client.broker.image().topic("a").unwrap().partitions[0].leader_epoch;
            let (before, mut once) = (epoch(), Some(fault));
            disk.inject(move |op| once.take_if(|_| matches!(op, Op::Sync(_))));
            let (receipt, _) = client.append(id, 0, 100, Acks::All).await?;
            ensure!(client.broker.committed(&receipt).await.is_err() && !client.broker.is_ready());
            sleep(200 * SECOND).await;
            ensure!(client.broker.is_ready() && epoch() > before);
            Ok(client.broker.committed(&client.append(id, 1, 100, Acks::All).await?.0).await?)
        })?;
    }
    Ok(())
}

/// The other tenant also takes the reserve as soon as it is given up.
#[test]
fn rule_8_a_broker_starts_and_deletes_a_topic_with_no_free_byte_and_then_recovers() -> Result<()> {
    for seed in seeds(12) {
        let (disk, random) = (SimDisk::new(seed), &mut Random::seed_from_u64(seed));
        let mut scenes = live(&disk, &Promises::default(), seed, async |client| {
            let ballast = client.create("ballast").await?;
            for nonce in 0..6 {
                let (receipt, _) = client.append(ballast, nonce, 500_000, Acks::All).await?;
                client.broker.committed(&receipt).await?;
            }
            work(client, seed, 4, false).await?;
            for round in 1..4 {
                disk.crowd_to(0);
                work(client, seed + round, 2, true).await?;
            }
            Ok(())
        })?;
        let last = scenes.pop().unwrap();
        let disk = crash(&last.moment, random);
        disk.crowd_to(0);
        let timeline = &Timeline::new(&disk, last.promised);
        let life = async {
            let client = Client { broker: &*start(&disk, !seed).await?, timeline };
            client.delete(client.broker.image().topic("ballast").unwrap().id).await?;
            sleep(60 * SECOND).await;
            client.check().await?;
            work(&client, !seed, 1, false).await
        };
        run(life).with_context(|| format!("seed {seed}"))?;
    }
    Ok(())
}

#[test]
fn a_topic_that_is_being_created_when_its_directory_fails_is_served_afterwards() -> Result<()> {
    let disk = SimDisk::new(0);
    let story = async |client: &Client<'_>| {
        let old = client.create("old").await?;
        disk.inject(|op| match op {
            Op::Sync(file) if file.starts_with("catalog.b") => Some(Fault::Stall(SECOND / 2)),
            Op::Sync(file) if file.starts_with("journal") => Some(Fault::Fail),
            _ => None,
        });
        let failing = async {
            sleep(SECOND / 4).await;
            client.append(old, 0, 100, Acks::All).await
        };
        let (new, _) = tokio::try_join!(biased; client.create("new"), failing)?;
        disk.inject(|_| None);
        sleep(60 * SECOND).await;
        Ok(client.broker.committed(&client.append(new, 1, 100, Acks::All).await?.0).await?)
    };
    live(&disk, &Promises::default(), 0, story).map(drop)
}

#[test]
fn the_files_of_a_deleted_topic_go_whenever_the_power_is_cut() -> Result<()> {
    let scenes = live(&SimDisk::new(0), &Promises::default(), 0, async |client| {
        let id = client.create("a").await?;
        client.broker.committed(&client.append(id, 0, 300_000, Acks::All).await?.0).await?;
        client.delete(id).await?;
        sleep(SECOND).await;
        Ok(())
    })?;
    each(&scenes[scenes.len() - 30..], 0, |scene, random| {
        let disk = crash(&scene.moment, random);
        live(&disk, &scene.promised, 1, async |client| {
            sleep(SECOND).await;
            let has_files = disk.files().keys().any(|file| file.starts_with("segments"));
            ensure!(client.broker.image().topic("a").is_some() || !has_files);
            Ok(())
        })
        .map(drop)
    })
}

#[test]
fn one_seed_gives_one_run_of_a_broker() {
    let trace = |seed| {
        let disk = SimDisk::new(seed);
        first_life(&disk, seed).unwrap();
        disk.trace()
    };
    for seed in seeds(3) {
        assert!(trace(seed) == trace(seed), "seed {seed} ran differently the second time");
    }
}

#[test]
fn the_checker_catches_a_disk_that_ignores_the_journals_syncs() {
    let disk = SimDisk::new(0);
    disk.inject(|op| {
        matches!(op, Op::Sync(file) if file.starts_with("journal")).then_some(Fault::Ignore)
    });
    assert!(each(&first_life(&disk, 0).unwrap(), 0, power_cut).is_err());
}
