//! Stories in which a replica moves between the two directories of its node.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use millrace_broker::Acks;
use millrace_disk::Op;
use millrace_metadata::{ConfigChange, Scope};
use millrace_sim::{Fault as DiskFault, SimDisk};
use millrace_wire::NodeId;
use rand::RngExt;

use crate::clients::caller;
use crate::clients::subject::Kind;
use crate::cluster::{Cluster, SECOND};
use crate::faults::Fault;
use crate::stage::{A, B, C};
use crate::trial::Trial;

const DIRECTORIES: [&str; 2] = ["/sim", "/second"];

/// `A` and `B` have two directories, and the partition is in the first.
fn staged(kind: Kind, replicas: &[NodeId]) -> Result<Trial> {
    let mut trial = Trial::unstarted(&[])?;
    for node in [A, B] {
        trial.cluster.machine(node).second_disk = Some(SimDisk::new(1));
    }
    trial.place(kind, &[replicas])?;
    Ok(trial)
}

fn disks(cluster: &Cluster, node: NodeId) -> [SimDisk; 2] {
    let machine = &cluster.machines[&node];
    [machine.disk.clone(), machine.second_disk.clone().unwrap()]
}

fn ask(trial: &mut Trial, node: NodeId, directory: usize) -> Result<()> {
    let (id, path) = (Some(trial.subject().id), Path::new(DIRECTORIES[directory]));
    let answer = trial.call(node, async move |it| it.place_replica(&caller(), id, path))?;
    Ok(answer.context("no answer came")??)
}

/// Waits until nothing is moving, and one directory has the replica and all its files. Says which.
fn settle(trial: &mut Trial, node: NodeId) -> Result<usize> {
    let id = trial.subject().id;
    let home = move |cluster: &Cluster| {
        let reports = cluster.machines[&node].broker()?.describe_directories(&caller()).ok()?;
        let all: Vec<_> = reports.into_iter().map(|it| it.contents).collect::<Option<_>>()?;
        let home = all.iter().position(|it| it.replicas.iter().any(|replica| replica.0 == id))?;
        let mut others = disks(cluster, node)[1 - home].files().into_keys();
        let is_tidy = !others.any(|file| file.to_string_lossy().contains(&id.topic.to_string()));
        (is_tidy && all.iter().all(|it| it.arriving.is_empty())).then_some(home)
    };
    trial.cluster.run_until("it is in one directory", |it| it.is_whole() && home(it).is_some())?;
    home(&trial.cluster).context("it is nowhere")
}

#[test]
fn a_leader_and_a_follower_move_under_transactions_and_compaction() -> Result<()> {
    let mut trial = staged(Kind::Compacted, &[A, B, C])?;
    trial.add_transactions(4);
    trial.add_load(&trial.subject());
    for (node, directory) in [(A, 1), (B, 1), (A, 0), (B, 0)] {
        trial.cluster.run_for(3 * SECOND)?;
        ask(&mut trial, node, directory)?;
        ensure!(settle(&mut trial, node)? == directory);
    }
    trial.judge().map(drop)
}

#[test]
fn the_rate_holds_for_messages_that_only_the_journal_has() -> Result<()> {
    let mut trial = staged(Kind::Plain, &[A])?;
    let limit = |trial: &mut Trial, rate: &str| -> Result<()> {
        let rate = [("replica.alter.log.dirs.io.max.bytes.per.second".to_owned(), rate.to_owned())];
        let change = vec![(Scope::Cluster, ConfigChange::Replace(rate.into()))];
        let answer = trial
            .call(A, async move |it| it.configure(&caller(), change, false).await[0].is_ok())?;
        ensure!(answer == Some(true));
        Ok(())
    };
    limit(&mut trial, "0")?;
    trial.write(A, 1, Acks::All)?;
    ask(&mut trial, A, 1)?;
    trial.cluster.run_for(3 * SECOND)?;
    let broker = trial.cluster.machines[&A].broker().context("it is down")?;
    let target = broker.describe_directories(&caller())?.remove(1).contents;
    ensure!(target.is_some_and(|it| it.replicas.is_empty() && it.arriving.len() == 1));
    drop(broker);
    limit(&mut trial, "1000000")?;
    ensure!(settle(&mut trial, A)? == 1);
    Ok(())
}

/// Moves a sole replica to and fro, and has `fault` strike at each change to either disk in turn.
/// `mend` follows once it has.
fn at_every_step(fault: DiskFault, mend: impl Fn(&mut Trial) -> Result<()>) -> Result<()> {
    let mut trial = staged(Kind::Plain, &[A])?;
    let (mut written, mut home) = (Vec::new(), 0);
    for step in 0.. {
        written.push(trial.write(A, 1, Acks::All)?);
        let count = Arc::new(AtomicUsize::new(0));
        for disk in disks(&trial.cluster, A) {
            let count = Arc::clone(&count);
            disk.inject(move |op| {
                let is_step = matches!(op, Op::Sync(_) | Op::SyncDir(_));
                (is_step && count.fetch_add(1, Relaxed) == step).then_some(fault)
            });
        }
        ask(&mut trial, A, 1 - home)?;
        trial.cluster.run_for(SECOND / 2)?;
        disks(&trial.cluster, A).iter().for_each(|disk| disk.inject(|_| None));
        if count.load(Relaxed) <= step {
            ensure!(step > 10 && settle(&mut trial, A)? == 1 - home);
            break;
        }
        mend(&mut trial)?;
        settle(&mut trial, A)?;
        trial.cluster.run_for(SECOND / 2)?;
        home = settle(&mut trial, A)?;
        let mut read = Vec::new();
        while read.len() < written.len() {
            let more = trial.read(A, read.len() as i64)??;
            ensure!(!more.is_empty(), "messages are lost at step {step}");
            read.extend(more);
        }
        ensure!(read == written, "at step {step}");
    }
    Ok(())
}

#[test]
fn a_power_cut_at_any_sync_of_a_move_loses_nothing_and_leaves_one_copy() -> Result<()> {
    at_every_step(DiskFault::Stall(Duration::from_secs(20)), |trial| {
        trial.cluster.inflict(&Fault::PowerCut(A));
        let seed = trial.cluster.random.random();
        let second = &mut trial.cluster.machine(A).second_disk;
        *second = second.as_ref().map(|disk| disk.now().power_cut(seed));
        trial.cluster.lift(&Fault::PowerCut(A));
        Ok(())
    })
}

#[test]
fn and_so_does_a_failure_of_any() -> Result<()> {
    at_every_step(DiskFault::Fail, |trial| trial.cluster.run_for(3 * SECOND))
}
