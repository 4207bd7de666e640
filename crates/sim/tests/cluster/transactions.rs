//! Stories in which transactional writers meet the faults that matter most to them.

use anyhow::Result;

use crate::clients::subject::Kind;
use crate::cluster::{Cluster, SECOND};
use crate::faults::Fault;
use crate::stage::{A, B, C, apart};
use crate::trial::Trial;

/// Six writers on one partition.
fn staged(kind: Kind) -> Result<Trial> {
    // As short as the writers' own, so that leaders look for orphans among live transactions.
    let mut trial = Trial::unstarted(&[("transaction.max.timeout.ms", "4000")])?;
    trial.place(kind, &[&[A, B, C]])?;
    trial.add_transactions(6);
    commit(&mut trial, 10)?;
    Ok(trial)
}

fn commit(trial: &mut Trial, more: usize) -> Result<()> {
    let scope = trial.transactions.clone().unwrap();
    let count = || scope.history.lock().committed_count();
    let goal = count() + more;
    trial.cluster.run_until("transactions commit", |_| count() >= goal)
}

#[test]
fn transactions_keep_their_outcomes_through_compaction_and_on_a_new_replica() -> Result<()> {
    let mut trial = staged(Kind::Compacted)?;
    commit(&mut trial, 50)?;
    trial.cluster.inflict(&Fault::Wipe(C));
    trial.cluster.lift(&Fault::Wipe(C));
    trial.judge().map(drop)
}

#[test]
fn and_through_a_restart_of_each_replica() -> Result<()> {
    let mut trial = staged(Kind::Plain)?;
    for node in [A, B, C] {
        trial.oust(node, &Fault::Stop(node))?;
        trial.cluster.lift(&Fault::Stop(node));
        commit(&mut trial, 10)?;
    }
    trial.judge().map(drop)
}

#[test]
fn and_when_a_leader_loses_the_markers_that_it_had_appended() -> Result<()> {
    let mut trial = staged(Kind::Plain)?;
    for _ in 0..3 {
        let leader = trial.partition().leader.unwrap();
        let cut = apart(leader, &trial.cluster.nodes());
        // Its own coordinators go on writing markers for a moment.
        trial.oust(leader, &cut)?;
        trial.cluster.lift(&cut);
        trial.run_until("it is back", |partition| partition.isr.contains(&leader))?;
        commit(&mut trial, 5)?;
    }
    trial.judge().map(drop)
}

#[test]
fn none_hangs_when_a_power_cut_on_all_nodes_takes_buffered_writes() -> Result<()> {
    crate::observe::install();
    let mut trial = Trial::new(Cluster::new(5, 5, 0)?);
    trial.cluster.grow()?;
    trial.add_topic(Kind::Buffered, 2, 2)?;
    trial.add_transactions(6);
    trial.allow_buffered_losses();
    for _ in 0..3 {
        trial.cluster.run_for(5 * SECOND)?;
        let cuts = Vec::from_iter(trial.cluster.nodes().into_iter().map(Fault::PowerCut));
        cuts.iter().for_each(|cut| trial.cluster.inflict(cut));
        cuts.iter().for_each(|cut| trial.cluster.lift(cut));
    }
    trial.judge().map(drop)
}
