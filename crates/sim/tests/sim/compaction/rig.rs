//! A running log of compacted partitions, with a producer and a consumer.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use millrace_budget::Budget;
use millrace_log::{
    Append, Clock, Compaction, FullPolicy, Limits, Log, LogConfig, Options, Progress, Read,
    Replicas,
};
use millrace_sim::SimDisk;
use millrace_wire::{
    Batch, BatchBuilder, Codec, LeaderEpoch, Offset, PartitionId, PartitionIndex, Timestamp,
    TopicId,
};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use super::model::{Contents, Entry};

pub const A: PartitionId = first_partition_of(0xa);
pub const B: PartitionId = first_partition_of(0xb);

const INTERVAL: Duration = Duration::from_secs(1);

const fn first_partition_of(topic: u128) -> PartitionId {
    PartitionId { topic: TopicId(Uuid::from_u128(topic)), index: PartitionIndex(0) }
}

/// Compacts all that it can at each chance, the active segment included, and keeps tombstones.
pub const EAGER: Compaction = Compaction {
    min_dirty_ratio: 0.0,
    min_lag_ms: 0,
    max_lag_ms: 1,
    tombstone_retention_ms: i64::MAX,
};

pub fn config(compaction: Compaction) -> LogConfig {
    LogConfig { segment_bytes: 2000, compaction: Some(compaction), ..LogConfig::default() }
}

/// Lets compaction have `chances` at each partition.
pub async fn idle(chances: u32) {
    sleep(INTERVAL * chances).await;
}

/// Commits what is synced, up to a ceiling.
#[derive(Default)]
pub struct Owner {
    synced: Mutex<BTreeMap<PartitionId, Offset>>,
    pub ceiling: Mutex<Option<Offset>>,
    /// How far another replica has compacted, if there is one, and how far this one has.
    pub peer_compacted: Mutex<Option<Offset>>,
    pub compacted: Mutex<Offset>,
}

impl Owner {
    fn synced(&self, id: PartitionId) -> Offset {
        self.synced.lock().get(&id).copied().unwrap_or_default()
    }
}

impl Replicas for Owner {
    fn advanced(&self, progress: &[Progress]) {
        let synced = progress.iter().filter(|progress| progress.synced);
        self.synced.lock().extend(synced.map(|progress| (progress.partition, progress.end)));
    }

    fn committed(&self, id: PartitionId) -> Offset {
        self.synced(id).min(self.ceiling.lock().unwrap_or(Offset(i64::MAX)))
    }

    fn compacted(&self, _: PartitionId, up_to: Offset) {
        *self.compacted.lock() = up_to;
    }

    fn compacted_everywhere(&self, _: PartitionId) -> Offset {
        self.peer_compacted.lock().unwrap_or(Offset(i64::MAX))
    }
}

pub struct Rig {
    pub log: Arc<Log>,
    pub disk: SimDisk,
    pub owner: Arc<Owner>,
    clock: Clock,
    /// What this life has written to each partition.
    pub written: BTreeMap<PartitionId, Contents>,
}

impl Rig {
    pub async fn start(config: LogConfig) -> Self {
        Self::open(SimDisk::new(0), config, 1 << 20, 0).await
    }

    /// Each `life` of a disk starts an hour after the one before.
    pub async fn open(disk: SimDisk, config: LogConfig, map_bytes: usize, life: u64) -> Self {
        let (started, epoch) = (Instant::now(), Timestamp(3_600_000 * (1 + life as i64)));
        let clock = Clock::new(move || epoch.plus_ms(started.elapsed().as_millis() as i64));
        let options = Options {
            budget: Budget::new(256 << 20),
            clock: clock.clone(),
            limits: Limits {
                journal_file_bytes: 64 << 10,
                reserve_bytes: 128 << 10,
                index_interval_bytes: 200,
                compaction_map_bytes: map_bytes,
                ..Limits::new(256 << 20, 1 << 30)
            },
            capacity_bytes: None,
            full_policy: FullPolicy::Reject,
            cache_watermark_percent: 85,
            retention_interval: INTERVAL,
            compaction_interval: INTERVAL,
            producer_expiry_ms: i64::MAX,
            salt: life + 1,
            removed_topics: Vec::new(),
        };
        let (log, recovered) = Log::open(disk.handle(), options).await.unwrap();
        assert_eq!(recovered.damaged, []);
        let rig = Self { log, disk, owner: Arc::default(), clock, written: BTreeMap::new() };
        let (log, owner) = (Arc::clone(&rig.log), Arc::clone(&rig.owner));
        tokio::spawn(
            async move { tokio::join!(log.run_commits(&*owner), log.run_upkeep(&*owner)) },
        );
        rig.configure(config).await;
        rig.owner.synced.lock().extend([A, B].map(|id| (id, rig.log.extent(id).unwrap().end)));
        rig
    }

    pub async fn configure(&self, config: LogConfig) {
        let config = Arc::new(config);
        self.log.ensure([A, B].map(|id| (id, Arc::clone(&config))).into()).await.unwrap();
    }

    /// Appends one batch, and waits until it is synced.
    pub async fn produce(&mut self, id: PartitionId, codec: Codec, entries: &[Entry]) {
        let (mut builder, now) = (BatchBuilder::new(codec), self.clock.now());
        for (key, value) in entries {
            let [key, value] = [key, value].map(|field| field.map(u32::to_be_bytes));
            builder.push(now, key.as_ref().map(|k| &k[..]), value.as_ref().map(|v| &v[..]), &[]);
        }
        let append = Append { epoch: LeaderEpoch(0), now, notice_when_written: false };
        let placed = self.log.append(id, Batch::stored(builder.finish()).unwrap(), append).unwrap();
        self.written.entry(id).or_default().extend((placed.base.0..).zip(entries.iter().copied()));
        while self.owner.synced(id) < placed.end {
            sleep(Duration::from_millis(1)).await;
        }
    }

    /// Writes `count` batches of one record each, all with the same key.
    pub async fn overwrite(&mut self, id: PartitionId, key: u32, count: u32) {
        for value in 0..count {
            self.produce(id, Codec::None, &[(Some(key), Some(value))]).await;
        }
    }

    /// Reads as a consumer does, from the start to the end. Every read must take it further.
    pub async fn consume(&self, id: PartitionId) -> Contents {
        let extent = self.log.extent(id).unwrap();
        let (mut from, mut contents) = (extent.start, Contents::new());
        let number = |bytes: &[u8]| u32::from_be_bytes(bytes.try_into().unwrap());
        while from < extent.end {
            let read = Read { from, up_to: extent.end, max_bytes: 700, at_least_one: true };
            let batches = self.log.read(id, read).await.unwrap().batches;
            let next = batches.last().expect("a batch to pass").end_offset();
            for batch in batches {
                let visited = batch.for_each_record(|record| {
                    if record.offset >= from {
                        let entry = (record.key.map(number), record.value.map(number));
                        contents.insert(record.offset.0, entry);
                    }
                    ControlFlow::Continue(())
                });
                visited.unwrap();
            }
            assert!(next > from);
            from = next;
        }
        contents
    }

    pub async fn offsets(&self, id: PartitionId) -> Vec<i64> {
        self.consume(id).await.into_keys().collect()
    }

    /// The names and sizes of the partition's segment files.
    pub fn segments(&self, id: PartitionId) -> BTreeMap<std::path::PathBuf, u64> {
        let mut files = self.disk.files();
        let directory = format!("segments/{}", id.topic);
        files.retain(|f, _| f.starts_with(&directory) && f.extension().is_some_and(|e| e == "log"));
        files
    }
}
