//! Whole clusters of production brokers under load and faults. One seed gives one run.
//!
//! A run founds a `cluster`, starts `clients`, lets a `storm` of `faults` pass over it, and ends
//! with the verdict in `trial`. `millrace_sim::seeds` says how to run more seeds.

#![allow(clippy::unwrap_used)]

mod answers;
mod clients;
mod cloud;
mod cluster;
mod damage;
mod disks;
mod entries;
mod faults;
mod losses;
mod machine;
mod markers;
mod moves;
mod observe;
mod ranges;
mod relocations;
mod replicas;
mod runner;
mod stage;
mod stories;
mod storm;
mod streams;
mod tasks;
mod transactions;
mod trial;

use anyhow::Result;
use millrace_sim::seeds;
use rand::RngExt;
use rand::seq::IndexedRandom;

use self::clients::members::Protocol;
use self::clients::subject::Kind;
use self::cluster::{Cluster, SECOND};
use self::trial::Trial;

/// Returns a digest of all that happened.
fn run(seed: u64) -> Result<u64> {
    observe::install();
    let (size, voters) = [(3, 3), (3, 3), (3, 3), (3, 1), (5, 5), (5, 3)][seed as usize % 6];
    let mut trial = Trial::new(Cluster::new(size, voters, seed)?);
    if voters == 1 {
        trial.add_topic(Kind::Sole, 1, 1)?;
        trial.add_commits();
        trial.cluster.run_for(SECOND)?;
    }
    trial.cluster.grow()?;
    for &kind in Kind::REPLICATED.sample(&mut trial.cluster.random, 2) {
        let replicas = trial.cluster.random.random_range(3..=size as i16);
        trial.add_topic(kind, 1, replicas)?;
    }
    if voters > 1 && trial.cluster.random.random() {
        trial.add_commits();
    }
    let protocols = [Protocol::Classic, Protocol::Consumer, Protocol::Either];
    if let Some(protocol) = protocols.get(trial.cluster.random.random_range(0..5)) {
        trial.add_members(*protocol);
    }
    if trial.cluster.random.random_ratio(1, 3) {
        trial.add_churn();
    }
    if seed % 5 >= 3 {
        trial.add_moves()?;
    }

    if seed % 4 < 2 {
        trial.add_share_group();
    }
    if trial.cluster.random.random() {
        trial.add_transactions(3);
    }
    storm::rage(&mut trial)?;
    trial.judge()
}

/// The other tests run this one, each time in a new process.
#[test]
fn one_seed() -> Result<()> {
    println!("{}{}", runner::DIGEST_LABEL, run(seeds(1).start)?);
    Ok(())
}

#[test]
fn a_cluster_keeps_its_promises_through_faults_and_heals() {
    runner::run_all("one_seed", seeds(24));
}

#[test]
#[cfg(target_os = "linux")]
fn a_seed_gives_the_same_run_each_time() -> Result<()> {
    for seed in seeds(3) {
        assert_eq!(
            runner::run_apart("one_seed", seed)?,
            runner::run_apart("one_seed", seed)?,
            "seed {seed}"
        );
    }
    Ok(())
}
