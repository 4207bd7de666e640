//! Runs state machines on the partitions of internal topics that this node leads.
//!
//! A machine decides at once and its records are appended in the same breath, so requests never
//! queue behind a disk sync. Only their answers wait, until everything appended before them is
//! committed. If that fails the machine is ahead of its log, and is replaced by loading anew.
//!
//! `machine` is what a coordinator must offer, `shard` binds one to its log, and `tenure` is a
//! shard's life from load to drop. This file takes requests to their shards.

mod load;
mod machine;
mod shard;
mod tenure;
mod topic;

use std::sync::OnceLock;
use std::time::Duration;

use millrace_metadata::Image;
use millrace_wire::{LeaderEpoch, PartitionId, Timestamp};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

pub(crate) use self::machine::{Layout, Machine, Output, Unserved};
pub(crate) use self::shard::Shard;
pub(crate) use self::tenure::run;
pub(crate) use self::topic::home_of;
use crate::{Broker, Error, TopicKey};

/// How long a request waits for its coordinator to load before the client is told to retry.
const LOAD_PATIENCE: Duration = Duration::from_secs(5);

/// A node's machines of one kind.
pub(crate) struct Shards<M: Machine> {
    /// One for each partition of the topic, which is never resized or deleted.
    all: OnceLock<Box<[Shard<M>]>>,
    /// Signals that a shard has loaded, or no longer will.
    loaded: Notify,
}

impl<M: Machine> Default for Shards<M> {
    fn default() -> Self {
        Self { all: OnceLock::new(), loaded: Notify::new() }
    }
}

impl<M: Machine> Shards<M> {
    fn get(&self, partition: PartitionId) -> Option<&Shard<M>> {
        self.all.get()?.get(partition.index.0 as usize)
    }
}

impl Broker {
    /// Waits for the shard that holds `key`, if this node leads its partition.
    pub(crate) async fn shard_for<M: Machine>(&self, key: &str) -> Result<&Shard<M>, M::Error> {
        let partition = home_of(key, self.topic_of::<M>().await.as_deref())?;
        Ok(self.loaded_shard(partition, Instant::now() + LOAD_PATIENCE).await?)
    }

    /// Puts a request to the machine of each item's key that `admit` passes. All are asked before any answer is waited
    /// for, so their records share syncs.
    pub(crate) async fn ask_each<M: Machine, I, T>(
        &self,
        items: &[I],
        key: impl Fn(&I) -> &str,
        admit: impl Fn(&str) -> Result<(), M::Error>,
        commit_timeout: Duration,
        mut request: impl FnMut(&mut M, Timestamp, &I) -> Result<T, M::Error>,
    ) -> Vec<Result<T, M::Error>> {
        let admitted = Vec::from_iter(items.iter().map(|item| admit(key(item))));
        let topic = self.topic_if_needed::<M>(&admitted).await;
        let deadline = Instant::now() + LOAD_PATIENCE;
        let mut asked = Vec::with_capacity(items.len());
        for (item, admitted) in items.iter().zip(admitted) {
            if let Err(denial) = admitted {
                asked.push(Err(denial));
                continue;
            }
            let shard =
                async { self.loaded_shard(home_of(key(item), topic.as_deref())?, deadline).await };
            asked.push(shard.await.map_err(M::Error::from).and_then(|shard| {
                shard.ask(self, |machine: &mut M, now| request(machine, now, item))
            }));
            tokio::task::coop::consume_budget().await;
        }
        let deadline = Instant::now() + commit_timeout;
        let mut answers = Vec::with_capacity(items.len());
        for held in asked {
            answers.push(async { held?.release(self, deadline).await? }.await);
        }
        answers
    }

    /// Puts a request to every machine of a kind that this node runs.
    pub(crate) async fn ask_all<M: Machine, T>(
        &self,
        commit_timeout: Duration,
        mut request: impl FnMut(&mut M) -> T,
    ) -> Result<Vec<T>, M::Error> {
        let Some(topic) = self.image().topic(M::TOPIC).cloned() else { return Ok(Vec::new()) };
        let partitions: Vec<_> = topic.partitions_with_ids().map(|(id, _)| id).collect();
        let (deadline, mut answers) = (Instant::now() + LOAD_PATIENCE, Vec::new());
        for partition in partitions {
            let shard = match self.loaded_shard::<M>(partition, deadline).await {
                Err(Unserved::NotCoordinator) => continue,
                shard => shard?,
            };
            let held = shard.ask(self, |machine, _| request(machine))?;
            answers.push(held.release(self, Instant::now() + commit_timeout).await?);
        }
        Ok(answers)
    }

    /// Waits for the shard of a partition that this node leads.
    pub(crate) async fn loaded_shard<M: Machine>(
        &self,
        partition: PartitionId,
        deadline: Instant,
    ) -> Result<&Shard<M>, Unserved> {
        let shards = M::shards(self);
        loop {
            let loaded = shards.loaded.notified();
            let epoch =
                self.epoch_if_leading(&self.image(), partition).ok_or(Unserved::NotCoordinator)?;
            // A leader that is cut off has probably been replaced. Its clients must look elsewhere.
            let led = self.partitions.led(TopicKey::Id(partition.topic), partition.index, None);
            if let Err(Error::Replica(_)) = led {
                return Err(Unserved::NotCoordinator);
            }
            if let Some(shard) = shards.get(partition).filter(|shard| shard.serves(epoch)) {
                return Ok(shard);
            }
            timeout_at(deadline, loaded).await.map_err(|_| Unserved::Loading)?;
        }
    }

    fn epoch_if_leading(&self, image: &Image, partition: PartitionId) -> Option<LeaderEpoch> {
        let partition = image.partition(partition)?;
        (partition.leader == Some(self.id())).then_some(partition.leader_epoch)
    }
}
