//! An open log, with an owner that writes down what it asks for and what it is told.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use millrace_log::{
    Append, AppendError, Clock, Log, LogConfig, LogError, Progress, Read, ReadError, Recovered,
    Replicas,
};
use millrace_sim::SimDisk;
use millrace_wire::{
    Batch, BatchBuilder, Codec, LeaderEpoch, Offset, PartitionId, PartitionIndex, ProducerId,
    Timestamp, TopicId,
};
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use super::model::{Ledger, Model};
use super::world::World;
use crate::timeline::Timeline;

pub const PRODUCERS: [ProducerId; 2] = [ProducerId(7), ProducerId(8)];

pub const fn partition(topic: u128, index: i32) -> PartitionId {
    PartitionId { topic: TopicId(Uuid::from_u128(topic)), index: PartitionIndex(index) }
}

/// The settings of a user's topic that keeps everything.
pub fn plain() -> LogConfig {
    LogConfig { internal: false, segment_bytes: 40_000, ..LogConfig::default() }
}

/// Waits, on the simulated clock, until `condition` holds.
pub async fn until(mut condition: impl FnMut() -> bool) -> Result<()> {
    let start = Instant::now();
    while !condition() {
        ensure!(start.elapsed() < Duration::from_secs(600), "it waited in vain");
        sleep(Duration::from_millis(1) + start.elapsed() / 8).await;
    }
    Ok(())
}

pub type Owner = Timeline<Model>;

impl Replicas for Owner {
    fn advanced(&self, progress: &[Progress]) {
        self.update(|model| {
            for Progress { partition, end, synced } in progress {
                let ledger = model.ledger(*partition);
                assert!(*end <= ledger.end(), "{partition} confirmed {end}, which it never gave");
                ledger.written = ledger.written.max(*end);
                if *synced {
                    ledger.synced = ledger.synced.max(*end);
                }
            }
        });
    }

    fn committed(&self, partition: PartitionId) -> Offset {
        self.update(|model| {
            if !model.partitions.contains_key(&partition) {
                return Offset(0);
            }
            let ledger = model.ledger(partition);
            let LogConfig { retention_ms, retention_bytes, .. } = *ledger.config;
            if retention_ms.is_some() || retention_bytes.is_some() {
                ledger.may_start = ledger.may_start.max(ledger.committed());
            }
            ledger.committed()
        })
    }

    fn compacted_everywhere(&self, partition: PartitionId) -> Offset {
        let peer = self.update(|model| model.partitions.get(&partition)?.peer_compacted);
        peer.unwrap_or(Offset(i64::MAX))
    }

    fn damaged(&self, partition: PartitionId, offset: Offset) {
        self.update(|model| model.ledger(partition).damage_reports.push(offset));
    }
}

#[derive(Clone)]
pub struct Node {
    pub log: Arc<Log>,
    pub disk: SimDisk,
    pub clock: Clock,
    pub recovered: Arc<Recovered>,
    pub owner: Arc<Owner>,
    pub epoch: LeaderEpoch,
}

impl Node {
    pub async fn open(world: &World, owner: Arc<Owner>) -> Result<Self, LogError> {
        let options = world.options();
        let clock = options.clock.clone();
        let (log, recovered) = Log::open(world.disk.handle(), options).await?;
        let (disk, epoch) = (world.disk.clone(), LeaderEpoch(world.life));
        let node = Self { log, disk, clock, recovered: Arc::new(recovered), owner, epoch };
        let Self { log, owner, .. } = node.clone();
        tokio::spawn(async move { log.run_commits(&*owner).await });
        let Self { log, owner, .. } = node.clone();
        tokio::spawn(async move { log.run_upkeep(&*owner).await });
        Ok(node)
    }

    /// Holds a log that has just opened to the model, and then gives its partitions their settings.
    pub async fn checked(self) -> Result<Self> {
        if let Some((id, damage)) = self.recovered.damaged.first() {
            bail!("{id}: {damage}");
        }
        self.owner.update(|model| {
            let removed = std::mem::take(&mut model.removing);
            model.partitions.retain(|id, ledger| {
                !removed.contains(&id.topic) && (ledger.created || self.log.extent(*id).is_some())
            });
        });
        let partitions = self.model().partitions;
        for id in self.log.partitions() {
            ensure!(partitions.contains_key(&id), "{id} came back");
        }
        for &id in partitions.keys() {
            let extent = self.log.extent(id).with_context(|| format!("{id} is gone"))?;
            self.owner.update(|model| model.ledger(id).see_recovered(extent)).context(id)?;
        }
        for &id in partitions.keys() {
            self.check_partition(id).await.context(id)?;
        }
        self.log
            .ensure(partitions.iter().map(|(id, it)| (*id, it.config.clone())).collect())
            .await?;
        Ok(self)
    }

    pub fn model(&self) -> Model {
        self.owner.latest()
    }

    pub fn ledger(&self, id: PartitionId) -> Arc<Ledger> {
        self.owner.update(|model| Arc::clone(&model.partitions[&id]))
    }

