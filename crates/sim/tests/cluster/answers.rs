//! Stories of what a producer is told, and of who must then have its messages.

use anyhow::{Result, ensure};
use millrace_broker::{Acks, Error};
use millrace_disk::Op;
use millrace_replica::Refusal;
use millrace_sim::Fault as DiskFault;

use crate::clients::subject::Kind;
use crate::cluster::SECOND;
use crate::faults::Fault;
use crate::stage::{A, B, C, VOTER, apart};
use crate::trial::Trial;

#[test]
fn rule_2_a_deposed_leaders_record_does_not_pass_for_its_successors() -> Result<()> {
    let (mut trial, cut) = (Trial::staged(Kind::Plain)?, apart(A, &[VOTER]));
    let batches = trial.sequence(1)?;
    trial.cluster.inflict(&cut);
    trial.run_until("it is replaced", |partition| partition.leader == Some(B))?;
    trial.cluster.run_for(SECOND / 2)?;
    // Both give the same offset, and only the former leader's record reaches the follower.
    let to_c = Fault::Cut(vec![(B, C)]);
    trial.cluster.inflict(&to_c);
    trial.send(B, &batches, Acks::Leader)?;
    trial.write(A, 1, Acks::Leader)?;
    let answer = trial.offer(trial.subject(), B, &batches[0], Acks::All)?;
    ensure!(!matches!(answer, Some(Ok(()))), "a record that no follower has was acknowledged");
    [cut, to_c].iter().for_each(|fault| trial.cluster.lift(fault));
    trial.judge().map(drop)
}

#[test]
fn rule_3_a_follower_keeps_what_is_acknowledged_above_the_watermark_that_it_knows() -> Result<()> {
    let mut trial = Trial::staged(Kind::Plain)?;
    trial.write(A, 1, Acks::All)?;
    trial.cluster.inflict(&Fault::PowerCut(A));
    trial.run_until("it is replaced", |partition| partition.leader == Some(B))?;
    for _ in 0..30 {
        trial.cluster.run_for(SECOND / 100)?;
        trial.check_electable()?;
    }
    trial.cluster.keep_up(A);
    trial.judge().map(drop)
}

#[test]
fn rule_3_but_not_what_its_leader_has_replaced() -> Result<()> {
    let (mut trial, cut) = (Trial::staged(Kind::Plain)?, apart(A, &[VOTER, B, C]));
    trial.cluster.inflict(&cut);
    trial.write(A, 1, Acks::Leader)?;
    trial.run_until("it is replaced", |partition| partition.leader == Some(B))?;
    trial.cluster.run_for(SECOND / 2)?;
    (0..2).try_for_each(|_| trial.write(B, 1, Acks::All).map(drop))?;
    trial.cluster.lift(&cut);
    trial.judge().map(drop)
}

#[test]
fn rule_4_a_former_member_is_forgotten_when_the_watermark_moves_again() -> Result<()> {
    let mut trial = Trial::staged(Kind::Plain)?;
    trial.oust(C, &Fault::Kill(C))?;
    trial.oust(B, &Fault::Kill(B))?;
    trial.cluster.keep_up(C);
    trial.run_until("it is back", |partition| partition.isr.contains(&C))?;
    trial.cluster.run_for(SECOND / 2)?;
    trial.write(A, 1, Acks::All)?;
    trial.check_electable()?;
    trial.cluster.keep_up(B);
    trial.judge().map(drop)
}

#[test]
fn rule_5_a_retry_waits_until_its_original_is_committed() -> Result<()> {
    let (mut trial, cut) = (Trial::staged(Kind::Plain)?, apart(A, &[B, C]));
    let batches = trial.sequence(1)?;
    trial.cluster.inflict(&cut);
    trial.send(A, &batches, Acks::Leader)?;
    trial.offer(trial.subject(), A, &batches[0], Acks::All)?;
    trial.check_electable()?;
    trial.cluster.lift(&cut);
    trial.judge().map(drop)
}

#[test]
fn rule_5_a_batch_that_may_yet_appear_is_not_called_unwritten() -> Result<()> {
    let mut trial = Trial::staged(Kind::Plain)?;
    [B, C].into_iter().for_each(|node| trial.cluster.inflict(&Fault::Kill(node)));
    trial.cluster.run_for(SECOND / 2)?;
    let batch = trial.batch(&trial.subject(), 1);
    let answer = trial.offer(trial.subject(), A, &batch, Acks::All)?;
    let is_in_doubt =
        matches!(answer, Some(Err(Error::Replica(Refusal::NotEnoughReplicasAfterAppend))));
    ensure!(is_in_doubt, "a batch that is in the log got {answer:?}");
    [B, C].into_iter().for_each(|node| trial.cluster.keep_up(node));
    trial.judge().map(drop)
}

#[test]
fn storage_rule_6_what_a_failed_write_covered_is_not_acknowledged() -> Result<()> {
    let mut trial = Trial::unstarted(&[])?;
    trial.place(Kind::Plain, &[&[A]])?;
    trial.cluster.machine(A).disk.inject(|op| {
        matches!(op, Op::Write { file, .. } if file.starts_with("journal"))
            .then_some(DiskFault::Fail)
    });
    ensure!(trial.write(A, 1, Acks::All).is_err(), "a failed write was acknowledged");
    trial.cluster.lift(&Fault::FailingDisk(A));
    trial.judge().map(drop)
}
