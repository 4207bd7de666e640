//! Stories of a cloud partition, each aimed at one invariant.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use millrace_broker::{Acks, Broker, Error, Isolation, Position};
use millrace_metadata::Tier;
use millrace_wire::{NodeId, Offset};

use super::URL;
use super::store::{Listing, Weather};
use crate::clients::caller;
use crate::clients::subject::Kind;
use crate::cluster::{Cluster, SECOND};
use crate::faults::Fault;
use crate::stage::{A, B, C, VOTER, apart};
use crate::trial::Trial;

fn staged(replicas: &[NodeId]) -> Result<Trial> {
    let mut trial = Trial::unstarted(&[URL])?;
    trial.place(Kind::Cloud, &[replicas])?;
    Ok(trial)
}

/// Waits until all below `end` is uploaded, and `leader` has dropped its copy.
fn await_upload(trial: &mut Trial, leader: NodeId, end: i64) -> Result<()> {
    let id = trial.subject().id;
    let tier = |it: &Cluster| -> Option<Tier> {
        it.machines[&VOTER].broker()?.image().tiers().of(id).copied()
    };
    trial.cluster.run_until("it is uploaded", |it| tier(it).is_some_and(|it| it.end.0 >= end))?;
    trial.cluster.run_for(2 * SECOND)?;
    ensure!(local_start(trial, leader)? == Offset(end));
    Ok(())
}

fn local_start(trial: &mut Trial, leader: NodeId) -> Result<Offset> {
    let subject = trial.subject();
    let find = async move |broker: Arc<Broker>| {
        let (topic, index, all) = (subject.topic(), subject.id.index, Isolation::Uncommitted);
        broker.find_offset(&caller(), topic, index, None, Position::EarliestLocal, all).await
    };
    Ok(trial.call(leader, find)?.context("no answer came")??.context("it has no start")?.offset)
}

#[test]
fn an_outage_of_the_store_delays_uploads_and_cold_reads_and_nothing_else() -> Result<()> {
    let mut trial = staged(&[A, B, C])?;
    trial.write(A, 5, Acks::All)?;
    await_upload(&mut trial, A, 5)?;
    trial.cluster.store.set_weather(Weather::Out);
    let hot = trial.write(A, 1, Acks::All)?;
    trial.cluster.run_for(8 * SECOND)?;
    trial.oust(A, &Fault::Kill(A))?;
    trial.write(B, 1, Acks::All)?;
    ensure!(trial.read(B, 5)??.first() == Some(&hot), "what is not uploaded is gone");
    ensure!(trial.read(B, 0).is_err(), "a cold read did not wait for the store");
    trial.cluster.store.set_weather(Weather::Calm);
    trial.cluster.lift(&Fault::Kill(A));
    trial.judge().map(drop)
}

#[test]
fn a_leader_that_was_replaced_during_a_sweep_deletes_nothing_of_its_successor() -> Result<()> {
    let (mut trial, cut) = (staged(&[A, B, C])?, apart(A, &[VOTER, B, C]));
    trial.write(A, 5, Acks::All)?;
    await_upload(&mut trial, A, 5)?;
    trial.cluster.store.set_listing(Listing::ToHold);
    trial.cluster.run_until("it sweeps", |it| it.store.listing() == Listing::Held)?;
    trial.oust(A, &cut)?;
    trial.write(B, 5, Acks::All)?;
    await_upload(&mut trial, B, 10)?;
    trial.cluster.store.set_listing(Listing::Free);
    trial.cluster.run_for(SECOND)?;
    trial.cluster.lift(&cut);
    trial.judge().map(drop)
}

#[test]
fn a_sole_replica_that_lost_its_disk_goes_on_after_the_uploads_and_recognizes_a_retry() -> Result<()>
{
    let mut trial = staged(&[A])?;
    let batches = trial.sequence(3)?;
    trial.send(A, &batches, Acks::All)?;
    await_upload(&mut trial, A, 3)?;
    trial.cluster.inflict(&Fault::Wipe(A));
    trial.cluster.run_for(3 * SECOND)?;
    trial.cluster.lift(&Fault::Wipe(A));
    trial.heal()?;
    trial.cluster.run_for(SECOND)?;
    trial.send(A, &batches[2..], Acks::All)?;
    let next = trial.write(A, 1, Acks::All)?;
    ensure!(trial.read(A, 3)?? == [next]);
    trial.judge().map(drop)
}

#[test]
fn a_missing_object_is_an_error_and_never_a_gap() -> Result<()> {
    let mut trial = staged(&[A])?;
    trial.write(A, 5, Acks::All)?;
    await_upload(&mut trial, A, 5)?;
    let store = Arc::clone(&trial.cluster.store);
    let segments = store.keys().into_iter().filter(|key| key.ends_with(".segment")).collect();
    millrace_sim::run(millrace_cloud::Store::delete(&*store, segments))?;
    ensure!(matches!(trial.read(A, 0)?, Err(Error::StoreFailed)));
    Ok(())
}
