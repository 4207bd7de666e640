//! Cloud topics under the usual storm, with a store that has one of its own.
//!
//! Local copies go within a second, so the readers read mostly from the store, and the last one finds any gap.

mod store;
mod stories;

use std::sync::Arc;

use anyhow::{Context, Result};
use futures_util::FutureExt;
use millrace_cloud::Backup;
use millrace_sim::seeds;
use rand::RngExt;

pub use self::store::SimStore;
use self::store::Weather;
use crate::clients::subject::Kind;
use crate::cluster::{Cluster, SECOND};
use crate::trial::Trial;
use crate::{observe, runner, storm};

const ONE_SEED: &str = "cloud::one_seed";
const URL: (&str, &str) = ("cloud.url", "s3://simulated");

/// Waits until the store has one manifest for each partition that has uploaded, what that lists, and
/// nothing else. Its start must be the partition's, so nothing that was deleted is kept.
pub fn await_tidy_store(cluster: &mut Cluster) -> Result<()> {
    let store = Arc::clone(&cluster.store);
    let is_tidy = |cluster: &Cluster| -> Option<bool> {
        let (image, mut listed) = (cluster.images().next()?, 0);
        for topic in image.topics().filter(|topic| topic.is_tiered()) {
            let backup = Backup::find(store.clone(), &topic.name, topic.id).now_or_never()?.ok()?;
            for (id, _) in topic.partitions_with_ids() {
                let recorded = image.tiers().of(id).filter(|tier| tier.manifest.is_some());
                let holding = backup.partitions.get(&id.index);
                let offsets = holding.map(|it| it.manifest.offsets.clone());
                (recorded.map(|tier| tier.start..tier.end) == offsets).then_some(())?;
                listed += holding.map_or(0, |it| it.object_count() + 1);
            }
        }
        Some(image.tiers().remains().is_empty() && store.keys().len() == listed)
    };
    let tidy = cluster.run_until("no orphan is left", |cluster| is_tidy(cluster) == Some(true));
    tidy.with_context(|| format!("no orphan may be left, and the store has {:?}", store.keys()))
}

/// Returns a digest of all that happened.
fn run(seed: u64) -> Result<u64> {
    observe::install();
    let size = if seed % 3 == 2 { 5 } else { 3 };
    let mut trial = Trial::new(Cluster::with_settings(size, size, seed, |_| vec![URL])?);
    let store = Arc::clone(&trial.cluster.store);
    trial.cluster.grow()?;
    store.set_weather(Weather::stormy(seed));
    trial.add_topic(Kind::Cloud, 1, 3)?;
    trial.add_topic(Kind::CLOUD[1 + seed as usize % 2], 1, 3)?;
    if size == 5 {
        trial.add_moves()?;
    }
    if seed % 4 < 2 {
        trial.add_churn();
    } else {
        trial.add_share_group();
    }
    if trial.cluster.random.random_ratio(2, 3) {
        trial.add_transactions(3);
    }
    storm::rage(&mut trial)?;
    trial.heal()?;
    let id = trial.subjects[0].id;
    let has_uploaded = |it: &Cluster| {
        it.images().all(|image| image.tiers().of(id).is_some_and(|it| !it.is_empty()))
    };
    trial.cluster.run_until("something is uploaded", has_uploaded)?;
    trial.cluster.run_for(2 * SECOND)?;
    store.set_weather(Weather::Calm);
    trial.judge()
}

/// The other test runs this one, each time in a new process.
#[test]
fn one_seed() -> Result<()> {
    println!("{}{}", runner::DIGEST_LABEL, run(seeds(1).start)?);
    Ok(())
}

#[test]
fn a_bad_store_and_faults_leave_no_gap_lose_nothing_and_leave_no_orphan() {
    runner::run_all(ONE_SEED, seeds(6));
}
