//! Stories of what leader, follower and producer tell each other across a change of leader.

use std::sync::Arc;

use anyhow::{Result, ensure};
use millrace_broker::{Acks, Broker, Error};

use crate::clients::caller;
use crate::clients::subject::Kind;
use crate::cluster::SECOND;
use crate::faults::Fault;
use crate::stage::{A, B, C, VOTER, apart};
use crate::trial::Trial;

#[test]
fn rule_1_a_confirmation_of_records_that_were_since_cut_does_not_count() -> Result<()> {
    let mut trial = Trial::unstarted(&[("replica.lag.time.max.ms", "10000")])?;
    trial.place(Kind::Plain, &[&[A, B, C]])?;
    // Only `C` gets these, and its confirmation stays on its way.
    let (from_c, to_b) = (Fault::Cut(vec![(C, A)]), Fault::Cut(vec![(A, B)]));
    [&from_c, &to_b].into_iter().for_each(|cut| trial.cluster.inflict(cut));
    trial.write(A, 50, Acks::Leader)?;
    trial.cluster.run_for(SECOND / 4)?;
    // `B` leads for a moment, and both cut them.
    trial.oust(A, &Fault::Pause(A))?;
    trial.cluster.lift(&to_b);
    trial.cluster.lift(&Fault::Pause(A));
    trial.run_until("it is back", |partition| partition.isr.contains(&A))?;
    trial.cluster.inflict(&Fault::Stop(B));
    trial.run_until("it leads again", |partition| partition.leader == Some(A))?;
    let to_c = Fault::Cut(vec![(A, C)]);
    trial.cluster.inflict(&to_c);
    trial.cluster.run_for(SECOND / 4)?;
    trial.cluster.lift(&from_c);

    let batch = trial.batch(&trial.subject(), 1);
    trial.offer(trial.subject(), A, &batch, Acks::All)?;
    trial.check_electable()?;
    [to_c, Fault::Stop(B)].iter().for_each(|fault| trial.cluster.lift(fault));
    trial.judge().map(drop)
}

#[test]
fn rule_3_a_replica_that_began_with_a_snapshot_recognizes_a_retry() -> Result<()> {
    let mut trial = Trial::staged(Kind::Plain)?;
    let (batches, subject) = (trial.sequence(1)?, trial.subject());
    trial.send(A, &batches, Acks::All)?;
    subject.history.lock().deleting_before(1);
    let delete = async move |broker: Arc<Broker>| {
        let all = [(subject.topic(), subject.id.index, None)];
        broker.delete_records(&caller(), &all, SECOND).await.remove(0)
    };
    ensure!(matches!(trial.call(A, delete)?, Some(Ok(_))));
    trial.oust(A, &Fault::Wipe(A))?;
    trial.cluster.lift(&Fault::Wipe(A));
    trial.run_until("it leads again", |partition| partition.leader == Some(A))?;
    trial.cluster.run_for(SECOND / 2)?;
    trial.send(A, &batches, Acks::All)?;
    trial.judge().map(drop)
}

#[test]
fn storage_rule_3_a_crash_brings_back_no_segment_that_was_cut() -> Result<()> {
    let (mut trial, cut) = (Trial::staged(Kind::Trimmed)?, apart(A, &[VOTER, B, C]));
    trial.write(A, 1, Acks::All)?;
    trial.cluster.inflict(&cut);
    for _ in 0..3 {
        trial.cluster.run_for(SECOND * 6 / 10)?;
        trial.write(A, 5, Acks::Leader)?;
    }
    trial.run_until("it is replaced", |partition| partition.leader == Some(B))?;
    trial.write(B, 1, Acks::All)?;
    trial.cluster.lift(&cut);
    trial.run_until("it is back", |partition| partition.isr.contains(&A))?;
    trial.check_electable()?;
    trial.judge().map(drop)
}

#[test]
fn rule_7_a_leader_that_hears_only_followers_learns_from_them_that_it_was_replaced() -> Result<()> {
    let (mut trial, cut) = (Trial::staged(Kind::Plain)?, apart(A, &[VOTER]));
    trial.write(A, 1, Acks::All)?;
    trial.cluster.inflict(&cut);
    trial.cluster.run_for(4 * SECOND)?;
    ensure!(trial.read(A, 0)?.is_err(), "the former leader still serves");
    trial.cluster.lift(&cut);
    trial.judge().map(drop)
}

#[test]
fn a_new_producers_second_batch_does_not_overtake_a_first_that_found_the_log_offline() -> Result<()>
{
    let mut trial = Trial::unstarted(&[])?;
    trial.place(Kind::Plain, &[&[A]])?;
    let (batches, subject) = (trial.sequence(2)?, trial.subject());
    trial.write(A, 1, Acks::All)?;
    trial.cluster.inflict(&Fault::FailingDisk(A));
    while trial.cluster.machine(A).broker().is_some_and(|broker| broker.is_ready()) {
        _ = trial.write(A, 1, Acks::All);
    }
    let first = trial.offer(Arc::clone(&subject), A, &batches[0], Acks::All)?;
    ensure!(matches!(first, Some(Err(Error::Offline))), "{first:?}");
    trial.cluster.lift(&Fault::FailingDisk(A));
    trial.cluster.run_until("it is in service", |cluster| cluster.is_whole())?;
    trial.cluster.run_for(SECOND / 2)?;
    let second = trial.offer(subject, A, &batches[1], Acks::All)?;
    ensure!(matches!(second, Some(Err(Error::OutOfOrder { .. }))), "the second batch came first");
    trial.send(A, &batches, Acks::All)?;
    trial.judge().map(drop)
}
