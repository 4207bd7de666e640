//! Stories of disks that fail, hang or are full.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use millrace_broker::{Acks, Error};
use millrace_disk::{Op, path};
use millrace_sim::SimDisk;

use crate::clients::admin;
use crate::clients::subject::Kind;
use crate::cluster::SECOND;
use crate::faults::{Fault, hang};
use crate::replicas;
use crate::stage::{A, B, C, placement};
use crate::trial::Trial;

/// Peers would mend such damage, and no client would know.
#[test]
fn storage_rule_4_a_power_cut_at_any_step_damages_no_replica() -> Result<()> {
    let mut trial = Trial::staged(Kind::Plain)?;
    let disk = trial.cluster.machine(C).disk.clone();
    trial.add_load(&trial.subject());
    disk.record();
    for fault in [Fault::Kill(C), Fault::Kill(C), Fault::FailingDisk(C)] {
        trial.cluster.run_for(3 * SECOND)?;
        trial.cluster.inflict(&fault);
        trial.cluster.run_for(2 * SECOND)?;
        trial.cluster.lift(&fault);
    }
    for (moment, seed) in disk.moments().iter().zip(0..) {
        replicas::check_sound(moment.power_cut(seed))
            .with_context(|| format!("step {}", moment.step))?;
    }
    trial.judge().map(drop)
}

#[test]
fn storage_rule_6_a_leader_whose_disk_hangs_hands_over_within_seconds() -> Result<()> {
    let (mut trial, hang) = (Trial::staged(Kind::Plain)?, Fault::HungDisk(A, "", 10 * SECOND));
    trial.add_load(&trial.subject());
    trial.cluster.run_for(SECOND)?;
    trial.cluster.inflict(&hang);
    trial.cluster.run_for(6 * SECOND)?;
    ensure!(trial.partition().leader == Some(B), "the hung leader was not replaced");
    trial.cluster.lift(&hang);
    trial.judge().map(drop)
}

#[test]
fn a_followers_hung_directory_holds_up_no_replica_in_its_other_one() -> Result<()> {
    let (mut trial, disk) =
        (Trial::unstarted(&[("memory.max.bytes", "16777216")])?, SimDisk::new(0));
    trial.cluster.machine(B).second_disk = Some(disk.clone());
    trial.place(Kind::Plain, &[&[A, B, C], &[A, B, C]])?;
    let (before, stalled) = (trial.partition(), Arc::clone(&trial.subjects[1]));
    trial.add_load(&trial.subject());
    hang(&disk, "", 25 * SECOND);
    for _ in 0..20 {
        let batch = trial.batch(&stalled, 300);
        trial.offer(Arc::clone(&stalled), A, &batch, Acks::Leader)?;
    }
    trial.cluster.run_for(4 * SECOND)?;
    ensure!(!placement(&trial.cluster, &stalled).isr.contains(&B));
    ensure!(trial.partition() == before, "the sound replica left its ISR");
    Ok(())
}

#[test]
fn storage_rule_8_a_full_disk_refuses_writes_in_time_and_deletes_nothing() -> Result<()> {
    let mut trial = Trial::unstarted(&[])?;
    trial.place(Kind::Plain, &[&[A]])?;
    let first = trial.write(A, 1, Acks::All)?;
    trial.cluster.machine(A).disk.crowd_to(400_000);
    loop {
        let batch = trial.batch(&trial.subject(), 30);
        match trial.offer(trial.subject(), A, &batch, Acks::All)? {
            Some(Ok(())) => {}
            Some(Err(Error::DiskFull)) => break,
            other => bail!("a full disk answered {other:?}"),
        }
        ensure!(trial.read(A, 0)??[0] == first);
    }
    trial.cluster.run_for(2 * SECOND)?;
    ensure!(trial.read(A, 0)??[0] == first);
    trial.cluster.lift(&Fault::FullDisk(A));
    trial.judge().map(drop)
}

#[test]
fn storage_rule_8_a_node_that_crashed_starts_reads_and_deletes_with_no_free_byte() -> Result<()> {
    let mut trial = Trial::unstarted(&[])?;
    trial.place(Kind::Plain, &[&[A]])?;
    trial.place(Kind::Demanding, &[&[A]])?;
    let doomed = trial.subjects.pop().unwrap();
    let batch = trial.batch(&doomed, 1);
    trial.offer(Arc::clone(&doomed), A, &batch, Acks::All)?;
    let message = trial.write(A, 1, Acks::All)?;
    trial.oust(A, &Fault::PowerCut(A))?;
    let disk = trial.cluster.machine(A).disk.clone();
    millrace_sim::run(disk.handle().run(vec![Op::Remove(path("reserve"))]))?;
    disk.crowd_to(0);

    trial.cluster.keep_up(A);
    trial.cluster.run_for(3 * SECOND)?;
    ensure!(trial.read(A, 0)?? == [message]);
    ensure!(trial.write(A, 1, Acks::All).is_err());
    let topic = doomed.id.topic;
    let deletion =
        trial.cluster.spawn(async move |mut client| admin::delete(&mut client, topic).await);
    trial.cluster.join("the topic is deleted", deletion)?;
    trial.cluster.run_until("its removal is confirmed", |cluster| {
        cluster.images().all(|image| image.removed_topics().all(|it| it.nodes.is_empty()))
    })?;
    ensure!(trial.read(A, 0)?? == [message]);
    disk.evict_tenant();
    trial.judge().map(drop)
}
