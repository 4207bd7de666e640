//! Seeded work: everything that an owner can ask of a log, with as much overlap as it allows.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use millrace_log::{Compaction, LogConfig};
use millrace_sim::Random;
use millrace_wire::{
    Batch, BatchBuilder, Codec, Marker, Offset, Outcome, PartitionId, ProducerId, ProducerStamp,
    TopicId,
};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::node::{Node, PRODUCERS, partition, plain};
use super::world::{KIB, World};

/// A world whose limits differ from seed to seed, so that each path is the common one in some.
pub fn varied_world(seed: u64) -> World {
    let (mut world, mut random) = (World::new(seed), Random::seed_from_u64(seed));
    let mut pick = |kibs: &[u64]| kibs.choose(&mut random).unwrap() * KIB;
    let limits = &mut world.setup.limits;
    limits.journal_file_bytes = pick(&[64, 64, 256]);
    limits.direct_run_bytes = pick(&[8, 8, 20, 1000]);
    limits.sweep_bytes = (pick(&[1, 8, 32]), 32 * KIB);
    limits.checkpoint_bytes = (pick(&[32, 100, 400]), 400 * KIB);
    limits.cache_bytes = pick(&[0, 16, 200]);
    world.setup.memory_bytes = pick(&[128, 65536, 65536]) as usize;
    world
}

/// The partitions and settings of topic number `number`.
fn topic(number: u128) -> (Vec<PartitionId>, LogConfig) {
    let compaction = Some(Compaction {
        min_dirty_ratio: 0.1,
        min_lag_ms: 0,
        max_lag_ms: i64::MAX,
        tombstone_retention_ms: 300,
    });
    let (partitions, config) = match number {
        0 => (3, plain()),
        1 => (2, LogConfig { sync: false, segment_bytes: 200_000, ..plain() }),
        2 => (1, LogConfig { retention_bytes: Some(15_000), segment_bytes: 9_000, ..plain() }),
        3 => (1, LogConfig { retention_ms: Some(400), segment_ms: 100, sync: false, ..plain() }),
        4 => (1, LogConfig { compaction, segment_bytes: 3_000, ..plain() }),
        _ => (12, LogConfig { segment_bytes: 1_000_000, ..plain() }),
    };
    ((0..partitions).map(|index| partition(number, index)).collect(), config)
}

const TOPICS: u128 = 6;

struct Workload<'a> {
    node: &'a Node,
    random: Random,
    /// At most one change of shape for each topic, which runs beside the appends to the others.
    jobs: BTreeMap<TopicId, JoinHandle<Result<()>>>,
}

/// Takes `actions` steps, and leaves whatever is under way then unfinished.
pub async fn work(node: &Node, seed: u64, actions: usize) -> Result<()> {
    let mut workload =
        Workload { node, random: Random::seed_from_u64(seed), jobs: BTreeMap::new() };
    let mut favourite = 0;
    for _ in 0..actions {
        if workload.random.random_bool(0.4) {
            favourite = workload.random.random_range(0..TOPICS);
        }
        workload.act_on(favourite).await?;
        workload.pause().await;
    }
    Ok(())
}