    /// Compares its records, epochs, producers and transactions with the model. Only retention and compaction
    /// may change the partition meanwhile.
    pub async fn check_partition(&self, id: PartitionId) -> Result<()> {
        let (start, batches) = loop {
            let start = self.log.extent(id).unwrap().start;
            self.owner.update(|model| model.ledger(id).see_start(start))?;
            match self.read_from(id, start).await {
                Err(ReadError::OutOfRange { start: moved, .. }) if moved > start => {}
                batches => break (start, batches?),
            }
        };
        let ledger = self.ledger(id);
        ledger.check_read(start, &batches)?;
        for header in
            ledger.batches_from(self.log.extent(id).unwrap().start).iter().map(Batch::header)
        {
            let epoch = self.log.epoch_at(id, header.end_offset() + -1);
            ensure!(epoch == Some(header.leader_epoch), "{} is in {epoch:?}", header.base_offset);
        }
        let retriable = PRODUCERS.iter().flat_map(|producer| ledger.sent_by(*producer).take(5));
        for batch in retriable.filter(|batch| batch.base_offset() >= ledger.retriable_from) {
            let found = self.log.append(id, batch.clone(), self.terms(false))?;
            let original = batch.base_offset()..batch.end_offset();
            ensure!((found.base..found.end) == original, "a retry of {original:?} was stored anew");
        }
        self.check_transactions(id).await
    }

    pub async fn read_from(
        &self,
        id: PartitionId,
        mut from: Offset,
    ) -> Result<Vec<Batch>, ReadError> {
        let mut batches = Vec::new();
        loop {
            let read =
                Read { from, up_to: Offset(i64::MAX), max_bytes: 30_000, at_least_one: true };
            let more = self.log.read(id, read).await?.batches;
            let Some(last) = more.last() else { return Ok(batches) };
            from = last.end_offset();
            batches.extend(more);
        }
    }

    pub async fn create(&self, ids: &[PartitionId], config: LogConfig) -> Result<()> {
        let ledger = Arc::new(Ledger { config: Arc::new(config), ..Ledger::default() });
        self.owner
            .update(|model| model.partitions.extend(ids.iter().map(|id| (*id, ledger.clone()))));
        self.log.ensure(ids.iter().map(|id| (*id, ledger.config.clone())).collect()).await?;
        self.owner.update(|model| ids.iter().for_each(|id| model.ledger(*id).created = true));
        Ok(())
    }

    pub fn terms(&self, notice_when_written: bool) -> Append {
        Append { epoch: self.epoch, now: self.clock.now(), notice_when_written }
    }

    pub fn append(&self, id: PartitionId, batch: Batch, notice: bool) -> Result<(), AppendError> {
        let appended = self.log.append(id, batch.clone(), self.terms(notice))?;
        self.note(id, batch, appended.base);
        Ok(())
    }

    /// Tells the model that the log has put `batch` at `base`.
    pub fn note(&self, id: PartitionId, mut batch: Batch, base: Offset) {
        batch.assign(base, self.epoch);
        self.owner.update(|model| {
            let ledger = model.ledger(id);
            assert_eq!(base, ledger.end(), "{id} has a gap or an overlap");
            ledger.batches.push(batch);
        });
    }

    /// Appends one record with a value of `len` bytes, which no other value shares.
    pub fn offer(&self, id: PartitionId, len: usize, time: Timestamp) -> Result<(), AppendError> {
        let label = format!("<{} {} {}>", self.epoch, id.index, self.ledger(id).end());
        let value = label.repeat(len.div_ceil(label.len()));
        let mut batch = BatchBuilder::new(Codec::None);
        batch.push(time, Some(label.as_bytes()), Some(&value.as_bytes()[..len]), &[]);
        self.append(id, Batch::stored(batch.finish()).unwrap(), false)
    }

    /// Appends a record of each length, and waits for its acknowledgement before the next.
    pub async fn produce(&self, id: PartitionId, lens: &[usize]) -> Result<()> {
        for len in lens {
            self.offer(id, *len, self.clock.now())?;
            self.acknowledged(id).await?;
        }
        Ok(())
    }

    pub async fn acknowledged(&self, id: PartitionId) -> Result<()> {
        tokio::select! {
            biased;
            error = self.log.ended() => Err(error.into()),
            done = until(|| self.ledger(id).committed() == self.ledger(id).end()) => done,
        }
    }

    pub async fn delete_before(&self, id: PartitionId, start: Offset) -> Result<()> {
        self.owner.update(|model| {
            let ledger = model.ledger(id);
            ledger.may_start = ledger.may_start.max(start);
        });
        self.log.delete_before(vec![(id, start)]).await?;
        self.owner.update(|model| {
            let ledger = model.ledger(id);
            ledger.start = ledger.start.max(start);
        });
        Ok(())
    }

    pub async fn truncate(&self, id: PartitionId, offset: Offset) -> Result<()> {
        self.truncate_all(vec![(id, offset)]).await
    }

    pub async fn remove(&self, topic: TopicId) -> Result<()> {
        self.owner.update(|model| model.removing.insert(topic));
        self.log.remove_topics([topic].into()).await?;
        self.owner.update(|model| {
            model.removing.remove(&topic);
            model.partitions.retain(|id, _| id.topic != topic);
        });
        Ok(())
    }

    pub async fn close(&self) -> Result<()> {
        self.log.close().await?;
        self.owner.update(|model| {
            for ledger in model.partitions.values_mut().map(Arc::make_mut) {
                (ledger.written, ledger.synced) = (ledger.end(), ledger.end());
            }
        });
        Ok(())
    }
}
