//! A disk with a log on it, from one life of the process to the next.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use millrace_budget::Budget;
use millrace_disk::Op;
use millrace_log::{Clock, FullPolicy, Limits, Options};
use millrace_sim::{Fault, SimDisk, run};
use millrace_wire::Timestamp;
use tokio::time::Instant;

use super::model::Model;
use super::node::{Node, Owner};

pub const KIB: u64 = 1 << 10;

#[derive(Clone)]
pub struct Setup {
    pub limits: Limits,
    pub memory_bytes: usize,
    pub capacity_bytes: Option<u64>,
    pub full_policy: FullPolicy,
    pub retention_interval: Duration,
    pub producer_expiry_ms: i64,
    /// Operations that the disk only pretends to do.
    pub ignored: Option<fn(&Op) -> bool>,
}

impl Default for Setup {
    /// So small that some hundred kilobytes reach every path.
    fn default() -> Self {
        let limits = Limits {
            journal_file_bytes: 64 * KIB,
            direct_run_bytes: 12 * KIB,
            sweep_bytes_per_partition: 2 * KIB,
            sweep_bytes: (8 * KIB, 32 * KIB),
            checkpoint_bytes_per_partition: 16 * KIB,
            checkpoint_bytes: (96 * KIB, 192 * KIB),
            cache_bytes: 16 * KIB,
            index_interval_bytes: 256,
            reserve_bytes: 256 * KIB,
            aborts_per_page: 2,
            ..Limits::new(1 << 20, 1 << 30)
        };
        let full_policy = FullPolicy::Reject;
        Self {
            limits,
            memory_bytes: 64 << 20,
            capacity_bytes: None,
            full_policy,
            retention_interval: Duration::from_millis(300),
            producer_expiry_ms: i64::MAX,
            ignored: None,
        }
    }
}

/// What the next life starts from.
#[derive(Clone)]
pub struct World {
    pub disk: SimDisk,
    pub setup: Setup,
    pub model: Model,
    /// Counts from one, and gives each life its salt, its leader epoch and its time of day.
    pub life: i32,
}

pub type Scene = crate::timeline::Scene<World>;

impl World {
    pub fn new(seed: u64) -> Self {
        Self { disk: SimDisk::new(seed), setup: Setup::default(), model: Model::default(), life: 1 }
    }

    /// Opens the log, checks it against the model and does `work`. Returns every instant of that.
    pub fn scenes(&self, work: impl AsyncFnOnce(&Node) -> Result<()>) -> Result<Vec<Scene>> {
        self.scenes_of(async |owner| work(&Node::open(self, owner).await?.checked().await?).await)
    }

    /// Like `scenes`, but returns only the last instant.
    #[track_caller]
    pub fn live(&self, work: impl AsyncFnOnce(&Node) -> Result<()>) -> Scene {
        self.scenes(work).unwrap().pop().unwrap()
    }

    /// Fails unless the log opens and keeps the model's promises.
    pub fn check(&self) -> Result<()> {
        self.scenes(async |_| Ok(())).map(drop)
    }

    /// Opens the log and checks nothing, for a story in which it cannot keep them all.
    pub fn inspect<T>(&self, look: impl AsyncFnOnce(&Node) -> Result<T>) -> Result<T> {
        run(async { look(&Node::open(self, self.owner()).await?).await })
    }

    pub fn scenes_of(
        &self,
        life: impl AsyncFnOnce(Arc<Owner>) -> Result<()>,
    ) -> Result<Vec<Scene>> {
        if let Some(is_ignored) = self.setup.ignored {
            self.disk.inject(move |op| is_ignored(op).then_some(Fault::Ignore));
        }
        let owner = self.owner();
        run(life(Arc::clone(&owner)))?;
        let scenes = owner.scenes().into_iter().map(|scene| {
            let (disk, setup) = (self.disk.clone(), self.setup.clone());
            let promised = Self { disk, setup, model: scene.promised, life: self.life + 1 };
            Scene { moment: scene.moment, promised }
        });
        Ok(scenes.collect())
    }

    fn owner(&self) -> Arc<Owner> {
        Arc::new(Owner::new(&self.disk, self.model.clone()))
    }

    /// Each life starts a day after the last. Call this on its runtime.
    pub fn options(&self) -> Options {
        let (birth, today) = (Instant::now(), Timestamp(i64::from(self.life) * 86_400_000));
        Options {
            budget: Budget::new(self.setup.memory_bytes),
            clock: Clock::new(move || today.plus_ms(birth.elapsed().as_millis() as i64)),
            limits: self.setup.limits.clone(),
            capacity_bytes: self.setup.capacity_bytes,
            full_policy: self.setup.full_policy,
            cache_watermark_percent: 85,
            retention_interval: self.setup.retention_interval,
            compaction_interval: Duration::from_millis(200),
            producer_expiry_ms: self.setup.producer_expiry_ms,
            salt: self.life as u64,
            removed_topics: self.model.removing.iter().copied().collect(),
        }
    }
}

impl Scene {
    pub fn power_cut(&self, seed: u64) -> World {
        let mut world = World { disk: self.moment.power_cut(seed), ..self.promised.clone() };
        world.model.lose_cache();
        world
    }

    pub fn kill(&self, seed: u64) -> World {
        World { disk: self.moment.kill(seed), ..self.promised.clone() }
    }
}
