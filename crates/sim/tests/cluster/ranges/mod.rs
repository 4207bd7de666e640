//! A range topic that is split and merged at random while a storm passes over its cluster.
//!
//! The usual producers write to its lanes, and `users` reshape and read it. In some runs it starts as an
//! ordinary topic and is converted meanwhile. In half of them `members` consume it as a group, in one of
//! its protocols. In the others what was read is deleted, so that followers start from snapshots and
//! sealed partitions expire.

mod ledger;
mod members;
mod users;

use std::sync::Arc;

use anyhow::Result;
use millrace_sim::seeds;
use parking_lot::Mutex;

use self::ledger::Ledger;
use self::members::{Consumed, Protocol};
use crate::cluster::Cluster;
use crate::trial::Trial;
use crate::{observe, runner, storm};

const ONE_SEED: &str = "ranges::one_seed";

/// Returns a digest of all that happened.
fn run(seed: u64) -> Result<u64> {
    observe::install();
    let size = if seed % 5 == 4 { 5 } else { 3 };
    let mut trial = Trial::new(Cluster::new(size, size, seed)?);
    trial.cluster.grow()?;
    let (is_converted, deletes) = (seed.is_multiple_of(3), seed % 2 == 1);
    let creation = trial.cluster.spawn(|client| users::create(client, is_converted));
    let ledger = Arc::new(Ledger::new(trial.cluster.join("the topic is created", creation)?));
    let writers = trial.cluster.spawn(|client| users::write(client, Arc::clone(&ledger)));
    let reshaper = trial.cluster.spawn(|client| users::reshape(client, Arc::clone(&ledger)));
    let auditor = trial.cluster.spawn(|client| users::audit(client, Arc::clone(&ledger), deletes));
    let consumed = Arc::<Mutex<Consumed>>::default();
    let protocols = match seed / 2 % 3 {
        _ if deletes => Vec::new(),
        0 => vec![Protocol::Consumer, Protocol::Consumer, Protocol::Http],
        1 => vec![Protocol::Eager; 3],
        _ => vec![Protocol::Cooperative; 3],
    };
    let members = Vec::from_iter(protocols.into_iter().map(|protocol| {
        let consumed = Arc::clone(&consumed);
        trial.cluster.spawn(|client| members::consume(client, ledger.topic, consumed, protocol))
    }));
    storm::rage(&mut trial)?;

    ledger.close();
    trial.heal()?;
    trial.cluster.join("reshaping has ended", reshaper)?;
    trial.cluster.join("all is acknowledged", writers)?;
    ledger.end_writing();
    trial.cluster.join("all is routed and read", auditor)?;
    trial.cluster.run_until("the lanes are trimmed", |cluster| ledger.lanes_are_empty(cluster))?;
    let image = trial.cluster.images().next().unwrap();
    ledger.check(image.topic_by_id(ledger.topic).unwrap())?;
    let has_all = |_: &Cluster| deletes || consumed.lock().count() == ledger.count();
    trial.cluster.run_until("the group has read all", has_all)?;
    members.iter().for_each(|member| member.abort());
    consumed.lock().check()?;
    trial.judge()
}

/// The other test runs this one, each time in a new process.
#[test]
fn one_seed() -> Result<()> {
    println!("{}{}", runner::DIGEST_LABEL, run(seeds(1).start)?);
    Ok(())
}

#[test]
fn splits_and_merges_during_faults_lose_repeat_and_reorder_nothing() {
    runner::run_all(ONE_SEED, seeds(6));
}