impl Workload<'_> {
    async fn act_on(&mut self, number: u128) -> Result<()> {
        let (ids, config) = topic(number);
        let (id, node) = (*ids.choose(&mut self.random).unwrap(), self.node.clone());
        if let Some(job) = self.jobs.remove(&id.topic) {
            job.await??;
        }
        if !node.model().partitions.contains_key(&id) {
            self.start(id, async move { node.create(&ids, config).await });
            return Ok(());
        }
        let ledger = node.ledger(id);
        // The log is told that what is committed may expire or be compacted, so it cannot be cut.
        let keeps_all = config.compaction.is_none()
            && (config.retention_ms, config.retention_bytes) == (None, None);
        match self.random.random_range(0..100) {
            0..2 => self.start(id, async move { node.remove(id.topic).await }),
            2..8 if keeps_all => {
                let chosen = ids.iter().filter(|other| **other == id || other.index.0 % 3 == 0);
                let cut = |&id| (id, self.between(node.ledger(id).start, node.ledger(id).end()));
                let cuts = chosen.map(cut).collect();
                self.start(id, async move { node.truncate_all(cuts).await });
            }
            8..13 => {
                let start = self.between(Offset(0), ledger.committed());
                // Appends to the same partition go on meanwhile.
                let deleting = tokio::spawn(async move { node.delete_before(id, start).await });
                self.append(id)?;
                self.jobs.insert(id.topic, deleting);
            }
            13..21 => node.check_partition(id).await.context(id)?,
            21..29 => ids.iter().try_for_each(|id| self.append(*id))?,
            29..45 => (0..4).try_for_each(|_| self.append(id))?,
            45..55 if keeps_all => {
                let others = ids.into_iter().filter(|other| *other != id);
                let donor = others.max_by_key(|other| node.ledger(*other).committed()).unwrap();
                let given = node.ledger(donor);
                let start = self.between(given.start, given.committed().max(given.start));
                // Otherwise the model could not tell whether a crash came before or after.
                if start != ledger.start || start == Offset(0) {
                    self.start(id, async move {
                        node.delete_before(donor, start).await?;
                        node.install(id, donor).await
                    });
                }
            }
            45..70 => {
                let gap = *[0, 0, 1, 1000].choose(&mut self.random).unwrap();
                node.replicate(id, self.batch(id)?, gap)?;
            }
            70..88 => (0..12).try_for_each(|_| node.replicate(id, self.transactional()?, 0))?,
            _ => self.append(id)?,
        }
        Ok(())
    }

    fn start(&mut self, id: PartitionId, job: impl Future<Output = Result<()>> + Send + 'static) {
        self.jobs.insert(id.topic, tokio::spawn(job));
    }

    /// Either end as often as all that lies between them.
    fn between(&mut self, low: Offset, high: Offset) -> Offset {
        let inside = Offset(self.random.random_range(low.0..=high.0));
        *[low, inside, inside, high].choose(&mut self.random).unwrap()
    }

    fn append(&mut self, id: PartitionId) -> Result<()> {
        Ok(self.node.append(id, self.batch(id)?, self.random.random_bool(0.2))?)
    }

    fn batch(&mut self, id: PartitionId) -> Result<Batch> {
        let (random, mut batch) = (&mut self.random, BatchBuilder::new(Codec::None));
        if let Some(&producer) = PRODUCERS.get(random.random_range(0..3)) {
            let last = self.node.ledger(id).sent_by(producer).next().map(Batch::header);
            let first_sequence = last.map_or(0, |last| last.producer.unwrap().last_sequence + 1);
            batch.producer(ProducerStamp {
                id: producer,
                epoch: 0,
                first_sequence,
                last_sequence: 0,
            });
        }
        let longest =
            *[40, 40, 40, 300, 300, 300, 300, 2_500, 2_500, 20_000].choose(random).unwrap();
        for _ in 0..random.random_range(1..=3) {
            let mut value = vec![0; random.random_range(0..longest)];
            random.fill(&mut value[..]);
            let (key, is_tombstone) = ([random.random_range(0..6)], random.random_bool(0.15));
            batch.push(self.node.clock.now(), Some(&key), (!is_tombstone).then_some(&value), &[]);
        }
        Ok(Batch::stored(batch.finish())?)
    }

    /// A marker or a message, from one of a few producers whose transactions overlap.
    fn transactional(&mut self) -> Result<Batch> {
        let (random, now) = (&mut self.random, self.node.clock.now());
        let producer = ProducerId(random.random_range(20..23));
        if random.random_bool(0.45) {
            let outcome = if random.random_bool(0.6) { Outcome::Abort } else { Outcome::Commit };
            return Ok(Marker { producer, epoch: 0, coordinator_epoch: 0, outcome }.batch(now));
        }
        let (mut batch, id) = (BatchBuilder::new(Codec::None), producer);
        batch.transactional(ProducerStamp { id, epoch: 0, first_sequence: 0, last_sequence: 0 });
        for _ in 0..random.random_range(1..=2) {
            let value = random.random_bool(0.85).then_some(&b"value"[..]);
            batch.push(now, Some(&[random.random_range(0..6)]), value, &[]);
        }
        Ok(Batch::stored(batch.finish())?)
    }

    /// Mostly less than a round takes; rarely long enough for the log to notice idleness.
    async fn pause(&mut self) {
        let millis = match self.random.random_range(0..200) {
            0 => 11_000,
            1..14 => 250,
            14..40 => 15,
            40..130 => 2,
            _ => return,
        };
        sleep(Duration::from_millis(millis)).await;
    }
}
